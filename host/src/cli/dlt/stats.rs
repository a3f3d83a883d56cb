//! `nixie dlt stats`.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::SelectionOptions;
use crate::cli::output::{counted, excerpt, print, print_json, short_label, table, time};
use crate::dlt::Scanner;
use crate::dlt::stats::{Bar, Dimension, LetterStats, Percentiles, RedriveStats, StatsGroup};
use crate::letter::LetterState;

/// The table has this many groups. `--json` has them all.
const GROUPS: usize = 48;
const CLUSTERS: usize = 5;
const TEXT_CHARS: usize = 100;
const BARS: u8 = 16;
const BAR_CHARS: usize = 40;

#[derive(clap::Args)]
pub struct Options {
    /// error-type, class, partition, key, hour, plugin, schema (the Schema Registry id), group or header:NAME
    #[arg(long, value_name = "FIELD", default_value = "error-type")]
    by: Dimension,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: SelectionOptions,
}

pub fn stats(config: &Path, Options { by, json, selection }: &Options) -> Result<()> {
    let mut scanner = Scanner::new(&selection.open(config)?);
    let stats = LetterStats::collect(&mut scanner, &selection.filter(Some(LetterState::Open))?, by, BARS)?;
    if *json {
        return print_json(&stats);
    }
    let states = Vec::from_iter(stats.states.iter().map(|(state, count)| format!("{count} {}", state.name())));
    if stats.letters == 0 {
        print("No dead letter matches.")?;
    } else {
        print(format_args!("{}: {}.\n", counted(stats.letters, "dead letter"), states.join(", ")))?;
        print_groups(&stats, by)?;
        print_histogram(&stats.histogram)?;
    }
    let span = |millis: u32| {
        let rounded = if millis < 10_000 { millis } else { millis / 1000 * 1000 };
        humantime::format_duration(Duration::from_millis(rounded.into()))
    };
    if let Some(Percentiles { median, p99, max }) = stats.time_to_park_ms {
        print(format_args!(
            "\nFrom first failure to parking: median {}, p99 {}, longest {}.",
            span(median),
            span(p99),
            span(max)
        ))?;
    }
    if let Some(RedriveStats { redriven, parked_again, pending, success_rate, .. }) = stats.redrives {
        let rate = success_rate.map_or("not known yet".into(), |rate| format!("{:.1}%", rate * 100.0));
        let pending = if pending > 0 { format!(", and {pending} are pending") } else { String::new() };
        print(format_args!(
            "Redrive success rate: {rate}; of {redriven} redriven, {parked_again} came back{pending}."
        ))?;
    }
    Ok(())
}

fn print_groups(stats: &LetterStats, by: &Dimension) -> Result<()> {
    let share = |letters: usize| format!("{:.1}%", letters as f64 * 100.0 / stats.letters as f64);
    let rows = |StatsGroup { value, letters, sample_id, clusters }: &StatsGroup| {
        let value = if *by == Dimension::Plugin {
            Vec::from_iter(value.split(' ').map(short_label)).join(" ")
        } else {
            value.clone()
        };
        let sample = if clusters.is_empty() { sample_id } else { "" };
        let own = [letters.to_string(), share(*letters), excerpt(&value, TEXT_CHARS), sample.into()];
        let shown = clusters.iter().take(CLUSTERS).map(|cluster| {
            let example = (cluster.sample_message != cluster.message)
                .then(|| format!("\n    e.g. {}", excerpt(&cluster.sample_message, TEXT_CHARS)));
            let message = format!("  {}{}", excerpt(&cluster.message, TEXT_CHARS), example.unwrap_or_default());
            [format!("  {}", cluster.letters), String::new(), message, cluster.sample_id.clone()]
        });
        let rest = clusters.get(CLUSTERS..).filter(|rest| !rest.is_empty()).map(|rest| {
            let letters: usize = rest.iter().map(|cluster| cluster.letters).sum();
            [
                format!("  {letters}"),
                String::new(),
                format!("  ({})", counted(rest.len(), "more message")),
                String::new(),
            ]
        });
        Vec::from_iter([own].into_iter().chain(shown).chain(rest))
    };
    // When grouping by hour, the newest are shown.
    let hidden = stats.groups.len().saturating_sub(GROUPS);
    let shown = stats.groups.iter().skip(if *by == Dimension::Hour { hidden } else { 0 }).take(GROUPS);
    let head = if let Dimension::Header(name) = by { name.clone() } else { stats.by.replace('-', " ").to_uppercase() };
    print(table(["LETTERS", "SHARE", &head, "SAMPLE"], shown.flat_map(rows)))?;
    if hidden > 0 { print(format_args!("And {}; --json has them all.", counted(hidden, "more value"))) } else { Ok(()) }
}

fn print_histogram(bars: &[Bar]) -> Result<()> {
    let Some(most) = bars.iter().map(|bar| bar.letters).max() else { return Ok(()) };
    let row =
        |bar: &Bar| [time(bar.from), bar.letters.to_string(), "█".repeat((bar.letters * BAR_CHARS).div_ceil(most))];
    print(format_args!("\n{}", table(["PARKED FROM", "LETTERS", ""], bars.iter().map(row))))
}
