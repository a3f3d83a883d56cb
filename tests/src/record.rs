//! A record as bytes. The rdkafka crate takes header names for UTF-8, so they go through the C API.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr;

use rdkafka::message::{BorrowedHeaders, BorrowedMessage, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use rdkafka::{Message, bindings};

type Bytes = Vec<u8>;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
    /// When producing, `None` leaves it to Java's partitioner.
    pub partition: Option<i32>,
}

impl Record {
    pub fn new(value: impl Into<Bytes>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    pub fn keyed(key: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        Self { key: Some(key.into()), ..Self::new(value) }
    }

    pub fn with_header(mut self, name: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        self.headers.push((name.into(), Some(value.into())));
        self
    }

    pub fn on(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.value.as_deref().unwrap_or_default()).into_owned()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(self.value.as_deref().unwrap()).unwrap()
    }

    /// Returns the last header of that name.
    #[track_caller]
    pub fn header_bytes(&self, name: &str) -> &[u8] {
        let header = self.headers.iter().rfind(|(own, _)| own == name.as_bytes());
        header.and_then(|(_, value)| value.as_deref()).unwrap_or_else(|| panic!("there is no header {name}"))
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        str::from_utf8(self.header_bytes(name)).unwrap()
    }

    /// Returns the record without its partition and its last block, which must be whole and at the end.
    pub fn original(&self) -> Self {
        let start = self.headers.iter().rposition(|(name, _)| name == b"x-nixie").expect("there is a block");
        let count = self.header("x-nixie").rsplit_once("count=").unwrap().1;
        assert_eq!(count, (self.headers.len() - start - 1).to_string());
        Self { headers: self.headers[..start].to_vec(), partition: None, ..self.clone() }
    }

    pub fn native<'a>(&'a self, topic: &'a str) -> BaseRecord<'a, [u8], [u8]> {
        let mut native = BaseRecord::to(topic).headers(self.native_headers());
        native.key = self.key.as_deref();
        native.payload = self.value.as_deref();
        native.partition = self.partition;
        native
    }

    fn native_headers(&self) -> OwnedHeaders {
        let list = OwnedHeaders::new();
        for (name, value) in &self.headers {
            let (value, length) = value.as_ref().map_or((ptr::null(), 0), |value| (value.as_ptr(), value.len()));
            let native = ptr::from_ref::<BorrowedHeaders>(list.as_borrowed()).cast_mut().cast();
            // SAFETY: a `&BorrowedHeaders` is the address of the C list, which is ours. The bytes are copied.
            unsafe {
                bindings::rd_kafka_header_add(
                    native,
                    name.as_ptr().cast(),
                    name.len() as isize,
                    value.cast(),
                    length as isize,
                )
            };
        }
        list
    }

    /// A header's name ends at its first NUL.
    pub(crate) fn read(message: &BorrowedMessage) -> Self {
        let header = |list: &BorrowedHeaders, index| {
            let mut name = ptr::null();
            let mut value = ptr::null();
            let mut length = 0;
            // SAFETY: the message owns the list and what it points to, and all is copied here.
            unsafe {
                bindings::rd_kafka_header_get_all(
                    ptr::from_ref(list).cast(),
                    index,
                    &mut name,
                    &mut value,
                    &mut length,
                );
                let value = (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), length).to_vec());
                (!name.is_null()).then(|| (CStr::from_ptr(name).to_bytes().to_vec(), value))
            }
        };
        Self {
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: (0..).map_while(|index| header(message.headers()?, index)).collect(),
            partition: Some(message.partition()),
        }
    }
}
