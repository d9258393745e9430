//! `outrigger status`, the gauges that say the same, and what reaches a terminal or a log.

use serde_json::{Value, json};

use super::{assert_includes, assert_mentions, named, now_ms, operator::Operator, park};
use crate::support::*;

/// Clears the screen, rings, starts a line, and turns the text around.
const HOSTILE: &str = "before\x1b[2J\x07\r\nforged\u{9b}\u{202e}after";

#[track_caller]
fn assert_harmless(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'), "{text:?}");
    assert!(!text.contains("\nforged"), "{text:?}");
}

#[test]
fn record_that_is_never_acked_is_named_with_its_holder() {
    let topic = Topic::new(2);
    let an_hour_ago = now_ms() - 3_600_000;
    topic.write((0..10).map(|index| Entry::of("v").key(format!("order-{index}")).partition(1).at(an_hour_ago)));
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(named("billing", topic.subscribe().by_key()));
    let operator = Operator::of(&topic.group, &[&sidecar]);

    let held = stream.hold(10);
    stream.settle(each_where(&held, ack, |offset| offset != 4));

    let blocking = json!({"offset": 4, "key": "order-4", "state": "RECORD_STATE_HELD", "attempts": 0});
    let stuck = json!({"topic": topic.name, "partition": 1, "state": "PARTITION_STATE_FLOWING", "committed_offset": 4,
                       "end_offset": 10, "backlog": 1, "held": 1, "waiting": 0, "parked": 0, "blocking": blocking});
    let clients = json!([{"attached": true, "held_records": 1}]);
    let status = operator.await_status(json!({"clients": clients, "partitions": [{"backlog": 0}, stuck]}));
    let holder = status["partitions"][1]["blocking"]["holder"].as_str().unwrap();
    assert!(holder.contains("billing") && status["clients"][0]["name"] == holder, "{status}");
    assert_mentions(&operator.run("status"), &[&topic.group, &topic.name, "order-4", holder]);
    let narrowed = operator.answer("status --partition 1");
    assert_includes(&narrowed, json!({"brokers_reachable": true, "subscriptions": [{"partitions": [stuck]}]}));

    let partition = [("group", &*topic.group), ("topic", &*topic.name), ("partition", "1")];
    sidecar.await_metric("outrigger_end_offset", &partition, 10.0);
    sidecar.await_metric("outrigger_backlog_records", &partition, 1.0);
    sidecar.await_metric("outrigger_clients", &partition[..1], 1.0);
    sidecar.await_metric("outrigger_brokers_reachable", &[], 1.0);
    let age = sidecar.metric("outrigger_blocking_age_seconds", &partition).unwrap();
    assert!((3600.0..4200.0).contains(&age), "{age}");
}

#[test]
fn backlog_counts_what_is_not_yet_fetched() {
    let topic = Topic::new(1);
    topic.write(vec![Entry::of(vec![0; 100_000]); 100]);
    let sidecar = Sidecar::with(&["--memory-budget", "1MiB"]);
    let _stream = sidecar.attach(topic.subscribe().holding(0));

    let expected =
        json!({"end_offset": 100, "backlog": 100, "blocking": {"offset": 0, "state": "RECORD_STATE_WAITING"}});
    let partition = Operator::of(&topic.group, &[&sidecar]).await_partition(expected);

    assert!(partition["waiting"].as_u64().unwrap() < 100, "{partition}");
}

#[test]
fn conditions_go_when_they_end_and_recent_notices_stay() {
    let topic = Topic::planned(broker(), 1);
    let sidecar = Sidecar::start();
    let (mut stream, operator) = (sidecar.attach(topic.subscribe()), Operator::of(&topic.group, &[&sidecar]));
    let lists =
        |field: &str| operator.answer("status")["subscriptions"][0][field].to_string().contains("TOPIC_NOT_FOUND");
    let condition = [("group", &*topic.group), ("code", "TOPIC_NOT_FOUND")];
    stream.await_notice("TOPIC_NOT_FOUND");
    assert!(lists("conditions"));
    sidecar.await_metric("outrigger_condition", &condition, 1.0);

    broker().create_topic(&topic.name, 1, &[]);

    eventually_eq("the condition", false, || lists("conditions"));
    assert!(lists("recent_notices"));
    eventually_eq("its gauge", 0.0, || sidecar.metric("outrigger_condition", &condition).unwrap_or(0.0));
}

#[test]
fn status_answers_when_no_broker_does() {
    let nobody = Port::reserve();
    let sidecar = Sidecar::on(&nobody.address(), &[]);
    let (mut stream, operator) = (sidecar.attach(subscribe("g", &["t"])), Operator::of("g", &[&sidecar]));

    stream.await_notice("BROKERS_UNREACHABLE");

    assert_includes(&operator.answer("status"), json!({"brokers": nobody.address(), "brokers_reachable": false}));
    assert_mentions(&operator.run("status"), &["BROKERS_UNREACHABLE"]);
    sidecar.await_metric("outrigger_brokers_reachable", &[], 0.0);
}

#[test]
fn gauges_of_a_group_outlast_its_client_and_go_with_its_offsets() {
    let topic = Topic::filled(1, 1);
    let sidecar = Sidecar::with(&super::quickly(&["--linger", "100ms"]));
    let mut stream = sidecar.attach(topic.subscribe());
    stream.consume(1);
    sidecar.await_metric("outrigger_group_status", &[], 1.0);

    stream.finish().unwrap();
    topic.fill(2);

    sidecar.await_metric("outrigger_subscriptions", &[], 0.0);
    sidecar.await_metric("outrigger_clients", &[("group", &topic.group)], 0.0);
    sidecar.await_metric("outrigger_group_backlog_records", &[], 2.0);
    topic.delete_group().unwrap();
    eventually_eq("the group's gauges", Vec::new(), || {
        let of_group = http::scrape(&sidecar.http_address).into_iter().filter(|it| it.labels.contains_key("group"));
        of_group
            .map(|series| series.name)
            .filter(|name| !name.ends_with("_total") && !name.starts_with("outrigger_record_"))
            .collect()
    });
}

#[test]
fn control_characters_reach_neither_the_terminal_nor_the_log() {
    let topic = Topic::keyed([HOSTILE]);
    let (sidecar, group) = (Sidecar::start(), format!("{}{HOSTILE}", topic.group));
    let mut stream = sidecar.attach(named(HOSTILE, subscribe(&group, &[&topic.name])));
    let operator = Operator::of(&group, &[&sidecar]);
    park(&mut stream, 1, 0, HOSTILE);

    operator.await_partition(json!({"blocking": {"key": HOSTILE, "last_reason": HOSTILE}}));
    assert_mentions(&operator.run("status"), &["before", "after"]);
    for line in ["status", "status --json", "lag", "pause", "resume", "seek --to latest --dry-run"] {
        assert_harmless(&operator.run(line));
    }
    assert_harmless(&operator.run("skip --partition 0 --offset 0"));
    assert_harmless(&operator.fail("skip --partition 0 --offset 0", 1));
    assert_harmless(&operator.fail("pause --topic another", 1));

    sidecar.process.await_stderr("RECORD_SKIPPED");
    assert_harmless(&sidecar.process.stderr());
}

#[test]
fn json_logs_have_one_object_on_each_line_and_no_keys() {
    let (topic, grpc) = (Topic::keyed(["secret-key"]), Port::reserve());
    let mut serve = outrigger(&["serve", "--brokers", &broker().address(), "--log-format", "json"]);
    let process = Process::spawn(serve.args(["--listen", &grpc.address(), "--http-listen", "127.0.0.1:0"]));
    process.await_stderr("listening");
    let mut stream = Client::connect(&grpc.address()).attach(named(HOSTILE, topic.subscribe())).unwrap();

    park(&mut stream, 1, 0, HOSTILE);

    process.await_stderr("RECORD_PARKED");
    let log = process.stderr();
    for line in log.lines() {
        let entry: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("this is no JSON: {line}"));
        assert!(entry["level"].is_string() && entry["timestamp"].is_string(), "{entry}");
    }
    assert_harmless(&log);
    assert!(!log.contains("secret-key"), "{log}");
}

#[test]
fn wrong_flags_exit_with_2_and_refusals_with_1() {
    let sidecar = Sidecar::start();
    let operator = Operator::of("idle", &[&sidecar]);

    for (line, naming) in [
        ("seek", "--to"),
        ("seek --to yesterday", "yesterday"),
        ("seek --to 2024-13-01", "2024-13-01"),
        ("skip --partition 0", "--offset"),
        ("retry --offset 0", "--partition"),
        ("pause --dry-run", "--dry-run"),
    ] {
        assert_mentions(&operator.fail(line, 2), &[naming]);
    }
    for line in
        ["pause", "resume", "seek --to latest", "retry --partition 0 --offset 0", "skip --partition 0 --offset 0"]
    {
        assert_mentions(&operator.fail(line, 1), &["idle"]);
    }
}

#[test]
fn malformed_calls_name_the_field() {
    let topic = Topic::filled(1, 1);
    let other = topic.companion().create(broker(), &[]);
    let sidecar = Sidecar::start();
    let (mut stream, client) = (sidecar.attach(subscribe(&topic.group, &[&topic.name, &other.name])), sidecar.client());
    stream.await_owning(2);
    let select = |topic_name: &str, partition| {
        Some(Selector { group: topic.group.clone(), topic: topic_name.into(), partition })
    };
    let seek = |to| {
        client.wait(client.admin().seek(SeekRequest { selector: select(&topic.name, None), to, ..Default::default() }))
    };
    let skip =
        |selector, offset| client.wait(client.admin().skip(SkipRequest { selector, offset, ..Default::default() }));
    let invalid = Code::InvalidArgument;

    assert_refused(client.wait(client.admin().pause(PauseRequest::default())), invalid, "group");
    assert_refused(client.wait(client.admin().lag(LagRequest::default())), invalid, "group");
    assert_refused(seek(None), invalid, "to");
    assert_refused(seek(Some(seek_request::To::Latest(false))), invalid, "latest");
    assert_refused(skip(select(&topic.name, None), Some(0)), invalid, "partition");
    assert_refused(skip(select(&topic.name, Some(0)), None), invalid, "offset");
    assert_refused(skip(select("", Some(0)), Some(0)), invalid, "topic");
    assert_refused(skip(select("another", Some(0)), Some(0)), Code::NotFound, "another");
}
