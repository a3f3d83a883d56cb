//! Builds a checked [`Config`] from a file and the environment.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use figment::Figment;
use figment::providers::{Format, Serialized, Toml, Yaml};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Admin, Config, checks, explain};

pub type Environment = BTreeMap<String, String>;

const COMMON_OVERRIDES: [&str; 3] = ["NIXIE_KAFKA__BROKERS", "NIXIE_ADMIN__LISTEN", "NIXIE_TRACING__ENDPOINT"];

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::load_edited(path, |_| {})
    }

    /// Loads the config for a command that serves no console, whose user need not know its tokens.
    pub fn load_without_tokens(path: &Path) -> Result<Self> {
        Self::load_edited(path, |tree| {
            if let Some(Value::Object(admin)) = tree.get_mut("admin") {
                admin.retain(|key, _| key != "readers" && key != "operators");
            }
        })
    }

    fn load_edited(path: &Path, edit: fn(&mut Value)) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|error| {
            let fix = "name a UTF-8 TOML or YAML file with --config, or make one with `nixie init`";
            anyhow!("cannot read {}: {error}; {fix}", path.display())
        })?;
        let load = || {
            let mut tree = tree_of(&text, path)?;
            edit(&mut tree);
            Self::of_tree(tree, path, &environment())
        };
        load().with_context(|| path.display().to_string())
    }

    pub fn is_yaml(path: &Path) -> bool {
        path.extension().is_some_and(|ending| ["yaml", "yml"].iter().any(|yaml| ending.eq_ignore_ascii_case(yaml)))
    }

    pub fn parse(text: &str, path: &Path, environment: &Environment) -> Result<Self> {
        Self::of_tree(tree_of(text, path)?, path, environment)
    }

    fn of_tree(mut tree: Value, path: &Path, environment: &Environment) -> Result<Self> {
        expand_variables(&mut tree, "", environment)?;
        let mut config: Self = extract(&mut tree, environment)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        for (name, route) in &mut config.routes {
            route.name.clone_from(name);
            [&mut route.processor].into_iter().chain(&mut route.classifier).for_each(|plugin| plugin.resolve(folder));
        }
        for (name, value) in &mut config.kafka.properties {
            // `ssl.ca.location = "probe"` is a word of librdkafka's.
            if name.ends_with(".location") && value != "probe" {
                *value = folder.join(&value).to_string_lossy().into_owned();
            }
        }
        config.kafka = config.kafka.with_properties_file(folder)?;
        config.registry.iter_mut().for_each(|registry| registry.resolve(folder));
        config.tree = tree;
        checks::check(&config)?;
        Ok(config)
    }
}

impl Admin {
    /// Reads only the variables `NIXIE_ADMIN__…`, for a command that has no config.
    pub fn from_environment() -> Result<Self> {
        #[derive(Deserialize)]
        struct Tables {
            admin: Admin,
        }
        let mut environment = environment();
        environment.retain(|name, _| name.starts_with("NIXIE_ADMIN_"));
        let Tables { admin } = extract(&mut serde_json::json!({ "admin": {} }), &environment)?;
        checks::check_admin(&admin)?;
        Ok(admin)
    }
}

fn tree_of(text: &str, path: &Path) -> Result<Value> {
    // The YAML parser takes a byte order mark for the start of another document.
    let text = text.trim_start_matches('\u{feff}');
    let file =
        if Config::is_yaml(path) { Figment::from(Yaml::string(text)) } else { Figment::from(Toml::string(text)) };
    file.extract().map_err(explain::syntax)
}

fn environment() -> Environment {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

/// Applies the `NIXIE_…` overrides to the tree, and deserializes it.
fn extract<T: DeserializeOwned>(tree: &mut Value, environment: &Environment) -> Result<T> {
    let mut overridden = Vec::new();
    for (name, text) in environment {
        if let Some(meant) = COMMON_OVERRIDES.iter().find(|meant| meant.replace("__", "_") == *name) {
            tracing::warn!("the variable {name} has no effect; write {meant}, with two underscores");
        }
        // Kubernetes sets NIXIE_PORT and the like for a service of that name.
        if let Some(key) = name.strip_prefix("NIXIE_").filter(|key| key.contains("__")) {
            let variable = format!("the variable {name}");
            overridden.push((override_key(tree, key, text).context(variable.clone())?, variable));
        }
    }

    // The extraction is lossy, so that a variable's text can stand for a number or a boolean.
    Figment::from(Serialized::defaults(tree)).extract_lossy().map_err(|error| {
        match overridden.into_iter().find(|(path, _)| error.path.starts_with(path)) {
            Some((_, variable)) => explain::bad_key(error).context(variable),
            None => explain::bad_key(error),
        }
    })
}

/// Replaces each `${VAR}` in a string; `$${` stands for `${`.
fn expand_variables(value: &mut Value, key: &str, environment: &Environment) -> Result<()> {
    match value {
        Value::Object(table) => table.iter_mut().try_for_each(|(name, value)| {
            expand_variables(value, format!("{key}.{name}").trim_start_matches('.'), environment)
        }),
        Value::Array(items) => items.iter_mut().try_for_each(|item| expand_variables(item, key, environment)),
        Value::String(text) => {
            let mut expanded = String::new();
            let mut rest = text.as_str();
            while let Some((before, after)) = rest.split_once("${") {
                if let Some(before) = before.strip_suffix('$') {
                    expanded.extend([before, "${"]);
                    rest = after;
                    continue;
                }
                let Some((name, after)) = after.split_once('}') else {
                    bail!("`{key}`: a `${{` is never closed; add `}}`, or write `$${{` for the characters themselves");
                };
                let Some(secret) = environment.get(name) else {
                    bail!(
                        "`{key}`: the environment variable {name} is not set; set it, or write the value in the file"
                    );
                };
                expanded.extend([before, secret]);
                rest = after;
            }
            *text = expanded + rest;
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Sets a key and returns its path. figment's provider guesses types, and would turn the password `007` into 7.
fn override_key(tree: &mut Value, key: &str, text: &str) -> Result<Vec<String>> {
    let key = key.to_lowercase();
    let (is_property, segments) = match key.strip_prefix("kafka__properties__") {
        Some(name) => (true, vec!["kafka".into(), "properties".into(), name.replace("__", ".").replace('_', ".")]),
        None => (false, key.split("__").map(String::from).collect()),
    };
    let spelling = |name: &str| name.to_lowercase().replace(['-', '.'], "_");
    let mut place = tree;
    let mut path = Vec::new();
    for segment in segments {
        if place.is_null() {
            *place = Value::Object(Default::default());
        }
        let table =
            place.as_object_mut().context("it names a key below one that is not a table; correct or unset it")?;
        let existing = table.keys().find(|name| spelling(name) == spelling(&segment)).cloned();
        place = table.entry(path.push_mut(existing.unwrap_or(segment)).clone()).or_insert(Value::Null);
    }
    let is_text = is_property || place.is_string() || (place.is_null() && !text.starts_with(['[', '{']));
    *place = if is_text { text.into() } else { serde_json::to_value(text.parse::<figment::value::Value>()?)? };
    Ok(path)
}
