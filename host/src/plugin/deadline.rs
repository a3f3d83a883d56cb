//! A deadline that holds while a plugin computes and while it waits in a host call.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use wasmtime::{Store, UpdateDeadline};

#[derive(Debug, thiserror::Error)]
pub enum Overrun {
    #[error("the plugin was still waiting after its `timeout` of {}", humantime::format_duration(*.0))]
    Waiting(Duration),
    #[error("the plugin was still computing after its `timeout` of {}", humantime::format_duration(*.0))]
    Computing(Duration),
}

/// Knows whether a store paused to let others compute, or to wait for I/O.
pub struct Stopwatch {
    has_yielded: Arc<AtomicBool>,
}

impl Stopwatch {
    pub fn attach<T>(store: &mut Store<T>) -> Self {
        let has_yielded = Arc::new(AtomicBool::new(false));
        let flag = has_yielded.clone();
        store.epoch_deadline_callback(move |_| {
            flag.store(true, Ordering::Relaxed);
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        Self { has_yielded }
    }

    /// A call that never pauses sets no timer. After an overrun the store must be dropped.
    ///
    /// The overrun is put down to whatever took most of the time: a call that waits for a dead service,
    /// and happens to be computing at the end, must not count as a defect.
    pub async fn within<T>(
        &self,
        deadline: Instant,
        timeout: Duration,
        call: impl Future<Output = wasmtime::Result<T>>,
    ) -> wasmtime::Result<T> {
        let mut call = pin!(call);
        let (mut timer, mut waiting_since, mut waited) = (None, None::<Instant>, Duration::ZERO);
        poll_fn(|context| {
            waited += waiting_since.take().map(|since| since.elapsed()).unwrap_or_default();
            if let Poll::Ready(result) = call.as_mut().poll(context) {
                return Poll::Ready(result);
            }
            let now = Instant::now();
            if !self.has_yielded.swap(false, Ordering::Relaxed) {
                waiting_since = Some(now);
            }
            let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
            if now < deadline && timer.as_mut().poll(context).is_pending() {
                return Poll::Pending;
            }
            let overrun = if waited * 2 >= timeout { Overrun::Waiting(timeout) } else { Overrun::Computing(timeout) };
            Poll::Ready(Err(overrun.into()))
        })
        .await
    }
}
