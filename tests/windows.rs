//! How much a stream is given, and how much the sidecar keeps.

use crate::support::*;

#[test]
fn one_batch_per_partition_is_out_unless_the_window_says_more() {
    let topic = Topic::filled(2, 20);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().batches_of(2));

    let first = stream.hold(4);
    stream.assert_no_batch();
    stream.set_window(Window { max_batches_per_partition: Some(3), ..Window::default() });
    let more = stream.hold(8);
    stream.assert_no_batch();

    for partition in 0..2 {
        assert_eq!(offsets_of(partition, &first), [0, 1]);
        assert_eq!(offsets_of(partition, &more), [2, 3, 4, 5]);
    }
    assert!(more.iter().all(|batch| batch.records.len() == 2), "the update changed the batch size");
}

#[test]
fn max_records_bounds_what_is_held_across_partitions() {
    let topic = Topic::filled(3, 20);
    let sidecar = Sidecar::start();
    let subscribe = topic.subscribe().batches_of(1).batches_per_partition(100);
    let mut stream = sidecar.attach(subscribe.with_window(|window| window.max_records = Some(7)));

    let held = stream.hold(7);
    stream.assert_no_batch();
    stream.ack(&held[0]);

    stream.hold(1);
    stream.assert_no_batch();
}

#[test]
fn max_records_of_zero_stops_batches_until_it_is_raised() {
    let topic = Topic::filled(1, 5);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().with_window(|window| window.max_records = Some(0)));

    topic.await_committed(&[0]);
    stream.assert_no_batch();
    stream.set_window(Window { max_records: Some(10), ..Window::default() });

    assert_eq!(offsets(&stream.consume(5)), range(0..5));
}

#[test]
fn max_bytes_bounds_what_is_held_but_lets_one_larger_record_through() {
    let topic = Topic::new(1);
    topic.write([10_000, 10_000, 10_000, 50_000, 10].map(|size| Entry::of(vec![b'x'; size])));
    let sidecar = Sidecar::start();
    let subscribe = topic.subscribe().batches_of(10).batches_per_partition(10);
    let mut stream = sidecar.attach(subscribe.with_window(|window| window.max_bytes = Some(25_000)));

    for expected in [&[0, 1][..], &[2], &[3], &[4]] {
        let held = stream.hold(expected.len());
        assert_eq!(offsets(&held), expected);
        stream.assert_no_batch();
        stream.settle(held.iter().map(ack).collect::<Vec<_>>());
    }
}

#[test]
fn no_response_exceeds_max_message_bytes_even_with_text() {
    const LIMIT: u32 = 16 << 10;
    let topic = Topic::new(4);
    // As text, each of these bytes becomes three.
    topic.write((0..400).map(|index| Entry::of(vec![0xff; 500 + index]).partition(index as i32 % 4)));
    let sidecar = Sidecar::start();
    let client = sidecar.client().receiving_up_to(LIMIT);

    let subscribe = topic.subscribe().batches_of(100).with_window(|window| window.max_message_bytes = Some(LIMIT));
    let consumed = client.attach(Subscribe { text: true, ..subscribe }).unwrap().consume(400);
    let position = Some(tail_request::Position::Beginning(true));
    let tailed = client.tail(TailRequest { text: true, max_message_bytes: LIMIT, position, ..topic.tail() }).unwrap();
    let subscription = topic.subscribe().with(|s| s.group += "-pull").subscription;
    let pull = PullRequest { text: true, max_message_bytes: LIMIT, max_records: 400, subscription, ..topic.pull() };

    assert_eq!(offsets_of(3, &consumed), range(0..100));
    assert_eq!(records(&tailed.batches).len(), 400);
    assert!(!client.pull(pull).unwrap().batches.is_empty());
}

#[test]
fn batches_start_small_and_grow_for_a_quick_client() {
    let topic = Topic::filled(1, 20_000);
    let sidecar = Sidecar::start();

    let batches = sidecar.attach(topic.subscribe()).consume(20_000);

    let sizes: Vec<_> = batches.iter().map(|batch| batch.records.len()).collect();
    assert!(sizes[0] <= 10 && sizes.iter().any(|&size| size >= 200), "{sizes:?}");
}

#[test]
fn batches_stay_small_for_a_client_that_would_miss_the_drain_timeout() {
    let topic = Topic::filled(1, 1000);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().with(|s| s.drain_timeout = millis(400)));

    let mut sizes = Vec::new();
    for _ in 0..5 {
        let batch = stream.batch();
        // The work: more than half the drain timeout.
        std::thread::sleep(Duration::from_millis(300));
        stream.ack(&batch);
        sizes.push(batch.records.len());
    }

    assert!(sizes.iter().all(|&size| size <= sizes[0]), "{sizes:?}");
}

#[test]
fn memory_stays_within_the_budget_with_a_large_backlog_and_a_client_that_does_not_read() {
    const MIB: u64 = 1 << 20;
    const BUDGET: u64 = 16 * MIB;
    // librdkafka's prefetch for four partitions, its threads, and the code that a first subscription pages in.
    const ALLOWANCE: u64 = 80 * MIB;
    const RECORDS: i32 = 16_384;
    let topic = Topic::new(4);
    // 1 GiB in all.
    topic.write((0..RECORDS).map(|index| Entry::of(vec![b'x'; 64 << 10]).partition(index % 4)));
    let sidecar = Sidecar::with(&["--memory-budget", "16MiB"]);
    let idle = sidecar.process.resident_bytes();
    let buffered = || sidecar.metric("outrigger_buffered_bytes", &[]).unwrap() as u64;
    let assert_bounded = || {
        assert!(buffered() <= BUDGET, "{} bytes are buffered", buffered());
        let grown = sidecar.process.resident_bytes().saturating_sub(idle);
        assert!(grown <= BUDGET + ALLOWANCE, "the process grew by {} MiB", grown / MIB);
    };

    let subscribe = topic.subscribe().batches_of(100_000).batches_per_partition(100_000);
    let mut stream =
        sidecar.attach(subscribe.with_window(|w| (w.max_records, w.max_bytes) = (Some(1_000_000), Some(1 << 40))));
    eventually("the buffers to fill", || (buffered() >= BUDGET / 8).then_some(()));
    throughout(Duration::from_secs(3), assert_bounded);

    let mut received = 0;
    while received < RECORDS as usize {
        let batch = stream.batch();
        stream.ack(&batch);
        if received / 1024 != (received + batch.records.len()) / 1024 {
            assert_bounded();
        }
        received += batch.records.len();
    }
    topic.await_committed(&[i64::from(RECORDS / 4); 4]);
    sidecar.await_metric("outrigger_buffered_bytes", &[], 0.0);
}

#[test]
fn partition_that_is_never_acked_does_not_starve_the_others() {
    let topic = Topic::new(2);
    topic.write((0..2000).map(|_| Entry::of(vec![b'x'; 16 << 10])));
    let sidecar = Sidecar::with(&["--memory-budget", "8MiB"]);
    let mut stream = sidecar.attach(topic.subscribe());
    stream.batch();
    stream.assert_no_batch();

    topic.write((0..1000).map(|_| Entry::of(vec![b'y'; 16 << 10]).partition(1)));

    assert_eq!(offsets_of(1, &stream.consume(1000)), range(0..1000));
    topic.await_committed(&[0, 1000]);
}

#[test]
fn highly_compressed_backlog_that_nobody_acks_does_not_stay_unpacked() {
    const PARTITIONS: i32 = 12;
    const RECORDS: i32 = 720_000;
    let topic = Topic::new(PARTITIONS);
    let values = (0..RECORDS).map(|index| Entry::of(vec![b'x'; 100]).partition(index / (RECORDS / PARTITIONS)));
    topic
        .writer(&[("compression.type", "zstd"), ("linger.ms", "100"), ("queue.buffering.max.messages", "0")])
        .write(values);
    let sidecar = Sidecar::with(&["--memory-budget", "8MiB"]);
    let idle = sidecar.process.resident_bytes();
    let mut stream = sidecar.attach(topic.subscribe());
    let held = stream.hold(PARTITIONS as usize);

    // Unpacked in librdkafka's queues, it would be 350 MB. 64 MiB of that may stay, on pages that are partly free.
    let is_small = || sidecar.process.resident_bytes().saturating_sub(idle) < 160 << 20;
    eventually("the queues to be given up", || is_small().then_some(()));
    throughout(Duration::from_secs(1), || assert!(is_small()));
    held.iter().for_each(|batch| stream.ack(batch));
    let mut rest = Vec::new();
    while rest.iter().map(|batch: &Batch| batch.records.len()).sum::<usize>() < 120_000 {
        rest.push(stream.batch());
        stream.ack(rest.last().unwrap());
    }
    for partition in 0..PARTITIONS {
        let offsets = offsets_of(partition, &rest);
        assert_eq!(offsets, range(1..1 + offsets.len() as i64));
    }
}
