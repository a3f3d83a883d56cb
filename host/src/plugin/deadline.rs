//! A deadline that holds while a plugin computes and while it waits in a host call.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use wasmtime::{Store, UpdateDeadline};

use super::cpu_permits::CpuPermits;
use super::ticker::Ticker;

#[derive(Debug, thiserror::Error)]
pub enum DeadlineExceeded {
    #[error("the plugin was still waiting after its `timeout` of {}", humantime::format_duration(*.0))]
    Waiting(Duration),
    #[error("the plugin was still computing after its `timeout` of {}", humantime::format_duration(*.0))]
    Computing(Duration),
}

/// Times a store's calls. The time that one waits for a core does not count: with many calls in flight,
/// a busy host would otherwise blame its own load on their records.
#[derive(Clone)]
pub struct CallTimer(Arc<TimerState>);

struct TimerState {
    ticker: Ticker,
    /// Whether the call is pausing for the host, and not for I/O of its own.
    has_yielded: AtomicBool,
    has_paused: AtomicBool,
    has_waited: AtomicBool,
    queued_micros: AtomicU64,
}

impl CallTimer {
    pub fn new(ticker: Ticker) -> Self {
        let [has_yielded, has_paused, has_waited] = Default::default();
        Self(Arc::new(TimerState { ticker, has_yielded, has_paused, has_waited, queued_micros: AtomicU64::new(0) }))
    }

    pub fn attach<T>(&self, store: &mut Store<T>, cpu_permits: CpuPermits) {
        let pauses = self.0.clone();
        store.epoch_deadline_callback(move |_| {
            let pauses = pauses.clone();
            let mut turn = Box::pin(cpu_permits.clone().yield_now());
            let queue = poll_fn(move |context| {
                let poll = turn.as_mut().poll(context);
                pauses.has_yielded.store(poll.is_pending(), Relaxed);
                poll
            });
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(queue)))
        });
    }

    /// Waits for work of the host's own, which has its own time limit, without using up the call's time.
    pub async fn uncounted<T>(&self, mut work: Pin<&mut impl Future<Output = T>>) -> T {
        poll_fn(|context| {
            let poll = work.as_mut().poll(context);
            self.0.has_yielded.store(poll.is_pending(), Relaxed);
            poll
        })
        .await
    }

    /// Returns how long the current call has waited for a core or a schema. Its deadline moves by that much.
    pub fn queued(&self) -> Duration {
        Duration::from_micros(self.0.queued_micros.load(Relaxed))
    }

    /// Whether the current call has given up its thread, for any reason.
    #[inline]
    pub fn has_paused(&self) -> bool {
        self.0.has_paused.load(Relaxed)
    }

    /// Whether the current call has waited for I/O or a timer of its own.
    pub fn has_waited(&self) -> bool {
        self.0.has_waited.load(Relaxed)
    }

    /// Runs the call until its deadline, after which the store must be dropped. A call that never pauses sets no timer.
    ///
    /// The error names whatever took most of the time: a call that waits for a dead service,
    /// and happens to be computing at the end, must not count as a defect.
    pub async fn within<T>(
        &self,
        deadline: Instant,
        timeout: Duration,
        mut call: Pin<&mut impl Future<Output = wasmtime::Result<T>>>,
    ) -> wasmtime::Result<T> {
        let mut timer = None;
        let mut pause = None::<(Instant, bool)>;
        let mut waited = Duration::ZERO;
        self.0.queued_micros.store(0, Relaxed);
        self.0.has_paused.store(false, Relaxed);
        self.0.has_waited.store(false, Relaxed);
        poll_fn(|context| {
            match pause.take() {
                Some((since, true)) => {
                    self.0.queued_micros.fetch_add(since.elapsed().as_micros() as u64, Relaxed);
                }
                Some((since, false)) => waited += since.elapsed(),
                None => {}
            }
            self.0.ticker.request_ticks();
            if let Poll::Ready(result) = call.as_mut().poll(context) {
                return Poll::Ready(result);
            }
            let (now, has_yielded) = *pause.insert((Instant::now(), self.0.has_yielded.swap(false, Relaxed)));
            self.0.has_paused.store(true, Relaxed);
            self.0.has_waited.fetch_or(!has_yielded, Relaxed);
            let deadline = deadline + self.queued();
            let mut is_timer_set = || timer.insert(Box::pin(sleep_until(deadline))).as_mut().poll(context).is_pending();
            if now < deadline && (has_yielded || is_timer_set()) {
                return Poll::Pending;
            }
            let exceeded = if waited * 2 >= timeout {
                DeadlineExceeded::Waiting(timeout)
            } else {
                DeadlineExceeded::Computing(timeout)
            };
            Poll::Ready(Err(exceeded.into()))
        })
        .await
    }
}
