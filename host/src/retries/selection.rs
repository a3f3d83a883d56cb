//! The failing records that match a filter, the oldest failure first.
//!
//! They are read a page at a time, so that memory holds one index entry for each and the texts of one page.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;

use super::entries::{FailingEntries, FailingEntry};
use super::record_reader::RecordReader;
use super::{FailingRecord, Omission, OmissionCause, RetryContext, RetryFilter};

const PAGE_RECORDS: usize = 20_000;

pub struct Selection<'a> {
    pub(super) context: &'a RetryContext,
    filter: &'a RetryFilter,
    reader: RecordReader<'a>,
    unread: std::vec::IntoIter<FailingEntry>,
    matched: VecDeque<FailingRecord>,
    /// The filter's limit allows this many more.
    allowed: usize,
    omissions: Vec<Omission>,
    /// These two count records by their route's index, and the first also by their problem.
    unreadable: BTreeMap<(usize, String), usize>,
    undecided: BTreeMap<usize, usize>,
}

impl<'a> Selection<'a> {
    pub fn load(context: &'a RetryContext, filter: &'a RetryFilter) -> Result<Self> {
        let FailingEntries { mut entries, omissions } = FailingEntries::load(context, None)?;
        let key_hashes = filter.key_hashes();
        entries.retain(|entry| key_hashes.is_empty() || key_hashes.contains(&entry.target.key_hash));
        entries.sort_unstable_by_key(oldest_first);
        Ok(Self {
            context,
            filter,
            reader: RecordReader::new(context),
            unread: entries.into_iter(),
            matched: VecDeque::new(),
            allowed: filter.limit.unwrap_or(usize::MAX),
            omissions,
            unreadable: BTreeMap::new(),
            undecided: BTreeMap::new(),
        })
    }

    /// Returns the next `count` records, or all that are left.
    pub fn take(&mut self, count: usize) -> Result<Vec<FailingRecord>> {
        let count = count.min(self.allowed);
        while self.matched.len() < count && self.unread.len() > 0 {
            let lacking = count - self.matched.len();
            self.read(if self.filter.matches_all() { lacking.min(PAGE_RECORDS) } else { PAGE_RECORDS })?;
        }
        let count = count.min(self.matched.len());
        self.allowed -= count;
        Ok(self.matched.drain(..count).collect())
    }

    /// Returns `None` at the end.
    pub fn next_page(&mut self) -> Result<Option<Vec<FailingRecord>>> {
        Ok(Some(self.take(PAGE_RECORDS)?).filter(|page| !page.is_empty()))
    }

    /// Passes over the records that are left, and counts them and their known followers.
    pub fn count_rest(&mut self) -> Result<(usize, u64)> {
        let (mut records, mut followers) = (0, 0u64);
        let mut count = |entry: &FailingEntry| {
            records += 1;
            followers = followers.saturating_add(entry.followers.unwrap_or(0));
        };
        if self.filter.matches_all() {
            self.unread.by_ref().take(std::mem::take(&mut self.allowed)).for_each(|entry| count(&entry));
        }
        while let Some(page) = self.next_page()? {
            page.iter().for_each(|record| count(&record.entry));
        }
        Ok((records, followers))
    }

    /// Returns what was found to be unknown or left out, up to now.
    pub fn into_omissions(mut self) -> Vec<Omission> {
        let unreadable = self.unreadable.into_iter();
        let unreadable =
            unreadable.map(|((route, problem), count)| (route, OmissionCause::Unreadable { count, problem }));
        let undecided = self.undecided.into_iter().map(|(route, count)| (route, OmissionCause::CannotMatch { count }));
        for (route, cause) in unreadable.chain(undecided) {
            self.omissions.push(Omission { route: self.context.routes[route].name.clone(), cause });
        }
        self.omissions
    }

    fn read(&mut self, count: usize) -> Result<()> {
        let mut records = self.reader.read(self.unread.by_ref().take(count))?;
        records.sort_unstable_by_key(|record| oldest_first(&record.entry));
        for record in records {
            let route = record.entry.partition.route;
            if let Some(problem) = &record.problem {
                *self.unreadable.entry((route, problem.clone())).or_default() += 1;
            }
            // The key's hash alone would confirm a guess at a masked key.
            let is_guess =
                record.problem.is_some() && !self.filter.keys.is_empty() && self.context.routes[route].mask().is_some();
            match self.filter.matches(&record) {
                _ if is_guess => {}
                Some(true) => self.matched.push_back(record),
                Some(false) => {}
                None => *self.undecided.entry(route).or_default() += 1,
            }
        }
        Ok(())
    }
}

fn oldest_first(entry: &FailingEntry) -> impl Ord + use<> {
    (entry.first_failure_at, entry.partition, entry.target.position)
}
