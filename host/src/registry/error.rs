//! Why a key or a value could not be decoded or encoded.

use std::fmt::{self, Display};

use super::Frame;
use crate::oauth::TokenError;

#[derive(Debug, Clone, thiserror::Error)]
pub enum DecodeError {
    /// Only this one is the record's fault.
    #[error("{0}")]
    Corrupt(String),
    /// The registry has the schema, and nixie cannot use it.
    #[error("{0}")]
    BadSchema(String),
    #[error(transparent)]
    Outage(#[from] Outage),
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{problem}; {fix}")]
pub struct Outage {
    /// Asking again will not help until somebody changes the credentials or the config.
    pub is_refusal: bool,
    pub problem: String,
    pub fix: &'static str,
}

/// A place where bytes or JSON do not fit their schema. It is boxed, to keep the decoders' results small.
#[derive(Debug)]
pub struct Misfit(Box<(String, String)>);

pub type Fit<T = ()> = Result<T, Misfit>;

impl DecodeError {
    pub(super) fn misfit(Frame { part, id, .. }: &Frame, misfit: &Misfit) -> Self {
        Self::Corrupt(format!("the {} does not fit schema {id}: {misfit}", part.name()))
    }

    pub(super) fn no_registry(Frame { part, id, .. }: &Frame) -> Self {
        Self::Corrupt(format!(
            "the {} looks like Avro or Protobuf from a Schema Registry, with the schema id {id}; \
             set `url` under `[registry]` in the config, or give --registry URL",
            part.name()
        ))
    }
}

impl From<TokenError> for Outage {
    fn from(TokenError { is_refusal, problem, fix }: TokenError) -> Self {
        Self { is_refusal, problem: format!("cannot sign in to the Schema Registry: {problem}"), fix }
    }
}

impl Misfit {
    #[cold]
    pub fn new(problem: impl Display) -> Self {
        Self(Box::new((String::new(), problem.to_string())))
    }

    pub fn cut_short() -> Self {
        Self::new("the bytes end too soon")
    }

    /// The path is written as jq writes it.
    #[cold]
    pub fn in_field(mut self, name: &str) -> Self {
        let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        self.0.0.insert_str(0, &if is_plain { format!(".{name}") } else { format!(".{name:?}") });
        self
    }

    #[cold]
    pub fn in_item(mut self, index: usize) -> Self {
        self.0.0.insert_str(0, &format!("[{index}]"));
        self
    }

    pub fn is_nested(&self) -> bool {
        !self.0.0.is_empty()
    }
}

impl Display for Misfit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        const MAX_PATH_CHARS: usize = 200;
        match &*self.0 {
            (path, problem) if path.is_empty() => problem.fmt(formatter),
            (path, problem) => write!(formatter, "at `{path:.MAX_PATH_CHARS$}`, {problem}"),
        }
    }
}
