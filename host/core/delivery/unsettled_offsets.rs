//! A sorted set for offsets that are nearly always added last and removed first.

use std::collections::VecDeque;

use super::pending_record::Slot;

/// An offset comes with its slot, since a truncated log can deliver an offset twice.
type SlottedOffset = (i64, Slot);

#[derive(Default)]
pub struct UnsettledOffsets {
    /// The flag says whether an offset is still in the set. The first always is.
    offsets: VecDeque<(SlottedOffset, bool)>,
    removed: usize,
}

impl UnsettledOffsets {
    pub fn insert(&mut self, offset: SlottedOffset) {
        if self.offsets.back().is_none_or(|(last, _)| *last < offset) {
            return self.offsets.push_back((offset, true));
        }
        match self.index_of(offset) {
            Ok(index) => self.removed -= usize::from(!std::mem::replace(&mut self.offsets[index].1, true)),
            Err(index) => self.offsets.insert(index, (offset, true)),
        }
    }

    /// Returns whether the offset was in the set.
    pub fn remove(&mut self, offset: SlottedOffset) -> bool {
        let Some(index) = self.index_of(offset).ok().filter(|index| self.offsets[*index].1) else { return false };
        self.offsets[index].1 = false;
        self.removed += 1;
        while self.offsets.pop_front_if(|(_, is_in)| !*is_in).is_some() {
            self.removed -= 1;
        }
        // Memory must not grow behind a stuck record.
        if self.removed > 64.max(self.offsets.len() / 2) {
            self.offsets.retain(|(_, is_in)| *is_in);
            self.removed = 0;
        }
        true
    }

    pub fn iter(&self) -> impl Iterator<Item = SlottedOffset> {
        self.offsets.iter().filter(|(_, is_in)| *is_in).map(|(offset, _)| *offset)
    }

    fn index_of(&self, offset: SlottedOffset) -> Result<usize, usize> {
        // The newest offsets mostly have no gaps between them.
        let guess = self.offsets.back().and_then(|((last, _), _)| {
            (self.offsets.len() - 1).checked_sub(usize::try_from(last.checked_sub(offset.0)?).ok()?)
        });
        let guess = guess.filter(|index| self.offsets[*index].0 == offset);
        guess.map_or_else(|| self.offsets.binary_search_by_key(&offset, |(offset, _)| *offset), Ok)
    }
}

#[test]
fn it_agrees_with_a_tree_and_stays_small() {
    for seed in 0..20 {
        let (mut random, mut next) = (fastrand::Rng::with_seed(seed), 0);
        let (mut set, mut model) = (UnsettledOffsets::default(), std::collections::BTreeSet::new());
        for _ in 0..3000 {
            // The log has gaps, and now and then goes back.
            next += if random.u8(..100) == 0 { -20 } else { random.i64(1..3) };
            let offset = (next, random.usize(..2));
            set.insert(offset);
            model.insert(offset);
            // The first is stuck.
            let settled = model.iter().nth(random.usize(1..30)).copied().unwrap_or((next - 1, 0));
            assert_eq!(set.remove(settled), model.remove(&settled));
            assert!(!set.remove(settled));
            assert!(set.iter().eq(model.iter().copied()));
            assert!(set.offsets.len() <= 2 * model.len() + 65);
        }
    }
}
