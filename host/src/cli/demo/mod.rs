//! `nixie demo`: a lending library's loans, through the real engine. All that it prints is observed.

mod outcomes;
mod repair;
mod serve;
mod traffic;
mod waterfall;

use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{Misconfigured, print, table};
use crate::config::{Admin, Config, PluginConfig, Route};
use crate::daemon::SingleRoute;
use crate::kafka::{Cluster, Embedded, Producer, RecordMetadata, Settings};
use crate::record::{Content, Header, Origin, Role};
use crate::telemetry::Telemetry;
use outcomes::RecordOutcomes;
use waterfall::CollectedSpans;

const STEP_TIMEOUT: Duration = Duration::from_secs(30);
/// The first dead letter is shown in full. Later ones show only these headers.
const VERDICT_HEADERS: [&str; 4] = ["x-retry-count", "x-failure-class", "x-retry-due-at", "x-classifier"];

#[derive(clap::Args)]
pub struct Options {
    /// Use this cluster, and create the topics `library.loan.created*` on it; with --serve, `click_evt*` too
    #[arg(long, value_name = "HOST:PORT")]
    brokers: Option<String>,
    /// Keep two routes busy with made-up traffic, and serve the console
    #[arg(long)]
    serve: bool,
    /// Where to serve it [default: 127.0.0.1:9464 if that is free]
    #[arg(long, value_name = "IP:PORT", requires = "serve")]
    listen: Option<SocketAddr>,
}

struct Demo {
    producer: Producer,
    cluster: Arc<Cluster>,
    route: Arc<Route>,
    outcomes: RecordOutcomes,
    spans: CollectedSpans,
}

pub async fn demo(options: Options) -> Result<()> {
    let brokers = [("BROKERS".into(), options.brokers.clone().unwrap_or_else(|| "embedded".into()))];
    let text = if options.serve { include_str!("serve.toml") } else { include_str!("library.toml") };
    let mut config = Config::parse(text, Path::new("demo.toml"), &brokers.into()).map_err(Misconfigured)?;
    let cluster = Arc::new(match options.brokers {
        Some(_) => Cluster::new(Settings::new(&config.kafka)?)?,
        None => Cluster::embedded(Embedded::start()?)?,
    });
    if options.serve {
        config.admin = Admin::from_environment().map_err(Misconfigured)?;
        let telemetry = Telemetry::start(&config.tracing, true, None).await.map_err(Misconfigured)?;
        let outcome = serve::serve(config, cluster, options.listen, &telemetry).await;
        telemetry.stop().await;
        return outcome;
    }
    let route = Arc::new(config.routes["inventory"].clone());
    let producer = Producer::new(cluster.settings(), Some(&route.name), None);
    let demo = Demo { cluster, route, producer, outcomes: RecordOutcomes::default(), spans: CollectedSpans::default() };

    let telemetry =
        Telemetry::start(&config.tracing, false, Some(demo.spans.span_listener())).await.map_err(Misconfigured)?;
    let outcome = demo.run(&config, &telemetry).await;
    telemetry.stop().await;
    outcome
}

impl Demo {
    async fn run(&self, config: &Config, telemetry: &Arc<Telemetry>) -> Result<()> {
        let observer = Box::new(self.outcomes.clone());
        let mut running = SingleRoute::start(config, &self.route, &self.cluster, telemetry, observer).await?;
        let played = self.play(&mut running, telemetry).await;
        running.stop().await.and(played)
    }

    /// Swaps the classifier in, and returns its label.
    async fn add_classifier(&self, running: &mut SingleRoute) -> Result<String> {
        let mut route = Route::clone(&self.route);
        route.classifier =
            Some(PluginConfig { plugin: "builtin:library-classifier".into(), ..route.processor.clone() });
        Ok(running.swap_plugins(&route).await?.label(Role::Classifier).unwrap_or_default().to_owned())
    }

    async fn play(&self, running: &mut SingleRoute, telemetry: &Telemetry) -> Result<()> {
        let source = self.source();
        let group = self.route.group();
        let dlt = self.route.dead_letter_topic(source);
        let retry_topic = self.route.retry_topic(source, 1);
        let kind = if self.cluster.is_embedded() { "an embedded broker" } else { "Kafka" };
        print(format_args!(
            "nixie reads {source} on {kind} at {}, with builtin:library.",
            self.cluster.settings().brokers()
        ))?;

        print("\n1. Nine loans arrive. One has a bad payload, and no classifier says why it fails.\n")?;
        let from = self.ends(&dlt)?;
        self.produce_loans((0..9).map(|book| (book, if book == 4 { "bad-payload" } else { "ok" }))).await?;
        print(format_args!("\n2. The dead letter, read back from {dlt}: the original, with its evidence appended."))?;
        let letters = self.show(&dlt, &from, |_| true)?;
        print(format_args!("\n3. The commits of {group}. The bad record delayed no other.\n"))?;
        self.show_commits().await?;
        let (id, letter) = letters.last().context("the bad loan left no dead letter; report this as a bug")?;
        let traceparent = String::from_utf8_lossy(letter.header("x-failure-traceparent").unwrap_or_default());
        let trace_id = traceparent.split('-').nth(1).context("the dead letter has no trace; report this as a bug")?;
        print(format_args!(
            "\n4. The trace that the dead letter names, {trace_id}. It continues the loan's `trace-id`.\n"
        ))?;
        print(self.spans.waterfall(trace_id).await?)?;

        let label = self.add_classifier(running).await?;
        print(format_args!("\n5. A classifier is swapped in while the route runs:\n   {label}"))?;
        print("   A book that is out of stock is now parked at once, and an unknown member gets time.\n")?;
        let from = [self.ends(&dlt)?, self.ends(&retry_topic)?];
        self.produce_loans([(9, "out-of-stock"), (10, "bad-payload")].into_iter()).await?;
        for (topic, from) in [&dlt, &retry_topic].into_iter().zip(from) {
            self.show(topic, &from, |name| VERDICT_HEADERS.contains(&name))?;
        }
        print(format_args!(
            "\n6. The first dead letter is repaired and sent back, as `nixie dlt redrive --to source` does it.\n"
        ))?;
        self.repair(id, &telemetry.tracer).await
    }

    /// Produces loans, and prints the fate of each.
    async fn produce_loans(&self, loans: impl Iterator<Item = (u32, &str)>) -> Result<()> {
        let mut sent = Vec::new();
        for (book, payload) in loans {
            let key = format!("book-{book}");
            let value = format!("loan-created member=M-{book:03} payload={payload}");
            let trace_id = format!("{:032x}", fastrand::u128(1..));
            let header = Header { name: b"trace-id", value: Some(trace_id.as_bytes()) };
            let delivery = self
                .producer
                .send(self.source(), &Content::new(Some(key.as_bytes()), Some(value.as_bytes()), [header]));
            sent.push((key, value, delivery));
        }
        let mut rows = Vec::new();
        for (key, value, delivery) in sent {
            let written = tokio::time::timeout(STEP_TIMEOUT, delivery)
                .await
                .ok()
                .context("Kafka does not take the loans; see the brokers' logs")?;
            let RecordMetadata { partition, offset } = written?;
            let outcome = self.outcomes.of((partition, offset)).await?;
            rows.push([
                key,
                value,
                format!("{partition}:{offset}"),
                outcome.attempts.to_string(),
                outcome.ending.unwrap_or_default(),
            ]);
        }
        print(table(["KEY", "VALUE", "AT", "ATTEMPTS", "FATE"], rows))
    }

    fn show(&self, topic: &str, from: &[i64], is_shown: impl Fn(&str) -> bool) -> Result<Vec<(Origin, Content)>> {
        let mut records = Vec::new();
        self.cluster.scan(
            self.route.group(),
            topic,
            &Vec::from_iter((0..).zip(from.to_vec())),
            |origin, content| {
                records.push((origin, content));
                ControlFlow::Continue(())
            },
        )?;
        let text = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
        for (origin, content) in &records {
            let own = [["(key)".into(), text(content.key())], ["(value)".into(), text(content.value())]];
            let headers = content.headers().map(|header| [text(Some(header.name)), text(header.value)]);
            let rows = own.into_iter().chain(headers.filter(|[name, _]| is_shown(name)));
            print(format_args!("\n{}", table([&origin.to_string(), ""], rows)))?;
        }
        Ok(records)
    }

    async fn show_commits(&self) -> Result<()> {
        let ends = self.ends(self.source())?;
        let commits = self.cluster.commits(self.route.group())?;
        let deadline = Instant::now() + STEP_TIMEOUT;
        let offsets = loop {
            let offsets = commits.of(self.source(), ends.len())?;
            if offsets.iter().zip(&ends).all(|(offset, end)| *offset >= Some(*end)) {
                break offsets;
            }
            ensure!(Instant::now() < deadline, "the commits do not catch up; stop any other demo on this cluster");
            tokio::time::sleep(Duration::from_millis(50)).await;
        };
        let rows = (0..)
            .zip(offsets.into_iter().flatten().zip(ends))
            .map(|(partition, (offset, end))| [partition, offset, end].map(|number| number.to_string()));
        print(table(["PARTITION", "COMMIT", "END"], rows))
    }

    fn ends(&self, topic: &str) -> Result<Vec<i64>> {
        Ok(self.cluster.logs(topic)?.iter().map(|log| log.end).collect())
    }

    fn source(&self) -> &str {
        &self.route.topics[0]
    }
}
