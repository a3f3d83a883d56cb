//! `builtin:rules`: a classifier from a table. The first match wins.

use std::time::Duration;

use nixie_sdk::prelude::*;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    /// The whole error type, or its start followed by `*`.
    error_type: Option<String>,
    /// Text that the message contains.
    message: Option<String>,
    class: Class,
    #[serde(default, with = "humantime_serde")]
    retry_after: Option<Duration>,
    destination: Option<String>,
}

impl Rule {
    fn matches(&self, failure: &Failure) -> bool {
        let type_matches = |pattern: &str| match pattern.strip_suffix('*') {
            Some(prefix) => failure.error_type.starts_with(prefix),
            None => failure.error_type == pattern,
        };
        self.error_type.as_deref().is_none_or(type_matches)
            && self.message.as_deref().is_none_or(|text| failure.message.contains(text))
    }
}

fn classify(_: &Message, failure: &Failure, settings: &Settings) -> Option<Verdict> {
    let (index, rule) = settings.rules.iter().enumerate().find(|(_, rule)| rule.matches(failure))?;
    let mut verdict = Verdict::new(rule.class).with_detail("rule", index + 1);
    verdict.retry_after = rule.retry_after;
    verdict.destination = rule.destination.clone();
    Some(verdict)
}

nixie_sdk::export!(classify, settings = Settings);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_match_wins() {
        let settings = serde_json::from_value(serde_json::json!({ "rules": [
            { "error_type": "http.404", "message": "member", "class": "transient", "retry_after": "5m" },
            { "error_type": "http.4*", "class": "rejected", "destination": "refunds" },
        ]}))
        .unwrap();
        let verdict = |error_type, text| classify(&Message::fake(""), &Failure::new(error_type, text), &settings);

        let wait = Verdict::transient().with_retry_after(Duration::from_secs(300));
        assert_eq!(verdict("http.404", "no such member"), Some(wait.with_detail("rule", 1)));
        let refund = Verdict::rejected().with_destination("refunds");
        assert_eq!(verdict("http.404", "no such book"), Some(refund.with_detail("rule", 2)));
        assert_eq!(verdict("http.503", "member"), None);
    }
}
