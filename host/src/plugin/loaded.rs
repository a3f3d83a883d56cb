//! A component with its settings and grants, and its pool of instances.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::http::Outbound;
use super::instance::{Exports, Instance, Processed, SettingsRefused, Turn};
use super::limits::OutOfMemory;
use super::log::PluginLog;
use super::pool::Pool;
use super::runtime::{Compiled, Runtime};
use super::state::Grants;
use super::{builtin, outcome};
use crate::config::{PluginConfig, Route};
use crate::record::{Failure, Output, Verdict};
use crate::telemetry::Throttle;

const MAX_COMPONENT_BYTES: u64 = 256 << 20;

pub struct Plugin {
    /// `name@sha256:…`
    pub label: Arc<str>,
    pub exports: Exports,
    pub grants: Arc<Grants>,
    compiled: Compiled,
    settings: String,
    /// Made on demand, so never more than the calls that were in flight at once.
    idle: Pool,
}

impl Plugin {
    /// Compiles the plugin off the runtime's threads, and tries one instance of it.
    pub async fn load(runtime: &Arc<Runtime>, route: &Route, config: &PluginConfig) -> Result<Self> {
        let (runtime, telemetry, owned) = (runtime.clone(), &runtime.telemetry, config.clone());
        let (compiled, digest, http) = tokio::task::spawn_blocking(move || {
            let bytes = read(&owned)?;
            let digest = hex::encode(Sha256::digest(&bytes));
            anyhow::Ok((runtime.compile(&bytes, &digest)?, digest, Outbound::new(&owned)?))
        })
        .await??;

        let name = Path::new(&config.plugin).file_name().unwrap_or_default().to_string_lossy();
        let log = PluginLog { route: route.name.clone(), plugin: name.to_string(), throttle: Throttle::default() };
        let plugin = Self {
            label: format!("{name}@sha256:{digest}").into(),
            exports: Exports::of(&compiled),
            grants: Arc::new(Grants {
                timeout: config.timeout.0,
                memory: config.memory.0,
                outputs: route.outputs.clone(),
                http,
                log: Arc::new(log),
                telemetry: telemetry.clone(),
            }),
            compiled,
            settings: serde_json::to_string(&config.settings)?,
            idle: Pool::default(),
        };
        ensure!(
            plugin.exports.configure.is_some() || config.settings.is_empty(),
            "it takes no settings, since it does not export nixie:plugin/lifecycle; remove `settings`"
        );
        match plugin.start().await {
            Ok(instance) => plugin.idle.put(instance),
            Err(error) if error.is::<SettingsRefused>() => bail!("{error}; correct its `settings`"),
            Err(error) => bail!("it does not start: {}; mend the plugin, or raise its limit", outcome::cause(&error)),
        }
        Ok(plugin)
    }

    pub async fn process(&self, mut turn: Turn<'_>) -> Result<Vec<Output>, Failure> {
        let mut used = self.idle.take();
        loop {
            let is_fresh = used.is_none();
            let mut instance = self.or_start(used.take(), &mut turn).await?;
            let processed = instance.process(turn).await;
            let Some(processed) = self.put_back(instance, is_fresh, processed)? else { continue };
            return match processed {
                Processed::Done(outputs) => Ok(outputs),
                Processed::Failed(failure) => Err(outcome::from_plugin(failure)),
                Processed::UndeclaredOutput(name) => Err(outcome::output_refused(format!(
                    "the route has no output `{name}`; declare it under `outputs`"
                ))),
            };
        }
    }

    /// The error is the classifier's own failure.
    pub async fn classify(&self, mut turn: Turn<'_>, failure: &Failure) -> Result<Option<Verdict>, Failure> {
        let mut used = self.idle.take();
        loop {
            let is_fresh = used.is_none();
            let mut instance = self.or_start(used.take(), &mut turn).await?;
            let verdict = instance.classify(turn, outcome::for_plugin(failure)).await;
            if let Some(verdict) = self.put_back(instance, is_fresh, verdict)? {
                return Ok(verdict.map(outcome::verdict));
            }
        }
    }

    /// `None` asks for the call again: earlier calls may have leaked the memory that it lacked, and only a
    /// fresh instance can tell.
    fn put_back<T>(
        &self,
        instance: Box<Instance>,
        is_fresh: bool,
        result: wasmtime::Result<T>,
    ) -> Result<Option<T>, Failure> {
        match result {
            Ok(answer) => {
                self.idle.put(instance);
                Ok(Some(answer))
            }
            Err(error) if !is_fresh && error.is::<OutOfMemory>() => Ok(None),
            Err(error) => Err(outcome::from_error(&error)),
        }
    }

    async fn or_start(&self, used: Option<Box<Instance>>, turn: &mut Turn<'_>) -> Result<Box<Instance>, Failure> {
        if let Some(instance) = used {
            return Ok(instance);
        }
        // Boxed, so that the usual call does not carry the room for it.
        let instance = Box::pin(self.start()).await.map_err(|error| outcome::no_instance(&error))?;
        turn.began = Instant::now();
        Ok(instance)
    }

    async fn start(&self) -> wasmtime::Result<Box<Instance>> {
        Instance::start(&self.compiled, &self.exports, &self.grants, &self.settings).await
    }
}

fn read(config: &PluginConfig) -> Result<Cow<'static, [u8]>> {
    if let Some(name) = config.builtin() {
        return builtin::component(name).map(Cow::Borrowed);
    }
    let mut bytes = Vec::new();
    std::fs::File::open(&config.plugin)
        .and_then(|file| file.take(MAX_COMPONENT_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| anyhow!("{error}; name a .wasm file, relative to the config file, or a builtin:NAME"))?;
    ensure!(bytes.len() as u64 <= MAX_COMPONENT_BYTES, "it is larger than 256 MiB; strip its debug information");
    Ok(bytes.into())
}
