//! Applies changes to the config and to the plugins' files while the routes run.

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

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A file's inode, length and ctime, which changes even when a copy preserves the modification time.
/// Polling them works on any file system, and through renames and symlinks.
type FileVersion = Option<(u64, u64, i64, i64)>;
type FileVersions = BTreeMap<PathBuf, FileVersion>;

pub struct Reloader {
    runtime: Arc<Runtime>,
    path: PathBuf,
    running: Arc<Config>,
    /// A changed config whose plugins do not load. It is tried again when one of their files changes.
    pending: Option<Arc<Config>>,
    routes: ConfiguredRoutes,
    /// The metadata of each file from just before it was last read.
    read: FileVersions,
    /// Changed files that are not in use yet, maybe because one beside them was refused.
    stale: BTreeSet<PathBuf>,
}

impl Reloader {
    pub async fn load(runtime: &Arc<Runtime>, path: &Path, config: &Arc<Config>) -> Result<Self> {
        let read = file_versions(path, [config]);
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
            let is_sighup = tokio::time::timeout(POLL_INTERVAL, hangups.recv()).await.is_ok();
            let seen = self.file_versions();
            // A file that is still being written is left until two polls find it the same.
            if is_sighup || (seen != self.read && seen == previous) {
                let is_stale = |path: &&PathBuf| is_sighup || self.read.get(*path) != seen.get(*path);
                self.stale.extend(Vec::from_iter(seen.keys().filter(is_stale).cloned()));
                self.read.clone_from(&seen);
                self.reload(is_sighup).await;
            }
            previous = seen;
        }
    }

    async fn reload(&mut self, is_sighup: bool) {
        if self.stale.remove(&self.path) {
            self.pending = self.changed_config().inspect_err(|error| self.refuse_config(error)).ok().flatten();
            let named = self.file_versions();
            let earlier = std::mem::take(&mut self.read);
            self.read =
                named.into_iter().map(|(path, now)| (path.clone(), *earlier.get(&path).unwrap_or(&now))).collect();
        }
        let stale = std::mem::take(&mut self.stale);
        let is_stale = |table: &PluginConfig| is_sighup || stale.contains(Path::new(&table.plugin));
        if let Some(pending) = self.pending.clone() {
            match self.reload_all(&pending, is_stale).await {
                Ok(()) => {
                    tracing::info!("config reloaded");
                    self.running = pending;
                    self.pending = None;
                    let named = self.file_versions();
                    return self.read.retain(|path, _| named.contains_key(path));
                }
                Err(error) => self.refuse_config(&error),
            }
        }
        for (name, current) in self.routes.iter() {
            let old = current.borrow().clone();
            match old.reload(&self.runtime, &old.route, is_stale).await {
                Ok(Some(new)) => drop(current.send_replace(new)),
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!(route = name, cause = format!("{error:#}"), "new plugin refused; the old one stays");
                    super::count(&self.runtime, &old.route, 1, REFUSED);
                    let files = old.route.plugins().map(|(_, table)| PathBuf::from(&table.plugin));
                    self.stale.extend(files.filter(|file| stale.contains(file)));
                }
            }
        }
        if is_sighup {
            tracing::info!("SIGHUP is handled");
        }
    }

    /// Returns `None` if the file configures the same plugins as the running config.
    fn changed_config(&self) -> Result<Option<Arc<Config>>> {
        let new = Config::load(&self.path)?;
        let keys = self.running.changes_that_need_a_restart(&new);
        ensure!(keys.is_empty(), "a change to `{}` needs a restart; restart, or take it back", keys.join("`, `"));
        let differs = |(name, route): (&String, &crate::config::Route)| route.plugins().ne(new.routes[name].plugins());
        Ok(self.running.routes.iter().any(differs).then(|| Arc::new(new)))
    }

    /// Reloads every route, or none if one fails.
    async fn reload_all(&self, config: &Config, is_stale: impl Fn(&PluginConfig) -> bool) -> Result<()> {
        let mut changes = Vec::new();
        for (name, current) in self.routes.iter() {
            let old = current.borrow().clone();
            changes.extend(old.reload(&self.runtime, &config.routes[name], &is_stale).await?.map(|new| (current, new)));
        }
        for (current, new) in changes {
            current.send_replace(new);
        }
        Ok(())
    }

    fn refuse_config(&self, error: &anyhow::Error) {
        tracing::warn!(cause = format!("{error:#}"), "changed config refused; none of it is applied");
        self.running.routes.values().for_each(|route| super::count(&self.runtime, route, 1, REFUSED));
    }

    fn file_versions(&self) -> FileVersions {
        file_versions(&self.path, [&self.running].into_iter().chain(&self.pending))
    }
}

/// Reads the metadata of the config file, and of every plugin file that the configs name.
fn file_versions<'a>(config_file: &Path, configs: impl IntoIterator<Item = &'a Arc<Config>>) -> FileVersions {
    let routes = configs.into_iter().flat_map(|config| config.routes.values());
    let tables = routes.flat_map(|route| route.plugins()).filter(|(_, table)| table.builtin().is_none());
    let file_version = |path: &Path| path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
    let paths = tables.map(|(_, table)| Path::new(&table.plugin)).chain([config_file]);
    paths.map(|path| (path.into(), file_version(path))).collect()
}
