//! A schema of any format, compiled from what the registry has.

use anyhow::{Result, bail};
use serde::de::IgnoredAny;

use super::avro::Avro;
use super::error::{Fit, Misfit};
use super::json::{Json, without_bom};
use super::json_schema::JsonSchema;
use super::json_writer::JsonWriter;
use super::protobuf::Protobuf;
use super::{Frame, is_same_json};

/// A schema's text, under the name by which others refer to it.
pub struct Source {
    pub name: String,
    pub text: String,
}

pub enum Schema {
    Avro(Avro),
    Protobuf(Protobuf),
    /// With no schema, only the syntax is checked.
    Json(Option<JsonSchema>),
}

impl Schema {
    /// Each of `references` comes after those that it refers to.
    pub fn compile(format: &str, text: &str, references: &[Source]) -> Result<Self> {
        Ok(match format {
            "AVRO" => Self::Avro(Avro::compile(text, references)?),
            "PROTOBUF" => Self::Protobuf(Protobuf::compile(text, references)?),
            "JSON" => {
                let compiled = JsonSchema::compile(text, references).inspect_err(|cause| {
                    tracing::warn!(%cause, "a JSON Schema cannot be used, so its values are not checked against it");
                });
                Self::Json(compiled.ok())
            }
            _ => bail!("its type is {format}, and nixie reads AVRO, PROTOBUF and JSON"),
        })
    }

    pub fn decode(&self, frame: &Frame) -> Fit<Vec<u8>> {
        // JSON that has no `Value`, such as half an emoji, gets only its syntax checked.
        if let Self::Json(Some(schema)) = self
            && let Ok(value) = serde_json::from_slice(without_bom(frame.payload))
        {
            return schema.validate(&value).map(|()| without_bom(frame.payload).into());
        }
        self.decode_unchecked(frame)
    }

    /// Leaves a JSON Schema out, so that people can see and repair a value that breaks it.
    pub fn decode_unchecked(&self, frame: &Frame) -> Fit<Vec<u8>> {
        let written = |write: &dyn Fn(&mut JsonWriter) -> Fit| {
            let mut writer = JsonWriter::for_input(frame.payload);
            write(&mut writer).and_then(|()| writer.finish())
        };
        match self {
            Self::Avro(avro) => written(&|writer| avro.decode(frame.payload, writer)),
            Self::Protobuf(protobuf) => {
                let (message, body) = protobuf.message_of(frame)?;
                written(&|writer| protobuf.decode(message, body, writer))
            }
            Self::Json(_) => match serde_json::from_slice::<IgnoredAny>(without_bom(frame.payload)) {
                Ok(_) => Ok(without_bom(frame.payload).into()),
                Err(error) => Err(Misfit::new(format_args!("it is not JSON ({error})"))),
            },
        }
    }

    /// Returns the whole new key or value, in the same frame. Bytes that do not decode are replaced as a whole.
    pub fn encode(&self, frame: &Frame, json: &[u8]) -> Fit<Vec<u8>> {
        let old_json = self.decode_unchecked(frame).ok();
        if old_json.as_ref().is_some_and(|old| is_same_json(old, json)) {
            return Ok(frame.whole.into());
        }
        let is_readable = old_json.is_some();
        let (old, new) = match self {
            Self::Avro(avro) => {
                (frame.payload, avro.encode(&Json::parse(json)?, is_readable.then_some(frame.payload))?)
            }
            Self::Protobuf(protobuf) => {
                let (message, body) = protobuf.message_of(frame)?;
                (body, protobuf.encode(message, &Json::parse(json)?, is_readable.then_some(body))?)
            }
            Self::Json(_) => (frame.payload, json.into()),
        };
        let whole = [frame.before(old), &new].concat();
        self.decode(&Frame { whole: &whole, payload: &whole[frame.before(frame.payload).len()..], ..*frame })?;
        Ok(whole)
    }
}
