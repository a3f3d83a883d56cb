//! One running copy of a plugin. After any error it must be dropped: a trap poisons its store.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use wasmtime::component::{Component, ComponentExportIndex, Resource, TypedFunc};
use wasmtime::{Result, Store, format_err};

use super::bindings::{self, Failure, Message, Verdict};
use super::deadline::CallTimer;
use super::http::{CallRequests, RequestSummary};
use super::outcome::{self, Outcome};
use super::runtime::Compiled;
use super::state::{Grants, InstanceState};
use crate::record::{Output, Record, Role};

/// A short `timeout` is meant for records, not for a language runtime that starts up.
const MIN_START_TIMEOUT: Duration = Duration::from_secs(1);
/// Two ticks give a call at least one whole tick, so a quick call never yields.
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

/// The record and the attempt that a call is made for.
#[derive(Clone, Copy)]
pub struct CallArgs<'a> {
    pub record: &'a Arc<Record>,
    pub attempt: u32,
    /// The plugin's `timeout` runs from here.
    pub began: Instant,
    /// The service may still be working on an earlier attempt.
    pub may_be_in_progress: bool,
}

impl<'a> CallArgs<'a> {
    pub fn new(record: &'a Arc<Record>, attempt: u32) -> Self {
        Self { record, attempt, began: Instant::now(), may_be_in_progress: false }
    }
}

pub struct Instance {
    store: Store<InstanceState>,
    call_timer: CallTimer,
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
        let mut store = Store::new(compiled.engine(), InstanceState::new(grants.clone(), deadline));
        store.limiter(|state| &mut state.budget);
        store.set_hostcall_fuel(grants.memory);
        store.set_epoch_deadline(FIRST_YIELD_TICKS);
        let call_timer = store.data().call.call_timer.clone();
        call_timer.attach(&mut store, grants.cpu_permits.clone());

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
        let started = call_timer.within(deadline, timeout, pin!(start)).await;
        match started {
            Ok((process, classify)) => Ok(Box::new(Self { store, call_timer, process, classify })),
            Err(error) => Err(with_panic(error, &store)),
        }
    }

    pub async fn process(&mut self, args: CallArgs<'_>) -> Result<Outcome<Vec<Output>>> {
        let process = self.process.ok_or_else(|| format_err!("the plugin has no processor"))?;
        self.store.data_mut().call.outputs = Some(Vec::new());
        let (deadline, timeout) = self.begin(args);
        let store = &mut self.store;
        let call = async {
            let (answer,) = process.call_async(store, (Resource::new_borrow(0),)).await?;
            Ok(answer.map_err(|failure| Box::new(outcome::from_plugin(failure))))
        };
        let answer = self.call_timer.within(deadline, timeout, pin!(call)).await;
        let answer = self.end(answer)?;

        let state = self.store.data_mut();
        state.budget.clear_outputs();
        let outputs = state.call.outputs.take().unwrap_or_default();
        let undeclared = state.call.undeclared_output.take();
        Ok(answer.and_then(|()| undeclared.map_or(Ok(outputs), |name| Err(outcome::undeclared_output(&name).into()))))
    }

    /// Tells how the last call's HTTP requests have ended.
    pub fn request_summary(&self) -> RequestSummary {
        self.store.data().call.requests.as_ref().map(CallRequests::summary).unwrap_or_default()
    }

    pub async fn classify(&mut self, args: CallArgs<'_>, failure: Failure) -> Result<Option<Verdict>> {
        let classify = self.classify.ok_or_else(|| format_err!("the plugin has no classifier"))?;
        let (deadline, timeout) = self.begin(args);
        let call = classify.call_async(&mut self.store, (Resource::new_borrow(0), failure));
        let answer = self.call_timer.within(deadline, timeout, pin!(call)).await;
        Ok(self.end(answer)?.0)
    }

    /// Prepares the store for a call, and returns the call's deadline and timeout.
    fn begin(&mut self, CallArgs { record, attempt, began, .. }: CallArgs<'_>) -> (Instant, Duration) {
        self.store.set_epoch_deadline(FIRST_YIELD_TICKS);
        let call = &mut self.store.data_mut().call;
        call.record = Some(record.clone());
        call.attempt = attempt;
        call.logs_have_trace_id = false;
        call.requests = None;
        call.deadline = began + call.grants.timeout;
        (call.deadline, call.grants.timeout)
    }

    fn end<T>(&mut self, answer: Result<T>) -> Result<T> {
        self.store.data_mut().call.record = None;
        answer.map_err(|error| with_panic(error, &self.store))
    }
}

/// The panic message that the plugin printed before it trapped.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Panic(String);

fn with_panic(error: wasmtime::Error, store: &Store<InstanceState>) -> wasmtime::Error {
    match store.data().stderr.last_panic() {
        Some(message) => error.context(Panic(message)),
        None => error,
    }
}
