//! A partition's position is no longer in its log, or an operator has moved it.

use std::fs::{self, File};

use tempfile::{NamedTempFile, TempDir};

use super::{Protocol, assert_says};
use crate::support::*;

under_both_protocols!(operators_reset_is_followed_and_announced);

const STOP: &[&str] = &["--on-out-of-range", "stop"];

#[track_caller]
fn await_reset(stream: &mut Stream, topic: &Topic, partition: i32, to: i64, passed_over: i64) {
    let notice = stream.await_notice_about("OFFSET_RESET", &topic.name, partition);
    assert_says(&notice, &format!("passing over {passed_over} offsets"));
    assert_eq!(notice.offset, Some(to));
}

#[track_caller]
fn await_stop(stream: &mut Stream, topic: &Topic, at: i64, passed_over: i64) {
    let notice = stream.await_notice_about("OFFSET_OUT_OF_RANGE", &topic.name, 0);
    assert_says(&notice, &format!("pass over {passed_over} offsets"));
    assert_eq!(notice.offset, Some(at));
}

/// Leaves a commit at offset 5 with 14..16 in its checkpoint, and a log of 12..20.
fn topic_whose_commit_retention_has_passed() -> Topic {
    let topic = Topic::filled(1, 20);
    let mut sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().unordered());
    let held = stream.hold(20);
    stream.settle(each_where(&held, ack, |offset| matches!(offset, 0..5 | 14..16)));
    stream.finish().unwrap();
    sidecar.stop();
    topic.delete_records_below(12);
    topic
}

#[test]
fn commit_that_retention_has_passed_goes_on_at_the_earliest_offset_with_what_is_left_of_its_checkpoint() {
    let topic = topic_whose_commit_retention_has_passed();
    let sidecar = Sidecar::start();

    let mut stream = sidecar.attach(topic.subscribe().starting_latest());

    await_reset(&mut stream, &topic, 0, 12, 7);
    assert_eq!(offsets(&stream.consume(6)), [12, 13, 16, 17, 18, 19]);
    topic.await_committed(&[20]);
    sidecar.process.await_stderr("passing over 7 offsets");
}

#[test]
fn commit_that_retention_has_passed_stays_under_stop() {
    let topic = topic_whose_commit_retention_has_passed();
    let before = topic.commit();
    let mut sidecar = Sidecar::with(STOP);

    let mut stream = sidecar.attach(topic.subscribe());

    await_stop(&mut stream, &topic, 5, 7);
    stream.assert_no_batch();
    await_stop(&mut sidecar.attach(topic.subscribe()), &topic, 5, 7);
    sidecar.stop();
    assert_eq!(topic.commit(), before);
}

/// The client has acked 0..3 and holds 3..5 when the log becomes 12..20.
fn retention_overtakes(sidecar: &Sidecar, topic: &Topic) -> Stream {
    topic.fill(5);
    let mut stream = sidecar.attach(topic.subscribe().batches_of(10));
    let held = stream.batch();
    sidecar.client().settle_and_commit([ack(&held).only(0..3)]).unwrap();

    // An open transaction keeps the sidecar from fetching the records before they are deleted.
    let transaction = topic.transaction();
    transaction.write((5..20).map(|_| Entry::of("later")));
    topic.delete_records_below(12);
    stream.await_withdrawn(&held);
    transaction.commit();

    stream.ack(&held);
    stream.await_stale(&held.id);
    stream
}

#[test]
fn running_partition_that_retention_overtakes_goes_on_at_the_earliest_offset() {
    let (topic, sidecar) = (Topic::new(1), Sidecar::start());

    let mut stream = retention_overtakes(&sidecar, &topic);

    await_reset(&mut stream, &topic, 0, 12, 9);
    assert_eq!(offsets(&stream.consume(8)), range(12..20));
    topic.await_committed(&[21]);
}

#[test]
fn running_partition_that_retention_overtakes_stops_under_stop() {
    let (topic, sidecar) = (Topic::new(1), Sidecar::with(STOP));

    let mut stream = retention_overtakes(&sidecar, &topic);

    await_stop(&mut stream, &topic, 3, 9);
    stream.assert_no_batch();
    assert_eq!(topic.committed(), [3]);
}

#[test]
fn commit_past_the_end_goes_on_at_the_earliest_offset() {
    let topic = Topic::filled(1, 10);
    raw::commit(&topic, 1000, b"");
    let sidecar = Sidecar::start();

    let mut stream = sidecar.attach(topic.subscribe().starting_latest());

    await_reset(&mut stream, &topic, 0, 0, 0);
    assert_eq!(offsets(&stream.consume(10)), range(0..10));
    topic.await_committed(&[10]);
}

#[test]
fn commit_past_the_end_stops_only_its_partition_until_the_offset_is_mended() {
    let topic = Topic::filled(2, 10);
    raw::commit(&topic, 1000, b"");
    let sidecar = Sidecar::with(&[STOP, &["--linger", "0s"]].concat());

    let mut stream = sidecar.attach(topic.subscribe());

    await_stop(&mut stream, &topic, 1000, 0);
    assert_eq!(offsets_of(1, &stream.consume(10)), range(0..10));
    stream.assert_no_batch();
    stream.finish().unwrap();
    assert_eq!(topic.committed(), [1000, 10]);

    raw::commit(&topic, 7, b"");
    assert_eq!(offsets_of(0, &sidecar.attach(topic.subscribe()).consume(3)), range(7..10));
}

/// Only the leader epoch shows this, since the old position is in the new log too.
#[test]
fn log_that_was_truncated_and_has_grown_again_goes_on_from_where_the_logs_part() {
    let data = TempDir::new().unwrap();
    let log_dirs = format!("log.dirs={}", data.path().display());
    // A broker that crashed may come back only once its old session has ended, by default after 9 s.
    let properties = [&*log_dirs, "broker.heartbeat.interval.ms=500", "broker.session.timeout.ms=3000"];
    let mut kafka =
        Kafka::start(&kafka::Options { jvm_flags: kafka::QUICK_JVM, properties: &properties, ..Default::default() });
    let topic = Topic::planned(&kafka, 1).create(&kafka, &[]);
    let segment = data.path().join(format!("{}-0/{:020}.log", topic.name, 0));
    topic.fill(10);
    let surviving_bytes = fs::metadata(&segment).unwrap().len();
    let read_and_leave = |group, records| {
        let mut sidecar = Sidecar::on(&kafka.address(), &[]);
        let mut stream = sidecar.attach(subscribe(group, &[&topic.name]));
        stream.consume(records);
        stream.finish().unwrap();
        sidecar.stop();
    };
    read_and_leave("left-below-the-cut", 10);
    topic.fill(10);
    read_and_leave("left-above-the-cut", 20);
    let [mut going_on, mut stopping] = ["earliest", "stop"].map(|policy| {
        // The session outlasts the outage, however slowly the broker starts.
        let sidecar = Sidecar::on(&kafka.address(), &["--on-out-of-range", policy, "-X", "session.timeout.ms=200000"]);
        let mut stream = sidecar.attach(subscribe(policy, &[&topic.name]));
        stream.consume(20);
        eventually_eq("the commit", vec![Some(20)], || kafka.committed(policy, &topic.name, 1));
        (sidecar, stream)
    });

    // A broker that loses power loses what it had not yet written to its disk.
    going_on.0.freeze();
    stopping.0.freeze();
    kafka.kill();
    File::options().write(true).open(&segment).unwrap().set_len(surviving_bytes).unwrap();
    kafka.restart();
    assert_eq!(kafka.end_offsets(&topic.name, 1), [10]);
    topic.fill(15);
    going_on.0.thaw();
    stopping.0.thaw();

    let assert_goes_on_from_the_cut = |stream: &mut Stream| {
        assert_eq!(stream.await_notice_about("OFFSET_RESET", &topic.name, 0).offset, Some(10));
        let batches = stream.consume(15);
        assert_eq!(offsets(&batches), range(10..25));
        assert_eq!(values(&batches), (0..15).map(|value| value.to_string()).collect::<Vec<_>>());
    };
    assert_goes_on_from_the_cut(&mut going_on.1);
    eventually_eq("the commit", vec![Some(25)], || kafka.committed("earliest", &topic.name, 1));
    await_stop(&mut stopping.1, &topic, 20, 0);
    stopping.1.assert_no_batch();
    assert_eq!(kafka.committed("stop", &topic.name, 1), [Some(20)]);

    // A group that was away at the time has only the leader epoch of its commit to go by.
    let later = Sidecar::on(&kafka.address(), &[]);
    let [mut below, mut above] =
        ["left-below-the-cut", "left-above-the-cut"].map(|group| later.attach(subscribe(group, &[&topic.name])));
    assert_eq!(offsets(&below.consume(15)), range(10..25));
    assert!(!below.has_notice("OFFSET_RESET"));
    assert_goes_on_from_the_cut(&mut above);
}

fn operators_reset_is_followed_and_announced(protocol: Protocol) {
    let topic = Topic::filled(2, 20);
    let sidecar = protocol.sidecar(&["--linger", "0s"]);
    let mut before = sidecar.attach(topic.subscribe().unordered().endless_backoff());
    let held = before.hold(40);
    before.settle(each_where(&held, ack, |offset| matches!(offset, 0..5 | 16..18)));
    before.settle(each_where(&held, retry, |offset| offset == 19));
    before.finish().unwrap();
    sidecar.process.await_stderr("left the group");

    let plan = NamedTempFile::new().unwrap();
    fs::write(&plan, format!("{0},0,15\n{0},1,2\n", topic.name)).unwrap();
    let plan = plan.path().to_str().unwrap();
    let reset = ["--group", &topic.group, "--reset-offsets", "--from-file", plan, "--execute"];
    let printed = broker().tool("consumer.group.ConsumerGroupCommand", &reset);
    assert_eq!(topic.committed(), [15, 2], "{printed}");
    let mut after = sidecar.attach(topic.subscribe().unordered());

    await_reset(&mut after, &topic, 0, 15, 10);
    await_reset(&mut after, &topic, 1, 2, 0);
    let batches = after.consume(5 + 18);
    assert_eq!([offsets_of(0, &batches), offsets_of(1, &batches)], [range(15..20), range(2..20)]);
    assert!(records(&batches).iter().all(|record| record.failed_attempts == 0), "{batches:?}");
    topic.await_committed(&[20, 20]);
}
