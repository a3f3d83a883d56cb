//! From Avro's bytes to JSON.

use integer_encoding::VarInt;
use num_bigint::BigInt;

use super::{Avro, Decimal, Type};
use crate::registry::error::{Fit, Misfit};
use crate::registry::json_writer::JsonWriter;
use crate::registry::numbers::{MAX_DIGITS, scaled};

impl Avro {
    pub fn decode(&self, mut bytes: &[u8], json: &mut JsonWriter) -> Fit {
        if self.is_bare_bytes() {
            return self.read(self.root, &mut &*[&(bytes.len() as i64).encode_var_vec(), bytes].concat(), json);
        }
        self.read(self.root, &mut bytes, json)?;
        // This is how the bytes of another schema mostly show.
        if bytes.is_empty() { Ok(()) } else { Err(Misfit::new(format_args!("{} bytes are left over", bytes.len()))) }
    }

    /// Reads one value from the start of `bytes`.
    pub(super) fn read(&self, of: usize, bytes: &mut &[u8], json: &mut JsonWriter) -> Fit {
        match &self.types[of].shape {
            Type::Null => json.raw("null"),
            Type::Boolean => match take_array(bytes)? {
                [byte @ (0 | 1)] => json.scalar(byte == 1),
                _ => return Err(Misfit::new("the boolean is neither 0 nor 1")),
            },
            Type::Integer(32) => {
                json.scalar(i32::try_from(long(bytes)?).map_err(|_| Misfit::new("the int is too large"))?)
            }
            Type::Integer(_) => json.scalar(long(bytes)?),
            Type::Float => json.float(f32::from_le_bytes(take_array(bytes)?)),
            Type::Double => json.float(f64::from_le_bytes(take_array(bytes)?)),
            Type::Text => json.text(sized(bytes)?)?,
            Type::Bytes(size, decimal) => {
                let found = if let Some(size) = size { take(bytes, *size)? } else { sized(bytes)? };
                match decimal {
                    None => json.base64(found),
                    Some(_) if found.len() > MAX_DIGITS / 2 => return Err(Misfit::new("the decimal is too long")),
                    Some(Decimal { scale, .. }) => {
                        json.raw(&scaled(&BigInt::from_signed_bytes_be(found).to_string(), *scale))
                    }
                }
            }
            Type::Enum(symbols) => json.scalar(choose(symbols, bytes, "the enum has no such symbol")?),
            Type::Union(branches) => {
                self.read(*choose(branches, bytes, "the union has no such branch")?, bytes, json)?
            }
            Type::Array(item) => json.nested(b"[]", |json| {
                each_item(bytes, |index, bytes| {
                    json.next()?;
                    self.read(*item, bytes, json).map_err(|misfit| misfit.in_item(index))
                })
            })?,
            Type::Map(value) => json.nested(b"{}", |json| {
                each_item(bytes, |_, bytes| {
                    json.next()?;
                    json.text(sized(bytes)?)?;
                    json.raw(":");
                    self.read(*value, bytes, json)
                })
            })?,
            Type::Record(fields) => json.nested(b"{}", |json| {
                fields.iter().try_for_each(|field| {
                    json.next()?;
                    json.raw(&field.key);
                    self.read(field.of, bytes, json).map_err(|misfit| misfit.in_field(&field.name))
                })
            })?,
        }
        Ok(())
    }
}

/// Arrays and maps come in blocks. A negative count is followed by the block's size.
pub(super) fn each_item<'a>(bytes: &mut &'a [u8], mut read: impl FnMut(usize, &mut &'a [u8]) -> Fit) -> Fit {
    let mut index = 0;
    loop {
        let count = long(bytes)?;
        match count {
            0 => return Ok(()),
            ..0 => _ = long(bytes)?,
            _ => {}
        }
        for _ in 0..count.unsigned_abs() {
            read(index, bytes)?;
            index += 1;
        }
    }
}

pub(super) fn choose<'a, T>(choices: &'a [T], bytes: &mut &[u8], problem: &str) -> Fit<&'a T> {
    usize::try_from(long(bytes)?).ok().and_then(|index| choices.get(index)).ok_or_else(|| Misfit::new(problem))
}

pub(super) fn sized<'a>(bytes: &mut &'a [u8]) -> Fit<&'a [u8]> {
    let length = usize::try_from(long(bytes)?).map_err(|_| Misfit::new("the length is negative"))?;
    take(bytes, length)
}

#[inline]
fn long(bytes: &mut &[u8]) -> Fit<i64> {
    let (number, length) = i64::decode_var(bytes).ok_or_else(Misfit::cut_short)?;
    take(bytes, length).map(|_| number)
}

fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Fit<&'a [u8]> {
    bytes.split_off(..length).ok_or_else(Misfit::cut_short)
}

fn take_array<const N: usize>(bytes: &mut &[u8]) -> Fit<[u8; N]> {
    Ok(take(bytes, N)?.try_into().expect("it has that length"))
}
