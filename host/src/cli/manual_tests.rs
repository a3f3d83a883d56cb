//! The examples in the manual and in `--help`, against the real parsers.

use std::fs;
use std::path::{Path, PathBuf};

use figment::Figment;
use figment::providers::{Format, Toml};
use serde_json::{Value, json};

use super::help;
use crate::config::Config;
use crate::kafka::Settings;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension() == Some("md".as_ref())).chain([root().join("README.md")]);
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// Each `nixie` command in lines of shell.
fn commands(script: &str) -> Vec<Vec<String>> {
    let script = script.replace("\\\n", " ");
    let words = |line: &str| shlex::split(line).unwrap_or_default();
    let lines = Vec::from_iter(script.lines().filter(|line| line.contains("nixie ")).map(words));
    let commands = lines.iter().flat_map(|line| line.split(|word| ["|", "&&", ">", "<", "$"].contains(&word.as_str())));
    commands.filter(|words| words.first().is_some_and(|first| first == "nixie")).map(Vec::from).collect()
}

#[track_caller]
fn assert_parses(words: &[String]) {
    if let Err(error) = help::command().try_get_matches_from(words) {
        panic!("{}: {error}", words.join(" "));
    }
}

#[test]
fn every_command_has_an_example_that_parses() {
    let mut pending = vec![help::command()];
    while let Some(command) = pending.pop() {
        let examples = commands(&command.get_after_help().map(ToString::to_string).unwrap_or_default());
        assert!(!examples.is_empty(), "`{}` has no example", command.get_name());
        examples.iter().for_each(|words| assert_parses(words));
        pending.extend(command.get_subcommands().cloned());
    }
}

#[test]
fn every_command_line_in_the_manual_parses() {
    let scripts = |(_, page): (_, String)| String::from_iter(blocks(&page, "sh").chain(blocks(&page, "console")));
    let all = commands(&String::from_iter(pages().into_iter().map(scripts)));
    assert!(all.len() > 30, "{all:?}");
    all.iter().for_each(|words| assert_parses(words));
}

#[test]
fn every_command_and_flag_that_a_sentence_names_exists() {
    let mut nixie = help::command();
    nixie.build();
    for (path, page) in pages() {
        let prose = prose(&page);
        for span in prose.split('`').skip(1).step_by(2).filter_map(|span| span.strip_prefix("nixie ")) {
            let mut command = &nixie;
            for word in span.split_whitespace() {
                let missing = || panic!("{}: `nixie {span}` has `{word}`", path.display());
                if let Some(flag) = word.strip_prefix("--").and_then(|flag| flag.split('=').next()) {
                    command.get_arguments().find(|it| it.get_long() == Some(flag)).map_or_else(missing, drop);
                } else if command.has_subcommands() {
                    command.find_subcommand(word).map_or_else(missing, |inner| command = inner);
                }
            }
        }
    }
}

#[test]
fn every_config_in_the_manual_loads_and_fits_the_schema() {
    let mut compiler = boon::Compiler::new();
    let mut schemas = boon::Schemas::new();
    compiler.add_resource("urn:config", Config::schema().to_value()).unwrap();
    let schema = compiler.compile("urn:config", &mut schemas).unwrap();
    let mut texts = Vec::from_iter(pages().iter().flat_map(|(_, page)| blocks(page, "toml")).map(String::from));
    texts.push(fs::read_to_string(root().join("deploy/kubernetes/nixie.toml")).unwrap());
    assert!(texts.len() > 5);
    for text in texts {
        let mut tree = completed(Figment::from(Toml::string(&text)).extract().expect(&text));
        let names = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let secrets = names.map(|name| (name.into(), format!("{name}-0123456789abcdef"))).collect();
        // JSON is YAML.
        let config = Config::parse(&tree.to_string(), Path::new("nixie.yaml"), &secrets).expect(&text);
        Settings::new(&config.kafka).expect(&text);
        schemas.validate(&tree, schema).unwrap_or_else(|error| panic!("{text}: {error}"));
        tree["kafka"]["borkers"] = "a:1".into();
        assert!(schemas.validate(&tree, schema).is_err());
    }
}

/// An excerpt, with the keys that every config needs.
fn completed(excerpt: Value) -> Value {
    let mut needed = json!({ "kafka": { "brokers": "a:1" } });
    let names = excerpt["routes"].as_object().map_or(vec!["a"], |routes| routes.keys().map(String::as_str).collect());
    for name in names {
        needed["routes"][name] = json!({ "topics": ["t"], "processor": { "plugin": "builtin:json" } });
    }
    let serialized = figment::providers::Serialized::defaults;
    Figment::from(serialized(needed)).merge(serialized(excerpt)).extract().unwrap()
}

#[test]
fn every_link_in_the_manual_leads_to_a_file_and_its_heading() {
    let anchor = |heading: &str| {
        let kept =
            heading.trim_start_matches('#').trim().chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
        String::from_iter(kept).to_lowercase().replace(' ', "-")
    };
    for (path, page) in pages() {
        let prose = prose(&page);
        let targets = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, heading) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || {
                let page = self::prose(&fs::read_to_string(&file).unwrap());
                page.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(file.exists() && (heading.is_empty() || has_heading()), "{}: {target}", path.display());
        }
    }
}
