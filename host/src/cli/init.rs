//! `nixie init`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::dlt::topic_name;
use super::{Misconfigured, print};
use crate::config::{Config, HttpOrigin};

const STARTER: &str = include_str!("starter.toml");

#[derive(clap::Args)]
pub struct Options {
    /// The cluster
    #[arg(long, value_name = "HOST:PORT", default_value = "localhost:9092", value_parser = brokers)]
    brokers: String,
    /// The topic to read
    #[arg(long, default_value = "orders", value_parser = topic_name)]
    topic: String,
    /// Post each record to this service; without it, records are only checked to be JSON
    #[arg(long)]
    url: Option<String>,
}

pub fn init(path: &Path, options: &Options) -> Result<()> {
    let text = starter(path, options).map_err(Misconfigured)?;
    let name = path.display();
    let mut file = File::create_new(path).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => Misconfigured(anyhow!("{name} exists; name another file with --config")),
        _ => Misconfigured(anyhow!("cannot write {name}: {error}; name another file with --config")),
    })?;
    file.write_all(text.as_bytes()).with_context(|| format!("cannot write {name}"))?;
    print(format_args!("Wrote {name}. `nixie check` tests it, and `nixie run --embedded` runs it with no Kafka."))
}

fn starter(path: &Path, Options { brokers, topic, url }: &Options) -> Result<String> {
    ensure!(!Config::is_yaml(path), "the starter is TOML; name a .toml file with --config");
    let processor = match url {
        None => r#"plugin = "builtin:json""#.into(),
        // clap does not parse the URL, since its error would repeat credentials.
        Some(url) => {
            let origin = url.parse().ok().as_ref().and_then(HttpOrigin::of);
            let origin = origin.context("--url: write one like http://host:port/path, with no credentials")?;
            let url = url.replace("${", "$${");
            let origin = origin.as_str();
            format!("plugin = \"builtin:http\"\nsettings.url = {url:?}\nallow_http = [{origin:?}]")
        }
    };
    // It names the group too, so it must not be that of a consumer which reads the topic already.
    let route = format!("nixie-{}", topic.replace('.', "-"));
    let parts = [("{brokers}", &**brokers), ("{topic}", topic), ("{route}", &route), ("<topic>", "{topic}")];
    let text = parts.into_iter().fold(STARTER.to_owned(), |text, (mark, part)| text.replace(mark, part));
    Ok(text.replace("{processor}", &processor))
}

fn brokers(text: &str) -> Result<String, &'static str> {
    let is_list = !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || ".-_:,[]".contains(it));
    is_list.then(|| text.into()).ok_or("write HOST:PORT, or several with commas between them")
}

#[test]
fn the_starter_is_a_config_also_with_every_setting_switched_on() {
    let path = Path::new("nixie.toml");
    let url = Some("https://a.example/x?y=${z}".into());
    let text = starter(path, &Options { brokers: "a:1,b:2".into(), topic: "a.b".into(), url }).unwrap();
    let setting = |line: &str| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line).to_owned();
    let switched_on = Vec::from_iter(text.lines().map(setting)).join("\n");
    let secrets = ["KAFKA_PASSWORD", "ON_CALL_TOKEN"].map(|name| (name.into(), "0123456789abcdef".into())).into();
    let [plain, full] = [text, switched_on].map(|text| Config::parse(&text, path, &secrets).unwrap());
    assert_eq!((plain.admin.operators.len(), full.admin.operators.len()), (0, 1));
    let [plain, full] = [&plain, &full].map(|config| &config.routes["nixie-a-b"]);
    assert_eq!(plain.processor.settings["url"], "https://a.example/x?y=${z}");
    let defaults = |route: &crate::config::Route| {
        let policy = route.policy();
        let limits = (policy.concurrency, policy.give_up_after, route.processor.timeout, route.dead_letter.retention);
        (route.group().to_owned(), route.dead_letter_topic("a.b"), route.retry.backoff, policy.delays, limits)
    };
    assert_eq!(defaults(plain), defaults(full));
}
