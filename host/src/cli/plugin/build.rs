//! `nixie plugin build`. The tools' own output goes to stderr.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use serde_json::{Value, json};

use crate::cli::{Misconfigured, print, print_json};
use crate::record::sha256;

const RUST_TARGET: &str = "wasm32-unknown-unknown";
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
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// A recipe takes the project's folder, and the file to write.
type Recipe = fn(&Path, &Path) -> Result<()>;

const RECIPES: [(&str, Recipe); 3] = [("Cargo.toml", rust), ("package.json", typescript), ("app.py", python)];

pub fn build(Options { folder, out, json }: &Options) -> Result<()> {
    let (_, recipe) = RECIPES.iter().find(|(marker, _)| folder.join(marker).is_file()).ok_or_else(|| {
        let fix = "name a folder that `nixie plugin new` has made";
        Misconfigured(anyhow!("`{}` has no Cargo.toml, package.json or app.py; {fix}", folder.display()))
    })?;
    let project = folder.canonicalize()?;
    let usual = || folder.join(format!("{}.wasm", project.file_name().unwrap_or_default().display()));
    let out = out.clone().unwrap_or_else(usual);

    // The component is renamed into place, since a running nixie may be watching the file.
    let unwritable = || format!("cannot write {}", out.display());
    let beside = std::path::absolute(&out)?.parent().with_context(unwritable)?.to_owned();
    let scratch = tempfile::Builder::new().prefix(".nixie-build").tempdir_in(beside).with_context(unwritable)?;
    let built = scratch.path().join("plugin.wasm");
    recipe(&project, &built)?;
    let bytes = std::fs::read(&built).context("the tool made no component; see its output above")?;
    std::fs::rename(&built, &out).with_context(unwritable)?;

    let digest = format!("sha256:{}", sha256(&bytes));
    if *json {
        return print_json(&json!({ "file": out.to_string_lossy(), "size": bytes.len(), "digest": digest }));
    }
    print(format_args!("Built {}: {}, {digest}", out.display(), ByteSize(bytes.len() as u64)))
}

fn rust(project: &Path, out: &Path) -> Result<()> {
    let rustc = std::env::var_os("RUSTC").unwrap_or("rustc".into());
    let libraries =
        output_of(tool(project, rustc).args(["--print", "target-libdir", "--target", RUST_TARGET]), GET_RUST)?;
    ensure!(
        Path::new(libraries.trim()).is_dir(),
        "Rust's Wasm target is not installed; run `rustup target add {RUST_TARGET}`, or set RUSTC to a compiler that has it"
    );
    let arguments = ["build", "--release", "--target", RUST_TARGET, "--message-format=json-render-diagnostics"];
    let messages = output_of(tool(project, "cargo").args(arguments), GET_RUST)?;
    let module_in = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        let mut files = message["filenames"].as_array()?.iter().filter_map(Value::as_str);
        files.find(|file| file.ends_with(".wasm")).map(String::from)
    };
    let module = messages.lines().rev().find_map(module_in);
    let module = module.context(r#"cargo made no module; set crate-type = ["cdylib"] under [lib] in Cargo.toml"#)?;
    let component = wit_component::ComponentEncoder::default()
        .module(&std::fs::read(module)?)
        .and_then(|encoder| encoder.validate(true).encode())
        .map_err(|error| anyhow!("{error:#}; leave out crates that need JavaScript or an operating system"))?;
    Ok(std::fs::write(out, component)?)
}

fn typescript(project: &Path, out: &Path) -> Result<()> {
    output_of(tool(project, "node").arg("--version"), GET_NODE)?;
    let installed = |name| tool(project, project.join("node_modules/.bin").join(name));
    // jco strips the types, and does not check them.
    run(installed("tsc").arg("--noEmit"), GET_NPM_PACKAGES)?;
    // The bundler would warn that it cannot find what nixie provides.
    let config = out.with_file_name("bundle.mjs");
    std::fs::write(&config, "export default { external: [/^nixie:/] };")?;
    let mut jco = installed("jco");
    jco.args(["componentize", "src/index.ts", "--wit", "wit", "--bundle-config"]).arg(config).arg("--out").arg(out);
    run(&mut jco, GET_NPM_PACKAGES)
}

fn python(project: &Path, out: &Path) -> Result<()> {
    let mut command = tool(project, "componentize-py");
    let venv = project.join(".venv");
    if venv.is_dir() {
        command = tool(project, venv.join("bin/componentize-py"));
        command.env("VIRTUAL_ENV", venv);
    }
    run(
        command.args(["-d", "wit", "-w", "local:plugin/plugin", "componentize", "app", "-o"]).arg(out),
        GET_PYTHON_PACKAGES,
    )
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
