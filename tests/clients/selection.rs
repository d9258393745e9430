//! Filters, and records that are sent back.

use serde_json::json;

use super::{
    install::Library,
    worker::{Worker, order, settings},
};
use crate::support::*;

pub fn filters_pass_over_records(library: Library) {
    library.worker();
    let (topic, sidecar) = (Topic::new(1), Sidecar::start());
    let entry = |key: &str, kind: &str, second_header| {
        let headers = vec![("type", Some(kind.into())), (second_header, None)];
        Entry { headers, ..order("ack").key(key) }
    };
    topic.write([
        entry("a", "created", "tenant"),
        entry("a", "viewed", "tenant"),
        entry("test-a", "paid", "tenant"),
        entry("b", "paid", "trace"),
        entry("b", "paid", "tenant"),
        order("ack"),
    ]);
    let filters = json!([
        {"header": "type", "equals": ["created", "paid"]},
        {"key": true, "prefix": ["test-"], "exclude": true},
        {"header": "tenant", "present": true},
    ]);

    let mut worker = Worker::start(library, sidecar.address(), &settings(&topic, json!({"filters": filters})));

    topic.await_committed(&[6]);
    worker.stop();
    assert_eq!(worker.said("start"), [(0, 0), (0, 4)]);
}

pub fn bad_filter_or_rate_ends_the_consumer_with_its_cause(library: Library) {
    library.worker();
    let (topic, sidecar) = (Topic::new(1), Sidecar::start());
    for (terms, cause) in [
        (json!({"max_rate": -1}), "max_rate"),
        (json!({"max_rate_per_key": 5}), "max_rate_per_key"),
        (json!({"retry_delays_ms": [0], "initial_backoff_ms": 10}), "delays"),
        (json!({"filters": [{"header": "", "present": true}]}), "header's name"),
        (json!({"filters": [{"header": "type"}]}), "filters[0]"),
    ] {
        let mut worker = Worker::start(library, sidecar.address(), &settings(&topic, terms));

        assert_eq!(worker.process.wait().code(), Some(1));
        assert!(worker.process.stderr().contains(cause), "{cause} is not named");
    }
}

pub fn redriven_record_names_its_origin(library: Library) {
    library.worker();
    let (topic, dead, sidecar) = (Topic::new(2), Topic::new(1), Sidecar::start());
    topic.write(["ack", "ack", "reject", "ack"].map(|action| order(action).partition(1)));
    let terms = settings(&topic, json!({"dead_letter_topic": dead.name}));
    let mut worker = Worker::start(library, sidecar.address(), &terms);
    topic.await_committed(&[0, 4]);

    Process::run(&mut outrigger(&["redrive", "--brokers", &broker().address(), "--topic", &dead.name, "--apply"]), 0);

    topic.await_committed(&[0, 5]);
    worker.stop();
    let printed = worker.process.stdout();
    let redriven: Vec<_> = printed.lines().filter(|line| line.starts_with("redriven")).collect();
    assert_eq!(redriven, [format!("redriven 4 from {} 1 2", topic.name)]);
}
