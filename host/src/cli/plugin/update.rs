//! `nixie plugin update`: replaces a project's copy of the SDK, and keeps what it replaces.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use super::templates::{self, Language, ProjectFile, TemplatePart};
use crate::cli::output::counted;
use crate::cli::{Misconfigured, print};
use crate::record::Role;

const BACKUP_FOLDER: &str = ".nixie-backup";
/// Every version of each language's SDK has this file.
const SDK_MARKERS: [&str; 3] = ["nixie-sdk/Cargo.toml", "src/nixie.ts", "nixie_glue.py"];
/// Earlier versions wrote this file and this line of `app.py`, so they are not the author's.
const RETIRED_PYTHON_FILE: &str = "nixie.py";
const RETIRED_PYTHON_LINE: &str = "Processor = nixie_glue.processing(processor.process)";

#[derive(clap::Args)]
pub struct Options {
    /// The project's folder
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Also replace an entry file that you have edited: src/index.ts, app.py or wit/world.wit
    #[arg(long)]
    force: bool,
}

pub fn update(Options { folder, force }: &Options) -> Result<()> {
    let language = Language::of_project(folder)?;
    let marker = SDK_MARKERS[language as usize];
    if !folder.join(marker).is_file() {
        let fix = "name a folder that `nixie plugin new` has made";
        return Err(Misconfigured(anyhow!("`{}` has no copy of the SDK in {marker}; {fix}", folder.display())).into());
    }
    // A Rust project's entry is the author's, since a macro of the SDK writes its exports.
    let is_entry = |file: &ProjectFile| file.part == TemplatePart::ByLine && language != Language::Rust;
    let mut files = templates::files(language, "", &roles(folder, language)?);
    files.retain(|file| file.part == TemplatePart::Sdk || is_entry(file));
    files.retain(|file| !read(folder, file.path).is_ok_and(|old| old.lines().eq(file.text.lines())));
    if !force {
        files.iter().filter(|file| is_entry(file)).try_for_each(|entry| require_unedited(folder, entry))?;
    }

    let retired = (language == Language::Python).then_some(RETIRED_PYTHON_FILE);
    let replaced = files.iter().map(|file| file.path).chain(retired);
    let replaced = Vec::from_iter(replaced.filter(|path| folder.join(path).exists()));
    if files.is_empty() && replaced.is_empty() {
        return print("The SDK is up to date.");
    }
    let backup = back_up(folder, &replaced).with_context(|| format!("cannot copy the old files to {BACKUP_FOLDER}"))?;
    files.iter().try_for_each(|file| file.write(folder))?;
    if let Some(path) = retired.filter(|path| replaced.contains(path)) {
        fs::remove_file(folder.join(path)).with_context(|| format!("cannot remove {path}"))?;
    }
    print(format_args!(
        "Updated {} of the SDK. The old ones are in {}. Run the project's tests, and build it again.",
        counted(files.len(), "file"),
        backup.display()
    ))
}

fn roles(folder: &Path, language: Language) -> Result<Vec<Role>> {
    if language == Language::Rust {
        return Ok(Role::ALL.into());
    }
    let world = read(folder, "wit/world.wit").context("cannot read wit/world.wit")?;
    let is_exported = |role: &Role| {
        let export = format!("export nixie:plugin/{}@", role.name());
        world.lines().any(|line| line.trim_start().starts_with(&export))
    };
    let roles = Vec::from_iter(Role::ALL.into_iter().filter(is_exported));
    let fix = "copy that file from a new project of the same kind";
    let no_role = || Misconfigured(anyhow!("wit/world.wit exports no processor and no classifier by name; {fix}"));
    if roles.is_empty() { Err(no_role().into()) } else { Ok(roles) }
}

fn require_unedited(folder: &Path, entry: &ProjectFile) -> Result<()> {
    let old = read(folder, entry.path).with_context(|| format!("cannot read {}", entry.path))?;
    let is_ours =
        |line: &str| ["", RETIRED_PYTHON_LINE].into_iter().chain(entry.text.lines()).any(|it| it.trim() == line);
    let Some(index) = old.lines().position(|line| !is_ours(line.trim())) else { return Ok(()) };
    let fix = "add --force to replace the file, and then make your change again";
    Err(Misconfigured(anyhow!("nothing is updated, since line {} of {} is your own; {fix}", index + 1, entry.path))
        .into())
}

fn read(folder: &Path, path: &str) -> std::io::Result<String> {
    Ok(fs::read_to_string(folder.join(path))?.trim_start_matches('\u{feff}').into())
}

/// Returns the new folder that has the copies.
fn back_up(folder: &Path, paths: &[&str]) -> std::io::Result<PathBuf> {
    let all = folder.join(BACKUP_FOLDER);
    fs::create_dir_all(&all)?;
    fs::write(all.join(".gitignore"), "*\n")?;
    let day = jiff::Timestamp::now().strftime("%Y-%m-%d-").to_string();
    let backup = tempfile::Builder::new().prefix(&day).tempdir_in(&all)?.keep();
    for path in paths {
        let copy = backup.join(path);
        fs::create_dir_all(copy.parent().unwrap_or(&backup))?;
        fs::copy(folder.join(path), copy)?;
    }
    Ok(all.join(backup.file_name().unwrap_or_default()))
}
