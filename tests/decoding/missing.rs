//! A schema that the registry lacks, or that we cannot use, is not the record's fault. The partition waits.

use super::*;

/// Returns the notice, once the topic's first record has been seen to wait.
#[track_caller]
fn assert_waits(sidecar: &Sidecar, topic: &Topic, cause: &str) -> Stream {
    let dead = Topic::new(1);
    let mut stream = sidecar.attach(topic.subscribe_decoded().dead_letters_to(&dead.name));
    assert_says(&stream.await_notice(NO_SCHEMA).message, cause);
    stream.assert_no_batch();
    assert_eq!((dead.read(0), topic.committed()), (vec![], vec![0]));
    stream
}

fn reject_at(sidecar: &Sidecar, topic: &Topic, flags: &[&str]) {
    let mut command =
        outrigger(&["reject", "--group", &topic.group, "--partition", "0", "--address", sidecar.address()]);
    Process::run(command.args(flags), 0);
}

#[test]
fn registry_that_knows_nothing_of_the_topic_costs_no_record() {
    let (stub, topic) = (StubRegistry::start(), Topic::holding((0..2000).map(|n| numbered(1, n))));
    let sidecar = Sidecar::asking(&stub.url());
    let mut stream = assert_waits(&sidecar, &topic, "knows no other schema of this topic");
    let status = Process::run(&mut outrigger(&["status", "--address", sidecar.address()]), 0).stdout();
    assert_says(&status, "offset 0 (waiting for its schema)");

    let _stub = stub.knowing([1]);

    assert_eq!(numbers(&stream.consume(2000)), range(0..2000));
}

#[test]
fn flood_of_one_unknown_id_waits_until_an_operator_gives_it_up() {
    let entries = [numbered(1, 0)].into_iter().chain((1..200).map(|n| numbered(9, n))).chain([numbered(1, 200)]);
    let (stub, topic, dead) = (StubRegistry::start().knowing([1]), Topic::holding(entries), Topic::new(1));
    let sidecar = Sidecar::asking(&stub.url());
    let mut stream = sidecar.attach(topic.subscribe_decoded().dead_letters_to(&dead.name));
    assert_eq!(numbers(&stream.consume(1)), [0]);
    let notice = stream.await_notice(NO_SCHEMA);
    assert_says(&notice.message, "too many records");
    // The first fetch may be too small to show the flood.
    let at = notice.offset.unwrap();
    assert!(at <= 4, "it waits at {at}");

    reject_at(&sidecar, &topic, &["--offset", &at.to_string()]);
    let is_next =
        |event: &Event| matches!(event, Event::Notice(it) if it.code == NO_SCHEMA && it.offset == Some(at + 1));
    stream.await_that("a wait at the next record", |stream| stream.events.iter().any(is_next));
    topic.await_committed(&[at + 1]);
    let runbook = Runbook::of("When decoding fails").on(&topic).with("payments", &topic.name);
    runbook.with("3", 0).with("1207", at + 1).call([&sidecar]).run("reject");

    assert_eq!(numbers(&stream.consume(1)), [200]);
    assert_eq!(dead.dead_offsets(), range(1..200));
}

#[test]
fn unknown_id_that_trickles_in_costs_three_records_at_most() {
    let (stub, topic, dead) = (StubRegistry::start().knowing([1]), Topic::holding([numbered(1, 0)]), Topic::new(1));
    let sidecar = Sidecar::asking(&stub.url());
    let mut stream = sidecar.attach(topic.subscribe_decoded().dead_letters_to(&dead.name));
    stream.consume(1);

    for n in 1..=3 {
        topic.write([numbered(9, n)]);
        topic.await_committed(&[n + 1]);
    }
    topic.write([numbered(9, 4)]);

    assert_eq!(stream.await_notice(NO_SCHEMA).offset, Some(4));
}

#[test]
fn registry_that_has_lost_what_it_knew_proves_nothing() {
    let (stub, topic, dead) = (StubRegistry::start().knowing([1]), Topic::holding([numbered(1, 0)]), Topic::new(1));
    let sidecar = Sidecar::asking(&stub.url());
    let mut stream = sidecar.attach(topic.subscribe_decoded().dead_letters_to(&dead.name));
    stream.consume(1);

    stub.add(1, Value::Null);
    topic.write([numbered(2, 1)]);

    assert_eq!(stream.await_notice(NO_SCHEMA).offset, Some(1));
}

#[test]
fn junk_that_keeps_coming_among_good_records_is_rejected() {
    let entries = (0..1000).map(|n| numbered(if n % 50 == 0 { 9 } else { 1 }, n));
    let (stub, topic, dead) = (StubRegistry::start().knowing([1]), Topic::holding(entries), Topic::new(1));
    let sidecar = Sidecar::asking(&stub.url());

    sidecar.attach(topic.subscribe_decoded().dead_letters_to(&dead.name)).consume_to(&topic, 1000);

    assert_eq!(dead.dead_offsets(), Vec::from_iter((0..1000).step_by(50)));
}

#[test]
fn schema_that_cannot_be_used_or_lacks_a_reference() {
    let stub = StubRegistry::start();
    let cases = [
        (referring("Outer", "Gone"), "Gone"),
        (json!({"schema": "{\"type\": \"rec"}), "cannot be used"),
        (json!({"schema": r#"{"type": "array", "items": "Undefined"}"#}), "Undefined"),
        (protobuf("message {"), "cannot be used"),
        (protobuf("import \"absent.proto\"; message Order { Absent part = 1; }"), "Absent"),
        (json!({"schemaType": "XML", "schema": "<schema/>"}), "XML"),
    ];
    let sidecar = Sidecar::asking(&stub.url());

    std::thread::scope(|scope| {
        for (id, (schema, cause)) in (1..).zip(cases) {
            let (topic, sidecar) = (Topic::holding([numbered(id, 0)]), &sidecar);
            stub.add(id, schema);
            let name = format!("{}-{id}", std::thread::current().name().unwrap());
            let case = move || drop(assert_waits(sidecar, &topic, cause));
            std::thread::Builder::new().name(name).spawn_scoped(scope, case).unwrap();
        }
    });
}

fn with_rule(list: &str, rule: Value) -> Value {
    json!({"schema": "\"string\"", "ruleSet": {list: [rule]}})
}

#[test]
fn ciphertext_is_never_passed_off_as_the_value() {
    let stub = StubRegistry::start();
    let encrypting = |engine| json!({"name": "pii", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": engine});
    stub.add(1, with_rule("domainRules", encrypting("ENCRYPT")));
    stub.add(2, with_rule("encodingRules", encrypting("ENCRYPT_PAYLOAD")));
    let [field, payload] = [1, 2].map(|id| Topic::holding([Entry::of(framed(id, b"\x04xx"))]));
    let (strict, lenient) = (
        Sidecar::asking(&stub.url()),
        Sidecar::with(&["--schema-registry", &stub.url(), "--schema-registry-as-stored"]),
    );

    assert_waits(&strict, &field, "--schema-registry-as-stored");
    let read = strict.client().tail(field.tail_decoded()).unwrap();
    assert_eq!((read.batches.len(), notice(&read.events, UNDECODABLE).is_some()), (0, true));
    assert_eq!(tailed(&lenient, &field), ["xx"]);
    assert_waits(&lenient, &payload, "whole payload");
}

#[test]
fn rules_that_change_nothing_on_reading_do_no_harm() {
    let stub = StubRegistry::start();
    stub.add(1, with_rule("domainRules", json!({"kind": "CONDITION", "mode": "WRITEREAD", "type": "CEL"})));
    stub.add(2, with_rule("domainRules", json!({"kind": "TRANSFORM", "mode": "WRITE", "type": "CEL_FIELD"})));
    stub.add(
        3,
        with_rule(
            "domainRules",
            json!({"kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT", "disabled": true}),
        ),
    );
    stub.add(4, with_rule("migrationRules", json!({"kind": "TRANSFORM", "mode": "UPGRADE", "type": "JSONATA"})));
    let topic = Topic::holding((1..=4).map(|id| Entry::of(framed(id, b"\x04ok"))));

    assert_eq!(tailed(&Sidecar::asking(&stub.url()), &topic), ["ok"; 4]);
}
