//! The runbooks of the docs, with their commands as written. Some are run by the cases of their own area.

use serde_json::{Value, json};

use super::{assert_mentions, now_ms, operator::Operator, park, sidecar_under};
use crate::{production::redrive::letter, support::*};

const HOUR_MS: i64 = 3_600_000;

#[test]
fn every_runbook_has_a_case() {
    const VERBS: &str =
        "status lag groups topics pause resume seek retry skip reject limit breaker redrive migrate-offsets";
    let cases: String = runbook::files("tests", "rs").iter().map(|it| std::fs::read_to_string(it).unwrap()).collect();
    let mut lines = runbook::lines();

    lines.retain(|line| VERBS.split(' ').any(|verb| line.command.split(' ').next() == Some(verb)));

    assert!(lines.len() > 20, "only {} commands were found", lines.len());
    for runbook::Line { heading, command } in lines {
        assert!(cases.contains(&format!("Runbook::of({heading:?})")), "no case runs {command:?} of {heading:?}");
    }
}

/// Each partition has one record from three hours ago, and two from one hour ago.
fn hours_of_orders(partitions: i32) -> Topic {
    let topic = Topic::new(partitions);
    let at = |hours| (0..partitions).map(move |it| Entry::of("order").partition(it).at(now_ms() - hours * HOUR_MS));
    topic.write([3, 1, 1].into_iter().flat_map(at));
    topic
}

fn join(topic: &Topic, protocol: &str) -> ([Sidecar; 2], [Stream; 2]) {
    let sidecars = [(); 2].map(|()| sidecar_under(protocol));
    let mut streams = sidecars.each_ref().map(|sidecar| sidecar.attach(topic.subscribe().drain_ms(100)));
    streams.iter_mut().for_each(|stream| drop(stream.await_owning(1)));
    (sidecars, streams)
}

fn replay_after_a_bad_deploy_delivers_nothing_before_the_seek(protocol: &str) {
    let topic = hours_of_orders(2);
    super::stock::commit(&topic, &[3, 3]);
    let (old, streams) = join(&topic, protocol);
    let mut runbook = Runbook::of("Replay after a bad deploy").on(&topic);

    runbook.call(&old).run("pause");
    topic.fill(1);
    drop(streams);
    old.into_iter().for_each(|mut sidecar| sidecar.stop());
    let (new, mut streams) = join(&topic, protocol);
    streams.iter_mut().for_each(Stream::assert_no_batch);
    assert_mentions(&runbook.call(&new).run("seek"), &["repeats 2", "Dry run: 2 partitions"]);
    runbook.run("seek");
    streams.iter_mut().for_each(Stream::assert_no_batch);
    runbook.run("resume");

    for stream in &mut streams {
        assert_eq!(offsets(&stream.consume(3)), [1, 2, 3]);
    }
    topic.await_committed(&[4, 4]);
}

under_both_protocols!(replay_after_a_bad_deploy_delivers_nothing_before_the_seek);

#[test]
fn stopped_group_is_inspected_and_rewound() {
    let (topic, sidecar) = (hours_of_orders(2), Sidecar::start());
    super::stock::commit(&topic, &[3, 2]);
    let mut runbook = Runbook::of("Rewind a stopped group").on(&topic);

    assert_mentions(&runbook.call([&sidecar]).run("status"), &["is stopped", "lag 1", "is 1h"]);
    assert_mentions(&runbook.run("seek"), &["repeats 2", "repeats 1", "Dry run"]);
    assert_eq!(topic.committed(), [3, 2]);
    assert_mentions(&runbook.run("seek"), &["The group is stopped", "Moved and committed 2"]);

    let batches = sidecar.attach(topic.subscribe()).consume(4);
    assert_eq!([offsets_of(0, &batches), offsets_of(1, &batches)], [[1, 2], [1, 2]]);
}

#[test]
fn group_is_found_and_its_sidecars_are_reached() {
    let topic = Topic::filled(2, 0);
    let (sidecars, _streams) = join(&topic, "classic");
    let mut runbook = Runbook::of("Reach the whole group").on(&topic);
    runbook = runbook.with("billing-outrigger:9470", sidecars.each_ref().map(Sidecar::address).join(","));

    let status = runbook.run("status");

    assert_mentions(&status, &[sidecars[0].address(), sidecars[1].address(), "SIDECAR"]);
}

#[test]
fn records_of_a_key_are_found_in_the_topic_and_among_its_dead_letters() {
    let (topic, dead, sidecar) = (Topic::new(3), Topic::new(1), Sidecar::start());
    let others = (0..3000).map(|n| Entry::of("other").key(format!("order-{}", 420 + n)).partition(n % 3));
    topic.write([Entry::of("placed").key("order-42").partition(1)].into_iter().chain(others));
    topic.write([Entry::of("paid").key("order-42").partition(1), Entry::of("no key")]);
    dead.write([letter("paid", &topic, &topic.group, "no carrier").key("order-42"), Entry::of("other").key("order-4")]);
    let mut runbook = Runbook::of("Find what happened to a key").on(&topic).with("orders.dead", &dead.name);
    let values =
        |printed: String| Vec::from_iter(printed.lines().map(|it| it.parse::<Value>().unwrap()["value"].take()));

    assert_eq!(values(runbook.call([&sidecar]).run("tail")), [json!("placed"), json!("paid")]);
    assert_eq!(values(runbook.run("tail")), [json!("paid")]);
}

#[test]
fn blocked_keys_are_seen_and_freed() {
    let (topic, sidecar) = (Topic::keyed(["customer-7", "ann", "customer-7"]), Sidecar::start());
    let operator = Operator::of(&topic.group, &[&sidecar]);
    let mut stream = sidecar.attach(topic.subscribe().by_key());
    park(&mut stream, 2, 0, "no such customer");

    let status = Runbook::of("See what is blocked").on(&topic).call([&sidecar]).run("status");
    assert_mentions(&status, &[" blocked ", "key \"customer-7\"", "no such customer"]);

    let mut runbook = Runbook::of("Free them").on(&topic);
    for attempts in [2, 3] {
        runbook.call([&sidecar]).run("retry");
        let batch = stream.batch();
        stream.settle([reject(&batch)]);
        operator.await_partition(json!({"parked_records": [{"offset": 0, "attempts": attempts}]}));
    }
    runbook.run("skip");
    let next = stream.batch();
    stream.settle([reject(&next)]);
    operator.await_partition(json!({"parked_records": [{"offset": 2}]}));
    assert_mentions(&runbook.run("skip"), &["would skip 1 records"]);
    assert_eq!(topic.committed(), [2]);
}

#[test]
fn backlog_is_replayed_gently() {
    let (topic, sidecar) = (hours_of_orders(1), Sidecar::start());
    let mut stream = sidecar.attach(topic.subscribe());
    stream.consume_to(&topic, 3);
    let mut runbook = Runbook::of("Rate limits").on(&topic);

    assert_mentions(&runbook.call([&sidecar]).run("limit"), &["50 records/s for the group"]);
    runbook.run("seek");
    assert_eq!(offsets(&stream.consume(2)), [1, 2]);
    assert_mentions(&runbook.run("limit"), &["no overall limit"]);
}

#[test]
fn dead_letters_are_sent_back_or_to_another_topic() {
    let (topic, dead, other) = (Topic::new(1), Topic::new(1), Topic::new(1));
    dead.write(["timeout", "malformed"].map(|reason| letter(reason, &topic, &topic.group, reason)));
    let prepare = |runbook: Runbook| {
        let runbook = runbook.on(&topic).with("orders.dead", &dead.name).with("orders.billing-retry", &other.name);
        runbook.with("kafka:9092", broker().address())
    };
    let length = |topic: &Topic| broker().end_offsets(&topic.name, 1)[0];

    let mut runbook = prepare(Runbook::of("Sending dead letters back"));
    runbook.run("redrive");
    assert_eq!(length(&topic), 0);
    runbook.run("redrive");
    prepare(Runbook::of("Compacted and shared topics")).run("redrive");

    assert_eq!((length(&topic), length(&other)), (1, 2));
}
