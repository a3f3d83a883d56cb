//! A jq expression, on one JSON value.

use std::fmt::Display;

use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Vars, data, native};
use jaq_json::{Error, Val, ValR};
use jaq_std::ValT;

use super::JqError;

/// serde_json has the same limit.
const MAX_DEPTH: usize = 127;

type Program = jaq_core::Filter<data::JustLut<Val>>;

pub fn compile(expression: &str) -> Result<Program, JqError> {
    let arena = Arena::default();
    let file = File { code: expression, path: () };
    let loader = Loader::new(jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()));
    let modules = loader.load(&arena, file).map_err(|errors| {
        let (wanted, rest) = match errors.first().map(|(_, error)| error) {
            Some(load::Error::Lex(errors)) => (errors[0].0.as_str(), errors[0].1),
            Some(load::Error::Parse(errors)) => (errors[0].0.as_str(), errors[0].1),
            _ => return JqError::Imports,
        };
        let at = if rest.is_empty() { "its end".into() } else { format!("`{rest}`") };
        JqError::Syntax { expected: wanted.into(), at }
    })?;
    let from_json = native::run(("fromjson", native::v(0), |(_, text)| native::bome(from_json(&text))));
    let json_funs = jaq_json::funs().filter(|(name, ..)| *name != "fromjson").chain([from_json]);
    let compiler = Compiler::default().with_funs(jaq_core::funs().chain(jaq_std::funs()).chain(json_funs));
    compiler.compile(modules).map_err(|errors| {
        let (name, kind) = &errors[0].1[0];
        JqError::Undefined { kind: kind.as_str().into(), name: name.to_string() }
    })
}

/// jaq's own `fromjson` has no limit on depth, so a text inside a value could overflow the stack.
fn from_json(text: &Val) -> ValR {
    let unreadable = |cause: &dyn Display| Error::str(format_args!("`fromjson` cannot read its text: {cause}"));
    let text = text.try_as_utf8_bytes()?;
    if text.iter().filter(|byte| b"[{".contains(byte)).nth(MAX_DEPTH).is_some() {
        serde_json::from_slice::<serde_json::Value>(text).map_err(|error| unreadable(&error))?;
    }
    jaq_json::read::parse_single(text).map_err(|error| unreadable(&error))
}

/// Returns `None` if the result equals the input, which then keeps its spacing.
pub fn run(program: &Program, value: &[u8]) -> Result<Option<Vec<u8>>, JqError> {
    // jaq takes more than JSON, and has no limit on depth.
    serde_json::from_slice::<serde_json::Value>(value)
        .map_err(|error| JqError::NotJson { cause: error.to_string() })?;
    let input = jaq_json::read::parse_single(value).map_err(|error| JqError::Unparsed { cause: error.to_string() })?;
    let mut results = program.id.run((Ctx::<data::JustLut<Val>>::new(&program.lut, Vars::new([])), input.clone()));
    let result = match results.next().ok_or(JqError::NoResult)? {
        Ok(result) => result,
        Err(stop) => {
            let cause = stop.get_err().map_or("it halts".into(), |error| error.to_string());
            return Err(JqError::Failed { cause });
        }
    };
    if results.next().is_some() {
        return Err(JqError::SeveralResults);
    }
    // They are compared as text, since 2.0 equals 2 and a consumer may take only one of them.
    let written = to_text(&result)?;
    serde_json::from_slice::<serde::de::IgnoredAny>(&written)
        .map_err(|error| JqError::ResultNotJson { cause: error.to_string() })?;
    Ok((written != to_text(&input)?).then_some(written))
}

fn to_text(value: &Val) -> Result<Vec<u8>, JqError> {
    let mut text = Vec::new();
    let written = jaq_json::write::write(&mut text, &Default::default(), 0, value);
    written.map(|()| text).map_err(|error| JqError::Failed { cause: error.to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_form_of_a_number_is_a_change_and_spacing_is_not() {
        let fixed = |expression| run(&compile(expression).unwrap(), br#"{"n": 2.0}"#).unwrap();
        assert_eq!([fixed(".n |= floor"), fixed(".")], [Some(br#"{"n":2}"#.into()), None]);
    }
}
