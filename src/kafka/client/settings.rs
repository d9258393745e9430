//! What our own connections take from librdkafka's properties. librdkafka has checked each value by then.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    backoff::Backoff,
    kafka::{Cluster, cluster::MAX_IDLE_MS},
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub uses_tls: bool,
    pub checks_host_name: bool,
    /// In capitals. None if there is no SASL.
    pub mechanism: Option<String>,
    pub client_id: String,
    /// Some(true) for IPv6 alone, and Some(false) for IPv4 alone.
    pub only_ipv6: Option<bool>,
    pub keeps_alive: bool,
    pub no_delay: bool,
    /// Zero leaves a size to the system.
    pub socket_buffer_bytes: SocketBuffers,
    pub setup_timeout: Duration,
    pub request_timeout: Duration,
    pub max_idle: Option<Duration>,
    pub reconnect: Backoff,
    pub bootstraps_again: bool,
    pub metadata_interval: Option<Duration>,
    pub creates_topics: bool,
    /// The most that one answer, or one unpacked record, may have.
    pub max_answer_bytes: usize,

    pub read_committed: bool,
    pub checks_crcs: bool,
    pub rack: String,
    pub max_wait: Duration,
    pub min_bytes: i32,
    pub max_bytes: usize,
    pub max_partition_bytes: usize,
    pub error_backoff: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct SocketBuffers {
    pub send: usize,
    pub receive: usize,
}

struct Properties<'a>(&'a BTreeMap<String, String>);

impl Properties<'_> {
    /// librdkafka takes words in any letter case.
    fn word(&self, key: &str) -> String {
        self.0.get(key).map(|value| value.trim().to_lowercase()).unwrap_or_default()
    }

    fn flag(&self, key: &str, default: bool) -> bool {
        if self.0.contains_key(key) { is_true(&self.word(key)) } else { default }
    }

    fn number(&self, key: &str) -> Option<i64> {
        self.word(key).parse().ok()
    }

    fn size(&self, key: &str) -> Option<usize> {
        self.number(key)?.try_into().ok()
    }

    fn millis(&self, key: &str, default: u64) -> Duration {
        Duration::from_millis(self.number(key).map_or(default, |millis| millis.max(0) as u64))
    }

    /// Zero or less turns it off.
    fn interval(&self, key: &str, default: u64) -> Option<Duration> {
        Some(self.millis(key, default)).filter(|interval| !interval.is_zero())
    }
}

/// As librdkafka reads a boolean.
pub fn is_true(value: &str) -> bool {
    ["true", "t", "1"].iter().any(|word| value.trim().eq_ignore_ascii_case(word))
}

impl Settings {
    pub fn of(cluster: &Cluster) -> Self {
        let given = Properties(&cluster.properties);
        let protocol = given.word("security.protocol");
        let mechanism = given.word("sasl.mechanism").max(given.word("sasl.mechanisms")).to_uppercase();
        let partition_bytes = given.size("max.partition.fetch.bytes").or(given.size("fetch.message.max.bytes"));
        Self {
            uses_tls: protocol.ends_with("ssl"),
            checks_host_name: given.word("ssl.endpoint.identification.algorithm") != "none",
            mechanism: protocol.starts_with("sasl").then_some(mechanism),
            client_id: cluster.client_id().into(),
            only_ipv6: match &*given.word("broker.address.family") {
                "v4" => Some(false),
                "v6" => Some(true),
                _ => None,
            },
            keeps_alive: given.flag("socket.keepalive.enable", true),
            no_delay: given.flag("socket.nagle.disable", true),
            socket_buffer_bytes: SocketBuffers {
                send: given.size("socket.send.buffer.bytes").unwrap_or(0),
                receive: given.size("socket.receive.buffer.bytes").unwrap_or(0),
            },
            setup_timeout: given.millis("socket.connection.setup.timeout.ms", 10_000),
            request_timeout: given.millis("socket.timeout.ms", 30_000),
            max_idle: given.interval("connections.max.idle.ms", MAX_IDLE_MS.parse().expect("it is a number")),
            reconnect: Backoff {
                initial: given.millis("reconnect.backoff.ms", 100).max(Duration::from_millis(10)),
                max: given.millis("reconnect.backoff.max.ms", 2000).max(Duration::from_millis(10)),
            },
            bootstraps_again: given.word("metadata.recovery.strategy") != "none",
            metadata_interval: given.interval("topic.metadata.refresh.interval.ms", 10_000),
            creates_topics: given.flag("allow.auto.create.topics", false),
            max_answer_bytes: given.size("receive.message.max.bytes").unwrap_or(100_000_000),

            read_committed: given.word("isolation.level") != "read_uncommitted",
            checks_crcs: given.flag("check.crcs", true),
            rack: cluster.properties.get("client.rack").cloned().unwrap_or_default(),
            max_wait: given.millis("fetch.wait.max.ms", 500),
            min_bytes: given.number("fetch.min.bytes").map_or(1, |bytes| bytes as i32),
            max_bytes: given.size("fetch.max.bytes").unwrap_or(usize::MAX).max(1),
            max_partition_bytes: partition_bytes.unwrap_or(usize::MAX),
            error_backoff: given.millis("fetch.error.backoff.ms", 500),
        }
    }
}
