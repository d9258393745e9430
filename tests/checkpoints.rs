//! Acks out of order are stored with the commit, so that the next owner gets exactly the records that are not done.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::support::{mock::Mock, *};

/// Holds `count` records of a new sidecar, acks those that are `picked`, and stops it.
fn ack_and_stop(topic: &Topic, count: usize, picked: impl Fn(i64) -> bool) {
    let mut sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().unordered().holding(count as u32));
    let held = stream.hold(count);
    stream.settle(each_where(&held, ack, picked));
    stream.finish().unwrap();
    sidecar.stop();
}

/// The offsets that `sidecar` delivers before it has committed `end`.
fn remainder(sidecar: &Sidecar, topic: &Topic, end: i64) -> Vec<i64> {
    let mut stream = sidecar.attach(topic.subscribe().by_key());
    let batches = stream.consume_to(topic, end);
    stream.finish().unwrap();
    sorted_offsets(&batches)
}

fn below(end: i64, picked: impl Fn(i64) -> bool) -> Vec<i64> {
    (0..end).filter(|&offset| picked(offset)).collect()
}

#[test]
fn sigterm_stores_the_acks_that_come_while_it_drains() {
    let topic = Topic::filled(1, 100);
    let mut sidecar = Sidecar::with(&["--commit-interval", "1m", "--shutdown-timeout", "3m"]);
    let mut stream = sidecar.attach(topic.subscribe().by_key().with(|s| s.drain_timeout = millis(180_000)));
    let held = stream.hold(100);

    sidecar.sigterm();
    stream.await_revoking();
    stream.settle(each_where(&held, ack, |offset| offset % 7 != 3));
    stream.settle(each_where(&held, release, |offset| offset % 7 == 3));
    sidecar.await_clean_exit();

    assert_eq!(topic.committed(), [3]);
    assert_eq!(remainder(&Sidecar::start(), &topic, 100), below(100, |offset| offset % 7 == 3));
}

#[test]
fn sigkill_repeats_only_what_the_last_commit_did_not_cover() {
    let topic = Topic::filled(1, 100);
    // As a static member, the second sidecar need not wait for the session of the first to end.
    let flags = ["--commit-interval", "1m", "--instance-id", "only"];
    let mut sidecar = Sidecar::with(&flags);
    let mut stream = sidecar.attach(topic.subscribe().by_key());
    let (held, client) = (stream.hold(100), sidecar.client());
    client.settle_and_commit(each_where(&held, ack, |offset| offset % 3 == 1)).unwrap();
    client.settle(each_where(&held, ack, |offset| offset % 3 == 2)).unwrap();

    sidecar.sigkill();

    let done = topic.done();
    // The commit that proves membership every 10 s may have taken the later acks along.
    assert!(done == below(100, |offset| offset % 3 == 1) || done == below(100, |offset| offset % 3 != 0), "{done:?}");
    let sidecar = Sidecar::with(&flags[2..]);
    assert_eq!(remainder(&sidecar, &topic, 100), below(100, |offset| !done.contains(&offset)));
}

#[test]
fn compacted_topic_repeats_exactly_the_records_that_were_not_done() {
    let config = [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0.01")];
    let topic = Topic::planned(broker(), 1).create(broker(), &config);
    let key = |offset: i64| if offset % 3 == 0 { offset.to_string() } else { "overwritten".into() };
    topic.write((0..30).map(|offset| Entry::of("v").key(key(offset)).at(1_000_000)));
    // A later timestamp rolls the segment, and only closed segments are compacted.
    topic.write([Entry::of("v").key("last").at(2_000_000)]);
    let kept = below(31, |offset| offset % 3 == 0 || offset == 29);
    eventually_eq("the compacted log", kept.clone(), || topic.read(0).iter().map(|record| record.offset).collect());
    let not_done = [3, 12, 15, 29];

    ack_and_stop(&topic, kept.len(), |offset| !not_done.contains(&offset));

    assert_eq!(remainder(&Sidecar::start(), &topic, 31), not_done);
}

#[test]
fn checkpoint_is_carried_through_an_owner_that_never_reaches_it() {
    let topic = Topic::new(1);
    topic.write(vec![Entry::of(vec![b'x'; 16 << 10]); 300]);
    let acked = |offset| matches!(offset, 200..250 | 260..300);
    ack_and_stop(&topic, 300, acked);

    // The 3 MiB before the first done record are more than this owner can take in.
    let mut sidecar = Sidecar::with(&["--memory-budget", "1MiB"]);
    let mut stream = sidecar.attach(topic.subscribe().by_key().holding(3));
    let held = stream.hold(3);
    stream.settle(each_where(&held, ack, |offset| offset != 1));
    stream.finish().unwrap();
    sidecar.stop();

    assert_eq!(topic.committed(), [1]);
    let expected = below(300, |offset| !acked(offset) && offset != 0 && offset != 2);
    assert_eq!(remainder(&Sidecar::start(), &topic, 300), expected);
}

#[test]
fn metadata_that_is_foreign_damaged_or_misplaced_is_ignored() {
    let topic = Topic::filled(1, 10);
    ack_and_stop(&topic, 10, |offset| matches!(offset, 0..2 | 5..8));
    let ours = topic.commit().1.into_bytes();
    let mut damaged = ours.clone();
    // This character lies within the runs.
    damaged[10] = if damaged[10] == b'A' { b'B' } else { b'A' };
    let sidecar = Sidecar::with(&["--linger", "0s"]);

    for (what, offset, metadata) in [
        ("empty", 2, &b""[..]),
        ("another tool's", 2, br#"{"host": "worker-3"}"#),
        ("not UTF-8", 2, b"or2:\xff\xfe\0\x80"),
        ("only a prefix", 2, b"or2:"),
        ("cut short", 2, &ours[..ours.len() - 3]),
        ("damaged", 2, &damaged),
        ("for another offset", 1, &ours),
    ] {
        raw::commit(&topic, offset, metadata);
        assert_eq!(remainder(&sidecar, &topic, 10), range(offset..10), "with metadata that is {what}");
    }

    raw::commit(&topic, 2, &ours);
    assert_eq!(remainder(&sidecar, &topic, 10), [2, 3, 4, 8, 9], "with the checkpoint put back as it was");
}

#[test]
fn or1_checkpoint_is_read_whole() {
    let topic = Topic::filled(1, 3100);
    let cluster: BaseConsumer = topic.config.create().unwrap();
    let place = format!("{}/{}/0/0/", cluster.client().fetch_cluster_id(PATIENCE).unwrap(), topic.name);
    // No topic mark, no leader epoch, and as many runs as fit: one offset to pass, and one that is done.
    let body = [vec![0; 5], vec![1; 2 * 1530]].concat();
    let checksum = crc32fast::hash(&[place.as_bytes(), &body].concat()).to_be_bytes();
    raw::commit(&topic, 0, format!("or1:{}", STANDARD_NO_PAD.encode([&body[..], &checksum].concat())).as_bytes());

    // An owner that does nothing must hand all of it on.
    let mut sidecar = Sidecar::start();
    let mut idle = sidecar.attach(topic.subscribe().unordered().holding(1));
    idle.batch();
    idle.finish().unwrap();
    sidecar.stop();

    assert_eq!(remainder(&Sidecar::start(), &topic, 3100), below(3100, |offset| offset % 2 == 0 || offset >= 3060));
}

/// Apache Kafka replaces such bytes when it stores them. Other brokers hand them back.
#[test]
fn metadata_that_comes_back_as_other_than_utf_8_is_ignored() {
    let mock = Mock::filled(5);
    raw::commit(&mock.topic, 2, b"or1:\xff\xfe\x80");

    assert_eq!(remainder(&mock.sidecar(), &mock.topic, 5), [2, 3, 4]);
}

/// With every even offset not done and more odd ones acked than the checkpoint holds, it must hold the lowest.
fn assert_lowest_acks_survive(sidecar: &Sidecar, topic: &Topic, end: i64, at_least: i64) {
    let (start, highest) = (topic.committed()[0], *topic.done().last().unwrap());
    assert!((at_least * 2..end - 2).contains(&highest), "the checkpoint reaches {highest}");
    let expected = below(end, |offset| offset >= start && (offset % 2 == 0 || offset > highest));
    assert_eq!(remainder(sidecar, topic, end), expected);
}

#[test]
fn failures_too_scattered_for_the_checkpoint_stop_no_commit_and_lose_nothing() {
    const END: i64 = 8000;
    const BUDGET: u64 = 4 << 20;
    let topic = Topic::new(1);
    // The records that succeed are four times the budget, so their memory must come free from between the others.
    topic.write((0..END).map(|offset| Entry::of(vec![b'x'; if offset % 2 == 0 { 1 } else { 4 << 10 }])));
    let mut sidecar = Sidecar::with(&["--memory-budget", "4MiB"]);
    let mut stream = sidecar.attach(topic.subscribe().by_key().endless_backoff());

    let (mut first, mut received, mut peak) = (Vec::new(), 0, 0);
    while received < END as usize {
        let batch = stream.batch();
        received += batch.records.len();
        first.extend(each_where([&batch], ack, |offset| offset == 0));
        stream.settle(each_where([&batch], retry, |offset| offset % 2 == 0 && offset > 0));
        stream.settle(each_where([&batch], ack, |offset| offset % 2 == 1));
        peak = peak.max(sidecar.metric("outrigger_buffered_bytes", &[]).unwrap() as u64);
    }
    stream.settle(first);

    topic.await_committed(&[2]);
    stream.await_notice("CHECKPOINT_FULL");
    assert_refused(stream.finish(), Code::Aborted, "checkpoint");
    sidecar.stop();
    let sidecar = Sidecar::start();
    let _idle = sidecar.attach_and_retry_all(topic.subscribe().by_key().holding(0));
    assert_lowest_acks_survive(&sidecar, &topic, END, 2500);
    assert!(peak <= BUDGET, "{peak} bytes were buffered");
}

#[test]
fn broker_with_a_low_limit_on_metadata_gets_a_shorter_checkpoint() {
    let properties = &["offset.metadata.max.bytes=100"];
    let kafka = Kafka::start(&kafka::Options { jvm_flags: kafka::QUICK_JVM, properties, ..Default::default() });
    let topic = Topic::planned(&kafka, 1).create(&kafka, &[]);
    topic.fill(1000);
    let mut sidecar = Sidecar::on(&kafka.address(), &[]);
    let mut stream = sidecar.attach(topic.subscribe().by_key());
    let held = stream.hold(1000);

    stream.settle(each_where(&held, ack, |offset| offset % 2 == 1 || offset == 0));

    assert_refused(stream.finish(), Code::Aborted, "checkpoint");
    sidecar.stop();
    assert_eq!(topic.committed(), [2]);
    assert_lowest_acks_survive(&Sidecar::on(&kafka.address(), &[]), &topic, 1000, 10);
}

#[test]
fn offset_and_checkpoint_agree_while_acks_race_with_commits() {
    let topic = Topic::filled(1, 300);
    let sidecar = Sidecar::with(&["--commit-interval", "1ms"]);
    let mut stream = sidecar.attach(topic.subscribe().by_key());
    let held = stream.hold(300);
    // Shuffled only locally, so that the offset moves as often as the checkpoint.
    let (mut order, mut rng) = (range(0..300), fastrand::Rng::with_seed(7));
    order.chunks_mut(10).for_each(|chunk| rng.shuffle(chunk));

    let mut covered = 0;
    for (index, &next) in order.iter().enumerate() {
        stream.settle(each_where(&held, ack, |offset| offset == next));
        let done = topic.done();
        assert!((covered..=index + 1).contains(&done.len()), "{} acks were stored as {done:?}", index + 1);
        covered = done.len();
        assert_eq!(done, below(300, |offset| order[..covered].contains(&offset)), "a state that never was");
    }

    topic.await_committed(&[300]);
    throughout(QUIET, || assert_eq!(topic.done(), range(0..300)));
}
