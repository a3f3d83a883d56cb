//! The standard `OTEL_*` variables, where the SDK does not read them itself.
//!
//! As their specification asks, an empty one is unset, and an unknown value is logged and passed over:
//! platforms set them for every workload alike.

use std::collections::BTreeMap;
use std::str::FromStr;

#[derive(Default)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    pub fn of_process() -> Self {
        let variables = std::env::vars_os();
        variables.filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?))).collect()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// What each of the variable's words stands for, or `None` if it names none of them.
    pub fn choices<T: Copy>(&self, name: &str, known: &[(&str, T)]) -> Option<Vec<T>> {
        let meaning = |word: &str| {
            let found = known.iter().find(|(known, _)| known.eq_ignore_ascii_case(word.trim()));
            if found.is_none() {
                let words: Vec<_> = known.iter().map(|(word, _)| *word).collect();
                pass_over(name, word, &format!("use one of {}", words.join(", ")));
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
            pass_over(name, text, &format!("write a number from {} to {}", range.start(), range.end()));
        }
        number
    }
}

impl<T: AsRef<str>> FromIterator<(T, T)> for Variables {
    fn from_iter<I: IntoIterator<Item = (T, T)>>(variables: I) -> Self {
        let owned = variables.into_iter().map(|(name, value)| (name.as_ref().into(), value.as_ref().trim().into()));
        Self(owned.filter(|(name, value): &(String, String)| name.starts_with("OTEL_") && !value.is_empty()).collect())
    }
}

fn pass_over(variable: &str, value: &str, mend: &str) {
    tracing::warn!(variable, value, mend, "a variable's value is not known, and has no effect");
}
