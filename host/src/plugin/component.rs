//! A component's bytes, and its compiled code.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};

use super::builtin;
use super::instance::Exports;
use super::runtime::{Compiled, Runtime};
use crate::record::{Role, sha256};

pub const MAX_COMPONENT_BYTES: usize = 256 << 20;

pub struct ComponentSource {
    pub name: String,
    pub bytes: Cow<'static, [u8]>,
}

impl ComponentSource {
    /// Reads `builtin:NAME` or a path. It blocks.
    pub fn read(plugin: &str) -> Result<Self> {
        let name = Path::new(plugin).file_name().unwrap_or_default().to_string_lossy().into_owned();
        if let Some(builtin) = plugin.strip_prefix("builtin:") {
            return Ok(Self { name, bytes: builtin::component(builtin)?.into() });
        }
        let mut bytes = Vec::new();
        std::fs::File::open(plugin)
            .and_then(|file| file.take(MAX_COMPONENT_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| anyhow!("{error}; name a .wasm file or a builtin:NAME"))?;
        ensure!(bytes.len() <= MAX_COMPONENT_BYTES, "it is larger than 256 MiB; strip its debug information");
        Ok(Self { name, bytes: bytes.into() })
    }
}

#[derive(Clone)]
pub struct Component {
    pub name: String,
    /// The SHA-256 of the component's bytes, in hex.
    pub digest: String,
    pub(super) compiled: Compiled,
    pub(super) exports: Exports,
}

impl Component {
    pub async fn open(runtime: &Arc<Runtime>, plugin: &str) -> Result<Self> {
        let runtime = runtime.clone();
        let plugin = plugin.to_owned();
        tokio::task::spawn_blocking(move || Self::compile(&runtime, &ComponentSource::read(&plugin)?)).await?
    }

    /// This blocks, for seconds if the component is large.
    pub fn compile(runtime: &Runtime, ComponentSource { name, bytes }: &ComponentSource) -> Result<Self> {
        let digest = sha256(bytes);
        let compiled = runtime.linked(bytes, &digest)?;
        let component = Self { name: name.clone(), digest, exports: Exports::of(compiled.component()), compiled };
        ensure!(
            !component.roles().is_empty(),
            "it exports neither nixie:plugin/processor@1.0.0 nor nixie:plugin/classifier@1.0.0; \
             build it against nixie's WIT, as `nixie plugin new` shows"
        );
        Ok(component)
    }

    pub fn roles(&self) -> Vec<Role> {
        self.exports.roles()
    }

    pub fn takes_settings(&self) -> bool {
        self.exports.configure.is_some()
    }

    /// The label has the form `name@sha256:…`.
    pub fn label(&self) -> String {
        format!("{}@sha256:{}", self.name, self.digest)
    }
}
