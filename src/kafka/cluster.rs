//! The librdkafka properties of each kind of handle: our defaults, then the user's, then those that safety fixes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use rdkafka::{ClientConfig, config::RDKafkaLogLevel, consumer::BaseConsumer, producer::BaseProducer};

use super::{Error, Settings, client::tls, handle::Context, login::Login};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GroupProtocol {
    #[default]
    Classic,
    /// KIP-848.
    Consumer,
}

/// How to reach one Kafka cluster.
#[derive(Clone, Default)]
pub struct Cluster {
    pub brokers: String,
    pub protocol: GroupProtocol,
    /// Makes the member static.
    pub instance_id: Option<String>,
    /// Makes each member static, and has it leave its group all the same. It is None if `--instance-id` was given.
    pub pod_id: Option<String>,
    /// From `-X` and the files, as they were at the start.
    pub properties: BTreeMap<String, String>,
    pub login: Arc<Login>,
    /// The demo's broker, which finds no record at any time.
    pub embedded: bool,
}

type Properties<'a> = &'a [(&'a str, &'a str)];

const CLIENT_ID: &str = "outrigger";
const DEFAULT_ASSIGNOR: &str = "cooperative-sticky";

/// Load balancers and NAT gateways drop an idle connection without a word, Azure's after four minutes, and the system's
/// keep-alive begins only after two hours. So we close it first.
pub(super) const MAX_IDLE_MS: &str = "180000";

const COMMON: Properties = &[
    ("client.id", CLIENT_ID),
    ("allow.auto.create.topics", "false"),
    // A classic member learns of new partitions only from this, which is 5 min by default.
    ("topic.metadata.refresh.interval.ms", "10000"),
    // The default of 10 s would prolong every outage by up to that much.
    ("reconnect.backoff.max.ms", "2000"),
    ("socket.keepalive.enable", "true"),
    ("connections.max.idle.ms", MAX_IDLE_MS),
];

const PRODUCE: Properties = &[
    // The broker is the judge of size. Small batches keep one record from being refused for its neighbours' bulk.
    ("message.max.bytes", "1000000000"),
    ("batch.size", "16384"),
    // A record may have passed its own topic's limit only because it was compressed.
    ("compression.type", "lz4"),
    ("partitioner", "murmur2_random"),
    ("linger.ms", "1"),
    // The callers bound what is on its way.
    ("queue.buffering.max.messages", "0"),
    // We retry, and tell the user why, so librdkafka should give up soon.
    ("message.timeout.ms", "15000"),
    ("topic.metadata.propagation.max.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "3000"),
];

const FIXED_FOR_CONSUMERS: Properties =
    &[("enable.auto.commit", "false"), ("enable.auto.offset.store", "false"), ("auto.offset.reset", "error")];

impl Cluster {
    pub fn check_time_lookup(&self) -> Result<(), crate::error::Error> {
        if self.embedded {
            return Err(crate::error::Error::Clash("the embedded broker cannot look up a time; give an offset".into()));
        }
        Ok(())
    }

    /// Whether the properties stand together, and their files can be read. It connects to nothing.
    pub fn check(&self) -> Result<(), Error> {
        if self.properties.is_empty() {
            return Ok(());
        }
        let offline = Self { brokers: String::new(), ..self.clone() };
        for config in [offline.member("check"), offline.outsider("check")] {
            config.create_with_context::<_, BaseConsumer<_>>(Context::closing())?;
        }
        offline.producer().create::<BaseProducer>()?;
        if Settings::of(self).uses_tls {
            tls::context(&self.connection_config())?;
        }
        Ok(())
    }

    fn config(&self, defaults: Properties, fixed: Properties) -> ClientConfig {
        let mut config = ClientConfig::new();
        for &(key, value) in COMMON.iter().chain(defaults).filter(|(key, _)| !self.has_alias_of(key)) {
            config.set(key, value);
        }
        config.extend(self.properties.clone());
        self.login.apply(&mut config);
        // People write these in any letter case, and librdkafka takes only one.
        for (key, value) in self.properties.iter().filter(|(key, _)| key.starts_with("sasl.mechanism")) {
            config.set(key, value.to_uppercase());
        }
        for &(key, value) in fixed {
            config.set(key, value);
        }
        config.set("bootstrap.servers", &self.brokers);
        config
    }

    /// Properties reach librdkafka in no set order, so of two names for one thing either could win.
    fn has_alias_of(&self, key: &str) -> bool {
        const ALIASES: Properties = &[
            ("compression.type", "compression.codec"),
            ("linger.ms", "queue.buffering.max.ms"),
            ("message.timeout.ms", "delivery.timeout.ms"),
        ];
        ALIASES.iter().any(|&(ours, alias)| ours == key && self.properties.contains_key(alias))
    }

    /// One pod may have several members of a group, which differ in their topics.
    pub fn for_member(&self, topics: &str) -> Self {
        let of_pod = self.pod_id.as_ref().map(|pod| format!("{pod}-{:08x}", crc32fast::hash(topics.as_bytes())));
        Self { instance_id: of_pod.or(self.instance_id.clone()), ..self.clone() }
    }

    /// The handle that joins the group and commits.
    pub(crate) fn member(&self, group: &str) -> ClientConfig {
        let protocol = match self.protocol {
            GroupProtocol::Classic => ("partition.assignment.strategy", DEFAULT_ASSIGNOR),
            GroupProtocol::Consumer => ("group.protocol", "consumer"),
        };
        // The metrics that it would push (KIP-714) take 200 KB, and say nothing of fetching.
        let mut config = self.config(&[protocol, ("enable.metrics.push", "false")], FIXED_FOR_CONSUMERS);
        config.set("group.id", group);
        if self.protocol == GroupProtocol::Classic {
            // For `JoinStep`.
            self.debug(&mut config, "cgrp");
        }
        config.extend(self.instance_id.clone().map(|id| ("group.instance.id".into(), id)));
        config
    }

    /// A handle that commits in a group's name, and never joins.
    pub(crate) fn outsider(&self, group: &str) -> ClientConfig {
        let mut config = self.config(&[], FIXED_FOR_CONSUMERS);
        config.set("group.id", group);
        // These are checked against each other, by rules that differ with the member's protocol.
        for key in ["max.poll.interval.ms", "session.timeout.ms", "heartbeat.interval.ms", "group.remote.assignor"] {
            config.remove(key);
        }
        config
    }

    /// For our own connections: the properties with the password and the certificates that hold now.
    pub(super) fn connection_config(&self) -> ClientConfig {
        self.config(&[], &[])
    }

    /// The same cluster, whatever `isolation.level` the user gave.
    pub(crate) fn isolated(&self, level: &str) -> Self {
        let mut cluster = self.clone();
        cluster.properties.insert("isolation.level".into(), level.into());
        cluster
    }

    pub(super) fn producer(&self) -> ClientConfig {
        self.config(PRODUCE, &[("enable.idempotence", "true"), ("acks", "all")])
    }

    /// The user's `batch.size`.
    pub(super) fn batch_bytes(&self) -> Option<usize> {
        self.properties.get("batch.size")?.trim().parse().ok()
    }

    /// A shorter time than Kafka's usual minute, since readers and the next owner wait this long for a sidecar that has
    /// crashed in a transaction.
    pub(super) fn transaction_timeout(&self) -> Duration {
        self.millis("transaction.timeout.ms", 10_000)
    }

    pub(super) fn transactional_producer(&self, id: &str, batch_bytes: usize) -> ClientConfig {
        let (mut config, timeout) = (self.producer(), self.transaction_timeout().as_millis().to_string());
        config.set("transactional.id", id).set("batch.size", batch_bytes.to_string());
        // librdkafka refuses any that is longer than the transaction's.
        config.remove("delivery.timeout.ms").remove("socket.timeout.ms");
        config.set("transaction.timeout.ms", &timeout).set("message.timeout.ms", &timeout);
        if !self.properties.contains_key("retry.backoff.ms") {
            // Each transaction may find the coordinator still busy with the one before, and must ask again.
            config.set("retry.backoff.ms", "20");
        }
        self.debug(&mut config, "protocol");
        config
    }

    /// Turns on a log that we read ourselves, beside those that the user has asked for.
    fn debug(&self, config: &mut ClientConfig, context: &str) {
        let asked = self.properties.get("debug").map(|asked| format!(",{asked}")).unwrap_or_default();
        config.set("debug", format!("{context}{asked}")).set("log_level", "7").set_log_level(RDKafkaLogLevel::Debug);
    }

    fn millis(&self, key: &str, default: u64) -> Duration {
        Duration::from_millis(self.properties.get(key).and_then(|value| value.parse().ok()).unwrap_or(default))
    }

    pub fn client_id(&self) -> &str {
        self.properties.get("client.id").map_or(CLIENT_ID, String::as_str)
    }

    pub fn assignors(&self) -> &str {
        self.properties.get("partition.assignment.strategy").map_or(DEFAULT_ASSIGNOR, String::as_str)
    }

    /// Under KIP-848 the broker decides and does not tell, so this is its default.
    pub fn session_timeout(&self) -> Duration {
        self.millis("session.timeout.ms", 45_000)
    }

    /// How long the group waits for a member to give up its partitions.
    pub fn rebalance_timeout(&self) -> Duration {
        self.millis("max.poll.interval.ms", 300_000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn librdkafka_is_built_with_every_codec_and_login() {
        let features = ClientConfig::new().create_native_config().unwrap().get("builtin.features").unwrap();
        for feature in ["gzip", "snappy", "lz4", "zstd", "ssl", "sasl_plain", "sasl_scram", "sasl_oauthbearer"] {
            assert!(features.split(',').any(|built| built == feature), "{feature} is not in {features}");
        }
    }

    #[test]
    fn a_users_alias_beats_our_default() {
        let properties = [("compression.codec".to_string(), "zstd".to_string())].into();
        let config = Cluster { properties, ..Cluster::default() }.producer();
        assert_eq!(config.get("compression.type"), None);
        assert_eq!(config.create_native_config().unwrap().get("compression.codec").unwrap(), "zstd");
    }
}
