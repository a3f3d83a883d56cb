//! The audit event of a skipped record, under the route's `mask`.

use serde_json::Value;

use crate::config::Mask;
use crate::letter::AuditEvent;
use crate::masking::Masker;
use crate::record::Content;
use crate::registry::Registry;

/// A write must not wait for a registry, so a value that names a schema is hidden as a whole.
pub fn masked(event: &Content, record: &Content, mask: &Mask) -> Content {
    let registry = Registry::default();
    let masker = Masker::new(mask, &registry, &[record]);
    let mut fields: Value = serde_json::from_slice(event.value().unwrap_or_default()).expect("nixie has written it");
    let key = masker
        .key(record)
        .map(|key| String::from_utf8_lossy(&key[..key.len().min(AuditEvent::MAX_KEY_BYTES)]).into_owned());
    let details = masker.details(fields["details"].to_string().as_bytes());
    let replacements: [(&str, Value); 4] = [
        ("original_key", key.into()),
        ("error_message", masker.message(fields["error_message"].as_str().unwrap_or_default()).into()),
        ("details", details.and_then(|details| serde_json::from_slice(&details).ok()).unwrap_or_default()),
        ("value_base64", masker.shown_value(record).as_deref().map(AuditEvent::encoded_value).into()),
    ];
    // With `audit_values = false` they are null, and stay so.
    for (name, value) in replacements {
        if !fields[name].is_null() {
            fields[name] = value;
        }
    }
    fields["mask"] = mask.fingerprint().into();
    Content::new(event.key(), Some(fields.to_string().as_bytes()), [])
}
