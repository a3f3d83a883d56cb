//! A component that is not in the config, started in a route's sandbox for each role that it exports.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::config::{HttpOrigin, PluginConfig, PluginSettings, Route};
use crate::control::Stage;
use crate::plugin::{Component, Plugin, Runtime};
use crate::record::Role;

/// The settings and grants that replace those in the route's config.
pub struct PluginOverrides {
    pub settings: Option<PluginSettings>,
    pub allow_http: Option<Vec<HttpOrigin>>,
}

impl PluginOverrides {
    /// A release has its own settings, and a shadow gets no HTTP unless it was deployed with it.
    pub fn for_stage(stage: Stage, settings: Option<PluginSettings>) -> Self {
        Self { settings, allow_http: (stage == Stage::Shadow { allow_http: false }).then(Vec::new) }
    }
}

pub struct StartedComponent {
    pub component: Component,
    by_role: [Option<Arc<Plugin>>; 2],
}

impl StartedComponent {
    /// A role has the limits, grants and settings of its table. A classifier with no table has the processor's
    /// limits and grants, and its settings only if it is the processor too.
    pub async fn new(
        runtime: &Runtime,
        route: &Arc<Route>,
        component: Component,
        overrides: &PluginOverrides,
    ) -> Result<Self> {
        ensure!(
            component.takes_settings() || overrides.settings.as_ref().is_none_or(PluginSettings::is_empty),
            "it takes no settings, since it does not export nixie:plugin/lifecycle; leave out --settings"
        );
        let mut by_role: [Option<Arc<Plugin>>; 2] = [None, None];
        for role in component.roles() {
            let own = route.plugins().find(|(own, _)| *own == role).map(|(_, table)| table);
            if let (None, Some(processor)) = (own, &by_role[Role::Processor as usize]) {
                by_role[role as usize] = Some(processor.clone());
                continue;
            }
            let inherited = own.filter(|_| component.takes_settings()).map(|table| table.settings.clone());
            let table = own.unwrap_or(&route.processor);
            let table = PluginConfig {
                settings: overrides.settings.clone().or(inherited).unwrap_or_default(),
                allow_http: overrides.allow_http.as_ref().unwrap_or(&table.allow_http).clone(),
                ..table.clone()
            };
            by_role[role as usize] = Some(Plugin::start(runtime, route, &component, &table).await?);
        }
        Ok(Self { component, by_role })
    }

    pub fn plugin(&self, role: Role) -> Option<&Arc<Plugin>> {
        self.by_role[role as usize].as_ref()
    }

    pub fn plugins(&self) -> impl Iterator<Item = &Arc<Plugin>> {
        self.by_role.iter().flatten()
    }
}
