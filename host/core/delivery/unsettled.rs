//! A sorted set for offsets that are nearly always added last and removed first.

use std::collections::VecDeque;

use super::entry::Slot;

/// With the slot, since a truncated log can deliver an offset twice.
type Member = (i64, Slot);

#[derive(Default)]
pub struct Unsettled {
    /// Each with whether it is still in the set. The first always is.
    members: VecDeque<(Member, bool)>,
    removed: usize,
}

impl Unsettled {
    pub fn insert(&mut self, member: Member) {
        if self.members.back().is_none_or(|(last, _)| *last < member) {
            return self.members.push_back((member, true));
        }
        match self.place_of(member) {
            Ok(place) => self.removed -= usize::from(!std::mem::replace(&mut self.members[place].1, true)),
            Err(place) => self.members.insert(place, (member, true)),
        }
    }

    /// Whether it was there.
    pub fn remove(&mut self, member: Member) -> bool {
        let Some(place) = self.place_of(member).ok().filter(|place| self.members[*place].1) else { return false };
        (self.members[place].1, self.removed) = (false, self.removed + 1);
        while self.members.pop_front_if(|(_, is_in)| !*is_in).is_some() {
            self.removed -= 1;
        }
        // So that memory does not grow behind a stuck record.
        if self.removed > 64.max(self.members.len() / 2) {
            self.members.retain(|(_, is_in)| *is_in);
            self.removed = 0;
        }
        true
    }

    pub fn iter(&self) -> impl Iterator<Item = Member> {
        self.members.iter().filter(|(_, is_in)| *is_in).map(|(member, _)| *member)
    }

    fn place_of(&self, member: Member) -> Result<usize, usize> {
        // The newest offsets mostly have no gaps between them.
        let guess = self.members.back().and_then(|((last, _), _)| {
            (self.members.len() - 1).checked_sub(usize::try_from(last.checked_sub(member.0)?).ok()?)
        });
        let guess = guess.filter(|place| self.members[*place].0 == member);
        guess.map_or_else(|| self.members.binary_search_by_key(&member, |(member, _)| *member), Ok)
    }
}

#[test]
fn it_agrees_with_a_tree_and_stays_small() {
    for seed in 0..20 {
        let (mut random, mut next) = (fastrand::Rng::with_seed(seed), 0);
        let (mut set, mut model) = (Unsettled::default(), std::collections::BTreeSet::new());
        for _ in 0..3000 {
            // With gaps, and now and then a log that goes back.
            next += if random.u8(..100) == 0 { -20 } else { random.i64(1..3) };
            let member = (next, random.usize(..2));
            set.insert(member);
            model.insert(member);
            // The first is stuck.
            let settled = model.iter().nth(random.usize(1..30)).copied().unwrap_or((next - 1, 0));
            assert_eq!(set.remove(settled), model.remove(&settled));
            assert!(!set.remove(settled));
            assert!(set.iter().eq(model.iter().copied()));
            assert!(set.members.len() <= 2 * model.len() + 65);
        }
    }
}
