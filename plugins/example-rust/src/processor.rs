use nixie_sdk::prelude::*;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// One of the route's `outputs`, for the valid loans.
    output: Option<String>,
}

#[derive(Deserialize)]
struct Loan {
    copies: i64,
}

/// Does the work for one record. It may be called again for the same one.
pub fn process(message: &Message, settings: &Settings) -> Result<(), Failure> {
    let loan: Loan = message.json()?; // a `corrupt` failure if it is not
    if loan.copies < 1 {
        return Err(Failure::rejected("loan.empty", "a loan needs a copy"));
    }
    if let Some(output) = &settings.output {
        message.forward(output);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loan_is_forwarded() {
        let message = Message::fake(r#"{"copies": 1}"#);
        assert_eq!(process(&message, &Settings { output: Some("valid".into()) }), Ok(()));
        assert_eq!(message.sent()[0].output, "valid");
    }

    #[test]
    fn an_empty_loan_is_rejected() {
        let failure = process(&Message::fake(r#"{"copies": 0}"#), &Settings { output: None }).unwrap_err();
        assert_eq!(failure.hint, Some(Class::Rejected));
    }
}
