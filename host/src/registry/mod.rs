//! Keys and values in a Schema Registry's wire format: read as JSON, and written again after an edit.
//!
//! A [`Frame`] says which schema a key or a value names. The [`Registry`] fetches and caches that schema, whose format
//! does the rest.

mod avro;
mod cache;
mod client;
mod error;
mod frame;
mod json;
mod json_schema;
mod json_writer;
mod numbers;
mod protobuf;
mod schema;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

pub use error::{DecodeError, Outage};
pub use frame::{Frame, Part, SchemaId};
pub use json::{fields_in_order, without_bom};

use crate::config::{Misconfigured, REGISTRY_URL, RegistryConfig};
use crate::record::Content;
use cache::SchemaCache;
use client::Client;
use json::Json;
use schema::Schema;

/// The default has no registry to ask, and reads only framed JSON. Clones share the cache.
#[derive(Clone, Default)]
pub struct Registry(Option<Arc<(Client, SchemaCache)>>);

impl Registry {
    /// `--registry` replaces the whole table, so that the table's credentials go to no other address.
    pub fn new(table: Option<&RegistryConfig>) -> Result<Self, Misconfigured> {
        let of_flag = REGISTRY_URL.get().map(|url| RegistryConfig { url: url.clone(), ..RegistryConfig::default() });
        let client = of_flag.as_ref().or(table).map(Client::new).transpose().map_err(Misconfigured)?;
        Ok(Self(client.map(|client| Arc::new((client, SchemaCache::default())))))
    }

    pub fn is_configured(&self) -> bool {
        self.0.is_some()
    }

    /// Asks for a schema that no registry has, which takes the same access as any other.
    pub async fn check(&self) -> Result<(), Outage> {
        let Some((client, _)) = self.0.as_deref() else { return Ok(()) };
        match client.schema(SchemaId::Number(i32::MAX as u32)).await {
            Err(DecodeError::Outage(outage)) => Err(outage),
            _ => Ok(()),
        }
    }

    pub async fn decode(&self, frame: &Frame<'_>) -> Result<Vec<u8>, DecodeError> {
        self.schema(frame).await?.decode(frame).map_err(|misfit| DecodeError::misfit(frame, &misfit))
    }

    /// Gives people JSON that breaks its JSON Schema too. Returns `None` for a key or a value that names no schema.
    pub fn decode_blocking(&self, content: &Content, part: Part) -> Result<Option<String>, DecodeError> {
        let Some(frame) = Frame::of(content, part) else { return Ok(None) };
        let json = wait(self.schema(&frame))?.decode_unchecked(&frame);
        Ok(Some(String::from_utf8_lossy(&json.map_err(|misfit| DecodeError::misfit(&frame, &misfit))?).into()))
    }

    /// Writes `json` under the frame's schema. All that it shares with the frame's own JSON keeps its bytes.
    pub fn encode_blocking(&self, frame: &Frame, json: &[u8]) -> Result<Vec<u8>, DecodeError> {
        wait(self.schema(frame))?
            .encode(frame, json)
            .map_err(|misfit| DecodeError::Corrupt(format!("the new value does not fit schema {}: {misfit}", frame.id)))
    }

    /// Lists the subjects that have the schema, each with its version.
    pub fn versions_blocking(&self, id: SchemaId) -> Result<Vec<(String, i64)>, Outage> {
        self.0.as_deref().map_or(Ok(Vec::new()), |(client, _)| wait(client.versions(id)))
    }

    async fn schema(&self, frame: &Frame<'_>) -> Result<Arc<Schema>, DecodeError> {
        match self.0.as_deref() {
            // The box keeps the future small for a schema that is cached.
            Some((client, cache)) => cache.get(frame.id, || Box::pin(client.schema(frame.id))).await,
            None if json::is_object_or_array(frame.payload) => Ok(Arc::new(Schema::Json(None))),
            None => Err(DecodeError::no_registry(frame)),
        }
    }
}

/// It blocks only for a schema that has yet to be fetched.
fn wait<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    work.as_mut().now_or_never().unwrap_or_else(|| block_in_place(|| Handle::current().block_on(work)))
}

/// Whether two texts are the same JSON, apart from their spaces and escapes.
pub fn is_same_json(one: &[u8], other: &[u8]) -> bool {
    one == other || matches!((Json::parse(one), Json::parse(other)), (Ok(one), Ok(other)) if one == other)
}
