//! Outage or poison.

use super::{rig::*, service::*};
use crate::{backoff::Backoff, delivery::*};

const ORDERINGS: [Ordering; 4] = [Ordering::Partition, KEYED, Ordering::Key { max_per_key: 8 }, Ordering::None];

fn each_shape(mut check: impl FnMut(Ordering, usize)) {
    for ordering in ORDERINGS {
        for partitions in [1, 2, 12] {
            println!("{ordering:?} on {partitions}");
            check(ordering, partitions);
        }
    }
}

fn is_one_lane(ordering: Ordering, partitions: usize) -> bool {
    ordering == Ordering::Partition && partitions == 1
}

#[test]
fn outage_costs_no_healthy_record_and_ends_by_itself() {
    each_shape(|ordering, partitions| {
        let mut service = Service::new(attempts(ordering, 5), partitions);
        let is_poison = |number| [40, 2000, 4400].contains(&number);
        let (down, up) = (30.0, 210.0);
        service.run_with_flow(270.0, (20.0, 200), |call| {
            fails_if(is_poison(call.number) || (down..up).contains(&call.at))
        });
        service.run(60.0, |call| fails_if(is_poison(call.number)));

        let healthy_dead = service.dead.keys().filter(|&&number| !is_poison(number)).count();
        assert_eq!(healthy_dead, usize::from(is_one_lane(ordering, partitions)));
        assert_eq!(service.dead.len() - healthy_dead, 3);
        assert_eq!(service.acked.len() + service.dead.len(), service.produced());
        let (opened, closed) = (service.open[0], *service.open.last().unwrap());
        assert!(opened < down + 40.0 && closed < up + 22.0, "open from {opened} to {closed}");
        assert!((service.calls_between(opened + 1.0, up) as f64) < up - opened - 1.0);
        assert!(service.calls_between(closed, closed + 1.0) < 40, "it did not start slowly");
        assert_eq!(service.breaker(), BreakerReport::Closed);
    });
}

#[test]
fn outage_in_the_middle_of_a_backlog_costs_no_record_whatever_the_policy() {
    for (seed, (max_attempts, backoff)) in [(2, 0.01), (3, 0.05), (5, 1.0), (8, 0.001)].into_iter().enumerate() {
        each_shape(|ordering, partitions| {
            let mut policy = attempts(ordering, max_attempts);
            policy.retry.schedule = Schedule::Doubling(Backoff { initial: secs(backoff), ..Schedule::DEFAULT_BACKOFF });
            let mut service = Service::new(policy, partitions);
            service.produce((0..1500).map(|number| number % 150));
            let down = 0.3 + seed as f64 * 0.07;
            service.run(100.0, |call| fails_if((down..50.0).contains(&call.at)));

            assert_eq!(service.dead.len(), usize::from(is_one_lane(ordering, partitions)), "{max_attempts} attempts");
            assert_eq!(service.acked.len() + service.dead.len(), 1500);
        });
    }
}

#[test]
fn outage_gives_its_attempts_back_and_names_the_commonest_reason() {
    let mut service = Service::new(attempts(KEYED, 5), 1);
    service.produce(0..100);
    service.run(30.0, |call| {
        let reason = if call.number % 3 == 0 { format!("order {}", call.number) } else { "no database".into() };
        Outcome::Retry { delay: None, reason: reason.into() }
    });
    assert!(matches!(service.breaker(), BreakerReport::Open { reason, .. } if &*reason == "no database"));

    service.run(40.0, |call| {
        assert_eq!(call.failed_before, 0);
        Outcome::Ack
    });
    assert_eq!(service.acked.len(), 100);
}

#[test]
fn outage_with_slow_failures_opens_the_breaker_too() {
    let mut service = Service::new(attempts(KEYED, 3), 12);
    service.pace.1 = 30.0;
    service.run_with_flow(300.0, (20.0, 200), |call| fails_if((10.0..200.0).contains(&call.at)));

    assert!(service.open[0] < 45.0 && *service.open.last().unwrap() < 222.0, "{:?}", service.open.last());
    assert_eq!(service.dead_numbers(), [0; 0]);
}

#[test]
fn few_successes_in_an_outage_prove_nothing() {
    let mut service = Service::new(attempts(Ordering::None, 3), 4);
    // One record in 25 needs no database.
    service.run_with_flow(400.0, (30.0, 1000), |call| fails_if(call.at > 5.0 && call.number % 25 > 0));

    assert_eq!(service.dead_numbers(), [0; 0]);
    assert!(service.open.len() > 30_000);
}

#[test]
fn database_that_comes_back_for_one_call_costs_no_record() {
    let mut service = Service::new(attempts(Ordering::None, 5), 1);
    service.produce(0..500);
    service.run(60.0, |_| retry());
    let mut first = true;
    service.run(200.0, |_| fails_if(!std::mem::take(&mut first)));

    assert_eq!((service.acked.len(), service.dead.len()), (1, 0));
}

#[test]
fn outage_of_a_flaky_service_costs_at_most_the_free_dead_letter() {
    each_shape(|ordering, partitions| {
        let (mut service, mut rng) = (Service::new(attempts(ordering, 12), partitions), fastrand::Rng::with_seed(3));
        service.produce((0..50_000).map(|number| number % 50));
        service.run(280.0, |call| fails_if(call.at > 10.0 || rng.f64() < 0.3));

        assert!(service.dead.len() <= 1, "{:?}", service.dead);
    });
}

#[test]
fn poison_among_healthy_records_goes_after_its_attempts_and_no_later() {
    for max_attempts in [1, 2, 5] {
        each_shape(|ordering, partitions| {
            let mut service = Service::new(attempts(ordering, max_attempts), partitions);
            let is_poison = |number| number % 401 == 7;
            service.run_with_flow(100.0, (20.0, 200), |call| fails_if(is_poison(call.number)));

            assert!(service.dead.len() >= 4 && service.dead.keys().all(|&number| is_poison(number)));
            for (&number, &written) in &service.dead {
                let calls: Vec<_> = service.calls.iter().filter(|call| call.number == number).collect();
                assert_eq!(calls.len(), max_attempts as usize);
                assert!(written - calls.last().unwrap().at < 0.15);
            }
            assert!(service.open.is_empty());
        });
    }
}

#[test]
fn poison_in_a_topic_that_goes_out_in_one_batch_needs_no_later_record() {
    let mut rig = Rig::new(attempts(Ordering::None, 2), 1);
    rig.client();
    rig.fetch(&".".repeat(100));
    let (batch, poison) = (rig.take_one(), Vec::from_iter((0..90).step_by(3)));
    rig.ack(&batch, &Vec::from_iter((0..100).filter(|offset| !poison.contains(offset))));
    rig.settle(&batch, &poison, retry());
    rig.wait(1.0);
    let again = rig.take_one();
    for &offset in &poison {
        rig.settle(&again, &[offset], retry());
    }

    assert_eq!(Vec::from_iter(std::iter::from_fn(|| Some(rig.core.poll_dead_letter()?.record().offset))), poison);
}

#[test]
fn poison_that_blocks_every_lane_is_still_cleared() {
    for (ordering, partitions) in [(Ordering::Partition, 12), (KEYED, 1)] {
        let (mut service, mut rng) = (Service::new(attempts(ordering, 5), partitions), fastrand::Rng::with_seed(1));
        service.produce((0..24_000).map(|number| number % 12));
        let poison: Vec<_> = (0..24_000).map(|_| rng.f64() < 0.01).collect();
        service.run(160.0, |call| fails_if(poison[call.number]));

        // A lane takes about 14 s for each.
        assert!(service.dead.len() > 80, "{ordering:?} cleared {}", service.dead.len());
        assert!(service.dead.keys().all(|&number| poison[number]));
    }
}

#[test]
fn breaker_stays_shut_when_a_third_of_the_calls_fail_at_random() {
    for pace in [(0.01, 0.01), (3.0, 0.01)] {
        each_shape(|ordering, partitions| {
            let (mut service, mut rng) = (Service::new(attempts(ordering, 5), partitions), fastrand::Rng::with_seed(5));
            service.pace = pace;
            service.run_with_flow(200.0, (50.0, 200), |_| fails_if(rng.f64() < 0.3));

            assert_eq!(service.open.first(), None, "{pace:?}");
        });
    }
}

#[test]
fn breaker_stays_shut_when_all_keys_of_one_tenant_fail() {
    for (ordering, max_attempts) in [(KEYED, 0), (KEYED, 5), (Ordering::None, 0), (Ordering::None, 5)] {
        let mut service = Service::new(attempts(ordering, max_attempts), 12);
        // The tenant's records come in bursts of 100.
        service.run_with_flow(200.0, (100.0, 300), |call| fails_if(call.key < 100));

        assert_eq!(service.open.first(), None, "{ordering:?}");
        assert!(service.acked.len() > 13_000);
        assert_eq!(service.dead.is_empty(), max_attempts == 0);
    }
}

#[test]
fn run_of_poison_holds_up_the_healthy_records_for_under_a_minute() {
    for (ordering, partitions, failure_takes) in [(KEYED, 1, 0.2), (KEYED, 12, 0.2), (Ordering::None, 1, 0.5)] {
        let mut service = Service::new(attempts(ordering, 5), partitions);
        service.pace.1 = failure_takes;
        service.produce(0..800);
        service.run(60.0, |call| fails_if(call.number < 500));

        assert!(!service.open.is_empty());
        assert_eq!(service.acked.len(), 300, "{ordering:?} on {partitions}");

        service.run_with_flow(400.0, (2.0, 10_000), |call| fails_if(call.number < 500));
        assert_eq!(service.dead_numbers(), Vec::from_iter(0..500));
    }
}

#[test]
fn operator_clears_a_flood_of_poison_and_the_breaker_comes_back_by_itself() {
    let mut service = Service::new(attempts(Ordering::Partition, 2), 3);
    service.produce(0..90);
    service.run(30.0, |call| fails_if(call.number < 60));
    assert_eq!((service.dead.len(), service.acked.len()), (0, 0));

    service.rig.core.switch_breaker_off(Some(service.rig.now + secs(40.0)));
    service.run(41.0, |call| fails_if(call.number < 60));

    assert_eq!((service.dead.len(), service.acked.len(), service.breaker()), (60, 30, BreakerReport::Closed));
}

#[test]
fn old_poison_on_a_quiet_topic_does_not_hold_up_a_new_record() {
    let mut service = Service::new(attempts(KEYED, 0), 1);
    service.produce(0..20);
    service.run(100.0, |_| retry());
    service.produce([20]);
    service.run(1.6, |call| fails_if(call.number < 20));

    assert!(service.acked.contains_key(&20));
}

#[test]
fn one_lane_in_a_long_outage_loses_one_record_in_five_minutes() {
    let mut service = Service::new(attempts(Ordering::Partition, 5), 1);
    service.produce(0..100);
    service.run(1000.0, |_| retry());

    let times: Vec<_> = service.dead.values().collect();
    assert_eq!(times.len(), 4, "{times:?}");
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] >= 300.0));
}

#[test]
fn batch_that_fails_as_a_whole_on_one_lane_loses_only_its_bad_record() {
    let mut rig = Rig::new(attempts(Ordering::Partition, 2), 1);
    rig.client();
    rig.fetch("abcdefgh");
    let mut dead = Vec::new();
    for _ in 0..400 {
        rig.wait(0.1);
        for batch in rig.take() {
            rig.settle(&batch, &[], fails_if(batch.offsets.contains(&5)));
        }
        while let Some(letter) = rig.core.poll_dead_letter() {
            dead.push(letter.record().offset);
            rig.core.dead_letter_written(letter.partition, letter.record().offset, Ok(()), rig.now);
        }
    }

    assert_eq!((dead, rig.commit().0), (vec![5], 8));
}

#[test]
fn client_that_hangs_for_good_does_not_use_up_one_record_after_another() {
    let mut rig = Rig::new(attempts(Ordering::None, 2), 1);
    let window = Window { max_records: Some(1), ..Window::default() };
    rig.attach_with(ClientOptions { window, ack_deadline: secs(1.0), text: false, hands_over: false });
    rig.fetch(&".".repeat(100));
    for _ in 0..2500 {
        rig.wait(0.1);
        rig.take();
    }

    assert!(std::iter::from_fn(|| rig.core.poll_dead_letter()).count() <= 1);
    assert!(matches!(rig.core.gate_report(rig.now).breaker, BreakerReport::Open { .. }));
}

#[test]
fn reject_is_immediate_also_while_the_breaker_is_open() {
    let mut service = Service::new(attempts(Ordering::None, 5), 1);
    service.produce(0..20);
    service.run(10.0, |_| retry());
    service.produce([20]);
    service.run(2.0, |call| if call.number == 20 { reject() } else { retry() });

    assert_eq!(service.dead_numbers(), [20]);
    assert!(matches!(service.breaker(), BreakerReport::Open { .. }));
}

#[test]
fn outage_costs_next_to_nothing_though_the_handler_ignores_many_records() {
    for (ordering, share) in [(KEYED, 0.15), (KEYED, 0.3), (Ordering::None, 0.15), (Ordering::None, 0.3)] {
        let (mut service, mut rng) = (Service::new(attempts(ordering, 5), 12), fastrand::Rng::with_seed(7));
        let is_ignored: Vec<_> = (0..4000).map(|_| rng.f64() < share).collect();
        service.run_with_flow(160.0, (20.0, 200), |call| {
            fails_if((10.0..100.0).contains(&call.at) && !is_ignored[call.number])
        });
        service.run(60.0, |_| Outcome::Ack);

        assert!(service.dead.len() <= 3, "{ordering:?} with {share} ignored lost {}", service.dead.len());
        assert_eq!(service.acked.len() + service.dead.len(), service.produced());
    }
}

#[test]
fn success_from_before_the_outage_is_no_proof() {
    let mut service = Service::new(attempts(Ordering::Partition, 5), 12);
    service.produce((0..11 * 300).map(|number| number % 11));
    service.run(1.0, |_| Outcome::Ack);
    service.produce([11]);
    service.run(0.05, |_| Outcome::Ack);
    service.run(180.0, |_| retry());

    assert_eq!(service.dead_numbers(), [0; 0]);
}

#[test]
fn service_that_keeps_going_down_costs_one_lane_two_records_in_five_minutes() {
    let mut service = Service::new(attempts(Ordering::Partition, 5), 1);
    service.run_with_flow(590.0, (20.0, 200), |call| fails_if(call.at % 30.0 > 10.0));

    assert!(service.dead.len() <= 4, "{:?}", service.dead);
}

#[test]
fn known_poison_does_not_put_off_the_end_of_an_outage() {
    for up in [200.0, 261.0, 322.0, 383.0] {
        let mut service = Service::new(attempts(KEYED, 0), 1);
        service.run_with_flow(up + 40.0, (2.0, 50), |call| fails_if(call.key < 10 || (40.0..up).contains(&call.at)));

        assert!(service.acked.values().any(|&at| at > up), "nothing succeeded in the 40 s from {up}");
    }
}
