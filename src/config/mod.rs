//! The commands' settings. All are checked before a port is bound, and all mistakes are reported together.

mod access;
mod filters;
mod kafka;
mod lag;
mod logging;
mod monitor;
mod push;
mod registry;
mod sources;
mod subscriptions;
mod values;
mod zookeeper;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use clap::{Arg, ArgMatches};
pub use logging::Logging;
pub use monitor::Monitor;
pub use values::duration;

use self::{
    sources::{FILE, Setting, SettingGroups, Sources},
    values::choice,
};
use crate::{
    address,
    address::Address,
    api::Access,
    decode,
    group::{Coordination, zookeeper::Ensemble},
    grpc::Transport,
    kafka::{Cluster, GroupProtocol},
    lag::Rules,
    model::{LEGAL_NAME, Selection, is_legal_name},
    subscription,
    subscription::OnOutOfRange,
};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:9470";

const LISTEN: Setting =
    Setting::many("listen", "ADDRESS", Some(DEFAULT_LISTEN), "Where to serve gRPC: host:port or unix:PATH");
const HTTP_LISTEN: Setting = Setting::one(
    "http-listen",
    "ADDRESS",
    Some("127.0.0.1:9471"),
    "Where to serve the status page, probes and metrics",
);
const GROUP_PROTOCOL: Setting =
    Setting::one("group-protocol", "NAME", Some("classic"), "classic, consumer for KIP-848 (Kafka 4), or zookeeper");
const INSTANCE_ID: Setting = Setting::one(
    "instance-id",
    "ID",
    None,
    "Be a static member, so that a restart causes no rebalance; unique in the group",
);
const POD_ID: Setting = Setting::one(
    "pod-id",
    "ID",
    None,
    "A name that lasts through a crash, such as the pod's, so that the sidecar has its partitions back in seconds",
);
const ON_OUT_OF_RANGE: Setting =
    Setting::one("on-out-of-range", "POLICY", Some("earliest"), "When a position is not in the log: earliest, or stop");
const MEMORY_BUDGET: Setting = Setting::one(
    "memory-budget",
    "SIZE",
    Some("64MiB"),
    "Memory for records, from when they are fetched until they are done",
);
const COMMIT_INTERVAL: Setting =
    Setting::one("commit-interval", "DURATION", Some("1s"), "How often acks are committed");
const LINGER: Setting =
    Setting::one("linger", "DURATION", Some("10s"), "How long to stay in a group after its last client has gone");
const SHUTDOWN_TIMEOUT: Setting =
    Setting::one("shutdown-timeout", "DURATION", Some("60s"), "How long SIGTERM waits for work that is running");

const PUSH: Setting = Setting::one("push", "URL", None, "Also push the orders to this HTTP endpoint of yours");

const PORTS: &[Setting] = &[LISTEN, HTTP_LISTEN];
const DELIVERY: &[Setting] =
    &[GROUP_PROTOCOL, INSTANCE_ID, POD_ID, ON_OUT_OF_RANGE, MEMORY_BUDGET, COMMIT_INTERVAL, LINGER, SHUTDOWN_TIMEOUT];

const SERVE: SettingGroups = &[
    kafka::SETTINGS,
    &[FILE],
    PORTS,
    access::SETTINGS,
    logging::SETTINGS,
    DELIVERY,
    lag::VERDICTS,
    registry::SETTINGS,
    &[registry::TRAILING_BYTES],
    zookeeper::ENSEMBLE,
    zookeeper::MEMBERSHIP,
];
const DEMO: SettingGroups = &[&[PUSH], PORTS, access::OF_DEMO, logging::SETTINGS];
const SANDBOX: SettingGroups = &[&[FILE, subscriptions::SUBSCRIPTIONS], logging::SETTINGS];
const REDRIVE: SettingGroups = &[kafka::SETTINGS, &[FILE]];
const MIGRATE: SettingGroups = &[kafka::SETTINGS, &[FILE], zookeeper::ENSEMBLE];

/// Below this, a partition's share would not hold one chunk.
const MIN_MEMORY_BUDGET: u64 = 1 << 20;

pub struct Config {
    pub access: Access,
    pub transport: Transport,
    pub listen: Vec<Address>,
    pub http_listen: SocketAddr,
    pub logging: Logging,
    pub lag: Rules,
    pub subscriptions: subscription::Settings,
}

impl Config {
    pub fn serve_args() -> Vec<Arg> {
        sources::args(SERVE)
    }

    pub fn demo_args() -> Vec<Arg> {
        sources::args(DEMO)
    }

    pub fn sandbox_args() -> Vec<Arg> {
        sources::args(SANDBOX)
    }

    pub fn for_serve(flags: &ArgMatches) -> Result<Self, Vec<String>> {
        let mut sources = Sources::new(flags, SERVE, &[]);
        let protocols = [
            ("classic", Some(GroupProtocol::Classic)),
            ("consumer", Some(GroupProtocol::Consumer)),
            ("zookeeper", None),
        ];
        let protocol = sources.one(&GROUP_PROTOCOL, choice(&protocols));
        let [instance_id, pod_id] = [INSTANCE_ID, POD_ID].map(|setting| sources.optional(&setting, instance_id));
        // A manifest gives every pod one. A session in ZooKeeper ends within seconds anyway.
        let pod_id = pod_id.filter(|_| instance_id.is_none() && protocol != Some(None));
        let (cluster, for_registry) = kafka::cluster(&mut sources, protocol.flatten().unwrap_or_default(), instance_id);
        let cluster = Cluster { pod_id, ..cluster };
        let coordination = match protocol {
            Some(None) => zookeeper::membership(&mut sources).map(Arc::new).map(Coordination::Zookeeper),
            _ => {
                // Else a forgotten flag would start a second group, which the one in ZooKeeper cannot see.
                for settings in [zookeeper::ENSEMBLE, zookeeper::MEMBERSHIP] {
                    sources.refuse(settings, "--group-protocol zookeeper");
                }
                Some(Coordination::Brokers)
            }
        };
        let decoding = registry::decoding(&mut sources, for_registry);
        Self::finish(sources, cluster, coordination, decoding)
    }

    pub fn for_demo(
        flags: &ArgMatches,
        cluster: Cluster,
        registry: decode::RegistrySettings,
    ) -> Result<Self, Vec<String>> {
        let decoding = decode::Settings { registry: Some(registry), ..decode::Settings::default() };
        let mut sources = Sources::new(flags, DEMO, &[]);
        let target = sources.optional(&PUSH, str::parse);
        let mut config = Self::finish(sources, cluster, Some(Coordination::Brokers), decoding)?;
        config.access.named.extend(target.map(subscriptions::of_demo));
        config.access.publish = Selection::pattern("orders").ok();
        Ok(config)
    }

    /// The file may be the one that `serve` gets. Its brokers, ports and secrets are passed over.
    pub fn for_sandbox(flags: &ArgMatches, cluster: Cluster) -> Result<Self, Vec<String>> {
        let sources = Sources::new(flags, SANDBOX, SERVE);
        let mut config = Self::finish(sources, cluster, Some(Coordination::Brokers), decode::Settings::default())?;
        let free_port = SocketAddr::from(([127, 0, 0, 1], 0));
        (config.listen, config.http_listen) = (vec![Address::Tcp(free_port)], free_port);
        config.subscriptions.commit_interval = Duration::from_millis(50);
        config.access.publish = Selection::pattern(".*").ok();
        // There is no registry, so a test publishes the JSON that the handler would get from it.
        for decode::Formats { key, value } in config.access.named.values_mut().map(|named| &mut named.spec.formats) {
            for format in [key, value].into_iter().filter(|format| **format == decode::Format::Registry) {
                *format = decode::Format::Json;
            }
        }
        Ok(config)
    }

    fn finish(
        mut sources: Sources<'_>,
        cluster: Cluster,
        coordination: Option<Coordination>,
        decoding: decode::Settings,
    ) -> Result<Self, Vec<String>> {
        let listen = sources.many(&LISTEN, str::parse::<Address>);
        let http_listen = sources.one(&HTTP_LISTEN, address::tcp);
        if http_listen.is_some_and(|http| http.port() != 0 && listen.contains(&Address::Tcp(http))) {
            sources.problems.push("--listen and --http-listen name the same address; give each its own port".into());
        }
        let on_out_of_range = sources
            .one(&ON_OUT_OF_RANGE, choice(&[("earliest", OnOutOfRange::Earliest), ("stop", OnOutOfRange::Stop)]));
        let memory_budget = sources.one(&MEMORY_BUDGET, memory_budget);
        let commit_interval = sources.one(&COMMIT_INTERVAL, |text| duration(text, Duration::from_millis(1)));
        let linger = sources.one(&LINGER, |text| duration(text, Duration::ZERO));
        let shutdown_timeout = sources.one(&SHUTDOWN_TIMEOUT, |text| duration(text, Duration::ZERO));
        let (logging, lag) = (logging::read(&mut sources), lag::rules(&mut sources));
        let access = access::read(&mut sources, &listen);
        let config = || {
            let subscriptions = subscription::Settings {
                cluster,
                coordination: coordination?,
                decoding,
                on_out_of_range: on_out_of_range?,
                memory_budget: memory_budget?,
                commit_interval: commit_interval?,
                linger: linger?,
                shutdown_timeout: shutdown_timeout?,
            };
            let (access, transport) = access?;
            Some(Self {
                access,
                transport,
                listen,
                http_listen: http_listen?,
                logging: logging?,
                lag: lag?,
                subscriptions,
            })
        };
        let config = config();
        if let Some(Self { access, subscriptions, .. }) = &config {
            let clashes =
                access.named.iter().filter_map(|(name, it)| Some((name, it.spec.check_against(subscriptions).err()?)));
            sources.problems.extend(clashes.map(|(name, error)| format!("[subscriptions.{name}]: {error}")));
        }
        sources.conclude(config)
    }
}

pub fn migrate_args() -> Vec<Arg> {
    sources::args(MIGRATE)
}

pub fn for_migrate(flags: &ArgMatches) -> Result<(Cluster, Ensemble), Vec<String>> {
    let mut sources = Sources::new(flags, MIGRATE, SERVE);
    let (cluster, _) = kafka::cluster(&mut sources, GroupProtocol::Classic, None);
    let ensemble = zookeeper::ensemble(&mut sources);
    sources.conclude(Some(cluster).zip(ensemble))
}

pub fn redrive_args() -> Vec<Arg> {
    sources::args(REDRIVE)
}

pub fn for_redrive(flags: &ArgMatches) -> Result<Cluster, Vec<String>> {
    let mut sources = Sources::new(flags, REDRIVE, SERVE);
    let (cluster, _) = kafka::cluster(&mut sources, GroupProtocol::Classic, None);
    sources.conclude(Some(cluster))
}

fn instance_id(text: &str) -> Result<String, String> {
    // Kafka's Java clients and tools hold it to the rule for topics.
    if is_legal_name(text) { Ok(text.into()) } else { Err(format!("give {LEGAL_NAME}, such as the pod's name")) }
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
