//! The files of a new project. They are the examples under `plugins/`, so the tests build what users get.

use crate::record::Role;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "typescript")]
    Ts,
    Python,
}

/// The part of a template that a project gets.
enum TemplatePart {
    Whole,
    /// The whole file, with the project's name in place of `example`.
    Named,
    /// The file, if the project has this role.
    For(Role),
    /// The file without the lines that mention a role which the project lacks.
    ByLine,
}

struct Template {
    path: &'static str,
    text: &'static str,
    part: TemplatePart,
}

macro_rules! templates {
    ($folder:literal: $($part:expr => $file:literal $(as $path:literal)?,)*) => {
        vec![$(Template {
            path: [$($path,)? $file][0],
            text: include_str!(concat!("../../../templates/", $folder, "/", $file)),
            part: $part,
        }),*]
    };
}

/// Returns each file's path in the project, and its text.
pub fn files(language: Language, name: &str, roles: &[Role]) -> Vec<(&'static str, String)> {
    let lacked = Role::ALL.into_iter().filter(|role| !roles.contains(role));
    let stems = Vec::from_iter(lacked.map(|role| ["process", "classif"][role as usize]));
    let is_kept = |line: &&str| !stems.iter().any(|stem| line.to_lowercase().contains(stem));
    let fill = |Template { path, text, part }| match part {
        TemplatePart::Whole => Some((path, text.into())),
        TemplatePart::Named => Some((path, text.replace(r#""example""#, &format!(r#""{name}""#)))),
        TemplatePart::For(role) => roles.contains(&role).then(|| (path, text.into())),
        TemplatePart::ByLine => Some((path, text.split_inclusive('\n').filter(is_kept).collect())),
    };
    let mut files = Vec::<(_, String)>::new();
    for (path, text) in own(language).into_iter().chain(cases()).filter_map(fill) {
        match files.iter_mut().find(|(earlier, _)| *earlier == path) {
            Some((_, start)) => start.push_str(&text),
            None => files.push((path, text)),
        }
    }
    let built = ["/target", "/build\n/node_modules", "/.venv\n__pycache__"][language as usize];
    files.push((".gitignore", format!("{built}\n*.wasm\n")));
    files
}

fn own(language: Language) -> Vec<Template> {
    use {Role::*, TemplatePart::*};
    match language {
        Language::Rust => templates! { "rust":
            Named => "project.toml" as "Cargo.toml",
            ByLine => "src/lib.rs",
            For(Classifier) => "src/classifier.rs",
            For(Processor) => "src/processor.rs",
            Whole => "sdk.toml" as "nixie-sdk/Cargo.toml",
            Whole => "sdk/export.rs" as "nixie-sdk/src/export.rs",
            Whole => "sdk/failure.rs" as "nixie-sdk/src/failure.rs",
            Whole => "sdk/guest/convert.rs" as "nixie-sdk/src/guest/convert.rs",
            Whole => "sdk/guest/http.rs" as "nixie-sdk/src/guest/http.rs",
            Whole => "sdk/guest/mod.rs" as "nixie-sdk/src/guest/mod.rs",
            Whole => "sdk/guest/record.rs" as "nixie-sdk/src/guest/record.rs",
            Whole => "sdk/http/mod.rs" as "nixie-sdk/src/http/mod.rs",
            Whole => "sdk/http/response.rs" as "nixie-sdk/src/http/response.rs",
            Whole => "sdk/lib.rs" as "nixie-sdk/src/lib.rs",
            Whole => "sdk/message.rs" as "nixie-sdk/src/message.rs",
            Whole => "sdk/surrogates.rs" as "nixie-sdk/src/surrogates.rs",
            Whole => "sdk/testing.rs" as "nixie-sdk/src/testing.rs",
            Whole => "../../wit/plugin.wit" as "nixie-sdk/wit/plugin.wit",
        },
        Language::Ts => templates! { "ts":
            Named => "package.json",
            Whole => "tsconfig.json",
            ByLine => "src/index.ts",
            For(Classifier) => "src/classifier.ts",
            For(Classifier) => "src/classifier.test.ts",
            For(Processor) => "src/processor.ts",
            For(Processor) => "src/processor.test.ts",
            Whole => "src/nixie.ts",
            For(Processor) => "src/imports.d.ts",
            ByLine => "wit/world.wit",
            Whole => "wit/deps/nixie/plugin.wit",
        },
        Language::Python => templates! { "python":
            Whole => "requirements.txt",
            ByLine => "app.py",
            For(Classifier) => "classifier.py",
            For(Classifier) => "test_classifier.py",
            For(Processor) => "processor.py",
            For(Processor) => "test_processor.py",
            Whole => "nixie.py",
            Whole => "nixie_glue.py",
            ByLine => "wit/world.wit",
            Whole => "wit/deps/nixie/plugin.wit",
        },
    }
}

fn cases() -> Vec<Template> {
    use {Role::*, TemplatePart::*};
    templates! { "cases":
        For(Processor) => "processor.jsonl" as "cases.jsonl",
        For(Processor) => "processor.expected.jsonl" as "expected.jsonl",
        For(Classifier) => "classifier.jsonl" as "cases.jsonl",
        For(Classifier) => "classifier.expected.jsonl" as "expected.jsonl",
    }
}
