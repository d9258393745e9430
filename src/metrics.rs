//! The Prometheus metrics. `docs/configuration.md` lists them for users.

use std::sync::Arc;

use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::{Metric, Registry},
};

use crate::{
    delivery::Delivery,
    model::{Code, TopicPartition},
};

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Gauges = Family<Labels, Gauge>;

#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Registry>,
    delivered: Counters,
    settled: Counters,
    withdrawn: Counters,
    dead_letters: Counters,
    commits: Counters,
    rebalances: Counters,
    mismatches: Counters,
    notices: Counters,
    committed: Gauges,
    held: Gauges,
    waiting: Gauges,
    rejected: Gauges,
    subscriptions: Gauge,
    streams: Gauge,
    buffered: Gauge,
}

fn register<M: Metric + Default + Clone>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn labels(group: &str, more: &[(&'static str, &str)]) -> Labels {
    [("group", group)].iter().chain(more).map(|&(name, value)| (name, value.into())).collect()
}

fn partition_labels(group: &str, name: &TopicPartition) -> Labels {
    labels(group, &[("topic", &name.topic), ("partition", &name.partition.to_string())])
}

impl Metrics {
    pub fn new(memory_budget: usize) -> Self {
        let mut registry = Registry::with_prefix("outrigger");
        let r = &mut registry;
        register::<Gauge>(r, "memory_budget_bytes", "The value of --memory-budget").set(memory_budget as i64);
        Self {
            delivered: register(r, "records_delivered", "Records sent to clients, repeats included"),
            settled: register(r, "records_settled", "Records that clients settled, by outcome"),
            withdrawn: register(r, "records_withdrawn", "Records taken back from clients without a settlement"),
            dead_letters: register(r, "dead_letters", "Records whose dead letter the broker confirmed"),
            commits: register(r, "commits", "Commit requests, by outcome"),
            rebalances: register(r, "rebalances", "Assignments received from the group"),
            mismatches: register(
                r,
                "assignment_mismatches",
                "Assignments that did not match the subscription, by cause",
            ),
            notices: register(r, "notices", "Notices raised, by code"),
            committed: register(r, "committed_offset", "The last confirmed commit"),
            held: register(r, "held_records", "Records that clients hold"),
            waiting: register(r, "waiting_records", "Records that are fetched and wait for a client or a retry"),
            rejected: register(r, "rejected_records", "Records that are parked or wait for their dead letter"),
            subscriptions: register(r, "subscriptions", "Running subscriptions"),
            streams: register(r, "streams", "Open Consume streams and waiting Pulls"),
            buffered: register(r, "buffered_bytes", "What fetched records take of the memory budget"),
            registry: Arc::new(registry),
        }
    }

    pub fn encode(&self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("writing to a string cannot fail");
        text
    }

    pub fn count_commit(&self, group: &str, confirmed: bool) {
        self.commits.get_or_create(&labels(group, &[("outcome", if confirmed { "ok" } else { "failed" })])).inc();
    }

    pub fn count_rebalance(&self, group: &str) {
        self.rebalances.get_or_create(&labels(group, &[])).inc();
    }

    pub fn count_mismatch(&self, group: &str, cause: &str) {
        self.mismatches.get_or_create(&labels(group, &[("cause", cause)])).inc();
    }

    pub fn count_notice(&self, group: &str, code: Code) {
        self.notices.get_or_create(&labels(group, &[("code", code.as_str())])).inc();
    }

    pub fn publish(&self, group: &str, delivery: &mut Delivery) {
        for (topic, tally) in delivery.take_tallies() {
            let topic = ("topic", &*topic);
            self.delivered.get_or_create(&labels(group, &[topic])).inc_by(tally.delivered);
            self.withdrawn.get_or_create(&labels(group, &[topic])).inc_by(tally.withdrawn);
            self.dead_letters.get_or_create(&labels(group, &[topic])).inc_by(tally.dead_lettered);
            let outcomes = [
                ("ack", tally.acked),
                ("retry", tally.retried),
                ("reject", tally.rejected),
                ("release", tally.released),
            ];
            for (outcome, records) in outcomes {
                self.settled.get_or_create(&labels(group, &[topic, ("outcome", outcome)])).inc_by(records);
            }
        }
        for report in delivery.report() {
            let labels = partition_labels(group, report.name);
            if let Some(offset) = report.committed {
                self.committed.get_or_create(&labels).set(offset);
            }
            self.held.get_or_create(&labels).set(report.held as i64);
            self.waiting.get_or_create(&labels).set(report.waiting as i64);
            self.rejected.get_or_create(&labels).set(report.rejected as i64);
        }
    }

    pub fn forget_partition(&self, group: &str, name: &TopicPartition) {
        let labels = partition_labels(group, name);
        for gauges in [&self.committed, &self.held, &self.waiting, &self.rejected] {
            gauges.remove(&labels);
        }
    }

    pub fn set_totals(&self, subscriptions: usize, streams: usize, buffered_bytes: usize) {
        self.subscriptions.set(subscriptions as i64);
        self.streams.set(streams as i64);
        self.buffered.set(buffered_bytes as i64);
    }
}
