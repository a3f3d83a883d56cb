//! The block of headers that nixie appends: an `x-nixie` marker, then as many headers as it counts.

use std::fmt::{Display, Write};
use std::ops::Range;

use crate::record::{Content, Header, Origin, Redrive};

const MARKER: &str = "x-nixie";
const VERSION: &str = "1";
const USUAL_BYTES: usize = 1024;

pub const ORIGINAL_TOPIC: &str = "kafka_dlt-original-topic";
pub const ORIGINAL_PARTITION: &str = "kafka_dlt-original-partition";
pub const ORIGINAL_OFFSET: &str = "kafka_dlt-original-offset";
pub const ORIGINAL_TIMESTAMP: &str = "kafka_dlt-original-timestamp";
pub const TIMESTAMP_TYPE: &str = "kafka_dlt-original-timestamp-type";
pub const GROUP: &str = "kafka_dlt-original-consumer-group";
pub const FAILED_BY: &str = "x-failed-by";
pub const OWNER: &str = "x-owner";
pub const ERROR_TYPE: &str = "kafka_dlt-exception-fqcn";
pub const MESSAGE: &str = "kafka_dlt-exception-message";
pub const BACKTRACE: &str = "kafka_dlt-exception-stacktrace";
pub const DETAILS: &str = "x-failure-details";
/// Only an envelope has these two.
pub const REASON: &str = "dlq_reason";
pub const SOURCE_OFFSET: &str = "dlq_src_offset";
pub const CLASS: &str = "x-failure-class";
pub const PROCESSOR: &str = "x-processor";
pub const CLASSIFIER: &str = "x-classifier";
pub const TRACEPARENT: &str = "x-failure-traceparent";
pub const ATTEMPTS: &str = "x-retry-count";
pub const FIRST_FAILURE_AT: &str = "x-first-failure-at";
pub const DUE_AT: &str = "x-retry-due-at";
/// This marks a copy that runs only if a checkpoint names it.
pub const INDEXED: &str = "x-retry-indexed";
/// On the checkpoint topic, this names the source partition whose owner is to take the record.
pub const REDRIVE_FOR: &str = "x-redrive-for";
pub const REDRIVE: &str = "x-redrive";
pub const REDRIVE_BATCH: &str = "x-redrive-batch";
pub const REDRIVE_OPERATOR: &str = "x-redrive-operator";

pub const LOG_APPEND_TIME: &str = "LogAppendTime";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockKind {
    Retry,
    Letter,
    Redrive,
}

impl BlockKind {
    fn name(self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::Letter => "letter",
            Self::Redrive => "redrive",
        }
    }
}

pub struct BlockBuilder<'a> {
    kind: BlockKind,
    topic: &'a str,
    /// These are the block's headers so far, as Kafka encodes them.
    encoded: Vec<u8>,
    count: usize,
    /// Values are formatted in this buffer.
    text: String,
}

impl<'a> BlockBuilder<'a> {
    pub fn new(kind: BlockKind, topic: &'a str) -> Self {
        Self { kind, topic, encoded: Vec::with_capacity(USUAL_BYTES), count: 0, text: String::with_capacity(128) }
    }

    pub fn push(&mut self, name: &'static str, value: impl Display) {
        let mut text = std::mem::take(&mut self.text);
        write!(text, "{value}").expect("a string takes any text");
        self.push_bytes(name, &text);
        text.clear();
        self.text = text;
    }

    pub fn push_if_some(&mut self, name: &'static str, text: Option<impl Display>) {
        if let Some(text) = text {
            self.push(name, text);
        }
    }

    pub fn push_bytes(&mut self, name: &'static str, bytes: impl AsRef<[u8]>) {
        Header { name: name.as_bytes(), value: Some(bytes.as_ref()) }.encode(&mut self.encoded);
        self.count += 1;
    }

    pub fn push_origin(&mut self, origin: &Origin, is_big_endian: bool) {
        self.push(ORIGINAL_TOPIC, &origin.topic);
        let mut push_number = |name, bytes: &[u8], decimal: i64| {
            if is_big_endian { self.push_bytes(name, bytes) } else { self.push(name, decimal) }
        };
        push_number(ORIGINAL_PARTITION, &origin.partition.to_be_bytes(), origin.partition.into());
        push_number(ORIGINAL_OFFSET, &origin.offset.to_be_bytes(), origin.offset);
        if let Some(timestamp) = origin.timestamp {
            push_number(ORIGINAL_TIMESTAMP, &timestamp.millis.to_be_bytes(), timestamp.millis);
            self.push(TIMESTAMP_TYPE, if timestamp.log_append { LOG_APPEND_TIME } else { "CreateTime" });
        }
    }

    pub fn push_redrive(&mut self, redrive: Option<&Redrive>) {
        if let Some(redrive) = redrive {
            self.push(REDRIVE, redrive.count);
            self.push_if_some(REDRIVE_BATCH, redrive.batch.as_ref());
            self.push_if_some(REDRIVE_OPERATOR, redrive.operator.as_ref());
        }
    }

    pub fn appended_to<'h>(
        &self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'h>>,
    ) -> Content {
        let marker = format!("version={VERSION},kind={},topic={},count={}", self.kind.name(), self.topic, self.count);
        let mut encoded = Vec::with_capacity(USUAL_BYTES + self.encoded.len());
        headers.into_iter().for_each(|header| header.encode(&mut encoded));
        Header { name: MARKER.as_bytes(), value: Some(marker.as_bytes()) }.encode(&mut encoded);
        encoded.extend_from_slice(&self.encoded);
        Content::with_encoded_headers(key, value, &encoded)
    }
}

/// The last block of a record.
pub struct ParsedBlock<'a> {
    pub kind: BlockKind,
    pub topic: &'a str,
    /// The block's index range among the record's headers, the marker included.
    pub span: Range<usize>,
    pub fields: Vec<Header<'a>>,
}

#[inline]
pub fn is_marker(header: &Header) -> bool {
    header.name == MARKER.as_bytes()
}

impl<'a> ParsedBlock<'a> {
    #[inline]
    pub fn last_in(content: &'a Content) -> Option<Self> {
        // Most records have no block, and this is asked of each.
        content
            .headers()
            .any(|header| is_marker(&header))
            .then(|| Self::last_among(&Vec::from_iter(content.headers())))?
    }

    pub fn last_among(headers: &[Header<'a>]) -> Option<Self> {
        let start = headers.iter().rposition(is_marker)?;
        let marker = str::from_utf8(headers[start].value?).ok()?;
        let (mut version, mut kind, mut topic, mut count, mut from) = (None, None, None, None, 0);
        for pair in marker.as_bytes().split(|byte| *byte == b',') {
            let (property, name) = match pair {
                _ if pair.starts_with(b"version=") => (&mut version, "version="),
                _ if pair.starts_with(b"kind=") => (&mut kind, "kind="),
                _ if pair.starts_with(b"topic=") => (&mut topic, "topic="),
                _ if pair.starts_with(b"count=") => (&mut count, "count="),
                _ => (&mut None, ""),
            };
            property.get_or_insert(&marker[from + name.len()..from + pair.len()]);
            from += pair.len() + 1;
        }
        version.filter(|version| *version == VERSION)?;
        let kind =
            [BlockKind::Retry, BlockKind::Letter, BlockKind::Redrive].into_iter().find(|it| kind == Some(it.name()))?;
        let span = start..start + 1 + usize::from(count?.parse::<u8>().ok()?);
        Some(Self { kind, topic: topic?, fields: headers.get(start + 1..span.end)?.into(), span })
    }

    /// The record's headers, without this block.
    pub fn others<'c>(&self, content: &'c Content) -> impl Iterator<Item = Header<'c>> {
        content.headers().enumerate().filter(|(index, _)| !self.span.contains(index)).map(|(_, header)| header)
    }

    pub fn bytes(&self, name: &str) -> Option<&'a [u8]> {
        self.fields.iter().find(|header| header.name == name.as_bytes())?.value
    }

    /// `None` for a header that is absent, null, empty or not UTF-8.
    pub fn text(&self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.bytes(name)?).ok().filter(|text| !text.is_empty())
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }
}
