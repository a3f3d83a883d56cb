//! `builtin:library`: a lending library's inventory, as an example of a processor.
//!
//! It reads values like `loan-created member=M-004 payload=ok`. Its failures carry no hint, which
//! leaves them to a classifier.

use nixie_sdk::prelude::*;

fn process(message: &Message) -> Result<(), Failure> {
    let loan = message.text()?;
    let member = field(loan, "member")?;
    let refusal = match field(loan, "payload")? {
        "ok" => return Ok(()),
        "out-of-stock" => "no copy in stock".to_owned(),
        _ => format!("member {member} not found"),
    };
    Err(Failure::new("inventory.rejected", format!("inventory service rejected payload: {refusal}")))
}

fn field<'a>(loan: &'a str, name: &str) -> Result<&'a str, Failure> {
    loan.split_whitespace()
        .find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
        .ok_or_else(|| Failure::corrupt("DESERIALIZE", format!("the loan has no `{name}=`")))
}

nixie_sdk::export!(process);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_good_loan_succeeds() {
        assert_eq!(process(&Message::fake("loan-created member=M-001 payload=ok")), Ok(()));
    }

    #[test]
    fn a_bad_payload_fails_with_no_hint() {
        let failure = process(&Message::fake("loan-created member=M-004 payload=bad-payload")).unwrap_err();
        assert_eq!(failure.message, "inventory service rejected payload: member M-004 not found");
        assert_eq!(failure.hint, None);
    }

    #[test]
    fn other_text_is_corrupt() {
        assert_eq!(process(&Message::fake("hello")).unwrap_err().hint, Some(Class::Corrupt));
    }
}
