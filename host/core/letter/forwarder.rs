//! uForwarder's evidence, which is a protobuf in place of the record's key.

use integer_encoding::VarInt;

/// A real timestamp is above this in milliseconds or any finer unit. That tells the protobuf from a user's key.
const EARLIEST_TIMESTAMP: u64 = 1_000_000_000_000;

#[derive(Default)]
pub struct ForwarderKey<'a> {
    pub retries: u64,
    pub topic: &'a str,
    pub partition: u64,
    pub offset: u64,
    pub key: Option<&'a [u8]>,
}

pub fn read(mut rest: &[u8]) -> Option<ForwarderKey<'_>> {
    let mut found = ForwarderKey::default();
    let mut timestamp = 0;
    while let Some(tag) = rest.split_off_first() {
        let (number, used) = u64::decode_var(rest)?;
        rest = &rest[used..];
        match (tag >> 3, tag & 7) {
            (1, 0) => found.retries = number,
            (2, 2) => found.topic = str::from_utf8(rest.split_off(..usize::try_from(number).ok()?)?).ok()?,
            (3, 0) => found.partition = number,
            (4, 0) => found.offset = number,
            (5, 0) => timestamp = number,
            (6, 2) => found.key = Some(rest.split_off(..usize::try_from(number).ok()?)?),
            (7, 0) => {}
            _ => return None,
        }
    }
    (timestamp >= EARLIEST_TIMESTAMP && crate::record::is_topic_name(found.topic)).then_some(found)
}
