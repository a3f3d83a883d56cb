//! The last record of each key, and what follows from them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::entry::Unreadable;
use super::{
    ActiveReleases, Comparison, ControlRecord, Flood, InstanceReport, OperatorCommand, Release, ReleaseEnd, Stage,
};
use crate::record::{Content, Millis, Role};

/// For each role: the live release, and those to roll back to.
const KEPT_RELEASES: usize = 4;
/// How many that have ended are still listed.
const KEPT_ENDINGS: usize = 10;
/// For an upload that has not finished, and an instance that was killed.
const ABANDONED_AFTER: Millis = 3_600_000;
const MAX_KEYS: usize = 10_000;

#[derive(Debug, Clone, Default)]
pub struct ControlState {
    /// Each with its offset.
    entries: BTreeMap<String, (i64, ControlRecord)>,
    next_offset: i64,
}

/// What can go from the topic.
#[derive(Default)]
pub struct Litter {
    pub chunks_of: Vec<Release>,
    pub keys: Vec<String>,
}

impl ControlState {
    /// Says whether it concerns the instances. They need not wake for each other's reports.
    pub fn apply(&mut self, offset: i64, record: &Content) -> Result<bool, Unreadable> {
        self.next_offset = offset + 1;
        let key = record.key().and_then(|key| str::from_utf8(key).ok()).ok_or(Unreadable::Foreign)?;
        match record.value() {
            _ if key.starts_with(Release::CHUNK_PREFIX) => return Ok(false),
            None => drop(self.entries.remove(key)),
            Some(value) => drop(self.entries.insert(key.into(), (offset, ControlRecord::decode(key, value)?))),
        }
        // Only a crash loop can get there.
        if self.entries.len() > MAX_KEYS {
            let oldest = self.reports().min_by_key(|report| report.at).map(InstanceReport::key);
            self.entries.remove(oldest.as_deref().unwrap_or(key));
        }
        Ok(!key.starts_with("instance/"))
    }

    pub fn has_reached(&self, offset: i64) -> bool {
        self.next_offset > offset
    }

    pub fn pause(&self) -> Option<&OperatorCommand> {
        let (_, ControlRecord::Pause(order)) = self.since_resume("pause")? else { return None };
        Some(order)
    }

    pub fn flood(&self) -> Option<(i64, &Flood)> {
        let (offset, ControlRecord::Flood(flood)) = self.since_resume(ControlRecord::FLOOD_KEY)? else { return None };
        Some((*offset, flood))
    }

    pub fn resume(&self) -> Option<(i64, &OperatorCommand)> {
        let (offset, ControlRecord::Resume(order)) = self.entries.get("resume")? else { return None };
        Some((*offset, order))
    }

    /// The offset of the last pause or resume.
    pub fn last_order(&self) -> Option<i64> {
        ["pause", "resume"].into_iter().filter_map(|key| Some(self.entries.get(key)?.0)).max()
    }

    pub fn live_reports(&self, now: Millis) -> impl Iterator<Item = &InstanceReport> {
        self.reports().filter(move |report| report.is_live(now))
    }

    fn reports(&self) -> impl Iterator<Item = &InstanceReport> {
        self.entries.values().filter_map(|(_, entry)| match entry {
            ControlRecord::Instance(report) => Some(&**report),
            _ => None,
        })
    }

    /// The newest first, by when each got its stage.
    pub fn releases(&self) -> Vec<&Release> {
        let releases = self.entries.values().filter_map(|(offset, entry)| match entry {
            ControlRecord::Release(release) => Some((Reverse(*offset), &**release)),
            _ => None,
        });
        BTreeMap::from_iter(releases).into_values().collect()
    }

    pub fn ending(&self, release: &str) -> Option<&ReleaseEnd> {
        let (_, ControlRecord::Ended(ending)) = self.entries.get(&ControlRecord::ending_key(release))? else {
            return None;
        };
        Some(ending)
    }

    /// Those that are whole and have not ended, the newest first.
    pub fn current(&self) -> impl Iterator<Item = &Release> {
        self.releases().into_iter().filter(|it| it.stage != Stage::Uploading && self.ending(&it.id).is_none())
    }

    /// Those that are live or can be rolled back to, the newest first.
    fn live(&self) -> impl Iterator<Item = &Release> {
        self.current().filter(|release| matches!(release.stage, Stage::Live { .. }))
    }

    pub fn live_for(&self, role: Role) -> impl Iterator<Item = &Release> {
        self.live().filter(move |release| release.roles.contains(&role))
    }

    /// The newest first. There is more than one only if two deployments have raced.
    pub fn candidates(&self) -> impl Iterator<Item = &Release> {
        self.current().filter(|release| release.is_candidate())
    }

    pub fn lineup(&self) -> ActiveReleases {
        ActiveReleases::new(Role::ALL.map(|role| self.live_for(role).next()), self.candidates().next())
    }

    /// The live release that is the same as this new one, if that is to be live too.
    pub fn live_twin(&self, new: &Release) -> Option<&Release> {
        let is_same =
            |live: &&Release| (&live.name, &live.sha256, &live.settings) == (&new.name, &new.sha256, &new.settings);
        self.live().filter(is_same).find(|live| !new.is_candidate() && self.lineup().gives_its_place_to(live))
    }

    /// Of the shadow, over all live instances.
    pub fn comparison(&self, now: Millis) -> Option<Comparison> {
        let shadow = self.candidates().next()?;
        let reports = self.live_reports(now).filter(|report| report.releases.gives_its_place_to(shadow));
        reports.filter_map(|report| report.shadow.clone()).reduce(Comparison::merged)
    }

    pub fn litter(&self, now: Millis) -> Litter {
        let is_abandoned = |at: Millis| now.saturating_sub(at) >= ABANDONED_AFTER;
        let kept = Role::ALL.into_iter().flat_map(|role| self.live_for(role).take(KEPT_RELEASES));
        // An instance that has refused all of those goes on with an older one.
        let serving = self.live().filter(|live| self.live_reports(now).any(|report| report.releases.has(&live.id)));
        let kept: Vec<_> = kept.chain(serving).chain(self.candidates()).map(|release| &release.id).collect();
        let (mut litter, mut endings) = (Litter::default(), 0);
        for release in self.releases().into_iter().filter(|release| !kept.contains(&&release.id)) {
            let has_ended = self.ending(&release.id).is_some();
            if release.stage == Stage::Uploading && !is_abandoned(release.stamp.at) {
                continue;
            }
            litter.chunks_of.push(release.clone());
            endings += usize::from(has_ended);
            // The release before its ending, which would otherwise be live for a moment.
            if !has_ended || endings > KEPT_ENDINGS {
                litter.keys.extend([release.key(), ControlRecord::ending_key(&release.id)]);
            }
        }
        litter.keys.extend(self.reports().filter(|report| is_abandoned(report.at)).map(InstanceReport::key));
        litter
    }

    fn since_resume(&self, key: &str) -> Option<&(i64, ControlRecord)> {
        self.entries.get(key).filter(|(offset, _)| self.resume().is_none_or(|(resumed, _)| resumed < *offset))
    }
}
