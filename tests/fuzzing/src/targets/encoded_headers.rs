//! A key and headers as Kafka encodes them, against a plain decoder.

use nixie_core::record::{Content, Header};

pub fn check(input: &[u8]) {
    let mut rest = input;
    let fields = Vec::from_iter(std::iter::from_fn(|| next_field(&mut rest)));
    let content = Content::with_encoded_key_and_headers(input, Some(b"value"));
    assert_eq!(content.is_some(), !fields.is_empty());
    let Some(content) = content else { return };

    let headers = fields[1..].chunks_exact(2).map(|pair| Header { name: pair[0].unwrap_or_default(), value: pair[1] });
    let headers = Vec::from_iter(headers);
    for content in [&content, &Content::new(fields[0], Some(b"value"), headers.clone())] {
        assert_eq!((content.key(), content.value()), (fields[0], Some(&b"value"[..])));
        assert_eq!(Vec::from_iter(content.headers()), headers);
        let again = Content::with_encoded_key_and_headers(&content.encoded_key_and_headers(), content.value());
        assert_eq!(again.as_ref(), Some(content));
    }
}

fn next_field<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let last = rest.iter().take(10).position(|byte| *byte < 0x80)?;
    let zigzag = rest.split_off(..=last)?.iter().rfold(0, |sum, byte| sum << 7 | u128::from(byte & 0x7f));
    match u64::try_from(zigzag).ok()? {
        negative if negative % 2 == 1 => Some(None),
        doubled => rest.split_off(..usize::try_from(doubled / 2).ok()?).map(Some),
    }
}
