//! Reads an Avro schema.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Avro, Decimal, Field, NamedType, Type};
use crate::registry::json_writer::key_of;
use crate::registry::numbers::MAX_DIGITS;
use crate::registry::schema::Source;

#[derive(Default)]
struct Parser {
    types: Vec<NamedType>,
    by_name: HashMap<String, usize>,
}

impl Avro {
    pub fn compile(text: &str, references: &[Source]) -> Result<Self> {
        let mut parser = Parser::default();
        for Source { name, text } in references {
            parser.parse(&serde_json::from_str(text)?, "").with_context(|| format!("its reference `{name}`"))?;
        }
        let root = parser.parse(&serde_json::from_str(text)?, "")?;
        Ok(Self { types: parser.types, root })
    }
}

impl Parser {
    fn parse(&mut self, schema: &Value, namespace: &str) -> Result<usize> {
        let name = match schema {
            Value::Array(branches) => {
                ensure!(!branches.iter().any(Value::is_array), "a union is a branch of another");
                let branches = branches.iter().map(|branch| self.parse(branch, namespace)).collect::<Result<_>>()?;
                return Ok(self.add("union", Type::Union(branches)));
            }
            Value::String(name) => name.as_str(),
            _ => schema["type"].as_str().context("a type has no name in `type`")?,
        };
        let shape = match name {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" => Type::Integer(32),
            "long" => Type::Integer(64),
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::Text,
            "bytes" => Type::Bytes(None, decimal(schema)),
            "array" if schema.is_object() => Type::Array(self.parse(&schema["items"], namespace)?),
            "map" if schema.is_object() => Type::Map(self.parse(&schema["values"], namespace)?),
            "record" | "error" | "enum" | "fixed" if schema.is_object() => return self.define(name, schema, namespace),
            _ => {
                let found = self.by_name.get(&full_name(name, namespace)).or(self.by_name.get(name));
                return found.copied().with_context(|| format!("the type `{name}` is not defined"));
            }
        };
        Ok(self.add(name, shape))
    }

    fn define(&mut self, kind: &str, schema: &Value, namespace: &str) -> Result<usize> {
        let name = schema["name"].as_str().with_context(|| format!("a type `{kind}` has no `name`"))?;
        let name = full_name(name, schema["namespace"].as_str().unwrap_or(namespace));
        let lacks = |key| format!("`{name}` has no valid `{key}`");
        // The name is known before the fields are read, since they may use it.
        let index = self.add(&name, Type::Null);
        self.by_name.insert(name.clone(), index);
        self.types[index].shape = match kind {
            "enum" => Type::Enum(serde_json::from_value(schema["symbols"].clone()).with_context(|| lacks("symbols"))?),
            "fixed" => {
                Type::Bytes(Some(schema["size"].as_u64().with_context(|| lacks("size"))? as usize), decimal(schema))
            }
            _ => {
                let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                let mut fields = Vec::new();
                for field in schema["fields"].as_array().with_context(|| lacks("fields"))? {
                    let name = field["name"].as_str().with_context(|| lacks("fields"))?;
                    fields.push(Field {
                        name: name.into(),
                        key: key_of(name),
                        of: self.parse(&field["type"], namespace)?,
                    });
                }
                Type::Record(fields)
            }
        };
        Ok(index)
    }

    fn add(&mut self, name: &str, shape: Type) -> usize {
        self.types.push(NamedType { name: name.into(), shape });
        self.types.len() - 1
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

/// Avro says to ignore a logical type that is not valid.
fn decimal(schema: &Value) -> Option<Decimal> {
    let precision = schema["precision"].as_u64().filter(|_| schema["logicalType"] == "decimal")? as usize;
    let scale = schema["scale"].as_u64().unwrap_or(0) as usize;
    (precision > 0 && scale <= precision.min(MAX_DIGITS)).then_some(Decimal { precision, scale })
}
