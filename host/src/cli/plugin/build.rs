//! `nixie plugin build`. The tools' own output goes to stderr.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use serde_json::{Value, json};

use super::templates::{self, Language};
use crate::cli::{Misconfigured, print, print_json};
use crate::plugin::{ComponentSource, Inspection};
use crate::registry::Registry;

const RUST_TARGETS: [&str; 2] = ["wasm32-unknown-unknown", "wasm32-wasip2"];
/// Rust's standard library has this text only in a module that asks it for the time, on a target with no clock.
const NO_CLOCK: &str = "time not implemented on this platform";
/// The checks of a Python project begin each finding so.
const PYTHON_PROBLEM: &str = "nixie-build: ";
const GET_RUST: &str = "install Rust 1.95 or later, from rustup.rs";
const GET_NODE: &str = "install Node.js 20 or later";
const GET_NPM_PACKAGES: &str = "run `npm install` in the project";
const GET_PYTHON_PACKAGES: &str =
    "run `python3 -m venv .venv && .venv/bin/pip install -r requirements.txt` in the project";

#[derive(clap::Args)]
pub struct Options {
    /// The project's folder
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Where to put the component; the default is NAME.wasm in the project, named after its folder
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// For a Rust project: the target to compile for [default: wasm32-unknown-unknown]
    #[arg(long, value_parser = RUST_TARGETS)]
    target: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn build(Options { folder, out, target, json }: &Options) -> Result<()> {
    let language = Language::of_project(folder)?;
    if target.is_some() && language != Language::Rust {
        return Err(Misconfigured(anyhow!("--target is only for a Rust project; leave it out")).into());
    }
    let project = folder.canonicalize()?;
    let usual = || folder.join(format!("{}.wasm", project.file_name().unwrap_or_default().display()));
    let out = out.clone().unwrap_or_else(usual);

    // The component is renamed into place, since a running nixie may be watching the file.
    let unwritable = || format!("cannot write {}", out.display());
    let beside = std::path::absolute(&out)?.parent().with_context(unwritable)?.to_owned();
    let scratch = tempfile::Builder::new().prefix(".nixie-build").tempdir_in(beside).with_context(unwritable)?;
    let built = scratch.path().join("plugin.wasm");
    templates::build_files(language).iter().try_for_each(|file| file.write(scratch.path()))?;
    match language {
        Language::Rust => rust(&project, &built, target.as_deref().unwrap_or(RUST_TARGETS[0])),
        Language::Ts => typescript(&project, &built, scratch.path()),
        Language::Python => python(&project, &built, scratch.path()),
    }?;
    let bytes = std::fs::read(&built).context("the tool made no component; see its output above")?;
    let source = ComponentSource { name: out.display().to_string(), bytes: bytes.into() };
    let Inspection { size, digest, problem, .. } = Inspection::of(&*super::runtime(Registry::default())?, &source)?;
    if let Some(problem) = problem {
        bail!("nixie could not run this component: {problem}");
    }
    std::fs::rename(&built, &out).with_context(unwritable)?;

    if *json {
        return print_json(&json!({ "file": out.to_string_lossy(), "size": size, "digest": digest }));
    }
    print(format_args!("Built {}: {}, {digest}", out.display(), ByteSize(size as u64)))
}

fn rust(project: &Path, out: &Path, target: &str) -> Result<()> {
    let rustc = std::env::var_os("RUSTC").unwrap_or("rustc".into());
    let libraries = output_of(tool(project, rustc).args(["--print", "target-libdir", "--target", target]), GET_RUST)?;
    ensure!(
        Path::new(libraries.trim()).is_dir(),
        "Rust's Wasm target is not installed; run `rustup target add {target}`, or set RUSTC to a compiler that has it"
    );
    let arguments = ["build", "--release", "--target", target, "--message-format=json-render-diagnostics"];
    let messages = output_of(tool(project, "cargo").args(arguments), GET_RUST)?;
    let module_in = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        let mut files = message["filenames"].as_array()?.iter().filter_map(Value::as_str);
        files.find(|file| file.ends_with(".wasm")).map(String::from)
    };
    let module = messages.lines().rev().find_map(module_in);
    let module = module.context(r#"cargo made no module; set crate-type = ["cdylib"] under [lib] in Cargo.toml"#)?;
    let module = std::fs::read(module)?;
    // For this target the linker has made a component already.
    if target == RUST_TARGETS[1] {
        return Ok(std::fs::write(out, module)?);
    }
    ensure!(
        !module.windows(NO_CLOCK.len()).any(|bytes| bytes == NO_CLOCK.as_bytes()),
        "the plugin or one of its crates calls `SystemTime::now` or `Instant::now`, which panic on {target}; \
         call `nixie_sdk::now`, or build with --target {}",
        RUST_TARGETS[1]
    );
    let component = wit_component::ComponentEncoder::default()
        .module(&module)
        .and_then(|encoder| encoder.validate(true).encode())
        .map_err(|error| anyhow!("{error:#}; leave out crates that need JavaScript or an operating system"))?;
    Ok(std::fs::write(out, component)?)
}

fn typescript(project: &Path, out: &Path, scratch: &Path) -> Result<()> {
    output_of(tool(project, "node").arg("--version"), GET_NODE)?;
    let installed = |name| tool(project, project.join("node_modules/.bin").join(name));
    // jco strips the types, and does not check them.
    run(installed("tsc").arg("--noEmit"), GET_NPM_PACKAGES)?;
    let config = scratch.join("bundle.mjs");
    // jco adds to the WIT whatever a Node.js module would need, and that must not stay in the project.
    run(tool(project, "cp").args(["-RL", "wit"]).arg(scratch), "install coreutils")?;
    let mut jco = installed("jco");
    jco.args(["componentize", "src/index.ts", "--wit"]).arg(scratch.join("wit"));
    jco.arg("--bundle-config").arg(config).arg("--out").arg(out);
    run(&mut jco, GET_NPM_PACKAGES)
}

fn python(project: &Path, out: &Path, scratch: &Path) -> Result<()> {
    let mut command = tool(project, "componentize-py");
    let venv = project.join(".venv");
    if venv.is_dir() {
        command = tool(project, venv.join("bin/componentize-py"));
        command.env("VIRTUAL_ENV", venv);
    }
    command.args(["-d", "wit", "-w", "local:plugin/plugin", "componentize", "-p", ".", "-p"]).arg(scratch);
    // The tool wraps the findings in a long report of its own, which is of use only if there are none.
    let report = scratch.join("report.txt");
    let ran = run(command.args(["nixie_main", "-o"]).arg(out).stderr(File::create(&report)?), GET_PYTHON_PACKAGES);
    let report = String::from_utf8_lossy(&std::fs::read(report)?).into_owned();
    let problems = Vec::from_iter(report.lines().filter_map(|line| Some(line.split_once(PYTHON_PROBLEM)?.1)));
    ensure!(problems.is_empty(), "the plugin would not run in the sandbox\n  {}", problems.join("\n  "));
    std::io::stderr().write_all(report.as_bytes())?;
    ran
}

fn tool(project: &Path, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(project).stdin(Stdio::null()).stderr(Stdio::inherit());
    command
}

fn run(command: &mut Command, how_to_install: &str) -> Result<()> {
    output_of(command.stdout(std::io::stderr()), how_to_install).map(drop)
}

fn output_of(command: &mut Command, how_to_install: &str) -> Result<String> {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
    match command.output() {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Ok(output) => bail!("`{name}` failed ({}); fix what it reports above", output.status),
        Err(error) if error.kind() == ErrorKind::NotFound => bail!("`{name}` is not installed; {how_to_install}"),
        Err(error) => bail!("cannot run `{name}`: {error}; {how_to_install}"),
    }
}
