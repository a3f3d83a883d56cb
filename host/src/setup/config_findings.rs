//! Finds what is wrong with a config that loads, without asking Kafka.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Severity::{Error, Note, Warning};
use super::findings::Finding;
use crate::config::{Config, PluginConfig, Route};
use crate::oauth::TokenError;
use crate::open_files::{self, RAISE_OPEN_FILES};
use crate::registry::{Outage, Registry};
use crate::releases::ConfiguredRoutes;

/// These are rough: a route's clients each have a connection and a pipe for every broker.
const FILES_FOR_PROCESS: u64 = 100;
const FILES_FOR_ROUTE: u64 = 50;
/// The formats that the validator checks, by the first draft that has them. It is built without the `idn-` ones.
const CHECKED_FORMATS: [(u32, &str); 4] = [
    (4, "date date-time email hostname ipv4 ipv6 regex time uri"),
    (6, "json-pointer uri-reference uri-template"),
    (7, "iri iri-reference relative-json-pointer"),
    (2019, "duration uuid"),
];

pub fn of_config(config: &Config) -> Vec<Finding> {
    let mut findings = Vec::from_iter(of_open_files(config));
    for route in config.routes.values() {
        if route.owner.is_none() {
            let problem = "it has no owner, so its dead letters will not say whom to tell";
            findings.push(Finding::new(Note, "no-owner", route, problem, r#"add owner = "TEAM""#));
        }
        findings.extend(of_unchecked_formats(route, &route.processor));
    }
    findings
}

/// Asks for a token with each plugin's OAuth credentials.
pub async fn of_sign_in(routes: &ConfiguredRoutes) -> Vec<Finding> {
    let mut findings = Vec::new();
    for configured in routes.current() {
        for ((role, _), plugin) in configured.tables() {
            if let Err(TokenError { is_refusal, problem, fix }) = plugin.check_sign_in().await {
                let (severity, code) =
                    if is_refusal { (Error, "oauth-refused") } else { (Warning, "oauth-unavailable") };
                let problem = format!("`{}.oauth`: {problem}", role.name());
                findings.push(Finding::new(severity, code, &configured.route, problem, fix));
            }
        }
    }
    findings
}

pub async fn of_registry(registry: &Registry) -> Option<Finding> {
    let Outage { is_refusal, problem, fix } = registry.check().await.err()?;
    let (severity, code) = if is_refusal { (Error, "registry-refused") } else { (Warning, "registry-unavailable") };
    Some(Finding { severity, code, route: None, problem, mend: fix.into() })
}

fn of_open_files(config: &Config) -> Option<Finding> {
    let of_route = |route: &Route| {
        let callers = route.plugins().filter(|(_, table)| !table.allow_http.is_empty()).count();
        FILES_FOR_ROUTE + (callers * route.concurrency) as u64
    };
    let needed = FILES_FOR_PROCESS + config.routes.values().map(of_route).sum::<u64>();
    let limit = open_files::limit().filter(|limit| *limit < needed)?;
    Some(Finding {
        severity: Warning,
        code: "open-files",
        route: None,
        problem: format!(
            "the process may open {limit} files, and its routes with their `concurrency` need about {needed}"
        ),
        mend: RAISE_OPEN_FILES.into(),
    })
}

/// Since draft 2019-09, which applies if a schema names none, `format` is only a note.
fn of_unchecked_formats(route: &Route, table: &PluginConfig) -> Option<Finding> {
    let schema = match table.settings.get("schema").filter(|_| table.builtin() == Some("json"))? {
        Value::String(text) => serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?,
        table => table.clone(),
    };
    let mut formats = BTreeSet::new();
    collect_formats(&schema, &mut formats);
    let named_draft = schema["$schema"].as_str().unwrap_or_default();
    let old_draft = [4, 6, 7].into_iter().find(|draft| named_draft.contains(&format!("/draft-0{draft}/")));
    let fix = match table.settings.get("check_formats").and_then(Value::as_bool) {
        Some(false) => return None,
        None if old_draft.is_none() => {
            "add settings.check_formats = true to enforce it, or false to say that this is meant"
        }
        _ => {
            let of_draft = CHECKED_FORMATS.iter().filter(|(since, _)| old_draft.is_none_or(|draft| draft >= *since));
            of_draft.flat_map(|(_, names)| names.split(' ')).for_each(|checked| _ = formats.remove(checked));
            "the schema's draft has no check of that name, so correct it, name a later draft, or use a `pattern`"
        }
    };
    let problem =
        format!("the schema's format `{}` is not enforced", Vec::from_iter(formats.iter().copied()).join("`, `"));
    (!formats.is_empty()).then(|| Finding::new(Warning, "format-unchecked", route, problem, fix))
}

fn collect_formats<'a>(schema: &'a Value, formats: &mut BTreeSet<&'a str>) {
    match schema {
        Value::Array(items) => items.iter().for_each(|item| collect_formats(item, formats)),
        Value::Object(keywords) => {
            formats.extend(keywords.get("format").and_then(Value::as_str));
            for (keyword, value) in keywords {
                match (keyword.as_str(), value) {
                    ("const" | "default" | "enum" | "examples", _) => {}
                    // The names in these are no keywords.
                    ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                        named.values().for_each(|subschema| collect_formats(subschema, formats));
                    }
                    _ => collect_formats(value, formats),
                }
            }
        }
        _ => {}
    }
}
