//! A record's key and value as they are sent: decoded if they name a schema, and otherwise as they are.

use nixie_sdk::{Failure, Message};

pub struct Parts<'a> {
    pub message: &'a Message<'a>,
    /// With no registry, a service may well decode the bytes itself.
    decodes: bool,
}

impl<'a> Parts<'a> {
    pub fn new(message: &'a Message<'a>, may_decode: bool) -> Self {
        Self { message, decodes: may_decode && message.has_registry() }
    }

    /// Returns `None` if the value is sent as it is.
    pub fn decoded_value(&self) -> Result<Option<&'a [u8]>, Failure> {
        Ok(if self.decodes {
            self.message.value_json()?.filter(|json| Some(*json) != self.message.value())
        } else {
            None
        })
    }

    pub fn decoded_key(&self) -> Result<Option<&'a [u8]>, Failure> {
        Ok(if self.decodes { self.message.key_json()?.filter(|json| Some(*json) != self.message.key()) } else { None })
    }
}
