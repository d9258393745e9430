//! `Pull` and `Settle`, for callers without streams.

use crate::support::*;

#[test]
fn pull_and_settle_work_through_a_topic_and_wait_for_each_commit() {
    let topic = Topic::filled(1, 25);
    let sidecar = Sidecar::with(&["--commit-interval", "1m"]);

    let mut seen = Vec::new();
    while seen.len() < 25 {
        // A connection for each call, as a script has.
        let batches = sidecar.client().pull(topic.pull()).unwrap().batches;
        assert!((1..=10).contains(&records(&batches).len()), "{batches:?}");
        seen.extend(offsets(&batches));
        sidecar.client().settle_and_commit(batches.iter().map(ack).collect::<Vec<_>>()).unwrap();
        assert_eq!(topic.committed(), [seen.len() as i64]);
    }

    assert_eq!(seen, range(0..25));
}

#[test]
fn max_records_counts_across_partitions() {
    let topic = Topic::filled(4, 10);
    let sidecar = Sidecar::start();
    let client = sidecar.client();

    for _ in 0..4 {
        let batches = client.pull(PullRequest { max_records: 3, ..topic.pull() }).unwrap().batches;
        assert!((1..=3).contains(&records(&batches).len()), "{batches:?}");
    }
}

#[test]
fn pull_with_nothing_to_give_answers_empty_after_max_wait() {
    let topic = Topic::new(1);
    let sidecar = Sidecar::start();

    let asked = Instant::now();
    let response = sidecar.client().pull(PullRequest { max_wait: millis(500), ..topic.pull() }).unwrap();

    assert_eq!(response.batches, []);
    assert!(asked.elapsed() >= Duration::from_millis(500));
}

#[test]
fn waiting_pull_gets_a_record_that_arrives() {
    let topic = Topic::new(1);
    let sidecar = Sidecar::start();
    let (client, request) = (sidecar.client(), topic.pull());
    let waiting = std::thread::spawn(move || client.pull(request));

    topic.await_committed(&[0]);
    topic.write([Entry::of("fresh")]);

    assert_eq!(values(&waiting.join().unwrap().unwrap().batches), ["fresh"]);
}

#[test]
fn pulled_batch_comes_again_after_its_deadline() {
    let topic = Topic::filled(1, 1);
    let sidecar = Sidecar::start();
    let client = sidecar.client();

    let first = client.pull(PullRequest { ack_deadline: millis(300), ..topic.pull() }).unwrap().batches;
    let second = client.pull(topic.pull()).unwrap().batches;

    assert_eq!((offsets(&second), second[0].records[0].redeliveries), (vec![0], 1));
    assert_eq!(client.settle([ack(&first[0])]).unwrap(), [ack(&first[0])]);
}

#[test]
fn empty_pull_says_why() {
    let missing = Topic::planned(broker(), 1);
    let sidecar = Sidecar::start();
    let client = sidecar.client();

    let notice = eventually("a notice", || {
        let response = client.pull(PullRequest { max_wait: millis(300), ..missing.pull() }).unwrap();
        notice(&response.events, "TOPIC_NOT_FOUND").cloned()
    });

    assert_eq!(notice.topic, missing.name);
}
