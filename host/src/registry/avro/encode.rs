//! From edited JSON to Avro's bytes. Each part whose JSON is unchanged is copied from the old bytes.

use std::collections::HashMap;

use integer_encoding::VarInt;
use num_bigint::Sign;

use super::decode::{choose, each_item, sized};
use super::{Avro, Decimal, Type};
use crate::registry::error::{Fit, Misfit};
use crate::registry::json::{Json, earlier_items};
use crate::registry::numbers;

/// Unions inside unions multiply the branches to try.
const MAX_FAILED_BRANCHES: usize = 1_000_000;

/// One value as it was before the edit.
struct Old<'a> {
    json: Json,
    bytes: &'a [u8],
}

struct Encoder<'a> {
    schema: &'a Avro,
    out: Vec<u8>,
    failed_branches: usize,
}

impl Avro {
    pub fn encode(&self, new: &Json, old: Option<&[u8]>) -> Fit<Vec<u8>> {
        let old =
            old.filter(|_| !self.is_bare_bytes()).map(|mut bytes| self.take_old(self.root, &mut bytes)).transpose()?;
        let mut encoder = Encoder { schema: self, out: Vec::new(), failed_branches: 0 };
        encoder.write(self.root, new, old.as_ref())?;
        Ok(if self.is_bare_bytes() { sized(&mut &*encoder.out)?.into() } else { encoder.out })
    }

    fn take_old<'a>(&self, of: usize, bytes: &mut &'a [u8]) -> Fit<Old<'a>> {
        let start = *bytes;
        let json = Json::written(|json| self.read(of, bytes, json))?;
        Ok(Old { json, bytes: &start[..start.len() - bytes.len()] })
    }
}

impl Encoder<'_> {
    fn write(&mut self, of: usize, new: &Json, old: Option<&Old>) -> Fit {
        if let Some(old) = old.filter(|old| old.json == *new) {
            self.out.extend(old.bytes);
            return Ok(());
        }
        let (schema, mut old) = (self.schema, old.map(|old| old.bytes));
        match &schema.types[of].shape {
            Type::Null if *new == Json::Null => {}
            Type::Null => return Err(new.is_not("null")),
            Type::Boolean => self.out.push(new.bool()?.into()),
            Type::Integer(bits) => self.long(numbers::integer(new, numbers::signed(*bits))? as i64),
            Type::Float => self.out.extend(numbers::float::<f32>(new)?.to_le_bytes()),
            Type::Double => self.out.extend(numbers::float::<f64>(new)?.to_le_bytes()),
            Type::Text => self.sized(new.text()?.as_bytes()),
            Type::Bytes(size, decimal) => {
                let bytes = if let Some(decimal) = decimal { decimal.encode(new, *size)? } else { new.bytes()? };
                match size {
                    None => self.sized(&bytes),
                    Some(size) if *size == bytes.len() => self.out.extend(bytes),
                    Some(size) => {
                        return Err(Misfit::new(format_args!("it must have {size} bytes, and not {}", bytes.len())));
                    }
                }
            }
            Type::Enum(symbols) => {
                let index = symbols.iter().position(|symbol| new.text().is_ok_and(|text| text == symbol));
                self.long(index.ok_or_else(|| new.is_not(format_args!("one of {}", symbols.join(", "))))? as i64);
            }
            Type::Union(branches) => self.union(branches, new, old)?,
            Type::Array(item) => {
                let (items, mut olds) = (new.items()?, Vec::new());
                if let Some(bytes) = &mut old {
                    each_item(bytes, |_, bytes| schema.take_old(*item, bytes).map(|old| olds.push(old)))?;
                }
                let earlier = earlier_items(items, &Vec::from_iter(olds.iter().map(|old| old.json.clone())));
                self.block(items.len(), |encoder, at| {
                    encoder.write(*item, &items[at], earlier[at].map(|was| &olds[was])).map_err(|it| it.in_item(at))
                })?;
            }
            Type::Map(value) => {
                let (entries, mut olds) = (new.entries()?, HashMap::new());
                if let Some(bytes) = &mut old {
                    each_item(bytes, |_, bytes| {
                        olds.insert(sized(bytes)?, schema.take_old(*value, bytes)?);
                        Ok(())
                    })?;
                }
                self.block(entries.len(), |encoder, at| {
                    let (key, new) = &entries[at];
                    encoder.sized(key.as_bytes());
                    encoder.write(*value, new, olds.get(key.as_bytes())).map_err(|misfit| misfit.in_field(key))
                })?;
            }
            Type::Record(fields) => {
                let given = new.fields(fields.iter().map(|field| field.name.as_str()))?;
                for field in fields {
                    let old = old.as_mut().map(|bytes| schema.take_old(field.of, bytes)).transpose()?;
                    let written = match given.get(field.name.as_str()) {
                        Some(new) => self.write(field.of, new, old.as_ref()),
                        None => {
                            self.write(field.of, &Json::Null, None).map_err(|_| Misfit::new("the field is missing"))
                        }
                    };
                    written.map_err(|misfit| misfit.in_field(&field.name))?;
                }
            }
        }
        Ok(())
    }

    /// Takes the old branch if the value still fits it, then the first that it fits, then one that it names.
    fn union(&mut self, branches: &[usize], new: &Json, old: Option<&[u8]>) -> Fit {
        let schema = self.schema;
        let take = |mut bytes| {
            let of = *choose(branches, &mut bytes, "the union has no such branch")?;
            Ok((of, schema.take_old(of, &mut bytes)?))
        };
        let old = old.map(take).transpose()?;
        let old_of = |of: usize| old.as_ref().filter(|(was, _)| *was == of).map(|(_, old)| old);
        let mut choices = Vec::from_iter(branches.iter().enumerate().map(|(index, of)| (index, *of, new)));
        // A float would round a large integer.
        let is_whole = matches!(new, Json::Number(text) if !text.contains(['.', 'e', 'E']));
        let is_float = |of: usize| matches!(schema.types[of].shape, Type::Float | Type::Double);
        choices.sort_by_key(|(_, of, _)| (old_of(*of).is_none(), is_whole && is_float(*of)));
        if let Ok([(name, inner)]) = new.entries() {
            let named = branches.iter().enumerate().find(|(_, of)| schema.types[**of].name == *name);
            choices.extend(named.map(|(index, of)| (index, *of, inner)));
        }

        let (start, mut misfits) = (self.out.len(), Vec::new());
        for (index, of, new) in choices {
            if self.failed_branches > MAX_FAILED_BRANCHES {
                return Err(Misfit::new("there are too many branches to try; name one, as in {\"long\": 1}"));
            }
            self.long(index as i64);
            let Err(misfit) = self.write(of, new, old_of(of)) else { return Ok(()) };
            self.out.truncate(start);
            self.failed_branches += 1;
            if !matches!(schema.types[of].shape, Type::Null) {
                misfits.push(misfit);
            }
        }
        let names = Vec::from_iter(branches.iter().map(|of| schema.types[*of].name.as_str()));
        let is_only = misfits.len() == 1;
        let telling = misfits.into_iter().find(|misfit| is_only || misfit.is_nested());
        Err(telling.unwrap_or_else(|| new.is_not(names.join(" or "))))
    }

    fn block(&mut self, count: usize, mut write: impl FnMut(&mut Self, usize) -> Fit) -> Fit {
        if count > 0 {
            self.long(count as i64);
        }
        (0..count).try_for_each(|at| write(self, at))?;
        self.long(0);
        Ok(())
    }

    fn long(&mut self, number: i64) {
        self.out.extend(number.encode_var_vec());
    }

    fn sized(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.out.extend(bytes);
    }
}

impl Decimal {
    /// A decimal is refused and never rounded.
    fn encode(self, new: &Json, size: Option<usize>) -> Fit<Vec<u8>> {
        let Self { precision, scale } = self;
        let number = if let Json::Number(text) = new { numbers::unscaled(text, scale) } else { None };
        let number = number.filter(|number| number.magnitude().to_string().len() <= precision).ok_or_else(|| {
            new.is_not(format_args!(
                "a number with up to {} digits before the point and {scale} after",
                precision - scale
            ))
        })?;
        let bytes = number.to_signed_bytes_be();
        let padding = size.unwrap_or(0).min(numbers::MAX_DIGITS).saturating_sub(bytes.len());
        Ok([vec![if number.sign() == Sign::Minus { 0xff } else { 0 }; padding], bytes].concat())
    }
}
