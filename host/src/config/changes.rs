//! Splits the changes to a config into those that a running process takes, and those that need a restart.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Config, PluginConfig, Route, checks};

/// A route as it runs once a changed config is applied.
pub struct ChangedRoute {
    pub route: Route,
    /// These keys have changed, and wait for a restart. They are the route's own, or those of no running route.
    pub needs_restart: Vec<String>,
}

impl Config {
    /// Applies `new` as far as it can to the `running` routes, which were started from this config.
    pub fn apply<'a>(&self, running: impl Iterator<Item = &'a Route>, new: &Self) -> BTreeMap<String, ChangedRoute> {
        let mut changed_keys = Vec::new();
        compare(&self.tree, &new.tree, &[], &mut changed_keys);
        let change = |old: &Route| {
            let mut route = old.clone();
            let mut takes_plugins = false;
            let mut takes_credentials = false;
            if let Some(new) = new.routes.get(&old.name) {
                route.concurrency = new.concurrency;
                route.rate_limit = new.rate_limit;
                route.breaker = new.breaker.clone();
                route.flood = new.flood;
                let mut with_plugins = route.clone();
                with_plugins.processor = new.processor.clone();
                with_plugins.classifier = new.classifier.clone();
                // The new plugins may be meant for other sources, or name an output that is not there yet.
                takes_plugins = old.topics.iter().all(|source| new.topics.contains(source))
                    && checks::check_route(&with_plugins).is_ok();
                if takes_plugins {
                    route = with_plugins;
                } else {
                    takes_credentials = take_credentials(&mut route, new);
                }
            }
            let waits = |path: &&Vec<&str>| match path[..] {
                ["routes", name, ..] if name != old.name => !self.routes.contains_key(name),
                ["routes", _, "concurrency" | "rate_limit" | "breaker" | "flood", ..] => false,
                ["routes", _, "processor" | "classifier", "oauth" | "http_ca" | "http_cert" | "http_key", ..]
                    if takes_credentials =>
                {
                    false
                }
                ["routes", _, "processor", "settings", "headers", ..]
                    if takes_credentials && is_http(&old.processor) =>
                {
                    false
                }
                ["routes", _, "processor" | "classifier", ..] => !takes_plugins,
                _ => true,
            };
            let needs_restart = changed_keys.iter().filter(waits).map(|path| path.join(".")).collect();
            (old.name.clone(), ChangedRoute { route, needs_restart })
        };
        running.map(change).collect()
    }
}

/// Gives the running plugins the credentials of the new tables, unless those are for other plugins or origins.
fn take_credentials(route: &mut Route, new: &Route) -> bool {
    let targets =
        |route: &Route| Vec::from_iter(route.plugins().map(|(_, it)| (it.plugin.clone(), it.allow_http.clone())));
    if targets(route) != targets(new) {
        return false;
    }
    let tables = [&mut route.processor].into_iter().chain(&mut route.classifier);
    for (table, (_, new)) in tables.zip(new.plugins()) {
        let mut settings = std::mem::take(&mut table.settings);
        if is_http(table) {
            settings.remove("headers");
            settings.extend(new.settings.get("headers").map(|headers| ("headers".into(), headers.clone())));
        }
        *table = PluginConfig { settings, timeout: table.timeout, memory: table.memory, ..new.clone() };
    }
    true
}

fn is_http(table: &PluginConfig) -> bool {
    table.builtin() == Some("http")
}

/// Collects the paths of the keys that differ. It reveals no value.
fn compare<'a>(old: &'a Value, new: &'a Value, path: &[&'a str], keys: &mut Vec<Vec<&'a str>>) {
    match (old, new) {
        (Value::Object(before), Value::Object(after)) => {
            for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                compare(&old[key], &new[key], &[path, &[key]].concat(), keys);
            }
        }
        _ if old != new => keys.push(path.into()),
        _ => {}
    }
}
