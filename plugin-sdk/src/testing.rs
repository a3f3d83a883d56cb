//! A fake message and a fake HTTP service, for `cargo test`. Absent from Wasm builds.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::time::SystemTime;

use crate::http::{Error, Request, Response};
use crate::{Failure, Header, Message, Origin};

/// A record that a plugin emitted or forwarded.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    pub output: String,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<Header>,
}

impl Message<'static> {
    /// A first attempt at `test:0:0`, with this value and no key.
    pub fn fake(value: impl Into<Vec<u8>>) -> Self {
        Self::fake_tombstone().with(|record| record.value = Some(value.into()))
    }

    pub fn fake_tombstone() -> Self {
        Self::new(Record {
            key: None,
            value: None,
            headers: Vec::new(),
            origin: Origin { topic: "test".into(), partition: 0, offset: 0, timestamp_ms: None },
            attempt: 1,
            redrives: 0,
            sent: RefCell::default(),
            call: PhantomData,
        })
    }

    pub fn with_key(self, key: impl Into<Vec<u8>>) -> Self {
        self.with(|record| record.key = Some(key.into()))
    }

    pub fn with_header(self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.with(|record| record.headers.push(Header::new(name, value)))
    }

    pub fn with_origin(self, origin: Origin) -> Self {
        self.with(|record| record.origin = origin)
    }

    pub fn with_attempt(self, attempt: u32) -> Self {
        self.with(|record| record.attempt = attempt)
    }

    pub fn with_redrives(self, redrives: u32) -> Self {
        self.with(|record| record.redrives = redrives)
    }

    /// What was emitted or forwarded. nixie sends it only if the attempt succeeds.
    pub fn sent(&self) -> Vec<Sent> {
        self.record.sent.borrow().clone()
    }

    fn with(self, change: impl FnOnce(&mut Record)) -> Self {
        let mut record = self.record;
        change(&mut record);
        Self::new(record)
    }
}

pub(crate) struct Record<'call> {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<Header>,
    origin: Origin,
    attempt: u32,
    redrives: u32,
    sent: RefCell<Vec<Sent>>,
    call: PhantomData<&'call ()>,
}

impl Record<'_> {
    pub fn key(&self) -> Option<Vec<u8>> {
        self.key.clone()
    }

    pub fn value(&self) -> Option<Vec<u8>> {
        self.value.clone()
    }

    pub fn value_json(&self) -> Result<Option<Vec<u8>>, Failure> {
        Ok(self.value())
    }

    pub fn key_json(&self) -> Result<Option<Vec<u8>>, Failure> {
        Ok(self.key())
    }

    pub fn has_registry(&self) -> bool {
        false
    }

    pub fn header(&self, name: &str) -> Option<Vec<u8>> {
        self.headers.iter().rfind(|header| header.name == name)?.value.clone()
    }

    pub fn headers(&self) -> Vec<Header> {
        self.headers.clone()
    }

    pub fn origin(&self) -> Origin {
        self.origin.clone()
    }

    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    pub fn redrives(&self) -> u32 {
        self.redrives
    }

    pub fn emit(&self, output: &str, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) {
        self.sent.borrow_mut().push(Sent {
            output: output.into(),
            key: key.map(Vec::from),
            value: value.map(Vec::from),
            headers: headers.into(),
        });
    }

    pub fn forward(&self, output: &str) {
        self.emit(output, self.key.as_deref(), self.value.as_deref(), &self.headers);
    }
}

type Service = Box<dyn FnMut(&Request) -> Result<Response, Error>>;

thread_local! {
    static SERVICE: RefCell<Service> = RefCell::new(Box::new(|_| Err(Error::Denied)));
    static REQUESTS: RefCell<Vec<Request>> = RefCell::default();
}

/// Answers this thread's HTTP requests from now on. Until then they are denied.
pub fn serve(service: impl FnMut(&Request) -> Result<Response, Error> + 'static) {
    SERVICE.set(Box::new(service));
}

/// Takes the requests made on this thread so far.
pub fn requests() -> Vec<Request> {
    REQUESTS.take()
}

pub(crate) fn send(request: &Request) -> Result<Response, Error> {
    REQUESTS.with_borrow_mut(|requests| requests.push(request.clone()));
    let mut response = SERVICE.with_borrow_mut(|service| service(request))?;
    response.body.truncate(request.response_limit);
    Ok(response)
}

pub(crate) fn now() -> SystemTime {
    SystemTime::now()
}

pub(crate) fn log(line: &str) {
    eprintln!("{line}");
}
