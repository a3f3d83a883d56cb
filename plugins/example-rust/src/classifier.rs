use std::time::Duration;

use nixie_sdk::prelude::*;

/// Would the same input give another result next time? `None` leaves it to the failure's hint.
pub fn classify(_: &Message, failure: &Failure) -> Option<Verdict> {
    match failure.error_type.as_str() {
        // The work was done before.
        "http.409" => Some(Verdict::harmless()),
        // A new member may not have reached the service yet.
        "http.404" if failure.message.contains("member") => {
            Some(Verdict::transient().with_retry_after(Duration::from_secs(300)))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn class(error_type: &str, message: &str) -> Option<Class> {
        classify(&Message::fake("{}"), &Failure::new(error_type, message)).map(|verdict| verdict.class)
    }

    #[test]
    fn a_duplicate_is_harmless() {
        assert_eq!(class("http.409", "loan exists"), Some(Class::Harmless));
    }

    #[test]
    fn only_a_missing_member_is_worth_a_retry() {
        assert_eq!(class("http.404", "member not found"), Some(Class::Transient));
        assert_eq!(class("http.404", "book not found"), None);
    }
}
