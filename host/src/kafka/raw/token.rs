//! Gives one OAUTHBEARER token to every live client. librdkafka's own callback would need each client to be polled.

use std::ffi::CString;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rdkafka::admin::AdminClient;
use rdkafka::bindings;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{Producer, ThreadedProducer};

use super::text;
use crate::kafka::error_reporter::ErrorReporter;
use crate::record::Millis;

// Not `Debug`: it is a secret.
pub struct BearerToken {
    pub text: CString,
    pub expires_at: Millis,
    pub principal: CString,
    /// The names and the values alternate.
    pub extensions: Vec<CString>,
}

#[derive(Default)]
pub struct TokenHolders(Mutex<State>);

#[derive(Default)]
struct State {
    token: Option<BearerToken>,
    clients: Vec<LiveClient>,
}

/// A client is in the list only until its `Client` is dropped.
#[derive(PartialEq)]
struct LiveClient(*mut bindings::rd_kafka_t);

// SAFETY: librdkafka's clients may be used from any thread.
unsafe impl Send for LiveClient {}

/// A client of librdkafka, which gets each new token for as long as it lives.
pub struct Client<T: Native> {
    inner: T,
    holders: Option<Arc<TokenHolders>>,
}

pub trait Native {
    /// The pointer stays the same, and valid, until `self` is dropped.
    fn native(&self) -> *mut bindings::rd_kafka_t;
}

impl Native for BaseConsumer<ErrorReporter> {
    fn native(&self) -> *mut bindings::rd_kafka_t {
        self.client().native_ptr()
    }
}

impl Native for ThreadedProducer<ErrorReporter> {
    fn native(&self) -> *mut bindings::rd_kafka_t {
        self.client().native_ptr()
    }
}

impl Native for AdminClient<ErrorReporter> {
    fn native(&self) -> *mut bindings::rd_kafka_t {
        self.inner().native_ptr()
    }
}

impl TokenHolders {
    /// The error is librdkafka's reason to refuse the token.
    pub fn replace(&self, token: BearerToken) -> Result<(), String> {
        let mut state = self.lock();
        state.clients.iter().try_for_each(|client| client.set(&token))?;
        state.token = Some(token);
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LiveClient {
    fn set(&self, token: &BearerToken) -> Result<(), String> {
        let (mut extensions, mut reason) = (Vec::from_iter(token.extensions.iter().map(|it| it.as_ptr())), [0; 256]);
        // SAFETY: the caller holds the list's lock, so the client lives. The call copies all strings, and ends the
        // reason with a NUL.
        unsafe {
            let code = bindings::rd_kafka_oauthbearer_set_token(
                self.0,
                token.text.as_ptr(),
                token.expires_at,
                token.principal.as_ptr(),
                extensions.as_mut_ptr(),
                extensions.len(),
                reason.as_mut_ptr(),
                reason.len(),
            );
            if code as i32 == 0 { Ok(()) } else { Err(text(reason.as_ptr())) }
        }
    }
}

impl<T: Native> Client<T> {
    pub fn new(inner: T, holders: Option<Arc<TokenHolders>>) -> Self {
        if let Some(holders) = &holders {
            let (mut state, client) = (holders.lock(), LiveClient(inner.native()));
            // An expired token is refused, and the client then waits for the next.
            let _ = state.token.as_ref().map(|token| client.set(token));
            state.clients.push(client);
        }
        Self { inner, holders }
    }
}

impl<T: Native> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T: Native> Drop for Client<T> {
    fn drop(&mut self) {
        if let Some(holders) = &self.holders {
            holders.lock().clients.retain(|client| *client != LiveClient(self.inner.native()));
        }
    }
}
