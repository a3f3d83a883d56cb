use nixie_sdk::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The service that gets the valid loans.
    url: Option<String>,
    /// One of the route's `outputs`, for the valid loans.
    output: Option<String>,
}

#[derive(Deserialize)]
struct Loan {
    copies: i64,
}

#[derive(Serialize)]
struct Receipt<'a> {
    loan: &'a Json,
    status: u16,
}

/// Does the work for one record. It may be called again for the same one.
pub fn process(message: &Message, settings: &Settings) -> Result<(), Failure> {
    let loan: Loan = message.json()?; // a `corrupt` failure if it is not
    if loan.copies < 1 {
        return Err(Failure::rejected("loan.empty", "a loan needs a copy"));
    }
    if let Some(url) = &settings.url {
        let whole: Json = message.json()?;
        // If the service fails, this returns a `Failure` with the right hint.
        let response = http::post(url).json(&whole)?.status_only().send()?.error_for_status()?;
        let receipt = Receipt { loan: &whole["id"], status: response.status };
        message.emit("receipts", message.key(), Some(&to_json(&receipt)?), &[]);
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
        let settings = Settings { output: Some("valid".into()), ..Settings::default() };
        assert_eq!(process(&message, &settings), Ok(()));
        assert_eq!(message.sent()[0].output, "valid");
    }

    #[test]
    fn an_empty_loan_is_rejected() {
        let failure = process(&Message::fake(r#"{"copies": 0}"#), &Settings::default()).unwrap_err();
        assert_eq!(failure.hint, Some(Class::Rejected));
    }

    #[test]
    fn a_service_that_is_down_is_no_fault_of_the_loan() {
        nixie_sdk::testing::serve(|_| Ok(http::Response::new(503, "busy")));
        let loan = r#"{"id":9007199254740993123,"copies":1}"#;
        let settings = Settings { url: Some("http://library/loans".into()), ..Settings::default() };
        assert_eq!(process(&Message::fake(loan), &settings).unwrap_err().hint, Some(Class::Transient));
        assert_eq!(nixie_sdk::testing::requests()[0].body, loan.as_bytes());
    }
}
