//! A request's named values: a query string, or the `filter` of a body.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Query};
use hyper::http::request::Parts;
use serde_json::{Map, Value};

use super::backend::Backend;
use super::error::ApiError;
use crate::clock::now;
use crate::dlt::fix::EnvAccess;
use crate::dlt::view::PageRequest;
use crate::dlt::{Condition, Filter};
use crate::letter::LetterState;
use crate::record::Class;

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 1000;
const CONDITION_TIMEOUT: Duration = Duration::from_secs(30);

/// These are the parameters that have yet to be taken.
pub struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub fn of_object(object: Map<String, Value>) -> Result<Self, ApiError> {
        let mut pairs = Vec::new();
        for (name, value) in object {
            let values = if let Value::Array(values) = value { values } else { vec![value] };
            let wrong = || {
                ApiError::malformed(format_args!(
                    "`filter.{name}`: write a text, or a list of one or more; only a key may be empty"
                ))
            };
            // A script that has found no ids, or has a variable unset, must not act on every dead letter.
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

    pub fn one<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>, ApiError> {
        let mut values = self.all(name)?;
        match (values.pop(), values.is_empty()) {
            (value, true) => Ok(value),
            _ => Err(ApiError::malformed(format_args!("`{name}` is given twice; keep one"))),
        }
    }

    pub fn size(&mut self) -> Result<usize, ApiError> {
        let size = Some(self.one("size")?.unwrap_or(DEFAULT_PAGE)).filter(|size| (1..=MAX_PAGE).contains(size));
        size.ok_or_else(|| ApiError::malformed(format_args!("`size`: write a number from 1 to {MAX_PAGE}")))
    }

    pub fn page(&mut self) -> Result<PageRequest, ApiError> {
        Ok(PageRequest { before: self.one("before")?, size: self.size()? })
    }

    /// Makes a filter of all remaining parameters. It blocks while a jq expression compiles.
    pub fn filter(mut self, backend: &Backend, default_state: Option<LetterState>) -> Result<Filter, ApiError> {
        let states = LetterState::ALL.map(|state| (state.name(), Some(state))).into_iter().chain([("all", None)]);
        let class = |text: String| among("class", &text, Class::ALL.map(|class| (class.name(), class.name().into())));
        // The process's variables hold its secrets.
        let condition = self.one::<String>("where")?.map(|text| Condition::new(&text, EnvAccess::Hidden)).transpose();
        let filter = Filter {
            condition: condition
                .map_err(|error| ApiError::malformed(format_args!("`where`: {error}")))?
                .map(|it| Arc::new(it.within(CONDITION_TIMEOUT))),
            headers: self.all("header")?,
            cluster: self.one("cluster")?,
            redriven_by: self.one("redriven_by")?,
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
            state: self.one::<String>("state")?.map_or(Ok(default_state), |text| among("state", &text, states))?,
            limit: self.one("limit")?,
        };
        filter.route.iter().try_for_each(|route| backend.route_handle(route).map(drop))?;
        self.require_none_left().map(|()| filter)
    }

    /// An unknown name is refused, since ignoring it would match too much.
    pub fn require_none_left(self) -> Result<(), ApiError> {
        match self.0.first() {
            Some((name, _)) => {
                Err(ApiError::malformed(format_args!("there is no filter `{name}`; /api/v1/openapi.yaml lists them")))
            }
            None => Ok(()),
        }
    }

    pub fn all<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Vec<T>, ApiError> {
        let values = self.0.extract_if(.., |(given, _)| given == name).map(|(_, value)| value.parse());
        values.collect::<Result<_, _>>().map_err(|fix| ApiError::malformed(format_args!("`{name}`: {fix}")))
    }
}

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Query::try_from_uri(&parts.uri).map(|Query(pairs)| Self(pairs)).map_err(ApiError::malformed)
    }
}

fn among<T>(name: &str, text: &str, known: impl IntoIterator<Item = (&'static str, T)>) -> Result<T, ApiError> {
    let (names, values): (Vec<_>, Vec<_>) = known.into_iter().unzip();
    let found = names.iter().zip(values).find(|(known, _)| known.eq_ignore_ascii_case(text));
    let unknown = || ApiError::malformed(format_args!("`{name}`: write one of {}", names.join(", ")));
    found.map(|(_, value)| value).ok_or_else(unknown)
}
