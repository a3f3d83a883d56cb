//! A value on the audit topic, in the three ways that the desk reads it.

use nixie_core::letter::event::{Mark, Opening};
use nixie_core::letter::{Event, LetterMetadata};

use crate::input::place;

pub fn check(input: &[u8]) {
    if let Ok(opening) = serde_json::from_slice::<Opening>(input) {
        assert_eq!(serde_json::from_slice::<Opening>(opening.record().value().unwrap()).unwrap(), opening);
    }
    let Ok(event) = serde_json::from_slice::<Event>(input) else { return };
    let facts = LetterMetadata::of_event(&event);
    let written = event.record(&facts.identity(&place("audit")));
    assert_eq!(serde_json::from_slice::<Event>(written.value().unwrap()).unwrap(), event);

    // A letter's state comes from marks, and its history from events.
    let rewritten: Mark = serde_json::from_slice(written.value().unwrap()).unwrap();
    let original = serde_json::from_slice(input).ok().filter(|_| input.starts_with(b"{"));
    for Mark { version, action, step, at, batch, parked_at, after, state } in original.into_iter().chain([rewritten]) {
        assert_eq!(Event { version, action, step, at, batch, parked_at, after, state, ..event.clone() }, event);
    }

    let next = Event::default().about(&facts, false);
    assert_eq!((LetterMetadata::of_event(&next).offset, next.redrives), (event.original_offset, event.redrives));
    assert_eq!(next.original_key, None);
    for (kept, whole) in [(&next.error_message, &event.error_message), (&next.original_topic, &event.original_topic)] {
        let [kept, whole] = [kept, whole].map(|text| text.as_deref().unwrap_or_default());
        assert!(whole.starts_with(kept) && (whole.len().min(1021)..=1024).contains(&kept.len()));
    }
}
