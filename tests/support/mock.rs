//! librdkafka's mock cluster, for answers that a real broker cannot be made to give.

use rdkafka::{ClientConfig, mocking::MockCluster, producer::DefaultProducerContext};

use super::{Sidecar, Topic};

pub struct Mock {
    pub topic: Topic,
    pub cluster: MockCluster<'static, DefaultProducerContext>,
}

impl Mock {
    /// With one partition.
    pub fn filled(count: usize) -> Self {
        Self::partitioned(1, count)
    }

    pub fn partitioned(partitions: i32, count: usize) -> Self {
        let cluster = MockCluster::new(1).unwrap();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", cluster.bootstrap_servers());
        let topic = Topic::planned_at(config, partitions);
        cluster.create_topic(&topic.name, partitions, 1).unwrap();
        topic.fill(count);
        Self { topic, cluster }
    }

    pub fn sidecar(&self) -> Sidecar {
        // The mock's classic groups take seconds to form.
        Sidecar::on(&self.cluster.bootstrap_servers(), &["--group-protocol", "consumer"])
    }
}
