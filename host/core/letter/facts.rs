//! What a letter says of itself, whoever wrote it. Reading one never fails: a flaw is one more fact.

use std::borrow::Cow;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::block::{self, BlockKind, ParsedBlock};
use super::dialect::{self, Dialect, Pick, number};
use super::overflow::{self, OverflowPointer};
use super::{Event, forwarder};
use crate::record::{Content, Header, MAX_NAME_BYTES, Millis, Origin, Timestamp};

pub type Text<'a> = Option<Cow<'a, str>>;
type Bytes<'a> = Option<Cow<'a, [u8]>>;

#[derive(Default)]
pub struct LetterMetadata<'a> {
    pub format: &'static str,
    /// nixie wrote it.
    pub is_own: bool,
    pub flaw: Option<&'static str>,
    pub group: Text<'a>,
    pub topic: Text<'a>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub timestamp: Option<Timestamp>,
    pub class: Text<'a>,
    pub error_type: Text<'a>,
    pub message: Text<'a>,
    pub stack: Option<&'a [u8]>,
    pub details: Option<&'a [u8]>,
    pub attempts: Option<u32>,
    pub first_failure_at: Option<Millis>,
    pub owner: Text<'a>,
    pub processor: Text<'a>,
    pub classifier: Text<'a>,
    pub traceparent: Text<'a>,
    /// Other values that find it by trace.
    pub trace_ids: Vec<Cow<'a, str>>,
    pub redrives: u32,
    /// Of its last redrive.
    pub batch: Text<'a>,
    /// Of the original record, as far as the letter holds them.
    pub key: Bytes<'a>,
    pub value: Bytes<'a>,
    pub elsewhere: PayloadLocation,
    /// As they are stored.
    pub headers: Vec<Header<'a>>,
    /// Which of them are nixie's.
    block: Range<usize>,
    /// Whose evidence is among the rest.
    foreign: Option<&'static Dialect>,
}

/// Where the rest of the original record is.
#[derive(Default)]
pub enum PayloadLocation {
    #[default]
    Nowhere,
    /// The value, and the key with the headers.
    Overflow(Box<[Option<OverflowPointer>; 2]>),
    /// A share group copies nothing by default.
    Source,
}

#[derive(Deserialize)]
struct Envelope {
    original_topic: Option<String>,
    original_partition: Option<i32>,
    original_offset: Option<i64>,
    original_key: Option<String>,
    original_timestamp: Option<Millis>,
    error_type: Option<String>,
    error_message: Option<String>,
    retry_count: Option<u32>,
    consumer_group: Option<String>,
    first_fail_ts: Option<Millis>,
    /// Null for a tombstone, but never absent.
    #[serde(deserialize_with = "Option::deserialize")]
    payload_base64: Option<String>,
}

impl<'a> LetterMetadata<'a> {
    /// Starts the identity of a letter that names no origin.
    pub const BY_PLACE: &'static str = "@";

    pub fn read(topic: &str, stored: &'a Content) -> Self {
        let mut headers = Vec::with_capacity(32);
        headers.extend(stored.headers());
        let (key, value) = (stored.key().map(Cow::from), stored.value().map(Cow::from));
        let mut facts = Self { format: "none", key, value, ..Self::default() };
        match ParsedBlock::last_among(&headers) {
            // A copy on another topic is still the letter, unless a consumer there has added to it.
            Some(found)
                if found.kind == BlockKind::Letter && (found.topic == topic || found.span.end == headers.len()) =>
            {
                facts.take_own(&found, stored);
            }
            Some(found) if found.kind == BlockKind::Redrive => {
                let others = [&headers[..found.span.start], &headers[found.span.end..]].concat();
                facts.take_foreign(&others, stored);
                facts.block = found.span.clone();
                // Another program may have passed the block on, in a record that it made from the redriven one.
                if facts.topic.as_deref().is_none_or(|source| source == found.topic) {
                    facts.take_redrive(&found);
                }
            }
            found => {
                facts.take_foreign(&headers, stored);
                if found.is_none() && headers.iter().any(block::is_marker) {
                    facts.flaw = Some("its x-nixie block is cut short, or of a newer version");
                }
            }
        }
        if [&facts.topic, &facts.group].into_iter().flatten().any(|name| name.len() > MAX_NAME_BYTES) {
            (facts.topic, facts.group, facts.flaw) = (None, None, Some("its topic or group is too long to be one"));
        }
        facts.headers = headers;
        facts
    }

    /// Of the record that an audit event is about.
    pub fn of_event(event: &'a Event) -> Self {
        let text = |text: &'a Option<String>| text.as_deref().map(Cow::from);
        let value = event.value_base64.as_ref().and_then(|value| BASE64_STANDARD.decode(value).ok());
        Self {
            format: "audit",
            is_own: true,
            group: text(&event.consumer_group),
            topic: text(&event.original_topic),
            partition: event.original_partition,
            offset: event.original_offset,
            timestamp: event.original_timestamp.map(created_at),
            class: text(&event.class),
            error_type: text(&event.error_type),
            message: text(&event.error_message),
            attempts: event.retry_count,
            first_failure_at: event.first_fail_ts,
            owner: text(&event.owner),
            processor: text(&event.processor),
            classifier: text(&event.classifier),
            traceparent: text(&event.traceparent),
            trace_ids: event.trace_ids.iter().map(Cow::from).collect(),
            redrives: event.redrives,
            key: event.original_key.as_ref().map(|key| key.as_bytes().into()),
            value: value.map(Cow::from),
            ..Self::default()
        }
    }

    pub fn origin(&self) -> Option<Origin> {
        let (topic, partition, offset) = (self.topic.as_deref()?.into(), self.partition?, self.offset?);
        Some(Origin { topic, partition, offset, timestamp: self.timestamp })
    }

    /// The same for the copies that a crash leaves. Audit events store it, so it must never change.
    pub fn identity(&self, at: &Origin) -> String {
        let (Some(topic), Some(partition), Some(offset), None) = (&self.topic, self.partition, self.offset, self.flaw)
        else {
            return format!("{}{at}", Self::BY_PLACE);
        };
        // The time tells apart the records of a source that was recreated.
        let (group, time) = (self.group.as_deref().unwrap_or_default(), self.timestamp.map_or(-1, |it| it.millis));
        // Not `format!`, which would be a tenth of a scan's time.
        let mut identity = String::with_capacity(group.len() + topic.len() + 64);
        identity.extend([group, ":", topic]);
        for number in [partition.into(), offset, self.redrives.into(), time] {
            identity.extend([":", itoa::Buffer::new().format(number)]);
        }
        if self.is_own || self.redrives > 0 {
            return identity;
        }
        // Another tool may have sent it again with a new value and the old evidence.
        format!("{identity}:{:016x}", xxhash_rust::xxh3::xxh3_64(self.value.as_deref().unwrap_or_default()))
    }

    /// The original record's.
    pub fn own_headers(&self) -> impl Iterator<Item = Header<'a>> {
        let is_own = |(index, header): &(usize, &Header)| {
            !self.block.contains(index) && !self.foreign.is_some_and(|dialect| dialect.is_evidence(header))
        };
        self.headers.iter().enumerate().filter(is_own).map(|(_, header)| *header)
    }

    fn take_own(&mut self, found: &ParsedBlock<'a>, stored: &'a Content) {
        self.take_headers(&dialect::TEXT, &found.fields);
        self.take_redrive(found);
        self.is_own = true;
        if overflow::is_announced(found) {
            match overflow::pointers(found) {
                Some(spilled) => self.elsewhere = PayloadLocation::Overflow(Box::new(spilled)),
                None => self.flaw = Some("its overflow pointer is damaged"),
            }
        } else if found.bytes(block::SOURCE_OFFSET).is_some() {
            self.format = "envelope";
            match envelope(stored) {
                Some(envelope) => self.take_payload(envelope.payload_base64),
                None => self.flaw = Some("its value is not the envelope that its block announces"),
            }
        }
        if self.topic.is_none() || self.partition.is_none() || self.offset.is_none() || self.group.is_none() {
            self.flaw = self.flaw.or(Some("its block lacks the origin or the group"));
        }
    }

    /// The block has the first origin, whatever the consumer that parked the record again made of it.
    fn take_redrive(&mut self, found: &ParsedBlock<'a>) {
        if found.kind == BlockKind::Redrive && found.bytes(block::ORIGINAL_OFFSET).is_some() {
            self.take_origin(&dialect::TEXT, &found.fields);
        }
        self.redrives = found.number(block::REDRIVE).unwrap_or(0);
        self.batch = found.text(block::REDRIVE_BATCH).map(Cow::from);
        self.block = found.span.clone();
    }

    fn take_foreign(&mut self, headers: &[Header<'a>], stored: &'a Content) {
        self.foreign = Dialect::of(headers);
        if let Some(dialect) = self.foreign {
            self.take_headers(dialect, headers);
            self.take_quirks(dialect, headers);
        }
        // Under other evidence, an envelope is the original value.
        let may_be_envelope = self.foreign.is_none() || Pick::Last.value(headers, block::SOURCE_OFFSET).is_some();
        if may_be_envelope && let Some(envelope) = envelope(stored).filter(|it| it.original_topic.is_some()) {
            self.foreign = Some(&dialect::TEXT);
            self.take_envelope(envelope);
        } else if let (None, Some(found)) = (self.foreign, stored.key().and_then(forwarder::read)) {
            (self.format, self.topic, self.key) = ("uforwarder", Some(found.topic.into()), found.key.map(Cow::from));
            (self.partition, self.offset) = (found.partition.try_into().ok(), found.offset.try_into().ok());
            self.attempts = found.retries.try_into().ok().filter(|retries| *retries > 0);
        }
    }

    /// Inlined, so that each name of nixie's own dialect is a constant to compare with.
    #[inline(always)]
    fn take_headers(&mut self, dialect: &'static Dialect, headers: &[Header<'a>]) {
        let [origin, failure] = dialect.picks;
        let any = |pick: Pick, names: &[&str]| names.iter().find_map(|name| pick.value(headers, name));
        let text = |names: &[&str]| any(failure, names).map(lossy);
        self.format = dialect.name;
        self.take_origin(dialect, headers);
        self.group = any(origin, dialect.group).map(lossy);
        (self.error_type, self.message) = (text(dialect.error_type), text(dialect.message));
        self.stack = any(failure, dialect.stack);
        self.attempts = any(failure, dialect.attempts).and_then(number).and_then(|count| count.try_into().ok());
        if dialect.offset == block::ORIGINAL_OFFSET {
            if origin.value(headers, dialect.offset).is_some_and(|offset| offset[0] == 0) {
                self.format = "spring";
            }
            self.first_failure_at = failure.value(headers, block::FIRST_FAILURE_AT).and_then(number);
            self.details = failure.value(headers, block::DETAILS);
            (self.class, self.owner) = (text(&[block::CLASS]), text(&[block::OWNER]));
            (self.processor, self.classifier) = (text(&[block::PROCESSOR]), text(&[block::CLASSIFIER]));
            self.traceparent = text(&[block::TRACEPARENT]);
        }
    }

    #[inline(always)]
    fn take_origin(&mut self, dialect: &Dialect, headers: &[Header<'a>]) {
        let value = |name| dialect.picks[0].value(headers, name);
        let [partition, offset] = [dialect.partition, dialect.offset].map(|name| value(name).map(number));
        if partition == Some(None) || offset == Some(None) {
            self.flaw = Some("its original partition or offset is no number");
        }
        self.topic = value(dialect.topic).map(lossy);
        self.partition = partition.flatten().and_then(|it| it.try_into().ok()).filter(|partition| *partition >= 0);
        self.offset = offset.flatten().filter(|offset| *offset >= 0);
        let log_append = value(block::TIMESTAMP_TYPE) == Some(block::LOG_APPEND_TIME.as_bytes());
        // A producer chooses the time, which need not start with a zero. The offset tells how it is written.
        let millis = |bytes: &[u8]| match value(dialect.offset) {
            Some([0, ..]) if bytes.len() == 8 => Some(dialect::big_endian(bytes)),
            _ => number(bytes),
        };
        self.timestamp =
            dialect.timestamp.and_then(value).and_then(millis).map(|millis| Timestamp { millis, log_append });
    }

    fn take_quirks(&mut self, dialect: &Dialect, headers: &[Header<'a>]) {
        // It counts the delivery that would have come next.
        if let Some(next) = Pick::Last.value(headers, dialect::SPRING_ATTEMPTS).filter(|next| next.len() <= 4) {
            self.attempts = (dialect::big_endian(next) - 1).try_into().ok();
        }
        self.trace_ids.extend(Pick::Last.value(headers, dialect::KARAFKA_TRACE_ID).map(lossy));
        if dialect.name == dialect::SHARE_GROUP && self.key.is_none() && self.value.is_none() {
            self.elsewhere = PayloadLocation::Source;
        }
        if dialect.offset == dialect::OLD_KARAFKA && self.topic.is_none() {
            self.format = "arroyo";
            // Its Rust version writes the offset in place of the partition.
            self.partition = self.partition.filter(|partition| Some((*partition).into()) != self.offset);
        }
    }

    fn take_envelope(&mut self, envelope: Envelope) {
        self.format = "envelope";
        (self.topic, self.group) = (envelope.original_topic.map(Cow::from), envelope.consumer_group.map(Cow::from));
        self.partition = envelope.original_partition.filter(|partition| *partition >= 0);
        self.offset = envelope.original_offset.filter(|offset| *offset >= 0);
        self.timestamp = envelope.original_timestamp.map(created_at);
        (self.error_type, self.message) = (envelope.error_type.map(Cow::from), envelope.error_message.map(Cow::from));
        (self.attempts, self.first_failure_at) = (envelope.retry_count, envelope.first_fail_ts);
        self.key = self.key.take().or(envelope.original_key.map(|key| key.into_bytes().into()));
        self.take_payload(envelope.payload_base64);
    }

    fn take_payload(&mut self, payload: Option<String>) {
        match payload.map(|payload| BASE64_STANDARD.decode(payload)).transpose() {
            Ok(value) => self.value = value.map(Cow::from),
            Err(_) => self.flaw = Some("its `payload_base64` is not base64"),
        }
    }
}

fn envelope(stored: &Content) -> Option<Envelope> {
    serde_json::from_slice(stored.value().filter(|value| value.trim_ascii_start().starts_with(b"{"))?).ok()
}

fn created_at(millis: Millis) -> Timestamp {
    Timestamp { millis, log_append: false }
}

/// Checking is several times faster than converting.
fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from)
}
