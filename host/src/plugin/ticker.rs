//! Advances the epoch, by which a plugin that computes is interrupted.
//!
//! It has its own thread, since spinning plugins may occupy all of tokio's.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Thread;
use std::time::Duration;

use anyhow::{Context, Result};
use wasmtime::{Engine, EngineWeak};

/// How long a plugin computes before it lets other work run.
const TICK: Duration = Duration::from_millis(5);
/// By then each call that computes has been interrupted, and has asked for more ticks.
const TICKS_BEFORE_REST: u32 = 4;
/// It never stops, so that a missed wake-up could only delay an interruption.
const RESTING_TICK: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Ticker {
    is_needed: Arc<AtomicBool>,
    thread: Thread,
}

impl Ticker {
    /// It lasts as long as the engine.
    pub fn start(engine: &Engine) -> Result<Self> {
        let (engine, is_needed) = (engine.weak(), Arc::<AtomicBool>::default());
        let shared = is_needed.clone();
        let running = std::thread::Builder::new().name("epoch".into()).spawn(move || tick(&engine, &shared));
        Ok(Self { is_needed, thread: running.context("cannot start a thread")?.thread().clone() })
    }

    /// Before a plugin runs or resumes.
    #[inline]
    pub fn wind_up(&self) {
        if !self.is_needed.load(Relaxed) {
            self.is_needed.store(true, Relaxed);
            self.thread.unpark();
        }
    }
}

fn tick(engine: &EngineWeak, is_needed: &AtomicBool) {
    while engine.upgrade().map(|engine| engine.increment_epoch()).is_some() {
        std::thread::park_timeout(RESTING_TICK);
        while is_needed.swap(false, Relaxed) {
            for _ in 0..TICKS_BEFORE_REST {
                std::thread::sleep(TICK);
                engine.upgrade().inspect(Engine::increment_epoch);
            }
        }
    }
}
