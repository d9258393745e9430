//! What an operator sees and does.

use super::rig::*;
use crate::{delivery::*, model::TopicPartition};

impl Rig {
    fn skip(&mut self, offset: i64) {
        self.core.skip(self.partitions[0], offset, self.now);
    }

    fn blocking(&self) -> RecordReport {
        self.core.report(self.partitions[0], self.now).blocking.unwrap()
    }
}

#[test]
fn the_blocking_record_shows_its_state_and_a_retry_cuts_its_wait_short() {
    let mut rig = Rig::new(policy(KEYED), 1);
    rig.fetch("ab");
    assert_eq!(rig.blocking().state, RecordState::Waiting);
    let client = rig.client();
    let batch = rig.take_one();
    assert_eq!(rig.blocking().state, RecordState::Held { by: client, since: secs(0.0) });
    rig.settle(&batch, &[0], retry());
    let RecordReport { state, attempts, reason, key, .. } = rig.blocking();
    assert!(matches!(state, RecordState::Retrying { .. }));
    assert_eq!((attempts, reason.as_deref(), key.as_deref()), (1, Some("failed"), Some("a")));

    rig.core.retry_now(rig.partitions[0], 0, rig.now);

    assert_eq!(offsets(&rig.take()), [0]);
}

#[test]
fn a_record_that_is_skipped_while_its_dead_letter_is_written_is_done_once() {
    let mut policy = policy(KEYED);
    policy.retry.dead_letter_topic = Some("dead".into());
    let mut rig = Rig::new(policy, 1);
    rig.client();
    rig.fetch("aa");
    let batch = rig.take_one();
    rig.settle(&batch, &[], reject());
    rig.core.poll_dead_letter().unwrap();

    rig.skip(0);
    rig.core.dead_letter_written(rig.partitions[0], 0, Ok(()), rig.now);

    assert_eq!((offsets(&rig.take()), rig.commit().0), (vec![1], 1));
}

#[test]
fn the_narrower_of_two_later_pauses_and_resumes_counts() {
    let mut rig = Rig::new(policy(KEYED), 2);
    let scope = |partition| Scope { topic: Some("orders".into()), partition: Some(partition) };
    let paused =
        |rig: &Rig| [0, 1].map(|partition| rig.core.pauses().includes(&TopicPartition::new("orders", partition)));
    rig.client();
    rig.fetch("a");
    rig.core.set_paused(Scope::default(), true, rig.now);
    assert!(rig.take().is_empty() && rig.core.pauses().all());
    rig.core.set_paused(scope(0), false, rig.now);
    assert_eq!((offsets(&rig.take()), paused(&rig)), (vec![0], [false, true]));
    rig.core.set_paused(Scope::default(), false, rig.now);
    assert!(!rig.core.pauses().any());
}

#[test]
fn whatever_is_skipped_or_retried_every_other_record_is_acked_once_and_in_order() {
    const KEYS: &str = "abacc.ab.aabbcca";
    for seed in 0..600 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let ordering =
            [Ordering::Partition, KEYED, Ordering::Key { max_per_key: 3 }, Ordering::None][seed as usize % 4];
        let mut rig = Rig::new(policy(ordering), 1);
        let id = rig.partitions[0];
        rig.attach(Window { max_records: Some(3), max_batch_records: Some(3), ..Window::default() });
        [&KEYS[..1], &KEYS[1..7], &KEYS[7..]].into_iter().for_each(|keys| rig.fetch(keys));
        let (mut acked, mut skipped) = (Vec::new(), Vec::new());
        for _ in 0..100_000 {
            if acked.len() + skipped.len() == KEYS.len() {
                break;
            }
            let batches = if rng.bool() { rig.take() } else { Vec::new() };
            let offset = rng.i64(0..KEYS.len() as i64);
            match (rig.core.record(id, offset, rig.now).map(|record| record.state), rng.u8(..4)) {
                (Err(absent), _) => {
                    assert!(absent == Absent::Done && [&acked, &skipped].iter().any(|all| all.contains(&offset)))
                }
                (Ok(RecordState::Held { .. }), _) => {}
                (Ok(_), 0) => {
                    rig.skip(offset);
                    skipped.push(offset);
                }
                (Ok(_), _) => rig.core.retry_now(id, offset, rig.now),
            }
            for batch in batches {
                match rng.u8(..3) {
                    0 => drop(rig.settle(&batch, &[], retry())),
                    1 => drop(rig.settle(&batch, &[], reject())),
                    _ => {
                        rig.ack(&batch, &[]);
                        acked.extend(batch.offsets);
                    }
                }
            }
            let Start { position, checkpoint, .. } = rig.core.restart_point(id, rig.now);
            let mut covered =
                (0..position.offset).chain(checkpoint.done.ranges.into_iter().flatten()).collect::<Vec<_>>();
            covered.retain(|offset| !acked.contains(offset));
            assert!(
                covered.len() == skipped.len() && covered.iter().all(|offset| skipped.contains(offset)),
                "seed {seed}"
            );
        }
        assert_eq!(rig.commit().0, KEYS.len() as i64, "seed {seed}");
        for key in "abc".bytes().filter(|_| ordering != Ordering::None) {
            assert!(acked.iter().filter(|&&offset| KEYS.as_bytes()[offset as usize] == key).is_sorted(), "seed {seed}");
        }
    }
}
