//! What appears while a subscription runs is found at the default settings, and read from its first record.

use super::Protocol;
use crate::support::*;

under_both_protocols!(named_topic_that_appears, matching_topic_that_appears, partitions_that_are_added);

/// What we promise. Left to itself, librdkafka takes five minutes.
const FOUND_WITHIN: Duration = Duration::from_secs(15);

/// Starts after the records that `old` has, and returns once that start is committed.
fn start_at_the_end(protocol: Protocol, old: &Topic, wanted: Subscribe) -> (Sidecar, Stream) {
    let sidecar = Sidecar::with(&[protocol.flag()]);
    let stream = sidecar.attach(wanted.starting_latest());
    old.await_committed(&[5]);
    (sidecar, stream)
}

#[track_caller]
fn consume_once_found(stream: &mut Stream, count: usize) -> Vec<Batch> {
    let first = stream.batch_within(FOUND_WITHIN).expect("the new records were not found in time");
    stream.batches.push_front(first);
    stream.consume(count)
}

fn topic_that_appears(protocol: Protocol, wanted: fn(&Topic, &Topic) -> Subscribe) {
    let old = Topic::filled(1, 5);
    let new = old.companion();
    let (_sidecar, mut stream) = start_at_the_end(protocol, &old, wanted(&old, &new));

    let new = new.create(broker(), &[]);
    new.fill(5);

    let batches = consume_once_found(&mut stream, 5);
    assert_eq!((offsets(&batches), &batches[0].topic), (range(0..5), &new.name));
    new.await_committed(&[5]);
    assert!(!stream.has_given_up_any(), "{stream:?}");
}

fn named_topic_that_appears(protocol: Protocol) {
    topic_that_appears(protocol, |old, new| subscribe(&old.group, &[&old.name, &new.name]));
}

fn matching_topic_that_appears(protocol: Protocol) {
    topic_that_appears(protocol, |old, new| subscribe_to_pattern(&old.group, &format!("{}|{}", old.name, new.name)));
}

fn partitions_that_are_added(protocol: Protocol) {
    let mut topic = Topic::filled(1, 5);
    let (_sidecar, mut stream) = start_at_the_end(protocol, &topic, topic.subscribe());

    topic.grow_to(3);
    topic.write((0..8).map(|index| Entry::of("new").partition(1 + index % 2)));

    let batches = consume_once_found(&mut stream, 8);
    assert_eq!([offsets_of(1, &batches), offsets_of(2, &batches)], [range(0..4), range(0..4)]);
    topic.await_committed(&[5, 4, 4]);
    assert!(!stream.has_given_up_any() && !stream.has_notice("ASSIGNMENT_MISMATCH"), "{stream:?}");
}

#[test]
fn partition_that_is_added_while_no_sidecar_runs_is_read_from_its_first_record() {
    let mut topic = Topic::filled(1, 5);
    let mut sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().starting_latest());
    topic.await_committed(&[5]);
    stream.finish().unwrap();
    sidecar.stop();
    topic.grow_to(2);
    topic.write((0..3).map(|_| Entry::of("new").partition(1)));

    let batches = Sidecar::start().attach(topic.subscribe().starting_latest()).consume(3);

    assert_eq!(offsets_of(1, &batches), range(0..3));
}

#[test]
fn partition_that_was_there_at_the_groups_first_start_begins_at_its_end_whenever_it_is_first_owned() {
    let topic = Topic::filled(2, 5);
    let mut sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().starting_latest());
    topic.await_committed(&[5, 5]);
    stream.finish().unwrap();
    sidecar.stop();
    // It is now as if the first member had only had partition 0.
    let (offset, metadata) = topic.commit();
    eventually("the group to be empty", || topic.delete_group().ok());
    raw::commit(&topic, offset, metadata.as_bytes());

    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().starting_latest());

    topic.await_committed(&[5, 5]);
    stream.assert_no_batch();
}
