//! figment's errors, in the user's words.

use anyhow::anyhow;
use figment::error::{Error, Kind};

pub fn syntax(error: Error) -> anyhow::Error {
    // Without the quoted line, which may hold a secret.
    let text = error.kind.to_string();
    let is_quote = |line: &&str| line.trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ').starts_with('|');
    anyhow!("{}; correct the file's syntax", text.lines().filter(|line| !is_quote(line)).collect::<Vec<_>>().join(": "))
}

pub fn bad_key(error: Error) -> anyhow::Error {
    let key = error.path.join(".");
    match &error.kind {
        Kind::UnknownField(name, known) => anyhow!("unknown key `{key}`; {}", suggest(name, known)),
        Kind::UnknownVariant(name, known) => anyhow!("`{key}`: `{name}` is not known; {}", suggest(name, known)),
        Kind::MissingField(name) => {
            let key = error.path.iter().map(String::as_str).chain([&**name]).collect::<Vec<_>>().join(".");
            anyhow!("`{key}` is missing; add {}", example(name))
        }
        Kind::InvalidType(_, wanted) | Kind::InvalidValue(_, wanted) => {
            anyhow!("`{key}` has the wrong kind of value; write {}", plainly(wanted))
        }
        other => anyhow!("`{key}`: {other}"),
    }
}

pub fn suggest(wrong: &str, known: &[&str]) -> String {
    let likeness = |name: &&&str| strsim::jaro(&wrong.to_lowercase(), name);
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|name| likeness(name) > 0.8) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("use one of {}", known.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")),
    }
}

fn example(key: &str) -> &'static str {
    match key {
        "routes" => "a [routes.NAME] table with `topics` and `processor.plugin`",
        "topics" => r#"the topics to read, like topics = ["orders"]"#,
        "processor" | "plugin" => r#"a plugin, like plugin = "builtin:json" or the path of a .wasm component"#,
        _ => "it",
    }
}

fn plainly(wanted: &str) -> &str {
    match wanted {
        "usize" | "u32" => "a whole number that is not negative",
        "f64" => "a number",
        "a sequence" => r#"a list, like ["a", "b"]"#,
        "a boolean" => "true or false",
        _ if wanted.starts_with("enum") => "a string",
        _ if wanted.starts_with("struct") || wanted == "a map" => "a table",
        _ => wanted,
    }
}
