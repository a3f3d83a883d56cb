//! `nixie plugin new`.

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::templates::{self, Language};
use crate::cli::{Misconfigured, print};
use crate::record::Role;

#[derive(clap::Args)]
pub struct Options {
    /// The folder to make, which also names the plugin
    name: PathBuf,
    /// The language to write it in
    #[arg(long, ignore_case = true)]
    lang: Language,
    /// What it does for a route
    #[arg(long, default_value = "classifier", ignore_case = true)]
    kind: PluginKind,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PluginKind {
    Classifier,
    Processor,
    Both,
}

pub fn new(Options { name: folder, lang, kind }: &Options) -> Result<()> {
    let refuse = |problem: &str| Misconfigured(anyhow!("`{}` {problem}", folder.display()));
    let is_plain = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c))
    };
    let name = folder.file_name().and_then(|name| name.to_str()).filter(is_plain);
    let name = name.ok_or_else(|| refuse("is no package name; use a-z, 0-9, - and _, and begin with a letter"))?;
    if folder.exists() && !folder.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(refuse("exists already; choose another name").into());
    }
    let roles: &[_] = match kind {
        PluginKind::Classifier => &[Role::Classifier],
        PluginKind::Processor => &[Role::Processor],
        PluginKind::Both => &Role::ALL,
    };
    templates::files(*lang, name, roles).iter().try_for_each(|file| file.write(folder))?;

    let (prefix, suffix) = [("src/", "rs"), ("src/", "ts"), ("", "py")][*lang as usize];
    let steps = lang.test_commands().join("\n  ");
    let sources = Vec::from_iter(roles.iter().map(|role| format!("{prefix}{}.{suffix}", role.name()))).join(" and ");
    print(format_args!(
        "Made {}. Your code goes into {sources}. In that folder:\n\n  {steps}\n  nixie plugin build\n  \
         nixie plugin try {name}.wasm cases.jsonl --expect expected.jsonl",
        folder.display()
    ))
}
