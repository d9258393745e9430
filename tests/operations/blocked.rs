//! A blocked key costs only that key, whatever waits behind it and whatever restarts.

use serde_json::json;

use super::{assert_includes, assert_mentions, monitor::Monitor, now_ms, operator::Operator, quickly};
use crate::support::{browser::Browser, *};

const SMALL_BUDGET: &[&str] = &["--memory-budget", "1MiB"];
const HOUR_MS: i64 = 3_600_000;

/// Every fourth of `count` records has the key `hot`, and the others have keys of their own.
fn with_hot_key(topic: Topic, count: i64) -> Topic {
    let key = |offset: i64| if offset % 4 == 0 { "hot".into() } else { offset.to_string() };
    topic.write((0..count).map(|offset| Entry::of(vec![b'x'; 8 << 10]).key(key(offset)).at(now_ms() - 1000)));
    topic
}

fn hot(offsets: std::ops::Range<i64>) -> Vec<i64> {
    offsets.filter(|offset| offset % 4 == 0).collect()
}

/// Receives `count` records. It settles those that are `bad` with `failure`, and acks the others.
fn work(stream: &mut Stream, count: usize, bad: impl Fn(i64) -> bool, failure: fn(&Batch) -> Settlement) {
    let mut received = 0;
    while received < count {
        let batch = stream.batch();
        received += batch.records.len();
        stream.settle([each_where([&batch], failure, &bad), each_where([&batch], ack, |it| !bad(it))].concat());
    }
}

fn parked(batch: &Batch) -> Settlement {
    reject(batch).because("no such customer")
}

/// Parks the hot key of 1,200 records, and has all others done.
fn park_hot_key(sidecar: &Sidecar, topic: &Topic) -> Stream {
    let mut stream = sidecar.attach(topic.subscribe().by_key());
    work(&mut stream, 901, |offset| offset == 0, parked);
    stream
}

#[test]
fn parked_key_with_many_times_the_budget_behind_it_holds_up_no_other_and_catches_up_in_order() {
    let topic = with_hot_key(Topic::new(1), 1200);
    let (sidecar, monitor) = (Sidecar::with(&quickly(SMALL_BUDGET)), Monitor::of(&topic, &[]));
    let operator = Operator::of(&topic.group, &[&sidecar]);

    let mut stream = park_hot_key(&sidecar, &topic);

    let record = json!({"key": "hot", "attempts": 1, "last_reason": "no such customer", "waiting_behind": 299});
    operator.await_partition(json!({"backlog": 300, "blocked": 300, "shelved": 299, "blocked_records": [record]}));
    assert_mentions(&operator.run("status"), &["299 records wait behind it", "SHELVED"]);
    operator.await_lag(json!({"lag": 1200, "backlog": 300, "blocked": 300}));
    for (name, value) in [("blocked_keys", 1.0), ("blocked_records", 300.0), ("shelved_records", 299.0)] {
        sidecar.await_metric(&format!("outrigger_{name}"), &[], value);
    }
    monitor.await_metric("outrigger_monitor_blocked_records", &[("consumer_group", &topic.group)], 300.0);
    let mut browser = Browser::start();
    browser.open(&format!("http://{}/", sidecar.http_address));
    browser.await_text("BLOCKED KEYS: 1");
    assert_mentions(&browser.text(), &["hot", "299", "no such customer", "--all"]);
    assert!(!stream.has_notice("BUDGET_FULL"), "{stream:?}");
    assert_mentions(&operator.fail("skip --partition 0 --offset 400", 1), &["shelved"]);

    operator.run("retry --key hot");

    assert_eq!(offsets(&stream.consume_to(&topic, 1200)), hot(0..1200));
    sidecar.await_metric("outrigger_buffered_bytes", &[], 0.0);
}

#[test]
fn slow_key_holds_up_no_other() {
    let topic = with_hot_key(Topic::new(1), 1200);
    let sidecar = Sidecar::with(SMALL_BUDGET);
    let mut stream = sidecar.attach(topic.subscribe().by_key().holding(10));
    let first = stream.batch();
    stream.settle(each_where([&first], ack, |offset| offset > 0));

    let others = stream.consume(901 - first.records.len());

    assert!(offsets(&others).iter().all(|offset| offset % 4 > 0));
    stream.settle(each_where([&first], ack, |offset| offset == 0));
    assert_eq!(offsets(&stream.consume_to(&topic, 1200)), hot(1..1200));
}

#[test]
fn parking_and_the_shelf_last_through_a_crash_in_the_middle_of_catching_up() {
    let topic = with_hot_key(Topic::new(1), 1200);
    let flags = [SMALL_BUDGET, &["--instance-id", "only"]].concat();
    let mut sidecar = Sidecar::with(&flags);
    park_hot_key(&sidecar, &topic).finish().unwrap();
    sidecar.sigkill();
    topic.write([Entry::of("new").key("hot"), Entry::of("new").key("other")]);

    let mut sidecar = Sidecar::with(&flags);
    let (mut stream, operator) = (sidecar.attach(topic.subscribe().by_key()), Operator::of(&topic.group, &[&sidecar]));

    assert_eq!(offsets(&stream.consume(1)), [1201]);
    let record = json!({"state": "RECORD_STATE_PARKED", "attempts": 1, "waiting_behind": 300});
    operator.await_partition(json!({"backlog": 301, "parked": 1, "blocked_records": [record]}));
    operator.run("skip --key hot");
    assert_eq!(offsets(&stream.consume(100)), hot(4..404));
    stream.finish().unwrap();
    sidecar.sigkill();

    // This one has no lanes of its own to keep them in.
    let rest = Sidecar::with(&flags).attach(topic.subscribe()).consume_to(&topic, 1202);
    assert_eq!(offsets(&rest), hot(404..1201));
}

#[test]
fn lane_whose_first_record_is_compacted_away_while_no_sidecar_runs_loses_and_repeats_nothing() {
    let config = [("cleanup.policy", "compact"), ("segment.ms", "60000"), ("min.cleanable.dirty.ratio", "0.01")];
    let topic = with_hot_key(Topic::planned(broker(), 1).create(broker(), &config), 1200);
    let mut sidecar = Sidecar::with(SMALL_BUDGET);
    park_hot_key(&sidecar, &topic).finish().unwrap();
    sidecar.stop();
    // A later timestamp rolls the segment, and only closed segments are compacted.
    topic.write([Entry::of("v").key("last").at(now_ms() + 120_000)]);
    eventually_eq("the records that compaction leaves", 902, || topic.read(0).len());

    let rest = Sidecar::with(SMALL_BUDGET).attach(topic.subscribe().by_key()).consume_to(&topic, 1201);

    assert_eq!(sorted_offsets(&rest), [1196, 1200]);
}

#[test]
fn retention_that_takes_part_of_a_shelf_is_counted_and_the_rest_comes() {
    let topic = with_hot_key(Topic::new(1), 1200);
    let sidecar = Sidecar::with(SMALL_BUDGET);
    let (mut stream, operator) = (park_hot_key(&sidecar, &topic), Operator::of(&topic.group, &[&sidecar]));
    operator.await_partition(json!({"backlog": 300}));
    topic.delete_records_below(800);

    operator.run("skip --all");

    assert_eq!(offsets(&stream.consume_to(&topic, 1200)), hot(800..1200));
    assert_mentions(&stream.await_notice("OFFSET_RESET").message, &["passing over 800 offsets", "at most 299"]);
}

#[test]
fn thousand_keys_that_fail_among_many_cost_no_repeat_at_a_restart() {
    const KEYS: i64 = 10_000;
    let topic = Topic::keyed((0..3 * KEYS).map(|offset| (offset % KEYS).to_string()));
    let mut sidecar = Sidecar::start();
    let wanted = || topic.subscribe().by_key().endless_backoff();
    let mut stream = sidecar.attach(wanted());
    work(&mut stream, 28_000, |offset| offset % 10 == 0, retry);
    stream.finish().unwrap();
    sidecar.stop();

    let sidecar = Sidecar::start();
    let (mut stream, operator) = (sidecar.attach(wanted()), Operator::of(&topic.group, &[&sidecar]));
    topic.write([Entry::of("v").key("last")]);
    let mut came = Vec::new();
    while !came.contains(&(3 * KEYS)) {
        let batch = stream.batch();
        stream.ack(&batch);
        came.extend(offsets([&batch]));
    }
    operator.run("retry --all");
    came.extend(offsets(&stream.consume_to(&topic, 3 * KEYS + 1)));

    came.sort_unstable();
    assert_eq!(came, (0..=3 * KEYS).step_by(10).collect::<Vec<_>>());
}

#[test]
fn record_that_is_to_wait_days_waits_with_its_attempts_after_a_crash_and_a_restart() {
    let topic = Topic::keyed(["a"]);
    let delays = [0, 0, 72 * HOUR_MS].map(|delay| millis(delay).unwrap());
    let wanted = || topic.subscribe().by_key().with(|it| it.retry.get_or_insert_default().delays = delays.into());
    let flags = ["--instance-id", "only", "--commit-interval", "10m"];
    let mut sidecar = Sidecar::with(&flags);
    let mut stream = sidecar.attach(wanted());
    work(&mut stream, 3, |_| true, retry);
    // Only a checkpoint with a wait in it is this long.
    eventually("the last failure to be committed", || (topic.commit().1.len() > 34).then_some(()));
    sidecar.sigkill();

    for _ in 0..2 {
        let mut sidecar = Sidecar::with(&flags);
        let mut stream = sidecar.attach(wanted());
        let status = Operator::of(&topic.group, &[&sidecar])
            .await_partition(json!({"blocking": {"state": "RECORD_STATE_RETRYING", "attempts": 3}}));
        let left = sidecar.metric("outrigger_next_try_seconds", &[]).unwrap();
        assert!((259_000.0..=259_201.0).contains(&left), "{status}");
        stream.assert_no_batch();
        sidecar.stop();
    }
}

#[test]
fn retry_and_skip_free_all_blocked_keys_in_one_call() {
    let topic = Topic::keyed((0..600).map(|offset| (offset % 300).to_string()));
    let sidecar = Sidecar::start();
    let (mut stream, operator) = (sidecar.attach(topic.subscribe().by_key()), Operator::of(&topic.group, &[&sidecar]));
    work(&mut stream, 300, |_| true, parked);
    operator.await_partition(json!({"blocked_keys": 300, "blocked": 600}));
    assert_mentions(&operator.run("status"), &["and 200 more keys"]);
    assert_mentions(&operator.fail("retry --key nobody", 1), &["no record of that key"]);
    operator.fail("retry --key 7 --all", 2);

    assert_includes(&operator.answer("retry --all"), json!({"count": 300}));
    work(&mut stream, 300, |_| true, parked);
    operator.await_partition(json!({"parked": 300, "blocking": {"attempts": 2}}));
    assert_mentions(&operator.run("skip --all --dry-run"), &["would skip 300 records"]);
    stream.assert_no_batch();
    assert_includes(&operator.answer("skip --all"), json!({"count": 300}));

    assert_eq!(topic.committed(), [300]);
    assert_eq!(sorted_offsets(&stream.consume_to(&topic, 600)), range(300..600));
}

#[test]
fn blocked_record_that_has_used_up_half_of_its_retention_is_warned_of() {
    let topic = Topic::planned(broker(), 1).create(broker(), &[("retention.ms", "36000000")]);
    topic.write([("old", 6), ("young", 4)].map(|(key, hours)| Entry::of("v").key(key).at(now_ms() - hours * HOUR_MS)));
    let sidecar = Sidecar::start();
    let (mut stream, operator) = (sidecar.attach(topic.subscribe().by_key()), Operator::of(&topic.group, &[&sidecar]));
    work(&mut stream, 2, |_| true, parked);

    assert_mentions(&stream.await_notice("RETENTION_NEAR").message, &["offset 0", "6h old, of the 10h"]);
    let hours_left = || sidecar.metric("outrigger_retention_left_seconds", &[]).map(|left| (left / 3600.0).round());
    assert_eq!(hours_left(), Some(4.0));

    operator.run("skip --key old");
    eventually_eq("the hours left", Some(6.0), hours_left);
    assert_eq!(sidecar.metric("outrigger_condition", &[("code", "RETENTION_NEAR")]), None);
}
