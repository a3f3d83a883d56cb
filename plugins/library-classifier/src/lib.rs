//! `builtin:library-classifier`: judges `builtin:library`'s failures, as an example of a classifier.

use std::time::Duration;

use nixie_sdk::prelude::*;

/// A new member may take this long to reach the inventory service.
const MEMBER_SYNC: Duration = Duration::from_secs(10);

fn classify(_: &Message, failure: &Failure) -> Option<Verdict> {
    if failure.message.ends_with("in stock") {
        Some(Verdict::rejected())
    } else if failure.message.ends_with("not found") {
        Some(Verdict::transient().with_retry_after(MEMBER_SYNC))
    } else {
        None
    }
}

nixie_sdk::export!(classify);

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(message: &str) -> Option<Verdict> {
        classify(&Message::fake(""), &Failure::new("inventory.rejected", message))
    }

    #[test]
    fn stock_is_final_and_a_member_may_yet_appear() {
        assert_eq!(verdict("no copy in stock"), Some(Verdict::rejected()));
        assert_eq!(verdict("member M-004 not found"), Some(Verdict::transient().with_retry_after(MEMBER_SYNC)));
        assert_eq!(verdict("something else"), None);
    }
}
