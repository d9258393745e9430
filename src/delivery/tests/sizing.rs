//! Clients of each pace, at the default window.

use std::{collections::VecDeque, time::Duration};

use super::rig::*;
use crate::delivery::*;

/// Runs a client for ten minutes. It takes its batches in order, `workers` at once. Returns the records that it acked
/// in the second half, and the longest that it then held a batch.
fn run(partitions: usize, workers: usize, seconds_for: impl Fn(usize) -> f64) -> (usize, Duration) {
    let mut rig = Rig::new(policy(Ordering::Partition), partitions as i32);
    rig.attach(Window::default());
    let begun = rig.now;
    let (mut queue, mut working) = (VecDeque::new(), Vec::new());
    let (mut acked, mut longest) = (0, Duration::ZERO);
    while rig.now < begun + secs(600.0) {
        for partition in 0..partitions {
            if rig.core.wants_records(rig.partitions[partition]) {
                rig.fetch_into(partition, std::iter::repeat_n(None, 2048), b"");
            }
        }
        let now = rig.now;
        queue.extend(rig.take().into_iter().map(|batch| (now, batch)));
        while working.len() < workers
            && let Some((sent, batch)) = queue.pop_front()
        {
            working.push((now + secs(seconds_for(batch.offsets.len())), sent, batch));
        }
        working.sort_by_key(|(due, ..)| *due);
        let (due, sent, batch) = working.remove(0);
        rig.wait((due - now).as_secs_f64());
        rig.ack(&batch, &[]);
        if rig.now > begun + secs(300.0) {
            acked += batch.offsets.len();
            longest = longest.max(rig.now - sent);
        }
    }
    (acked, longest)
}

#[test]
fn a_fast_client_gets_doubling_batches() {
    let mut rig = Rig::new(policy(Ordering::Partition), 1);
    rig.attach(Window::default());
    rig.fetch(&".".repeat(7000));
    for expected in [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 2048] {
        let batch = rig.take_one();
        assert_eq!(batch.offsets.len(), expected);
        rig.ack(&batch, &[]);
    }
}

#[test]
fn a_client_that_takes_a_second_a_record_could_always_drain_in_time() {
    for partitions in [1, 2, 3, 4, 5, 6, 12, 100] {
        let (acked, longest) = run(partitions, 1, |records| records as f64);
        assert!(acked >= 290 && longest <= secs(10.0), "{partitions} partitions: {acked} records, held {longest:?}");
    }
}

#[test]
fn a_client_that_takes_two_seconds_a_batch_gets_full_batches() {
    for partitions in [1, 2, 3, 12, 100] {
        let (acked, longest) = run(partitions, 1, |_| 2.0);
        assert!(
            acked >= 145 * 2048 && longest <= secs(10.0),
            "{partitions} partitions: {acked} records, held {longest:?}"
        );
    }
}

#[test]
fn a_client_with_a_worker_for_each_partition_keeps_them_all_busy() {
    for seconds in [1.0, 20.0] {
        let (acked, _) = run(12, 12, |records| records as f64 * seconds);
        assert!(acked as f64 >= 12.0 * 280.0 / seconds, "{seconds} s a record: {acked} records");
    }
}

#[test]
fn a_record_that_does_not_fit_beside_a_slow_batch_holds_up_other_partitions_only_briefly() {
    let mut rig = Rig::new(policy(Ordering::Partition), 3);
    rig.attach(Window { max_bytes: Some(1000), ..Window::default() });
    rig.fetch_into(0, [None].into_iter(), &[0; 100]);
    let slow = rig.take_one();
    rig.fetch_into(1, [None].into_iter(), &[0; 2000]);
    rig.fetch_into(2, [None].into_iter(), &[0; 100]);
    assert!(rig.take().is_empty());
    rig.wait(1.0);
    let small = rig.take_one();
    rig.ack(&small, &[]);
    rig.ack(&slow, &[]);
    assert_eq!(rig.take_one().offsets, [0]);
}
