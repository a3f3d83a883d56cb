//! A real Kafka: one KRaft node on loopback, in a folder of its own.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::server::Server;
use crate::{Client, free_addresses, wait_until};

const QUICK_START: [&str; 3] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx768m"];

pub struct Broker {
    pub address: String,
    server: Server,
}

impl Broker {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Broker> = LazyLock::new(|| Broker::start("", &[]));
        &SHARED
    }

    /// `properties` are added to the broker's, and `{listeners}` in them stands for the usual ones.
    pub fn start(properties: &str, format_flags: &[&str]) -> Self {
        Self::with_jvm(&QUICK_START, properties, format_flags)
    }

    pub fn with_jvm(jvm_flags: &[&str], properties: &str, format_flags: &[&str]) -> Self {
        let folder = Server::new_folder();
        let [address, controller] = free_addresses();
        let properties = format!("{}\n{properties}", include_str!("../kafka/server.properties"))
            .replace("{listeners}", &format!("PLAINTEXT://{address},CONTROLLER://{controller}"))
            .replace("{controller}", &controller)
            .replace("{data}", folder.join("data").to_str().unwrap());
        let file = folder.join("server.properties");
        std::fs::write(&file, properties).unwrap();

        let format = ["format", "-t", "bml4aWUtdGVzdC1icm9rZQ", "-c", file.to_str().unwrap()];
        java("kafka.tools.StorageTool", &[&format, format_flags].concat(), "");
        let jars = jars();
        let command = [&["java"], jvm_flags, &["-cp", &jars, "kafka.Kafka", file.to_str().unwrap()]].concat();

        let broker = Self { address, server: Server::start(folder, &command) };
        wait_until("Kafka to start", || {
            let log = broker.server.log();
            assert!(!log.contains("Exiting Kafka"), "{log}");
            log.contains("Kafka Server started")
        });
        // The first question about a group creates the offsets topic.
        Client::new(&broker.address).commits("warm-up", "none", 1);
        broker
    }

    /// Runs one of Kafka's own tools, named from `org.apache.kafka.tools`, and gives its output.
    pub fn tool(&self, class: &str, arguments: &[&str], input: &str) -> String {
        java(
            &format!("org.apache.kafka.tools.{class}"),
            &[&["--bootstrap-server", &self.address], arguments].concat(),
            input,
        )
    }

    /// Of a group under the classic protocol, which only the broker's log tells.
    pub fn generation(&self, group: &str) -> u32 {
        let (log, start) = (self.server.log(), format!("Stabilized group {group} generation "));
        log.rsplit_once(&start).expect("the group has formed").1.split(' ').next().unwrap().parse().unwrap()
    }

    /// The bytes of a partition's first segment.
    pub fn segment(&self, topic: &str, partition: i32) -> Vec<u8> {
        std::fs::read(self.server.folder.join(format!("data/{topic}-{partition}/00000000000000000000.log"))).unwrap()
    }
}

fn jars() -> String {
    let folder = std::env::var("NIXIE_KAFKA_JARS").expect("tests/run gets Kafka and sets NIXIE_KAFKA_JARS");
    assert!(Path::new(&folder).is_dir(), "{folder} is missing; tests/run fills it");
    format!("{folder}/*")
}

fn java(class: &str, arguments: &[&str], input: &str) -> String {
    let mut command = Command::new("java");
    command
        .args(QUICK_START)
        .args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", &jars(), class])
        .args(arguments);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("Java 17 is installed");
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{class}: {output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}
