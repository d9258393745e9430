//! Every partition gets its turn when a broker's quota or the memory budget is too small for all at once.

use std::collections::BTreeSet;

use crate::support::{raw::set_quota, *};

/// Each partition gets `count` records of `bytes` each, in batches that are small beside the quota.
fn topic_of(partitions: i32, count: usize, bytes: usize) -> Topic {
    let topic = Topic::new(partitions);
    let to_all = |_| (0..partitions).map(|partition| Entry::of(vec![b'x'; bytes]).partition(partition));
    topic.writer(&[("batch.size", "65536"), ("max.in.flight", "5")]).write((0..count).flat_map(to_all));
    topic
}

#[test]
fn quota_is_named_in_a_notice_and_newly_assigned_partitions_start_under_it() {
    const RECORDS: usize = 600;
    set_quota("under-quota", "consumer_byte_rate", 200_000.0);
    let topic = topic_of(8, RECORDS, 5000);
    let mut other = Sidecar::with(&["-X", "heartbeat.interval.ms=200"]);
    let mut idle = other.attach(topic.subscribe().holding(0));
    idle.await_owning(8);
    let sidecar = Sidecar::with(&["-X", "heartbeat.interval.ms=200", "-X", "client.id=under-quota"]);
    let mut stream = sidecar.attach(topic.subscribe());
    let first = stream.await_owning(4);
    let mut read = [0; 8];
    let mut consume_until = |stream: &mut Stream, what, holds: &dyn Fn(&Stream, &[usize]) -> bool| {
        eventually(what, || {
            while !holds(stream, &read) {
                let batch = stream.batch_within(Duration::from_millis(50))?;
                let next = &mut read[batch.partition() as usize];
                assert_eq!(offsets([&batch]), range(*next as i64..(*next + batch.records.len()) as i64));
                *next += batch.records.len();
                stream.ack(&batch);
            }
            Some(())
        });
    };
    consume_until(&mut stream, "a notice of the quota", &|stream, _| stream.has_notice("THROTTLED"));

    idle.finish().unwrap();
    other.stop();

    consume_until(&mut stream, "records of every partition", &|_, read| !read.contains(&0));
    let waited = first.iter().all(|&partition| read[partition as usize] == RECORDS);
    assert!(!waited, "the new partitions started only when the others had ended");
    assert!(!stream.has_notice("BROKERS_UNREACHABLE"));
}

const LARGE_RECORD_BYTES: usize = 900_000;

/// It holds four of the large records.
const SMALL_BUDGET: &[&str] = &["--memory-budget", "4MiB"];

#[test]
fn slow_client_gets_large_records_of_more_partitions_than_the_budget_holds() {
    const PARTITIONS: usize = 10;
    const RECORDS: usize = 6;
    let topic = topic_of(PARTITIONS as i32, RECORDS, LARGE_RECORD_BYTES);
    let sidecar = Sidecar::with(SMALL_BUDGET);
    let mut stream = sidecar.attach(topic.subscribe().holding(1));

    let mut served = Vec::new();
    while served.iter().collect::<BTreeSet<_>>().len() < PARTITIONS {
        assert!(served.len() < PARTITIONS * RECORDS / 2, "half of all records came from only these: {served:?}");
        let batch = stream.batch();
        // The client is slower than the broker, so the budget is always full.
        assert_eq!(stream.batch_within(Duration::from_millis(100)), None);
        stream.ack(&batch);
        served.push(batch.partition());
    }

    stream.consume(PARTITIONS * RECORDS - served.len());
    topic.await_committed(&[RECORDS as i64; PARTITIONS]);
}

#[test]
fn subscription_flows_while_the_stopped_client_of_another_has_large_records_waiting() {
    let (stuck, large, small) =
        (topic_of(10, 2, LARGE_RECORD_BYTES), topic_of(2, 4, LARGE_RECORD_BYTES), Topic::filled(2, 1000));
    let sidecar = Sidecar::with(SMALL_BUDGET);
    let mut stopped = sidecar.attach(stuck.subscribe().holding(1));
    let held = stopped.batch();
    // Meanwhile the sidecar reads ahead as far as it will.
    stopped.assert_no_batch();

    for (topic, count) in [(&small, 1000), (&large, 4)] {
        let batches = sidecar.attach(topic.subscribe()).consume(2 * count);
        assert_eq!([0, 1].map(|partition| offsets_of(partition, &batches)), [(); 2].map(|()| range(0..count as i64)));
    }

    stopped.ack(&held);
    stopped.consume(19);
    stuck.await_committed(&[2; 10]);
}
