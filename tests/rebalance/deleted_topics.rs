//! A topic is deleted, and perhaps created again under the same name.

use super::{Protocol, assert_mismatch_is_reported, assert_says};
use crate::support::*;

under_both_protocols!(
    deleted_topic_is_announced_while_the_other_flows_and_is_read_anew_when_it_returns,
    recreated_topic_whose_log_is_already_longer_is_read_from_its_start,
    recreated_topic_is_read_from_its_start_after_a_crash,
    commit_for_the_old_topic_is_not_applied_to_the_new,
);

const NEW_RECORDS: i64 = 30;

fn new_values() -> Vec<String> {
    (0..NEW_RECORDS).map(|offset| format!("new-{offset}")).collect()
}

fn create_again(topic: &Topic) {
    broker().create_topic(&topic.name, 1, &[]);
    topic.write(new_values().into_iter().map(Entry::of));
}

/// Leaves a commit at offset 4, with 6..10 in its checkpoint. Returns the batches, which still hold 4 and 5.
fn ack_with_a_gap(sidecar: &Sidecar, stream: &mut Stream) -> Vec<Batch> {
    let held = stream.hold(10);
    sidecar.client().settle_and_commit(each_where(&held, ack, |offset| !(4..6).contains(&offset))).unwrap();
    held
}

fn deleted_topic_is_announced_while_the_other_flows_and_is_read_anew_when_it_returns(protocol: Protocol) {
    let doomed = Topic::filled(1, 10);
    let other = doomed.companion().create(broker(), &[]);
    let sidecar = protocol.sidecar(&[]);
    let mut stream =
        sidecar.attach(subscribe(&doomed.group, &[&doomed.name, &other.name]).batches_of(10).drain_ms(500));
    let held = stream.batch();

    doomed.delete();
    // The broker refuses a commit of this, which must not hold back that of the other topic.
    stream.settle([ack(&held).only([0])]);
    other.fill(5);

    assert!(stream.consume(5).iter().all(|batch| batch.topic == other.name));
    other.await_committed(&[5]);
    assert_eq!(stream.await_notice("TOPIC_NOT_FOUND").topic, doomed.name);
    stream.await_withdrawn(&held);
    stream.ack(&held);
    stream.await_stale(&held.id);

    create_again(&doomed);
    assert_eq!(values(&stream.consume(NEW_RECORDS as usize)), new_values());
    doomed.await_committed(&[NEW_RECORDS]);
}

fn recreated_topic_whose_log_is_already_longer_is_read_from_its_start(protocol: Protocol) {
    let topic = Topic::filled(1, 10);
    let mut sidecar = protocol.sidecar(&[]);
    let mut stream = sidecar.attach(topic.subscribe().unordered().drain_ms(500).batches_of(100));
    let held = ack_with_a_gap(&sidecar, &mut stream);

    // So that it sees neither the topic missing nor a log that is too short.
    sidecar.freeze();
    topic.delete();
    create_again(&topic);
    sidecar.thaw();

    let notice = stream.await_notice_about("OFFSET_RESET", &topic.name, 0);
    assert_says(&notice, "created again");
    assert_says(&notice, "passing over 0 offsets");
    assert_eq!(notice.offset, Some(0));
    assert_mismatch_is_reported(&sidecar, &notice, "topic_recreated");
    let unfinished = held.iter().find(|batch| offsets([*batch]).contains(&4)).unwrap();
    stream.await_withdrawn(unfinished);
    stream.ack(unfinished);
    stream.await_stale(&unfinished.id);

    // Until the sidecar has seen the topic's new id, it may have sent records from the old position on.
    let withdrawn = |batch: &Batch| {
        stream.events.iter().any(|event| matches!(event, Event::Withdrawn(gone) if gone.batches.contains(&batch.id)))
    };
    stream.batches = stream.batches.iter().filter(|batch| !withdrawn(batch)).cloned().collect();
    assert_eq!(values(&stream.consume(NEW_RECORDS as usize)), new_values());
    topic.await_committed(&[NEW_RECORDS]);
}

/// Returns the last commit for the old topic.
fn crash_and_recreate(protocol: Protocol, topic: &Topic) -> (i64, String) {
    let mut sidecar = protocol.short_lived_sidecar(topic, &[]);
    let mut stream = sidecar.attach(topic.subscribe().unordered());
    ack_with_a_gap(&sidecar, &mut stream);
    let commit = topic.commit();
    sidecar.freeze();
    topic.delete();
    create_again(topic);
    sidecar.sigkill();
    commit
}

fn recreated_topic_is_read_from_its_start_after_a_crash(protocol: Protocol) {
    let topic = Topic::filled(1, 10);
    crash_and_recreate(protocol, &topic);

    let sidecar = protocol.sidecar(&[]);
    let mut stream = sidecar.attach(topic.subscribe());

    assert_eq!(values(&stream.consume(NEW_RECORDS as usize)), new_values());
    topic.await_committed(&[NEW_RECORDS]);
}

fn commit_for_the_old_topic_is_not_applied_to_the_new(protocol: Protocol) {
    let topic = Topic::filled(1, 10);
    let (offset, metadata) = crash_and_recreate(protocol, &topic);
    // As if the sidecar had sent it just before it died: the broker takes it for the new topic.
    raw::commit(&topic, offset, metadata.as_bytes());

    let sidecar = protocol.sidecar(&[]);
    let mut stream = sidecar.attach(topic.subscribe().starting_latest());

    assert_eq!(values(&stream.consume(NEW_RECORDS as usize)), new_values());
    let notice = stream.await_notice_about("OFFSET_RESET", &topic.name, 0);
    assert_says(&notice, "created again");
    assert_mismatch_is_reported(&sidecar, &notice, "topic_recreated");
    topic.await_committed(&[NEW_RECORDS]);
}

/// At its next refresh, a cooperative member loses the deleted topic's partitions and no others.
#[test]
fn topic_that_stays_deleted_does_not_take_the_others_partitions_with_it() {
    let doomed = Topic::filled(1, 1);
    let other = doomed.companion().create(broker(), &[]);
    let sidecar = Protocol::Classic.sidecar(&["-X", "topic.metadata.refresh.interval.ms=300"]);
    let mut stream = sidecar.attach(subscribe(&doomed.group, &[&doomed.name, &other.name]));
    stream.consume(1);

    doomed.delete();

    stream.await_event("the loss", |event| matches!(event, Event::Revoked(_)).then_some(()));
    other.fill(5);
    assert_eq!(offsets(&stream.consume(5)), range(0..5));
    other.await_committed(&[5]);
}
