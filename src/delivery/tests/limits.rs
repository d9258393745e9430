//! Rate limits, and "not now".

use super::{rig::*, service::*};
use crate::delivery::*;

fn limited(ordering: Ordering, limits: Limits) -> Policy {
    Policy { limits, ..attempts(ordering, 2) }
}

fn at_most(rate: f64) -> Limits {
    Limits { rate: Some(rate), ..Limits::default() }
}

fn not_now(seconds: f64, whole_subscription: bool) -> Outcome {
    Outcome::NotNow { delay: Some(secs(seconds)), whole_subscription, then: secs(0.0), reason: "busy".into() }
}

#[test]
fn rate_is_held_over_any_five_seconds_and_shared_by_clients_and_partitions() {
    for ordering in [Ordering::Partition, KEYED, Ordering::None] {
        let mut rig = Rig::new(limited(ordering, at_most(200.0)), 12);
        let clients = [rig.client(), rig.client(), rig.client()];
        let keys: Vec<_> = (0..1000).map(|key| key.to_string()).collect();
        for partition in 0..12 {
            rig.fetch_into(partition, keys.iter().map(|key| Some(key.as_bytes())), b"value");
        }
        let (start, mut sent) = (rig.now, Vec::new());
        while rig.now < start + secs(20.0) {
            for batch in rig.take() {
                sent.extend(batch.offsets.iter().map(|_| (rig.now, batch.client, batch.partition)));
                rig.ack(&batch, &[]);
            }
            assert!(rig.take().is_empty(), "a batch went before its time");
            // Nothing but delivery's own deadline wakes it, and the timer is always late.
            rig.core.poll_commit(rig.now);
            rig.now = rig.core.next_deadline().max(rig.now) + secs(0.001);
        }

        for (from, ..) in sent.iter().filter(|(at, ..)| *at < start + secs(15.0)) {
            let count = sent.iter().filter(|(at, ..)| (*from..*from + secs(5.0)).contains(at)).count();
            assert!((990..=1025).contains(&count), "{count} in 5 s");
        }
        assert!(clients.iter().all(|&id| sent.iter().filter(|(_, client, _)| *client == id).count() > 1000));
        assert!((0..12).all(|number| sent.iter().filter(|(.., partition)| *partition == number).count() > 250));
        assert!(rig.core.gate_report(rig.now).limits.reached);
    }
}

#[test]
fn limit_of_a_group_is_divided_by_the_share_of_the_partitions() {
    let mut service = Service::new(limited(KEYED, Limits { for_group: true, ..at_most(200.0) }), 3);
    service.rig.core.set_group_partitions(12);
    service.produce(0..2000);
    service.run(10.0, |_| Outcome::Ack);
    assert!((495..=510).contains(&service.calls.len()), "{}", service.calls.len());

    service.rig.core.set_group_partitions(6);
    service.run(10.0, |_| Outcome::Ack);
    assert!((995..=1010).contains(&service.calls_between(10.0, 20.0)));
}

#[test]
fn limited_key_keeps_its_order_and_does_not_slow_the_others() {
    for ordering in [KEYED, Ordering::Key { max_per_key: 8 }] {
        let mut service = Service::new(limited(ordering, Limits { per_key: Some(30.0), ..Limits::default() }), 1);
        service.produce((0..4000).map(|number| if number % 2 == 0 { 0 } else { number }));
        service.run(10.0, |_| Outcome::Ack);

        let hot: Vec<_> = service.calls.iter().filter(|call| call.key == 0).map(|call| call.number).collect();
        assert!((297..=305).contains(&hot.len()) && hot.is_sorted(), "{}", hot.len());
        assert!(service.acked.iter().filter(|(number, at)| *number % 2 == 1 && **at < 2.0).count() == 2000);
    }
}

#[test]
fn key_is_limited_also_when_its_records_come_one_at_a_time_and_is_forgotten_afterwards() {
    let mut rig = Rig::new(limited(KEYED, Limits { per_key: Some(0.1), ..Limits::default() }), 1);
    rig.client();
    rig.fetch("a");
    let first = rig.take_one();
    rig.ack(&first, &[]);
    rig.wait(5.0);
    rig.fetch("a..");
    let unkeyed = rig.take_one();
    assert_eq!(unkeyed.offsets, [2, 3]);
    rig.ack(&unkeyed, &[]);
    assert!(matches!(rig.core.record(rig.partitions[0], 1, rig.now).unwrap().state, RecordState::Limited { .. }));

    rig.wait(5.1);
    let second = rig.take_one();
    rig.ack(&second, &[1]);
    rig.wait(11.0);
    rig.core.assert_empty();
}

#[test]
fn operator_changes_the_limits_at_once_and_resets_them() {
    let mut service = Service::new(limited(KEYED, Limits { per_key: Some(0.001), ..at_most(0.001) }), 1);
    service.produce([0; 1000]);
    service.run(5.0, |_| Outcome::Ack);
    assert_eq!(service.calls.len(), 1);

    service.rig.core.change_limits(Some(LimitChange { rate: Some(Some(10.0)), ..LimitChange::default() }));
    service.run(1.0, |_| Outcome::Ack);
    service.rig.core.change_limits(Some(LimitChange { per_key: Some(None), ..LimitChange::default() }));
    service.run(5.0, |_| Outcome::Ack);
    assert!((51..=54).contains(&service.calls.len()), "{}", service.calls.len());

    service.rig.core.change_limits(None);
    service.run(5.0, |_| Outcome::Ack);
    assert!(service.calls.len() <= 55);
}

#[test]
fn not_now_costs_no_attempt_and_holds_only_its_lane() {
    let mut service = Service::new(attempts(KEYED, 2), 1);
    service.produce((0..100).map(|number| number % 20));
    service.run(100.0, |call| {
        assert_eq!(call.failed_before, 0);
        if call.key < 19 && call.at < 60.0 { not_now(3.0, false) } else { Outcome::Ack }
    });

    assert_eq!((service.acked.len(), service.dead.len(), service.open.len()), (100, 0, 0));
    assert!(service.acked[&99] < 1.0);
    assert_eq!(service.calls.iter().filter(|call| call.number == 0).count(), 21);
}

#[test]
fn whole_subscription_waits_for_the_longest_not_now_or_for_resume() {
    let mut rig = Rig::new(attempts(Ordering::None, 1), 1);
    rig.client();
    rig.fetch("...");
    let batch = rig.take_one();
    rig.settle(&batch, &[0], not_now(30.0, true));
    rig.settle(&batch, &[1], not_now(5.0, true));
    rig.ack(&batch, &[2]);
    rig.fetch(".");
    rig.wait(29.0);
    assert!(rig.take().is_empty());

    rig.wait(1.0);
    let batch = rig.take_one();
    assert_eq!(batch.offsets, [0, 1, 3]);
    rig.settle(&batch, &[], not_now(3600.0, true));
    assert!(rig.take().is_empty());
    rig.core.set_paused(Scope::default(), false, rig.now);
    assert_eq!(offsets(&rig.take()), [0, 1, 3]);
}
