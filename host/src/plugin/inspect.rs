//! What a component offers, and what it asks for.

use anyhow::Result;
use serde::Serialize;
use wasmtime::component::types::ComponentItem;

use super::instance::Exports;
use super::{ComponentSource, Runtime};
use crate::record::{Role, sha256};

#[derive(Serialize)]
pub struct Inspection {
    pub name: String,
    pub digest: String,
    pub size: usize,
    pub roles: Vec<Role>,
    pub takes_settings: bool,
    pub exports: Vec<String>,
    pub imports: Vec<String>,
    /// The config keys without which some of its imports do nothing.
    pub grants: Vec<&'static str>,
    /// The capabilities that it imports and that no config can grant.
    pub never_granted: Vec<&'static str>,
    /// The reason why this nixie cannot run it, if there is one.
    pub problem: Option<String>,
}

impl Inspection {
    /// This also works on a component that does not link. It blocks.
    pub fn of(runtime: &Runtime, ComponentSource { name, bytes }: &ComponentSource) -> Result<Self> {
        let component = runtime.compile(bytes)?;
        let shape = component.component_type();
        let engine = component.engine();
        let found = Exports::of(&component);
        let imports: Vec<_> = shape.imports(engine).map(|(name, _)| name.to_owned()).collect();
        let has = |interface: &str| imports.iter().any(|import| import.starts_with(interface));
        let has_method = |method: &str| {
            shape.imports(engine).any(|(name, import)| match import.ty {
                ComponentItem::ComponentInstance(types) if name.starts_with("nixie:plugin/types@") => {
                    types.get_export(engine, &format!("[method]message.{method}")).is_some()
                }
                _ => false,
            })
        };
        let sends = found.process.is_some() && (has_method("emit") || has_method("forward"));
        let grants = [("allow_http", has("wasi:http/outgoing-handler")), ("outputs", sends)];
        let never_granted = [
            ("environment", has("wasi:cli/environment")),
            ("files", has("wasi:filesystem/")),
            ("sockets", has("wasi:sockets/")),
        ];
        let present = |all: &[(&'static str, bool)]| all.iter().filter(|(_, is)| *is).map(|(name, _)| *name).collect();
        let no_role = found.roles().is_empty().then(|| "it exports no processor and no classifier".to_owned());
        Ok(Self {
            name: name.clone(),
            digest: format!("sha256:{}", sha256(bytes)),
            size: bytes.len(),
            roles: found.roles(),
            takes_settings: found.configure.is_some(),
            exports: shape.exports(engine).map(|(name, _)| name.to_owned()).collect(),
            grants: present(&grants),
            never_granted: present(&never_granted),
            problem: runtime.link(&component).err().map(|error| error.to_string()).or(no_role),
            imports,
        })
    }
}
