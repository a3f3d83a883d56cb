//! The standard `OTEL_*` variables, where the SDK does not read them itself.
//!
//! As their specification asks, an empty one is unset, and an unknown value is logged and passed over:
//! platforms set them for every workload alike.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

#[derive(Default)]
pub struct OtelVariables {
    values: BTreeMap<String, String>,
    /// Each ignored value is logged once, although traces and metrics both read the shared variables.
    ignored: RefCell<BTreeSet<String>>,
}

impl OtelVariables {
    pub fn of_process() -> Self {
        let variables = std::env::vars_os();
        variables.filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?))).collect()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// Returns what each of the variable's words stands for, or `None` if it has no known word.
    pub fn choices<T: Copy>(&self, name: &str, known: &[(&str, T)]) -> Option<Vec<T>> {
        let meaning = |word: &str| {
            let found = known.iter().find(|(known, _)| known.eq_ignore_ascii_case(word.trim()));
            if found.is_none() {
                let words: Vec<_> = known.iter().map(|(word, _)| *word).collect();
                self.warn_ignored(name, word, &format!("use one of {}", words.join(", ")));
            }
            found.map(|(_, meaning)| *meaning)
        };
        Some(self.get(name)?.split(',').filter_map(meaning).collect::<Vec<_>>()).filter(|chosen| !chosen.is_empty())
    }

    pub fn choice<T: Copy>(&self, name: &str, known: &[(&str, T)]) -> Option<T> {
        self.choices(name, known).map(|chosen| chosen[0])
    }

    pub fn number<T>(&self, name: &str, range: std::ops::RangeInclusive<T>) -> Option<T>
    where
        T: FromStr + PartialOrd + std::fmt::Display,
    {
        let text = self.get(name)?;
        let number = text.parse().ok().filter(|number| range.contains(number));
        if number.is_none() {
            self.warn_ignored(
                name,
                text,
                &format!(
                    "write a number with no unit, from {} to {}; times are in milliseconds",
                    range.start(),
                    range.end()
                ),
            );
        }
        number
    }

    fn warn_ignored(&self, variable: &str, value: &str, fix: &str) {
        if self.ignored.borrow_mut().insert(format!("{variable}={value}")) {
            tracing::warn!(variable, value, mend = fix, "a variable's value is not known, and has no effect");
        }
    }
}

impl<T: AsRef<str>> FromIterator<(T, T)> for OtelVariables {
    fn from_iter<I: IntoIterator<Item = (T, T)>>(variables: I) -> Self {
        let owned = variables.into_iter().map(|(name, value)| (name.as_ref().into(), value.as_ref().trim().into()));
        let is_set = |(name, value): &(String, String)| name.starts_with("OTEL_") && !value.is_empty();
        Self { values: owned.filter(is_set).collect(), ..Self::default() }
    }
}
