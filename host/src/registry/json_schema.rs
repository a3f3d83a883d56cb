//! Checks JSON against a JSON Schema from the registry.

use std::collections::HashMap;

use boon::{Compiler, Draft, Format, SchemaIndex, Schemas, SchemeUrlLoader};
use reqwest::Url;
use serde_json::Value;

use super::error::{Fit, Misfit};
use super::schema::Source;

const ROOT: &str = "registry:///root";
/// Most serializers do not check these, so a value that breaks one is still what its producer meant.
const FORMATS: &str = "date date-time duration email hostname idn-email idn-hostname ipv4 ipv6 iri iri-reference \
    json-pointer period relative-json-pointer time uri uri-reference uri-template uuid";
const MAX_EXPANDED_NODES: usize = 1_000_000;
const MAX_EXPANDED_DEPTH: usize = 200;

type Documents<'a> = HashMap<&'a str, Value>;

pub struct JsonSchema {
    schemas: Schemas,
    root: SchemaIndex,
}

impl JsonSchema {
    pub fn compile(text: &str, references: &[Source]) -> Result<Self, String> {
        let parse = |text: &str| serde_json::from_str(text).map(without_fractions).map_err(|error| error.to_string());
        let mut compiler = Compiler::new();
        compiler.set_default_draft(Draft::V7);
        // The default loader would read this machine's files.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        FORMATS.split(' ').for_each(|name| compiler.register_format(Format { name, func: |_| Ok(()) }));
        let root = parse(text)?;
        let documents = references.iter().map(|Source { name, text }| Ok((name.as_str(), parse(text)?)));
        let documents = documents.collect::<Result<Documents, String>>()?;
        if !is_finite(&root, &root, &documents, 0, &mut 0) {
            return Err("it may refer to itself, so a small value could take very long to check".into());
        }
        let own_url = Url::parse(ROOT).expect("it is a URL");
        let base = root["$id"].as_str().and_then(|id| own_url.join(id).ok()).unwrap_or(own_url);
        for (name, document) in documents {
            let url = base.join(name).map_err(|error| format!("the reference `{name}`: {error}"))?;
            compiler.add_resource(url.as_str(), document).map_err(|error| error.to_string())?;
        }
        compiler.add_resource(ROOT, root).map_err(|error| error.to_string())?;
        let mut schemas = Schemas::new();
        let root = compiler.compile(ROOT, &mut schemas).map_err(|error| error.to_string())?;
        Ok(Self { schemas, root })
    }

    pub fn validate(&self, value: &Value) -> Fit {
        let Err(error) = self.schemas.validate(value, self.root) else { return Ok(()) };
        let first = std::iter::successors(Some(&error), |error| error.causes.first()).last().unwrap_or(&error);
        let steps = first.instance_location.tokens.iter().rev();
        Err(steps.fold(Misfit::new(&first.kind), |misfit, step| match step {
            boon::InstanceToken::Prop(name) => misfit.in_field(name),
            boon::InstanceToken::Item(index) => misfit.in_item(*index),
        }))
    }
}

/// The validator divides floats, so it would find that 19.99 is no multiple of 0.01.
fn without_fractions(schema: Value) -> Value {
    match schema {
        Value::Array(items) => items.into_iter().map(without_fractions).collect(),
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(name, value)| name != "multipleOf" || !value.is_f64());
            kept.map(|(name, value)| (name, without_fractions(value))).collect()
        }
        other => other,
    }
}

/// Whether following every reference ends. One that is no name with a JSON pointer counts as endless.
fn is_finite(node: &Value, document: &Value, others: &Documents, depth: usize, nodes: &mut usize) -> bool {
    *nodes += 1;
    if depth > MAX_EXPANDED_DEPTH || *nodes > MAX_EXPANDED_NODES {
        return false;
    }
    let mut follow = |node: &Value, document: &Value| is_finite(node, document, others, depth + 1, nodes);
    match node {
        Value::Array(items) => items.iter().all(|item| follow(item, document)),
        Value::Object(fields) => fields.iter().all(|(name, value)| match (name.as_str(), value.as_str()) {
            ("$ref", Some(target)) => {
                let (name, pointer) = target.split_once('#').unwrap_or((target, ""));
                let document = if name.is_empty() { Some(document) } else { others.get(name) };
                document.is_some_and(|document| document.pointer(pointer).is_some_and(|node| follow(node, document)))
            }
            ("$recursiveRef" | "$dynamicRef", Some(_)) => false,
            _ => follow(value, document),
        }),
        _ => true,
    }
}
