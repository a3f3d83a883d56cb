//! The JSON that a decoder writes. Its limits bound the decoder's time and memory too.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::error::{Fit, Misfit};

/// Common JSON parsers stop at 128.
pub const MAX_DEPTH: usize = 100;
const MAX_BYTES: usize = 64 << 20;
/// A few bytes can stand for any number of nulls or defaults, so the limit follows the size of the input.
const BASE_BYTES: usize = 1 << 20;
const BYTES_PER_INPUT_BYTE: usize = 1000;

pub struct JsonWriter {
    bytes: Vec<u8>,
    limit: usize,
    depth: usize,
}

impl JsonWriter {
    pub fn for_input(input: &[u8]) -> Self {
        let limit = input.len().saturating_mul(BYTES_PER_INPUT_BYTE).saturating_add(BASE_BYTES).min(MAX_BYTES);
        Self { bytes: Vec::with_capacity(input.len().min(BASE_BYTES) * 2 + 128), limit, depth: 0 }
    }

    pub fn with_largest_limit() -> Self {
        Self { bytes: Vec::new(), limit: MAX_BYTES, depth: 0 }
    }

    pub fn finish(self) -> Fit<Vec<u8>> {
        self.check_size()?;
        Ok(self.bytes)
    }

    /// Writes an array or an object, given its two brackets.
    #[inline]
    pub fn nested(&mut self, [open, close]: &[u8; 2], write: impl FnOnce(&mut Self) -> Fit) -> Fit {
        if self.depth == MAX_DEPTH {
            return Err(Misfit::new(format_args!("it is nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        self.bytes.push(*open);
        write(self)?;
        self.bytes.push(*close);
        self.depth -= 1;
        Ok(())
    }

    /// Begins an item or a field.
    #[inline]
    pub fn next(&mut self) -> Fit {
        if !matches!(self.bytes.last(), Some(b'[' | b'{')) {
            self.bytes.push(b',');
        }
        self.check_size()
    }

    #[inline]
    pub fn raw(&mut self, json: &str) {
        self.bytes.extend_from_slice(json.as_bytes());
    }

    #[inline]
    pub fn scalar(&mut self, value: impl Serialize) {
        serde_json::to_writer(&mut self.bytes, &value).expect("a vector takes any scalar");
    }

    pub fn text(&mut self, bytes: &[u8]) -> Fit {
        self.scalar(str::from_utf8(bytes).map_err(|_| Misfit::new("the string is not UTF-8"))?);
        Ok(())
    }

    pub fn base64(&mut self, bytes: &[u8]) {
        self.scalar(BASE64_STANDARD.encode(bytes));
    }

    /// JSON has no number for NaN and the infinities, so they are strings, as in Protobuf's own JSON.
    pub fn float(&mut self, number: impl Serialize + Into<f64> + Copy) {
        match number.into() {
            f64::INFINITY => self.scalar("Infinity"),
            f64::NEG_INFINITY => self.scalar("-Infinity"),
            wide if wide.is_nan() => self.scalar("NaN"),
            _ => self.scalar(number),
        }
    }

    #[inline]
    fn check_size(&self) -> Fit {
        if self.bytes.len() > self.limit {
            return Err(Misfit::new(format_args!("as JSON it would be over {} MiB", self.limit >> 20)));
        }
        Ok(())
    }
}

/// Returns `"name":`, which a schema keeps for each field.
pub fn key_of(name: &str) -> String {
    format!("{}:", serde_json::Value::from(name))
}
