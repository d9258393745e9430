//! With the brokers down, the sidecar stays up, says why nothing comes, and recovers by itself.

use crate::support::*;

fn own_broker() -> Kafka {
    Kafka::format(&kafka::Options { jvm_flags: kafka::QUICK_JVM, ..Default::default() })
}

#[test]
fn brokers_down_at_the_start_are_announced_and_then_found() {
    let mut kafka = own_broker();
    let topic = Topic::planned(&kafka, 1);
    let sidecar = Sidecar::on(&kafka.address(), &[]);
    let mut stream = sidecar.attach(topic.subscribe());

    stream.await_notice("BROKERS_UNREACHABLE");
    assert_eq!((sidecar.get("/healthz").0, sidecar.get("/readyz").0), (200, 200));
    let pulled = sidecar.client().pull(PullRequest { max_wait: millis(100), ..topic.pull() }).unwrap();
    assert!(notice(&pulled.events, "BROKERS_UNREACHABLE").is_some(), "{pulled:?}");

    kafka.restart();
    let topic = topic.create(&kafka, &[]);
    topic.fill(10);
    assert_eq!(offsets(&stream.consume(10)), range(0..10));
    topic.await_committed(&[10]);
}

#[test]
fn broker_crash_in_mid_run_loses_nothing() {
    let mut kafka = own_broker();
    kafka.restart();
    let topic = Topic::planned(&kafka, 1).create(&kafka, &[]);
    topic.fill(10);
    // The session outlasts the outage, however slowly the broker starts.
    let sidecar = Sidecar::on(&kafka.address(), &["-X", "session.timeout.ms=200000"]);
    let mut stream = sidecar.attach(topic.subscribe().batches_of(10));
    let batch = stream.batch();

    kafka.kill();
    stream.await_notice("BROKERS_UNREACHABLE");
    stream.ack(&batch);
    kafka.restart();

    topic.await_committed(&[10]);
    topic.fill(10);
    assert_eq!(offsets(&stream.consume(10)), range(10..20));
    topic.await_committed(&[20]);
    assert!(!stream.events.iter().any(|event| matches!(event, Event::Revoked(_))), "{stream:?}");
}

#[test]
fn commit_that_cannot_be_confirmed_is_never_reported_as_done() {
    let mut kafka = own_broker();
    kafka.restart();
    let topic = Topic::planned(&kafka, 1).create(&kafka, &[]);
    topic.fill(2);
    let flags = ["--shutdown-timeout", "2s", "-X", "session.timeout.ms=6000", "-X", "heartbeat.interval.ms=500"];
    let mut sidecar = Sidecar::on(&kafka.address(), &flags);
    let mut stream = sidecar.attach(topic.subscribe().batches_of(2));
    let (batch, client) = (stream.batch(), sidecar.client());

    kafka.kill();
    stream.settle([ack(&batch).only([0])]);

    std::thread::scope(|scope| {
        scope.spawn(|| assert_refused(client.settle_and_commit([ack(&batch).only([1])]), Code::Aborted, "commit"));
        assert_refused(stream.finish(), Code::Aborted, "commit");
    });
    sidecar.sigterm();
    assert!(sidecar.process.wait().code().is_some(), "the shutdown ends by itself");
}

#[test]
fn tail_without_brokers_is_unavailable_or_waits_with_a_notice() {
    let nobody = Port::reserve();
    let mut sidecar = Sidecar::on(&nobody.address(), &[]);
    let client = sidecar.client();
    let request = TailRequest { topic: "orders".into(), ..Default::default() };
    let mut following = client.start_tail(TailRequest { follow: true, ..request.clone() }).unwrap();

    assert_refused(client.tail(request), Code::Unavailable, "");
    let response = client.wait(following.message()).unwrap().unwrap();
    assert!(notice(&response.events, "BROKERS_UNREACHABLE").is_some(), "{response:?}");
    sidecar.stop();
}
