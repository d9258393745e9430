//! `outrigger pause` and `resume`.

use serde_json::json;

use super::{assert_includes, assert_mentions, operator::Operator, sidecar_under, trial::Trial};
use crate::support::*;

under_both_protocols!(rebalances_while_paused_deliver_nothing_and_lose_nothing);

#[test]
fn pause_stops_new_batches_while_acks_are_committed_and_the_group_is_not_disturbed() {
    let topic = Topic::filled(1, 10);
    let sidecar = Sidecar::start();
    let (mut stream, operator) =
        (sidecar.attach(topic.subscribe().batches_of(5)), Operator::of(&topic.group, &[&sidecar]));
    let held = stream.batch();
    let rebalances = sidecar.metric("outrigger_rebalances_total", &[]);

    assert_includes(&operator.answer("pause"), json!({"partitions": [{"topic": topic.name, "partition": 0}]}));

    stream.await_notice("PAUSED");
    stream.ack(&held);
    topic.await_committed(&[5]);
    stream.assert_no_batch();
    operator.await_status(json!({"paused": true, "partitions": [{"state": "PARTITION_STATE_PAUSED", "backlog": 5}]}));
    assert_mentions(&operator.run("status").to_lowercase(), &["paused"]);
    sidecar.await_metric("outrigger_paused", &[("group", &topic.group), ("partition", "0")], 1.0);

    operator.run("resume");

    assert_eq!(offsets(&stream.consume(5)), range(5..10));
    operator.await_status(json!({"paused": false, "conditions": []}));
    sidecar.await_metric("outrigger_paused", &[], 0.0);
    assert_eq!(sidecar.metric("outrigger_rebalances_total", &[]), rebalances);
}

#[test]
fn one_partition_is_paused_alone_or_resumed_as_an_exception() {
    let topic = Topic::new(2);
    let sidecar = Sidecar::start();
    let (mut stream, operator) = (sidecar.attach(topic.subscribe()), Operator::of(&topic.group, &[&sidecar]));
    stream.await_owning(2);

    operator.run("pause --partition 0");
    topic.fill(3);
    assert_eq!(offsets_of(1, &stream.consume(3)), range(0..3));
    stream.assert_no_batch();

    operator.run("pause");
    topic.fill(3);
    operator.run("resume --partition 0");
    assert_eq!(offsets_of(0, &stream.consume(6)), range(0..6));
    stream.assert_no_batch();

    operator.run("resume");
    assert_eq!(offsets_of(1, &stream.consume(3)), range(3..6));
}

#[test]
fn pause_outlasts_the_clients_a_restart_and_a_seek() {
    let topic = Topic::new(1);
    let mut sidecar = Sidecar::with(&["--linger", "100ms"]);
    let (mut stream, operator) = (sidecar.attach(topic.subscribe()), Operator::of(&topic.group, &[&sidecar]));
    stream.await_owning(1);
    operator.run("pause");
    sidecar.await_metric("outrigger_paused", &[], 1.0);
    topic.fill(3);

    stream.finish().unwrap();
    throughout(QUIET, || assert_eq!(sidecar.metric("outrigger_paused", &[]), Some(1.0)));
    let mut later = sidecar.attach(topic.subscribe());
    later.await_notice("PAUSED");
    later.assert_no_batch();

    sidecar.stop();
    let mut sidecar = Sidecar::start();
    let (mut stream, operator) = (sidecar.attach(topic.subscribe()), Operator::of(&topic.group, &[&sidecar]));
    stream.await_notice("PAUSED");
    operator.run("seek --to 1");
    stream.assert_no_batch();
    sidecar.stop();

    let sidecar = Sidecar::start();
    let (mut stream, operator) = (sidecar.attach(topic.subscribe()), Operator::of(&topic.group, &[&sidecar]));
    operator.await_lag(json!({"partitions": [{"committed_offset": 1, "paused": true}]}));
    stream.await_notice("PAUSED");
    assert_mentions(&operator.run("status"), &["PAUSED", "] since 2"]);
    stream.assert_no_batch();
    operator.run("resume");
    assert_eq!(offsets(&stream.consume(2)), [1, 2]);
}

fn rebalances_while_paused_deliver_nothing_and_lose_nothing(protocol: &str) {
    let topic = Topic::new(6);
    let mut trial = Trial::on(&topic);
    let (a, mut b, c) = (sidecar_under(protocol), sidecar_under(protocol), sidecar_under(protocol));
    trial.join(&a);
    trial.join(&b);
    trial.await_flow();

    Operator::of(&topic.group, &[&a, &b]).run("pause");
    trial.await_rest(&[&a, &b]);
    let delivered = trial.deliveries();
    trial.join_paused(&c);
    trial.await_shares(&[2, 2, 2]);
    b.sigterm();
    trial.await_shares(&[3, 3]);
    b.await_clean_exit();
    [&a, &c].into_iter().for_each(|sidecar| sidecar.await_metric("outrigger_paused", &[], 3.0));
    throughout(QUIET, || trial.turn());
    assert_eq!(trial.deliveries(), delivered);

    Operator::of(&topic.group, &[&a, &c]).run("resume");

    trial.await_flow();
    let verdict = trial.judge();
    assert!(verdict.repeats.is_empty(), "{verdict:?}");
}

#[test]
fn pause_and_resume_of_a_partition_reach_the_sidecar_that_gains_it_later() {
    let topic = Topic::new(2);
    let (mut a, b) = (Sidecar::start(), Sidecar::start());
    let mut leaving = a.attach(topic.subscribe());
    leaving.await_owning(2);
    let mut staying = b.attach(topic.subscribe());
    staying.await_owning(1);

    let operator = Operator::of(&topic.group, &[&a, &b]);
    operator.run("pause --partition 0,1");
    operator.run("resume --partition 1");
    leaving.finish().unwrap();
    a.stop();
    staying.await_owning(2);
    topic.fill(3);

    assert_eq!(offsets_of(1, &staying.consume(3)), range(0..3));
    staying.assert_no_batch();
}
