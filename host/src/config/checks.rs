//! Checks ranges, and that the keys of a config fit together.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;

use super::explain::suggest;
use super::{Admin, Config, HttpOrigin, OAuth, PluginConfig, RegistryConfig, Route};
use crate::record::{FinalAction, MAX_NAME_BYTES, is_topic_name};

const MAX_CONCURRENCY: usize = 4096;
const MAX_FLOOD_WINDOW: usize = 1_000_000;
pub const MAX_RETRY_TOPICS: usize = 64;

pub fn check(config: &Config) -> Result<()> {
    ensure!(!config.routes.is_empty(), "`routes` is empty; add a [routes.NAME] table");
    check_admin(&config.admin)?;
    config.registry.iter().try_for_each(RegistryConfig::check)?;
    let mut groups = BTreeMap::new();
    for (name, route) in &config.routes {
        check_route(route).map_err(|(key, problem)| anyhow!("`routes.{name}.{key}`: {problem}"))?;
        if let Some(other) = groups.insert(route.group(), name) {
            bail!(
                "`routes.{name}.group`: the route `{other}` also has the group `{}`; give each its own",
                route.group()
            );
        }
    }
    let mut control_topics = BTreeMap::new();
    for (name, route) in &config.routes {
        if let Some(other) = control_topics.insert(route.control_topic(), name) {
            bail!("`routes.{name}.group`: the route `{other}` would have the same control topic; choose another group");
        }
        if let Some(other) = groups.get(route.backlog_group().as_str()) {
            bail!(
                "`routes.{other}.group`: nixie keeps the backlog of the route `{name}` in that group; choose another"
            );
        }
    }
    Ok(())
}

pub fn check_admin(admin: &Admin) -> Result<()> {
    let mut holders = BTreeMap::new();
    for (table, tokens) in [("readers", &admin.readers), ("operators", &admin.operators)] {
        for (name, token) in tokens {
            let key = format!("admin.{table}.{name}");
            let is_name = (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control);
            ensure!(is_name, "`{key}`: write a name of 1 to {MAX_NAME_BYTES} bytes, with no control character");
            if let Some(other) = holders.insert(&token.0, key.clone()) {
                bail!("`{key}`: `{other}` has the same token; give each its own");
            }
        }
    }
    Ok(())
}

/// The error is the key at fault, and the problem with its fix.
type Checked = Result<(), (String, String)>;

macro_rules! require {
    ($condition:expr, $key:expr, $($problem:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(($key.to_string(), format!($($problem)+)));
        }
    };
}

pub(super) fn check_route(route: &Route) -> Checked {
    require!(
        (1..=MAX_CONCURRENCY).contains(&route.concurrency),
        "concurrency",
        "write a number from 1 to {MAX_CONCURRENCY}"
    );
    require!(
        route.rate_limit.is_none_or(|rate| rate > 0.0),
        "rate_limit",
        "write more than 0, or remove it for no limit"
    );
    require!(
        route.owner.as_ref().is_none_or(|owner| owner.len() <= MAX_NAME_BYTES),
        "owner",
        "write at most {MAX_NAME_BYTES} bytes"
    );
    require!(
        route.retry.backoff <= route.retry.max_backoff,
        "retry.backoff",
        "it is longer than `max_backoff`; raise that too"
    );
    require!(route.delays().len() <= MAX_RETRY_TOPICS, "retry.delays", "write at most {MAX_RETRY_TOPICS}");
    require!(
        route.delays().iter().all(|delay| *delay > 0),
        "retry.delays",
        "write delays of 1ms or more, or [] for none"
    );
    require!(route.breaker.failures > 0, "breaker.failures", "write 1 or more");
    require!(route.breaker.probe.millis() > 0, "breaker.probe", "write 1ms or more");
    if let Some(flood) = route.flood {
        require!(flood.window <= MAX_FLOOD_WINDOW, "flood.window", "write at most {MAX_FLOOD_WINDOW}");
        require!(flood.max < flood.window, "flood.max", "it could never be passed; write less than `window`");
    }
    for name in route.outputs.keys() {
        let is_free = FinalAction::from(name.clone()).output().is_some();
        require!(is_free, format!("outputs.{name}"), "`{name}` is a word of `then`; give the output another name");
    }
    for (class, rule) in &route.on {
        let key = |name| format!("on.{}.{name}", class.name());
        require!(rule.attempts != Some(0), key("attempts"), "write 1 or more");
        if let Some(output) = rule.then.as_ref().and_then(FinalAction::output) {
            let mut known = vec!["dead-letter", "quarantine", "skip", "hold"];
            known.extend(route.outputs.keys().map(String::as_str));
            require!(
                known.contains(&output),
                key("then"),
                "`{output}` is not among the route's `outputs`; {}",
                suggest(output, &known)
            );
        }
    }
    for (role, plugin) in route.plugins() {
        check_plugin(route, plugin).map_err(|(key, problem)| (format!("{}.{key}", role.name()), problem))?;
    }
    check_topics(route)
}

fn check_plugin(route: &Route, plugin: &PluginConfig) -> Checked {
    let timeouts = Duration::from_millis(1)..=Duration::from_secs(3600);
    require!(timeouts.contains(&plugin.timeout.0), "timeout", "write a time from 1ms to 1h");

    require!(
        plugin.http_key.is_none() || plugin.http_cert.is_some(),
        "http_key",
        "it needs its certificate; add `http_cert`"
    );
    if let Some(oauth) = &plugin.oauth {
        check_credentials(oauth)?;
        require!(
            oauth.origin.as_ref().is_some_and(|origin| plugin.allow_http.contains(origin)),
            "oauth.origin",
            "the token goes to one origin only; name one of those in `allow_http`"
        );
    }

    // The built-in plugins cannot see their grants, and would find out one record at a time.
    let settings = &plugin.settings;
    let urls =
        [("url", settings.get("url")), ("tombstone.url", settings.get("tombstone").and_then(|it| it.get("url")))];
    for (key, url) in urls.into_iter().filter(|_| plugin.builtin() == Some("http")) {
        let Some(url) = url.and_then(Value::as_str) else { continue };
        let Some(origin) = HttpOrigin::of_template(url) else {
            let fix = "write a URL like http://host:port/path/{key}, with no placeholder in its host, and with \
                       credentials in `headers` or `oauth`";
            return Err((format!("settings.{key}"), fix.into()));
        };
        require!(
            plugin.allow_http.contains(&origin),
            "allow_http",
            r#"the plugin may not reach its `{key}`; add allow_http = ["{}"]"#,
            origin.as_str()
        );
    }
    let named: Vec<_> = match plugin.builtin() {
        Some("json" | "http") => settings
            .get("output")
            .and_then(Value::as_str)
            .into_iter()
            .chain(plugin.in_rows("routes", "output"))
            .collect(),
        _ => plugin.rule_outputs().collect(),
    };
    for output in named {
        require!(
            route.outputs.contains_key(output),
            "settings",
            r#"there is no output `{output}`; add {output} = "TOPIC" under [routes.{}.outputs]"#,
            route.name
        );
    }
    Ok(())
}

pub(super) fn check_credentials(oauth: &OAuth) -> Checked {
    require!(
        oauth.token_origin().is_some(),
        "oauth.token_url",
        "write a URL like https://host/path, with no credentials"
    );
    require!(
        oauth.client_secret.is_some() != oauth.client_secret_file.is_some(),
        "oauth",
        "it needs one secret; give `client_secret` or `client_secret_file`"
    );
    require!(oauth.client_secret.as_deref() != Some(""), "oauth.client_secret", "it is empty; write the secret");
    Ok(())
}

fn check_topics(route: &Route) -> Checked {
    require!(!route.topics.is_empty(), "topics", "name at least one topic");
    require!(
        (1..=MAX_NAME_BYTES).contains(&route.group().len()) && !route.group().contains(char::is_control),
        "group",
        "write a name of 1 to {MAX_NAME_BYTES} bytes, with no control character"
    );
    let retry_tiers = route.delays().len();
    require!(
        retry_tiers < 2 || route.retry.topic.contains("{n}"),
        "retry.topic",
        "each delay needs its own topic; add {{n}}"
    );

    let mut names: Vec<(String, String)> = route.topics.iter().map(|topic| ("topics".into(), topic.clone())).collect();
    for source in &route.topics {
        names.extend((1..=retry_tiers).map(|retry_tier| ("retry.topic".into(), route.retry_topic(source, retry_tier))));
        let parked = [route.dead_letter_topic(source), route.audit_topic(source), route.overflow_topic(source)];
        names.extend(parked.map(|topic| ("dead_letter.topic".into(), topic)));
        names.push(("dead_letter.quarantine".into(), route.quarantine_topic(source)));
    }
    let control = route.control_topic();
    let checkpoints = route.checkpoint_topic();
    names.extend(route.outputs.iter().map(|(name, topic)| (format!("outputs.{name}"), topic.to_string())));

    // A topic that the route reads may have no second use, or records would go round for ever.
    let is_read = |key: &str| key == "topics" || key == "retry.topic";
    let mut uses = BTreeMap::new();
    for (key, topic) in &names {
        require!(
            !topic.contains('{'),
            key,
            "`{topic}` has an unknown placeholder; templates know {{topic}}, {{group}} and, for retry topics, {{n}}"
        );
        require!(is_topic_name(topic), key, "`{topic}` is not a topic's name; {LEGAL_NAME}");
        require!(*topic != control, key, "`{topic}` is the route's control topic; name another topic");
        require!(*topic != checkpoints, key, "`{topic}` is the route's checkpoint topic; name another topic");
        if let Some(first) = uses.insert(topic, key) {
            let is_shared_retry_topic = first == key && key == "retry.topic";
            require!(
                is_shared_retry_topic || !(is_read(first) || is_read(key)),
                key,
                "the route already uses `{topic}` in `{first}`; name another topic"
            );
        }
    }
    Ok(())
}

const LEGAL_NAME: &str = "use at most 249 letters, digits, `.`, `_` and `-`";
