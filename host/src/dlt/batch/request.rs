//! What an operator asks to be done with dead letters.

use serde_json::json;

use super::DryRunSnapshot;
use crate::dlt::fix::Fix;
use crate::dlt::{Filter, RecordId};
use crate::letter::AuditAction;
use crate::record::sha256;

pub const DEFAULT_MAX_REDRIVES: u32 = 3;
const MAX_NAME_BYTES: usize = 128;
const MAX_REASON_BYTES: usize = 1024;

pub struct BatchRequest {
    pub action: BatchAction,
    pub filter: Filter,
    /// A batch with no name is named from the time.
    pub batch: Option<String>,
    pub operator: String,
    pub reason: Option<String>,
    pub snapshot: Option<DryRunSnapshot>,
    /// A dead letter that is named by its id and is closed is left out, and does not stop the others.
    pub leaves_out_closed: bool,
}

pub enum BatchAction {
    Redrive(RedriveOptions),
    Discard,
    /// The copies go to this topic, or else to the route's quarantine topic.
    Quarantine(Option<String>),
}

pub struct RedriveOptions {
    pub target: RedriveTarget,
    pub fix: Fix,
    pub max_redrives: u32,
    /// At most this many dead letters are sent each second.
    pub rate: Option<f64>,
    /// The redrive may send to a topic that is or may be compacted.
    pub force: bool,
    /// The redrive goes on even if most of its records are parked again.
    pub keep_going: bool,
    /// The records get new idempotency keys, so a service that has stored their failures runs them again.
    pub new_idempotency_keys: bool,
    /// Dead letters are sent even if the events that closed them may have expired.
    pub unaudited: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RedriveTarget {
    Source,
    Route,
    Topic(String),
}

/// Parses the name of a batch or an operator.
pub fn parse_name(text: &str) -> Result<String, String> {
    let is_valid = (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    is_valid.then(|| text.into()).ok_or(format!("write 1 to {MAX_NAME_BYTES} bytes, with no control character"))
}

pub fn parse_reason(text: &str) -> Result<String, String> {
    let is_valid = !text.trim().is_empty() && text.len() <= MAX_REASON_BYTES;
    is_valid.then(|| text.into()).ok_or(format!("write 1 to {MAX_REASON_BYTES} bytes"))
}

pub fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate| (0.01..=1e9).contains(rate));
    rate.ok_or("write a number of dead letters a second, from 0.01")
}

impl BatchRequest {
    /// Hashes all that decides what is done to which dead letters. A run resumes a batch only if this is the same.
    pub(super) fn fingerprint(&self, is_from_archive: bool) -> String {
        let later_terms = [
            (is_from_archive, " from the archive"),
            (self.action.redrive().is_some_and(|options| options.new_idempotency_keys), " with new idempotency keys"),
        ];
        let later_terms = later_terms.into_iter().filter_map(|(applies, term)| applies.then_some(term));
        fingerprint(&self.filter, &(self.action.terms() + &String::from_iter(later_terms)))
    }
}

impl BatchAction {
    pub fn audit_action(&self) -> AuditAction {
        match self {
            Self::Redrive(_) => AuditAction::Redrive,
            Self::Discard => AuditAction::Discard,
            Self::Quarantine(_) => AuditAction::Quarantine,
        }
    }

    pub fn redrive(&self) -> Option<&RedriveOptions> {
        if let Self::Redrive(options) = self { Some(options) } else { None }
    }

    /// The stored fingerprint hashes this text, so other words would keep a stored batch from resuming.
    fn terms(&self) -> String {
        match self {
            Self::Redrive(RedriveOptions { target, fix, .. }) => {
                let to = match target {
                    RedriveTarget::Topic(topic) => format!("topic {topic}"),
                    RedriveTarget::Source => "source".into(),
                    RedriveTarget::Route => "route".into(),
                };
                format!("redrive to {to} {}", fix.description().unwrap_or_default())
            }
            Self::Discard => "discard ".into(),
            Self::Quarantine(topic) => format!("quarantine {}", topic.as_deref().unwrap_or_default()),
        }
    }
}

impl RedriveOptions {
    pub fn new(target: RedriveTarget, fix: Fix) -> Self {
        Self {
            target,
            fix,
            max_redrives: DEFAULT_MAX_REDRIVES,
            rate: None,
            force: false,
            keep_going: false,
            new_idempotency_keys: false,
            unaudited: false,
        }
    }
}

/// The fingerprint is stored with the batch, so a filter that is added later may count only where it is used.
fn fingerprint(filter: &Filter, terms: &str) -> String {
    let Filter { ids, origins, classes, error_types, message, keys, trace_id, group, plugin, since, until, .. } =
        filter;
    let moments = [since, until].map(|moment| moment.map(|moment| moment.time(0)));
    let ids = [ids, origins].map(|ids| Vec::from_iter(ids.iter().map(RecordId::to_string)));
    let all = json!([terms, ids, classes, error_types, message, keys, trace_id, group, plugin, moments]);
    let all = match [filter.route.as_ref(), filter.topic.as_ref(), filter.search.as_ref().map(|it| &it.text)] {
        [None, None, None] => all,
        more => json!([all, more]),
    };
    let condition = filter.condition.as_ref().map(|it| &it.expression);
    match (&filter.headers[..], [condition, filter.cluster.as_ref(), filter.redriven_by.as_ref()]) {
        ([], [None, None, None]) => short_hash(&all.to_string()),
        more => short_hash(&json!([all, more]).to_string()),
    }
}

pub(super) fn short_hash(text: &str) -> String {
    sha256(text.as_bytes())[..16].to_owned()
}

#[test]
fn a_stored_batch_keeps_its_fingerprint() {
    let filter = Filter { classes: vec!["corrupt".into()], ..Filter::default() };
    assert_eq!(fingerprint(&filter, "discard "), "36e6710800ea4554");
    assert_ne!(fingerprint(&Filter { search: "a".parse().ok(), ..filter }, "discard "), "36e6710800ea4554");
}
