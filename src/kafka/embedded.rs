//! librdkafka's mock cluster, for the demo and the sandbox. It keeps the last 5 MiB of each partition, in memory.

use std::time::Duration;

use rdkafka::{
    ClientConfig,
    mocking::MockCluster,
    producer::{BaseProducer, BaseRecord, DefaultProducerContext},
};

use super::{Cluster, Error, GroupProtocol};

pub struct Embedded {
    // Dropped first, while its broker still runs.
    producer: BaseProducer,
    mock: MockCluster<'static, DefaultProducerContext>,
}

impl Embedded {
    pub fn start() -> Result<Self, Error> {
        let mock = MockCluster::new(1)?;
        let producer =
            ClientConfig::new().set("bootstrap.servers", mock.bootstrap_servers()).set("linger.ms", "0").create()?;
        Ok(Self { producer, mock })
    }

    pub fn create_topic(&self, name: &str, partitions: i32) -> Result<(), Error> {
        Ok(self.mock.create_topic(name, partitions, 1)?)
    }

    pub fn cluster(&self) -> Cluster {
        // The mock's classic rebalances take a whole session timeout.
        Cluster {
            brokers: self.mock.bootstrap_servers(),
            protocol: GroupProtocol::Consumer,
            embedded: true,
            ..Cluster::default()
        }
    }

    pub fn produce(&self, topic: &str, key: &str, value: &[u8]) -> Result<(), Error> {
        self.producer.poll(Duration::ZERO);
        Ok(self.producer.send(BaseRecord::to(topic).key(key).payload(value)).map_err(|(error, _)| error)?)
    }
}
