//! One running copy of a plugin. After any error it must be dropped: a trap poisons its store.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use wasmtime::component::{Component, ComponentExportIndex, Resource, TypedFunc};
use wasmtime::{Result, Store, ensure, format_err};

use super::batch::{BatchResults, BatchState};
use super::bindings::batch::Host as _;
use super::bindings::{self, Failure, Message, Verdict};
use super::deadline::{CallTimer, DeadlineExceeded};
use super::http::{CallRequests, RequestSummary};
use super::outcome::{self, Outcome};
use super::runtime::Compiled;
use super::state::{Grants, InstanceState};
use crate::record::{Output, Record, Role};

/// A short `timeout` is meant for records, not for a language runtime that starts up.
const MIN_START_TIMEOUT: Duration = Duration::from_secs(1);
/// Two ticks give a call at least one whole tick, so a quick call never yields.
const FIRST_YIELD_TICKS: u64 = 2;
/// A batch's values take at most this part of the plugin's `memory`.
const VALUES_SHARE_OF_MEMORY: usize = 32;

type Process = TypedFunc<(Resource<Message>,), (Result<(), Failure>,)>;
type ProcessBatch = TypedFunc<(Resource<Message>, Vec<u8>, Vec<u32>), ()>;
type Classify = TypedFunc<(Resource<Message>, Failure), (Option<Verdict>,)>;
type Configure = TypedFunc<(String,), (Result<(), String>,)>;

#[derive(Debug, thiserror::Error)]
#[error("it refuses its settings: {0}")]
pub struct SettingsRefused(String);

#[derive(Clone)]
pub struct Exports {
    pub process: Option<ComponentExportIndex>,
    pub process_batch: Option<ComponentExportIndex>,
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
            process_batch: find(bindings::PROCESS_BATCH),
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
    process_batch: Option<ProcessBatch>,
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
            let process_batch =
                exports.process_batch.map(|index| instance.get_typed_func(&mut store, index)).transpose()?;
            let classify = exports.classify.map(|index| instance.get_typed_func(&mut store, index)).transpose()?;
            if let Some(configure) = configure {
                let (answer,) = configure.call_async(&mut store, (settings.into(),)).await?;
                answer.map_err(|reason| SettingsRefused(outcome::cap(reason, 2048)))?;
            }
            Ok((process, process_batch, classify))
        };
        let started = call_timer.within(deadline, timeout, pin!(start)).await;
        match started {
            Ok((process, process_batch, classify)) => {
                Ok(Box::new(Self { store, call_timer, process, process_batch, classify }))
            }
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

    /// After an error no result counts, since a record's late work may have been cut off.
    pub async fn process_batch(&mut self, batch: BatchState, time_limit: Duration) -> Result<BatchResults> {
        let deadline = Instant::now() + time_limit;
        self.store.set_epoch_deadline(FIRST_YIELD_TICKS);
        let call = &mut self.store.data_mut().call;
        let values = self.process_batch.map(|it| (it, batch.values(call.grants.memory / VALUES_SHARE_OF_MEMORY)));
        call.batch = Some(batch);
        call.outputs = Some(Vec::new());
        call.attempt = 1;
        call.requests = None;
        call.deadline = deadline;

        let (store, process) = (&mut self.store, self.process);
        let run = async {
            if let Some((process_batch, (values, offsets))) = values {
                return process_batch.call_async(store, (Resource::new_borrow(0), values, offsets)).await;
            }
            // Without the export, only the host's own work is shared.
            let process = process.ok_or_else(|| format_err!("the plugin has no processor"))?;
            while store.data_mut().next()? >= 0 {
                if let (Err(failure),) = process.call_async(&mut *store, (Resource::new_borrow(0),)).await? {
                    store.data_mut().fail(failure)?;
                }
            }
            Ok(())
        };
        // The route waits meanwhile, so the time in a queue for a core counts too.
        let ended = timeout_at(deadline, self.call_timer.within(deadline, time_limit, pin!(run))).await;

        let call = &mut self.store.data_mut().call;
        call.outputs = None;
        let batch = call.batch.take().expect("it was set above");
        ended.unwrap_or_else(|_| Err(DeadlineExceeded::Computing(time_limit).into()))?;
        ensure!(!batch.is_unfinished(), "the plugin has returned in the middle of a record");
        Ok(batch.results)
    }

    /// Whether the last call has waited for I/O or a timer.
    pub fn has_waited(&self) -> bool {
        self.call_timer.has_waited()
    }

    /// How long the last call has waited for a core.
    pub fn queued(&self) -> Duration {
        self.call_timer.queued()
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

fn with_panic(error: wasmtime::Error, store: &Store<InstanceState>) -> wasmtime::Error {
    match store.data().stderr.last_panic() {
        Some(panic) => error.context(panic),
        None => error,
    }
}
