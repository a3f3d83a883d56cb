//! Avro's binary encoding. A library's own JSON would lose union branches, NaN and the order of maps.

mod decode;
mod encode;
mod parse;

/// A type is known by its index, since a record may refer to itself.
pub struct Avro {
    types: Vec<NamedType>,
    root: usize,
}

struct NamedType {
    /// This is the name by which Avro's own JSON tells a union's branch.
    name: String,
    shape: Type,
}

enum Type {
    Null,
    Boolean,
    /// An `int` has 32 bits, and a `long` 64.
    Integer(u32),
    Float,
    Double,
    Text,
    /// A `fixed` has a size.
    Bytes(Option<usize>, Option<Decimal>),
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<Field>),
}

#[derive(Clone, Copy)]
struct Decimal {
    precision: usize,
    scale: usize,
}

struct Field {
    name: String,
    key: String,
    of: usize,
}

impl Avro {
    /// Confluent's serializers write a value that is only `bytes` without its length.
    fn is_bare_bytes(&self) -> bool {
        matches!(self.types[self.root].shape, Type::Bytes(None, _))
    }
}
