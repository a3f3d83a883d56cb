//! How long the console's requests take, with many letters and with many routes.

use std::time::{Duration, Instant};

use nixie_tests::{Api, Broker, Record, Rig, wait_until};
use reqwest::Method;
use serde_json::{Value, json};

use crate::dlt::with_letters;
use crate::spread::report;
use crate::usage::peak_megabytes;

const LETTERS: i64 = 100_000;
const ROUTES: usize = 40;

pub fn run(broker: &Broker, runs: u8) {
    with_many_letters(broker, runs);
    with_many_routes(broker, runs);
}

fn with_many_routes(broker: &Broker, runs: u8) {
    let rig = Rig::bare(&broker.address, "overview");
    let route = |number| {
        let topic = format!("overview-{number}");
        rig.kafka.create(&topic, 3, &[]);
        rig.kafka.produce(&topic, ["{}", "no JSON"].map(Record::new));
        format!("[routes.{topic}]\ntopics = ['{topic}']\nprocessor.plugin = 'builtin:json'\n")
    };
    rig.configure_whole(&String::from_iter((0..ROUTES).map(route)));
    let _nixie = rig.start();
    let are_healthy = |routes: &[Value]| routes.iter().filter(|it| it["health"]["level"] == "ok").count() == ROUTES;
    wait_until("every route", || are_healthy(&rig.ask(&["status"])));
    let mut millis = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..runs {
        let mut console = rig.spawn(&["console"]);
        let api = Api::new(&console.console(), None);
        let overview = || {
            let answer: Value = serde_json::from_str(&api.send(Method::GET, "/api/v1/routes", None).1).unwrap();
            answer["routes"].as_array().unwrap().clone()
        };
        let questions: [&dyn Fn() -> Vec<Value>; 3] = [&overview, &overview, &|| rig.ask(&["status"])];
        for (ask, millis) in questions.into_iter().zip(&mut millis) {
            // The page asks this often, and no reading is fresh for so long.
            std::thread::sleep(Duration::from_secs(3));
            let start = Instant::now();
            let routes = ask();
            millis.push(start.elapsed().as_secs_f64() * 1000.0);
            assert!(are_healthy(&routes), "{routes:?}");
        }
        console.stop();
    }
    println!("\n{ROUTES} running routes");
    let names = ["the first Overview, ms", "the next Overview, ms", "nixie status, ms"];
    names.iter().zip(&millis).for_each(|(name, millis)| report(name, millis));
}

fn with_many_letters(broker: &Broker, runs: u8) {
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
