//! The spans that the libraries make, as OpenTelemetry's own SDKs record them.

use serde_json::{Value, json};

use super::{
    install::Library,
    worker::{Worker, order, settings},
};
use crate::support::*;

pub const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
pub const PRODUCERS: [&str; 2] = ["00f067aa0ba902b7", "53995c3f42cd8ad8"];

pub fn traced(mut entry: Entry, span: &str) -> Entry {
    entry.headers = vec![("traceparent", Some(format!("00-{TRACE}-{span}-01").into()))];
    entry
}

pub fn spans(worker: &Worker, kind: &str) -> Vec<Value> {
    let stdout = worker.process.stdout();
    let all = stdout.lines().filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("span ")?).ok());
    all.filter(|span| span["kind"] == kind).collect()
}

pub fn trace_runs_from_a_producer_through_a_handler_to_what_it_published(library: Library) {
    library.worker();
    let (topic, copies, sidecar) = (Topic::new(1), Topic::new(1), Sidecar::with(&["--allow-publish", ".*"]));
    let publish = Entry::of(json!({"do": "publish", "topic": copies.name}).to_string());
    let mut garbled = order("throw");
    garbled.headers = vec![("traceparent", Some(vec![0xff])), ("tracestate", None)];
    topic.write([traced(publish, PRODUCERS[0]), garbled]);
    let terms = settings(&topic, json!({"trace": true, "initial_backoff_ms": 20}));

    let mut worker = Worker::start(library, sidecar.address(), &terms);

    topic.await_committed(&[2]);
    worker.stop();
    let [process, failed, repeated] = &spans(&worker, "consumer")[..] else { panic!("{}", worker.process.stdout()) };
    assert_eq!(process["name"], format!("process {}", topic.name));
    assert_eq!([&process["trace"], &process["parent"], &process["links"][0]], [TRACE, PRODUCERS[0], PRODUCERS[0]]);
    let attributes = json!({
        "messaging.system": "kafka", "messaging.operation.name": "process", "messaging.operation.type": "process",
        "messaging.destination.name": topic.name, "messaging.destination.partition.id": "0",
        "messaging.consumer.group.name": topic.group, "messaging.kafka.offset": 0,
    });
    assert_eq!(process["attributes"], attributes);
    assert_eq!([&process["error"], &failed["error"], &repeated["error"]], [false, true, false]);
    assert!(failed["parent"] == "" && failed["trace"] != TRACE && failed["attributes"]["error.type"].is_string());

    let [send] = &spans(&worker, "producer")[..] else { panic!("{}", worker.process.stdout()) };
    assert_eq!(send["name"], format!("send {}", copies.name));
    assert_eq!([&send["trace"], &send["parent"]], [&process["trace"], &process["id"]]);
    // The first is a copy of the consumed record, whose own `traceparent` must have been replaced.
    let written = copies.read(0);
    assert_eq!(written.len(), 2);
    for record in written {
        assert!(record.header("traceparent").starts_with(&format!("00-{TRACE}-{}-", send["id"].as_str().unwrap())));
    }
}

pub fn span_of_a_batch_links_to_its_records(library: Library) {
    library.worker();
    let (topic, sidecar) = (Topic::new(1), Sidecar::start());
    topic.write([traced(order("ack"), PRODUCERS[0]), order("ack"), traced(order("ack"), PRODUCERS[1])]);
    let terms = settings(&topic, json!({"trace": true, "batch_size": 3, "batch_wait_ms": 600_000}));

    let mut worker = Worker::start(library, sidecar.address(), &terms);

    topic.await_committed(&[3]);
    worker.stop();
    let [process] = &spans(&worker, "consumer")[..] else { panic!("{}", worker.process.stdout()) };
    assert_eq!([&process["parent"], &process["links"]], [&json!(""), &json!(PRODUCERS)]);
    assert_eq!(process["attributes"]["messaging.batch.message_count"], 3);
    assert_eq!(process["attributes"]["messaging.kafka.offset"], Value::Null);
}
