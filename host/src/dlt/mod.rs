//! Dead-letter tooling: reading dead letters with their states, and acting on them. The `dlt` commands and the API
//! share it.
//!
//! [`DltTopics`] says where the dead letters are, [`LetterStates`] gives each its state from the audit topics, and a
//! [`Scanner`] reads them. [`view`], [`stats`] and [`archive`] present them, and [`batch`] acts on them.
//!
//! Every call here blocks, so an async caller uses `spawn_blocking` or `block_in_place`.

pub mod archive;
pub mod audit;
mod backlog;
pub mod batch;
mod cancel;
mod cluster;
mod condition;
mod error;
mod filter;
pub mod fix;
mod letter;
mod masked;
mod originals;
mod progress;
mod record_id;
mod redriven;
mod scan;
mod search;
mod states;
pub mod stats;
mod topics;
pub mod view;

use std::path::Path;
use std::sync::Arc;

pub use backlog::Backlog;
pub use cancel::CancelToken;
pub use cluster::cause_of;
pub use condition::Condition;
pub use error::{DltError, LeftOutReason, Result};
pub use filter::{Filter, HeaderFilter, Matcher, TimeBound};
pub use letter::Letter;
pub use originals::{Original, OriginalFetcher};
pub use progress::ProgressReporter;
pub use record_id::RecordId;
pub use scan::Scanner;
pub use search::{Search, is_trace};
pub use states::LetterStates;
pub use topics::DltTopics;

use crate::config::Tracing;
use crate::kafka::{Cluster, Tail};
use crate::registry::Registry;
use progress::ProgressCounter;

/// The context holds what does not change while dead letters are read. Clones share it.
#[derive(Clone)]
pub struct DltContext {
    pub cluster: Arc<Cluster>,
    pub topics: Arc<DltTopics>,
    pub tracing: Arc<Tracing>,
    pub registry: Registry,
    /// Nothing is masked. Whoever sets this has audited it.
    pub reveals: bool,
    /// The dead letters are read from this archive, and not from their topics.
    archive: Option<Arc<Path>>,
    reporter: Option<Arc<dyn ProgressReporter>>,
}

impl DltContext {
    pub fn new(cluster: &Arc<Cluster>, topics: DltTopics, tracing: &Tracing) -> Self {
        Self {
            cluster: cluster.clone(),
            topics: Arc::new(topics),
            tracing: Arc::new(tracing.clone()),
            registry: Registry::default(),
            reveals: false,
            archive: None,
            reporter: None,
        }
    }

    pub fn with_registry(self, registry: &Registry) -> Self {
        Self { registry: registry.clone(), ..self }
    }

    pub fn with_archive(self, folder: Option<&Path>) -> Self {
        Self { archive: folder.map(Into::into), ..self }
    }

    pub fn with_progress(self, reporter: impl ProgressReporter + 'static) -> Self {
        Self { reporter: Some(Arc::new(reporter)), ..self }
    }

    fn progress(&self, unit: &'static str, total: i64) -> ProgressCounter {
        ProgressCounter::start(self.reporter.as_deref(), unit, total)
    }

    fn tail(&self, topic: &str) -> Tail {
        self.cluster.tail(self.topics.reader_group(), topic)
    }
}
