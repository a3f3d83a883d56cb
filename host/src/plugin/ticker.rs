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

/// A plugin computes for this long before it lets other work run.
const TICK: Duration = Duration::from_millis(5);
/// After this many ticks, each call that computes has been interrupted and has asked for more.
const TICKS_BEFORE_IDLE: u32 = 4;
/// An idle ticker still ticks, so a missed wake-up can only delay an interruption.
const IDLE_TICK: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Ticker {
    is_needed: Arc<AtomicBool>,
    thread: Thread,
}

impl Ticker {
    /// The thread lasts as long as the engine.
    pub fn start(engine: &Engine) -> Result<Self> {
        let engine = engine.weak();
        let is_needed = Arc::<AtomicBool>::default();
        let shared = is_needed.clone();
        let running = std::thread::Builder::new().name("epoch".into()).spawn(move || tick(&engine, &shared));
        Ok(Self { is_needed, thread: running.context("cannot start a thread")?.thread().clone() })
    }

    /// Call this before a plugin runs or resumes.
    #[inline]
    pub fn request_ticks(&self) {
        if !self.is_needed.load(Relaxed) {
            self.is_needed.store(true, Relaxed);
            self.thread.unpark();
        }
    }
}

fn tick(engine: &EngineWeak, is_needed: &AtomicBool) {
    while engine.upgrade().map(|engine| engine.increment_epoch()).is_some() {
        std::thread::park_timeout(IDLE_TICK);
        while is_needed.swap(false, Relaxed) {
            for _ in 0..TICKS_BEFORE_IDLE {
                std::thread::sleep(TICK);
                engine.upgrade().inspect(Engine::increment_epoch);
            }
        }
    }
}
