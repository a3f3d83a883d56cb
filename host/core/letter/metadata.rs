//! A dead letter's parsed headers, whichever system wrote it. Parsing never fails: a defect is one more field.

use std::borrow::Cow;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::block::{self, BlockKind, ParsedBlock};
use super::dialect::{self, Dialect, Occurrence, number};
use super::overflow::{self, OverflowPointer};
use super::{AuditEvent, forwarder};
use crate::record::{Content, Header, MAX_NAME_BYTES, Millis, Origin, Timestamp};

pub type Text<'a> = Option<Cow<'a, str>>;
type Bytes<'a> = Option<Cow<'a, [u8]>>;

#[derive(Clone, Default)]
pub struct LetterMetadata<'a> {
    pub format: &'static str,
    /// nixie wrote it.
    pub is_own: bool,
    /// It is no dead letter, but a record that waits on a retry topic or a checkpoint topic.
    pub is_waiting: bool,
    pub defect: Option<&'static str>,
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
    /// A search by trace also matches these values.
    pub trace_ids: Vec<Cow<'a, str>>,
    pub redrives: u32,
    /// This batch was the last to redrive the record.
    pub batch: Text<'a>,
    /// The key and the value are the original record's, as far as the dead letter holds them.
    pub key: Bytes<'a>,
    pub value: Bytes<'a>,
    pub payload_location: PayloadLocation,
    /// The headers are as stored, with the evidence among them.
    pub headers: Vec<Header<'a>>,
    /// This range of `headers` is nixie's block.
    block: Range<usize>,
    /// Another system's evidence, in this dialect, is among the other headers.
    foreign: Option<&'static Dialect>,
}

/// This says where the original record's bytes are.
#[derive(Clone, Default)]
pub enum PayloadLocation {
    #[default]
    Inline,
    /// The first pointer leads to the value, and the second to the key and headers.
    Overflow(Box<[Option<OverflowPointer>; 2]>),
    /// A share group copies no headers, and by default no key or value either.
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
    /// The payload is null for a tombstone, but never absent.
    #[serde(deserialize_with = "Option::deserialize")]
    payload_base64: Option<String>,
}

impl<'a> LetterMetadata<'a> {
    /// This prefix starts the identity of a dead letter that names no origin.
    pub const UNKNOWN_ORIGIN_PREFIX: &'static str = "@";

    pub fn read(topic: &str, stored: &'a Content) -> Self {
        let mut headers = Vec::with_capacity(32);
        headers.extend(stored.headers());
        let key = stored.key().map(Cow::from);
        let value = stored.value().map(Cow::from);
        let mut metadata = Self { format: "none", key, value, ..Self::default() };
        let last_block = ParsedBlock::last_among(&headers);
        metadata.is_waiting = last_block.as_ref().is_some_and(|found| {
            found.topic == topic && (found.kind == BlockKind::Retry || found.bytes(block::REDRIVE_FOR).is_some())
        });
        match last_block {
            // A copy on another topic is still the dead letter, unless a consumer there has added to it.
            Some(found)
                if found.kind == BlockKind::Letter && (found.topic == topic || found.span.end == headers.len()) =>
            {
                metadata.take_own(&found, stored);
            }
            Some(found) if found.kind == BlockKind::Redrive => {
                let others = [&headers[..found.span.start], &headers[found.span.end..]].concat();
                metadata.take_foreign(&others, stored);
                metadata.block = found.span.clone();
                // Another program may have passed the block on, in a record that it made from the redriven one.
                if metadata.topic.as_deref().is_none_or(|source| source == found.topic) {
                    metadata.take_redrive(&found);
                }
            }
            found => {
                metadata.take_foreign(&headers, stored);
                if found.is_none() && headers.iter().any(block::is_marker) {
                    metadata.defect = Some("its x-nixie block is cut short, or of a newer version");
                }
            }
        }
        if [&metadata.topic, &metadata.group].into_iter().flatten().any(|name| name.len() > MAX_NAME_BYTES) {
            metadata.topic = None;
            metadata.group = None;
            metadata.defect = Some("its topic or group is too long to be one");
        }
        metadata.headers = headers;
        metadata
    }

    /// Describes the record that an audit event is about.
    pub fn of_event(event: &'a AuditEvent) -> Self {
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

    /// Replaces the original's key, value and headers.
    pub fn with_record(self, record: &'a Content) -> Self {
        let (key, value) = (record.key().map(Cow::from), record.value().map(Cow::from));
        Self { key, value, headers: record.headers().collect(), block: 0..0, foreign: None, ..self }
    }

    pub fn origin(&self) -> Option<Origin> {
        let topic = self.topic.as_deref()?.into();
        let partition = self.partition?;
        let offset = self.offset?;
        Some(Origin { topic, partition, offset, timestamp: self.timestamp })
    }

    /// The identity is the same for the copies that a crash leaves. Audit events store it, so it must never change.
    pub fn identity(&self, at: &Origin) -> String {
        // The first release did not read that format, so its audit events name such dead letters by their place.
        let topic = self.topic.as_ref().filter(|_| self.format != dialect::CLOUD_STREAM);
        let (Some(topic), Some(partition), Some(offset), None) = (topic, self.partition, self.offset, self.defect)
        else {
            return format!("{}{at}", Self::UNKNOWN_ORIGIN_PREFIX);
        };
        // The time tells apart the records of a source that was recreated.
        let group = self.group.as_deref().unwrap_or_default();
        let time = self.timestamp.map_or(-1, |it| it.millis);
        // `format!` would take a tenth of a scan's time.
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

    /// Whether the dead letter has its source record's timestamp, so that the time of its parking is unknown.
    pub fn has_source_timestamp(&self) -> bool {
        matches!(self.format, "connect" | "streams")
    }

    /// Returns the original record's headers.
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
                Some(pointer) => self.payload_location = PayloadLocation::Overflow(Box::new(pointer)),
                None => self.defect = Some("its overflow pointer is damaged"),
            }
        } else if found.bytes(block::SOURCE_OFFSET).is_some() {
            self.format = "envelope";
            match envelope(stored) {
                Some(envelope) => self.take_payload(envelope.payload_base64),
                None => self.defect = Some("its value is not the envelope that its block announces"),
            }
        }
        if self.topic.is_none() || self.partition.is_none() || self.offset.is_none() || self.group.is_none() {
            self.defect = self.defect.or(Some("its block lacks the origin or the group"));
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
        let is_wrapped = || {
            envelope(stored).is_some_and(|it| it.original_topic.is_some())
                || stored.key().and_then(forwarder::read).is_some()
        };
        self.foreign = Dialect::of(headers).filter(|dialect| dialect.name != dialect::CLOUD_STREAM || !is_wrapped());
        if let Some(dialect) = self.foreign {
            self.take_headers(dialect, headers);
            self.take_quirks(dialect, headers);
        }
        // Under other evidence, an envelope is the original value.
        let may_be_envelope = self.foreign.is_none() || Occurrence::Last.value(headers, block::SOURCE_OFFSET).is_some();
        if may_be_envelope && let Some(envelope) = envelope(stored).filter(|it| it.original_topic.is_some()) {
            self.foreign = Some(&dialect::TEXT);
            self.take_envelope(envelope);
        } else if let (None, Some(found)) = (self.foreign, stored.key().and_then(forwarder::read)) {
            self.format = "uforwarder";
            self.topic = Some(found.topic.into());
            self.key = found.key.map(Cow::from);
            self.partition = found.partition.try_into().ok();
            self.offset = found.offset.try_into().ok();
            self.attempts = found.retries.try_into().ok().filter(|retries| *retries > 0);
        }
    }

    /// This is inlined, so that each name of nixie's own dialect is a constant to compare with.
    #[inline(always)]
    fn take_headers(&mut self, dialect: &'static Dialect, headers: &[Header<'a>]) {
        let [origin, failure] = dialect.occurrences;
        let any = |pick: Occurrence, names: &[&str]| names.iter().find_map(|name| pick.value(headers, name));
        let text = |names: &[&str]| any(failure, names).map(lossy);
        self.format = dialect.name;
        self.take_origin(dialect, headers);
        self.group = any(origin, dialect.group).map(lossy);
        self.error_type = text(dialect.error_type);
        self.message = text(dialect.message);
        self.stack = any(failure, dialect.stack);
        self.attempts = any(failure, dialect.attempts).and_then(number).and_then(|count| count.try_into().ok());
        if dialect.offset == block::ORIGINAL_OFFSET {
            if origin.value(headers, dialect.offset).is_some_and(|offset| offset[0] == 0) {
                self.format = "spring";
            }
            self.first_failure_at = failure.value(headers, block::FIRST_FAILURE_AT).and_then(number);
            self.details = failure.value(headers, block::DETAILS);
            self.class = text(&[block::CLASS]);
            self.owner = text(&[block::OWNER]);
            self.processor = text(&[block::PROCESSOR]);
            self.classifier = text(&[block::CLASSIFIER]);
            self.traceparent = text(&[block::TRACEPARENT]);
        }
    }

    #[inline(always)]
    fn take_origin(&mut self, dialect: &Dialect, headers: &[Header<'a>]) {
        let value = |name| dialect.occurrences[0].value(headers, name);
        let [partition, offset] = [dialect.partition, dialect.offset].map(|name| value(name).map(number));
        if partition == Some(None) || offset == Some(None) {
            self.defect = Some("its original partition or offset is no number");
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
        // Spring counts the delivery that would have come next.
        if let Some(next) = Occurrence::Last.value(headers, dialect::SPRING_ATTEMPTS).filter(|next| next.len() <= 4) {
            self.attempts = (dialect::big_endian(next) - 1).try_into().ok();
        }
        self.trace_ids.extend(Occurrence::Last.value(headers, dialect::KARAFKA_TRACE_ID).map(lossy));
        if dialect.name == dialect::SHARE_GROUP {
            self.payload_location = PayloadLocation::Source;
        }
        if dialect.offset == dialect::OLD_KARAFKA && self.topic.is_none() {
            self.format = "arroyo";
            // Its Rust version writes the offset in place of the partition.
            self.partition = self.partition.filter(|partition| Some((*partition).into()) != self.offset);
        }
    }

    fn take_envelope(&mut self, envelope: Envelope) {
        self.format = "envelope";
        self.topic = envelope.original_topic.map(Cow::from);
        self.group = envelope.consumer_group.map(Cow::from);
        self.partition = envelope.original_partition.filter(|partition| *partition >= 0);
        self.offset = envelope.original_offset.filter(|offset| *offset >= 0);
        self.timestamp = envelope.original_timestamp.map(created_at);
        self.error_type = envelope.error_type.map(Cow::from);
        self.message = envelope.error_message.map(Cow::from);
        self.attempts = envelope.retry_count;
        self.first_failure_at = envelope.first_fail_ts;
        self.key = self.key.take().or(envelope.original_key.map(|key| key.into_bytes().into()));
        self.take_payload(envelope.payload_base64);
    }

    fn take_payload(&mut self, payload: Option<String>) {
        match payload.map(|payload| BASE64_STANDARD.decode(payload)).transpose() {
            Ok(value) => self.value = value.map(Cow::from),
            Err(_) => self.defect = Some("its `payload_base64` is not base64"),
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
