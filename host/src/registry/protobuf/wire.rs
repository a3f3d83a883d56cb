//! The entries that a Protobuf message consists of, whatever its schema.

use std::borrow::Cow;

use integer_encoding::VarInt;

use crate::registry::error::{Fit, Misfit};

const GROUP_END: u8 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum WireType {
    Varint = 0,
    Fixed64 = 1,
    Sized = 2,
    Group = 3,
    Fixed32 = 5,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub number: u32,
    pub wire_type: WireType,
    /// This is the entry's place among those of its message.
    pub position: u32,
    pub payload: &'a [u8],
    pub whole: &'a [u8],
}

/// Returns a message's entries in the order of their numbers, and otherwise as they came.
pub fn sorted_entries(mut bytes: &[u8]) -> Fit<Vec<Entry<'_>>> {
    let mut entries = Vec::with_capacity((bytes.len() / 2).min(16));
    while !bytes.is_empty() {
        let start = bytes;
        let (number, wire_type) = tag(&mut bytes)?;
        let wire_type = wire_type.ok_or_else(|| Misfit::new("a group ends that has not begun"))?;
        let payload = take_payload(&mut bytes, wire_type)?;
        let whole = &start[..start.len() - bytes.len()];
        entries.push(Entry { number, wire_type, position: entries.len() as u32, payload, whole });
    }
    entries.sort_by_key(|entry| entry.number);
    Ok(entries)
}

pub fn numbered<'e, 'a>(sorted: &'e [Entry<'a>], number: u32) -> &'e [Entry<'a>] {
    let rest = &sorted[sorted.partition_point(|entry| entry.number < number)..];
    &rest[..rest.partition_point(|entry| entry.number == number)]
}

/// A message that comes in several entries is all of them together.
pub fn merged<'a>(entries: &[Entry<'a>]) -> Cow<'a, [u8]> {
    match entries {
        [only] => only.payload.into(),
        _ => entries.iter().flat_map(|entry| entry.payload).copied().collect(),
    }
}

#[inline]
pub fn take_payload<'a>(bytes: &mut &'a [u8], wire_type: WireType) -> Fit<&'a [u8]> {
    let length = match wire_type {
        WireType::Varint => u64::decode_var(bytes).ok_or_else(Misfit::cut_short)?.1,
        WireType::Fixed64 => 8,
        WireType::Fixed32 => 4,
        WireType::Sized => usize::try_from(varint(bytes)?).unwrap_or(usize::MAX),
        WireType::Group => return take_group(bytes),
    };
    bytes.split_off(..length).ok_or_else(Misfit::cut_short)
}

/// Returns the bits of a number's payload. An empty one stands for the default, which is 0.
pub fn bits(payload: &[u8], wire_type: WireType) -> u64 {
    match wire_type {
        WireType::Varint => u64::decode_var(payload).map_or(0, |(bits, _)| bits),
        _ => payload.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte)),
    }
}

pub fn payload_of(bits: u64, wire_type: WireType) -> Vec<u8> {
    match wire_type {
        WireType::Varint => bits.encode_var_vec(),
        WireType::Fixed32 => bits.to_le_bytes()[..4].into(),
        _ => bits.to_le_bytes().into(),
    }
}

pub fn put_entry(out: &mut Vec<u8>, number: u32, wire_type: WireType, payload: &[u8]) {
    let tag = |code: u8| (u64::from(number) << 3 | u64::from(code)).encode_var_vec();
    out.extend(tag(wire_type as u8));
    if wire_type == WireType::Sized {
        out.extend(payload.len().encode_var_vec());
    }
    out.extend(payload);
    if wire_type == WireType::Group {
        out.extend(tag(GROUP_END));
    }
}

/// It does not recurse, since groups may be nested to any depth.
fn take_group<'a>(bytes: &mut &'a [u8]) -> Fit<&'a [u8]> {
    let (start, mut depth) = (*bytes, 1_usize);
    loop {
        let length = start.len() - bytes.len();
        match tag(bytes)?.1 {
            Some(WireType::Group) => depth += 1,
            Some(other) => _ = take_payload(bytes, other)?,
            None if depth == 1 => return Ok(&start[..length]),
            None => depth -= 1,
        }
    }
}

/// The end of a group has no type.
#[inline]
fn tag(bytes: &mut &[u8]) -> Fit<(u32, Option<WireType>)> {
    let tag = u32::try_from(varint(bytes)?).unwrap_or(0);
    let wire_type = match (tag >> 3, tag as u8 & 7) {
        (1.., 0) => Some(WireType::Varint),
        (1.., 1) => Some(WireType::Fixed64),
        (1.., 2) => Some(WireType::Sized),
        (1.., 3) => Some(WireType::Group),
        (1.., GROUP_END) => None,
        (1.., 5) => Some(WireType::Fixed32),
        _ => return Err(Misfit::new("a field's tag is not valid")),
    };
    Ok((tag >> 3, wire_type))
}

#[inline]
fn varint(bytes: &mut &[u8]) -> Fit<u64> {
    let (number, length) = u64::decode_var(bytes).ok_or_else(Misfit::cut_short)?;
    *bytes = &bytes[length..];
    Ok(number)
}
