use super::types;
use crate::{Failure, Header, Origin};

/// The record that the host holds.
pub(crate) struct Record<'call>(pub &'call types::Message);

impl Record<'_> {
    pub fn value_json(&self) -> Result<Option<Vec<u8>>, Failure> {
        self.0.value_json().map_err(Failure::from)
    }

    pub fn key_json(&self) -> Result<Option<Vec<u8>>, Failure> {
        self.0.key_json().map_err(Failure::from)
    }

    pub fn headers(&self) -> Vec<Header> {
        let headers = self.0.headers().into_iter();
        headers.map(|types::Header { name, value }| Header { name, value }).collect()
    }

    pub fn origin(&self) -> Origin {
        let types::Origin { topic, partition, offset, timestamp_ms } = self.0.origin();
        Origin { topic, partition, offset, timestamp_ms }
    }

    pub fn emit(&self, output: &str, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) {
        let headers: Vec<_> =
            headers.iter().cloned().map(|Header { name, value }| types::Header { name, value }).collect();
        self.0.emit(output, key, value, &headers);
    }
}

/// The other methods need no conversion.
impl std::ops::Deref for Record<'_> {
    type Target = types::Message;

    fn deref(&self) -> &types::Message {
        self.0
    }
}
