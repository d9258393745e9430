//! Clients that write in bulk, and those that hand partitions over themselves.

use super::rig::*;
use crate::{delivery::*, model::*};

const KEYS: Ordering = Ordering::Key { max_per_key: 1 };

fn gathering(policy: Policy, partitions: i32, records: u32, across_partitions: bool) -> Rig {
    let mut rig = Rig::new(policy, partitions);
    let gather = Some(Gather { max_wait: secs(5.0), across_partitions });
    rig.attach(Window {
        max_batch_records: Some(records),
        max_records: Some(2 * records),
        gather,
        ..Window::default()
    });
    rig
}

fn fetch_nulls(rig: &mut Rig, partition: usize, count: usize) {
    rig.fetch_into(partition, std::iter::repeat_n(None, count), b"value");
}

fn sizes(batches: &[Got]) -> Vec<usize> {
    batches.iter().map(|batch| batch.offsets.len()).collect()
}

#[test]
fn a_batch_goes_when_it_is_full_or_its_wait_is_over() {
    let mut rig = gathering(policy(Ordering::Partition), 1, 4, false);
    rig.fetch("abc");
    assert!(rig.take().is_empty());
    rig.fetch("de");
    let full = rig.take_one();
    assert_eq!(full.offsets, [0, 1, 2, 3]);

    rig.ack(&full, &[]);
    assert!(rig.take().is_empty());
    rig.wait(4.9);
    assert!(rig.take().is_empty());
    assert!(rig.core.next_deadline() <= rig.now + secs(0.11));
    rig.wait(0.11);
    assert_eq!(rig.take_one().offsets, [4]);
}

#[test]
fn a_partition_is_read_as_far_ahead_as_a_batch_needs() {
    let mut rig = gathering(policy(Ordering::Partition), 1, 5000, false);
    while rig.core.wants_records(rig.partitions[0]) {
        assert!(rig.take().is_empty());
        fetch_nulls(&mut rig, 0, 500);
    }
    assert_eq!(sizes(&rig.take()), [5000]);
}

#[test]
fn a_batch_does_not_wait_for_records_that_memory_has_no_room_for() {
    let mut rig = gathering(policy(Ordering::Partition), 1, 100, false);
    rig.fetch("abc");
    rig.core.set_starved(rig.partitions[0], true, rig.now);
    assert_eq!(sizes(&rig.take()), [3]);
}

#[test]
fn a_keys_next_record_and_a_retry_do_not_wait() {
    let mut rig = gathering(policy(KEYS), 1, 3, false);
    rig.fetch("aab");
    let first = rig.take_one();
    rig.ack(&first, &[0]);
    rig.settle(&first, &[2], retry());
    let next = rig.take_one();
    assert_eq!(next.offsets, [1]);
    rig.ack(&next, &[]);
    rig.wait(1.0);
    assert_eq!(rig.take_one().offsets, [2]);
}

#[test]
fn partitions_do_not_share_a_window_in_small_parts() {
    let mut rig = gathering(policy(KEYS), 12, 500, false);
    (0..12).for_each(|partition| fetch_nulls(&mut rig, partition, 500));
    let batches = rig.take();
    assert_eq!(sizes(&batches), [500, 500]);

    rig.ack(&batches[0], &[0, 1, 2]);
    assert!(rig.take().is_empty());
}

#[test]
fn a_response_across_partitions_has_a_batchs_size() {
    let mut rig = gathering(policy(Ordering::Partition), 3, 10, true);
    (0..2).for_each(|partition| fetch_nulls(&mut rig, partition, 4));
    assert!(rig.take().is_empty());
    fetch_nulls(&mut rig, 2, 4);
    assert_eq!(sizes(&rig.take()), [4, 4, 2]);
}

#[test]
fn records_that_share_their_last_attempt_are_tried_alone_before_any_is_given_up() {
    let mut policy = policy(Ordering::None);
    (policy.retry.max_attempts, policy.retry.dead_letter_topic) = (1, Some("dead".into()));
    let mut rig = gathering(policy, 1, 2, false);
    rig.fetch("........");
    let batches = rig.take();
    rig.settle(&batches[0], &[], retry());
    rig.ack(&batches[1], &[]);
    for batch in rig.take() {
        rig.ack(&batch, &[]);
    }

    rig.wait(1.5);

    assert!(rig.core.poll_dead_letter().is_none());
    assert_eq!(sizes(&rig.take()), [1, 1]);
}

fn revoked_from_a_client_that_hands_over() -> (Rig, ClientId) {
    let mut rig = Rig::new(policy(Ordering::Partition), 1);
    let options = ClientOptions { window: Window::default(), ack_deadline: secs(60.0), text: false, hands_over: true };
    let client = rig.attach_with(options);
    rig.core.revoke(rig.partitions[0], rig.now + secs(30.0), rig.now);
    rig.wait(29.0);
    assert_eq!(rig.actions(), []);
    (rig, client)
}

#[test]
fn a_drain_waits_for_the_handover_or_the_end_of_the_stream() {
    for departure in [None, Some(Departure::Finished), Some(Departure::Broken)] {
        let (mut rig, client) = revoked_from_a_client_that_hands_over();
        rig.core.hand_over(client, |name| name.partition == 7, rig.now);
        rig.wait(0.1);
        assert_eq!(rig.actions(), []);
        match departure {
            None => rig.core.hand_over(client, |name| name.partition == 0, rig.now),
            Some(departure) => rig.core.detach(client, departure, rig.now),
        }
        rig.wait(0.1);
        assert!(rig.actions().contains(&Action::Drained(rig.partitions[0])));
    }
}

#[test]
fn a_handover_that_never_comes_is_reported_at_the_drain_timeout() {
    let (mut rig, _) = revoked_from_a_client_that_hands_over();
    rig.wait(1.0);
    let [Action::Notice(notice), Action::Drained(_)] = &rig.actions()[..] else { panic!("it did not drain") };
    assert_eq!(notice.code, Code::WorkAbandoned);
}

#[test]
fn one_held_record_does_not_keep_a_gathered_batch_out_of_a_window_of_its_size() {
    let mut rig = Rig::new(policy(KEYS), 1);
    let gather = Some(Gather { max_wait: secs(0.0), across_partitions: false });
    rig.attach(Window { max_records: Some(10), max_batch_records: Some(10), gather, ..Window::default() });
    rig.fetch("a");
    rig.take_one();
    rig.fetch("bc");
    assert_eq!(rig.take_one().offsets, [1, 2]);
}

#[test]
fn records_that_a_full_response_left_out_do_not_start_their_wait_anew() {
    let mut rig = gathering(policy(Ordering::None), 2, 10, true);
    (0..2).for_each(|partition| fetch_nulls(&mut rig, partition, 4));
    assert!(rig.take().is_empty());
    rig.wait(4.0);
    fetch_nulls(&mut rig, 0, 4);
    assert_eq!(sizes(&rig.take()), [8, 2]);
    rig.wait(1.1);
    assert_eq!(sizes(&rig.take()), [2]);
}
