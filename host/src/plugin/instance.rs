//! One running copy of a plugin. After any error it must be dropped: a trap poisons its store.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use wasmtime::component::{Component, ComponentExportIndex, Resource, TypedFunc};
use wasmtime::{Result, Store, format_err};

use super::bindings::{self, Failure, Message, Verdict};
use super::deadline::Stopwatch;
use super::outcome::{self, Outcome};
use super::runtime::Compiled;
use super::state::{Grants, State};
use crate::record::{Output, Record, Role};

/// A short `timeout` is meant for records, not for a language runtime that starts up.
const MIN_START_TIMEOUT: Duration = Duration::from_secs(1);
/// At least one whole tick, so that a quick call never yields.
const FIRST_YIELD_TICKS: u64 = 2;

type Process = TypedFunc<(Resource<Message>,), (Result<(), Failure>,)>;
type Classify = TypedFunc<(Resource<Message>, Failure), (Option<Verdict>,)>;
type Configure = TypedFunc<(String,), (Result<(), String>,)>;

#[derive(Debug, thiserror::Error)]
#[error("it refuses its settings: {0}")]
pub struct SettingsRefused(String);

#[derive(Clone)]
pub struct Exports {
    pub process: Option<ComponentExportIndex>,
    pub classify: Option<ComponentExportIndex>,
    pub configure: Option<ComponentExportIndex>,
}

impl Exports {
    pub fn of(component: &Component) -> Self {
        let find = |(interface, function): (&str, &str)| {
            component.get_export_index(Some(&component.get_export_index(None, interface)?), function)
        };
        Self {
            process: find(bindings::PROCESS),
            classify: find(bindings::CLASSIFY),
            configure: find(bindings::CONFIGURE),
        }
    }

    pub fn roles(&self) -> Vec<Role> {
        Role::ALL
            .into_iter()
            .zip([self.process, self.classify])
            .filter_map(|(role, found)| found.map(|_| role))
            .collect()
    }
}

/// What a call is for.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub record: &'a Arc<Record>,
    pub attempt: u32,
    /// The plugin's `timeout` runs from here.
    pub began: Instant,
}

pub struct Instance {
    store: Store<State>,
    stopwatch: Stopwatch,
    process: Option<Process>,
    classify: Option<Classify>,
}

impl Instance {
    pub async fn start(
        compiled: &Compiled,
        exports: &Exports,
        grants: &Arc<Grants>,
        settings: &str,
    ) -> Result<Box<Self>> {
        let timeout = grants.timeout.max(MIN_START_TIMEOUT);
        let deadline = Instant::now() + timeout;
        let mut store = Store::new(compiled.engine(), State::new(grants.clone(), deadline));
        store.limiter(|state| &mut state.budget);
        store.set_hostcall_fuel(grants.memory);
        store.set_epoch_deadline(FIRST_YIELD_TICKS);
        let stopwatch = store.data().call.stopwatch.clone();
        stopwatch.attach(&mut store, grants.turnstile.clone());

        let start = async {
            let instance = compiled.instantiate_async(&mut store).await?;
            let configure: Option<Configure> =
                exports.configure.map(|index| instance.get_typed_func(&mut store, index)).transpose()?;
            let process = exports.process.map(|index| instance.get_typed_func(&mut store, index)).transpose()?;
            let classify = exports.classify.map(|index| instance.get_typed_func(&mut store, index)).transpose()?;
            if let Some(configure) = configure {
                let (answer,) = configure.call_async(&mut store, (settings.into(),)).await?;
                answer.map_err(|reason| SettingsRefused(outcome::cap(reason, 2048)))?;
            }
            Ok((process, classify))
        };
        let started = stopwatch.within(deadline, timeout, pin!(start)).await;
        match started {
            Ok((process, classify)) => Ok(Box::new(Self { store, stopwatch, process, classify })),
            Err(error) => Err(with_panic(error, &store)),
        }
    }

    pub async fn process(&mut self, turn: Turn<'_>) -> Result<Outcome<Vec<Output>>> {
        let process = self.process.ok_or_else(|| format_err!("the plugin has no processor"))?;
        self.store.data_mut().call.outputs = Some(Vec::new());
        let (deadline, timeout) = self.begin(turn);
        let store = &mut self.store;
        let call = async {
            let (answer,) = process.call_async(store, (Resource::new_borrow(0),)).await?;
            Ok(answer.map_err(|failure| Box::new(outcome::from_plugin(failure))))
        };
        let answer = self.stopwatch.within(deadline, timeout, pin!(call)).await;
        let answer = self.end(answer)?;

        let state = self.store.data_mut();
        state.budget.clear_outputs();
        let outputs = state.call.outputs.take().unwrap_or_default();
        let undeclared = state.call.undeclared_output.take();
        Ok(answer.and_then(|()| undeclared.map_or(Ok(outputs), |name| Err(outcome::undeclared_output(&name).into()))))
    }

    pub async fn classify(&mut self, turn: Turn<'_>, failure: Failure) -> Result<Option<Verdict>> {
        let classify = self.classify.ok_or_else(|| format_err!("the plugin has no classifier"))?;
        let (deadline, timeout) = self.begin(turn);
        let call = classify.call_async(&mut self.store, (Resource::new_borrow(0), failure));
        let answer = self.stopwatch.within(deadline, timeout, pin!(call)).await;
        Ok(self.end(answer)?.0)
    }

    /// Gives the call's deadline and its timeout.
    fn begin(&mut self, Turn { record, attempt, began }: Turn<'_>) -> (Instant, Duration) {
        self.store.set_epoch_deadline(FIRST_YIELD_TICKS);
        let call = &mut self.store.data_mut().call;
        (call.record, call.attempt, call.has_told_logs) = (Some(record.clone()), attempt, false);
        call.deadline = began + call.grants.timeout;
        (call.deadline, call.grants.timeout)
    }

    fn end<T>(&mut self, answer: Result<T>) -> Result<T> {
        self.store.data_mut().call.record = None;
        answer.map_err(|error| with_panic(error, &self.store))
    }
}

/// What the plugin said before it trapped.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Panic(String);

fn with_panic(error: wasmtime::Error, store: &Store<State>) -> wasmtime::Error {
    match store.data().stderr.last_panic() {
        Some(message) => error.context(Panic(message)),
        None => error,
    }
}
