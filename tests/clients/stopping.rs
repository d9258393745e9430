//! The ways in which a consumer ends.

use serde_json::json;

use super::{
    install::Library,
    tap::Taps,
    worker::{Gate, Worker, order, settings},
};
use crate::support::*;

pub fn shutdown_has_a_deadline_and_says_whether_the_commit_was_confirmed(library: Library) {
    library.worker();
    let (topic, mut sidecar, gate) = (Topic::new(1), Sidecar::start(), Gate::shut());
    topic.write([order("ack"), gate.then("ack")]);
    let mut terms = settings(&topic, json!({"shutdown_timeout_ms": 200}));
    terms["topics"] = json!([topic.name, format!("{}-missing", topic.name)]);
    let mut worker = Worker::start(library, sidecar.address(), &terms);
    worker.await_count("start", 2);
    worker.process.await_stderr("TOPIC_NOT_FOUND");

    worker.stop();
    assert_eq!(worker.said("cancelled"), [(0, 1)]);
    assert_eq!(topic.committed(), [1]);

    let mut worker = Worker::start(library, sidecar.address(), &terms);
    worker.await_count("start", 1);
    sidecar.sigkill();
    worker.await_count("cancelled", 1);
    worker.await_count("end", 1);
    worker.sigterm();
    worker.await_exit(false);
}

pub fn handler_that_outlasts_the_shutdown_keeps_its_record_until_it_ends(library: Library) {
    const ACK_DEADLINE: Duration = Duration::from_secs(4);
    library.worker();
    let (topic, sidecar, taps, gate) = (Topic::new(1), Sidecar::start(), Taps::default(), Gate::shut());
    topic.write([order("ack"), gate.then("linger")]);
    let terms = json!({"shutdown_timeout_ms": 200, "ack_deadline_ms": ACK_DEADLINE.as_millis() as u64, "stay": true});
    let mut worker = Worker::start(library, &taps.before(sidecar.address()), &settings(&topic, terms));
    worker.await_count("start", 2);
    let mut other = sidecar.attach(topic.subscribe());

    worker.sigterm();

    worker.process.await_stdout("committed false");
    worker.process.await_stderr("a handler is still running");
    assert_eq!(worker.said("cancelled"), [(0, 1)]);
    assert_eq!(other.batch_within(ACK_DEADLINE + QUIET), None);
    gate.open();
    let again = other.batch();
    assert_eq!((offsets([&again]), again.records[0].failed_attempts), (vec![1], 0));
    assert_eq!(taps.settled(Outcome::Release), [(0, 1)]);
    let left = |event: &crate::history::Event| matches!(event, crate::history::Event::Left { .. });
    eventually("the stream to end", || taps.journal().events.iter().any(left).then_some(()));
}

pub fn fatal_drains_and_ends_the_consumer_at_no_cost_in_attempts(library: Library) {
    library.worker();
    let sidecar = Sidecar::start();
    // What the handler does, and the exit status and the words that the program must end with.
    let mut ways = vec![("fatal", Some(1), "the disk is gone")];
    match library {
        Library::Threads | Library::Asyncio => {
            ways.extend([("exit", Some(3), ""), ("interrupt", None, "KeyboardInterrupt")]);
        }
        Library::Go => ways.push(("exit", Some(1), "runtime.Goexit")),
        Library::Node | Library::Java => {}
    }
    for (action, status, words) in ways {
        let (topic, dead, taps, gate) = (Topic::new(2), Topic::new(1), Taps::default(), Gate::shut());
        topic.write([gate.then("ack").partition(1)]);
        let terms = settings(&topic, json!({"concurrency": 2, "max_attempts": 1, "dead_letter_topic": dead.name}));
        let mut worker = Worker::start(library, &taps.before(sidecar.address()), &terms);
        worker.await_count("start", 1);

        topic.write([order("ack"), order(action), order("ack")]);

        eventually("its release", || taps.settled(Outcome::Release).contains(&(0, 1)).then_some(()));
        gate.open();
        assert_eq!(worker.process.wait().code(), status, "{action}");
        assert!(worker.process.stderr().contains(words), "{action}");
        assert_eq!(worker.said("start"), [(1, 0), (0, 0), (0, 1)]);
        assert_eq!(topic.committed(), [1, 1]);
        let again = sidecar.attach(topic.subscribe()).batch();
        assert_eq!((again.records[0].offset(), again.records[0].failed_attempts), (1, 0));
        assert_eq!(dead.read(0), []);
    }
}
