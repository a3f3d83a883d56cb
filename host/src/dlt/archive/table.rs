//! One Parquet file of the archive.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::record::{Field, RowAccessor};
use parquet::schema::parser::parse_message_type;
use serde_json::{Map, Value};

use crate::record::Millis;

const VERSION_KEY: &str = "nixie.archive.version";
const VERSION: &str = "1";

#[derive(Clone, Copy, PartialEq)]
enum ColumnType {
    Text,
    Number,
}

use ColumnType::{Number, Text};

/// The first three columns tell whether a dead letter is archived.
const COLUMNS: [(&str, ColumnType); 28] = [
    ("letter", Text),
    ("first_fail_ts", Number),
    ("parked_at", Number),
    ("id", Text),
    ("state", Text),
    ("class", Text),
    ("trace_id", Text),
    ("route", Text),
    ("format", Text),
    ("problem", Text),
    ("redrives", Number),
    ("owner", Text),
    ("processor", Text),
    ("classifier", Text),
    ("original_topic", Text),
    ("original_partition", Number),
    ("original_offset", Number),
    ("original_key", Text),
    ("original_timestamp", Number),
    ("error_type", Text),
    ("error_message", Text),
    ("retry_count", Number),
    ("consumer_group", Text),
    ("payload_base64", Text),
    ("key_base64", Text),
    ("headers", Text),
    ("stored_key_base64", Text),
    ("stored_value_base64", Text),
];

/// These rows wait to be written, column by column.
pub struct ParquetTable([Column; COLUMNS.len()]);

#[derive(Default)]
struct Column {
    /// The level is 1 for each row that has a value, and 0 for a null.
    levels: Vec<i16>,
    texts: Vec<ByteArray>,
    numbers: Vec<i64>,
}

impl Default for ParquetTable {
    fn default() -> Self {
        Self(COLUMNS.map(|_| Column::default()))
    }
}

impl ParquetTable {
    /// Adds a row, and returns about how much memory it takes.
    pub fn push(&mut self, mut row: Map<String, Value>) -> usize {
        let mut bytes = 0;
        for ((name, kind), column) in COLUMNS.iter().zip(&mut self.0) {
            let value = row.remove(*name).unwrap_or_default();
            column.levels.push((!value.is_null()).into());
            bytes += size_of::<ByteArray>() + value.as_str().map_or(0, str::len);
            match (kind, value) {
                (Text, Value::String(text)) => column.texts.push(text.into_bytes().into()),
                (_, value) => column.numbers.extend(value.as_i64()),
            }
        }
        bytes
    }

    pub fn write(self, file: &File) -> Result<()> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_key_value_metadata(Some(vec![KeyValue::new(VERSION_KEY.into(), VERSION.to_owned())]));
        let mut writer = SerializedFileWriter::new(file, Arc::new(schema(&COLUMNS)?), Arc::new(properties.build()))?;
        let mut rows = writer.next_row_group()?;
        for ((_, kind), Column { levels, texts, numbers }) in COLUMNS.iter().zip(self.0) {
            let mut column = rows.next_column()?.context("the schema has every column")?;
            match kind {
                Text => column.typed::<ByteArrayType>().write_batch(&texts, Some(&levels), None)?,
                Number => column.typed::<Int64Type>().write_batch(&numbers, Some(&levels), None)?,
            };
            column.close()?;
        }
        rows.close()?;
        Ok(writer.close().map(drop)?)
    }
}

/// Gives `each` every row's identity, its first failure and its parking time.
pub fn read_keys(file: File, mut each: impl FnMut(&str, Option<Millis>, Option<Millis>)) -> Result<()> {
    for row in open(file)?.get_row_iter(Some(schema(&COLUMNS[..3])?))? {
        let row = row?;
        each(row.get_string(0)?, row.get_long(1).ok(), row.get_long(2).ok());
    }
    Ok(())
}

/// Iterates over the rows, each with the columns that are not null.
pub fn rows(file: File) -> Result<impl Iterator<Item = Result<Map<String, Value>>>> {
    let column = |(name, field): (String, Field)| match field {
        Field::Str(text) => Some((name, text.into())),
        Field::Long(number) => Some((name, number.into())),
        _ => None,
    };
    // A row may hold a large record, so few are read ahead.
    let rows = open(file)?.into_iter().with_batch_size(16);
    Ok(rows.map(move |row| Ok(row?.into_columns().into_iter().filter_map(column).collect())))
}

fn open(file: File) -> Result<SerializedFileReader<File>> {
    let reader = SerializedFileReader::new(file)?;
    let mut notes = reader.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let version = notes.find(|note| note.key == VERSION_KEY).and_then(|note| note.value.as_deref());
    ensure!(version == Some(VERSION), "a newer nixie or another program wrote it");
    Ok(reader)
}

fn schema(columns: &[(&str, ColumnType)]) -> Result<parquet::schema::types::Type> {
    let field = |(name, kind): &(&str, ColumnType)| match kind {
        Text => format!("optional binary {name} (STRING);"),
        Number => format!("optional int64 {name};"),
    };
    Ok(parse_message_type(&format!("message letter {{ {} }}", String::from_iter(columns.iter().map(field))))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(file: File) -> Vec<(String, Option<Millis>, Option<Millis>)> {
        let mut keys = Vec::new();
        read_keys(file, |letter, first, parked| keys.push((letter.into(), first, parked))).unwrap();
        keys
    }

    #[test]
    fn a_frozen_file_of_version_1_opens_and_has_todays_columns() {
        let frozen = || File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/src/dlt/archive/samples/v1.parquet")).unwrap();
        let [(letter, Some(first), Some(parked))] = &keys(frozen())[..] else { panic!("it has one whole row") };
        assert!(letter.starts_with("clicks:click_evt:0:1:0:") && first <= parked);
        assert_eq!(rows(frozen()).unwrap().next().unwrap().unwrap()["letter"], **letter);
        let reader = SerializedFileReader::new(frozen()).unwrap();
        assert_eq!(*reader.metadata().file_metadata().schema(), schema(&COLUMNS).unwrap());
    }

    #[test]
    fn nulls_keep_their_rows() {
        let mut table = ParquetTable::default();
        let file = tempfile::tempfile().unwrap();
        for row in
            [serde_json::json!({"letter": "a", "parked_at": 2}), serde_json::json!({"letter": "b", "first_fail_ts": 1})]
        {
            table.push(serde_json::from_value(row).unwrap());
        }
        table.write(&file).unwrap();
        assert_eq!(keys(file), [("a".into(), None, Some(2)), ("b".into(), Some(1), None)]);
    }
}
