//! Takes changes to the config and to the plugins' files while the routes run.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::signal::unix::Signal;

use super::{ConfiguredRoutes, REFUSED};
use crate::config::{Config, PluginConfig};
use crate::plugin::Runtime;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// The inode, the length and the time of the last change, which a copy that keeps times still moves.
/// Asking for them works on any file system, and through renames and symlinks.
type Stamp = Option<(u64, u64, i64, i64)>;
type Stamps = BTreeMap<PathBuf, Stamp>;

pub struct Reloader {
    runtime: Arc<Runtime>,
    path: PathBuf,
    running: Arc<Config>,
    /// A changed config whose plugins do not load. It is tried again when one of their files changes.
    pending: Option<Arc<Config>>,
    routes: ConfiguredRoutes,
    /// Each file as it was before it was last read.
    read: Stamps,
    /// Changed files that are not in use yet, maybe because one beside them was refused.
    stale: BTreeSet<PathBuf>,
}

impl Reloader {
    pub async fn load(runtime: &Arc<Runtime>, path: &Path, config: &Arc<Config>) -> Result<Self> {
        let read = stamps(path, [config]);
        let routes = ConfiguredRoutes::load(runtime, config).await?;
        Ok(Self {
            runtime: runtime.clone(),
            path: path.into(),
            running: config.clone(),
            pending: None,
            routes,
            read,
            stale: BTreeSet::new(),
        })
    }

    pub fn routes(&self) -> &ConfiguredRoutes {
        &self.routes
    }

    pub async fn run(mut self, mut hangups: Signal) {
        let mut previous = self.read.clone();
        loop {
            let is_ordered = tokio::time::timeout(LOOK_INTERVAL, hangups.recv()).await.is_ok();
            let seen = self.stamps();
            // Files that are still being written are left until they rest.
            if is_ordered || (seen != self.read && seen == previous) {
                let is_stale = |path: &&PathBuf| is_ordered || self.read.get(*path) != seen.get(*path);
                self.stale.extend(Vec::from_iter(seen.keys().filter(is_stale).cloned()));
                self.read.clone_from(&seen);
                self.reload(is_ordered).await;
            }
            previous = seen;
        }
    }

    async fn reload(&mut self, is_ordered: bool) {
        if self.stale.remove(&self.path) {
            self.pending = self.changed_config().inspect_err(|error| self.refuse_config(error)).ok().flatten();
            let (named, earlier) = (self.stamps(), std::mem::take(&mut self.read));
            self.read =
                named.into_iter().map(|(path, now)| (path.clone(), *earlier.get(&path).unwrap_or(&now))).collect();
        }
        let stale = std::mem::take(&mut self.stale);
        let is_stale = |table: &PluginConfig| is_ordered || stale.contains(Path::new(&table.plugin));
        if let Some(pending) = self.pending.clone() {
            match self.reload_all(&pending, is_stale).await {
                Ok(()) => {
                    tracing::info!("config reloaded");
                    (self.running, self.pending) = (pending, None);
                    let named = self.stamps();
                    return self.read.retain(|path, _| named.contains_key(path));
                }
                Err(error) => self.refuse_config(&error),
            }
        }
        for (name, current) in self.routes.iter() {
            let old = current.borrow().clone();
            match old.reload(&self.runtime, &old.route, is_stale).await {
                Ok(new) => new.into_iter().for_each(|new| drop(current.send_replace(new))),
                Err(error) => {
                    tracing::warn!(route = name, cause = format!("{error:#}"), "new plugin refused; the old one stays");
                    super::count(&self.runtime, &old.route, 1, REFUSED);
                    let files = old.route.plugins().map(|(_, table)| PathBuf::from(&table.plugin));
                    self.stale.extend(files.filter(|file| stale.contains(file)));
                }
            }
        }
        if is_ordered {
            tracing::info!("SIGHUP is handled");
        }
    }

    /// `None` if it says the same as the running one.
    fn changed_config(&self) -> Result<Option<Arc<Config>>> {
        let new = Config::load(&self.path)?;
        let keys = self.running.changes_that_need_a_restart(&new);
        ensure!(keys.is_empty(), "a change to `{}` needs a restart; restart, or take it back", keys.join("`, `"));
        let differs = |(name, route): (&String, &crate::config::Route)| route.plugins().ne(new.routes[name].plugins());
        Ok(self.running.routes.iter().any(differs).then(|| Arc::new(new)))
    }

    /// Every route or none.
    async fn reload_all(&self, config: &Config, is_stale: impl Fn(&PluginConfig) -> bool) -> Result<()> {
        let mut changes = Vec::new();
        for (name, current) in self.routes.iter() {
            let old = current.borrow().clone();
            changes.extend(old.reload(&self.runtime, &config.routes[name], &is_stale).await?.map(|new| (current, new)));
        }
        changes.into_iter().for_each(|(current, new)| drop(current.send_replace(new)));
        Ok(())
    }

    fn refuse_config(&self, error: &anyhow::Error) {
        tracing::warn!(cause = format!("{error:#}"), "changed config refused; none of it is applied");
        self.running.routes.values().for_each(|route| super::count(&self.runtime, route, 1, REFUSED));
    }

    fn stamps(&self) -> Stamps {
        stamps(&self.path, [&self.running].into_iter().chain(&self.pending))
    }
}

/// Reads the metadata of the config file, and of every plugin file that the configs name.
fn stamps<'a>(config_file: &Path, configs: impl IntoIterator<Item = &'a Arc<Config>>) -> Stamps {
    let routes = configs.into_iter().flat_map(|config| config.routes.values());
    let tables = routes.flat_map(|route| route.plugins()).filter(|(_, table)| table.builtin().is_none());
    let stamp = |path: &Path| path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
    let paths = tables.map(|(_, table)| Path::new(&table.plugin)).chain([config_file]);
    paths.map(|path| (path.into(), stamp(path))).collect()
}
