//! A record's key, value and headers, in one allocation.

use std::fmt;
use std::ops::Deref;

use integer_encoding::VarInt;

const USUAL_HEADER_BYTES: usize = 256;

/// A header's name is bytes: Kafka does not check that it is UTF-8.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header<'a> {
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

impl Header<'_> {
    /// Appends the header as it is encoded in a record batch.
    pub fn encode(self, encoded: &mut Vec<u8>) {
        put_field(encoded, Some(self.name));
        put_field(encoded, self.value);
    }
}

/// The headers stay as Kafka encodes them, so they are exact and cost nothing until they are read.
#[derive(Clone, PartialEq, Eq)]
pub struct Content<Bytes = Box<[u8]>> {
    /// These are the key, the value and then the headers.
    bytes: Bytes,
    key_length: Option<usize>,
    value_length: Option<usize>,
}

impl Content {
    pub fn new<'a>(key: Option<&[u8]>, value: Option<&[u8]>, headers: impl IntoIterator<Item = Header<'a>>) -> Self {
        let mut encoded = Vec::with_capacity(USUAL_HEADER_BYTES);
        headers.into_iter().for_each(|header| header.encode(&mut encoded));
        Self::with_encoded_headers(key, value, &encoded)
    }

    /// `headers` are in the record batch format, without their count.
    #[inline]
    pub fn with_encoded_headers(key: Option<&[u8]>, value: Option<&[u8]>, headers: &[u8]) -> Self {
        Self {
            bytes: [key.unwrap_or_default(), value.unwrap_or_default(), headers].concat().into(),
            key_length: key.map(<[u8]>::len),
            value_length: value.map(<[u8]>::len),
        }
    }

    /// The reverse of [`Self::encoded_key_and_headers`].
    pub fn with_encoded_key_and_headers(mut encoded: &[u8], value: Option<&[u8]>) -> Option<Self> {
        let key = take_field(&mut encoded)?;
        Some(Self::with_encoded_headers(key, value, encoded))
    }
}

impl<'a> Content<&'a [u8]> {
    #[inline]
    pub(super) fn in_place(bytes: &'a [u8], key_length: Option<usize>, value_length: Option<usize>) -> Self {
        Self { bytes, key_length, value_length }
    }

    #[inline]
    pub fn copied(&self) -> Content {
        Content { bytes: self.bytes.into(), key_length: self.key_length, value_length: self.value_length }
    }
}

impl<Bytes: Deref<Target = [u8]>> Content<Bytes> {
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        Some(&self.bytes[..self.key_length?])
    }

    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        Some(&self.bytes[self.key_length.unwrap_or(0)..][..self.value_length?])
    }

    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = Header<'_>> + Clone {
        let mut rest = self.encoded_headers();
        std::iter::from_fn(move || {
            Some(Header { name: take_field(&mut rest)?.unwrap_or_default(), value: take_field(&mut rest)? })
        })
    }

    /// The value of the last header of that name.
    #[inline]
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().filter(|header| header.name == name.as_bytes()).last()?.value
    }

    #[inline]
    pub fn has_more_headers_than(&self, limit: usize) -> bool {
        // A header takes at least two bytes, so a small record need not be parsed.
        self.bytes.len() / 2 > limit && self.headers().nth(limit).is_some()
    }

    /// The key and the headers, each field after its length as Kafka writes it.
    pub fn encoded_key_and_headers(&self) -> Vec<u8> {
        let mut encoded = Vec::new();
        put_field(&mut encoded, self.key());
        encoded.extend_from_slice(self.encoded_headers());
        encoded
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn encoded_headers(&self) -> &[u8] {
        &self.bytes[self.key_length.unwrap_or(0) + self.value_length.unwrap_or(0)..]
    }
}

/// Shows no payload, so that none can reach a log.
impl fmt::Debug for Content {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Content({} bytes)", self.size())
    }
}

fn put_field(encoded: &mut Vec<u8>, field: Option<&[u8]>) {
    let mut length = [0; 10];
    let used = field.map_or(-1, |bytes| bytes.len() as i64).encode_var(&mut length);
    encoded.extend_from_slice(&length[..used]);
    encoded.extend_from_slice(field.unwrap_or_default());
}

/// The outer `None` is the end; the inner one is a null field.
#[inline(always)]
fn take_field<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    // Nearly every length is one byte, in zigzag form.
    let (length, used) = match *rest.first()? {
        short if short & 0x81 == 0 => (i64::from(short >> 1), 1),
        _ => i64::decode_var(rest)?,
    };
    let (field, after) = rest[used..].split_at_checked(usize::try_from(length).unwrap_or(0))?;
    *rest = after;
    Some((length >= 0).then_some(field))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_empty_and_odd_bytes_stay_distinct() {
        let fields = [None, Some(&b""[..]), Some(b"\xff\xfe\0")];
        let headers = fields.map(|value| Header { name: b"\xff\0name", value });
        for (key, value) in fields.into_iter().flat_map(|key| fields.map(|value| (key, value))) {
            let content = Content::new(key, value, headers);
            assert_eq!((content.key(), content.value()), (key, value));
            assert_eq!(content.headers().collect::<Vec<_>>(), headers);
        }
    }

    #[test]
    fn malformed_headers_end_the_list() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let garbage: Vec<u8> = (0..random.usize(..24)).map(|_| random.u8(..)).collect();
            assert!(Content::with_encoded_headers(None, None, &garbage).headers().count() <= garbage.len() / 2);
        }
    }
}
