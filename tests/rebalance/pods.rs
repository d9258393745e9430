//! `--pod-id`, and members that librdkafka leaves behind. Every session here outlasts the cases' patience, so a case
//! fails if anything waits for one to time out.

use super::Protocol;
use crate::support::*;

under_both_protocols!(
    crashed_sidecar_has_its_partitions_back_at_once,
    stopped_sidecar_leaves_at_once_and_repeats_nothing,
    twins_do_not_evict_each_other_in_turn,
    pod_that_is_deleted_after_a_crash_leaves_for_its_predecessor,
);

fn pod(protocol: Protocol, topic: &Topic, id: &str) -> Sidecar {
    if protocol == Protocol::Classic {
        return protocol.sidecar(&["--pod-id", id, "-X", "session.timeout.ms=120000"]);
    }
    raw::configure_group(topic, "consumer.session.timeout.ms", "60000");
    protocol.sidecar(&["--pod-id", id])
}

fn crashed_sidecar_has_its_partitions_back_at_once(protocol: Protocol) {
    let (topic, other) = (Topic::filled(1, 10), Topic::filled(1, 1));
    let second_subscription = || subscribe(&topic.group, &[&other.name]);
    let mut crashing = pod(protocol, &topic, "pod-a");
    let mut beside = crashing.attach(second_subscription());
    beside.await_assigned();
    let mut old = crashing.attach(topic.subscribe().batches_of(10));
    crashing.client().settle_and_commit([ack(&old.batch()).only(0..4)]).unwrap();

    crashing.sigkill();
    let restarted = pod(protocol, &topic, "pod-a");
    let (mut new, mut beside) = (restarted.attach(topic.subscribe()), restarted.attach(second_subscription()));

    assert_eq!(offsets(&new.consume(6)), range(4..10));
    assert_eq!(offsets(&beside.consume(1)), [0]);
    assert!(!new.has_notice("INSTANCE_ID_IN_USE"));
}

fn stopped_sidecar_leaves_at_once_and_repeats_nothing(protocol: Protocol) {
    let topic = Topic::new(2);
    let [staying, mut leaving] = ["pod-a", "pod-b"].map(|id| pod(protocol, &topic, id));
    // With a wider window a second batch could be on its way, and the drain would wait for it.
    let mut streams = [&staying, &leaving].map(|sidecar| sidecar.attach(topic.subscribe().holding(1)));
    streams.iter_mut().for_each(|stream| drop(stream.await_owning(1)));
    topic.fill(3);
    streams[0].consume(3);
    let held = streams[1].batch();

    leaving.sigterm();
    streams[1].await_revoking();
    streams[1].ack(&held);
    leaving.await_clean_exit();

    streams[0].await_owning(2);
    assert_eq!(offsets(&streams[0].consume(2)), [1, 2]);
    topic.await_committed(&[3, 3]);
}

fn pod_that_is_deleted_after_a_crash_leaves_for_its_predecessor(protocol: Protocol) {
    let (topic, folder) = (Topic::new(2), kafka::Scratch::new());
    let [staying, mut crashing] = ["pod-a", "pod-b"].map(|id| pod(protocol, &topic, id));
    let mut streams = [&staying, &crashing].map(|sidecar| sidecar.attach(topic.subscribe()));
    streams.iter_mut().for_each(|stream| drop(stream.await_owning(1)));
    let file = folder.path().join("outrigger.toml");
    std::fs::write(&file, format!("[subscriptions.it]\ngroup = {:?}\ntopics = [{:?}]", topic.group, topic.name))
        .unwrap();

    crashing.sigkill();
    protocol.sidecar(&["--pod-id", "pod-b", "--config", file.to_str().unwrap()]).stop();

    streams[0].await_owning(2);
}

fn twins_do_not_evict_each_other_in_turn(protocol: Protocol) {
    let topic = Topic::new(1);
    let [first, second] = [(); 2].map(|()| pod(protocol, &topic, "pod-a"));
    let mut old = first.attach(topic.subscribe());
    old.await_assigned();

    let mut new = second.attach(topic.subscribe());

    new.await_assigned();
    let notice = old.await_notice(if protocol == Protocol::Classic { "FENCED" } else { "INSTANCE_ID_IN_USE" });
    assert!(notice.message.contains("--pod-id pod-a"), "{notice:?}");
    topic.fill(1);
    new.consume(1);
    old.assert_no_batch();
    assert!(!new.has_given_up_any());
}

/// The outage outlasts the sessions. They are then long enough that the broker still counts the old members.
#[test]
fn member_does_not_wait_for_its_own_old_membership_after_an_outage() {
    const SESSION: Duration = Duration::from_secs(30);
    let mut kafka = Kafka::start(&kafka::Options { jvm_flags: kafka::QUICK_JVM, ..Default::default() });
    let session = format!("session.timeout.ms={}", SESSION.as_millis());
    let cases: [&[&str]; 4] = [
        &["-X", &session],
        &["-X", &session, "--pod-id=pod-a"],
        &[Protocol::Kip848.flag()],
        &[Protocol::Kip848.flag(), "--pod-id=pod-a"],
    ];
    let mut members = cases.map(|flags| {
        let (topic, sidecar) = (Topic::planned(&kafka, 1).create(&kafka, &[]), Sidecar::on(&kafka.address(), flags));
        let mut stream = sidecar.attach(topic.subscribe());
        topic.fill(1);
        stream.consume_to(&topic, 1);
        (topic, sidecar, stream)
    });

    kafka.kill();
    std::thread::sleep(SESSION);
    members[..2].iter_mut().for_each(|(_, _, stream)| drop(stream.await_owning(0)));
    kafka.restart();

    for (topic, _, stream) in &mut members {
        topic.fill(1);
        assert_eq!(offsets(&stream.consume(1)), [1]);
    }
    let log = std::fs::read_to_string(kafka.data_dir().join("../broker.log")).unwrap();
    assert!(log.contains("LeaveGroup") && !log.contains("has failed, removing it"), "{log}");
}
