//! A malformed request gets a status that names the field, and disturbs nobody else.

use crate::support::{consume_request::Request, tail_request::Position, *};

const OVER_A_DAY_MS: i64 = 25 * 3_600_000;

#[test]
fn malformed_subscribe_names_its_field() {
    let topic = Topic::new(1);
    let sidecar = Sidecar::start();
    let mut bystander = sidecar.attach(topic.subscribe());
    let client = sidecar.client();
    let good = || topic.subscribe();

    for (field, subscribe) in [
        ("subscription", Subscribe::default()),
        ("group", good().with(|s| s.group.clear())),
        ("group", good().with(|s| s.group = "g".repeat(256))),
        ("group", good().with(|s| s.group = "nul\0inside".into())),
        ("topics", good().with(|s| s.topics.clear())),
        ("topics", good().with(|s| s.topics = vec![String::new()])),
        ("topics", good().with(|s| s.topics = vec!["nul\0inside".into()])),
        // librdkafka would take this for a pattern.
        ("topics", good().with(|s| s.topics = vec!["^.*".into()])),
        ("topics", good().with(|s| s.topics = (0..1001).map(|index| format!("t{index}")).collect())),
        ("start", good().with(|s| s.start = 99)),
        ("ordering", good().with(|s| s.ordering = 99)),
        ("key_format", good().with(|s| s.key_format = 99)),
        ("value_format", good().with(|s| s.value_format = -1)),
        ("initial_backoff", good().backoff_ms(-1, 1000)),
        ("max_backoff", good().backoff_ms(1, 30 * OVER_A_DAY_MS)),
        (
            "delays[1]",
            good().with(|s| s.retry.get_or_insert_default().delays = [1, -1].map(|ms| millis(ms).unwrap()).into()),
        ),
        ("delays", good().with(|s| s.retry.get_or_insert_default().delays = vec![Default::default(); 101])),
        ("drain_timeout", good().with(|s| s.drain_timeout = millis(-1000))),
        ("max_rate", good().with(|s| s.max_rate = -1.0)),
        ("max_rate", good().with(|s| s.max_rate = f64::NAN)),
        ("max_rate_per_key", good().by_key().with(|s| s.max_rate_per_key = 1e-300)),
        ("max_rate_per_key", good().with(|s| s.max_rate_per_key = 1.0)),
        ("rate_scope", good().with(|s| s.rate_scope = 99)),
        ("ack_deadline", good().deadline_ms(OVER_A_DAY_MS)),
        ("ack_deadline", good().deadline_ms(i64::MAX)),
        ("client_name", Subscribe { client_name: "n".repeat(256), ..good() }),
        ("max_bytes", good().with_window(|w| w.max_bytes = Some(0))),
        ("max_batch_records", good().batches_of(0)),
        ("max_batches_per_partition", good().batches_per_partition(0)),
        ("max_message_bytes", good().with_window(|w| w.max_message_bytes = Some(16_383))),
    ] {
        assert_refused(client.attach(subscribe), Code::InvalidArgument, field);
    }

    topic.fill(3);
    assert_eq!(offsets(&bystander.consume(3)), [0, 1, 2]);
}

#[test]
fn drain_timeout_must_be_shorter_than_the_poll_interval() {
    let topic = Topic::new(1);
    let sidecar = Sidecar::start();

    let attached = sidecar.client().attach(topic.subscribe().with(|s| s.drain_timeout = millis(300_000)));

    assert_refused(attached, Code::FailedPrecondition, "max.poll.interval.ms");
}

#[test]
fn subscribe_must_come_first_and_only_once() {
    let topic = Topic::new(1);
    let sidecar = Sidecar::start();
    let client = sidecar.client();

    for first in [None, Some(Request::Window(Window::default())), Some(Request::Settle(SettleRequest::default()))] {
        let end = client.open(first).and_then(|mut stream| stream.await_end());
        assert_refused(end, Code::InvalidArgument, "subscribe");
    }
    for (field, later) in [
        ("subscribe", Request::Subscribe(topic.subscribe())),
        ("max_batch_records", Request::Window(Window { max_batch_records: Some(0), ..Window::default() })),
        ("wait_for_commit", Request::Settle(SettleRequest { wait_for_commit: true, ..SettleRequest::default() })),
    ] {
        let mut stream = client.attach(topic.subscribe()).unwrap();
        stream.send(later);
        assert_refused(stream.await_end(), Code::InvalidArgument, field);
    }
}

#[test]
fn malformed_settlement_voids_its_whole_request() {
    let topic = Topic::filled(1, 5);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().batches_of(5));
    let (batch, client) = (stream.batch(), sidecar.client());

    for (field, bad) in [
        ("batch", Settlement { batch: String::new(), ..ack(&batch) }),
        ("outcome", Settlement { outcome: 0, ..ack(&batch) }),
        ("outcome", Settlement { outcome: 99, ..ack(&batch) }),
        ("offsets", ack(&batch).only([])),
        ("offsets", Settlement { offsets: vec![1], ..ack(&batch) }),
        ("offset", ack(&batch).only([5])),
        ("offset", ack(&batch).only([-1])),
        ("whole_subscription", Settlement { whole_subscription: true, ..retry(&batch) }),
        ("hung", Settlement { hung: true, ..ack(&batch) }),
        ("delay", retry(&batch).delay_ms(-1)),
        ("delay", retry(&batch).delay_ms(30 * OVER_A_DAY_MS)),
        ("delay", extend(&batch).delay_ms(OVER_A_DAY_MS)),
    ] {
        assert_refused(client.settle([ack(&batch).only([0]), bad]), Code::InvalidArgument, field);
    }

    // Had any of those acks of offset 0 applied, this one would be stale.
    client.settle_and_commit([ack(&batch).only(0..5)]).unwrap();
    assert_eq!(topic.committed(), [5]);
}

#[test]
fn malformed_settlement_ends_its_stream_and_the_records_come_again() {
    let topic = Topic::filled(1, 5);
    let sidecar = Sidecar::start();
    let mut careless = sidecar.attach(topic.subscribe().batches_of(5));
    let batch = careless.batch();
    let mut careful = sidecar.attach(topic.subscribe());

    careless.settle([ack(&batch).only([0]), ack(&batch).only([99])]);

    assert_refused(careless.await_end(), Code::InvalidArgument, "99");
    assert_eq!(offsets(&careful.consume(5)), range(0..5));
}

#[test]
fn malformed_pull_or_tail_names_its_field() {
    let topic = Topic::new(1);
    let sidecar = Sidecar::start();
    let client = sidecar.client();

    for (field, pull) in [
        ("subscription", PullRequest::default()),
        ("max_wait", PullRequest { max_wait: millis(-1), ..topic.pull() }),
        ("ack_deadline", PullRequest { ack_deadline: millis(OVER_A_DAY_MS), ..topic.pull() }),
        ("max_message_bytes", PullRequest { max_message_bytes: 1, ..topic.pull() }),
    ] {
        assert_refused(client.pull(pull), Code::InvalidArgument, field);
    }
    let no_such_time = prost_types::Timestamp { seconds: i64::MAX, nanos: 0 };
    for (field, tail) in [
        ("topic", TailRequest::default()),
        ("topic", TailRequest { topic: "nul\0inside".into(), ..topic.tail() }),
        ("partitions", TailRequest { partitions: vec![-1], ..topic.tail() }),
        ("beginning", TailRequest { position: Some(Position::Beginning(false)), ..topic.tail() }),
        ("time", TailRequest { position: Some(Position::Time(no_such_time)), ..topic.tail() }),
        ("value_format", TailRequest { value_format: 99, ..topic.tail() }),
        ("max_message_bytes", TailRequest { max_message_bytes: 1, ..topic.tail() }),
    ] {
        assert_refused(client.tail(tail), Code::InvalidArgument, field);
    }
}
