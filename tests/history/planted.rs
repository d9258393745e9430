//! The checker must pass a sound history, and object to each fault that is planted in it.

use std::time::Duration;

use super::{
    Cause, Event, History, Limit, Outcome,
    check::{Invariant, Verdict, check},
    overlap::OverlapCause,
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
    broken(&verdict(Some(0), events))
}

fn verdict(lane: Option<u64>, events: Vec<Event>) -> Verdict {
    let produced = (0..4).map(|offset| Event::Produced {
        partition: 0,
        offset,
        lane,
        digest: offset as u64,
        aborted: offset == 3,
    });
    let events = produced.chain(events).enumerate().map(|(index, event)| (Duration::from_secs(index as u64), event));
    check(&History { events: events.collect(), ends: vec![(0, 4)], long_drains: true })
}

fn broken(verdict: &Verdict) -> Vec<Invariant> {
    let mut invariants: Vec<_> = verdict.violations.iter().map(|v| v.invariant).collect();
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

#[test]
fn a_batch_that_is_read_after_it_was_taken_back_has_a_cause() {
    let with = |notice: &[Event], withdrawal: &[Event]| {
        let done = [delivered(2, 2, &[0, 1, 2]), ack(2, &[0, 1, 2]), committed(4), delivered(1, 1, &[0])];
        objections([notice, &done, withdrawal].concat())
    };
    assert_eq!(with(&[named(2, 0)], &[WITHDRAWN]), []);
    assert_eq!(with(&[], &[WITHDRAWN]), [Invariant::CausedRepeats]);
    assert_eq!(with(&[named(2, 0)], &[]), [Invariant::CausedRepeats]);
}

const BEGAN: Event = Event::WorkBegan { batch: 1, offset: 0 };
const ENDED: Event = Event::WorkEnded { batch: 1, offset: 0 };
const WITHDRAWN: Event = Event::Withdrawn { batch: 1 };

fn named(client: u64, offset: i64) -> Event {
    Event::Abandoned { client, partition: 0, offsets: std::iter::once(offset..offset + 1).collect() }
}

fn expired(limit: Limit, confirmed: bool) -> Event {
    Event::Expired { batch: 1, limit, confirmed }
}

/// Client 1 begins slow work on offset 0. The events of `before` and `after` surround its delivery to client 2.
fn handover(before: &[Event], after: &[Event]) -> Verdict {
    let (first, second) = ([delivered(1, 1, &[0]), BEGAN], [delivered(2, 2, &[0, 1, 2])]);
    verdict(Some(0), [&first[..], before, &second, after, &[ack(2, &[0, 1, 2]), committed(4)]].concat())
}

#[test]
fn work_overlaps_until_it_really_ends() {
    let revoked = Event::Revoked { client: 1, partition: 0 };
    let in_time = handover(&[revoked.clone(), WITHDRAWN, named(1, 0), revoked, ENDED], &[]);
    assert_eq!(broken(&in_time), []);
    assert_eq!((in_time.slow_work, in_time.revoked_work, in_time.named_work), (1, 1, 1));
    assert_eq!(broken(&handover(&[WITHDRAWN, named(1, 0)], &[ENDED])), [Invariant::NoOverlap]);
    assert_eq!(broken(&handover(&[WITHDRAWN, named(1, 0)], &[])), [Invariant::NoOverlap]);
    assert_eq!(broken(&handover(&[Event::Left { client: 1, cleanly: true }], &[ENDED])), [Invariant::NoOverlap]);
}

#[test]
fn only_a_record_of_the_same_lane_with_another_client_overlaps() {
    let with = |lane, client| {
        let first = [delivered(1, 1, &[0]), BEGAN, ack(1, &[0])];
        let second = [delivered(client, 2, &[1, 2]), ENDED, ack(2, &[1, 2]), committed(4)];
        broken(&verdict(lane, [&first[..], &second].concat()))
    };
    assert_eq!(with(Some(0), 2), [Invariant::NoOverlap]);
    assert_eq!(with(Some(0), 1), []);
    assert_eq!(with(None, 2), []);
}

#[test]
fn each_real_cause_explains_an_overlap() {
    let lost = |owner, cause| Event::Excuse { owner: Some(owner), cause, since: Duration::ZERO };
    let passed = |limit| (vec![], vec![expired(limit, true)], OverlapCause::Passed(limit));
    for (before, after, cause) in [
        (vec![lost(1, Cause::Crash)], vec![], OverlapCause::LostSidecar),
        (vec![], vec![lost(1, Cause::LostPartition)], OverlapCause::LostSidecar),
        (vec![], vec![lost(2, Cause::LostPartition)], OverlapCause::LostSidecar),
        (vec![Event::Left { client: 1, cleanly: false }], vec![], OverlapCause::BrokenStream),
        passed(Limit::AckDeadline),
        passed(Limit::DrainTimeout),
    ] {
        let verdict = handover(&[&[WITHDRAWN, named(1, 0)], &before[..]].concat(), &after);
        assert_eq!((broken(&verdict), verdict.overlaps), (vec![], [(cause, 1)].into()));
    }
}

#[test]
fn an_overlap_is_not_explained_by_a_limit_that_did_not_pass_or_by_another_fault() {
    let excuse = |owner, cause, since| Event::Excuse { owner: Some(owner), cause, since: Duration::from_secs(since) };
    for after in [
        expired(Limit::AckDeadline, false),
        expired(Limit::DrainTimeout, false),
        excuse(3, Cause::Crash, 0),
        excuse(1, Cause::FailedCommit, 0),
        // These two begin only after the second delivery, which comes at 8 s.
        excuse(1, Cause::Crash, 9),
        Event::Left { client: 1, cleanly: false },
    ] {
        let verdict = handover(&[WITHDRAWN, named(1, 0)], std::slice::from_ref(&after));
        assert_eq!(broken(&verdict), [Invariant::NoOverlap], "{after:?}");
    }
}

#[test]
fn running_work_that_is_withdrawn_must_be_named_to_its_client() {
    let with = |between: &[Event]| broken(&handover(&[&[WITHDRAWN], between, &[ENDED]].concat(), &[]));
    assert_eq!(with(&[named(1, 0)]), []);
    assert_eq!(with(&[expired(Limit::AckDeadline, true)]), []);
    assert_eq!(with(&[]), [Invariant::AbandonedWorkNamed]);
    assert_eq!(with(&[named(1, 1), named(2, 0)]), [Invariant::AbandonedWorkNamed]);
    assert_eq!(with(&[expired(Limit::DrainTimeout, true)]), [Invariant::AbandonedWorkNamed]);
    assert_eq!(broken(&handover(&[ENDED, WITHDRAWN], &[])), []);
}
