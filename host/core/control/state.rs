//! The last record of each key, and what follows from them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::record::DecodeError;
use super::{
    ActiveReleases, ControlRecord, FloodRecord, InstanceReport, OperatorCommand, Release, ReleaseEnd, ShadowComparison,
    Stage,
};
use crate::record::{Content, Millis, Role};

/// Each role keeps this many releases: the live one, and those to roll back to.
const KEPT_RELEASES: usize = 4;
/// This many ended releases are still listed.
const KEPT_ENDINGS: usize = 10;
/// An unfinished upload, or the report of a killed instance, is deleted after this long.
const ABANDONED_AFTER: Millis = 3_600_000;
const MAX_KEYS: usize = 10_000;

#[derive(Debug, Clone, Default)]
pub struct ControlState {
    /// The last record of each key is kept with its offset.
    records: BTreeMap<String, (i64, ControlRecord)>,
    next_offset: i64,
}

/// These records are no longer needed, and can be deleted from the topic.
#[derive(Default)]
pub struct Garbage {
    pub chunks_of: Vec<Release>,
    pub keys: Vec<String>,
}

impl ControlState {
    /// Returns whether the record concerns the instances. They need not wake for each other's reports.
    pub fn apply(&mut self, offset: i64, record: &Content) -> Result<bool, DecodeError> {
        self.next_offset = offset + 1;
        let key = record.key().and_then(|key| str::from_utf8(key).ok()).ok_or(DecodeError::Foreign)?;
        match record.value() {
            _ if key.starts_with(Release::CHUNK_PREFIX) => return Ok(false),
            None => drop(self.records.remove(key)),
            Some(value) => drop(self.records.insert(key.into(), (offset, ControlRecord::decode(key, value)?))),
        }
        // Only a crash loop can get there.
        if self.records.len() > MAX_KEYS {
            let oldest = self.reports().min_by_key(|report| report.at).map(InstanceReport::key);
            self.records.remove(oldest.as_deref().unwrap_or(key));
        }
        Ok(!key.starts_with("instance/"))
    }

    pub fn has_reached(&self, offset: i64) -> bool {
        self.next_offset > offset
    }

    pub fn pause(&self) -> Option<&OperatorCommand> {
        let (_, ControlRecord::Pause(command)) = self.since_resume("pause")? else { return None };
        Some(command)
    }

    pub fn flood(&self) -> Option<(i64, &FloodRecord)> {
        let (offset, ControlRecord::Flood(flood)) = self.since_resume(ControlRecord::FLOOD_KEY)? else { return None };
        Some((*offset, flood))
    }

    pub fn resume(&self) -> Option<(i64, &OperatorCommand)> {
        let (offset, ControlRecord::Resume(command)) = self.records.get("resume")? else { return None };
        Some((*offset, command))
    }

    pub fn signed_out_at(&self, name: &str) -> Option<Millis> {
        let (_, ControlRecord::SignOut(it)) = self.records.get(&ControlRecord::sign_out_key(name))? else {
            return None;
        };
        Some(it.at)
    }

    /// Returns the offset of the last pause or resume.
    pub fn last_command_offset(&self) -> Option<i64> {
        ["pause", "resume"].into_iter().filter_map(|key| Some(self.records.get(key)?.0)).max()
    }

    pub fn live_reports(&self, now: Millis) -> impl Iterator<Item = &InstanceReport> {
        self.reports().filter(move |report| report.is_live(now))
    }

    fn reports(&self) -> impl Iterator<Item = &InstanceReport> {
        self.records.values().filter_map(|(_, record)| match record {
            ControlRecord::Instance(report) => Some(&**report),
            _ => None,
        })
    }

    /// Returns every release, newest first by the time it got its stage.
    pub fn releases(&self) -> Vec<&Release> {
        let releases = self.records.values().filter_map(|(offset, record)| match record {
            ControlRecord::Release(release) => Some((Reverse(*offset), &**release)),
            _ => None,
        });
        BTreeMap::from_iter(releases).into_values().collect()
    }

    pub fn ending(&self, release: &str) -> Option<&ReleaseEnd> {
        let (_, ControlRecord::Ended(ending)) = self.records.get(&ControlRecord::ending_key(release))? else {
            return None;
        };
        Some(ending)
    }

    /// Returns the releases that are fully uploaded and have not ended, newest first.
    pub fn current(&self) -> impl Iterator<Item = &Release> {
        self.releases().into_iter().filter(|it| it.stage != Stage::Uploading && self.ending(&it.id).is_none())
    }

    /// Returns the releases that are live or can be rolled back to, newest first.
    fn live(&self) -> impl Iterator<Item = &Release> {
        self.current().filter(|release| matches!(release.stage, Stage::Live { .. }))
    }

    pub fn live_for(&self, role: Role) -> impl Iterator<Item = &Release> {
        self.live().filter(move |release| release.roles.contains(&role))
    }

    /// Returns the shadows and canaries, newest first. There are several only if two deployments have raced.
    pub fn candidates(&self) -> impl Iterator<Item = &Release> {
        self.current().filter(|release| release.is_candidate())
    }

    pub fn active_releases(&self) -> ActiveReleases {
        ActiveReleases::new(Role::ALL.map(|role| self.live_for(role).next()), self.candidates().next())
    }

    /// Returns the live release that equals `new`, unless `new` is a shadow or a canary.
    pub fn identical_live_release(&self, new: &Release) -> Option<&Release> {
        let is_same =
            |live: &&Release| (&live.name, &live.sha256, &live.settings) == (&new.name, &new.sha256, &new.settings);
        self.live().filter(is_same).find(|live| !new.is_candidate() && self.active_releases().has_at_its_stage(live))
    }

    /// Returns the shadow's results, summed over all live instances.
    pub fn comparison(&self, now: Millis) -> Option<ShadowComparison> {
        let shadow = self.candidates().next()?;
        let reports = self.live_reports(now).filter(|report| report.releases.has_at_its_stage(shadow));
        reports.filter_map(|report| report.shadow.clone()).reduce(ShadowComparison::merged)
    }

    pub fn garbage(&self, now: Millis) -> Garbage {
        let is_abandoned = |at: Millis| now.saturating_sub(at) >= ABANDONED_AFTER;
        let kept = Role::ALL.into_iter().flat_map(|role| self.live_for(role).take(KEPT_RELEASES));
        // An instance that has refused all of those goes on with an older one.
        let serving = self.live().filter(|live| self.live_reports(now).any(|report| report.releases.has(&live.id)));
        let kept: Vec<_> = kept.chain(serving).chain(self.candidates()).map(|release| &release.id).collect();
        let mut garbage = Garbage::default();
        let mut endings = 0;
        for release in self.releases().into_iter().filter(|release| !kept.contains(&&release.id)) {
            let has_ended = self.ending(&release.id).is_some();
            if release.stage == Stage::Uploading && !is_abandoned(release.attribution.at) {
                continue;
            }
            garbage.chunks_of.push(release.clone());
            endings += usize::from(has_ended);
            // The release is deleted before its end record, or it would be live for a moment.
            if !has_ended || endings > KEPT_ENDINGS {
                garbage.keys.extend([release.key(), ControlRecord::ending_key(&release.id)]);
            }
        }
        garbage.keys.extend(self.reports().filter(|report| is_abandoned(report.at)).map(InstanceReport::key));
        garbage
    }

    fn since_resume(&self, key: &str) -> Option<&(i64, ControlRecord)> {
        self.records.get(key).filter(|(offset, _)| self.resume().is_none_or(|(resumed, _)| resumed < *offset))
    }
}
