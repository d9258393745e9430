//! Each verdict, provoked by a stock consumer, and seen both by `outrigger lag` and by the monitor.

use serde_json::json;

use super::{
    assert_includes, assert_mentions, await_json,
    monitor::Monitor,
    operator::Operator,
    park, quickly,
    stock::{self, Stock},
};
use crate::support::*;

under_both_protocols!(
    consumer_that_keeps_up_is_ok_and_is_named_as_the_owner,
    consumer_that_commits_without_moving_stalls,
    consumer_that_loses_ground_is_a_warning,
    consumer_that_has_left_is_stopped_and_its_lag_keeps_growing,
    consumer_that_goes_back_is_a_rewind_until_it_has_made_that_good,
);

/// The sidecar is no member of the group.
struct Onlookers {
    group: String,
    monitor: Monitor,
    operator: Operator,
    _sidecar: Sidecar,
}

impl Onlookers {
    fn of(topic: &Topic, flags: &[&str]) -> Self {
        let sidecar = Sidecar::with(&quickly(flags));
        let operator = Operator::of(&topic.group, &[&sidecar]);
        Self { group: topic.group.clone(), monitor: Monitor::of(topic, flags), operator, _sidecar: sidecar }
    }

    /// Repeats `step` until each has given these verdicts.
    #[track_caller]
    fn await_verdict(&self, of_group: &str, of_partition: &str, mut step: impl FnMut()) {
        let [group, partition] = [of_group, of_partition].map(|verdict| format!("VERDICT_{verdict}"));
        await_json(json!({"verdict": group, "partitions": [{"verdict": partition}]}), || {
            step();
            self.operator.lag()
        });
        await_json(json!({"status": of_group, "partitions": [{"status": of_partition}]}), || {
            step();
            self.monitor.lag(&self.group)
        });
    }

    #[track_caller]
    fn await_lag(&self, lag: i64) {
        self.operator.await_lag(json!({"lag": lag, "backlog": lag}));
        self.monitor.await_lag(&self.group, json!({"totallag": lag}));
    }
}

fn consumer_that_keeps_up_is_ok_and_is_named_as_the_owner(protocol: &str) {
    let topic = Topic::filled(1, 10);
    let (onlookers, mut consumer) = (Onlookers::of(&topic, &[]), Stock::join(&topic, protocol));

    consumer.read(10);

    onlookers.await_verdict("OK", "OK", || consumer.commit());
    onlookers.await_lag(0);
    let partition = json!({"topic": topic.name, "partition": 0, "committed_offset": 10, "end_offset": 10});
    let owned = onlookers.operator.await_lag(json!({"partitions": [partition]}))["partitions"][0].take();
    assert_ne!(owned["member"].as_str().unwrap(), "");
    assert_mentions(owned["host"].as_str().unwrap(), &["127.0.0.1"]);
    let status = onlookers.monitor.await_lag(&topic.group, json!({"partitions": [{"client_id": stock::CLIENT_ID}]}));
    assert_mentions(status["partitions"][0]["owner"].as_str().unwrap(), &["127.0.0.1"]);
}

fn consumer_that_commits_without_moving_stalls(protocol: &str) {
    let topic = Topic::filled(1, 10);
    let (onlookers, mut consumer) = (Onlookers::of(&topic, &[]), Stock::join(&topic, protocol));

    consumer.read(3);

    onlookers.await_verdict("ERR", "STALL", || consumer.commit());
    onlookers.await_lag(7);
    assert_mentions(&onlookers.operator.run("lag"), &["STALL", &topic.name]);
    let group = [("consumer_group", &*topic.group)];
    onlookers.monitor.await_metric("burrow_kafka_consumer_status", &group, 3.0);
    onlookers.monitor.await_metric("burrow_kafka_topic_partition_status", &group, 5.0);

    consumer.read(7);
    onlookers.await_verdict("OK", "OK", || consumer.commit());
}

fn consumer_that_loses_ground_is_a_warning(protocol: &str) {
    let topic = Topic::filled(1, 10);
    let (onlookers, mut consumer) = (Onlookers::of(&topic, &[]), Stock::join(&topic, protocol));
    let (writer, mut end) = (topic.writer(&[("linger.ms", "0")]), 10);

    onlookers.await_verdict("WARN", "WARN", || {
        consumer.read(1).commit();
        writer.write(vec![Entry::of("more"); 10]);
        end += 10;
        // Against an end that is out of date, the next commit would seem to gain ground.
        onlookers.monitor.await_ends(&topic, &[end]);
    });
}

fn consumer_that_has_left_is_stopped_and_its_lag_keeps_growing(protocol: &str) {
    let topic = Topic::filled(1, 10);
    let onlookers = Onlookers::of(&topic, &["--stop-floor", "500ms"]);
    Stock::join(&topic, protocol).read(10).commit();
    onlookers.await_lag(0);

    for lag in [5, 10] {
        topic.fill(5);
        onlookers.await_lag(lag);
    }

    onlookers.await_verdict("ERR", "STOP", || ());
}

fn consumer_that_goes_back_is_a_rewind_until_it_has_made_that_good(protocol: &str) {
    let topic = Topic::filled(1, 10);
    // A long window, so that the step back is still in it however slow the machine.
    let onlookers = Onlookers::of(&topic, &["--intervals", "500"]);
    let mut consumer = Stock::join(&topic, protocol);
    consumer.read(8).commit();
    onlookers.await_lag(2);

    consumer.go_back_to(3).commit();
    onlookers.await_verdict("ERR", "REWIND", || ());

    consumer.read(5).commit();
    onlookers.monitor.await_lag(&topic.group, json!({"status": "OK", "totallag": 2}));
    onlookers.operator.await_lag(json!({"verdict": "VERDICT_UNSPECIFIED", "lag": 2}));
}

#[test]
fn lag_keeps_growing_for_a_member_that_stays_and_stops_committing() {
    let topic = Topic::filled(1, 10);
    let (onlookers, mut consumer) = (Onlookers::of(&topic, &["--stop-floor", "500ms"]), Stock::join(&topic, "classic"));
    consumer.read(10).commit();

    for lag in [5, 10, 15] {
        topic.fill(5);
        consumer.read(5);
        onlookers.await_lag(lag);
    }

    // Only the log tells that commits have ceased. A poll sees an owner that does not move.
    onlookers.monitor.await_lag(&topic.group, json!({"partitions": [{"status": "STOP"}]}));
    onlookers.operator.await_lag(json!({"partitions": [{"verdict": "VERDICT_STALL"}]}));
}

#[test]
fn lag_within_the_allowance_is_ok() {
    let topic = Topic::filled(1, 10);
    let (onlookers, mut consumer) = (Onlookers::of(&topic, &["--allowed-lag", "1"]), Stock::join(&topic, "classic"));
    consumer.read(8);
    onlookers.await_verdict("ERR", "STALL", || consumer.commit());

    consumer.read(1);
    (0..4).for_each(|_| consumer.commit());

    onlookers.operator.await_lag(json!({"lag": 1, "verdict": "VERDICT_OK", "partitions": [{"samples": 4}]}));
    onlookers.monitor.await_lag(&topic.group, json!({"totallag": 1, "status": "OK", "complete": 1}));
}

#[test]
fn too_few_samples_give_the_numbers_and_no_verdict() {
    let topic = Topic::filled(2, 10);
    stock::commit(&topic, &[4, 9]);
    let sidecar = Sidecar::start();
    let operator = Operator::of(&topic.group, &[&sidecar]);

    let lag = operator.answer("lag");

    let partitions = json!([{"partition": 0, "lag": 6, "samples": 1}, {"partition": 1, "lag": 1, "samples": 1}]);
    assert_includes(&lag, json!({"verdict": "VERDICT_UNSPECIFIED", "lag": 7, "partitions": partitions}));
    assert_mentions(&operator.run("lag").to_lowercase(), &["no verdict yet"]);
    assert_eq!(sidecar.metric("outrigger_group_status", &[]), None);
    assert_mentions(&Operator::of("no-such-group", &[&sidecar]).fail("lag", 1), &["no-such-group"]);
}

#[test]
fn checkpoint_turns_a_bare_stall_into_one_record_and_the_true_backlog() {
    let topic = Topic::filled(1, 100);
    let (sidecar, monitor) = (Sidecar::with(&quickly(&[])), Monitor::of(&topic, &[]));
    let mut stream = sidecar.attach(topic.subscribe().unordered());
    let group = [("group", &*topic.group)];

    park(&mut stream, 100, 7, "no such customer");

    // Nobody has asked yet: a sidecar samples its own groups by itself.
    sidecar.await_metric("outrigger_partition_status", &group, 5.0);
    sidecar.await_metric("outrigger_group_status", &group, 3.0);
    sidecar.await_metric("outrigger_group_lag_records", &group, 93.0);
    sidecar.await_metric("outrigger_partition_lag_records", &group, 93.0);
    sidecar.await_metric("outrigger_group_backlog_records", &group, 1.0);
    let operator = Operator::of(&topic.group, &[&sidecar]);
    operator.await_lag(json!({"lag": 93, "backlog": 1, "partitions": [{"held_back_by": 7}]}));
    assert_mentions(&operator.run("lag"), &["held back by one record"]);
    monitor.await_metric("burrow_kafka_consumer_lag_total", &[], 93.0);
    monitor.await_metric("outrigger_monitor_backlog_records", &[("consumer_group", &topic.group)], 1.0);
}

#[test]
fn lag_covers_the_partitions_of_other_sidecars() {
    let topic = Topic::new(2);
    let sidecars = [(); 2].map(|()| super::sidecar_under("classic"));
    let mut streams = sidecars.each_ref().map(|sidecar| sidecar.attach(topic.subscribe().holding(0)));
    streams.iter_mut().rev().for_each(|stream| drop(stream.await_owning(1)));
    topic.await_committed(&[0, 0]);

    topic.fill(3);

    let operator = Operator::of(&topic.group, &[&sidecars[0]]);
    operator.await_lag(json!({"lag": 6, "partitions": [{"lag": 3}, {"lag": 3}]}));
    eventually("two owners", || {
        let lag = operator.lag();
        let [first, second] = [0, 1].map(|partition| &lag["partitions"][partition]["member"]);
        (first != "" && second != "" && first != second).then_some(())
    });
}
