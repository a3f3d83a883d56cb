//! Parses and validates a loan, and may post it. `tests/contenders/Loans.java` does the same.

use nixie_sdk::prelude::*;
use serde::Deserialize;

#[derive(Deserialize)]
struct Settings {
    url: Option<String>,
}

#[derive(Deserialize)]
struct Loan<'a> {
    id: i64,
    member: &'a str,
    copies: i64,
    tags: Vec<&'a str>,
    note: &'a str,
}

fn process(message: &Message, settings: &Settings) -> Result<(), Failure> {
    let loan: Loan = message.json()?;
    if loan.id < 0 || !loan.member.starts_with("M-") || loan.tags.is_empty() || loan.note.is_empty() {
        return Err(Failure::rejected("loan.invalid", "a field is not valid"));
    }
    if loan.copies < 1 {
        return Err(Failure::rejected("loan.empty", "a loan needs a copy"));
    }
    if let Some(url) = &settings.url {
        http::post(url).body(message.value().unwrap_or_default()).send()?.error_for_status()?;
    }
    Ok(())
}

nixie_sdk::export!(process, settings = Settings);
