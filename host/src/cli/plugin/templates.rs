//! The files of a new project. They are the examples under `plugins/`, so the tests build what users get.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};

use crate::cli::Misconfigured;
use crate::record::Role;

/// The WIT files have the version of WASI that jco needs. componentize-py refuses a part of one above its own.
const WASI_VERSIONS: [&str; 2] = ["@0.2.10", "@0.2.0"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "typescript")]
    Ts,
    Python,
}

impl Language {
    pub fn of_project(folder: &Path) -> Result<Self, Misconfigured> {
        let markers = [("Cargo.toml", Self::Rust), ("package.json", Self::Ts), ("app.py", Self::Python)];
        let found = markers.into_iter().find(|(marker, _)| folder.join(marker).is_file());
        found.map(|(_, language)| language).ok_or_else(|| {
            let fix = "name a folder that `nixie plugin new` has made";
            Misconfigured(anyhow!("`{}` has no Cargo.toml, package.json or app.py; {fix}", folder.display()))
        })
    }

    /// These commands install a project's tools and run its tests.
    pub fn test_commands(self) -> &'static [&'static str] {
        match self {
            Self::Rust => &["cargo test"],
            Self::Ts => &["npm install", "npm test"],
            Self::Python => {
                &["python3 -m venv .venv && .venv/bin/pip install -r requirements.txt", ".venv/bin/python -m unittest"]
            }
        }
    }
}

/// What a template is to a project.
#[derive(Clone, Copy, PartialEq)]
pub enum TemplatePart {
    Whole,
    /// The whole file, with the project's name in place of `example`.
    Named,
    /// The file, if the project has this role.
    For(Role),
    /// The file without the lines that mention a role which the project lacks.
    ByLine,
    /// A file of the SDK, which `plugin update` replaces.
    Sdk,
}

pub struct ProjectFile {
    pub path: &'static str,
    pub text: String,
    pub part: TemplatePart,
}

impl ProjectFile {
    pub fn write(&self, folder: &Path) -> Result<()> {
        let path = folder.join(self.path);
        let written = fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs::write(&path, &self.text));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}

macro_rules! templates {
    ($folder:literal: $($part:expr => $file:literal $(as $path:literal)?,)*) => {
        vec![$(ProjectFile {
            path: [$($path,)? $file][0],
            text: include_str!(concat!("../../../templates/", $folder, "/", $file)).into(),
            part: $part,
        }),*]
    };
}

pub fn files(language: Language, name: &str, roles: &[Role]) -> Vec<ProjectFile> {
    let lacked = Role::ALL.into_iter().filter(|role| !roles.contains(role));
    let stems = Vec::from_iter(lacked.map(|role| ["process", "classif"][role as usize]));
    let is_kept = |line: &&str| !stems.iter().any(|stem| line.to_lowercase().contains(stem));
    let mut files = Vec::<ProjectFile>::new();
    for mut file in own(language).into_iter().chain(shared()) {
        match file.part {
            TemplatePart::Whole | TemplatePart::Sdk => {}
            TemplatePart::Named => {
                let test = language.test_commands().join(" && ");
                file.text = file.text.replace(r#""example""#, &format!(r#""{name}""#));
                file.text = file.text.replace("example.wasm", &format!("{name}.wasm")).replace("TEST_COMMANDS", &test);
            }
            TemplatePart::For(role) if roles.contains(&role) => {}
            TemplatePart::For(_) => continue,
            TemplatePart::ByLine => file.text = file.text.split_inclusive('\n').filter(is_kept).collect(),
        }
        if language == Language::Python && file.path.ends_with(".wit") {
            file.text = file.text.replace(WASI_VERSIONS[0], WASI_VERSIONS[1]);
        }
        match files.iter_mut().find(|earlier| earlier.path == file.path) {
            Some(earlier) => earlier.text.push_str(&file.text),
            None => files.push(file),
        }
    }
    let built = ["/target", "/build\n/node_modules", "/.venv\n__pycache__"][language as usize];
    files.push(ProjectFile { path: ".gitignore", text: format!("{built}\n*.wasm\n"), part: TemplatePart::Whole });
    files
}

/// These files steer the language's tools during `plugin build`, and are no part of a project.
pub fn build_files(language: Language) -> Vec<ProjectFile> {
    use TemplatePart::Whole;
    match language {
        Language::Rust => Vec::new(),
        Language::Ts => templates! { "build": Whole => "bundle.mjs", },
        Language::Python => templates! { "build":
            Whole => "nixie_main.py",
            Whole => "nixie_checks.py",
            Whole => "nixie_modules.py",
        },
    }
}

fn own(language: Language) -> Vec<ProjectFile> {
    use {Role::*, TemplatePart::*};
    match language {
        Language::Rust => templates! { "rust":
            Named => "project.toml" as "Cargo.toml",
            ByLine => "src/lib.rs",
            For(Classifier) => "src/classifier.rs",
            For(Processor) => "src/processor.rs",
            Sdk => "sdk.toml" as "nixie-sdk/Cargo.toml",
            Sdk => "sdk/export.rs" as "nixie-sdk/src/export.rs",
            Sdk => "sdk/failure.rs" as "nixie-sdk/src/failure.rs",
            Sdk => "sdk/finite.rs" as "nixie-sdk/src/finite.rs",
            Sdk => "sdk/guest/convert.rs" as "nixie-sdk/src/guest/convert.rs",
            Sdk => "sdk/guest/http.rs" as "nixie-sdk/src/guest/http.rs",
            Sdk => "sdk/guest/mod.rs" as "nixie-sdk/src/guest/mod.rs",
            Sdk => "sdk/guest/record.rs" as "nixie-sdk/src/guest/record.rs",
            Sdk => "sdk/http/mod.rs" as "nixie-sdk/src/http/mod.rs",
            Sdk => "sdk/http/response.rs" as "nixie-sdk/src/http/response.rs",
            Sdk => "sdk/json.rs" as "nixie-sdk/src/json.rs",
            Sdk => "sdk/lib.rs" as "nixie-sdk/src/lib.rs",
            Sdk => "sdk/message.rs" as "nixie-sdk/src/message.rs",
            Sdk => "sdk/surrogates.rs" as "nixie-sdk/src/surrogates.rs",
            Sdk => "sdk/testing.rs" as "nixie-sdk/src/testing.rs",
            Sdk => "../../wit/plugin.wit" as "nixie-sdk/wit/plugin.wit",
        },
        Language::Ts => templates! { "ts":
            Named => "package.json",
            Whole => "tsconfig.json",
            ByLine => "src/index.ts",
            For(Classifier) => "src/classifier.ts",
            For(Classifier) => "src/classifier.test.ts",
            For(Processor) => "src/processor.ts",
            For(Processor) => "src/processor.test.ts",
            Sdk => "src/nixie.ts",
            Sdk => "src/nixie/exceptions.ts",
            Sdk => "src/nixie/failure.ts",
            Sdk => "src/nixie/glue.ts",
            Sdk => "src/nixie/http.ts",
            Sdk => "src/nixie/imports.d.ts",
            Sdk => "src/nixie/json.ts",
            Sdk => "src/nixie/message.ts",
            Sdk => "src/nixie/testing.ts",
            Sdk => "src/nixie/wasi-http.ts",
            Sdk => "wit/deps/wasi-http/http.wit",
            Sdk => "wit/deps/wasi-io/io.wit",
            ByLine => "wit/world.wit",
            Sdk => "wit/deps/nixie/plugin.wit",
        },
        Language::Python => templates! { "python":
            Whole => "requirements.txt",
            ByLine => "app.py",
            For(Classifier) => "classifier.py",
            For(Classifier) => "test_classifier.py",
            For(Processor) => "processor.py",
            For(Processor) => "test_processor.py",
            Sdk => "nixie/__init__.py",
            Sdk => "nixie/exceptions.py",
            Sdk => "nixie/failure.py",
            Sdk => "nixie/http.py",
            Sdk => "nixie/json.py",
            Sdk => "nixie/message.py",
            Sdk => "nixie/testing.py",
            Sdk => "nixie/wasi_http.py",
            Sdk => "nixie_glue.py",
            Sdk => "wit/deps/wasi-http/http.wit",
            Sdk => "wit/deps/wasi-io/io.wit",
            ByLine => "wit/world.wit",
            Sdk => "wit/deps/nixie/plugin.wit",
        },
    }
}

fn shared() -> Vec<ProjectFile> {
    use {Role::*, TemplatePart::*};
    templates! { "cases":
        For(Processor) => "processor.jsonl" as "cases.jsonl",
        For(Processor) => "processor.expected.jsonl" as "expected.jsonl",
        For(Classifier) => "classifier.jsonl" as "cases.jsonl",
        For(Classifier) => "classifier.expected.jsonl" as "expected.jsonl",
        For(Processor) => "processor.changes.jsonl" as "expected-changes.jsonl",
        For(Classifier) => "classifier.changes.jsonl" as "expected-changes.jsonl",
        Named => "../workflow.yml" as ".github/workflows/plugin.yml",
    }
}
