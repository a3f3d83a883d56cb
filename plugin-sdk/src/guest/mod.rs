//! The glue between an author's functions and the WIT. Compiled only for Wasm.

mod convert;
mod http;
mod record;

use std::cell::OnceCell;
use std::sync::Once;

pub use classifier::exports::nixie::plugin::classifier::Guest as Classifier;
pub(crate) use http::{now, send};
pub use lifecycle::exports::nixie::plugin::lifecycle::Guest as Lifecycle;
pub use processor::exports::nixie::plugin::batch_processor::Guest as BatchProcessor;
pub use processor::exports::nixie::plugin::processor::Guest as Processor;
use processor::nixie::plugin::batch;
pub use processor::nixie::plugin::types;
pub(crate) use record::Record;
use wasip2::io::streams::{OutputStream, StreamError};

use crate::{Failure, Message, Verdict};

// One world for each interface, so that a component exports only what its author wrote.
pub mod processor {
    wit_bindgen::generate!({
        world: "batch-processor-plugin",
        pub_export_macro: true,
        export_macro_name: "export_processor",
    });
}

pub mod classifier {
    wit_bindgen::generate!({
        world: "classifier-plugin",
        pub_export_macro: true,
        export_macro_name: "export_classifier",
        with: { "nixie:plugin/types@1.0.0": crate::guest::types },
    });
}

pub mod lifecycle {
    wit_bindgen::generate!({
        world: "configurable",
        pub_export_macro: true,
        export_macro_name: "export_lifecycle",
    });
}

pub fn configure<S: serde::de::DeserializeOwned>(json: &str, settings: &OnceCell<S>) -> Result<(), String> {
    report_panics();
    // By way of a `Value`, so that errors cite no line of a JSON text that the user never wrote.
    let parsed = serde_json::from_str(json).and_then(serde_json::from_value).map_err(|error| error.to_string())?;
    settings.get_or_init(|| parsed);
    Ok(())
}

pub fn process(message: &types::Message, process: fn(&Message) -> Result<(), Failure>) -> Result<(), types::Failure> {
    report_panics();
    process(&Message::new(Record(message))).map_err(Into::into)
}

#[inline]
pub fn process_batch(
    message: &types::Message,
    values: &[u8],
    offsets: &[u32],
    process: fn(&Message) -> Result<(), Failure>,
) {
    report_panics();
    while let Ok(index) = usize::try_from(batch::next()) {
        let value = &values[offsets[index] as usize..offsets[index + 1] as usize];
        let mut message = Message::new(Record(message));
        message.batch_value = Some(value).filter(|value| !value.is_empty());
        if let Err(failure) = process(&message) {
            batch::fail(&failure.into());
        }
    }
}

pub fn classify(
    message: &types::Message,
    failure: types::Failure,
    classify: fn(&Message, &Failure) -> Option<Verdict>,
) -> Option<types::Verdict> {
    report_panics();
    classify(&Message::new(Record(message)), &failure.into()).map(Into::into)
}

pub(crate) fn log(line: &str) {
    // There is nowhere left to report a log that fails.
    let _ = write_all(&wasip2::cli::stderr::get_stderr(), format!("{line}\n").as_bytes());
}

/// The host puts the last line on stderr before a trap into the dead letter.
fn report_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| std::panic::set_hook(Box::new(|panic| log(&panic.to_string().replace('\n', " ")))));
}

fn write_all(stream: &OutputStream, mut bytes: &[u8]) -> Result<(), StreamError> {
    while !bytes.is_empty() {
        let room = usize::try_from(stream.check_write()?).unwrap_or(usize::MAX);
        if room == 0 {
            stream.subscribe().block();
            continue;
        }
        let (now, later) = bytes.split_at(room.min(bytes.len()));
        stream.write(now)?;
        bytes = later;
    }
    Ok(())
}
