//! What an operator asks to be done with letters, from the request to its result.

use std::sync::atomic::AtomicBool;

use anyhow::{Result, bail};
use serde::Serialize;

use super::act::{Order, Tally};
use super::choice::{Batch, Choice, Snapshot};
use super::fix::Fix;
use super::plan::{Plan, Target};
use super::warnings::Warning;
use super::{Desk, Filter};
use crate::letter::{Action, Event};
use crate::telemetry::Tracer;

pub const USUAL_MAX_REDRIVES: u32 = 3;
const MAX_NAME_BYTES: usize = 128;
const MAX_REASON_BYTES: usize = 1024;
const FIX_BYTES: usize = 1024;

pub struct Errand {
    pub deed: Deed,
    pub filter: Filter,
    /// With none it is named from the time.
    pub batch: Option<String>,
    pub operator: String,
    pub reason: Option<String>,
    pub snapshot: Option<Snapshot>,
}

pub enum Deed {
    Redrive(Redrive),
    Discard,
    /// With no topic, the route's.
    Quarantine(Option<String>),
}

pub struct Redrive {
    pub target: Target,
    pub fix: Fix,
    pub max_redrives: u32,
    /// Letters a second.
    pub rate: Option<f64>,
    /// Also to a topic that is or may be compacted.
    pub is_forced: bool,
    pub keeps_going: bool,
}

/// An errand with its letters chosen and fixed. Nothing has been written.
pub struct Prepared {
    pub errand: Errand,
    pub choice: Choice,
    pub plan: Plan,
}

#[derive(Serialize)]
pub struct Outcome {
    pub batch: String,
    pub done_before: usize,
    pub left_out: usize,
    #[serde(flatten)]
    pub tally: Tally,
}

/// Of a batch or an operator.
pub fn name(text: &str) -> Result<String, String> {
    let is_fine = (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    is_fine.then(|| text.into()).ok_or(format!("write 1 to {MAX_NAME_BYTES} bytes, with no control character"))
}

pub fn reason(text: &str) -> Result<String, String> {
    let is_fine = !text.trim().is_empty() && text.len() <= MAX_REASON_BYTES;
    is_fine.then(|| text.into()).ok_or(format!("write 1 to {MAX_REASON_BYTES} bytes"))
}

pub fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (0.01..=1e9).contains(rate)).ok_or("write a number of letters a second, from 0.01")
}

impl Deed {
    pub fn action(&self) -> Action {
        match self {
            Self::Redrive(_) => Action::Redrive,
            Self::Discard => Action::Discard,
            Self::Quarantine(_) => Action::Quarantine,
        }
    }

    pub fn redrive(&self) -> Option<&Redrive> {
        if let Self::Redrive(redrive) = self { Some(redrive) } else { None }
    }

    /// A batch's opening keeps their hash, so other words would keep a stored batch from resuming.
    fn terms(&self) -> String {
        match self {
            Self::Redrive(Redrive { target, fix, .. }) => {
                let to = match target {
                    Target::Topic(topic) => format!("topic {topic}"),
                    Target::Source => "source".into(),
                    Target::Route => "route".into(),
                };
                format!("redrive to {to} {}", fix.description().unwrap_or_default())
            }
            Self::Discard => "discard ".into(),
            Self::Quarantine(topic) => format!("quarantine {}", topic.as_deref().unwrap_or_default()),
        }
    }
}

impl Redrive {
    pub fn to(target: Target, fix: Fix) -> Self {
        Self { target, fix, max_redrives: USUAL_MAX_REDRIVES, rate: None, is_forced: false, keeps_going: false }
    }
}

impl Desk {
    pub async fn prepare(&mut self, errand: Errand) -> Result<Prepared> {
        let unique = || format!("{}-{:04x}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), fastrand::u16(..));
        let batch = Batch {
            name: errand.batch.clone().unwrap_or_else(unique),
            operator: &errand.operator,
            terms: errand.deed.terms(),
            snapshot: errand.snapshot.as_ref(),
        };
        let mut choice = self.choose(&errand.filter, &batch)?;
        let plan = match &errand.deed {
            Deed::Redrive(redrive) => Plan::redrive(self, &mut choice, redrive).await?,
            Deed::Discard => Plan::discard(std::mem::take(&mut choice.letters)),
            Deed::Quarantine(topic) => {
                Plan::quarantine(self, std::mem::take(&mut choice.letters), topic.as_deref()).await?
            }
        };
        Ok(Prepared { errand, choice, plan })
    }

    /// `tell` hears of each letter's result.
    pub async fn perform(
        &mut self,
        prepared @ Prepared { errand, choice, plan }: &Prepared,
        tracer: &Tracer,
        is_interrupted: &AtomicBool,
        tell: &mut dyn FnMut(&Event) -> Result<()>,
    ) -> Result<Outcome> {
        prepared.require_safe()?;
        let redrive = errand.deed.redrive();
        let fix = redrive.and_then(|redrive| redrive.fix.description());
        let order = Order {
            action: errand.deed.action(),
            opening: &choice.opening,
            operator: &errand.operator,
            reason: errand.reason.as_deref(),
            fix: fix.as_deref().map(|fix| &fix[..fix.floor_char_boundary(FIX_BYTES)]),
            is_addressed: redrive.is_some_and(|redrive| !matches!(redrive.target, Target::Topic(_))),
            rate: redrive.and_then(|redrive| redrive.rate),
            keeps_going: redrive.is_some_and(|redrive| redrive.keeps_going),
            is_interrupted,
        };
        let mut tally = self.carry_out(plan, &order, tracer, tell).await?;
        tally.uncertain += choice.uncertain.len();
        let (batch, done_before) = (prepared.batch().into(), choice.done_before);
        Ok(Outcome { batch, done_before, left_out: plan.left_out.len(), tally })
    }
}

impl Prepared {
    pub fn batch(&self) -> &str {
        &self.choice.opening.batch
    }

    /// Refuses a redrive that could replace newer records.
    pub fn require_safe(&self) -> Result<()> {
        let Some(Redrive { target, is_forced: false, .. }) = self.errand.deed.redrive() else { return Ok(()) };
        if let Some(topic) = self.plan.compacted().next() {
            bail!(
                "`{topic}` is compacted, so an old value would replace the newest of its key; use --to route, or add --force"
            );
        }
        // A route refuses to run with a compacted retry topic.
        if let Some(topic) = self.plan.undescribed().next().filter(|_| *target != Target::Route) {
            bail!("Kafka does not tell whether `{topic}` is compacted; grant DescribeConfigs on it, or add --force");
        }
        Ok(())
    }

    /// Of the letters that match and are not acted on.
    pub fn omissions(&self) -> Vec<Warning> {
        let uncertain = "it is uncertain: a run has claimed it and not reported, so it may or may not have been sent; \
                         when no run is at work, repeat this with --state uncertain, which sends only what the target lacks";
        let mut warnings = Vec::from_iter(Warning::about("uncertain", uncertain, self.choice.uncertain.clone()));
        let mut left_out = Vec::from_iter(&self.plan.left_out);
        left_out.sort_by_key(|(_, cause)| cause);
        for alike in left_out.chunk_by(|one, other| one.1 == other.1) {
            let problem = format!("left out, since {}", alike[0].1);
            warnings.extend(Warning::about("left-out", problem, alike.iter().map(|it| it.0.clone())));
        }
        warnings
    }
}

impl Outcome {
    pub fn is_whole(&self) -> bool {
        let Tally { held_back, refused, uncertain, not_reached, ref stopped, .. } = self.tally;
        [held_back, refused, uncertain, not_reached, self.left_out] == [0; 5] && stopped.is_none()
    }
}
