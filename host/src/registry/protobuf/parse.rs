//! Compiles a Protobuf schema with its imports, into the tables that the decoder uses.

use std::collections::HashMap;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};
use protox::prost::Message as _;
use protox::prost_reflect::prost_types::FileDescriptorProto;
use protox::prost_reflect::{self, FieldDescriptor, MessageDescriptor};

use super::{Enum, Field, Kind, Label, Message, Protobuf, Shape, WireType};
use crate::registry::json_writer::key_of;
use crate::registry::schema::Source;

const ROOT: &str = "(schema).proto";

/// The files by name. Each is `.proto` text, or its descriptor in base64.
struct Files(HashMap<String, String>);

/// The index of each message and enum, by its full name.
struct Indexes(HashMap<String, usize>);

impl Protobuf {
    pub fn compile(text: &str, references: &[Source]) -> Result<Self> {
        let known = include_str!("known_imports.txt").split("\n\n").skip(1).filter_map(|file| file.split_once('\n'));
        let known = known.map(|(name, text)| (name.into(), format!("syntax = \"proto3\"; {text}")));
        let references = references.iter().map(|Source { name, text }| (name.clone(), text.clone()));
        let mut resolver = ChainFileResolver::new();
        resolver.add(GoogleFileResolver::new());
        resolver.add(Files(known.chain(references).chain([(ROOT.into(), text.into())]).collect()));
        let mut compiler = protox::Compiler::with_file_resolver(resolver);
        let pool = compiler.open_file(ROOT)?.descriptor_pool();

        let messages = pool.all_messages().enumerate().map(|(index, it)| (it.full_name().into(), index));
        let enums = pool.all_enums().enumerate().map(|(index, it)| (it.full_name().into(), index));
        let indexes = Indexes(messages.chain(enums).collect());
        let root = pool.get_file_by_name(ROOT).context("it has no file")?;
        let enums = pool.all_enums().map(|declared| {
            let values = declared.enum_descriptor_proto().value.iter();
            let numbers = Vec::from_iter(values.map(|value| (value.name().to_owned(), value.number())));
            // The first of several names for a number is the one to show.
            Enum { names: numbers.iter().rev().map(|(name, number)| (*number, name.clone())).collect(), numbers }
        });
        Ok(Self {
            messages: pool.all_messages().map(|message| indexes.message(&message)).collect(),
            enums: enums.collect(),
            top_level: root.messages().map(|message| indexes.0[message.full_name()]).collect(),
            declares_map_entries: text.contains("map_entry") || !text.contains('{'),
        })
    }
}

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let text = self.0.get(name).ok_or_else(|| protox::Error::file_not_found(name))?;
        let Ok(encoded) = BASE64_STANDARD.decode(text.trim()) else { return File::from_source(name, text) };
        let descriptor = FileDescriptorProto::decode(&encoded[..]).map_err(protox::Error::new)?;
        Ok(File::from_file_descriptor_proto(FileDescriptorProto { name: Some(name.into()), ..descriptor }))
    }
}

impl Indexes {
    fn message(&self, message: &MessageDescriptor) -> Message {
        let mut fields = Vec::from_iter(message.fields().map(|field| self.field(&field)));
        fields.sort_by_key(|field| field.number);
        let shape = match (message.parent_file().name().strip_prefix("google/protobuf/"), message.name()) {
            _ if is_map_entry(message) => Shape::MapEntry,
            (Some("timestamp.proto"), _) => Shape::Timestamp,
            (Some("duration.proto"), _) => Shape::Duration,
            (Some("struct.proto"), "Value") => Shape::AnyJson,
            (Some("struct.proto" | "wrappers.proto"), _) => Shape::OnlyField,
            _ => Shape::Object,
        };
        Message { shape, fields, nested: message.child_messages().map(|child| self.0[child.full_name()]).collect() }
    }

    fn field(&self, field: &FieldDescriptor) -> Field {
        use WireType::{Fixed32, Fixed64, Group, Sized, Varint};
        use prost_reflect::Kind as Declared;
        let (kind, wire_type) = match field.kind() {
            Declared::Double => (Kind::Double, Fixed64),
            Declared::Float => (Kind::Float, Fixed32),
            Declared::Int32 => (Kind::Signed(32), Varint),
            Declared::Int64 => (Kind::Signed(64), Varint),
            Declared::Uint32 => (Kind::Unsigned(32), Varint),
            Declared::Uint64 => (Kind::Unsigned(64), Varint),
            Declared::Sint32 => (Kind::ZigZag(32), Varint),
            Declared::Sint64 => (Kind::ZigZag(64), Varint),
            Declared::Fixed32 => (Kind::Unsigned(32), Fixed32),
            Declared::Fixed64 => (Kind::Unsigned(64), Fixed64),
            Declared::Sfixed32 => (Kind::Signed(32), Fixed32),
            Declared::Sfixed64 => (Kind::Signed(64), Fixed64),
            Declared::Bool => (Kind::Bool, Varint),
            Declared::String => (Kind::Text, Sized),
            Declared::Bytes => (Kind::Bytes, Sized),
            Declared::Enum(of) if of.full_name() == "google.protobuf.NullValue" => (Kind::Null, Varint),
            Declared::Enum(of) => (Kind::Enum(self.0[of.full_name()]), Varint),
            Declared::Message(of) => {
                (Kind::Message(self.0[of.full_name()]), if field.is_group() { Group } else { Sized })
            }
        };
        let label = match () {
            () if field.is_map() && field.kind().as_message().is_some_and(is_map_entry) => Label::Map,
            () if field.is_list() || field.is_map() => Label::List,
            () if field.is_required() => Label::Required,
            () if field.supports_presence() => Label::Optional,
            () => Label::Implicit,
        };
        let (number, name) = (field.number(), field.name());
        let members = field.containing_oneof().map(|oneof| Vec::from_iter(oneof.fields().map(|it| it.number())));
        let rivals = members.into_iter().flatten().filter(|other| *other != number).collect();
        Field {
            number,
            name: name.into(),
            key: key_of(name),
            kind,
            label,
            rivals,
            wire_type,
            is_packed: field.is_packed(),
        }
    }
}

/// A schema may set the option itself, on a message that is no pair of a key and a value.
fn is_map_entry(message: &MessageDescriptor) -> bool {
    let is_key = |field: FieldDescriptor| !field.is_list() && field.kind().as_message().is_none();
    message.is_map_entry() && message.fields().len() == 2 && message.get_field(1).is_some_and(is_key)
}
