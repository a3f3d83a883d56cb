use std::time::Duration;

/// Would the same input give another result next time?
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// Probably, soon: a timeout, a refused connection, 429, 503.
    Transient,
    /// Not until somebody fixes what all records need: credentials, a dependency.
    Systemic,
    /// No: the record is well formed, and the business refuses it.
    Rejected,
    /// No: the record cannot be read.
    Corrupt,
    /// Unknown: a bug, or an error that nobody classified.
    Defect,
    /// It does not matter: the work is already done.
    Harmless,
}

/// Why an attempt failed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// A stable name to count and match on, such as `http.503`.
    pub error_type: String,
    pub message: String,
    /// The class, unless a classifier says otherwise.
    pub hint: Option<Class>,
    pub retry_after: Option<Duration>,
    pub details: Vec<(String, String)>,
}

/// A classifier's answer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    pub class: Class,
    pub retry_after: Option<Duration>,
    pub destination: Option<String>,
    pub details: Vec<(String, String)>,
}

impl Failure {
    /// A failure with no hint: a `defect`, unless a classifier knows better.
    pub fn new(error_type: impl Into<String>, message: impl ToString) -> Self {
        Self {
            error_type: error_type.into(),
            message: message.to_string(),
            hint: None,
            retry_after: None,
            details: Vec::new(),
        }
    }

    pub fn with_hint(self, class: Class) -> Self {
        Self { hint: Some(class), ..self }
    }
}

impl Verdict {
    pub fn new(class: Class) -> Self {
        Self { class, retry_after: None, destination: None, details: Vec::new() }
    }

    /// Replaces the class's `then`: `dead-letter`, `quarantine`, `skip`, `hold` or an output.
    pub fn with_destination(self, destination: impl Into<String>) -> Self {
        Self { destination: Some(destination.into()), ..self }
    }
}

macro_rules! constructors {
    ($($name:ident => $class:ident),*) => {
        impl Failure {$(
            #[doc = concat!("A failure that hints [`Class::", stringify!($class), "`].")]
            pub fn $name(error_type: impl Into<String>, message: impl ToString) -> Self {
                Self::new(error_type, message).with_hint(Class::$class)
            }
        )*}

        impl Verdict {$(
            #[doc = concat!("The verdict [`Class::", stringify!($class), "`].")]
            pub fn $name() -> Self {
                Self::new(Class::$class)
            }
        )*}
    };
}

constructors!(
    transient => Transient, systemic => Systemic, rejected => Rejected,
    corrupt => Corrupt, defect => Defect, harmless => Harmless
);

macro_rules! annotations {
    ($($type:ty),*) => {$(
        impl $type {
            /// Asks for a wait before the next attempt. A long one picks a retry topic.
            pub fn with_retry_after(self, wait: Duration) -> Self {
                Self { retry_after: Some(wait), ..self }
            }

            /// Adds a name and a value to the dead letter's `x-failure-details`.
            pub fn with_detail(mut self, name: impl Into<String>, value: impl ToString) -> Self {
                self.details.push((name.into(), value.to_string()));
                self
            }
        }
    )*};
}

annotations!(Failure, Verdict);
