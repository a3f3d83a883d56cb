//! A real Kafka: one KRaft node on loopback, in a folder of its own.

use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use crate::{Client, wait_until};

/// Runs the broker until its own input closes, so that the broker never outlives the tests.
const KEEPER: &str = r#"folder=$1; shift; "$@" >"$folder/log" 2>&1 & read -r _; kill -9 $!; wait; rm -rf "$folder""#;
const QUICK_START: [&str; 3] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx768m"];

pub struct Broker {
    pub address: String,
    folder: PathBuf,
    keeper: Child,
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
        let folder = tempfile::Builder::new().prefix("nixie-kafka-").tempdir().unwrap().keep();
        let [address, controller] = Self::free_addresses();
        let properties = format!("{}\n{properties}", include_str!("../kafka/server.properties"))
            .replace("{listeners}", &format!("PLAINTEXT://{address},CONTROLLER://{controller}"))
            .replace("{controller}", &controller)
            .replace("{data}", folder.join("data").to_str().unwrap());
        let file = folder.join("server.properties");
        std::fs::write(&file, properties).unwrap();

        let format = ["format", "-t", "bml4aWUtdGVzdC1icm9rZQ", "-c", file.to_str().unwrap()];
        java("kafka.tools.StorageTool", &[&format, format_flags].concat(), "");
        let mut keeper = Command::new("sh");
        keeper
            .args(["-c", KEEPER, "keeper"])
            .arg(&folder)
            .arg("java")
            .args(jvm_flags)
            .args(["-cp", &jars(), "kafka.Kafka"])
            .arg(&file);
        let keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();

        let broker = Self { address, folder, keeper };
        wait_until("Kafka to start", || {
            let log = std::fs::read_to_string(broker.folder.join("log")).unwrap_or_default();
            assert!(!log.contains("Exiting Kafka"), "{log}");
            log.contains("Kafka Server started")
        });
        // The first question about a group creates the offsets topic.
        Client::new(&broker.address).commits("warm-up", "none", 1);
        broker
    }

    pub fn free_addresses<const N: usize>() -> [String; N] {
        [(); N]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|socket| socket.local_addr().unwrap().to_string())
    }

    /// Runs one of Kafka's own tools, named from `org.apache.kafka.tools`, and gives its output.
    pub fn tool(&self, class: &str, arguments: &[&str], input: &str) -> String {
        java(
            &format!("org.apache.kafka.tools.{class}"),
            &[&["--bootstrap-server", &self.address], arguments].concat(),
            input,
        )
    }

    /// The bytes of a partition's first segment.
    pub fn segment(&self, topic: &str, partition: i32) -> Vec<u8> {
        std::fs::read(self.folder.join(format!("data/{topic}-{partition}/00000000000000000000.log"))).unwrap()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        drop(self.keeper.stdin.take());
        self.keeper.wait().unwrap();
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
