//! The Prometheus metrics. `docs/configuration.md` lists them for users.

use std::sync::{Arc, Mutex};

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
    /// Every counter's series, since a family cannot list its own.
    series: Arc<Mutex<Vec<(Counters, Labels)>>>,
    delivered: Counters,
    settled: Counters,
    withdrawn: Counters,
    dead_letters: Counters,
    undecodable: Counters,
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
            undecodable: register(r, "records_undecodable", "Records rejected because they cannot be decoded"),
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
            series: Arc::default(),
        }
    }

    pub fn encode(&self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("writing to a string cannot fail");
        text
    }

    fn add(&self, family: &Counters, group: &str, more: &[(&'static str, &str)], count: u64) {
        let labels = labels(group, more);
        if family.get(&labels).is_none() {
            self.series.lock().expect("a panic ends the process").push((family.clone(), labels.clone()));
        }
        family.get_or_create(&labels).inc_by(count);
    }

    /// Counters outlive their subscription, so that a last scrape sees them. Throwaway groups must not pile up.
    pub fn retain_groups(&self, keep: impl Fn(&str) -> bool) {
        let mut series = self.series.lock().expect("a panic ends the process");
        for (family, labels) in series.extract_if(.., |(_, labels)| !keep(&labels[0].1)) {
            family.remove(&labels);
        }
    }

    pub fn count_commit(&self, group: &str, confirmed: bool) {
        self.add(&self.commits, group, &[("outcome", if confirmed { "ok" } else { "failed" })], 1);
    }

    pub fn count_rebalance(&self, group: &str) {
        self.add(&self.rebalances, group, &[], 1);
    }

    pub fn count_mismatch(&self, group: &str, cause: &str) {
        self.add(&self.mismatches, group, &[("cause", cause)], 1);
    }

    pub fn count_notice(&self, group: &str, code: Code) {
        self.add(&self.notices, group, &[("code", code.as_str())], 1);
    }

    pub fn publish(&self, group: &str, delivery: &mut Delivery) {
        for (topic, tally) in delivery.take_tallies() {
            let topic = ("topic", &*topic);
            self.add(&self.delivered, group, &[topic], tally.delivered);
            self.add(&self.withdrawn, group, &[topic], tally.withdrawn);
            self.add(&self.dead_letters, group, &[topic], tally.dead_lettered);
            self.add(&self.undecodable, group, &[topic], tally.undecodable);
            let outcomes = [
                ("ack", tally.acked),
                ("retry", tally.retried),
                ("reject", tally.rejected),
                ("release", tally.released),
            ];
            for (outcome, records) in outcomes {
                self.add(&self.settled, group, &[topic, ("outcome", outcome)], records);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counters_of_a_forgotten_group_go() {
        let metrics = Metrics::new(1);
        ["kept", "gone"].into_iter().for_each(|group| metrics.count_commit(group, true));
        metrics.retain_groups(|group| group == "kept");
        assert!(metrics.encode().contains("kept") && !metrics.encode().contains("gone"));
    }
}
