//! One case's group as ZooKeeper holds it, with sidecars and hand-made members.
//!
//! A member is named by its instance id: `a` stands for `<group>_a`, and `a-0` for its first thread.

use std::ops::Deref;

use serde_json::{Value, json};

use crate::support::{zookeeper::Session, *};

/// No stall of a busy machine looks like a disconnect.
const LONG_SESSION: &str = "40s";

pub struct Group {
    pub topic: Topic,
    pub nodes: Session,
    /// For `--zookeeper`.
    pub hosts: String,
}

impl Deref for Group {
    type Target = Topic;

    fn deref(&self) -> &Topic {
        &self.topic
    }
}

impl Group {
    /// On the shared servers, with `count` records in each partition.
    pub fn filled(partitions: i32, count: usize) -> Self {
        Self::of(Topic::filled(partitions, count))
    }

    pub fn of(topic: Topic) -> Self {
        Self::on(zookeeper(), topic)
    }

    pub fn on(server: &ZooKeeper, topic: Topic) -> Self {
        Self { topic, nodes: server.session(), hosts: server.address() }
    }

    pub fn brokers(&self) -> &str {
        self.config.get("bootstrap.servers").unwrap()
    }

    pub fn sidecar(&self, id: &str, flags: &[&str]) -> Sidecar {
        self.sidecar_via(&self.hosts, id, flags)
    }

    pub fn sidecar_via(&self, hosts: &str, id: &str, flags: &[&str]) -> Sidecar {
        self.unnamed_sidecar(hosts, &[&["--instance-id", id], flags].concat())
    }

    pub fn unnamed_sidecar(&self, hosts: &str, flags: &[&str]) -> Sidecar {
        let mut all = [&["--group-protocol", "zookeeper", "--zookeeper", hosts], flags].concat();
        if !flags.contains(&"--zookeeper-session-timeout") {
            all.extend(["--zookeeper-session-timeout", LONG_SESSION]);
        }
        Sidecar::on(self.brokers(), &all)
    }

    /// A hand-made member with one thread for the topic. It claims nothing, and leaves when it is dropped.
    pub fn bystander(&self, id: &str) -> Session {
        self.register(id, registration("static", &self.name, 1))
    }

    pub fn register(&self, id: &str, payload: impl AsRef<[u8]>) -> Session {
        let session = zookeeper().session();
        session.hold(&self.id_node(id), payload);
        session
    }

    /// Another session's claim, which ends when it is dropped.
    pub fn claim(&self, partition: i32, thread: &str) -> Session {
        let session = zookeeper().session();
        session.hold(&self.owner_node(partition), self.qualified(thread));
        session
    }

    pub fn qualified(&self, id: &str) -> String {
        format!("{}_{id}", self.group)
    }

    pub fn node(&self, below: &str) -> String {
        format!("/consumers/{}/{below}", self.group)
    }

    pub fn id_node(&self, id: &str) -> String {
        self.node(&format!("ids/{}", self.qualified(id)))
    }

    pub fn owner_node(&self, partition: i32) -> String {
        self.node(&format!("owners/{}/{partition}", self.name))
    }

    pub fn offset_node(&self, partition: i32) -> String {
        self.node(&format!("offsets/{}/{partition}", self.name))
    }

    pub fn members(&self) -> Vec<String> {
        self.nodes.children(&self.node("ids")).iter().map(|member| self.unqualified(member)).collect()
    }

    #[track_caller]
    pub fn await_members(&self, expected: &[&str]) {
        eventually_eq("the members", expected.join(" "), || self.members().join(" "));
    }

    #[track_caller]
    pub fn registration_of(&self, id: &str) -> Value {
        serde_json::from_str(&eventually("a registration", || self.nodes.get(&self.id_node(id)))).unwrap()
    }

    /// Each partition's thread, or `-`, with spaces between them.
    pub fn owners(&self) -> String {
        self.owners_of(&self.name, self.partitions)
    }

    pub fn owners_of(&self, topic: &str, partitions: i32) -> String {
        let owner = |partition| self.nodes.get(&self.node(&format!("owners/{topic}/{partition}")));
        let threads = (0..partitions).map(|partition| owner(partition).map_or("-".into(), |id| self.unqualified(&id)));
        threads.collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn await_owners(&self, expected: &str) {
        self.await_owners_of(&self.name, expected);
    }

    #[track_caller]
    pub fn await_owners_of(&self, topic: &str, expected: &str) {
        let partitions = expected.split(' ').count() as i32;
        eventually_eq(&format!("the owners of {topic}"), expected.to_owned(), || self.owners_of(topic, partitions));
    }

    /// What ZooKeeper has, by partition; -1 where it has no number. `committed` is what Kafka has.
    pub fn stored(&self) -> Vec<i64> {
        self.nodes.offsets(&self.group, &self.name, self.partitions).iter().map(|offset| offset.unwrap_or(-1)).collect()
    }

    #[track_caller]
    pub fn await_stored(&self, expected: &[i64]) {
        eventually_eq("the offsets in ZooKeeper", expected.to_vec(), || self.stored());
    }

    pub fn store(&self, offsets: &[i64]) {
        (0..)
            .zip(offsets)
            .for_each(|(partition, offset)| self.nodes.put(&self.offset_node(partition), offset.to_string()));
    }

    /// Writes offsets to Kafka from outside the group.
    pub fn commit_to_kafka(&self, offsets: &[i64]) {
        use rdkafka::{
            Offset, TopicPartitionList,
            consumer::{BaseConsumer, CommitMode, Consumer},
        };
        let mut list = TopicPartitionList::new();
        for (partition, &offset) in (0..).zip(offsets) {
            list.add_partition_offset(&self.name, partition, Offset::Offset(offset)).unwrap();
        }
        let tool: BaseConsumer = self.config.clone().set("group.id", &self.group).create().unwrap();
        tool.commit(&list, CommitMode::Sync).unwrap();
    }

    /// Runs `outrigger migrate-offsets`, which must end with the exit status `code`.
    #[track_caller]
    pub fn migrate(&self, flags: &[&str], code: i32) -> Process {
        let servers = ["--zookeeper", &self.hosts, "--brokers", self.brokers()];
        Process::run(outrigger(&["migrate-offsets", "--group", &self.group]).args(servers).args(flags), code)
    }

    fn unqualified(&self, id: &str) -> String {
        id.strip_prefix(&self.qualified("")).unwrap_or(id).to_owned()
    }
}

/// As the Scala consumer writes it.
pub fn registration(pattern: &str, topic: &str, threads: i64) -> String {
    json!({"version": 1, "subscription": {topic: threads}, "pattern": pattern, "timestamp": "1700000000000"})
        .to_string()
}
