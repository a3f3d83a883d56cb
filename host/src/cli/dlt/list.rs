//! `nixie dlt list` and `export`.

use std::path::Path;

use anyhow::Result;

use super::SelectionOptions;
use crate::cli::output::{counted, excerpt, print, quoted, stream_json, table, time};
use crate::dlt::view::{Decoded, ExportLine, ShownLetter, with_shown};
use crate::dlt::{DltContext, Letter, Original, OriginalFetcher, Scanner};
use crate::letter::LetterState;

/// The table has this many rows without `--limit`, and at most `MAX_ROWS` with it.
const DEFAULT_ROWS: usize = 100;
const MAX_ROWS: usize = 100_000;
const KEY_CHARS: usize = 24;
const ERROR_CHARS: usize = 70;

#[derive(clap::Args)]
pub struct Options {
    /// Print each dead letter as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: SelectionOptions,
}

pub fn list(config: &Path, Options { json, selection }: &Options) -> Result<()> {
    if *json {
        return each_row(&selection.open(config)?, selection, OriginalFetcher::fetch, |shown| {
            stream_json(&shown.row.with_payload())
        });
    }
    let filter = selection.filter(Some(LetterState::Open))?;
    let mut rows = Vec::new();
    let mut more = 0;
    Scanner::new(&selection.open(config)?).each(&filter, |_, letter| {
        match rows.len() < filter.limit.map_or(DEFAULT_ROWS, |limit| limit.min(MAX_ROWS)) {
            true => rows.push(letter.with_masked(cells)),
            false => more += 1,
        }
        Ok(())
    })?;
    if rows.is_empty() {
        let hint = if filter.state == Some(LetterState::Open) {
            " open dead letter matches; --state all has the closed ones too"
        } else {
            " dead letter matches"
        };
        return print(format_args!("No{hint}."));
    }
    print(table(["ID", "PARKED", "STATE", "CLASS", "KEY", "ERROR", "TRACE"], rows))?;
    if more > 0 {
        print(format_args!(
            "\nAnd {}. `nixie dlt stats` sums them up; --limit or --json lists them.",
            counted(more, "more dead letter")
        ))?;
    }
    Ok(())
}

pub fn export(config: &Path, selection: &SelectionOptions) -> Result<()> {
    let context = selection.open(config)?;
    each_row(&context, selection, OriginalFetcher::fetch_whole, |shown| match shown.decoded() {
        Decoded { outage: Some(outage), .. } => Err(outage.into()),
        decoded => stream_json(&ExportLine::new(&shown.row, decoded)),
    })
}

fn each_row(
    context: &DltContext,
    selection: &SelectionOptions,
    fetch: fn(&mut OriginalFetcher, &Letter) -> Result<Original>,
    each: impl Fn(&ShownLetter) -> Result<()>,
) -> Result<()> {
    let mut originals = OriginalFetcher::new(context);
    let filter = selection.filter(Some(LetterState::Open))?;
    let mut scanner = Scanner::new(context);
    scanner.each(&filter, |_, letter| Ok(with_shown(letter, &fetch(&mut originals, letter)?, &each)?))?;
    Ok(scanner.require_complete()?)
}

fn cells(letter @ Letter { metadata, .. }: &Letter) -> [String; 7] {
    [
        letter.at.to_string(),
        letter.parked_at().map(time).unwrap_or_default(),
        letter.state.name().into(),
        excerpt(metadata.class.as_deref().unwrap_or_default(), KEY_CHARS),
        metadata.key.as_deref().map(|key| quoted(key, KEY_CHARS)).unwrap_or_default(),
        error(letter),
        letter.trace_id().unwrap_or_default(),
    ]
}

/// Returns the error on one line.
pub fn error(letter @ Letter { metadata, .. }: &Letter) -> String {
    // A Java class is known by its last part.
    let is_class = |name: &&str| name.starts_with(char::is_uppercase);
    let error_type =
        metadata.error_type.as_deref().map(|name| name.rsplit('.').next().filter(is_class).unwrap_or(name));
    let parts = match metadata.defect {
        Some(defect) => [Some("malformed"), Some(defect)],
        None => [error_type, letter.cause()],
    };
    excerpt(&Vec::from_iter(parts.into_iter().flatten()).join(": "), ERROR_CHARS)
}
