//! Dead letters as Parquet files, in a folder for each day. The files themselves say what is archived already.

mod read;
mod table;

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Map, Value};

pub(super) use read::{ArchivedFacts, each_letter};

use super::letter::hash128;
use super::view::{LetterRow, export};
use super::{DltError, Filter, Letter, OriginalFetcher, Result, Scanner};
use crate::letter::{LetterState, PayloadLocation};
use crate::record::Millis;
use table::ParquetTable;

const BUFFER_BYTES: usize = 64 << 20;
const PREFIX: &str = "letters-";
const EXTENSION: &str = ".parquet";
/// Each file is written under this name, in the top folder, and moved when it is whole.
const UNFINISHED: &str = ".unfinished";

#[derive(Default, Serialize)]
pub struct ArchiveReport {
    pub added: usize,
    pub already: usize,
    /// This many were added without their original record, which is unavailable.
    pub incomplete: usize,
    pub files: Vec<PathBuf>,
}

struct ArchiveWriter<'a> {
    folder: &'a Path,
    known: HashSet<u128>,
    /// The rows that wait to be written are kept by day.
    waiting: BTreeMap<String, ParquetTable>,
    bytes: usize,
    report: ArchiveReport,
    _lock: File,
}

/// Adds the dead letters that match, and that the folder does not have yet.
pub fn archive(scanner: &mut Scanner, filter: &Filter, folder: &Path) -> Result<ArchiveReport> {
    let mut archive = ArchiveWriter::open(folder)?;
    let mut originals = OriginalFetcher::new(scanner.context());
    let mut denial = None;
    scanner.each(&Filter { limit: None, ..filter.clone() }, |_, letter| {
        if !archive.known.insert(key(&letter.identity, letter.metadata.first_failure_at, letter.parked_at())) {
            archive.report.already += 1;
            return Ok(());
        }
        if filter.limit.is_some_and(|limit| archive.report.added >= limit) {
            return Ok(());
        }
        // A row is never written again, so it waits for the grant.
        if let Some(cause) = originals.denial(letter)? {
            denial.get_or_insert_with(|| DltError::ArchiveIncomplete { example: letter.at.into(), cause });
            return Ok(());
        }
        let original = originals.fetch(letter)?;
        archive.report.incomplete += usize::from(original.is_err());
        archive.add(letter.parked_at(), columns(&LetterRow::new(letter, &original), letter)?)
    })?;
    archive.flush()?;
    scanner.require_complete()?;
    denial.map_or(Ok(archive.report), Err)
}

/// A copy on the quarantine topic has another parking time, but the same first failure.
fn key(identity: &str, first_failure_at: Option<Millis>, parked_at: Option<Millis>) -> u128 {
    hash128(format!("{identity}@{}", first_failure_at.or(parked_at).unwrap_or(-1)).as_bytes())
}

/// The columns have all that it takes to rebuild the dead letter and the original record.
fn columns(row: &LetterRow, letter: &Letter) -> anyhow::Result<Map<String, Value>> {
    let original = row.record;
    let stored = letter.stored;
    let base64 = |bytes: Option<&[u8]>| Value::from(bytes.map(|bytes| BASE64_STANDARD.encode(bytes)));
    let is_head_elsewhere = match &letter.metadata.payload_location {
        PayloadLocation::Overflow(pointers) => pointers[1].is_some(),
        payload_location => matches!(payload_location, PayloadLocation::Source),
    };
    let fetched = original.headers().filter(|_| is_head_elsewhere && row.problem.is_none());
    let mut columns: Map<_, _> = serde_json::from_value(serde_json::to_value(row.with_payload())?)?;
    let more = [
        ("letter", letter.identity.as_str().into()),
        ("key_base64", base64(original.key())),
        ("headers", export::headers(fetched.chain(stored.headers())).to_string().into()),
        (
            "stored_key_base64",
            base64(stored.key().filter(|_| stored.key() != original.key() && letter.state != LetterState::Skipped)),
        ),
        ("stored_value_base64", base64(stored.value().filter(|_| stored.value() != original.value()))),
    ];
    columns.extend(more.map(|(name, value)| (name.into(), value)));
    Ok(columns)
}

impl<'a> ArchiveWriter<'a> {
    fn open(folder: &'a Path) -> Result<Self> {
        let in_folder = |error: anyhow::Error| error.context(folder.display().to_string());
        fs::create_dir_all(folder).context("cannot make this folder").map_err(in_folder)?;
        let lock = File::create(folder.join(".lock")).context("cannot write to this folder").map_err(in_folder)?;
        lock.try_lock().map_err(|error| DltError::ArchiveLocked { folder: folder.into(), error })?;
        let known = archived_keys(folder).map_err(in_folder)?;
        Ok(Self { folder, known, waiting: BTreeMap::new(), bytes: 0, report: ArchiveReport::default(), _lock: lock })
    }

    fn add(&mut self, parked_at: Option<Millis>, row: Map<String, Value>) -> Result<()> {
        let time = parked_at.and_then(|time| jiff::Timestamp::from_millisecond(time).ok()).unwrap_or_default();
        self.bytes += self.waiting.entry(time.strftime("dt=%Y-%m-%d").to_string()).or_default().push(row);
        self.report.added += 1;
        if self.bytes > BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.bytes = 0;
        for (day, table) in std::mem::take(&mut self.waiting) {
            let day = self.folder.join(day);
            let unfinished = self.folder.join(UNFINISHED);
            let path = day.join(format!("{PREFIX}{}-{:08x}{EXTENSION}", crate::clock::now(), fastrand::u32(..)));
            let write = || -> anyhow::Result<()> {
                let file = File::create(&unfinished)?;
                table.write(&file)?;
                file.sync_all()?;
                fs::create_dir_all(&day)?;
                fs::rename(&unfinished, &path)?;
                Ok(File::open(&day)?.sync_all()?)
            };
            write().with_context(|| format!("cannot write {}", path.display()))?;
            self.report.files.push(path);
        }
        Ok(())
    }
}

fn archived_keys(folder: &Path) -> anyhow::Result<HashSet<u128>> {
    let mut keys = HashSet::new();
    for path in files(folder)? {
        let note = |identity: &str, first, parked| _ = keys.insert(key(identity, first, parked));
        let read = File::open(&path).map_err(Into::into).and_then(|file| table::read_keys(file, note));
        read.map_err(|error| anyhow!("cannot read {}: {error}; move it out of the archive", path.display()))?;
    }
    Ok(keys)
}

/// Lists the archive's files, the oldest first.
fn files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for day in entries(folder, |name| name.starts_with("dt="))? {
        paths.extend(entries(&day, |name| name.starts_with(PREFIX) && name.ends_with(EXTENSION))?);
    }
    paths.sort();
    Ok(paths)
}

fn entries(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> anyhow::Result<Vec<PathBuf>> {
    let all = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    Ok(all.iter().filter(|entry| is_wanted(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).collect())
}
