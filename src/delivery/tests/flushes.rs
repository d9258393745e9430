//! A flush ends well only if the acks that it asks about will not come again.

use super::{commits::holding, rig::*};
use crate::{delivery::*, model::*};

impl Rig {
    fn flushed(&mut self, acks: AcksToConfirm) -> Result<(), NotStored> {
        let flush = self.core.flush(acks, self.now);
        if self.core.poll_commit(self.now).is_some() {
            self.core.commit_finished(Ok(()), self.now);
        }
        let answer = self.actions().into_iter().find_map(|action| match action {
            Action::Flushed { flush: id, result } if id == flush => Some(result),
            _ => None,
        });
        answer.expect("the flush still waits")
    }

    fn up_to(&self, offset: i64) -> AcksToConfirm {
        AcksToConfirm::UpTo([(self.partitions[0], offset)].into())
    }
}

fn holding_unordered(records: usize, keeps_checkpoints: bool) -> (Rig, Got) {
    let mut rig = Rig::with_store(policy(Ordering::None), 1, keeps_checkpoints);
    rig.attach(Window { max_records: Some(10_000), max_batch_records: Some(10_000), ..Window::default() });
    rig.fetch(&".".repeat(records));
    let batch = rig.take_one();
    (rig, batch)
}

#[test]
fn a_stream_whose_acks_were_lost_with_their_partition_does_not_end_well() {
    let (mut rig, batch) = holding("ab");
    rig.ack(&batch, &[]);
    rig.core.remove(rig.partitions[0], "lost", rig.now);
    let flush = rig.core.flush(AcksToConfirm::Stream(batch.client), rig.now);
    assert_eq!(
        rig.actions(),
        [Action::Flushed { flush, result: Err(NotStored::PartitionGone { name: log(0).name, reason: "lost" }) }]
    );
}

#[test]
fn a_flush_is_not_answered_by_a_commit_that_left_before_the_ack() {
    let (mut rig, batch) = holding("ab");
    rig.wait(1.0);
    rig.core.poll_commit(rig.now).unwrap();
    rig.ack(&batch, &[]);
    let flush = rig.core.flush(AcksToConfirm::Everything, rig.now);
    assert!(rig.core.poll_commit(rig.now).is_none());
    rig.core.commit_finished(Ok(()), rig.now);
    assert_eq!(rig.actions(), []);
    assert_eq!(rig.core.poll_commit(rig.now).unwrap()[0].1.position.offset, 2);
    rig.core.commit_finished(Ok(()), rig.now);
    assert_eq!(rig.actions(), [Action::Flushed { flush, result: Ok(()) }]);
}

#[test]
fn acks_that_the_checkpoint_has_no_room_for_are_confirmed_only_once_it_has() {
    let (mut rig, batch) = holding_unordered(4014, true);
    rig.ack(&batch, &(1..4014).step_by(2).collect::<Vec<_>>());
    let full = Err(NotStored::CheckpointFull { name: log(0).name, blocking: 0 });
    assert_eq!(rig.flushed(AcksToConfirm::Stream(batch.client)), full);
    assert_eq!(rig.flushed(AcksToConfirm::Everything), full);
    assert_eq!((rig.flushed(rig.up_to(4013)), rig.flushed(rig.up_to(101))), (full, Ok(())));

    rig.ack(&batch, &(0..2000).step_by(2).collect::<Vec<_>>());

    assert_eq!(rig.flushed(AcksToConfirm::Stream(batch.client)), Ok(()));
}

#[test]
fn a_confirmed_ack_stays_in_the_checkpoint_when_lower_ones_overflow_it() {
    let (mut rig, batch) = holding_unordered(5000, true);
    rig.ack(&batch, &[4999]);
    assert_eq!(rig.flushed(rig.up_to(4999)), Ok(()));

    rig.ack(&batch, &(1..4998).step_by(2).collect::<Vec<_>>());

    let (_, done) = rig.commit();
    assert_eq!((&done[0], done.last().unwrap()), (&(1..2), &(4999..5000)));
    assert!((1400..2499).contains(&done.len()), "{}", done.len());
}

#[test]
fn a_store_without_checkpoints_confirms_no_ack_above_the_commit() {
    let (mut rig, batch) = holding_unordered(3, false);
    rig.ack(&batch, &[0, 2]);
    assert_eq!(rig.flushed(rig.up_to(0)), Ok(()));
    let blocked = Err(NotStored::NoCheckpoints { name: log(0).name, blocking: 1 });
    assert_eq!(rig.flushed(AcksToConfirm::Stream(batch.client)), blocked);
    rig.ack(&batch, &[1]);
    assert_eq!(rig.flushed(AcksToConfirm::Stream(batch.client)), Ok(()));
}

#[test]
fn lost_acks_are_made_good_by_their_own_partition_and_no_other() {
    let mut rig = Rig::new(policy(KEYED), 2);
    let client = rig.client();
    for partition in 0..2 {
        rig.fetch_into(partition, [None].into_iter(), b"");
        let batch = rig.take_one();
        rig.ack(&batch, &[]);
        if partition == 0 {
            rig.core.remove(rig.partitions[0], "lost", rig.now);
        }
    }
    assert!(matches!(rig.flushed(AcksToConfirm::Stream(client)), Err(NotStored::PartitionGone { .. })));

    rig.assign(Start::new(log(0), Position::at(1), Origin::Checkpoint));

    assert_eq!(rig.flushed(AcksToConfirm::Stream(client)), Ok(()));
}

#[test]
fn a_call_that_waits_for_everything_hears_once_that_an_earlier_call_lost_its_acks() {
    let (mut rig, batch) = holding("ab");
    let ack = Settlement { offsets: Offsets::All, outcome: Outcome::Ack };
    rig.core.settle(None, [(Some(batch.lease), &ack)].into_iter(), rig.now).unwrap();
    rig.core.remove(rig.partitions[0], "lost", rig.now);

    assert!(matches!(rig.flushed(AcksToConfirm::Everything), Err(NotStored::PartitionGone { .. })));
    assert_eq!(rig.flushed(AcksToConfirm::Everything), Ok(()));
}
