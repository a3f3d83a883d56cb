use jsonschema::Validator;
use nixie_sdk::Failure;
use serde_json::Value;

/// A failure's message is capped, and a large array may have a violation in every item.
const MAX_VIOLATIONS: usize = 20;

/// A compiled JSON Schema.
pub struct Schema(Validator);

impl Schema {
    /// The setting is a table or JSON text. With no `check_formats`, the schema's draft decides.
    pub fn compile(setting: Value, check_formats: Option<bool>) -> Result<Self, String> {
        let document = match setting {
            Value::String(text) => serde_json::from_str(text.trim_start_matches('\u{feff}'))
                .map_err(|error| format!("`schema` must be a table or JSON text, not a path: {error}"))?,
            table => table,
        };
        let options = check_formats
            .into_iter()
            .fold(jsonschema::options(), |options, is_on| options.should_validate_formats(is_on));
        let validator = options.build(&document);
        validator
            .map(Self)
            .map_err(|error| format!("`schema` is not a valid JSON Schema: at '{}': {error}", error.instance_path()))
    }

    /// The message leaves the values out, so that like failures have like messages.
    pub fn validate(&self, value: &Value) -> Result<(), Failure> {
        if self.0.is_valid(value) {
            return Ok(());
        }
        let violations = self.0.iter_errors(value).take(MAX_VIOLATIONS);
        let causes =
            Vec::from_iter(violations.map(|error| format!("at '{}': {}", error.instance_path(), error.masked())));
        Err(Failure::corrupt("VALIDATION", causes.join("; ")))
    }
}
