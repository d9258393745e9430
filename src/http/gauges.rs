//! The gauges. They are made afresh for each scrape, so a series goes when its subject does.

use std::sync::atomic::AtomicU64;

use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    admin::Status,
    counters::{Labels, SharedHistogram, labels, register},
    delivery::{BreakerReport, GateReport},
    lag::{Delay, Store, now_ms},
    push,
    subscription::{PartitionSnapshot, PartitionState, age},
};

type Gauges = Family<Labels, Gauge>;
type FloatGauges = Family<Labels, Gauge<f64, AtomicU64>>;
type Reading = fn(&PartitionSnapshot) -> Option<i64>;

const OF_PARTITIONS: &[(&str, &str, Reading)] = &[
    ("committed_offset", "The last confirmed commit", |p| p.report.as_ref()?.committed),
    ("end_offset", "The high watermark", |p| p.end),
    ("backlog_records", "Offsets up to the end that are not done", |p| Some(p.backlog()? as i64)),
    ("held_records", "Records that clients hold", |p| Some(p.report.as_ref()?.held as i64)),
    ("waiting_records", "Records that are fetched and wait for a client or a retry", |p| {
        Some(p.report.as_ref()?.waiting as i64)
    }),
    ("rejected_records", "Records that are parked or wait for their dead letter", |p| {
        Some(p.report.as_ref()?.rejected as i64)
    }),
    ("parked_records", "Rejected records that have no dead-letter topic", |p| Some(p.report.as_ref()?.parked as i64)),
    ("shelved_records", "Waiting records that are not in memory", |p| Some(p.report.as_ref()?.shelved as i64)),
    ("blocked_keys", "Lanes whose first record has failed or cannot go", |p| {
        Some(p.report.as_ref()?.blocked_lanes as i64)
    }),
    ("blocked_records", "The part of the backlog that is in those lanes", |p| Some(p.blocked()? as i64)),
    ("blocked_max_attempts", "The most failed attempts of a record that blocks a lane", |p| {
        Some(p.report.as_ref()?.most_attempts.into())
    }),
    ("next_try_seconds", "Until the next of those records is tried again", |p| {
        Some(p.report.as_ref()?.next_try?.as_secs() as i64)
    }),
    ("retention_left_seconds", "Until the topic's retention time may delete the oldest record that is not done", |p| {
        Some(p.retention_left?.as_secs() as i64)
    }),
    ("stalled_records", "Records that a client holds past its deadline", |p| Some(p.report.as_ref()?.stalled as i64)),
    ("blocking_age_seconds", "The age of the oldest fetched record that is not done", |p| {
        Some(p.report.as_ref()?.blocking.as_ref().and_then(age).unwrap_or_default().as_secs() as i64)
    }),
    ("paused", "1 while an operator has it paused", |p| Some((p.state == PartitionState::Paused).into())),
];

/// A group may have several subscriptions, and its gauge is 1 if this holds for any.
type Flag = fn(&GateReport) -> bool;

const OF_GATES: &[(&str, &str, Flag)] = &[
    ("breaker_open", "1 while nearly all records fail", |gate| matches!(gate.breaker, BreakerReport::Open { .. })),
    ("rate_limited", "1 while records wait for max_rate", |gate| gate.limits.reached),
    ("put_off", "1 while a client has put off the whole subscription", |gate| gate.put_off.is_some()),
];

fn partition_labels(group: &str, topic: &str, partition: i32) -> Labels {
    labels(group, &[("topic", topic), ("partition", &partition.to_string())])
}

/// Adds the gauges to `text`, and the line that ends a scrape.
pub fn append(text: &mut String, status: Option<&Status>, lag: &Store) {
    let mut registry = Registry::with_prefix("outrigger");
    if let Some(status) = status {
        of_sidecar(&mut registry, status);
        of_endpoints(&mut registry, &status.endpoints);
    }
    of_lag(&mut registry, lag);
    encode(text, &registry).expect("writing to a string cannot fail");
}

fn of_sidecar(registry: &mut Registry, status: &Status) {
    let mut single = |name, help, value: usize| register::<Gauge>(registry, name, help).set(value as i64);
    single("memory_budget_bytes", "The value of --memory-budget", status.memory_budget);
    single("buffered_bytes", "What fetched records take of the memory budget", status.buffered_bytes);
    single("subscriptions", "Running subscriptions", status.subscriptions.len());
    single("streams", "Open Consume streams and waiting Pulls", status.streams);
    if let Some(reachable) = status.brokers_reachable {
        single("brokers_reachable", "0 while a subscription finds no broker", reachable.into());
    }
    for (name, help, read) in OF_PARTITIONS {
        let gauges: Gauges = register(registry, name, help);
        for subscription in &status.subscriptions {
            for (partition, value) in subscription.partitions.iter().filter_map(|p| Some((&p.name, read(p)?))) {
                gauges
                    .get_or_create(&partition_labels(&subscription.spec.group, &partition.topic, partition.partition))
                    .set(value);
            }
        }
    }
    for (name, help, holds) in OF_GATES {
        let gauges: Gauges = register(registry, name, help);
        for subscription in &status.subscriptions {
            let gauge = gauges.get_or_create(&labels(&subscription.spec.group, &[]));
            gauge.set(gauge.get().max(holds(&subscription.gate).into()));
        }
    }
    let max_rates: FloatGauges =
        register(registry, "max_rate", "The records a second that max_rate allows this sidecar");
    let clients: Gauges = register(registry, "clients", "Attached clients");
    let conditions: Gauges = register(registry, "condition", "Notices that hold now, by code");
    for subscription in &status.subscriptions {
        let group = &subscription.spec.group;
        if let Some(rate) = subscription.gate.limits.share {
            max_rates.get_or_create(&labels(group, &[])).inc_by(rate);
        }
        clients
            .get_or_create(&labels(group, &[]))
            .inc_by(subscription.clients.iter().filter(|c| c.attached).count() as i64);
        for notice in &subscription.conditions {
            conditions.get_or_create(&labels(group, &[("code", notice.code.as_str())])).inc();
        }
    }
    for idle in &status.idle {
        clients.get_or_create(&labels(&idle.spec.group, &[])).inc_by(0);
    }
}

fn of_endpoints(registry: &mut Registry, endpoints: &[push::Report]) {
    let [up, in_flight, limit]: [Gauges; 3] = [
        ("push_endpoint_up", "0 while the sidecar waits for the endpoint"),
        ("push_in_flight_requests", "Requests that are out"),
        ("push_concurrency_limit", "How many may be out now"),
    ]
    .map(|(name, help)| register(registry, name, help));
    let requests: Family<Labels, Counter> = register(registry, "push_requests", "Requests, by their answer's status");
    let latency: Family<Labels, SharedHistogram> =
        register(registry, "push_request_seconds", "The time that they took");
    for report in endpoints {
        let name = ("subscription", &*report.name);
        let own = labels(&report.group, &[name]);
        up.get_or_create(&own).set(report.trouble.is_none().into());
        in_flight.get_or_create(&own).set(report.in_flight as i64);
        limit.get_or_create(&own).set(report.limit() as i64);
        latency.get_or_create(&own).add(report.latency);
        for (ending, &count) in &report.endings {
            requests.get_or_create(&labels(&report.group, &[name, ("status", &ending.to_string())])).inc_by(count);
        }
    }
}

fn of_lag(registry: &mut Registry, store: &Store) {
    let [lag, backlog, blocked, status, partition_lag, partition_status]: [Gauges; 6] = [
        ("group_lag_records", "The lag of the whole group"),
        ("group_backlog_records", "That lag, less what checkpoints count as done"),
        ("group_blocked_records", "The part of that which has failed or is parked, or waits behind such a record"),
        ("group_status", "The group's verdict: 1 OK, 2 WARN, 3 ERR"),
        ("partition_lag_records", "The lag of each partition of the group, whoever has it"),
        ("partition_status", "Its verdict: 1 OK, 2 WARN, 4 STOP, 5 STALL, 6 REWIND"),
    ]
    .map(|(name, help)| register(registry, name, help));
    let [paused, old, oldest_age, partition_oldest_age]: [Gauges; 4] = [
        ("group_paused_records", "The part of the backlog that is paused, and not blocked"),
        ("group_figures_old_seconds", "0 while the group's figures are current, or else their age"),
        ("group_oldest_age_seconds", "The age of the group's oldest record that is not done"),
        ("partition_oldest_age_seconds", "The same for each partition"),
    ]
    .map(|(name, help)| register(registry, name, help));
    let catch_up: FloatGauges = register(registry, "group_catch_up_seconds", "Until the group will have caught up");
    let seconds = |delay: Delay| delay.oldest_age.map(|age| age.as_secs() as i64);
    let now = now_ms();
    for report in store.groups(now).filter_map(|group| store.report(group, now)) {
        let group = labels(report.group, &[]);
        lag.get_or_create(&group).set(report.summary.lag);
        backlog.get_or_create(&group).set(report.summary.backlog);
        blocked.get_or_create(&group).set(report.summary.blocked);
        paused.get_or_create(&group).set(report.summary.paused);
        old.get_or_create(&group).set(report.summary.old_for.map_or(0, |time| time.as_secs().max(1) as i64));
        if let Some(seconds) = seconds(report.summary.delay) {
            oldest_age.get_or_create(&group).set(seconds);
        }
        if let Some(seconds) = report.summary.delay.catch_up.seconds() {
            catch_up.get_or_create(&group).set(seconds);
        }
        if !report.summary.undecided {
            status.get_or_create(&group).set(report.summary.status as i64);
        }
        for partition in &report.partitions {
            let labels = partition_labels(report.group, partition.topic, partition.partition);
            partition_lag.get_or_create(&labels).set(partition.lag);
            if let Some(seconds) = seconds(partition.delay) {
                partition_oldest_age.get_or_create(&labels).set(seconds);
            }
            if !partition.undecided {
                partition_status.get_or_create(&labels).set(partition.status as i64);
            }
        }
    }
}
