//! Write a nixie plugin as plain functions, and test them with `cargo test`.
//!
//! ```
//! use nixie_sdk::prelude::*;
//!
//! #[derive(serde::Deserialize)]
//! struct Loan {
//!     copies: u32,
//! }
//!
//! fn process(message: &Message) -> Result<(), Failure> {
//!     let loan: Loan = message.json()?; // a `corrupt` failure if it is not
//!     if loan.copies == 0 {
//!         return Err(Failure::rejected("loan.empty", "a loan needs a copy"));
//!     }
//!     message.forward("valid");
//!     Ok(())
//! }
//!
//! fn classify(_: &Message, failure: &Failure) -> Option<Verdict> {
//!     (failure.error_type == "http.409").then(Verdict::harmless)
//! }
//!
//! nixie_sdk::export!(process, classify);
//!
//! # fn main() {
//! let message = Message::fake(r#"{"copies": 1}"#);
//! assert_eq!(process(&message), Ok(()));
//! assert_eq!(message.sent()[0].output, "valid");
//! # }
//! ```

mod export;
mod failure;
mod finite;
pub mod http;
mod json;
mod message;
mod surrogates;

#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod guest;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;

#[cfg(target_arch = "wasm32")]
use guest as platform;
#[cfg(not(target_arch = "wasm32"))]
use testing as platform;

pub use failure::{Class, Failure, Verdict};
pub use json::{Json, Number, to_json};
pub use message::{Header, Message, Origin};

/// What nearly every plugin needs.
pub mod prelude {
    pub use crate::{Class, Failure, Header, Json, Message, Verdict, http, log, to_json};
}

/// The present time. `SystemTime::now` panics on `wasm32-unknown-unknown`.
pub fn now() -> std::time::SystemTime {
    platform::now()
}

/// Writes a line to nixie's log. `println!` goes nowhere on `wasm32-unknown-unknown`.
#[macro_export]
macro_rules! log {
    ($($arguments:tt)*) => { $crate::log_line(&::std::format!($($arguments)*)) };
}

#[doc(hidden)]
pub fn log_line(line: &str) {
    platform::log(line);
}
