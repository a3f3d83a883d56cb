//! A request's named values: a query string, or the `filter` of a body.

use std::fmt::Display;
use std::str::FromStr;

use axum::extract::{FromRequestParts, Query};
use hyper::http::request::Parts;
use serde_json::{Map, Value};

use super::backend::Backend;
use super::refusal::Refusal;
use crate::clock::now;
use crate::desk::Filter;
use crate::desk::page::Stretch;
use crate::letter::State;
use crate::record::Class;

const USUAL_PAGE: usize = 50;
const MAX_PAGE: usize = 1000;

/// Those that have yet to be taken.
pub struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub fn of_object(object: Map<String, Value>) -> Result<Self, Refusal> {
        let mut pairs = Vec::new();
        for (name, value) in object {
            let values = if let Value::Array(values) = value { values } else { vec![value] };
            let wrong = || {
                Refusal::malformed(format_args!(
                    "`filter.{name}`: write a text, or a list of one or more; only a key may be empty"
                ))
            };
            // A script that has found no ids, or has a variable unset, must not act on every letter.
            if values.is_empty() {
                return Err(wrong());
            }
            for value in values {
                let text = value.as_str().filter(|text| !text.is_empty() || name == "key");
                pairs.push((name.clone(), text.ok_or_else(wrong)?.into()));
            }
        }
        Ok(Self(pairs))
    }

    pub fn one<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>, Refusal> {
        let mut values = self.all(name)?;
        match (values.pop(), values.is_empty()) {
            (value, true) => Ok(value),
            _ => Err(Refusal::malformed(format_args!("`{name}` is given twice; keep one"))),
        }
    }

    pub fn stretch(&mut self) -> Result<Stretch, Refusal> {
        match (self.one("before")?, self.one("size")?.unwrap_or(USUAL_PAGE)) {
            (before, size @ 1..=MAX_PAGE) => Ok(Stretch { before, size }),
            _ => Err(Refusal::malformed(format_args!("`size`: write a number from 1 to {MAX_PAGE}"))),
        }
    }

    /// Of all the rest. A name that it does not know is refused, since without it more letters would match.
    pub fn filter(mut self, backend: &Backend, usual_state: Option<State>) -> Result<Filter, Refusal> {
        let states = State::ALL.map(|state| (state.name(), Some(state))).into_iter().chain([("all", None)]);
        let class = |text: String| among("class", &text, Class::ALL.map(|class| (class.name(), class.name().into())));
        let filter = Filter {
            ids: self.all("id")?.into_iter().collect(),
            origins: self.all("origin")?.into_iter().collect(),
            classes: self.all("class")?.into_iter().map(class).collect::<Result<_, _>>()?,
            error_types: self.all("error_type")?,
            message: self.one("message")?,
            keys: self.all("key")?,
            trace_id: self.one("trace_id")?,
            search: self.one("search")?,
            route: self.one("route")?,
            topic: self.one("topic")?,
            group: self.one("group")?,
            plugin: self.one("plugin")?,
            since: self.one("since")?,
            until: self.one("until")?,
            now: now(),
            state: self.one::<String>("state")?.map_or(Ok(usual_state), |text| among("state", &text, states))?,
            limit: self.one("limit")?,
        };
        filter.route.iter().try_for_each(|route| backend.station(route).map(drop))?;
        match self.0.first() {
            Some((name, _)) => {
                Err(Refusal::malformed(format_args!("there is no filter `{name}`; /api/v1/openapi.yaml lists them")))
            }
            None => Ok(filter),
        }
    }

    fn all<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Vec<T>, Refusal> {
        let values = self.0.extract_if(.., |(given, _)| given == name).map(|(_, value)| value.parse());
        values.collect::<Result<_, _>>().map_err(|mend| Refusal::malformed(format_args!("`{name}`: {mend}")))
    }
}

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Query::try_from_uri(&parts.uri).map(|Query(pairs)| Self(pairs)).map_err(Refusal::malformed)
    }
}

fn among<T>(name: &str, text: &str, known: impl IntoIterator<Item = (&'static str, T)>) -> Result<T, Refusal> {
    let (names, values): (Vec<_>, Vec<_>) = known.into_iter().unzip();
    let found = names.iter().zip(values).find(|(known, _)| known.eq_ignore_ascii_case(text));
    let unknown = || Refusal::malformed(format_args!("`{name}`: write one of {}", names.join(", ")));
    found.map(|(_, value)| value).ok_or_else(unknown)
}
