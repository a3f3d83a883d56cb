//! A dead letter with its original record, as people may see them.

use super::{Decoded, LetterRow};
use crate::dlt::{Letter, Original};
use crate::masking::Masker;
use crate::record::Content;

pub struct ShownLetter<'a> {
    pub letter: &'a Letter<'a>,
    pub row: LetterRow<'a>,
    /// With a masker, this is the record before it was masked.
    masked_from: Option<(&'a Masker<'a>, &'a Content)>,
}

pub fn with_shown<T>(letter: &Letter, original: &Original, read: impl FnOnce(&ShownLetter) -> T) -> T {
    let is_masked = letter.shown_mask().is_some();
    let read = |letter: &Letter, original: &Original, masked_from: Option<(&Masker, &Content)>| {
        let mut row = LetterRow::new(letter, original);
        row.masked = is_masked;
        read(&ShownLetter { letter, row, masked_from })
    };
    match original.as_ref().ok().and_then(|record| Some((letter.masker(&[record])?, record))) {
        Some((masker, record)) => {
            letter.with_masked_by(&masker, |letter| read(letter, &Ok(masker.record(record)), Some((&masker, record))))
        }
        None => letter.with_masked(|letter| read(letter, original, None)),
    }
}

impl ShownLetter<'_> {
    pub fn decoded(&self) -> Decoded {
        let registry = &self.letter.context.registry;
        let Some((masker, record)) = self.masked_from else { return Decoded::of(registry, self.row.record) };
        let decoded = Decoded::of(registry, record);
        let masked = |json: String| String::from_utf8_lossy(&masker.value(json.as_bytes()).shown).into();
        Decoded {
            key_json: decoded.key_json.map(|json| masker.text(&json)),
            value_json: decoded.value_json.map(masked),
            ..decoded
        }
    }
}
