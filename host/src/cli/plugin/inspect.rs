//! `nixie plugin inspect`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use bytesize::ByteSize;

use crate::cli::{Misconfigured, print, print_json, table};
use crate::plugin::{ComponentSource, Inspection};
use crate::registry::Registry;

#[derive(clap::Args)]
pub struct Options {
    /// A .wasm component, or builtin:NAME
    file: String,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn inspect(Options { file, json }: &Options) -> Result<ExitCode> {
    let runtime = super::runtime(Registry::default())?;
    let found = ComponentSource::read(file).and_then(|source| Inspection::of(&runtime, &source));
    let found = found.with_context(|| file.clone()).map_err(Misconfigured)?;
    if *json {
        print_json(&found)?;
    } else {
        print(table(["name", &found.name], rows(&found).map(|(name, value)| [name.into(), value])))?;
    }
    Ok(if found.problem.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn rows(found: &Inspection) -> impl Iterator<Item = (&'static str, String)> {
    let grant = |grant: &&str| match *grant {
        "allow_http" => "`allow_http`, for each origin that it calls",
        _ => "`outputs`, for each output that it sends to",
    };
    let grants = Vec::from_iter(found.grants.iter().map(grant)).join("\n");
    let rows = [
        ("digest", found.digest.clone()),
        ("size", ByteSize(found.size as u64).to_string()),
        ("roles", Vec::from_iter(found.roles.iter().map(|role| role.name())).join(", ")),
        ("takes settings", if found.takes_settings { "yes" } else { "no" }.into()),
        ("needs", if grants.is_empty() { "no grant".into() } else { grants }),
        ("imports, but never gets", found.never_granted.join(", ")),
        ("exports", found.exports.join("\n")),
        ("imports", found.imports.join("\n")),
        ("cannot run", found.problem.clone().unwrap_or_default()),
    ];
    rows.into_iter().filter(|(_, value)| !value.is_empty())
}
