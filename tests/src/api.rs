//! The console's API. Every answer is held against the OpenAPI file that the same process serves.

use boon::{Compiler, Schemas};
use reqwest::Method;
use serde_json::Value;

use crate::{wait_for, web};

const DOCUMENT: &str = "http://nixie.invalid/openapi.json";

#[derive(Clone)]
pub struct Api {
    pub address: String,
    headers: Vec<(String, String)>,
    document: Value,
}

impl Api {
    pub fn new(address: &str, token: Option<&str>) -> Self {
        let headers = Vec::from_iter(token.map(|token| ("authorization".into(), format!("Bearer {token}"))));
        let api = Self { address: address.into(), headers, document: Value::Null };
        let mut document = serde_yaml::from_str(&api.send(Method::GET, "/api/v1/openapi.yaml", None).1).unwrap();
        close_objects(&mut document);
        Self { document, ..api }
    }

    /// The header replaces any other of that name.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let others = self.headers.iter().filter(|(other, _)| other != name).cloned();
        Self { headers: others.chain([(name.into(), value.into())]).collect(), ..self.clone() }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.ask(path, None, 200)
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value, status: u16) -> Value {
        self.ask(path, Some(body), status)
    }

    /// The cause of a refusal with that status. With a body the request is a POST.
    #[track_caller]
    pub fn refusal(&self, path: &str, body: Option<&Value>, status: u16) -> String {
        self.ask(path, body, status)["error"].as_str().unwrap().into()
    }

    /// Runs a batch to its end, and returns its outcome.
    #[track_caller]
    pub fn run_batch(&self, order: &Value) -> Value {
        self.outcome_of(self.post("/batches", order, 202)["batch"].as_str().unwrap())
    }

    #[track_caller]
    pub fn outcome_of(&self, batch: &str) -> Value {
        let ended = || Some(self.get(&format!("/batches/{batch}"))).filter(|batch| !batch["ended_at"].is_null());
        wait_for("the batch to end", ended)["outcome"].take()
    }

    /// Sends a request to any path, and does not check the answer.
    pub fn send(&self, method: Method, path: &str, body: Option<&Value>) -> (u16, String) {
        let mut request = web::client().request(method, format!("http://{}{path}", self.address));
        if let Some(body) = body {
            request = request.header("content-type", "application/json").body(body.to_string());
        }
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let response = request.timeout(crate::WAIT_TIMEOUT).send().unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }

    #[track_caller]
    fn ask(&self, path: &str, body: Option<&Value>, wanted_status: u16) -> Value {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let (status, text) = self.send(method.clone(), &format!("/api/v1{path}"), body);
        assert_eq!(status, wanted_status, "{method} {path} {}: {text}", body.unwrap_or(&Value::Null));
        let answer = serde_json::from_str(&text).expect(&text);
        let operation = self.operation(&method, path);
        let response = if status < 400 { status.to_string() } else { "default".into() };
        self.validate(&format!("{operation}/responses/{response}"), &answer);
        let has_body = self.document.pointer(&format!("{operation}/requestBody")).is_some();
        body.filter(|_| status < 400 && has_body)
            .inspect(|body| self.validate(&format!("{operation}/requestBody"), body));
        answer
    }

    /// Returns the operation's JSON pointer in the OpenAPI file.
    fn operation(&self, method: &Method, path: &str) -> String {
        let parts = Vec::from_iter(path.split('?').next().unwrap().split('/'));
        let fits = |template: &&String| {
            template.split('/').count() == parts.len()
                && template.split('/').zip(&parts).all(|(wanted, part)| wanted.starts_with('{') || wanted == *part)
        };
        let template = self.document["paths"].as_object().unwrap().keys().find(fits).expect("the path is documented");
        format!("/paths/{}/{}", template.replace('/', "~1"), method.as_str().to_lowercase())
    }

    #[track_caller]
    fn validate(&self, pointer: &str, value: &Value) {
        let described = self.document.pointer(pointer).unwrap_or_else(|| panic!("{pointer} is not documented"));
        let described = described["$ref"].as_str().map_or(described, |to| self.document.pointer(&to[1..]).unwrap());
        let mut schema = described["content"]["application/json"]["schema"].clone();
        schema["components"] = self.document["components"].clone();
        let mut compiler = Compiler::new();
        let mut schemas = Schemas::new();
        compiler.add_resource(DOCUMENT, schema).unwrap();
        let schema = compiler.compile(DOCUMENT, &mut schemas).unwrap();
        schemas.validate(value, schema).unwrap_or_else(|error| panic!("{pointer}: {error:#}\n{value}"));
    }
}

/// Forbids additional properties, so that a field which is not documented fails.
fn close_objects(value: &mut Value) {
    match value {
        Value::Object(object) => {
            object.values_mut().for_each(close_objects);
            if object.contains_key("properties") {
                object.entry("additionalProperties").or_insert(false.into());
            }
        }
        Value::Array(items) => items.iter_mut().for_each(close_objects),
        _ => {}
    }
}
