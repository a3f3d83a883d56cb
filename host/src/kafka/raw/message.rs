//! A fetched record, read in place.

use std::ffi::{CStr, c_int, c_void};

use integer_encoding::VarInt;
use rdkafka::bindings::{self, rd_kafka_timestamp_type_t as TimestampType};

use super::bytes;
use crate::record::Timestamp;

pub struct Message<'a> {
    pub topic: &'a [u8],
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<Timestamp>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The headers are encoded as in the record batch, without their count.
    pub headers: &'a [u8],
}

/// The start of `rd_kafka_msg_t` in `rdkafka_msg.h`, for a fetched record.
///
/// The public API cuts a header's name at a NUL, refuses long lists and allocates for each header. So the
/// bytes are taken from here, and `Cargo.toml` pins the librdkafka whose layout this is.
#[repr(C)]
struct Private {
    public: bindings::rd_kafka_message_t,
    link: [*const c_void; 2],
    flags: c_int,
    timestamp_type: TimestampType,
    timestamp: i64,
    parsed_headers: *const c_void,
    status: c_int,
    broker_id: i32,
    headers_length: i32,
    headers: *const u8,
}

impl Message<'_> {
    /// # Safety
    /// `message` belongs to a fetch event that outlives the result.
    pub(super) unsafe fn read(message: *const bindings::rd_kafka_message_t) -> Self {
        // SAFETY: a fetched message is the first field of an `rd_kafka_msg_t`, and the event keeps the
        // buffer that it points into, and its topic.
        unsafe {
            let Private { public, timestamp_type, timestamp, headers_length, headers, .. } =
                &*message.cast::<Private>();
            let headers = bytes(*headers, usize::try_from(*headers_length).unwrap_or(0)).unwrap_or_default();
            let has_timestamp = *timestamp_type != TimestampType::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE && *timestamp != -1;
            let log_append = *timestamp_type == TimestampType::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME;
            Self {
                topic: CStr::from_ptr(bindings::rd_kafka_topic_name(public.rkt)).to_bytes(),
                partition: public.partition,
                offset: public.offset,
                timestamp: has_timestamp.then_some(Timestamp { millis: *timestamp, log_append }),
                key: bytes(public.key.cast(), public.key_len),
                value: bytes(public.payload.cast(), public.len),
                headers: i64::decode_var(headers).map_or(&[], |(_count, used)| &headers[used..]),
            }
        }
    }
}
