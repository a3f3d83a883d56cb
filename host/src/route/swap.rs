//! Replaces a route's plugins while it runs.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use opentelemetry::KeyValue;
use tokio::sync::watch;

use crate::config::{PluginConfig, Route};
use crate::plugin::{Plugins, Runtime};
use crate::telemetry::route_labels;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);

pub struct Swapper {
    runtime: Arc<Runtime>,
    route: Arc<Route>,
    current: watch::Sender<Arc<Plugins>>,
    /// For each role, its file as it was when it was last read.
    loaded: Vec<Option<Stamp>>,
}

impl Swapper {
    pub async fn load(runtime: &Arc<Runtime>, route: &Arc<Route>) -> Result<Self> {
        // Before reading, so that a change while they compile is noticed.
        let loaded = stamps(route);
        let current = watch::Sender::new(Arc::new(Plugins::load(runtime, route).await?));
        let swapper = Self { runtime: runtime.clone(), route: route.clone(), current, loaded };
        ["swapped", "refused"].into_iter().for_each(|result| swapper.count(0, result));
        Ok(swapper)
    }

    pub fn current(&self) -> Arc<Plugins> {
        self.current.borrow().clone()
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Arc<Plugins>> {
        self.current.subscribe()
    }

    /// The route goes on with the old version while the new one is compiled and tried, and if it is bad.
    pub async fn swap(&self, role: &str, config: &PluginConfig) -> Result<()> {
        let old = self.current();
        let new =
            old.replacing(&self.runtime, &self.route, role, config).await.inspect_err(|_| self.count(1, "refused"))?;
        let (processor, classifier) = (new.processor_label(), new.classifier_label());
        if (processor, classifier) != (old.processor_label(), old.classifier_label()) {
            tracing::info!(route = self.route.name, role, processor, classifier, "plugin swapped");
            self.current.send_replace(Arc::new(new));
            self.count(1, "swapped");
        }
        Ok(())
    }

    fn count(&self, swaps: u64, result: &'static str) {
        let labels = route_labels(&self.route, [KeyValue::new("result", result)]);
        self.runtime.telemetry.metrics.plugin_swaps.add(swaps, &labels);
    }

    /// It asks for each file's metadata, which works on any file system and through renames and symlinks.
    pub async fn watch_files(mut self) {
        let mut previous = self.loaded.clone();
        while self.route.plugins().any(|(_, config)| config.builtin().is_none()) {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let seen = stamps(&self.route);
            for (index, (role, config)) in self.route.plugins().enumerate() {
                // A file that is still being written is left until it rests.
                if seen[index] == self.loaded[index] || seen[index] != previous[index] {
                    continue;
                }
                self.loaded[index] = seen[index];
                if let Err(error) = self.swap(role, config).await {
                    tracing::warn!(
                        route = self.route.name,
                        cause = format!("{error:#}"),
                        "new plugin refused; the old one stays"
                    );
                }
            }
            previous = seen;
        }
    }
}

/// The inode, the length and the time of the last change, which a copy that keeps times still moves.
type Stamp = (u64, u64, i64, i64);

fn stamps(route: &Route) -> Vec<Option<Stamp>> {
    let stamp = |config: &PluginConfig| {
        let file = std::fs::metadata(&config.plugin).ok().filter(|_| config.builtin().is_none())?;
        Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    };
    route.plugins().map(|(_, config)| stamp(config)).collect()
}
