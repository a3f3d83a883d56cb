//! The Rust processor of the cases that all SDKs share. `cases.jsonl` says what each record asks of it.

use std::collections::BTreeMap;
use std::time::Duration;

use nixie_sdk::prelude::*;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Settings {}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Order {
    echo: Option<Json>,
    call: Option<String>,
    method: Option<String>,
    headers: BTreeMap<String, String>,
    body: Option<Json>,
    accept: Vec<u16>,
    read: Option<String>,
    crash: Option<String>,
}

pub fn process(message: &Message, _: &Settings) -> Result<(), Failure> {
    let order: Order = message.json()?;
    if let Some(text) = &order.crash {
        panic!("{text}");
    }
    let result = order.call.as_deref().map(|url| call(url, &order)).transpose()?.or(order.echo).ok_or_else(|| {
        let failure = Failure::rejected("order.empty", "it asks for nothing");
        failure.with_retry_after(Duration::from_millis(1500)).with_detail("a", "b")
    })?;
    message.emit("out", None, Some(&to_json(&result)?), &[]);
    Ok(())
}

fn call(url: &str, order: &Order) -> Result<Json, Failure> {
    let request = http::Request::new(order.method.as_deref().unwrap_or("POST"), url);
    let mut request = order.headers.iter().fold(request, |request, (name, value)| request.header(name, &**value));
    if let Some(body) = &order.body {
        request = request.json(body)?;
    }
    let response = if order.read.is_some() { request } else { request.status_only() }.send()?;
    let response = if order.accept.contains(&response.status) { response } else { response.error_for_status()? };
    match order.read.as_deref() {
        Some("json") => response.json(),
        Some(_) => Json::of(&String::from_utf8_lossy(&response.body)),
        None => Json::of(&response.status),
    }
}
