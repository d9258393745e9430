//! Ack, retry, release and extend; deadlines; and settlements that come too late.

use crate::support::*;

/// Redeliveries and failed attempts.
fn counts(record: &Record) -> (u32, u32) {
    (record.redeliveries, record.failed_attempts)
}

#[test]
fn retry_takes_back_the_later_records_and_charges_only_the_one_named() {
    let topic = Topic::filled(1, 6);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().batches_of(3).batches_per_partition(2).backoff_ms(10, 10));
    let held = stream.hold(6);

    stream.settle([ack(&held[0]).only([0]), retry(&held[0]).only([1])]);

    let again = stream.hold(5);
    assert_eq!(offsets(&again), range(1..6));
    assert_eq!(records(&again).into_iter().map(counts).collect::<Vec<_>>(), [(1, 1), (1, 0), (1, 0), (1, 0), (1, 0)]);
    assert_eq!(sidecar.client().settle([ack(&held[1])]).unwrap().len(), 1, "the later batch was taken back");
    topic.await_committed(&[1]);
}

#[test]
fn backoff_doubles_with_each_failed_attempt() {
    let topic = Topic::filled(1, 1);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().backoff_ms(300, 60_000));
    let mut batch = stream.batch();

    for (attempts, backoff_ms) in [(1, 300), (2, 600), (3, 1200)] {
        let failed = Instant::now();
        stream.settle([retry(&batch)]);
        batch = stream.batch();
        let without_jitter = Duration::from_millis(backoff_ms * 4 / 5);
        assert!(failed.elapsed() >= without_jitter, "attempt {attempts} waited {:?}", failed.elapsed());
        assert_eq!(counts(&batch.records[0]), (attempts, attempts));
    }
}

#[test]
fn backoff_stops_growing_at_its_maximum() {
    let topic = Topic::filled(1, 1);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().backoff_ms(5, 10));

    // Doubling all the way would take longer than anyone waits, and overflow 64 bits.
    for attempts in 0..70 {
        let batch = stream.batch();
        assert_eq!(batch.records[0].failed_attempts, attempts);
        stream.settle([retry(&batch)]);
    }
}

#[test]
fn delay_overrides_the_backoff_and_holds_up_one_partition_only() {
    let topic = Topic::new(2);
    topic.write([Entry::of("fails")]);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().backoff_ms(3_600_000, 3_600_000));

    let first = stream.batch();
    stream.settle([retry(&first).delay_ms(0)]);
    let second = stream.batch();
    stream.settle([retry(&second)]);
    topic.write([Entry::of("behind it"), Entry::of("beside it").partition(1)]);

    assert_eq!(values(&stream.consume(1)), ["beside it"]);
    stream.assert_no_batch();
    topic.await_committed(&[0, 1]);
}

#[test]
fn release_delivers_again_without_backoff_or_a_failed_attempt() {
    let topic = Topic::filled(1, 4);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().batches_of(4).backoff_ms(3_600_000, 3_600_000));
    let batch = stream.batch();

    stream.settle([ack(&batch).only([0, 1]), release(&batch).only([2])]);

    let again = stream.consume(2);
    assert_eq!(offsets(&again), [2, 3]);
    assert!(records(&again).into_iter().all(|record| counts(record) == (1, 0)));
    topic.await_committed(&[4]);
}

#[test]
fn missed_deadline_withdraws_the_batch_and_a_late_ack_completes_nothing() {
    let topic = Topic::filled(1, 3);
    let sidecar = Sidecar::start();
    let mut slow = sidecar.attach(topic.subscribe().batches_of(3).deadline_ms(1500).backoff_ms(10, 10));
    let late = slow.batch();
    slow.set_window(Window { max_records: Some(0), ..Window::default() });

    assert_ne!(slow.await_withdrawn(&late).reason, "");
    let mut other = sidecar.attach(topic.subscribe().batches_of(3).backoff_ms(10, 10));
    let again = other.batch();
    slow.ack(&late);
    slow.await_stale(&late.id);

    assert_ne!(again.id, late.id);
    assert_eq!(offsets([&again]), [0, 1, 2]);
    assert_eq!(again.records[0].failed_attempts, 0, "no one record of three is to blame");
    throughout(QUIET, || assert_eq!(topic.committed(), [0]));
    other.ack(&again);
    topic.await_committed(&[3]);
}

#[test]
fn missed_deadline_is_a_failed_attempt_for_a_record_held_alone() {
    let topic = Topic::filled(1, 1);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().deadline_ms(200).backoff_ms(10, 10));

    stream.batch();

    assert_eq!(counts(&stream.batch().records[0]), (1, 1));
}

#[test]
fn extend_moves_the_deadline() {
    let topic = Topic::filled(1, 2);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().batches_of(2).deadline_ms(2000));
    let batch = stream.batch();

    stream.settle([extend(&batch).delay_ms(600_000)]);
    assert_eq!(stream.batch_within(Duration::from_secs(4)), None);
    assert!(!stream.events.iter().any(|event| matches!(event, Event::Withdrawn(_))), "{stream:?}");

    stream.settle([extend(&batch).delay_ms(1)]);
    stream.await_withdrawn(&batch);
}

#[test]
fn second_outcome_for_a_record_is_stale_and_the_rest_applies() {
    let topic = Topic::filled(1, 4);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().batches_of(4));
    let batch = stream.batch();

    stream.settle([ack(&batch).only([0, 1]), ack(&batch).only([1, 2])]);
    assert_eq!(stream.await_stale(&batch.id).offsets, [1]);
    let stale = sidecar.client().settle([retry(&batch).only([0])]).unwrap();

    assert_eq!(stale, [retry(&batch).only([0])]);
    topic.await_committed(&[3]);
    stream.assert_no_batch();
}

#[test]
fn batch_id_from_before_a_restart_is_stale() {
    let topic = Topic::filled(1, 1);
    let mut sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe());
    let old = stream.batch();
    stream.finish().unwrap();
    sidecar.stop();

    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe());
    let new = stream.batch();
    stream.settle([ack(&old), Settlement { batch: "never issued".into(), ..ack(&old) }]);

    assert_ne!(new.id, old.id);
    stream.await_stale(&old.id);
    stream.await_stale("never issued");
    stream.finish().unwrap();
    assert_eq!(topic.committed(), [0]);
}

#[test]
fn burst_of_10_000_single_acks_in_random_order_is_taken() {
    let topic = Topic::filled(1, 10_000);
    let sidecar = Sidecar::start();
    let subscribe = topic.subscribe().batches_of(1000).batches_per_partition(10_000);
    let mut stream = sidecar.attach(subscribe.with_window(|window| window.max_records = Some(10_000)));
    let held = stream.hold(10_000);
    let singly = |batch| offsets([batch]).into_iter().map(move |offset| ack(batch).only([offset]));
    let mut acks: Vec<_> = held.iter().flat_map(singly).collect();
    fastrand::Rng::with_seed(7).shuffle(&mut acks);

    for one in acks {
        stream.settle([one]);
    }
    stream.finish().unwrap();

    assert_eq!(topic.committed(), [10_000]);
    assert!(!stream.events.iter().any(|event| matches!(event, Event::Stale(_))), "{stream:?}");
}
