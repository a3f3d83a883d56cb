//! Schemas by id. Each is fetched once, however many records wait for it.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use tokio::sync::OnceCell;

use super::schema::Schema;
use super::{DecodeError, SchemaId};

const MAX_ENTRIES: usize = 1000;
/// A failure is remembered for this long, so that a stream of records does not become one of requests.
const FAILURE_LIFETIME: Duration = Duration::from_secs(1);

type Fetched = Result<Arc<Schema>, DecodeError>;
type Entry = Arc<OnceCell<(Fetched, Instant)>>;

#[derive(Default)]
pub struct SchemaCache(RwLock<HashMap<SchemaId, Entry, RandomState>>);

impl SchemaCache {
    pub async fn get<F: Future<Output = Fetched>>(&self, id: SchemaId, fetch: impl FnOnce() -> F) -> Fetched {
        if let Some(schema) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(&id).and_then(schema_of) {
            return Ok(schema.clone());
        }
        self.entry(id).get_or_init(|| async { (fetch().await, Instant::now()) }).await.0.clone()
    }

    fn entry(&self, id: SchemaId) -> Entry {
        let mut entries = self.0.write().unwrap_or_else(PoisonError::into_inner);
        // Ids that no schema has make room first.
        if entries.len() >= MAX_ENTRIES {
            entries.retain(|_, entry| schema_of(entry).is_some());
        }
        if let Some(any) = entries.keys().next().copied().filter(|_| entries.len() >= MAX_ENTRIES) {
            entries.remove(&any);
        }
        let entry = entries.entry(id).or_default();
        if entry.get().is_some_and(|(fetched, at)| fetched.is_err() && at.elapsed() > FAILURE_LIFETIME) {
            *entry = Entry::default();
        }
        entry.clone()
    }
}

fn schema_of(entry: &Entry) -> Option<&Arc<Schema>> {
    entry.get()?.0.as_ref().ok()
}
