//! The checker must pass a sound history, and object to each fault that is planted in it.

use std::time::Duration;

use super::{
    Cause, Event, History, Outcome,
    check::{Invariant, check},
};

fn delivered(client: u64, batch: u64, offsets: &[i64]) -> Event {
    let records = offsets.iter().map(|&offset| (offset, offset as u64)).collect();
    Event::Delivered { owner: client, client, batch, partition: 0, records }
}

fn settled(batch: u64, offsets: &[i64], outcome: Outcome) -> Event {
    Event::Settled { batch, offsets: offsets.to_vec(), outcome }
}

fn ack(batch: u64, offsets: &[i64]) -> Event {
    settled(batch, offsets, Outcome::Ack)
}

fn committed(offset: i64) -> Event {
    Event::Committed { partition: 0, offset, done: Vec::new() }
}

/// What the checker says of these events, on one lane of the offsets 0 to 2. Offset 3 is aborted.
fn objections(events: Vec<Event>) -> Vec<Invariant> {
    let produced = (0..4).map(|offset| Event::Produced {
        partition: 0,
        offset,
        lane: Some(0),
        digest: offset as u64,
        aborted: offset == 3,
    });
    let events = produced.chain(events).enumerate().map(|(index, event)| (Duration::from_secs(index as u64), event));
    let mut invariants: Vec<_> = check(&History { events: events.collect(), ends: vec![(0, 4)], long_drains: true })
        .violations
        .iter()
        .map(|v| v.invariant)
        .collect();
    invariants.dedup();
    invariants
}

#[test]
fn a_history_with_a_retry_and_acks_out_of_order_is_sound() {
    let first = [delivered(1, 1, &[0, 1, 2]), ack(1, &[2]), settled(1, &[0], Outcome::Retry), committed(0)];
    let second = [delivered(2, 2, &[0, 1]), ack(2, &[1, 0]), committed(4)];
    assert_eq!(objections([&first[..], &second].concat()), []);
}

#[test]
fn an_early_commit_is_a_loss() {
    assert_eq!(
        objections(vec![delivered(1, 1, &[0, 1, 2]), ack(1, &[0, 2]), committed(4), ack(1, &[1])]),
        [Invariant::NoLoss]
    );
}

#[test]
fn a_checkpoint_over_a_held_record_is_a_loss() {
    let checkpoint = Event::Committed { partition: 0, offset: 0, done: vec![1..2, 2..3] };
    let events = vec![delivered(1, 1, &[0, 1, 2]), ack(1, &[2]), checkpoint, ack(1, &[0, 1]), committed(4)];
    assert_eq!(objections(events), [Invariant::NoLoss]);
}

#[test]
fn a_dropped_record_is_found() {
    let found = objections(vec![delivered(1, 1, &[0, 1]), ack(1, &[0, 1]), committed(4)]);
    assert_eq!(found, [Invariant::NoLoss, Invariant::NothingUnseen]);
}

#[test]
fn a_commit_that_stops_short_of_the_end_is_found() {
    assert_eq!(
        objections(vec![delivered(1, 1, &[0, 1, 2]), ack(1, &[0, 1, 2]), committed(3)]),
        [Invariant::NothingUnseen]
    );
}

#[test]
fn a_swapped_pair_is_out_of_order() {
    assert_eq!(objections(vec![delivered(1, 1, &[0, 2, 1]), ack(1, &[0, 1, 2]), committed(4)]), [Invariant::Order]);
}

#[test]
fn a_lane_with_two_clients_is_out_of_order() {
    let events = vec![delivered(1, 1, &[0]), delivered(2, 2, &[1, 2]), ack(1, &[0]), ack(2, &[1, 2]), committed(4)];
    assert_eq!(objections(events), [Invariant::Order]);
}

#[test]
fn an_accepted_stale_ack_is_a_loss() {
    let late =
        [delivered(1, 1, &[0, 1, 2]), Event::Withdrawn { batch: 1 }, delivered(2, 2, &[0, 1, 2]), ack(1, &[0, 1, 2])];
    assert_eq!(objections([&late[..], &[committed(4), ack(2, &[0, 1, 2])]].concat()), [Invariant::NoLoss]);
}

#[test]
fn a_repeat_needs_a_cause_and_a_commit_overrules_any() {
    let crash = Event::Excuse { owner: Some(1), cause: Cause::Crash, since: Duration::ZERO };
    let with = |between: &[Event]| {
        let again = [delivered(2, 2, &[0, 1, 2]), ack(2, &[0, 1, 2]), committed(4)];
        objections([&[delivered(1, 1, &[0]), ack(1, &[0])], between, &again].concat())
    };
    assert_eq!(with(&[]), [Invariant::CausedRepeats]);
    assert_eq!(with(std::slice::from_ref(&crash)), []);
    assert_eq!(with(&[committed(1), crash]), [Invariant::CausedRepeats]);
}

#[test]
fn changed_aborted_and_unowned_records_and_a_commit_that_goes_back_are_found() {
    let sound = [delivered(1, 1, &[0, 1, 2]), ack(1, &[0, 1, 2])];
    let with = |fault: &[Event]| objections([&sound[..], fault, &[committed(4)]].concat());
    let changed = Event::Delivered { owner: 1, client: 1, batch: 2, partition: 0, records: vec![(0, 99)] };
    assert_eq!(with(&[changed]), [Invariant::Fidelity]);
    assert_eq!(with(&[delivered(1, 2, &[3])]), [Invariant::NoAbortedReads]);
    assert_eq!(with(&[Event::Revoked { client: 1, partition: 0 }, delivered(1, 2, &[])]), [Invariant::OneOwner]);
    assert_eq!(with(&[committed(2), committed(1)]), [Invariant::CommitsAdvance]);
}

#[test]
fn a_dead_letter_must_not_come_again() {
    let rejected = [delivered(1, 1, &[0]), settled(1, &[0], Outcome::Reject)];
    let again = [delivered(2, 2, &[0, 1, 2]), ack(2, &[0, 1, 2]), committed(4)];
    assert_eq!(objections([&rejected[..], &again].concat()), []);
    let written = [Event::DeadLettered { partition: 0, offset: 0 }];
    assert_eq!(objections([&rejected[..], &written, &again].concat()), [Invariant::CausedRepeats]);
}

#[test]
fn a_reset_explains_no_repeat_of_what_came_after_it() {
    let (reset, first) = ([Event::Reset { partition: 0, offset: 0 }], [delivered(1, 1, &[0]), ack(1, &[0])]);
    let again = [delivered(2, 2, &[0, 1, 2]), ack(2, &[0, 1, 2]), committed(4)];
    assert_eq!(objections([&first[..], &reset, &again].concat()), []);
    assert_eq!(objections([&reset[..], &first, &again].concat()), [Invariant::CausedRepeats]);
}

#[test]
fn an_unanswered_ack_explains_a_repeat_only_if_its_batch_was_withdrawn() {
    let with = |between: &[Event]| {
        let again = [delivered(2, 2, &[0, 1, 2]), ack(2, &[0, 1, 2]), committed(4)];
        objections([&[delivered(1, 1, &[0]), ack(1, &[0])], between, &again].concat())
    };
    let both = [Event::Withdrawn { batch: 1 }, Event::Unanswered { batch: 1, offsets: vec![0] }];
    assert_eq!(with(&both), []);
    assert_eq!(with(&both[..1]), [Invariant::CausedRepeats]);
    assert_eq!(with(&both[1..]), [Invariant::CausedRepeats]);
}
