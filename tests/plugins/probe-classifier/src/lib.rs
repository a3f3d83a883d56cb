//! A plugin with both roles. It fails every record with its value as the error type, and judges each
//! failure as that error type says.

use nixie_sdk::prelude::*;

fn process(message: &Message) -> Result<(), Failure> {
    Err(Failure::corrupt(message.text()?, "told to fail"))
}

fn classify(message: &Message, failure: &Failure) -> Option<Verdict> {
    message.forward("out");
    match failure.error_type.as_str() {
        "panic" => panic!("told to panic"),
        "spin" => loop {
            std::hint::black_box(());
        },
        destination => Some(Verdict::rejected().with_destination(destination)),
    }
}

nixie_sdk::export!(process, classify);
