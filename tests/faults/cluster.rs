//! Three brokers, and a link to them for each sidecar. The suite's own clients connect directly.

use std::time::Duration;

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

/// Short, because several faults last until it has passed, yet beyond any stall of a busy machine.
pub const SESSION_TIMEOUT_MS: u32 = 6000;
/// Under KIP-848 this is also how long librdkafka waits for a heartbeat's answer.
const HEARTBEAT_MS: u32 = 1000;

/// The lines of a broker's properties that time the members under KIP-848.
pub fn group_timers() -> String {
    format!(
        "group.consumer.min.session.timeout.ms={SESSION_TIMEOUT_MS}\n\
         group.consumer.session.timeout.ms={SESSION_TIMEOUT_MS}\n\
         group.consumer.min.heartbeat.interval.ms={HEARTBEAT_MS}\n\
         group.consumer.heartbeat.interval.ms={HEARTBEAT_MS}"
    )
}

pub struct Cluster {
    pub brokers: Vec<Kafka>,
    pub links: [Link; 3],
    _proxies: Runtime,
}

impl Cluster {
    pub fn start() -> Self {
        let proxies = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let links = [(); 3].map(|()| Link::open(&proxies, 3));
        let timers = group_timers();
        let options = Options {
            jvm_flags: QUICK_JVM,
            properties: &[
                &timers,
                "num.network.threads=1",
                // Leaders move only when a fault moves them.
                "auto.leader.rebalance.enable=false",
            ],
            sasl_users: &[],
        };
        let detours = [0, 1, 2].map(|broker| links.iter().map(|link| link.detour(broker)).collect());
        Self { brokers: Kafka::start_cluster(&options, detours), links, _proxies: proxies }
    }

    pub fn client_config(&self) -> ClientConfig {
        let addresses: Vec<_> = self.brokers.iter().map(Kafka::address).collect();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", addresses.join(","));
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

    fn await_metadata<T>(&self, what: &str, topic: &str, pick: impl Fn(&[MetadataPartition]) -> Option<T>) -> T {
        let client: BaseConsumer = self.client_config().create().unwrap();
        eventually(what, || {
            pick(client.fetch_metadata(Some(topic), Duration::from_secs(2)).ok()?.topics().first()?.partitions())
        })
    }
}
