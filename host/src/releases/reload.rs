//! Applies changes to the config and to the plugins' components, certificates and secrets while the routes run.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::Signal;

use super::{ConfiguredRoutes, REFUSED};
use crate::config::{ChangedRoute, Config, PluginConfig, Route};
use crate::plugin::Runtime;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A file's inode, length and ctime, which changes even when a copy preserves the modification time.
/// Polling them works on any file system, and through renames and symlinks.
type FileVersion = Option<(u64, u64, i64, i64)>;
type FileVersions = BTreeMap<PathBuf, FileVersion>;

pub struct Reloader {
    runtime: Arc<Runtime>,
    path: PathBuf,
    started_with: Arc<Config>,
    /// A changed config whose plugins do not load. It is tried again when one of their files changes.
    pending: Option<BTreeMap<String, ChangedRoute>>,
    routes: ConfiguredRoutes,
    /// The metadata of each file from just before it was last read.
    read: FileVersions,
    /// Changed files that are not in use yet, maybe because one beside them was refused.
    stale: BTreeSet<PathBuf>,
}

impl Reloader {
    pub async fn load(runtime: &Arc<Runtime>, path: &Path, config: &Arc<Config>) -> Result<Self> {
        let read = file_versions(path, config.routes.values());
        let routes = ConfiguredRoutes::load(runtime, config).await?;
        Ok(Self {
            runtime: runtime.clone(),
            path: path.into(),
            started_with: config.clone(),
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
                let changed = BTreeSet::from_iter(seen.keys().filter(is_stale).cloned());
                self.read.clone_from(&seen);
                self.reload(&changed, is_sighup).await;
            }
            previous = seen;
        }
    }

    async fn reload(&mut self, changed: &BTreeSet<PathBuf>, is_sighup: bool) {
        self.stale.extend(changed.iter().cloned());
        if self.stale.remove(&self.path) {
            self.pending = self.changed_routes().inspect_err(|error| self.refuse_config(error)).ok();
            let named = self.file_versions();
            let earlier = std::mem::take(&mut self.read);
            self.read =
                named.into_iter().map(|(path, now)| (path.clone(), *earlier.get(&path).unwrap_or(&now))).collect();
        }
        let stale = std::mem::take(&mut self.stale);
        let is_stale = |table: &PluginConfig| is_sighup || table.files().any(|file| stale.contains(file));
        let mut has_read_files = false;
        if let Some(pending) = &self.pending {
            let mut reloaded = self.reload_all(pending, is_stale).await;
            has_read_files = reloaded.is_ok();
            // A file that was refused earlier must not hold up this change.
            if !has_read_files && !stale.is_subset(changed) {
                reloaded = self.reload_all(pending, |table| table.files().any(|file| changed.contains(file))).await;
            }
            match reloaded {
                Ok(()) => {
                    self.pending = None;
                    let named = self.file_versions();
                    self.read.retain(|path, _| named.contains_key(path));
                }
                Err(error) => self.refuse_config(&error),
            }
        }
        if !has_read_files {
            self.reload_files(&stale, is_stale).await;
        }
        if is_sighup {
            tracing::info!("SIGHUP is handled");
        }
    }

    fn changed_routes(&self) -> Result<BTreeMap<String, ChangedRoute>> {
        Ok(self.started_with.apply(self.routes.current().iter().map(|it| &*it.route), &Config::load(&self.path)?))
    }

    /// Reloads every route, or none if one fails.
    async fn reload_all(
        &self,
        changed: &BTreeMap<String, ChangedRoute>,
        is_stale: impl Fn(&PluginConfig) -> bool,
    ) -> Result<()> {
        let mut changes = Vec::new();
        for (name, current) in self.routes.iter() {
            let old = current.borrow().clone();
            changes.extend(old.reload(&self.runtime, &changed[name], &is_stale).await?.map(|new| (current, new)));
        }
        let mut has_applied = false;
        let mut needs_restart = BTreeSet::new();
        for (current, new) in changes {
            let old = current.send_replace(new.clone());
            has_applied |= new.route.plugins().ne(old.route.plugins()) || new.route.policy() != old.route.policy();
            needs_restart.extend(new.needs_restart.iter().cloned());
        }
        if has_applied {
            tracing::info!("config reloaded");
        }
        if !needs_restart.is_empty() {
            let keys = Vec::from_iter(needs_restart).join(", ");
            tracing::warn!(keys, mend = "restart, or undo them", "some changes to the config need a restart");
        }
        Ok(())
    }

    /// Reloads the plugins whose files have changed, under the tables that they run with.
    async fn reload_files(&mut self, stale: &BTreeSet<PathBuf>, is_stale: impl Fn(&PluginConfig) -> bool) {
        for (name, current) in self.routes.iter() {
            let old = current.borrow().clone();
            let unchanged = ChangedRoute { route: (*old.route).clone(), needs_restart: old.needs_restart.clone() };
            let files = old.route.plugins().flat_map(|(_, table)| table.files()).filter(|file| stale.contains(*file));
            match old.reload(&self.runtime, &unchanged, &is_stale).await {
                Ok(Some(new)) => {
                    current.send_replace(new);
                    let names = BTreeSet::from_iter(files.map(|file| file.display().to_string()));
                    let files = Vec::from_iter(names).join(", ");
                    tracing::info!(route = name, files, "files read again");
                }
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!(route = name, cause = format!("{error:#}"), "new plugin refused; the old one stays");
                    super::count(&self.runtime, &old.route, 1, REFUSED);
                    self.stale.extend(files.map(PathBuf::from));
                }
            }
        }
    }

    fn refuse_config(&self, error: &anyhow::Error) {
        tracing::warn!(cause = format!("{error:#}"), "changed config refused; none of it is applied");
        self.started_with.routes.values().for_each(|route| super::count(&self.runtime, route, 1, REFUSED));
    }

    fn file_versions(&self) -> FileVersions {
        let running = self.routes.current();
        let pending = self.pending.iter().flat_map(BTreeMap::values).map(|changed| &changed.route);
        file_versions(&self.path, running.iter().map(|it| &*it.route).chain(pending))
    }
}

/// Reads the metadata of the config file, and of every file that the routes' plugins are loaded from.
fn file_versions<'a>(config_file: &'a Path, routes: impl Iterator<Item = &'a Route>) -> FileVersions {
    let file_version = |path: &Path| path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
    let paths = routes.flat_map(Route::plugins).flat_map(|(_, table)| table.files()).chain([config_file]);
    paths.map(|path| (path.into(), file_version(path))).collect()
}
