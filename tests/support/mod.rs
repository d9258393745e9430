//! The harness. A case makes its own `Topic` and `Sidecar`, and talks to it through a `Stream` or a `Client`.

pub mod admin;
pub mod apicurio;
pub mod browser;
pub mod certificates;
pub mod checkpoint;
pub mod client;
pub mod endpoint;
pub mod http;
// The benchmark uses parts that the tests do not.
#[allow(dead_code)]
pub mod kafka;
pub mod mock;
pub mod process;
pub mod raw;
pub mod reader;
pub mod requests;
pub mod runbook;
pub mod sidecar;
pub mod stock;
pub mod stream;
pub mod stub_registry;
pub mod topic;
pub mod wait;
pub mod zookeeper;

pub mod proto {
    tonic::include_proto!("outrigger.v1");
}

use std::sync::LazyLock;

pub use std::time::{Duration, Instant};

pub use self::{
    client::{Client, assert_refused},
    kafka::{Kafka, Port},
    process::Process,
    proto::{event::Event, *},
    reader::Stored,
    requests::*,
    runbook::Runbook,
    sidecar::{Sidecar, outrigger, serve_command},
    stream::Stream,
    topic::{Entry, Topic},
    wait::*,
    zookeeper::ZooKeeper,
};
pub use tonic::Code;

/// The login on the shared broker's SASL listener. It may do only what a case grants.
pub const SASL_USER: (&str, &str) = ("app", "app-secret");

/// The ZooKeeper that all cases share, which takes `SASL_USER` too. A case that stops a ZooKeeper starts its own.
pub fn zookeeper() -> &'static ZooKeeper {
    static ZOOKEEPER: LazyLock<ZooKeeper> =
        LazyLock::new(|| ZooKeeper::start(&zookeeper::Options { sasl_user: Some(SASL_USER), ..Default::default() }));
    &ZOOKEEPER
}

/// The schema registry that all cases share. A case that needs one to fail has a `StubRegistry`.
pub fn registry() -> &'static apicurio::Apicurio {
    static REGISTRY: LazyLock<apicurio::Apicurio> = LazyLock::new(apicurio::Apicurio::start);
    &REGISTRY
}

/// The broker that all cases share. A case that stops a broker starts its own.
pub fn broker() -> &'static Kafka {
    static BROKER: LazyLock<Kafka> = LazyLock::new(|| {
        Kafka::start(&kafka::Options {
            jvm_flags: kafka::QUICK_JVM,
            properties: &[
                "message.max.bytes=16777216",
                "group.consumer.min.heartbeat.interval.ms=1000",
                // librdkafka gives up on a heartbeat after one interval, and never learns what the lost answer held.
                "group.consumer.heartbeat.interval.ms=1000",
                "group.consumer.min.session.timeout.ms=1000",
                "log.initial.task.delay.ms=100",
                "log.cleaner.backoff.ms=200",
            ],
            sasl_users: &[SASL_USER],
        })
    });
    &BROKER
}
