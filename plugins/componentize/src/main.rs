//! `componentize MODULE COMPONENT`

use anyhow::{Context, Result, bail};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [module, component] = arguments.as_slice() else {
        bail!("usage: componentize MODULE.wasm COMPONENT.wasm");
    };
    let bytes = std::fs::read(module).with_context(|| format!("cannot read {module}"))?;
    let encoded = wit_component::ComponentEncoder::default().module(&bytes)?.validate(true).encode()?;
    std::fs::write(component, encoded).with_context(|| format!("cannot write {component}"))
}
