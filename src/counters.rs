//! The Prometheus counters and histograms. `http::gauges` has the gauges, and `docs/reference/metrics.md` lists both for users.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder, NoLabelSet, text::encode_registry},
    metrics::{
        MetricType, TypedMetric,
        counter::{ConstCounter, Counter},
        family::Family,
    },
    registry::{Metric, Registry},
};

use crate::{
    log_queue,
    model::{Code, Histogram, Tally},
};

pub type Labels = Vec<(&'static str, String)>;
type CounterFamily = Family<Labels, Counter>;
type HistogramFamily = Family<Labels, SharedHistogram>;
/// Removes a series from its family.
type Remover = Box<dyn Fn(&Labels) -> bool + Send>;

#[derive(Debug, Default)]
pub struct SharedHistogram(Mutex<Histogram>);

impl SharedHistogram {
    pub fn add(&self, more: Histogram) {
        *self.0.lock().expect("a panic ends the process") += more;
    }
}

impl TypedMetric for SharedHistogram {
    const TYPE: MetricType = MetricType::Histogram;
}

impl EncodeMetric for SharedHistogram {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        let histogram = *self.0.lock().expect("a panic ends the process");
        encoder.encode_histogram::<NoLabelSet>(histogram.sum_seconds(), histogram.count(), &histogram.buckets(), None)
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}

#[derive(Clone)]
pub struct Counters {
    registry: Arc<Registry>,
    /// Every group's series, since a family cannot list its own.
    series: Arc<Mutex<Vec<(Remover, Labels)>>>,
    delivered: CounterFamily,
    settled: CounterFamily,
    withdrawn: CounterFamily,
    abandoned: CounterFamily,
    dead_letters: CounterFamily,
    undecodable: CounterFamily,
    commits: CounterFamily,
    rebalances: CounterFamily,
    mismatches: CounterFamily,
    notices: CounterFamily,
    skipped: CounterFamily,
    passed_over: CounterFamily,
    seeks: CounterFamily,
    published: CounterFamily,
    outputs: CounterFamily,
    undone: CounterFamily,
    processing: HistogramFamily,
    age: HistogramFamily,
}

pub fn register<M: Metric + Default + Clone>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

pub fn labels(group: &str, more: &[(&'static str, &str)]) -> Labels {
    [("group", group)].iter().chain(more).map(|&(name, value)| (name, value.into())).collect()
}

impl Counters {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("outrigger");
        let r = &mut registry;
        Self {
            delivered: register(r, "records_delivered", "Records sent to clients, repeats included"),
            settled: register(r, "records_settled", "Records that clients settled, by outcome"),
            withdrawn: register(r, "records_withdrawn", "Records taken back from clients without a settlement"),
            abandoned: register(r, "records_abandoned", "Records taken from clients that may still work on them"),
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
            skipped: register(r, "records_skipped", "Records that an operator skipped"),
            passed_over: register(r, "records_passed_over", "Records that were done without being sent, by cause"),
            published: register(r, "records_published", "Records that clients published, by outcome"),
            outputs: register(r, "outputs", "Outputs of acks that the brokers confirmed, by the topic that was read"),
            undone: register(r, "acks_undone", "Acked records that came back, since an output could not be written"),
            seeks: register(r, "seeks", "Seeks by an operator"),
            processing: register(r, "record_processing_seconds", "The time from sending a record to its ack"),
            age: register(r, "record_age_seconds", "The time from a record's timestamp to its ack"),
            registry: Arc::new(registry),
            series: Arc::default(),
        }
    }

    /// In the OpenMetrics text format, without its closing line.
    pub fn encode(&self) -> String {
        let mut text = String::new();
        encode_registry(&mut text, &self.registry).expect("writing to a string cannot fail");
        let mut of_log = Registry::with_prefix("outrigger");
        let dropped = ConstCounter::new(log_queue::dropped_lines());
        of_log.register("log_lines_dropped", "Log lines dropped because stderr did not take them in time", dropped);
        encode_registry(&mut text, &of_log).expect("writing to a string cannot fail");
        text
    }

    fn update<M: Default + Send + Sync + 'static>(
        &self,
        family: &Family<Labels, M>,
        labels: Labels,
        change: impl FnOnce(&M),
    ) {
        if family.get(&labels).is_none() {
            let family = family.clone();
            let remover = Box::new(move |labels: &Labels| family.remove(labels));
            self.series.lock().expect("a panic ends the process").push((remover, labels.clone()));
        }
        change(&family.get_or_create(&labels));
    }

    fn add(&self, family: &CounterFamily, group: &str, more: &[(&'static str, &str)], count: u64) {
        self.update(family, labels(group, more), |counter| {
            counter.inc_by(count);
        });
    }

    /// Counters outlive their subscription, so that a last scrape sees them. Throwaway groups must not pile up.
    pub fn retain_groups(&self, keep: impl Fn(&str) -> bool) {
        let mut series = self.series.lock().expect("a panic ends the process");
        for (remove, labels) in series.extract_if(.., |(_, labels)| !keep(&labels[0].1)) {
            remove(&labels);
        }
    }

    pub fn count_commit(&self, group: &str, confirmed: bool) {
        self.add(&self.commits, group, &[("outcome", if confirmed { "ok" } else { "failed" })], 1);
    }

    pub fn count_published(&self, topic: &str, confirmed: usize, failed: usize) {
        if confirmed + failed == 0 {
            return;
        }
        for (outcome, records) in [("ok", confirmed), ("failed", failed)] {
            self.published
                .get_or_create(&vec![("topic", topic.into()), ("outcome", outcome.into())])
                .inc_by(records as u64);
        }
    }

    pub fn count_seek(&self, group: &str) {
        self.add(&self.seeks, group, &[], 1);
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

    /// A counter that first appears at 1 shows no increase, so alerts would miss its first event.
    pub fn begin(&self, group: &str) {
        self.add(&self.rebalances, group, &[], 0);
        self.add(&self.seeks, group, &[], 0);
        for outcome in ["ok", "failed"] {
            self.add(&self.commits, group, &[("outcome", outcome)], 0);
        }
    }

    pub fn count_records(&self, group: &str, by_topic: BTreeMap<Arc<str>, Tally>) {
        for (topic, tally) in by_topic {
            let topic = ("topic", &*topic);
            self.add(&self.delivered, group, &[topic], tally.delivered);
            self.add(&self.withdrawn, group, &[topic], tally.withdrawn);
            self.add(&self.abandoned, group, &[topic], tally.abandoned);
            self.add(&self.dead_letters, group, &[topic], tally.dead_lettered);
            self.add(&self.undecodable, group, &[topic], tally.undecodable);
            self.add(&self.outputs, group, &[topic], tally.outputs);
            self.add(&self.undone, group, &[topic], tally.undone);
            self.add(&self.skipped, group, &[topic], tally.skipped);
            self.add(&self.passed_over, group, &[topic, ("cause", "filter")], tally.filtered);
            self.add(&self.passed_over, group, &[topic, ("cause", "other_group")], tally.for_other_group);
            for (family, more) in [(&self.processing, tally.processing), (&self.age, tally.age)] {
                self.update(family, labels(group, &[topic]), |sum| sum.add(more));
            }
            let outcomes = [
                ("ack", tally.acked),
                ("retry", tally.retried),
                ("reject", tally.rejected),
                ("release", tally.released),
                ("not_now", tally.put_off),
            ];
            for (outcome, records) in outcomes {
                self.add(&self.settled, group, &[topic, ("outcome", outcome)], records);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counters_of_a_forgotten_group_go() {
        let counters = Counters::new();
        ["kept", "gone"].into_iter().for_each(|group| counters.count_commit(group, true));
        counters.retain_groups(|group| group == "kept");
        assert!(counters.encode().contains("kept") && !counters.encode().contains("gone"));
    }
}
