//! A real Kafka: one KRaft node on loopback, in a folder of its own.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::java::{QUICK_START, jars, kafka_tool, kafka_tool_with};
use crate::server::Server;
use crate::{Client, free_addresses, wait_until};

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
        let broker = Self::cold(jvm_flags, properties, format_flags);
        // The first question about a group creates the offsets topic.
        Client::new(&broker.address).commits("warm-up", "none", 1);
        broker
    }

    /// It has no group coordinator yet.
    pub fn cold(jvm_flags: &[&str], properties: &str, format_flags: &[&str]) -> Self {
        let folder = Server::new_folder();
        let [address, controller] = free_addresses();
        let node = Node { address: &address, controller: &controller, folder: &folder };
        let server = node.format_with(jvm_flags, properties, format_flags).start(folder.clone(), jvm_flags);
        wait_until_started(&server);
        Self { address, server }
    }

    /// Runs one of Kafka's own tools, named from `org.apache.kafka.tools`, and gives its output.
    pub fn tool(&self, class: &str, arguments: &[&str], input: &str) -> String {
        kafka_tool(
            &format!("org.apache.kafka.tools.{class}"),
            &[&["--bootstrap-server", &self.address], arguments].concat(),
            input,
        )
    }

    /// Returns the generation of a group under the classic protocol, which only the broker's log tells.
    pub fn generation(&self, group: &str) -> u32 {
        let log = self.server.log();
        let start = format!("Stabilized group {group} generation ");
        log.rsplit_once(&start).expect("the group has formed").1.split(' ').next().unwrap().parse().unwrap()
    }

    pub fn log(&self) -> String {
        self.server.log()
    }

    /// The bytes of a partition's first segment.
    pub fn segment(&self, topic: &str, partition: i32) -> Vec<u8> {
        std::fs::read(self.segment_path(topic, partition)).unwrap()
    }

    /// Changes the last byte of partition 0 on the disk, so that its last batch fails the checksum.
    pub fn damage_last_batch(&self, topic: &str) {
        let bytes = self.segment(topic, 0);
        let file = std::fs::OpenOptions::new().write(true).open(self.segment_path(topic, 0)).unwrap();
        file.write_all_at(&[!bytes[bytes.len() - 1]], bytes.len() as u64 - 1).unwrap();
    }

    fn segment_path(&self, topic: &str, partition: i32) -> PathBuf {
        self.server.folder.join(format!("data/{topic}-{partition}/00000000000000000000.log"))
    }
}

/// A broker of one test's own, whose data outlasts its process.
pub struct RestartableBroker {
    pub address: String,
    server: Option<Server>,
    node: FormattedNode,
    _data: TempDir,
}

impl RestartableBroker {
    pub fn start() -> Self {
        let (data, [address, controller]) = (TempDir::with_prefix("nixie-node-").unwrap(), free_addresses());
        let node = Node { address: &address, controller: &controller, folder: data.path() }.format("", &[]);
        let mut broker = Self { address, server: None, node, _data: data };
        broker.revive();
        broker
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn revive(&mut self) {
        wait_until_started(self.server.insert(self.node.start(Server::new_folder(), &QUICK_START)));
        Client::new(&self.address).commits("warm-up", "none", 1);
    }
}

pub(crate) struct Node<'a> {
    pub address: &'a str,
    pub controller: &'a str,
    /// The folder holds the node's properties and data.
    pub folder: &'a Path,
}

/// A node's properties file, whose data folder is ready.
pub(crate) struct FormattedNode(String);

impl Node<'_> {
    pub fn format(&self, properties: &str, flags: &[&str]) -> FormattedNode {
        self.format_with(&QUICK_START, properties, flags)
    }

    /// The tool loads the classes that the properties name, so it needs the broker's class path.
    fn format_with(&self, jvm_flags: &[&str], properties: &str, flags: &[&str]) -> FormattedNode {
        let Self { address, controller, folder } = self;
        let properties = format!("{}\n{properties}", include_str!("../kafka/server.properties"))
            .replace("{listeners}", &format!("PLAINTEXT://{address},CONTROLLER://{controller}"))
            .replace("{controller}", controller)
            .replace("{data}", folder.join("data").to_str().unwrap());
        let file = folder.join("server.properties").display().to_string();
        std::fs::write(&file, properties).unwrap();
        let format = ["format", "-t", "bml4aWUtdGVzdC1icm9rZQ", "-c", &file];
        kafka_tool_with(jvm_flags, "kafka.tools.StorageTool", &[&format, flags].concat(), "");
        FormattedNode(file)
    }
}

impl FormattedNode {
    /// A `-cp` among the flags replaces the usual one.
    pub fn start(&self, folder: PathBuf, jvm_flags: &[&str]) -> Server {
        Server::start(folder, &[&["java", "-cp", &jars("KAFKA")], jvm_flags, &["kafka.Kafka", &self.0]].concat())
    }
}

pub(crate) fn wait_until_started(server: &Server) {
    wait_until("Kafka to start", || {
        let log = server.log();
        assert!(!log.contains("Exiting Kafka"), "{log}");
        log.contains("Kafka Server started")
    });
}
