//! Letters as Parquet files, in a folder for each day. The files themselves say what is archived already.

mod table;

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Desk, Filter, Letter, Originals, Row, export, ledger};
use crate::letter::{PayloadLocation, State};
use crate::record::Millis;
use table::Table;

const BUFFER_BYTES: usize = 64 << 20;
const PREFIX: &str = "letters-";
const ENDING: &str = ".parquet";
/// Each file is written under this name, in the top folder, and moved when it is whole.
const UNFINISHED: &str = ".unfinished";

#[derive(Default, Serialize)]
pub struct Archived {
    pub added: usize,
    pub already: usize,
    /// Added without their original record, which cannot be had.
    pub incomplete: usize,
    pub files: Vec<PathBuf>,
}

struct Archive<'a> {
    folder: &'a Path,
    known: HashSet<u128>,
    /// By day.
    waiting: BTreeMap<String, Table>,
    bytes: usize,
    archived: Archived,
    _lock: File,
}

impl Desk {
    pub fn archive(&mut self, filter: &Filter, folder: &Path) -> Result<Archived> {
        let mut archive = Archive::open(folder).with_context(|| folder.display().to_string())?;
        let (mut originals, mut denial) = (Originals::new(self), None);
        self.each(&Filter { limit: None, ..filter.clone() }, |desk, letter| {
            if !archive.known.insert(key(&letter.identity, letter.facts.first_failure_at, letter.parked_at())) {
                archive.archived.already += 1;
                return Ok(());
            }
            if filter.limit.is_some_and(|limit| archive.archived.added >= limit) {
                return Ok(());
            }
            // A row is never written again, so it waits for the grant.
            if let Some(cause) = originals.denial(letter)? {
                denial.get_or_insert_with(|| format!("{}: {cause}", letter.at));
                return Ok(());
            }
            let original = originals.of(letter)?;
            archive.archived.incomplete += usize::from(original.is_err());
            archive.add(letter.parked_at(), columns(&Row::new(desk, letter, &original), letter)?)
        })?;
        archive.flush()?;
        if let Some(denial) = denial {
            bail!("all letters are archived but those like {denial}");
        }
        Ok(archive.archived)
    }
}

/// A copy on the quarantine topic has another parking time, but the same first failure.
fn key(identity: &str, first_failure_at: Option<Millis>, parked_at: Option<Millis>) -> u128 {
    ledger::hash(format!("{identity}@{}", first_failure_at.or(parked_at).unwrap_or(-1)).as_bytes())
}

/// With all that it takes to make the letter again, and the original record.
fn columns(row: &Row, letter: &Letter) -> Result<Map<String, Value>> {
    let (original, stored) = (row.record, letter.stored);
    let base64 = |bytes: Option<&[u8]>| Value::from(bytes.map(|bytes| BASE64_STANDARD.encode(bytes)));
    let is_head_elsewhere = match &letter.facts.elsewhere {
        PayloadLocation::Overflow(spilled) => spilled[1].is_some(),
        elsewhere => matches!(elsewhere, PayloadLocation::Source),
    };
    let fetched = original.headers().filter(|_| is_head_elsewhere && row.problem.is_none());
    let mut columns: Map<_, _> = serde_json::from_value(serde_json::to_value(row.with_payload())?)?;
    let more = [
        ("letter", letter.identity.as_str().into()),
        ("key_base64", base64(original.key())),
        ("headers", export::headers(fetched.chain(stored.headers())).to_string().into()),
        (
            "stored_key_base64",
            base64(stored.key().filter(|_| stored.key() != original.key() && letter.state != State::Skipped)),
        ),
        ("stored_value_base64", base64(stored.value().filter(|_| stored.value() != original.value()))),
    ];
    columns.extend(more.map(|(name, value)| (name.into(), value)));
    Ok(columns)
}

impl<'a> Archive<'a> {
    fn open(folder: &'a Path) -> Result<Self> {
        fs::create_dir_all(folder).context("cannot make this folder")?;
        let lock = File::create(folder.join(".lock")).context("cannot write to this folder")?;
        lock.try_lock().map_err(|error| anyhow!("cannot lock it ({error}); wait for the other `nixie dlt archive`"))?;
        let mut known = HashSet::new();
        for day in entries(folder, |name| name.starts_with("dt="))? {
            for path in entries(&day, |name| name.starts_with(PREFIX) && name.ends_with(ENDING))? {
                let note = |identity: &str, first, parked| _ = known.insert(key(identity, first, parked));
                let read = File::open(&path).map_err(Into::into).and_then(|file| table::read_keys(file, note));
                read.map_err(|error| anyhow!("cannot read {}: {error}; move it out of the archive", path.display()))?;
            }
        }
        Ok(Self { folder, known, waiting: BTreeMap::new(), bytes: 0, archived: Archived::default(), _lock: lock })
    }

    fn add(&mut self, parked_at: Option<Millis>, row: Map<String, Value>) -> Result<()> {
        let time = parked_at.and_then(|time| jiff::Timestamp::from_millisecond(time).ok()).unwrap_or_default();
        self.bytes += self.waiting.entry(time.strftime("dt=%Y-%m-%d").to_string()).or_default().push(row);
        self.archived.added += 1;
        if self.bytes > BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.bytes = 0;
        for (day, table) in std::mem::take(&mut self.waiting) {
            let (day, unfinished) = (self.folder.join(day), self.folder.join(UNFINISHED));
            let path = day.join(format!("{PREFIX}{}-{:08x}{ENDING}", crate::clock::now(), fastrand::u32(..)));
            let write = || -> Result<()> {
                let file = File::create(&unfinished)?;
                table.write(&file)?;
                file.sync_all()?;
                fs::create_dir_all(&day)?;
                fs::rename(&unfinished, &path)?;
                Ok(File::open(&day)?.sync_all()?)
            };
            write().with_context(|| format!("cannot write {}", path.display()))?;
            self.archived.files.push(path);
        }
        Ok(())
    }
}

fn entries(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    let all = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    Ok(all.iter().filter(|entry| is_wanted(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).collect())
}
