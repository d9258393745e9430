//! Not-now, retry delays and rate limits.

use serde_json::{Value, json};

use super::{
    install::Library,
    tap::Taps,
    worker::{Gate, Worker, order, settings},
};
use crate::support::*;

/// Under this limit, the first record goes at once and the next not while the case runs.
const ONE_RECORD: f64 = 0.0001;
/// The longest wait, which is also too long for one timer in Node.
const THIRTY_DAYS_MS: i64 = 30 * 24 * 3_600_000;

fn not_now(delay_ms: i64, whole: bool) -> Value {
    json!({"do": "not_now", "delay_ms": delay_ms, "whole": whole})
}

/// The offsets, the delay and `whole_subscription` of each not-now.
fn not_nows(taps: &Taps) -> Vec<(Vec<i64>, Option<prost_types::Duration>, bool)> {
    let journal = taps.journal();
    let found = journal.settlements.iter().map(|(_, each)| each).filter(|each| each.outcome() == Outcome::NotNow);
    found
        .inspect(|each| assert_eq!(each.reason, "busy"))
        .map(|each| (each.offsets.clone(), each.delay, each.whole_subscription))
        .collect()
}

pub fn record_that_is_put_off_costs_no_attempt_and_is_not_logged(library: Library) {
    library.worker();
    let (topic, dead, sidecar, taps) = (Topic::new(1), Topic::new(1), Sidecar::start(), Taps::default());
    topic.write([Entry::of(not_now(250, false).to_string()), order("ack"), order("ack")].map(|entry| entry.key("a")));
    let terms = json!({"ordering": "key", "max_per_key": 3, "max_attempts": 1, "dead_letter_topic": dead.name});

    let mut worker = Worker::start(library, &taps.before(sidecar.address()), &settings(&topic, terms));

    topic.await_committed(&[3]);
    worker.stop();
    assert_eq!(not_nows(&taps), [(vec![0], millis(250), false)]);
    assert_eq!(worker.said("start"), [(0, 0), (0, 0), (0, 1), (0, 2)]);
    assert_eq!(dead.read(0), []);
    assert!(!worker.process.stderr().contains("busy"));
}

pub fn batch_and_subscription_that_are_put_off_come_again(library: Library) {
    library.worker();
    let (topic, dead, sidecar, taps) = (Topic::new(1), Topic::new(1), Sidecar::start(), Taps::default());
    topic.write([Entry::of(not_now(250, true).to_string())].into_iter().chain(vec![order("ack"); 39]));
    let terms = json!({"ordering": "none", "batch_size": 5, "max_attempts": 1, "dead_letter_topic": dead.name});

    let mut worker = Worker::start(library, &taps.before(sidecar.address()), &settings(&topic, terms));

    topic.await_committed(&[40]);
    worker.stop();
    let first_batch = worker.batches()[0] as i64;
    assert_eq!(not_nows(&taps), [(range(0..first_batch), millis(250), true)]);
    assert_eq!(worker.said("done").len(), 40);
    assert_eq!(dead.read(0), []);
}

pub fn putting_off_the_subscription_releases_all_that_has_not_started(library: Library) {
    library.worker();
    let (topic, sidecar, taps) = (Topic::new(1), Sidecar::start(), Taps::default());
    let (throttled, slow) = (Gate::shut(), Gate::shut());
    let gated = [throttled.before(not_now(THIRTY_DAYS_MS, true)), slow.then("ack")];
    topic.write(gated.into_iter().chain(vec![order("ack"); 8]));
    let terms = settings(&topic, json!({"ordering": "none", "concurrency": 2}));
    let mut worker = Worker::start(library, &taps.before(sidecar.address()), &terms);
    worker.await_count("start", 2);
    eventually_eq("the records that are held", 4, || taps.journal().delivered.len());

    throttled.open();

    eventually_eq("the releases", vec![(0, 2), (0, 3)], || {
        let mut released = taps.settled(Outcome::Release);
        released.sort_unstable();
        released
    });
    assert_eq!(not_nows(&taps), [(vec![0], millis(THIRTY_DAYS_MS), true)]);
    slow.open();
    eventually_eq("the acks", vec![(0, 1)], || taps.settled(Outcome::Ack));
    worker.process.await_stderr("PUT_OFF");
    throughout(QUIET, || assert_eq!((worker.said("start").len(), taps.journal().delivered.len()), (2, 4)));
    worker.stop();
}

pub fn lone_record_under_a_rate_limit_is_settled_without_another(library: Library) {
    library.worker();
    let (sidecar, taps) = (Sidecar::start(), Taps::default());
    for (mut terms, delays_ms) in [
        (json!({"concurrency": 8}), vec![0, 1500, 0, THIRTY_DAYS_MS]),
        (json!({"ordering": "key", "batch_size": 100}), vec![0]),
    ] {
        let topic = Topic::new(1);
        topic.write(vec![order("ack"); 5]);
        (terms["max_rate"], terms["rate_scope"]) = (json!(ONE_RECORD), json!("group"));
        terms["retry_delays_ms"] = json!(delays_ms);

        let mut worker = Worker::start(library, &taps.before(sidecar.address()), &settings(&topic, terms));

        topic.await_committed(&[1]);
        throughout(QUIET, || assert_eq!(worker.said("start"), [(0, 0)]));
        worker.stop();
        let asked = taps.journal().subscriptions.pop().unwrap();
        assert_eq!((asked.max_rate, asked.rate_scope()), (ONE_RECORD, RateScope::Group));
        let in_force = taps.journal().in_force.pop().unwrap();
        let delays: Vec<_> = delays_ms.into_iter().map(|each| millis(each).unwrap()).collect();
        for retry in [asked.retry.unwrap(), in_force.retry.unwrap()] {
            assert_eq!(retry.delays, delays);
            assert_eq!((retry.initial_backoff, retry.max_backoff), (None, None));
        }
    }
}

pub fn limited_key_leaves_the_window_to_the_others(library: Library) {
    library.worker();
    let (topic, sidecar) = (Topic::new(1), Sidecar::start());
    topic.write(["a", "a", "a", "a", "b", "b", "c"].map(|key| order("ack").key(key)));
    let terms = settings(&topic, json!({"ordering": "key", "max_rate_per_key": ONE_RECORD}));

    let mut worker = Worker::start(library, sidecar.address(), &terms);

    worker.await_count("done", 3);
    throughout(QUIET, || assert_eq!(worker.said("start"), [(0, 0), (0, 4), (0, 6)]));
    worker.stop();
}
