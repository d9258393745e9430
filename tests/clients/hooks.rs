//! The hooks for partitions that are gained and lost.

use serde_json::json;

use super::{
    install::Library,
    tap::Taps,
    worker::{Gate, Worker, order, settings},
};
use crate::support::*;

/// What the worker has said about a partition, in order.
fn story(worker: &Worker, partition: i32) -> Vec<String> {
    worker.reports().into_iter().filter(|(_, place)| place.0 == partition).map(|(what, _)| what).collect()
}

pub fn hooks_frame_the_handlers_and_hold_up_a_handover(library: Library) {
    library.worker();
    let (topic, first, second, taps) = (Topic::new(2), Sidecar::start(), Sidecar::start(), Taps::default());
    let (work, flush) = (Gate::shut(), Gate::shut());
    topic.write([work.then("ack").partition(0), work.then("ack").partition(1)]);
    let terms = settings(&topic, json!({"concurrency": 2, "hooks": {"assign_ms": 1500, "gate": flush.path()}}));
    let mut worker = Worker::start(library, &taps.before(first.address()), &terms);
    worker.await_count("start", 2);

    let mut newcomer = second.attach(topic.subscribe());
    first.process.await_stderr("revoking");
    throughout(Duration::from_millis(500), || assert_eq!(worker.said("flushing"), []));
    work.open();
    worker.await_count("flushing", 1);
    topic.write([order("ack").partition(worker.said("flushing")[0].0)]);
    assert_eq!(newcomer.batch_within(Duration::from_secs(2)), None);
    flush.open();

    assert_eq!(offsets([&newcomer.batch()]), [1]);
    worker.stop();
    for partition in 0..2 {
        assert_eq!(story(&worker, partition), ["assigned", "start", "done", "end", "flushing", "flushed"]);
    }
}

pub fn broken_stream_loses_its_partitions_once_their_handlers_have_ended(library: Library) {
    library.worker();
    let (topic, sidecar, taps, gate) = (Topic::new(1), Sidecar::start(), Taps::default(), Gate::shut());
    topic.write([gate.then("linger")]);
    let mut worker = Worker::start(library, &taps.before(sidecar.address()), &settings(&topic, json!({"hooks": {}})));
    worker.await_count("start", 1);

    taps.cut();
    worker.await_count("cancelled", 1);
    eventually_eq("the streams", 2, || taps.journal().streams);
    assert_eq!(worker.said("lost"), []);
    gate.open();

    topic.await_committed(&[1]);
    worker.stop();
    let (before, after) = (["assigned", "start", "cancelled", "end", "lost"], ["assigned", "start", "done", "end"]);
    assert_eq!(story(&worker, 0), [&before[..], &after, &["flushing", "flushed"]].concat());
}

pub fn hook_that_fails_ends_the_consumer(library: Library) {
    library.worker();
    let (topic, sidecar) = (Topic::new(1), Sidecar::start());
    topic.write([order("ack")]);

    let mut worker = Worker::start(library, sidecar.address(), &settings(&topic, json!({"hooks": {"throws": true}})));

    assert_ne!(worker.process.wait().code(), Some(0));
    assert!(worker.process.stderr().contains("no cache today"));
    assert_eq!(worker.reports(), []);
}
