//! The committed offset follows acks, and nothing else.

use crate::support::*;

#[test]
fn acked_records_are_committed_as_kafkas_own_tool_sees_it() {
    let topic = Topic::filled(3, 500);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe());

    let batches = stream.consume(1500);
    for partition in 0..3 {
        assert_eq!(offsets_of(partition, &batches), range(0..500));
    }
    topic.await_committed(&[500, 500, 500]);

    let table = broker().tool("consumer.group.ConsumerGroupCommand", &["--describe", "--group", &topic.group]);
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let mut partitions: Vec<_> =
        rows.filter(|row| row.get(1) == Some(&&*topic.name)).map(|row| row[2..6].join(" ")).collect();
    partitions.sort();
    // Partition, committed offset, end of the log, lag.
    assert_eq!(partitions, ["0 500 500 0", "1 500 500 0", "2 500 500 0"], "{table}");
}

#[test]
fn records_that_were_fetched_or_sent_are_not_committed() {
    let topic = Topic::filled(1, 100);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().batches_of(10));

    stream.consume(10);
    stream.hold(10);

    topic.await_committed(&[10]);
    throughout(QUIET, || assert_eq!(topic.committed(), [10]));
    stream.finish().unwrap();
    assert_eq!(topic.committed(), [10]);
}

#[test]
fn last_eight_acked_and_first_two_failed_keeps_the_commit_at_the_first() {
    let topic = Topic::filled(1, 10);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().batches_of(10));
    let batch = stream.batch();

    sidecar.client().settle_and_commit([ack(&batch).only(2..10), retry(&batch).only(0..2).delay_ms(0)]).unwrap();
    assert_eq!(topic.committed(), [0]);

    assert_eq!(offsets(&stream.consume(2)), [0, 1]);
    topic.await_committed(&[10]);
    stream.assert_no_batch();
}

#[test]
fn commit_stops_at_the_lowest_offset_that_is_not_acked() {
    let topic = Topic::filled(1, 6);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().batches_of(6));
    let (batch, client) = (stream.batch(), sidecar.client());

    for (acked, committed) in [(vec![5, 1], 0), (vec![0], 2), (vec![3], 2), (vec![2], 4), (vec![4], 6)] {
        client.settle_and_commit([ack(&batch).only(acked)]).unwrap();
        assert_eq!(topic.committed(), [committed]);
    }
}

#[test]
fn records_that_fail_from_the_first_start_are_not_skipped_by_a_restart() {
    let topic = Topic::filled(1, 3);
    // With `latest`, a restart that found no stored offset would pass over everything.
    let subscribe = topic.subscribe().holding(1).backoff_ms(10, 10).with(|s| s.set_start(Start::Latest));
    let mut sidecar = Sidecar::start();
    let mut stream = sidecar.attach(subscribe.clone());
    topic.await_committed(&[3]);
    topic.fill(5);

    for _ in 0..3 {
        let batch = stream.batch();
        assert_eq!(offsets([&batch])[0], 3);
        stream.settle([retry(&batch)]);
    }
    stream.finish().unwrap();
    sidecar.stop();

    let sidecar = Sidecar::start();
    assert_eq!(offsets(&sidecar.attach(subscribe).consume(5)), range(3..8));
}

#[test]
fn start_is_committed_before_the_first_record_goes_out() {
    let topic = Topic::filled(1, 5);
    let sidecar = Sidecar::with(&["--commit-interval", "1m"]);
    let mut stream = sidecar.attach(topic.subscribe());

    stream.batch();

    assert_eq!(topic.committed(), [0]);
}

#[test]
fn finishing_a_stream_commits_without_waiting_for_the_interval() {
    let topic = Topic::filled(2, 50);
    let sidecar = Sidecar::with(&["--commit-interval", "1m"]);
    let mut stream = sidecar.attach(topic.subscribe());

    stream.consume(100);
    stream.finish().unwrap();

    assert_eq!(topic.committed(), [50, 50]);
}

#[test]
fn sigkill_under_load_loses_nothing() {
    const COUNT: i64 = 5000;
    let topic = Topic::filled(3, COUNT as usize);
    // The group waits a session timeout for each member that was killed.
    let flags = ["-X", "session.timeout.ms=4000", "-X", "heartbeat.interval.ms=300"];
    let mut acked_up_to = [0; 3];
    let mut work = |stream: &mut Stream| {
        let batch = stream.batch();
        let next = &mut acked_up_to[batch.partition() as usize];
        for offset in offsets([&batch]) {
            assert!(offset <= *next, "offset {next} of partition {} was skipped", batch.partition());
            *next = (*next).max(offset + 1);
        }
        stream.ack(&batch);
        acked_up_to
    };

    for share in [1, 2] {
        let mut sidecar = Sidecar::with(&flags);
        let mut stream = sidecar.attach(topic.subscribe().batches_of(20));
        let mut acked = work(&mut stream);
        while acked.iter().sum::<i64>() < share * COUNT {
            acked = work(&mut stream);
        }
        sidecar.sigkill();
        let committed = topic.committed();
        assert!(committed.iter().zip(acked).all(|(&stored, acked)| stored <= acked), "{committed:?} > {acked:?}");
    }

    let sidecar = Sidecar::with(&flags);
    let mut stream = sidecar.attach(topic.subscribe());
    while work(&mut stream) != [COUNT; 3] {}
    topic.await_committed(&[COUNT; 3]);
}
