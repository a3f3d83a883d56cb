//! `nixie dlt list` and `export`.

use std::path::Path;

use anyhow::Result;

use super::Selection;
use crate::cli::output::{counted, excerpt, print, print_json, quoted, table, time};
use crate::desk::export::Line;
use crate::desk::{Desk, Letter, Originals, Row};
use crate::letter::State;

/// Without `--limit`, and with it.
const USUAL_ROWS: usize = 100;
const MAX_ROWS: usize = 100_000;
const KEY_CHARS: usize = 24;
const ERROR_CHARS: usize = 70;

#[derive(clap::Args)]
pub struct Options {
    /// Print each letter as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

pub fn list(config: &Path, Options { json, selection }: &Options) -> Result<()> {
    if *json {
        return each_row(config, selection, |row| print_json(&row.with_payload()));
    }
    let filter = selection.filter(Some(State::Open));
    let (mut rows, mut more) = (Vec::new(), 0);
    selection.scope.open(config)?.each(&filter, |desk, letter| {
        match rows.len() < filter.limit.map_or(USUAL_ROWS, |limit| limit.min(MAX_ROWS)) {
            true => rows.push(cells(desk, letter)),
            false => more += 1,
        }
        Ok(())
    })?;
    if rows.is_empty() {
        let hint = if filter.state == Some(State::Open) {
            " open letter matches; --state all has the closed ones too"
        } else {
            " letter matches"
        };
        return print(format_args!("No{hint}."));
    }
    print(table(["ID", "PARKED", "STATE", "CLASS", "KEY", "ERROR", "TRACE"], rows))?;
    if more > 0 {
        print(format_args!(
            "\nAnd {}. `nixie dlt stats` sums them up; --limit or --json lists them.",
            counted(more, "more letter")
        ))?;
    }
    Ok(())
}

pub fn export(config: &Path, selection: &Selection) -> Result<()> {
    each_row(config, selection, |row| print_json(&Line::new(row)))
}

fn each_row(config: &Path, selection: &Selection, each: impl Fn(&Row) -> Result<()>) -> Result<()> {
    let mut desk = selection.scope.open(config)?;
    let mut originals = Originals::new(&desk);
    desk.each(&selection.filter(Some(State::Open)), |desk, letter| {
        each(&Row::new(desk, letter, &originals.of(letter)?))
    })
}

fn cells(desk: &Desk, letter @ Letter { facts, .. }: &Letter) -> [String; 7] {
    [
        letter.at.to_string(),
        letter.parked_at().map(time).unwrap_or_default(),
        letter.state.name().into(),
        excerpt(facts.class.as_deref().unwrap_or_default(), KEY_CHARS),
        facts.key.as_deref().map(|key| quoted(key, KEY_CHARS)).unwrap_or_default(),
        error(letter),
        desk.trace_id(letter).unwrap_or_default(),
    ]
}

/// On one line.
pub fn error(Letter { facts, .. }: &Letter) -> String {
    // A Java class is known by its last part.
    let is_class = |name: &&str| name.starts_with(char::is_uppercase);
    let error_type = facts.error_type.as_deref().map(|name| name.rsplit('.').next().filter(is_class).unwrap_or(name));
    let parts = match facts.flaw {
        Some(flaw) => [Some("malformed"), Some(flaw)],
        None => [error_type, facts.message.as_deref()],
    };
    excerpt(&Vec::from_iter(parts.into_iter().flatten()).join(": "), ERROR_CHARS)
}
