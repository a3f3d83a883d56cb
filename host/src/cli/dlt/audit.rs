//! `nixie dlt audit`.

use std::path::Path;

use anyhow::Result;

use super::SelectionOptions;
use crate::cli::output::{counted, excerpt, print, stream_json, table, time};
use crate::dlt::Scanner;
use crate::dlt::audit::{AuditRow, each_event};
use crate::letter::AuditEvent;
use crate::letter::event::AuditStep;

pub const HEAD: [&str; 7] = ["AT", "ACTION", "LETTER", "RESULT", "BY", "BATCH", "REASON"];
const DEFAULT_ROWS: usize = 100;
const MAX_ROWS: usize = 100_000;
const TEXT_CHARS: usize = 60;
const DIGEST_DIGITS: usize = 8;

#[derive(clap::Args)]
pub struct Options {
    /// Only this batch's
    #[arg(long, value_name = "NAME")]
    batch: Option<String>,
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: SelectionOptions,
}

pub fn audit(config: &Path, Options { batch, json, selection }: &Options) -> Result<()> {
    let mut scanner = Scanner::new(&selection.open_topics(config)?);
    let filter = selection.filter(None);
    let mut rows = Vec::new();
    let mut count = 0;
    each_event(&mut scanner, &filter, batch.as_deref(), |at, event| {
        count += 1;
        if *json {
            stream_json(&AuditRow::new(at, event))?;
        } else if rows.len() < filter.limit.map_or(DEFAULT_ROWS, |limit| limit.min(MAX_ROWS)) {
            rows.push(cells(event));
        }
        Ok(())
    })?;
    let more = count - rows.len();
    match (json, rows.is_empty()) {
        (true, _) => Ok(()),
        (_, true) => print("No event matches."),
        _ if more == 0 => print(table(HEAD, rows)),
        _ => print(format_args!(
            "{}\n\nAnd {}; --limit or --json lists them.",
            table(HEAD, rows),
            counted(more, "more event")
        )),
    }
}

pub fn cells(event: &AuditEvent) -> [String; 7] {
    let text = |text: &Option<String>| excerpt(text.as_deref().unwrap_or_default(), TEXT_CHARS);
    let digest = |digest: &Option<String>| {
        digest.as_ref().map_or("null".into(), |it| String::from_iter(it.chars().take(DIGEST_DIGITS)))
    };
    let outcome = match (event.step, &event.new_id) {
        (Some(AuditStep::Intent), _) if event.action.is_retry_command() => "requested".into(),
        (Some(AuditStep::Intent), _) => "uncertain".into(),
        (Some(AuditStep::Undone), _) => format!("not sent: {}", text(&event.cause)),
        (_, Some(new_id)) => format!("to {new_id}"),
        (None, _) => text(&event.error_type),
        _ => "done".into(),
    };
    let change = (event.step.is_some() && event.value_sha256 != event.value_sha256_before).then(|| {
        format!(
            "\nvalue {} -> {} by {}",
            digest(&event.value_sha256_before),
            digest(&event.value_sha256),
            text(&event.fix)
        )
    });
    let origin = || {
        Some(format!(
            "from {}:{}:{}",
            event.original_topic.as_ref()?,
            event.original_partition?,
            event.original_offset?
        ))
    };
    let who = [&event.operator, &event.principal].into_iter().filter(|who| who.is_some()).map(text);
    [
        time(event.at),
        event.action.name().into(),
        Vec::from_iter(event.id.clone().into_iter().chain(origin())).join("\n"),
        outcome + &change.unwrap_or_default(),
        Vec::from_iter(who).join(" as "),
        text(&event.batch),
        text(&event.reason),
    ]
}
