//! `outrigger consume`, `tail` and `demo`.

use serde_json::{Value, json};

use crate::support::*;

fn json_lines(process: &Process) -> Vec<Value> {
    process.stdout().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn printed_offsets(process: &Process) -> Vec<i64> {
    json_lines(process).iter().map(|line| line["offset"].as_i64().unwrap()).collect()
}

fn consume(sidecar: &Sidecar, topic: &Topic) -> std::process::Command {
    outrigger(&["consume", "--address", sidecar.address(), "--group", &topic.group, "--topic", &topic.name])
}

fn tail(sidecar: &Sidecar, topic: &Topic) -> std::process::Command {
    outrigger(&["tail", "--address", sidecar.address(), "--topic", &topic.name])
}

#[test]
fn consume_prints_json_lines() {
    let topic = Topic::new(1);
    let headers = vec![("trace", Some(b"abc".to_vec())), ("null", None)];
    topic.write([
        Entry { headers, ..Entry::of("two\nlines").key("k").at(1) },
        Entry::default().at(2),
        Entry::of([0xff]).key([0xfe]).at(3),
    ]);
    let sidecar = Sidecar::start();

    let process = Process::run(consume(&sidecar, &topic).args(["--max-records", "3"]), 0);

    let name = &topic.name;
    let headers = json!([{"name": "trace", "value": "abc"}, {"name": "null", "value": null}]);
    let expected = [
        json!({"topic": name, "partition": 0, "offset": 0, "timestamp_ms": 1,
               "key": "k", "value": "two\nlines", "headers": headers}),
        json!({"topic": name, "partition": 0, "offset": 1, "timestamp_ms": 2,
               "key": null, "value": null, "headers": []}),
        json!({"topic": name, "partition": 0, "offset": 2, "timestamp_ms": 3,
               "key_base64": "/g==", "value_base64": "/w==", "headers": []}),
    ];
    assert_eq!(json_lines(&process), expected);
}

#[test]
fn consume_commits_exactly_what_it_printed() {
    let topic = Topic::filled(1, 100);
    let sidecar = Sidecar::start();

    for (from, to) in [(0, 21), (21, 42)] {
        let process = Process::run(consume(&sidecar, &topic).args(["--max-records", "21"]), 0);
        assert_eq!(printed_offsets(&process), range(from..to));
        assert_eq!(topic.committed(), [to]);
    }
}

#[test]
fn consume_starts_at_the_latest_and_puts_notices_on_stderr() {
    let (topic, missing) = (Topic::filled(1, 5), Topic::planned(broker(), 1));
    let sidecar = Sidecar::start();
    let flags = ["--topic", &missing.name, "--start", "latest", "--max-records", "1"];
    let mut process = Process::spawn(consume(&sidecar, &topic).args(flags));

    process.await_stderr(&missing.name);
    topic.await_committed(&[5]);
    topic.fill(1);

    assert!(process.wait().success());
    assert_eq!(printed_offsets(&process), [5]);
}

#[test]
fn tail_takes_each_position() {
    let topic = Topic::new(2);
    topic.write((0..40).map(|index| Entry::of("v").partition(index % 2).at(i64::from(index / 2) * 1000 + 1)));
    let sidecar = Sidecar::start();

    for (flags, expected) in [
        (&[][..], 10..20),
        (&["--last", "2"], 18..20),
        (&["--offset", "15"], 15..20),
        (&["--time", "1970-01-01T00:00:17Z"], 17..20),
        (&["--beginning", "--max-records", "3"], 0..3),
    ] {
        let process = Process::run(tail(&sidecar, &topic).args(["--partition", "1"]).args(flags), 0);
        assert_eq!(printed_offsets(&process), range(expected), "{flags:?}");
    }
}

#[test]
fn tail_follows() {
    let topic = Topic::filled(1, 1);
    let sidecar = Sidecar::start();
    let process = Process::spawn(tail(&sidecar, &topic).arg("--follow"));

    eventually_eq("the output", vec![0], || printed_offsets(&process));
    topic.fill(1);
    eventually_eq("the output", vec![0, 1], || printed_offsets(&process));
}

#[test]
fn tail_fails_with_the_cause() {
    let (missing, nobody) = (Topic::planned(broker(), 1), Port::reserve());
    let sidecar = Sidecar::start();

    let no_topic = Process::run(&mut tail(&sidecar, &missing), 1);
    let no_sidecar = Process::run(&mut outrigger(&["tail", "--address", &nobody.address(), "--topic", "t"]), 1);

    assert!(no_topic.stderr().contains(&missing.name));
    assert!(no_sidecar.stderr().contains(&nobody.address()));
}

#[test]
fn demo_needs_no_broker_and_prints_commands_to_try() {
    let mut demo = Sidecar::demo();
    for text in ["demo", "consume", "grpcurl", demo.address()] {
        demo.process.await_stdout(text);
    }

    let mut consume = outrigger(&["consume", "--address", demo.address(), "--group", "first-look"]);
    let lines = json_lines(&Process::run(consume.args(["--topic", "orders", "--max-records", "5"]), 0));

    assert_eq!(lines.len(), 5);
    for line in lines {
        let order: Value = serde_json::from_str(line["value"].as_str().unwrap()).unwrap();
        assert!(order.is_object(), "{order}");
    }
    demo.stop();
}
