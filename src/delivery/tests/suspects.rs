use super::rig::*;
use crate::delivery::*;

fn strict(ordering: Ordering) -> Policy {
    let mut policy = policy(ordering);
    (policy.retry.max_attempts, policy.retry.dead_letter_topic) = (2, Some("dead".into()));
    policy
}

#[test]
fn only_the_record_that_kills_its_client_is_charged() {
    for ordering in [Ordering::Partition, KEYED, Ordering::None] {
        let mut rig = Rig::new(strict(ordering), 1);
        rig.fetch("abcdef");
        let mut client = rig.client();
        let mut acked = Vec::new();
        for _ in 0..100 {
            let batches = rig.take();
            if offsets(&batches).contains(&3) {
                rig.core.detach(client, Departure::Broken, rig.now);
                client = rig.client();
            } else {
                for batch in batches {
                    assert!(batch.tries.iter().all(|tries| tries.failed == 0), "{ordering:?}: {batch:?}");
                    rig.ack(&batch, &[]);
                    acked.extend(batch.offsets);
                }
            }
            if let Some(letter) = rig.core.poll_dead_letter() {
                assert_eq!((letter.record().offset, letter.attempts), (3, 2));
                rig.core.dead_letter_written(letter.partition, 3, Ok(()), rig.now);
            }
            rig.wait(0.5);
        }
        assert_eq!(acked, [0, 1, 2, 4, 5], "{ordering:?}");
        assert_eq!(rig.commit().0, 6);
    }
}

#[test]
fn a_broken_stream_keeps_its_lanes_for_two_seconds() {
    let mut rig = Rig::new(policy(KEYED), 1);
    let client = rig.client();
    rig.fetch("ab");
    rig.take_one();
    rig.core.detach(client, Departure::Broken, rig.now);
    rig.client();
    rig.wait(1.9);
    assert!(rig.take().is_empty());
    rig.wait(0.1);
    assert_eq!(rig.take_one().offsets, [0, 1]);
}

#[test]
fn a_record_that_hangs_is_charged_and_never_stops_the_other_keys() {
    let mut rig = Rig::new(strict(KEYED), 1);
    rig.client();
    rig.fetch("ab");
    for _ in 0..700 {
        rig.fetch("b");
        let batches = rig.take();
        assert!(offsets(&batches).iter().any(|&offset| offset > 0));
        for batch in batches.iter().filter(|batch| batch.offsets != [0]) {
            rig.ack(batch, &[*batch.offsets.last().unwrap()]);
        }
        rig.wait(1.0);
    }
    let letter = rig.core.poll_dead_letter().unwrap();
    assert_eq!((letter.record().offset, &*letter.reason), (0, "the ack deadline passed"));
}

#[test]
fn batches_that_time_out_together_charge_nobody() {
    let mut rig = Rig::new(strict(Ordering::Partition), 3);
    rig.client();
    (0..3).for_each(|partition| rig.fetch_into(partition, [None].into_iter(), b""));
    assert_eq!(rig.take().len(), 3);
    rig.wait(300.0);
    let again = rig.take();
    assert_eq!(
        again.iter().map(|batch| (batch.tries[0].redeliveries, batch.tries[0].failed)).collect::<Vec<_>>(),
        [(1, 0); 3]
    );
}

#[test]
fn a_record_that_dies_beside_the_killer_in_another_stream_is_not_charged() {
    let mut rig = Rig::new(strict(KEYED), 1);
    rig.fetch("ab");
    let mut streams = [rig.client(), rig.client()];
    let mut acked = Vec::new();
    for _ in 0..60 {
        let batches = rig.take();
        if offsets(&batches).contains(&0) {
            streams.into_iter().for_each(|stream| rig.core.detach(stream, Departure::Broken, rig.now));
            streams = [rig.client(), rig.client()];
        } else {
            batches.iter().for_each(|batch| rig.ack(batch, &[]));
            acked.extend(batches.iter().map(|batch| (batch.offsets[0], batch.tries[0].failed)));
        }
        rig.wait(0.5);
    }
    assert_eq!(acked, [(1, 0)]);
    assert_eq!(rig.core.poll_dead_letter().unwrap().record().offset, 0);
}

#[test]
fn a_record_that_hangs_after_a_deploy_does_not_take_a_stream_for_itself() {
    let mut rig = Rig::new(policy(KEYED), 1);
    let deployed = rig.client();
    rig.fetch("a");
    rig.take_one();
    rig.core.detach(deployed, Departure::Broken, rig.now);
    rig.client();
    for _ in 0..100 {
        rig.wait(10.0);
        rig.fetch("b");
        let batches = rig.take();
        let batch = batches.iter().find(|batch| batch.offsets != [0]).expect("the other key flows");
        rig.ack(batch, &[*batch.offsets.last().unwrap()]);
    }
}

#[test]
fn suspects_wait_for_a_long_job_only_once() {
    let mut rig = Rig::new(policy(KEYED), 1);
    rig.fetch("abcdef");
    for round in 0..2 {
        rig.wait(2.0 * f64::from(round));
        let client = rig.client();
        rig.take_one();
        rig.core.detach(client, Departure::Broken, rig.now);
    }
    rig.client();
    rig.fetch("z");
    assert_eq!(rig.take_one().offsets, [6]);
    rig.wait(2.0);
    assert!(rig.take().is_empty());
    rig.wait(10.0);
    assert_eq!(offsets(&rig.take()), [0, 1, 2, 3, 4, 5]);
}
