//! The plugins that a route's config names.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;

use crate::config::{ChangedRoute, Config, PluginConfig, Route};
use crate::plugin::{Component, Plugin, Runtime};
use crate::record::Role;

/// The configured plugins of every route, by the route's name. A reload replaces them.
pub struct ConfiguredRoutes(BTreeMap<String, watch::Sender<Arc<ConfiguredPlugins>>>);

impl ConfiguredRoutes {
    pub async fn load(runtime: &Arc<Runtime>, config: &Config) -> Result<Self> {
        let mut routes = BTreeMap::new();
        for (name, route) in &config.routes {
            routes.insert(name.clone(), watch::Sender::new(ConfiguredPlugins::load(runtime, route).await?));
        }
        Ok(Self(routes))
    }

    pub fn subscribe(&self, route: &str) -> watch::Receiver<Arc<ConfiguredPlugins>> {
        self.0[route].subscribe()
    }

    pub fn current(&self) -> Vec<Arc<ConfiguredPlugins>> {
        self.0.values().map(|current| current.borrow().clone()).collect()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &watch::Sender<Arc<ConfiguredPlugins>>)> {
        self.0.iter()
    }
}

/// The running plugins that one route's config names.
pub struct ConfiguredPlugins {
    pub route: Arc<Route>,
    /// These keys of the config file have changed, and wait for a restart.
    pub needs_restart: Vec<String>,
    /// There is one plugin for each of the route's tables, in their order.
    plugins: Vec<Arc<Plugin>>,
}

impl ConfiguredPlugins {
    pub async fn load(runtime: &Arc<Runtime>, route: &Route) -> Result<Arc<Self>> {
        Ok(Arc::new(Self::load_unless(runtime, route, |_, _| None).await?))
    }

    /// Returns `None` if nothing has changed. A plugin is kept if its table is the same and none of its files is stale.
    pub async fn reload(
        &self,
        runtime: &Arc<Runtime>,
        ChangedRoute { route, needs_restart }: &ChangedRoute,
        is_stale: impl Fn(&PluginConfig) -> bool,
    ) -> Result<Option<Arc<Self>>> {
        let kept = |role, table: &PluginConfig| {
            self.tables().find(|(own, _)| *own == (role, table) && !is_stale(table)).map(|(_, plugin)| plugin.clone())
        };
        let new = Self { needs_restart: needs_restart.clone(), ..Self::load_unless(runtime, route, kept).await? };
        let is_same = new.has_plugins_of(self)
            && new.route.policy() == self.route.policy()
            && new.needs_restart == self.needs_restart;
        Ok((!is_same).then(|| Arc::new(new)))
    }

    pub fn has_plugins_of(&self, other: &Self) -> bool {
        self.plugins == other.plugins
    }

    /// Lists each of the route's tables, with its role and the plugin that was started from it.
    pub fn tables(&self) -> impl Iterator<Item = ((Role, &PluginConfig), &Arc<Plugin>)> {
        self.route.plugins().zip(&self.plugins)
    }

    pub fn plugin(&self, role: Role) -> Option<&Arc<Plugin>> {
        self.plugins.iter().take(role as usize + 1).rfind(|plugin| plugin.component.roles().contains(&role))
    }

    async fn load_unless(
        runtime: &Arc<Runtime>,
        route: &Route,
        kept: impl Fn(Role, &PluginConfig) -> Option<Arc<Plugin>>,
    ) -> Result<Self> {
        let route = Arc::new(route.clone());
        let mut plugins = Vec::new();
        for (role, table) in route.plugins() {
            let name = role.name();
            let load = async {
                let component = Component::open(runtime, &table.plugin).await?;
                ensure!(
                    component.roles().contains(&role),
                    "it does not export nixie:plugin/{name}@1.0.0; name a {name}, or build it against that interface"
                );
                Plugin::start(runtime, &route, &component, table).await
            };
            plugins.push(match kept(role, table) {
                Some(plugin) => plugin,
                None => load.await.with_context(|| format!("`routes.{}.{name}`: {}", route.name, table.plugin))?,
            });
        }
        Ok(Self { route, needs_restart: Vec::new(), plugins })
    }
}
