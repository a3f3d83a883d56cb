//! Hides secrets in what a plugin says about its settings.

use serde_json::Value;

/// A shorter value would match inside ordinary words.
const MIN_SECRET_BYTES: usize = 4;

/// Drops each text setting that it quotes, as a parser does with one of the wrong type, and whatever came into the
/// settings from an environment variable.
pub fn redact(message: String, settings: &Value, variables: impl Iterator<Item = String>) -> String {
    let mut texts = Vec::new();
    collect(settings, &mut texts);
    let is_secret = |value: &String| value.len() >= MIN_SECRET_BYTES && texts.iter().any(|text| text.contains(value));
    let message = texts.iter().fold(message, |message, text| message.replace(&format!("{text:?}"), "\"…\""));
    let mut secrets = Vec::from_iter(variables.filter(is_secret));
    // One may be a part of another.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.iter().fold(message, |message, secret| message.replace(secret, "…"))
}

fn collect(setting: &Value, texts: &mut Vec<String>) {
    match setting {
        Value::String(text) => texts.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| collect(item, texts)),
        Value::Object(fields) => fields.values().for_each(|field| collect(field, texts)),
        other => texts.push(other.to_string()),
    }
}
