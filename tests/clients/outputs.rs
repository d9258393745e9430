//! What handlers emit. It is read as a consumer with `read_committed` reads it, which is librdkafka's default.

use serde_json::{Value, json};

use super::{
    install::Library,
    tap::Taps,
    traces::{PRODUCERS, TRACE, spans, traced},
    worker::{Gate, Worker, settings},
};
use crate::support::{stub_registry::StubRegistry, *};

fn publishing_sidecar() -> Sidecar {
    Sidecar::with(&["--allow-publish", ".*"])
}

/// A record whose handler emits to `output` before it follows `order`.
fn emitting(output: &str, mut order: Value) -> Entry {
    order["emit"] = json!(output);
    Entry::of(order.to_string())
}

/// Each output's `PARTITION OFFSET INDEX`.
fn written(output: &Topic) -> Vec<String> {
    let text = |record: &Stored| str::from_utf8(record.value.as_ref().unwrap()).unwrap().trim_end().to_owned();
    output.read(0).iter().map(text).collect()
}

/// A transaction's offsets can be seen a moment before its records.
#[track_caller]
fn await_written(output: &Topic, count: usize) -> Vec<String> {
    eventually_eq("the count of outputs", count, || written(output).len());
    written(output)
}

pub fn each_record_has_its_outputs_once_and_in_key_order(library: Library) {
    const KEYS: i64 = 7;
    library.worker();
    for (exactly_once, bulk) in [(false, false), (true, false), (false, true), (true, true)] {
        let (topic, output, dead) = (Topic::new(1), Topic::new(1), Topic::new(1));
        let (sidecar, taps) = (publishing_sidecar(), Taps::default());
        let action = |offset| match offset {
            20 | 150 if bulk => "fail_once",
            20 | 150 => "throw",
            90 => "reject",
            _ => "ack",
        };
        let copies = |offset: i64| offset % 4;
        topic.write((0..200).map(|offset| {
            let order = json!({"do": action(offset), "copies": copies(offset + 1)});
            emitting(&output.name, order).key((offset % KEYS).to_string())
        }));
        let mut terms = json!({
            "exactly_once": exactly_once, "ordering": "key", "max_per_key": 10, "concurrency": 4,
            "initial_backoff_ms": 20, "dead_letter_topic": dead.name,
        });
        if bulk {
            (terms["bulk"], terms["batch_size"]) = (json!(true), json!(50));
        }

        let mut worker = Worker::start(library, &taps.before(sidecar.address()), &settings(&topic, terms));

        topic.await_committed(&[200]);
        worker.stop();
        assert_eq!(taps.journal().in_force[0].exactly_once, exactly_once);
        let of_record = |offset: i64| (0..copies(offset + 1)).map(move |index| format!("0 {offset} {index}"));
        let mut expected: Vec<_> = (0..200).filter(|&offset| offset != 90).flat_map(of_record).collect();
        let mut outputs = await_written(&output, expected.len());
        for list in [&mut expected, &mut outputs] {
            list.sort_by_key(|text| text.split(' ').nth(1).unwrap().parse::<i64>().unwrap() % KEYS);
        }
        assert_eq!(outputs, expected);
        eventually_eq("the dead letters", vec![90], || dead.dead_offsets());
        assert!(taps.journal().settlements.iter().all(|(_, each)| each.outputs.is_empty() || each.offsets.len() == 1));
    }
}

pub fn output_has_all_that_a_published_record_can(library: Library) {
    library.worker();
    for exactly_once in [false, true] {
        let (topic, output, registry) = (Topic::new(1), Topic::new(2), StubRegistry::start());
        registry.add_avro(3, json!({"type": "record", "name": "Numbered", "fields": [{"name": "n", "type": "long"}]}));
        registry.answer(&format!("/subjects/{}-value/versions/latest", output.name), json!({"id": 3, "schema": ""}));
        let sidecar = Sidecar::with(&["--schema-registry", &registry.url(), "--allow-publish", ".*"]);
        let numbers = "[1541815603606036481,0.1234567890123456789012345]";
        let order = format!(r#"{{"do":"forms","topic":"{}","numbers":{numbers}}}"#, output.name);
        let mut entry = traced(Entry::of(order).key("ada"), PRODUCERS[0]);
        entry.headers.push(("empty", None));
        topic.write([entry]);
        let terms = settings(&topic, json!({"exactly_once": exactly_once, "trace": true}));

        let mut worker = Worker::start(library, sidecar.address(), &terms);

        topic.await_committed(&[1]);
        worker.stop();
        eventually_eq("the counts of outputs", [1, 2], || [0, 1].map(|partition| output.read(partition).len()));
        let [encoded, full, tombstone] = &[output.read(0), output.read(1)].concat()[..] else { unreachable!() };
        assert_eq!((&encoded.key, encoded.value.as_deref()), (&None, Some(&b"\0\0\0\0\x03\x0e"[..])));
        assert_eq!((full.key.as_deref(), full.value.as_deref()), (Some(&b"ada"[..]), Some(numbers.as_bytes())));
        assert_eq!(full.timestamp_ms, Some(topic.read(0)[0].timestamp_ms.unwrap() - 1000));
        assert_eq!(full.headers[0], ("empty".to_owned(), None));
        assert_eq!((tombstone.key.as_deref(), &tombstone.value), (Some(&b"ada"[..]), &None));
        let handler = spans(&worker, "consumer").remove(0);
        for record in [encoded, full, tombstone] {
            let context = format!("00-{TRACE}-{}-", handler["id"].as_str().unwrap());
            assert!(record.header("traceparent").starts_with(&context), "{record:?}");
        }
    }
}

pub fn outputs_of_a_call_that_times_out_are_dropped(library: Library) {
    library.worker();
    for exactly_once in [false, true] {
        let (topic, output, sidecar, gate) = (Topic::new(1), Topic::new(1), publishing_sidecar(), Gate::shut());
        topic.write([gate.before(json!({"do": "ack", "emit": output.name}))]);
        let terms = json!({"exactly_once": exactly_once, "handler_timeout_ms": 1000, "initial_backoff_ms": 20});
        let mut worker = Worker::start(library, sidecar.address(), &settings(&topic, terms));

        worker.process.await_stdout("cancelled 0 0");
        gate.open();

        topic.await_committed(&[1]);
        worker.stop();
        assert_eq!(await_written(&output, 1), ["0 0 0"]);
    }
}

pub fn output_that_cannot_be_written_fails_only_its_own_record(library: Library) {
    library.worker();
    for exactly_once in [false, true] {
        let (topic, dead, sidecar, taps) = (Topic::new(1), Topic::new(1), publishing_sidecar(), Taps::default());
        let output = Topic::planned(broker(), 1).create(broker(), &[("cleanup.policy", "compact")]);
        let good = || emitting(&output.name, json!({"do": "ack"})).key("ada");
        topic.write([
            good(),
            emitting("no such name", json!({"do": "ack"})),
            good(),
            emitting(&output.name, json!({"do": "ack", "copies": 5, "pad": 1 << 20})),
            emitting(&output.name, json!({"do": "ack", "copies": 10_001})),
            good(),
            // Only the broker knows that a compacted topic needs a key, so this ack is undone.
            emitting(&output.name, json!({"do": "ack"})),
            good(),
        ]);
        let terms = json!({"exactly_once": exactly_once, "max_attempts": 1, "dead_letter_topic": dead.name});

        let mut worker = Worker::start(library, &taps.before(sidecar.address()), &settings(&topic, terms));

        topic.await_committed(&[8]);
        worker.stop();
        eventually_eq("the dead letters", vec![1, 3, 4, 6], || dead.dead_offsets());
        for (letter, cause) in dead.read(0).iter().zip(["topic's name", "4 MiB", "10000 records", &output.name]) {
            assert!(letter.header("outrigger.reason").contains(cause), "{}", letter.header("outrigger.reason"));
        }
        let mut expected = vec!["0 0 0", "0 2 0", "0 5 0", "0 7 0"];
        // The last record comes again behind the refused one. Only a transaction takes its first output back.
        if !exactly_once && written(&output).len() > expected.len() {
            expected.push("0 7 0");
        }
        assert_eq!(await_written(&output, expected.len()), expected);
        assert_eq!(taps.journal().subscriptions.len(), 1, "the stream was opened again");
    }
}

pub fn refusal_by_the_sidecar_ends_the_consumer_with_its_message(library: Library) {
    library.worker();
    let (topic, sidecar) = (Topic::new(1), Sidecar::start());
    let assert_ends = |terms, cause| {
        let mut worker = Worker::start(library, sidecar.address(), &settings(&topic, terms));
        assert_eq!(worker.process.wait().code(), Some(1));
        assert!(worker.process.stderr().contains(cause), "{cause} is not named");
    };
    topic.write([emitting("forbidden", json!({"do": "ack"}))]);

    assert_ends(json!({}), "--allow-publish");

    let _ordinary = sidecar.attach(topic.subscribe());
    assert_ends(json!({"exactly_once": true}), "exactly_once");
}

pub fn calls_wait_while_the_sidecar_reads_no_outputs(library: Library) {
    const RECORDS: usize = 48;
    library.worker();
    let (topic, output, mut sidecar, gate) = (Topic::new(1), Topic::new(1), publishing_sidecar(), Gate::shut());
    topic.write(vec![gate.before(json!({"do": "ack", "emit": output.name, "pad": 900_000})).key("ada"); RECORDS]);
    // With these terms, the first batch has all of the records.
    let terms = settings(&topic, json!({"ordering": "key", "max_per_key": RECORDS}));
    let mut worker = Worker::start(library, sidecar.address(), &terms);
    worker.await_count("start", 1);

    sidecar.freeze();
    gate.open();

    // The library holds 8 MiB, and gRPC and the sockets hold some more.
    eventually("a full outbox", || (worker.said("done").len() >= 10).then_some(()));
    throughout(3 * QUIET, || assert!(worker.said("done").len() < RECORDS * 3 / 4));
    sidecar.thaw();
    topic.await_committed(&[RECORDS as i64]);
    worker.stop();
    assert_eq!(written(&output), (0..RECORDS).map(|offset| format!("0 {offset} 0")).collect::<Vec<_>>());
}
