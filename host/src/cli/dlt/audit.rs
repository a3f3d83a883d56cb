//! `nixie dlt audit`.

use std::path::Path;

use anyhow::Result;

use super::SelectionOptions;
use crate::cli::output::{counted, excerpt, print, short_label, stream_json, table, time};
use crate::dlt::Scanner;
use crate::dlt::audit::{AuditRow, each_event};
use crate::dlt::stats::RedriveStats;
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
    let filter = selection.filter(None)?;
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
        (true, _) => return Ok(()),
        (_, true) => return print("No event matches."),
        _ => print(table(HEAD, rows))?,
    }
    if more > 0 {
        print(format_args!("\nAnd {}; --limit or --json lists them.", counted(more, "more event")))?;
    }
    let Some(batch) = batch else { return Ok(()) };
    RedriveStats::of_batch(&mut scanner, batch)?.map_or(
        Ok(()),
        |RedriveStats { redriven, parked_again, skipped, pending, .. }| {
            let succeeded = redriven - parked_again - skipped - pending;
            print(format_args!(
                "\nOf {redriven} redriven, {succeeded} succeeded, {parked_again} came back, {skipped} were skipped and {pending} are pending."
            ))
        },
    )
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
        _ if let Some(release) = &event.release => {
            let plugin = event.plugin.as_deref().map(short_label).unwrap_or_default();
            let commit = event.commit.as_ref().map(|_| format!("\ncommit {}", text(&event.commit)));
            format!("release {release} ({plugin})\n{}{}", text(&event.stage), commit.unwrap_or_default())
        }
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
    let change = change.or_else(|| {
        event.fix.is_some().then(|| format!("\nvalue by {}", text(&event.fix))).filter(|_| event.mask.is_some())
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
