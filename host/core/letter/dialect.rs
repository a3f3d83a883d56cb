//! The headers in which each system writes its evidence.

use super::block;
use crate::record::Header;

type Names = &'static [&'static str];

pub struct Dialect {
    pub name: &'static str,
    pub topic: &'static str,
    pub partition: &'static str,
    pub offset: &'static str,
    pub timestamp: Option<&'static str>,
    /// In each list of names, the first header that a dead letter has is used.
    pub group: Names,
    pub error_type: Names,
    pub message: Names,
    pub stack: Names,
    pub attempts: Names,
    /// These say which copy of a repeated header has the origin, and which has the newest failure.
    pub occurrences: [Occurrence; 2],
    /// A redrive removes these headers. A name that ends in `-` or `.` is a prefix.
    evidence: Names,
}

#[derive(Clone, Copy)]
pub enum Occurrence {
    First,
    Last,
}

pub const SPRING_ATTEMPTS: &str = "retry_topic-attempts";
pub const KARAFKA_TRACE_ID: &str = "source_trace_id";

const BLANK: Dialect = Dialect {
    name: "",
    topic: "",
    partition: "",
    offset: "",
    timestamp: None,
    group: &[],
    error_type: &[],
    message: &[],
    stack: &[],
    attempts: &[],
    occurrences: [Occurrence::Last; 2],
    evidence: &[],
};

/// nixie's own blocks use this dialect too.
pub const TEXT: Dialect = Dialect {
    name: "text",
    topic: block::ORIGINAL_TOPIC,
    partition: block::ORIGINAL_PARTITION,
    offset: block::ORIGINAL_OFFSET,
    timestamp: Some(block::ORIGINAL_TIMESTAMP),
    group: &[block::GROUP, block::FAILED_BY],
    // Spring's own class is that of a wrapper.
    error_type: &["kafka_dlt-exception-cause-fqcn", block::ERROR_TYPE, "kafka_dlt-key-exception-fqcn"],
    message: &[block::MESSAGE, "kafka_dlt-key-exception-message"],
    stack: &[block::BACKTRACE, "kafka_dlt-key-exception-stacktrace"],
    attempts: &[block::ATTEMPTS],
    occurrences: [Occurrence::First, Occurrence::Last],
    evidence: &[
        "kafka_dlt-",
        "retry_topic-",
        "x-failure-",
        block::FAILED_BY,
        block::ATTEMPTS,
        block::FIRST_FAILURE_AT,
        block::OWNER,
        block::REASON,
        block::SOURCE_OFFSET,
    ],
};

pub const CLOUD_STREAM: &str = "spring-cloud-stream";
pub const SHARE_GROUP: &str = "share-group";
pub const OLD_KARAFKA: &str = "original_offset";

const ALL: [Dialect; 9] = [
    TEXT,
    Dialect {
        name: "spring-retry",
        topic: "kafka_original-topic",
        partition: "kafka_original-partition",
        offset: "kafka_original-offset",
        timestamp: Some("kafka_original-timestamp"),
        group: &[block::GROUP],
        error_type: &["kafka_exception-cause-fqcn", "kafka_exception-fqcn", "kafka_key-exception-fqcn"],
        message: &["kafka_exception-message", "kafka_key-exception-message"],
        stack: &["kafka_exception-stacktrace", "kafka_key-exception-stacktrace"],
        attempts: &[],
        occurrences: [Occurrence::First, Occurrence::Last],
        evidence: &["kafka_original-", "kafka_exception-", "kafka_key-exception-", "kafka_dlt-", "retry_topic-"],
    },
    Dialect {
        name: CLOUD_STREAM,
        topic: "x-original-topic",
        partition: "x-original-partition",
        offset: "x-original-offset",
        timestamp: Some("x-original-timestamp"),
        error_type: &["x-exception-fqcn"],
        message: &["x-exception-message"],
        stack: &["x-exception-stacktrace"],
        // Gateways write other headers that begin with `x-original-`.
        evidence: &[
            "x-original-topic",
            "x-original-partition",
            "x-original-offset",
            "x-original-timestamp",
            "x-original-timestamp-type",
            "x-exception-fqcn",
            "x-exception-message",
            "x-exception-stacktrace",
        ],
        ..BLANK
    },
    Dialect {
        name: "connect",
        topic: "__connect.errors.topic",
        partition: "__connect.errors.partition",
        offset: "__connect.errors.offset",
        group: &["__connect.errors.connector.name"],
        error_type: &["__connect.errors.exception.class.name"],
        message: &["__connect.errors.exception.message"],
        stack: &["__connect.errors.exception.stacktrace"],
        evidence: &["__connect.errors."],
        ..BLANK
    },
    Dialect {
        name: "streams",
        topic: "__streams.errors.topic",
        partition: "__streams.errors.partition",
        offset: "__streams.errors.offset",
        error_type: &["__streams.errors.exception"],
        message: &["__streams.errors.message"],
        stack: &["__streams.errors.stacktrace"],
        evidence: &["__streams.errors."],
        ..BLANK
    },
    Dialect {
        name: SHARE_GROUP,
        topic: "__dlq.errors.topic",
        partition: "__dlq.errors.partition",
        offset: "__dlq.errors.offset",
        group: &["__dlq.errors.group"],
        message: &["__dlq.errors.message"],
        attempts: &["__dlq.errors.delivery.count"],
        evidence: &["__dlq.errors."],
        ..BLANK
    },
    Dialect {
        name: "smallrye",
        topic: "dead-letter-topic",
        partition: "dead-letter-partition",
        offset: "dead-letter-offset",
        error_type: &["dead-letter-cause-class-name", "dead-letter-exception-class-name"],
        message: &["dead-letter-reason", "dead-letter-cause"],
        occurrences: [Occurrence::First; 2],
        evidence: &["dead-letter-", "delayed-retry-"],
        ..BLANK
    },
    Dialect {
        name: "karafka",
        topic: "source_topic",
        partition: "source_partition",
        offset: "source_offset",
        group: &["source_consumer_group"],
        attempts: &["source_attempts"],
        evidence: &[
            "source_topic",
            "source_partition",
            "source_offset",
            "source_consumer_group",
            "source_key",
            "source_attempts",
            KARAFKA_TRACE_ID,
        ],
        ..BLANK
    },
    // Karafka used these names before 2.5. Arroyo uses them too, but writes no topic.
    Dialect {
        name: "karafka",
        topic: "original_topic",
        partition: "original_partition",
        offset: OLD_KARAFKA,
        group: &["original_consumer_group"],
        attempts: &["original_attempts"],
        evidence: &[
            "original_topic",
            "original_partition",
            OLD_KARAFKA,
            "original_consumer_group",
            "original_key",
            "original_attempts",
        ],
        ..BLANK
    },
];

impl Dialect {
    /// Returns the dialect of the system that wrote last, since a record may have passed through several.
    pub fn of(headers: &[Header]) -> Option<&'static Self> {
        let last_among = |is_cloud_stream| {
            headers.iter().rev().find_map(|header| {
                ALL.iter().filter(|dialect| (dialect.name == CLOUD_STREAM) == is_cloud_stream).find(|dialect| {
                    let mut distinctive = dialect.error_type.iter().chain([&dialect.offset, &dialect.topic]);
                    distinctive.any(|name| name.as_bytes() == header.name)
                })
            })
        };
        // The first release did not read Spring Cloud Stream's headers, and what it did read must keep its identity.
        last_among(false).or_else(|| last_among(true))
    }

    pub fn is_evidence(&self, header: &Header) -> bool {
        self.evidence.iter().any(|name| match name.ends_with(['-', '.']) {
            true => header.name.starts_with(name.as_bytes()),
            false => header.name == name.as_bytes(),
        })
    }
}

impl Occurrence {
    /// Returns `None` if the header is absent, null or empty.
    #[inline(always)]
    pub fn value<'a>(self, headers: &[Header<'a>], name: &str) -> Option<&'a [u8]> {
        let mut copies = headers.iter().filter(|header| header.name == name.as_bytes());
        let header = match self {
            Self::First => copies.next(),
            Self::Last => copies.next_back(),
        };
        header?.value.filter(|value| !value.is_empty())
    }
}

/// Parses decimal text, or Spring's big-endian bytes, which start with a zero for any number that Kafka reaches.
pub fn number(bytes: &[u8]) -> Option<i64> {
    match bytes {
        [0, ..] if matches!(bytes.len(), 4 | 8) => Some(big_endian(bytes)),
        _ => str::from_utf8(bytes).ok()?.parse().ok(),
    }
}

pub fn big_endian(bytes: &[u8]) -> i64 {
    bytes.iter().fold(0, |number, byte| number << 8 | i64::from(*byte))
}
