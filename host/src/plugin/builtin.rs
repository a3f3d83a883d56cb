//! The components that `scripts/build-plugins --ship` made from `plugins/`.

use anyhow::{Result, anyhow};

macro_rules! shipped {
    ($($name:literal),*) => { &[$(($name, include_bytes!(concat!("../../builtin/", $name, ".wasm")))),*] };
}

const BUILTINS: &[(&str, &[u8])] = shipped!("http", "json", "rules", "library", "library-classifier");

pub fn component(name: &str) -> Result<&'static [u8]> {
    BUILTINS.iter().find(|(known, _)| *known == name).map(|(_, bytes)| *bytes).ok_or_else(|| {
        let known: Vec<_> = BUILTINS.iter().map(|(name, _)| format!("builtin:{name}")).collect();
        anyhow!("no such plugin is built in; use one of {}", known.join(", "))
    })
}
