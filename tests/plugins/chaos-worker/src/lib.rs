//! Meets the fate that each record names. A good record is posted to the service, and forwarded.
//!
//! With no service, every second `good` record has no output either, so that a batch can settle it at once.

use std::time::Duration;

use nixie_sdk::prelude::*;

#[derive(serde::Deserialize)]
struct Settings {
    url: Option<String>,
}

fn process(message: &Message, settings: &Settings) -> Result<(), Failure> {
    let value = String::from_utf8_lossy(message.value().unwrap_or_default());
    let mut words = value.split(' ');
    let (number, fate) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let failure = match (fate, message.attempt(), message.redrives()) {
        ("corrupt", ..) => Failure::corrupt(fate, number),
        ("trap", ..) => panic!("told to trap"),
        ("stubborn", ..) => Failure::transient(fate, number),
        // Only the classifier knows that it is harmless.
        ("repeat", ..) => Failure::rejected(fate, number),
        ("rejected", _, 0) => Failure::rejected(fate, number),
        ("flaky", 1, _) => Failure::transient(fate, number),
        ("late", 1, _) => Failure::transient(fate, number).with_retry_after(Duration::from_millis(300)),
        ("expired", 1, _) => Failure::systemic(fate, number),
        (.., redrives) => {
            match &settings.url {
                Some(url) => drop(http::post(url).body(format!("{number} {redrives}")).send()?.error_for_status()?),
                None if fate == "good" && number.ends_with(['1', '3', '5', '7', '9']) => return Ok(()),
                None => {}
            }
            message.forward("out");
            return Ok(());
        }
    };
    Err(failure)
}

nixie_sdk::export!(process, settings = Settings);
