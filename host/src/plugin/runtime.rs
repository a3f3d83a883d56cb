use std::collections::HashMap;
use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::{Context, Result, anyhow, bail, ensure};
use wasmtime::component::{Component, HasSelf, InstancePre, Linker};
use wasmtime::{Cache, CacheConfig, Config, Engine};

use super::bindings;
use super::http::request_head;
use super::state::InstanceState;
use super::ticker::Ticker;
use crate::registry::Registry;
use crate::telemetry::Telemetry;

/// Routes get most of a core that they share with the compiler, and a release is still ready soon under load.
const COMPILER_NICENESS: i32 = 5;

/// A component, compiled and linked.
pub(super) type Compiled = Arc<InstancePre<InstanceState>>;

pub struct Runtime {
    pub telemetry: Arc<Telemetry>,
    pub registry: Registry,
    pub(super) ticker: Ticker,
    linker: Linker<InstanceState>,
    /// Components are kept by digest while a plugin uses them, so routes that share one compile it once.
    compiled: Mutex<HashMap<String, Weak<InstancePre<InstanceState>>>>,
}

impl Runtime {
    pub fn new(telemetry: &Arc<Telemetry>, registry: Registry) -> Result<Arc<Self>> {
        let cache = disk_cache().inspect_err(|error| {
            let fix = "set NIXIE_CACHE to a folder that only this user can write";
            tracing::warn!(cause = format!("{error:#}"), mend = fix, "plugins are compiled anew at each start");
        });
        let engine = Engine::new(Config::new().epoch_interruption(true).cache(cache.ok()))?;
        let mut linker = Linker::new(&engine);
        // Every interface links, because language runtimes import them all. `InstanceState` grants nearly nothing.
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        request_head::bound(&mut linker)?;
        bindings::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
        bindings::batch::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;

        let ticker = Ticker::start(&engine)?;
        Ok(Arc::new(Self { telemetry: telemetry.clone(), registry, ticker, linker, compiled: Mutex::default() }))
    }

    /// This blocks, for seconds if the component is large and new to this machine.
    pub(super) fn linked(&self, bytes: &[u8], digest: &str) -> Result<Compiled> {
        let in_use = || self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(compiled) = in_use().get(digest).and_then(Weak::upgrade) {
            return Ok(compiled);
        }
        let compiled = Arc::new(self.link(&self.compile(bytes)?)?);
        let mut in_use = in_use();
        in_use.retain(|_, compiled| compiled.strong_count() > 0);
        in_use.insert(digest.into(), Arc::downgrade(&compiled));
        Ok(compiled)
    }

    pub(super) fn compile(&self, bytes: &[u8]) -> Result<Component> {
        ensure!(
            bytes.starts_with(b"\0asm"),
            "this is not WebAssembly; name a .wasm component built against nixie's WIT"
        );
        ensure!(
            !bytes.starts_with(b"\0asm\x01\0\0\0"),
            "this is a core Wasm module, not a component; build it with `nixie plugin build`, or for wasm32-wasip2"
        );
        // These threads end afterwards, since idle ones would keep tens of megabytes of the compiler's memory.
        let compilers = rayon::ThreadPoolBuilder::new().thread_name(|_| "compile".into());
        let compilers = compilers.start_handler(|_| _ = rustix::process::nice(COMPILER_NICENESS)).build()?;
        compilers.install(|| Component::new(self.linker.engine(), bytes)).map_err(|error| {
            anyhow!("the component is damaged or cut short ({}); copy or build it again", error.root_cause())
        })
    }

    pub(super) fn link(&self, component: &Component) -> Result<InstancePre<InstanceState>> {
        let shape = component.component_type();
        let engine = self.linker.engine();
        let names = shape.exports(engine).chain(shape.imports(engine)).map(|(name, _)| name);
        // It would otherwise be passed over in silence, if it is an optional one.
        if let Some(name) = names.filter(|name| name.starts_with("nixie:plugin/")).find(|name| !name.contains("@1.")) {
            bail!("it is built for {name}, and this nixie has nixie:plugin@1.0.0; build it for that, or upgrade nixie");
        }
        self.linker.instantiate_pre(component).map_err(|error| {
            anyhow!("{error:#}; build it against nixie:plugin@1.0.0 and WASI 0.2 only, or upgrade nixie")
        })
    }
}

/// Compiled code is cached on disk by a hash of the component and the compiler. wasmtime keeps it within 512 MiB.
fn disk_cache() -> Result<Cache> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let usual =
        || Some(variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("nixie"));
    // The cache has a folder of its own, since wasmtime deletes what it does not know there.
    let folder = variable("NIXIE_CACHE").or_else(usual).context("there is no home folder")?.join("compiled");
    // What it holds is run as native code, so nobody else may write there.
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(|| folder.display().to_string())?;
    let found = folder.metadata()?;
    let is_private = found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o022 == 0;
    ensure!(is_private, "{} is not this user's alone to write", folder.display());
    let mut config = CacheConfig::new();
    // Packing a much-used entry tighter would take a core from the routes.
    config.with_directory(std::path::absolute(folder)?).with_optimized_compression_usage_counter_threshold(u64::MAX);
    Ok(Cache::new(config)?)
}
