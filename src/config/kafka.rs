//! How to reach Kafka.

use super::{
    address::is_server,
    sources::{Setting, Sources},
};
use crate::kafka::{Cluster, GroupProtocol};

pub const BROKERS: Setting =
    Setting::one("brokers", "HOSTS", None, "Kafka brokers to start from: host:port, with commas between");
const KAFKA_PROPERTY: Setting =
    Setting::table("kafka-property", 'X', "A librdkafka property, for every handle that it applies to");

pub const SETTINGS: &[Setting] = &[BROKERS, KAFKA_PROPERTY];

pub fn cluster(sources: &mut Sources<'_>, protocol: GroupProtocol, instance_id: Option<String>) -> Cluster {
    let brokers = sources.one(&BROKERS, brokers).unwrap_or_default();
    let properties = sources.table(&KAFKA_PROPERTY, Cluster::check_property);
    let cluster = Cluster { brokers, protocol, instance_id, properties };
    if let Err(error) = cluster.check() {
        sources.problems.push(format!("-X: {error}"));
    }
    cluster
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
        if !is_server(host) {
            return Err(format!("{host:?} is not a broker's address; give host:port, with commas between"));
        }
        hosts.push(host);
    }
    if hosts.is_empty() { Err("give at least one host:port".into()) } else { Ok(hosts.join(",")) }
}
