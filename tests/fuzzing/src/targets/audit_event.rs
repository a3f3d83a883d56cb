//! A value on the audit topic, in the three ways that `dlt` reads it.

use nixie_core::letter::event::{BatchStart, StateChange};
use nixie_core::letter::{AuditEvent, LetterMetadata};

use crate::input::place;

pub fn check(input: &[u8]) {
    if let Ok(opening) = serde_json::from_slice::<BatchStart>(input) {
        assert_eq!(serde_json::from_slice::<BatchStart>(opening.record().value().unwrap()).unwrap(), opening);
    }
    let Ok(event) = serde_json::from_slice::<AuditEvent>(input) else { return };
    let metadata = LetterMetadata::of_event(&event);
    let written = event.record(&metadata.identity(&place("audit")));
    assert_eq!(serde_json::from_slice::<AuditEvent>(written.value().unwrap()).unwrap(), event);

    // A letter's state comes from marks, and its history from events.
    let rewritten: StateChange = serde_json::from_slice(written.value().unwrap()).unwrap();
    let original = serde_json::from_slice(input).ok().filter(|_| input.starts_with(b"{"));
    for StateChange { version, action, step, at, batch, parked_at, after, state, id } in
        original.into_iter().chain([rewritten])
    {
        assert_eq!(
            AuditEvent { version, action, step, at, batch, parked_at, after, state, id, ..event.clone() },
            event
        );
    }

    let next = AuditEvent::default().about(&metadata, false);
    assert_eq!((LetterMetadata::of_event(&next).offset, next.redrives), (event.original_offset, event.redrives));
    assert_eq!((&next.original_key, &next.error_message), (&None, &None));
    let next = AuditEvent::default().about(&metadata, true);
    for (kept, whole) in [(&next.error_message, &event.error_message), (&next.original_topic, &event.original_topic)] {
        let [kept, whole] = [kept, whole].map(|text| text.as_deref().unwrap_or_default());
        assert!(whole.starts_with(kept) && (whole.len().min(1021)..=1024).contains(&kept.len()));
    }
}
