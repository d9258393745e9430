//! SIGTERM: stop sending, wait for what is out, commit, leave the group, exit.

use crate::support::*;

/// Longer than a case waits, so that a case passes only if this timeout plays no part.
const NEVER: &str = "3m";

fn patient(topic: &Topic) -> Subscribe {
    topic.subscribe().batches_of(10).with(|s| s.drain_timeout = millis(180_000))
}

#[test]
fn sigterm_waits_for_the_work_that_is_out_and_commits_it() {
    let topic = Topic::filled(1, 100);
    let mut sidecar = Sidecar::with(&["--shutdown-timeout", NEVER, "--commit-interval", "1m"]);
    let mut stream = sidecar.attach(patient(&topic));
    let batch = stream.batch();

    sidecar.sigterm();
    assert_eq!(stream.await_revoking(), [0]);
    eventually_eq("/readyz", 503, || sidecar.get("/readyz").0);
    assert_eq!(sidecar.get("/healthz").0, 200);
    stream.assert_no_batch();
    stream.ack(&batch);

    assert_refused(stream.await_end(), Code::Unavailable, "");
    assert!(stream.batches.is_empty(), "a batch came after the signal");
    sidecar.await_clean_exit();
    assert_eq!(topic.committed(), [10]);
}

#[test]
fn pulled_batch_can_be_settled_during_shutdown_but_no_client_can_attach() {
    let topic = Topic::filled(1, 10);
    let mut sidecar = Sidecar::with(&["--shutdown-timeout", NEVER]);
    let client = sidecar.client();
    let pulled = client.pull(PullRequest { subscription: patient(&topic).subscription, ..topic.pull() }).unwrap();

    sidecar.sigterm();
    eventually_eq("/readyz", 503, || sidecar.get("/readyz").0);
    assert_refused(client.attach(patient(&topic)), Code::Unavailable, "");
    assert_eq!(client.settle([ack(&pulled.batches[0])]).unwrap(), []);

    sidecar.await_clean_exit();
    assert_eq!(topic.committed(), [pulled.batches[0].records.len() as i64]);
}

#[test]
fn sigterm_gives_up_on_a_stuck_client_and_commits_only_what_was_acked() {
    let topic = Topic::filled(1, 100);
    let mut sidecar = Sidecar::with(&["--shutdown-timeout", "3s", "--commit-interval", "1m"]);
    let mut stream = sidecar.attach(patient(&topic));
    let batch = stream.batch();
    sidecar.client().settle([ack(&batch).only([0, 1, 2, 7])]).unwrap();

    sidecar.stop();

    assert_eq!(topic.committed(), [3]);
}

#[test]
fn stop_just_as_records_arrive_commits_none_of_them() {
    let topic = Topic::filled(1, 5);
    let writer = topic.writer(&[]);
    let mut sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().with(|s| s.drain_timeout = millis(200)));
    stream.consume(5);
    topic.await_committed(&[5]);

    std::thread::scope(|scope| {
        scope.spawn(|| (0..50).for_each(|_| _ = writer.write(vec![Entry::of("arriving"); 20])));
        stream.batch();
        sidecar.stop();
    });

    assert_eq!(topic.committed(), [5]);
}

#[test]
fn sigterm_leaves_the_group() {
    let topic = Topic::filled(1, 1);
    let mut sidecar = Sidecar::with(&["-X", "session.timeout.ms=200000"]);
    let mut stream = sidecar.attach(topic.subscribe());
    stream.consume(1);

    sidecar.stop();

    assert_eq!(topic.committed(), [1]);
    assert_eq!(topic.delete_group(), Ok(()));
}

#[test]
fn second_signal_exits_at_once() {
    let topic = Topic::filled(1, 10);
    let mut sidecar = Sidecar::with(&["--shutdown-timeout", NEVER]);
    let mut stream = sidecar.attach(patient(&topic));
    stream.batch();
    sidecar.sigterm();
    stream.await_revoking();
    assert!(sidecar.process.is_running());

    sidecar.sigterm();

    sidecar.process.wait();
    assert_eq!(topic.committed(), [0]);
}

#[test]
fn waiting_calls_do_not_hold_up_a_shutdown() {
    let topic = Topic::filled(1, 1);
    let mut sidecar = Sidecar::with(&["--shutdown-timeout", NEVER]);
    let client = sidecar.client();
    let mut tail = client.start_tail(TailRequest { follow: true, ..topic.tail() }).unwrap();
    let mut health = tonic_health::pb::health_client::HealthClient::new(client.channel.clone());
    let _watch = client.wait(health.watch(tonic_health::pb::HealthCheckRequest::default())).unwrap();

    sidecar.stop();

    let end = loop {
        match client.wait(tail.message()) {
            Ok(Some(_)) => {}
            end => break end,
        }
    };
    assert_refused(end, Code::Unavailable, "");
}
