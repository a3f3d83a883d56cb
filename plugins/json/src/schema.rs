use boon::{Compiler, SchemaIndex, Schemas};
use nixie_sdk::Failure;
use serde_json::Value;

const LOCATION: &str = "nixie:schema";

/// A compiled JSON Schema, given as a table or as JSON text.
#[derive(serde::Deserialize)]
#[serde(try_from = "Value")]
pub struct Schema {
    schemas: Schemas,
    root: SchemaIndex,
}

impl TryFrom<Value> for Schema {
    type Error = String;

    fn try_from(setting: Value) -> Result<Self, String> {
        let document = match setting {
            Value::String(text) => serde_json::from_str(&text)
                .map_err(|error| format!("`schema` must be a table or JSON text, not a path: {error}"))?,
            table => table,
        };
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        let invalid = |error| format!("`schema` is not a valid JSON Schema: {error:#}");
        compiler.add_resource(LOCATION, document).map_err(invalid)?;
        let root = compiler.compile(LOCATION, &mut schemas).map_err(invalid)?;
        Ok(Self { schemas, root })
    }
}

impl Schema {
    pub fn validate(&self, value: &Value) -> Result<(), Failure> {
        self.schemas.validate(value, self.root).map_err(|error| {
            let causes: Vec<_> = error.causes.iter().map(ToString::to_string).collect();
            Failure::corrupt("VALIDATION", causes.join("; "))
        })
    }
}
