//! A record that keeps failing: what it holds up, what is remembered of it, and where it ends without a dead letter.

use crate::support::*;

#[test]
fn poison_record_that_is_being_retried_at_sigterm_comes_again_alone() {
    let topic = Topic::keyed(["good", "poison", "also good"]);
    let subscribe = topic.subscribe().by_key().backoff_ms(10, 10);
    let mut sidecar = Sidecar::start();
    let mut stream = sidecar.attach(subscribe.clone());
    let held = stream.hold(3);
    stream.settle(each_where(&held, ack, |offset| offset != 1));
    stream.settle(each_where(&held, retry, |offset| offset == 1));
    let again = stream.batch();
    sidecar.client().settle([retry(&again).delay_ms(3_600_000)]).unwrap();

    sidecar.stop();

    assert_eq!(topic.committed(), [1]);
    assert_eq!(offsets(&Sidecar::start().attach_and_retry_all(subscribe).consume_to(&topic, 3)), [1]);
}

#[test]
fn backoff_of_a_key_doubles_up_to_its_cap_and_its_next_record_starts_afresh() {
    let topic = Topic::keyed(["a", "a"]);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().by_key().backoff_ms(25, 100));
    let mut batch = stream.batch();

    // Without the cap, the twelfth wait would be longer than a case waits.
    for (attempts, backoff_ms) in (1..=13).zip([25, 50].into_iter().chain(std::iter::repeat(100))) {
        let failed = Instant::now();
        stream.settle([retry(&batch)]);
        batch = stream.batch();
        let waited = failed.elapsed();
        assert!(waited >= Duration::from_millis(backoff_ms * 4 / 5), "attempt {attempts} waited {waited:?}");
        assert_eq!((offsets([&batch]), batch.records[0].failed_attempts), (vec![0], attempts));
    }

    stream.ack(&batch);
    let next = stream.batch().records.remove(0);
    assert_eq!((next.offset(), next.failed_attempts), (1, 0));
}

#[test]
fn attempt_counts_outlive_a_linger() {
    let (topic, dead) = (Topic::keyed(["a"]), Topic::new(1));
    // With several lanes, the last attempt would wait up to a second for proof, and the client leaves sooner.
    let subscribe = topic.subscribe().max_attempts(3).dead_letters_to(&dead.name).backoff_ms(10, 10);
    let sidecar = Sidecar::with(&["--linger", "0s"]);

    for attempts in 0..3 {
        let mut stream = sidecar.attach(subscribe.clone());
        let batch = stream.batch();
        assert_eq!(batch.records[0].failed_attempts, attempts);
        stream.settle([retry(&batch)]);
        stream.finish().unwrap();
        sidecar.await_metric("outrigger_subscriptions", &[], 0.0);
    }

    assert_eq!(topic.committed(), [1]);
    assert_eq!(dead.read(0)[0].header("outrigger.attempts"), "3");
}

#[test]
fn other_keys_go_on_for_many_budgets_past_one_that_waits() {
    const END: i64 = 20_000;
    let topic = Topic::new(1);
    let is_stuck = |offset: &i64| offset % 1000 == 0;
    let key = |offset| if is_stuck(&offset) { "stuck".into() } else { (offset % 500).to_string() };
    topic.write((0..END).map(|offset| Entry::of(vec![b'x'; 1000]).key(key(offset))));
    let mut sidecar = Sidecar::with(&["--memory-budget", "2MiB"]);
    let mut stream = sidecar.attach(topic.subscribe().by_key().endless_backoff());
    let (stuck, others): (Vec<_>, Vec<_>) = (0..END).partition(is_stuck);

    let first = stream.batch();
    stream.settle([retry(&first).only([0])]);
    stream.settle(each_where([&first], ack, |offset| offset != 0));
    stream.consume(others.len() + 1 - first.records.len());
    stream.finish().unwrap();
    sidecar.stop();

    assert_eq!(topic.done(), others);
    assert_eq!(
        offsets(&Sidecar::start().attach_and_retry_all(topic.subscribe().by_key()).consume_to(&topic, END)),
        stuck
    );
}

#[test]
fn blocked_records_that_fill_the_budget_by_themselves_are_named_and_all_flows_once_they_recover() {
    let topic = Topic::new(1);
    topic.write((0..400).map(|key| Entry::of(vec![b'x'; 8 << 10]).key(key.to_string())));
    let sidecar = Sidecar::with(&["--memory-budget", "1MiB"]);
    let mut stream = sidecar.attach(topic.subscribe().by_key());

    eventually("the budget to fill", || {
        stream.batch_within(QUIET).inspect(|batch| stream.settle([retry(batch).delay_ms(3000)]));
        stream.has_notice("BUDGET_FULL").then_some(())
    });

    let notice = stream.await_notice("BUDGET_FULL");
    assert_eq!((&notice.topic, notice.partition), (&topic.name, Some(0)));
    assert_eq!(sorted_offsets(&stream.consume_to(&topic, 400)), range(0..400));
    sidecar.await_metric("outrigger_buffered_bytes", &[], 0.0);
}

#[test]
fn parked_record_holds_up_its_key_until_a_client_brings_a_dead_letter_topic() {
    let (topic, dead) = (Topic::keyed(["a", "b", "a", "b"]), Topic::new(1));
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().by_key());
    let batch = stream.batch();

    stream.settle([reject(&batch).only([0]).because("no such customer"), ack(&batch).only([1])]);

    let notice = stream.await_notice("RECORD_PARKED");
    assert_eq!((&notice.topic, notice.partition, notice.offset), (&topic.name, Some(0), Some(0)));
    assert!(notice.message.contains("no such customer"), "{notice:?}");
    assert_eq!(offsets(&stream.consume(1)), [3]);
    stream.assert_no_batch();
    stream.finish().unwrap();
    assert_eq!(topic.done(), [1, 3]);
    let mut later = sidecar.attach(topic.subscribe().by_key());
    assert_eq!(later.await_notice("RECORD_PARKED"), notice);
    later.finish().unwrap();

    let mut stream = sidecar.attach(topic.subscribe().by_key().dead_letters_to(&dead.name));
    assert_eq!(offsets(&stream.consume_to(&topic, 4)), [2]);
    assert_eq!(dead.dead_offsets(), [0]);
    assert_eq!(dead.read(0)[0].header("outrigger.reason"), "no such customer");
}

#[test]
fn record_that_is_parked_after_its_last_attempt_holds_up_its_partition_and_stays_parked_after_a_restart() {
    let topic = Topic::filled(1, 3);
    let subscribe = topic.subscribe().batches_of(1).max_attempts(2).backoff_ms(10, 10);
    let mut sidecar = Sidecar::start();
    let mut stream = sidecar.attach(subscribe.clone());
    stream.consume(1);

    for _ in 0..2 {
        let batch = stream.batch();
        stream.settle([retry(&batch)]);
    }

    assert_eq!(stream.await_notice("RECORD_PARKED").offset, Some(1));
    stream.assert_no_batch();
    sidecar.stop();
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(subscribe.clone());
    assert_eq!(stream.await_notice("RECORD_PARKED").offset, Some(1));
    stream.assert_no_batch();
    stream.finish().unwrap();
    assert_eq!(offsets(&sidecar.attach_and_retry_all(subscribe).consume_to(&topic, 3)), [1, 2]);
}
