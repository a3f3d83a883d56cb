//! Input with one item to a line.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// The lines of a file or of standard input that are not blank.
pub struct Lines {
    pub name: String,
    text: String,
}

impl Lines {
    /// `-` is standard input.
    pub fn read(path: &Path, max_bytes: u64) -> Result<Self> {
        let is_piped = path == Path::new("-");
        let name = if is_piped { "standard input".into() } else { path.display().to_string() };
        let read = || {
            let source: Box<dyn Read> =
                if is_piped { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
            let mut bytes = Vec::new();
            source.take(max_bytes + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 <= max_bytes, "it is larger than {} MiB; split it", max_bytes >> 20);
            String::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8; save it as that"))
        };
        Ok(Self { text: read().with_context(|| name.clone())?, name })
    }

    pub fn is_empty(&self) -> bool {
        self.text.trim_start_matches('\u{feff}').trim().is_empty()
    }

    /// `each` gets a line's number and its text. An error names the line.
    pub fn parse<T>(&self, noun: &str, mut each: impl FnMut(usize, &str) -> Result<T>) -> Result<Vec<T>> {
        let lines =
            (1..).zip(self.text.trim_start_matches('\u{feff}').lines()).filter(|(_, line)| !line.trim().is_empty());
        let parsed =
            lines.map(|(number, line)| each(number, line).with_context(|| format!("{}, line {number}", self.name)));
        let parsed = parsed.collect::<Result<Vec<_>>>()?;
        ensure!(!parsed.is_empty(), "{} is empty; write one {noun} to a line", self.name);
        Ok(parsed)
    }
}

pub fn object(line: &str) -> Result<Map<String, Value>> {
    match serde_json::from_str(line) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => bail!("this is no JSON object; write one to a line"),
        Err(error) => {
            bail!("{}; write one JSON object to a line", error.to_string().replace(" at line 1 column", " at column"))
        }
    }
}

/// Unlike [`object`], this keeps the text of a field that `T` takes raw.
pub fn parse_object<T: DeserializeOwned>(line: &str) -> Result<T> {
    let parsed = serde_json::from_str(line).ok().filter(|_| line.trim_start().starts_with('{'));
    // The way through a tree gives errors that cite no line and column.
    parsed.map_or_else(|| Ok(serde_json::from_value(object(line)?.into())?), Ok)
}
