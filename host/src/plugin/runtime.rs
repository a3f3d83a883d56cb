use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use wasmtime::component::{Component, HasSelf, InstancePre, Linker};
use wasmtime::{Config, Engine};

use super::bindings;
use super::state::State;
use crate::telemetry::Telemetry;

/// How long a plugin computes before it lets other work run.
const TICK: Duration = Duration::from_millis(5);

/// A component, compiled and linked.
pub(super) type Compiled = Arc<InstancePre<State>>;

pub struct Runtime {
    pub telemetry: Arc<Telemetry>,
    linker: Linker<State>,
    /// By digest, while some plugin uses them: routes that share a component compile it once.
    compiled: Mutex<HashMap<String, Weak<InstancePre<State>>>>,
}

impl Runtime {
    pub fn new(telemetry: &Arc<Telemetry>) -> Result<Arc<Self>> {
        let engine = Engine::new(Config::new().epoch_interruption(true))?;
        let mut linker = Linker::new(&engine);
        // Every interface links, because language runtimes import them all. `State` grants nearly nothing.
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        bindings::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;

        // Its own thread, since spinning plugins may occupy all of tokio's.
        let weak = engine.weak();
        let tick = move || {
            while weak.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                std::thread::sleep(TICK);
            }
        };
        std::thread::Builder::new().name("epoch".into()).spawn(tick).context("cannot start a thread")?;
        Ok(Arc::new(Self { telemetry: telemetry.clone(), linker, compiled: Mutex::default() }))
    }

    /// Blocks, for seconds if the component is large.
    pub(super) fn compile(&self, bytes: &[u8], digest: &str) -> Result<Compiled> {
        let cache = || self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(compiled) = cache().get(digest).and_then(Weak::upgrade) {
            return Ok(compiled);
        }
        ensure!(
            bytes.starts_with(b"\0asm"),
            "this is not WebAssembly; name a .wasm component built against nixie's WIT"
        );
        ensure!(
            !bytes.starts_with(b"\0asm\x01\0\0\0"),
            "this is a core Wasm module, not a component; build for wasm32-wasip2, or run `wasm-tools component new` on it"
        );
        // Threads that end afterwards: idle ones would keep the compiler's memory, tens of megabytes.
        let compilers = rayon::ThreadPoolBuilder::new().thread_name(|_| "compile".into()).build()?;
        let component = compilers.install(|| Component::new(self.linker.engine(), bytes)).map_err(|error| {
            anyhow!("the component is damaged or cut short ({}); copy or build it again", error.root_cause())
        })?;
        let linked = self
            .linker
            .instantiate_pre(&component)
            .map_err(|error| anyhow!("{error:#}; build it against nixie:plugin@1.0.0 and WASI 0.2 only"))?;

        let compiled = Arc::new(linked);
        let mut cache = cache();
        cache.retain(|_, compiled| compiled.strong_count() > 0);
        cache.insert(digest.into(), Arc::downgrade(&compiled));
        Ok(compiled)
    }
}
