//! The settings of `outrigger serve`. All are checked before a port is bound, and all mistakes are reported together.

mod address;
mod sources;

use std::{net::SocketAddr, time::Duration};

pub use address::Address;
use clap::{Arg, ArgMatches};
use tracing::level_filters::LevelFilter;

use self::sources::{Setting, Sources};
use crate::{
    kafka::{Cluster, GroupProtocol},
    model::{LEGAL_NAME, is_legal_name},
    subscription::{self, OnOutOfRange},
};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:9470";

const BROKERS: Setting =
    Setting::one("brokers", "HOSTS", None, "Kafka brokers to start from: host:port, with commas between");
const LISTEN: Setting =
    Setting::many("listen", "ADDRESS", Some(DEFAULT_LISTEN), "Where to serve gRPC: host:port or unix:PATH");
const HTTP_LISTEN: Setting =
    Setting::one("http-listen", "ADDRESS", Some("127.0.0.1:9471"), "Where to serve /healthz, /readyz and /metrics");
const GROUP_PROTOCOL: Setting =
    Setting::one("group-protocol", "NAME", Some("classic"), "classic, or consumer for KIP-848 (Kafka 4)");
const INSTANCE_ID: Setting = Setting::one(
    "instance-id",
    "ID",
    Some(""),
    "Be a static member, so that a restart causes no rebalance; unique in the group",
);
const ON_OUT_OF_RANGE: Setting =
    Setting::one("on-out-of-range", "POLICY", Some("earliest"), "When a position is not in the log: earliest, or stop");
const MEMORY_BUDGET: Setting =
    Setting::one("memory-budget", "SIZE", Some("64MiB"), "Memory for records that are fetched and not done");
const COMMIT_INTERVAL: Setting =
    Setting::one("commit-interval", "DURATION", Some("1s"), "How often acks are committed");
const LINGER: Setting =
    Setting::one("linger", "DURATION", Some("10s"), "How long to stay in a group after its last client has gone");
const SHUTDOWN_TIMEOUT: Setting =
    Setting::one("shutdown-timeout", "DURATION", Some("10s"), "How long SIGTERM waits for batches that are out");
const LOG_LEVEL: Setting = Setting::one("log-level", "LEVEL", Some("info"), "error, warn, info, debug or trace");
const KAFKA_PROPERTY: Setting =
    Setting::table("kafka-property", 'X', "A librdkafka property, for every handle that it applies to");

const SERVE: &[Setting] = &[
    BROKERS,
    LISTEN,
    HTTP_LISTEN,
    GROUP_PROTOCOL,
    INSTANCE_ID,
    ON_OUT_OF_RANGE,
    MEMORY_BUDGET,
    COMMIT_INTERVAL,
    LINGER,
    SHUTDOWN_TIMEOUT,
    LOG_LEVEL,
    KAFKA_PROPERTY,
];
const DEMO: &[Setting] = &[LISTEN, HTTP_LISTEN, LOG_LEVEL];

/// Below this, a partition's share would not hold one chunk.
const MIN_MEMORY_BUDGET: u64 = 1 << 20;
const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug)]
pub struct Config {
    pub listen: Vec<Address>,
    pub http_listen: SocketAddr,
    pub log_level: LevelFilter,
    pub subscriptions: subscription::Settings,
}

impl Config {
    pub fn serve_args() -> Vec<Arg> {
        SERVE.iter().map(Setting::arg).chain([Sources::file_arg()]).collect()
    }

    pub fn demo_args() -> Vec<Arg> {
        DEMO.iter().map(Setting::arg).collect()
    }

    pub fn for_serve(flags: &ArgMatches) -> Result<Self, Vec<String>> {
        let mut sources = Sources::new(flags, SERVE, true);
        let brokers = sources.one(&BROKERS, brokers);
        let protocol = sources.one(&GROUP_PROTOCOL, |text| match &*text.to_lowercase() {
            "classic" => Ok(GroupProtocol::Classic),
            "consumer" => Ok(GroupProtocol::Consumer),
            _ => Err("give classic or consumer".into()),
        });
        let instance_id = sources.one(&INSTANCE_ID, instance_id).flatten();
        let properties = sources.table(&KAFKA_PROPERTY, Cluster::check_property);
        let cluster = Cluster {
            brokers: brokers.unwrap_or_default(),
            protocol: protocol.unwrap_or_default(),
            instance_id,
            properties,
        };
        if let Err(error) = cluster.check() {
            sources.problems.push(format!("-X: {error}"));
        }
        Self::finish(sources, cluster)
    }

    pub fn for_demo(flags: &ArgMatches, cluster: Cluster) -> Result<Self, Vec<String>> {
        Self::finish(Sources::new(flags, DEMO, false), cluster)
    }

    fn finish(mut sources: Sources<'_>, cluster: Cluster) -> Result<Self, Vec<String>> {
        let listen = sources.many(&LISTEN, str::parse::<Address>);
        let http_listen = sources.one(&HTTP_LISTEN, address::tcp);
        if http_listen.is_some_and(|http| http.port() != 0 && listen.contains(&Address::Tcp(http))) {
            sources.problems.push("--listen and --http-listen name the same address; give each its own port".into());
        }
        let on_out_of_range = sources.one(&ON_OUT_OF_RANGE, |text| match &*text.to_lowercase() {
            "earliest" => Ok(OnOutOfRange::Earliest),
            "stop" => Ok(OnOutOfRange::Stop),
            _ => Err("give earliest or stop".into()),
        });
        let memory_budget = sources.one(&MEMORY_BUDGET, memory_budget);
        let commit_interval = sources.one(&COMMIT_INTERVAL, |text| duration(text, Duration::from_millis(1)));
        let linger = sources.one(&LINGER, |text| duration(text, Duration::ZERO));
        let shutdown_timeout = sources.one(&SHUTDOWN_TIMEOUT, |text| duration(text, Duration::ZERO));
        let log_level =
            sources.one(&LOG_LEVEL, |text| text.parse().map_err(|_| "give error, warn, info, debug or trace".into()));
        let config = || {
            let subscriptions = subscription::Settings {
                cluster,
                on_out_of_range: on_out_of_range?,
                memory_budget: memory_budget?,
                commit_interval: commit_interval?,
                linger: linger?,
                shutdown_timeout: shutdown_timeout?,
            };
            Some(Self { listen, http_listen: http_listen?, log_level: log_level?, subscriptions })
        };
        config().filter(|_| sources.problems.is_empty()).ok_or(sources.problems)
    }
}

fn brokers(text: &str) -> Result<String, String> {
    let mut hosts = Vec::new();
    for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        // As in a broker's own `listeners`. Any other scheme would be a wish for security that we must not drop.
        let host = match entry.split_once("://") {
            Some((scheme, host)) if scheme.eq_ignore_ascii_case("plaintext") => host,
            Some(_) => {
                return Err("give host:port with no scheme, and choose TLS or SASL with -X security.protocol".into());
            }
            None => entry,
        };
        let authority =
            host.parse::<axum::http::uri::Authority>().ok().filter(|authority| !authority.host().is_empty());
        if !authority
            .is_some_and(|authority| authority.host() == host || authority.port_u16().is_some_and(|port| port > 0))
        {
            return Err(format!("{host:?} is not a broker's address; give host:port, with commas between"));
        }
        hosts.push(host);
    }
    if hosts.is_empty() { Err("give at least one host:port".into()) } else { Ok(hosts.join(",")) }
}

fn instance_id(text: &str) -> Result<Option<String>, String> {
    match text {
        "" => Ok(None),
        // Kafka's Java clients and tools hold it to the rule for topics.
        _ if is_legal_name(text) => Ok(Some(text.into())),
        _ => Err(format!("give {LEGAL_NAME}, such as the pod's name")),
    }
}

fn memory_budget(text: &str) -> Result<usize, String> {
    match text.parse::<bytesize::ByteSize>() {
        Ok(size) if size.0 >= MIN_MEMORY_BUDGET => {
            usize::try_from(size.0).map_err(|_| "give a size that this machine can address".into())
        }
        Ok(_) => Err("give at least 1MiB, with its unit".into()),
        Err(_) => Err("give a size such as 64MiB or 1GB".into()),
    }
}

fn duration(text: &str, min: Duration) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if (min..=MAX_DURATION).contains(&duration) => Ok(duration),
        Ok(_) => Err(format!("give {} to 24h", humantime::format_duration(min))),
        Err(_) => Err("give a duration with its unit, such as 500ms or 10s".into()),
    }
}
