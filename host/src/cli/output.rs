//! Results, as a terminal or a script reads them.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::time::Duration;

use anyhow::{Result, bail};

use crate::clock::now;
use crate::record::Millis;
pub use crate::words::counted;

const SHORT_DIGEST_DIGITS: usize = 12;

/// The reader of stdout has left, as `head` does. That is no fault.
#[derive(Debug, thiserror::Error)]
#[error("nobody reads the result")]
pub struct ReaderLeft;

/// The command goes on if the reader has left, since it may be in the middle of an action.
pub fn print(text: impl Display) -> Result<()> {
    print_or_stop(text).or_else(|error| if error.is::<ReaderLeft>() { Ok(()) } else { Err(error) })
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value)?)
}

/// Prints one item of a long list, which is of no use once its reader has left.
pub fn stream_json(value: &impl serde::Serialize) -> Result<()> {
    print_or_stop(serde_json::to_string(value)?)
}

fn print_or_stop(text: impl Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{}", printable(&text.to_string())) {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => bail!(ReaderLeft),
        Err(error) => bail!("cannot write the result: {error}"),
    }
}

/// Text from a file, a plugin or a broker must not steer the terminal. The escape is JSON's.
pub fn printable(text: &str) -> String {
    // The second kind reorders what follows it.
    let is_unsafe =
        |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut printable = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) { printable.push_str(&format!("\\u{:04x}", c as u32)) } else { printable.push(c) }
    }
    printable
}

/// Returns the start of a record's bytes, on one line. What is not UTF-8 is written as `\xff`.
pub fn quoted(bytes: &[u8], chars: usize) -> String {
    let start = &bytes[..bytes.len().min(chars.saturating_add(1).saturating_mul(4))];
    let pieces = start.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()));
    excerpt(&String::from_iter(pieces), chars)
}

pub fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
    table.load_style(comfy_table::presets::NOTHING).set_header(head.map(printable)).add_rows(rows);
    table.trim_fmt()
}

/// Returns the start of a text, on one line.
pub fn excerpt(text: &str, chars: usize) -> String {
    let ellipsis = text.chars().nth(chars).map(|_| '…');
    text.chars().take(chars).chain(ellipsis).collect::<String>().replace('\n', "\\n")
}

/// Describes a failure, whose message may be empty.
pub fn error_text(error_type: &str, message: &str) -> String {
    if message.is_empty() { error_type.into() } else { format!("{error_type}: {message}") }
}

/// Shortens `name@sha256:…`, keeping enough of the digest to tell versions apart.
pub fn short_label(label: &str) -> String {
    let Some((name, digest)) = label.rsplit_once("@sha256:") else { return label.into() };
    format!("{name}@sha256:{}", digest.get(..SHORT_DIGEST_DIGITS).unwrap_or(digest))
}

/// Formats a time in UTC, to the second.
pub fn time(at: Millis) -> String {
    jiff::Timestamp::from_millisecond(at).map_or(at.to_string(), |time| format!("{time:.0}"))
}

/// Formats the time since `at`, in its two largest units.
pub fn age(at: Millis) -> String {
    let age = Duration::from_secs(now().saturating_sub(at).max(0).unsigned_abs() / 1000);
    humantime::format_duration(age).to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}
