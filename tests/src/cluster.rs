//! Three real brokers on loopback, each also a controller. One may be down at a time.

use std::sync::Mutex;

use tempfile::TempDir;

use crate::broker::{FormattedNode, Node, wait_until_started};
use crate::java::QUICK_START;
use crate::server::Server;
use crate::{Client, free_addresses, wait_for, wait_until};

const IDS: [i32; 3] = [1, 2, 3];
const REPLICATION: &str = "default.replication.factor=3\nmin.insync.replicas=2\noffsets.topic.replication.factor=3";

pub struct Cluster {
    pub addresses: String,
    kafka: Client,
    jvm_flags: &'static [&'static str],
    servers: [Mutex<Option<Server>>; 3],
    nodes: [(FormattedNode, TempDir); 3],
}

impl Cluster {
    pub fn start() -> Self {
        Self::with_jvm(&QUICK_START, include_str!("../kafka/cluster.properties"))
    }

    /// `properties` are added to each node's.
    pub fn with_jvm(jvm_flags: &'static [&'static str], properties: &str) -> Self {
        let addresses = free_addresses::<3>();
        let controllers = free_addresses::<3>();
        let voters = IDS.map(|id| format!("{id}@{}", controllers[index(id)])).join(",");
        let format = |id| {
            let folder = TempDir::with_prefix("nixie-node-").unwrap();
            let node =
                Node { address: &addresses[index(id)], controller: &controllers[index(id)], folder: folder.path() };
            (
                node.format(
                    &format!("{REPLICATION}\n{properties}\nnode.id={id}\ncontroller.quorum.voters={voters}"),
                    &[],
                ),
                folder,
            )
        };
        let nodes =
            std::thread::scope(|scope| IDS.map(|id| scope.spawn(move || format(id))).map(|it| it.join().unwrap()));
        let addresses = addresses.join(",");
        let cluster = Self { kafka: Client::new(&addresses), addresses, jvm_flags, servers: Default::default(), nodes };
        cluster.revive(&IDS);
        // The first question about a group creates the offsets topic.
        cluster.kafka.commits("warm-up", "none", 1);
        cluster
    }

    /// Kills the broker with SIGKILL.
    pub fn kill(&self, id: i32) {
        self.servers[index(id)].lock().unwrap().take();
    }

    pub fn revive(&self, ids: &[i32]) {
        for id in ids {
            let server = self.nodes[index(*id)].0.start(Server::new_folder(), self.jvm_flags);
            *self.servers[index(*id)].lock().unwrap() = Some(server);
        }
        ids.iter().for_each(|id| self.with_server(*id, wait_until_started));
    }

    pub fn signal(&self, id: i32, name: &str) {
        self.with_server(id, |server| server.signal(name));
    }

    /// Returns the leader of the topic's first partition.
    pub fn leader(&self, topic: &str) -> i32 {
        let leader = || Some(self.kafka.metadata(topic).topics()[0].partitions().first()?.leader());
        wait_for("a leader", || leader().filter(|id| IDS.contains(id)))
    }

    /// Every group has this coordinator, since the offsets topic has one partition.
    pub fn coordinator(&self) -> i32 {
        self.leader("__consumer_offsets")
    }

    pub fn wait_until_in_sync(&self, topics: &[&str]) {
        for topic in topics.iter().chain(&["__consumer_offsets"]) {
            wait_until("every replica to be in sync", || {
                self.kafka.metadata(topic).topics()[0]
                    .partitions()
                    .iter()
                    .all(|it| it.isr().len() == it.replicas().len())
            });
        }
    }

    fn with_server(&self, id: i32, act: impl FnOnce(&Server)) {
        act(self.servers[index(id)].lock().unwrap().as_ref().expect("the node runs"));
    }
}

fn index(id: i32) -> usize {
    id as usize - 1
}
