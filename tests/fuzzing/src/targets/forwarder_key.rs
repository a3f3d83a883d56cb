//! uForwarder's protobuf, in place of a key.

use integer_encoding::VarInt;
use nixie_core::letter::LetterMetadata;
use nixie_core::record::Content;

pub fn check(input: &[u8]) {
    let stored = Content::new(Some(input), None, []);
    let metadata = LetterMetadata::read("dlq", &stored);
    if metadata.format == "uforwarder" {
        let holds = |part: &[u8]| part.is_empty() || input.windows(part.len()).any(|window| window == part);
        assert!(
            metadata.topic.is_some_and(|topic| nixie_core::record::is_topic_name(&topic) && holds(topic.as_bytes()))
        );
        assert!(metadata.key.is_none_or(|key| holds(&key)));
    } else {
        assert_eq!((metadata.key.as_deref(), metadata.topic), (Some(input), None));
    }

    let offset = input.iter().take(7).fold(0, |sum, byte| sum << 8 | u64::from(*byte));
    let field = |tag: u8, number: u64, bytes: &[u8]| [&[tag], &number.encode_var_vec()[..], bytes].concat();
    let wrapped = [
        field(0x12, 2, b"in"),
        field(0x20, offset, b""),
        field(0x28, 1_700_000_000_000, b""),
        field(0x32, input.len() as u64, input),
    ];
    let stored = Content::new(Some(&wrapped.concat()), None, []);
    let metadata = LetterMetadata::read("dlq", &stored);
    assert_eq!(
        (metadata.key.as_deref(), metadata.origin().unwrap().to_string()),
        (Some(input), format!("in:0:{offset}"))
    );
}
