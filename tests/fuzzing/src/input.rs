//! Any bytes, read in the notation of the frozen samples: a line for each field, with a tab after its name.

use nixie_core::record::{Content, Header, Origin, Timestamp};

pub const NOW: i64 = 1_700_000_005_000;

pub struct Field {
    pub name: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

pub fn fields(input: &[u8]) -> Vec<Field> {
    let field = |line: &[u8]| {
        let mut halves = line.splitn(2, |byte| *byte == b'\t');
        let name = halves.next().unwrap_or_default();
        let value = halves.next().filter(|value| value != b"(null)");
        Field { name: unescaped(name), value: value.map(unescaped) }
    };
    input.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).map(field).collect()
}

/// The fields are the key, the value, and then the headers.
pub fn content(fields: &[Field]) -> Content {
    let value = |index: usize| fields.get(index)?.value.as_deref();
    let headers = fields.iter().skip(2).map(|field| Header { name: &field.name, value: field.value.as_deref() });
    Content::new(value(0), value(1), headers)
}

pub fn place(topic: &str) -> Origin {
    let timestamp = Some(Timestamp { millis: NOW - 1, log_append: false });
    Origin { topic: topic.into(), partition: 0, offset: 9, timestamp }
}

fn unescaped(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    while let Some(&first) = text.split_off_first() {
        let mut byte = [first];
        if first == b'%' && text.get(..2).is_some_and(|digits| hex::decode_to_slice(digits, &mut byte).is_ok()) {
            text = &text[2..];
        }
        bytes.extend(byte);
    }
    bytes
}
