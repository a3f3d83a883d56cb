//! How long the console's requests take, with many letters.

use std::time::Instant;

use nixie_tests::{Api, Broker};
use reqwest::Method;
use serde_json::{Value, json};

use crate::dlt::with_letters;
use crate::spread::report;
use crate::usage::peak_megabytes;

const LETTERS: i64 = 100_000;

pub fn run(broker: &Broker, runs: u8) {
    let rig = with_letters(&broker.address, "console", LETTERS);
    let search = format!("/letters?search={:032x}", LETTERS / 2);
    let order = json!({ "action": "redrive", "filter": {}, "to": "route", "jq": ".isbn = \"0\"" });
    // Each with a field of its answer, and what that must be.
    let requests = [
        ("the first page, after a start, ms", "/letters", None, "/total", json!(LETTERS)),
        ("a page of letters, ms", "/letters", None, "/total", json!(LETTERS)),
        ("the chart and the clusters, ms", "/stats", None, "/letters", json!(LETTERS)),
        ("a search by trace id, ms", &search, None, "/total", json!(1)),
        ("one letter, ms", "/letters/console.DLT:0:7", None, "/state", json!("open")),
        ("a dry run of a fix to all, ms", "/dry-runs", Some(&order), "/would_succeed", json!(LETTERS)),
    ];
    let mut millis = vec![Vec::new(); requests.len()];
    let mut memory = [Vec::new(), Vec::new()];
    for _ in 0..runs {
        let mut console = rig.spawn(&["console"]);
        let api = Api::new(&console.console(), None);
        for ((_, path, body, field, wanted), millis) in requests.iter().zip(&mut millis) {
            memory[0].extend(body.and(peak_megabytes(console.id())));
            let start = Instant::now();
            let method = if body.is_some() { Method::POST } else { Method::GET };
            let (_, answer) = api.send(method, &format!("/api/v1{path}"), *body);
            millis.push(start.elapsed().as_secs_f64() * 1000.0);
            assert_eq!(serde_json::from_str::<Value>(&answer).unwrap().pointer(field), Some(wanted), "{answer}");
        }
        memory[1].extend(peak_megabytes(console.id()));
        console.stop();
    }
    println!("\n{LETTERS} letters; median (lowest to highest) of {runs} runs");
    requests.iter().zip(&millis).for_each(|((name, ..), millis)| report(name, millis));
    report("peak resident MB, browsing", &memory[0]);
    report("peak resident MB, with the dry run", &memory[1]);
}
