//! More outputs than the memory budget or the brokers take at once.

use super::*;
use crate::operations::operator::Operator;

#[test]
fn outputs_far_larger_than_the_memory_budget_all_get_through() {
    in_both_modes(|exactly_once| {
        let (topic, out, value) = (Topic::filled(1, 200), Topic::new(1), "x".repeat(200_000));
        let sidecar = Sidecar::with(&[&ANY_TOPIC[..], &["--memory-budget", "16MiB"]].concat());
        let mut stream = sidecar.attach(once(topic.subscribe().unordered(), exactly_once));

        for batch in stream.hold(200) {
            for offset in offsets([&batch]) {
                stream.settle([ack_with(&batch, offset, [output(&out, &value)])]);
            }
        }

        eventually_eq("the commit", vec![200], || {
            let used = sidecar.metric("outrigger_buffered_bytes", &[]).unwrap();
            assert!(used < f64::from(16 << 20), "{used} bytes are in use");
            topic.committed()
        });
        eventually_eq("the outputs", 200, || out.read(0).len());
    });
}

#[test]
fn record_with_more_outputs_than_a_quota_lets_through_holds_up_no_other_and_can_be_skipped() {
    in_both_modes(|exactly_once| {
        let (topic, out, client_id) = (Topic::keyed(["a", "b"]), Topic::new(1), format!("quota-{exactly_once}"));
        raw::set_quota(&client_id, "producer_byte_rate", 100_000.0);
        let flags = format!("-X client.id={client_id} -X transaction.timeout.ms=4000 -X message.timeout.ms=4000");
        let sidecar = Sidecar::with(&Vec::from_iter(flags.split(' ').chain(ANY_TOPIC)));
        let mut stream = sidecar.attach(once(topic.subscribe().by_key(), exactly_once));
        let held = stream.hold(2);
        let batch_of = |offset| held.iter().find(|batch| offsets([*batch]).contains(&offset)).unwrap();

        stream.settle([ack_with(batch_of(0), 0, Vec::from_iter((0..3500).map(|_| output(&out, &noise(1000)))))]);
        assert!(stream.await_notice("OUTPUT_FAILED").message.contains("of one record's outputs in time"));
        stream.settle([ack_with(batch_of(1), 1, [output(&out, "b")])]);
        eventually("the other key's output", || written(&out).contains(&"b".into()).then_some(()));

        Operator::of(&topic.group, &[&sidecar]).run("skip --partition 0 --offset 0");
        topic.await_committed(&[2]);
    });
}

#[test]
fn acks_that_wait_for_room_miss_no_deadline() {
    let (topic, out) = (Topic::filled(1, 24), Topic::new(1));
    raw::set_quota("slow-outputs", "producer_byte_rate", 300_000.0);
    let sidecar =
        Sidecar::with(&[&ANY_TOPIC[..], &["--memory-budget", "4MiB", "-X", "client.id=slow-outputs"]].concat());
    let values = Vec::from_iter((0..24).map(|_| noise(200_000)));
    let mut stream = sidecar.attach(topic.subscribe().unordered().deadline_ms(3000));

    for batch in stream.hold(24) {
        for offset in offsets([&batch]) {
            stream.settle([ack_with(&batch, offset, [output(&out, &values[offset as usize])])]);
        }
    }

    topic.await_committed(&[24]);
    assert_eq!(out.read(0).len(), 24);
}
