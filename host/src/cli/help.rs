//! The examples under each command's `--help`.

use clap::{Command, CommandFactory};

use super::Arguments;

const EXAMPLES: &str = include_str!("examples.txt");
/// This limits the examples of a command that only groups others.
const MAX_EXAMPLES: usize = 4;

pub fn command() -> Command {
    with_examples(Arguments::command(), "nixie")
}

fn with_examples(command: Command, path: &str) -> Command {
    let is_its = |line: &&str| line.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    let lines = String::from_iter(EXAMPLES.lines().filter(is_its).take(MAX_EXAMPLES).map(|line| format!("\n  {line}")));
    let header = command.get_styles().get_header().to_owned();
    let command =
        if lines.is_empty() { command } else { command.after_help(format!("{header}Examples:{header:#}{lines}")) };
    command.mut_subcommands(|inner| {
        let path = format!("{path} {}", inner.get_name());
        with_examples(inner, &path)
    })
}
