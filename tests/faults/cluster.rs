//! Three brokers, and a link to them for each sidecar. The suite's own clients connect directly.

use std::{path::Path, process::Command, time::Duration};

use rdkafka::{
    ClientConfig,
    consumer::{BaseConsumer, Consumer},
    metadata::MetadataPartition,
};
use tokio::runtime::{Builder, Runtime};

use super::proxy::Link;
use crate::support::{
    Kafka, eventually,
    kafka::{Options, QUICK_JVM},
};

/// It has one partition, whose leader therefore coordinates every group.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// The same for transactions.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// Short, because several faults last until it has passed, yet beyond any stall of a busy machine.
pub const SESSION_TIMEOUT_MS: u32 = 6000;
/// Under KIP-848 this is also how long librdkafka waits for a heartbeat's answer.
const HEARTBEAT_MS: u32 = 1000;

pub struct Cluster {
    pub brokers: Vec<Kafka>,
    /// The last is for a guest that needs one of its own.
    pub links: [Link; 4],
    _proxies: Runtime,
}

impl Cluster {
    /// `more` are `key=value` lines for every broker.
    pub fn start(more: &[&str]) -> Self {
        let proxies = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let links = [(); 4].map(|()| Link::open(&proxies, 3));
        let timers = format!(
            "group.consumer.min.session.timeout.ms={SESSION_TIMEOUT_MS}\n\
             group.consumer.session.timeout.ms={SESSION_TIMEOUT_MS}\n\
             group.consumer.min.heartbeat.interval.ms={HEARTBEAT_MS}\n\
             group.consumer.heartbeat.interval.ms={HEARTBEAT_MS}"
        );
        // Leaders move only when a fault moves them.
        let properties = [&[&*timers, "num.network.threads=1", "auto.leader.rebalance.enable=false"], more].concat();
        let options = Options { jvm_flags: QUICK_JVM, properties: &properties, sasl_users: &[] };
        let detours = [0, 1, 2].map(|broker| links.iter().map(|link| link.detour(broker)).collect());
        Self { brokers: Kafka::start_cluster(&options, detours), links, _proxies: proxies }
    }

    pub fn addresses(&self) -> String {
        self.brokers.iter().map(Kafka::address).collect::<Vec<_>>().join(",")
    }

    pub fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.addresses());
        config.set("topic.metadata.refresh.interval.ms", "1000").set("reconnect.backoff.max.ms", "1000");
        config
    }

    /// The index of the broker that leads the first partition of `topic`.
    pub fn leader(&self, topic: &str) -> usize {
        self.await_metadata("a leader", topic, |partitions| usize::try_from(partitions.first()?.leader() - 1).ok())
    }

    pub fn await_replicas(&self, topic: &str, in_sync: usize) {
        self.await_metadata(&format!("{in_sync} replicas of {topic} to be in sync"), topic, |partitions| {
            (!partitions.is_empty() && partitions.iter().all(|partition| partition.isr().len() == in_sync))
                .then_some(())
        });
    }

    /// Starts a broker that is down, and waits until it is in sync for these topics and for Kafka's own.
    pub fn revive(&mut self, broker: usize, topics: &[&str]) {
        self.brokers[broker].restart();
        [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].iter().chain(topics).for_each(|topic| self.await_replicas(topic, 3));
    }

    /// Ends the brokers, and copies their logs and data. Those show the markers and the aborted records that no reader sees.
    pub fn save(mut self, folder: &Path) {
        self.brokers.iter_mut().for_each(Kafka::kill);
        for (broker, id) in self.brokers.iter().zip(1..) {
            let (data, copy) = (broker.data_dir(), folder.join(format!("broker-{id}")));
            let copied = Command::new("cp").arg("-R").arg(data.parent().unwrap()).arg(copy).status();
            assert!(copied.unwrap().success(), "the broker's files could not be copied");
        }
    }

    fn await_metadata<T>(&self, what: &str, topic: &str, pick: impl Fn(&[MetadataPartition]) -> Option<T>) -> T {
        let client: BaseConsumer = self.client_config().create().unwrap();
        eventually(what, || {
            pick(client.fetch_metadata(Some(topic), Duration::from_secs(2)).ok()?.topics().first()?.partitions())
        })
    }
}
