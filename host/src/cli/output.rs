//! Results, as a terminal or a script reads them.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::time::Duration;

use anyhow::{Result, bail};

use crate::record::Millis;
use crate::route::now;

const SHORT_DIGEST_DIGITS: usize = 12;

/// A reader that has left, as `head` does, is no fault.
pub fn print(text: impl Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{}", printable(&text.to_string())) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => bail!("cannot write the result: {error}"),
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value)?)
}

/// Text from a file, a plugin or a broker must not steer the terminal. The escape is JSON's.
pub fn printable(text: &str) -> String {
    let escape = |c: char| if c.is_control() && c != '\n' { format!("\\u{:04x}", c as u32) } else { c.into() };
    text.chars().map(escape).collect()
}

pub fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
    table.load_style(comfy_table::presets::NOTHING).set_header(head).add_rows(rows);
    table.trim_fmt()
}

/// The start of a text, on one line.
pub fn excerpt(text: &str, chars: usize) -> String {
    let ellipsis = text.chars().nth(chars).map(|_| '…');
    text.chars().take(chars).chain(ellipsis).collect::<String>().replace('\n', "\\n")
}

/// `name@sha256:…`, with enough of the digest to tell versions apart.
pub fn short_label(label: &str) -> String {
    let Some((name, digest)) = label.rsplit_once("@sha256:") else { return label.into() };
    format!("{name}@sha256:{}", digest.get(..SHORT_DIGEST_DIGITS).unwrap_or(digest))
}

/// The time since then, in its two largest units.
pub fn age(at: Millis) -> String {
    let age = Duration::from_secs(now().saturating_sub(at).max(0).unsigned_abs() / 1000);
    humantime::format_duration(age).to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// Such as "1 letter" and "2 letters".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
