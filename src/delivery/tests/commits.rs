#![allow(clippy::single_range_in_vec_init, reason = "lists of ranges are what is compared")]

use super::rig::*;
use crate::{checkpoint::*, delivery::*, model::*};

pub fn holding(keys: &str) -> (Rig, Got) {
    let mut rig = Rig::new(policy(Ordering::Partition), 1);
    rig.client();
    rig.fetch(keys);
    let batch = rig.take_one();
    (rig, batch)
}

#[test]
fn the_commit_stays_at_the_first_record_that_failed() {
    let (mut rig, batch) = holding("abcdefghij");
    rig.ack(&batch, &[9, 8, 7, 6, 5, 4, 3, 2]);
    rig.settle(&batch, &[0, 1], retry());
    assert_eq!(rig.commit(), (0, vec![2..10]));
    assert_eq!(rig.take_one().offsets, [0, 1]);
}

#[test]
fn the_commit_passes_a_marker_only_behind_its_records() {
    let (mut rig, batch) = holding("ab");
    rig.core.fetched(rig.partitions[0], Vec::new(), Position::at(3));
    assert_eq!(rig.commit(), (0, vec![]));
    rig.ack(&batch, &[]);
    assert_eq!(rig.commit(), (3, vec![]));
}

#[test]
fn a_start_that_is_not_stored_is_committed_before_any_record_goes_out() {
    let mut rig = Rig::new(policy(Ordering::Partition), 0);
    rig.client();
    let id = rig.assign(Start::new(log(0), Position::at(5), Origin::Unstored));
    rig.core.fetched(id, vec![chunk([(5, None)], b"")], Position::at(6));
    assert!(rig.take().is_empty());
    assert_eq!(rig.commit(), (5, vec![]));
    assert_eq!(rig.take_one().offsets, [5]);
}

#[test]
fn a_malformed_settlement_keeps_the_good_one_before_it_from_applying() {
    let (mut rig, batch) = holding("ab");
    let acks = [0, 2].map(|offset| Settlement { offsets: Offsets::These(vec![offset]), outcome: Outcome::Ack });
    let error = rig.core.settle(None, acks.iter().map(|ack| (Some(batch.lease), ack)), rig.now).unwrap_err();
    assert_eq!((error.index, error.offset), (1, 2));
    assert_eq!(rig.commit(), (0, vec![]));
}

#[test]
fn a_revoke_waits_for_the_ack_and_its_commit_and_retries_that() {
    let (mut rig, batch) = holding("ab");
    rig.core.revoke(rig.partitions[0], rig.now + secs(10.0), rig.now);
    rig.wait(9.0);
    rig.ack(&batch, &[]);
    assert_eq!(rig.actions(), []);
    assert_eq!(rig.core.poll_commit(rig.now).unwrap()[0].1.position.offset, 2);
    rig.core.commit_finished(Err(CommitFailure::Transient), rig.now);
    rig.wait(0.1);
    assert_eq!(rig.actions(), []);
    assert_eq!(rig.core.poll_commit(rig.now).unwrap()[0].1.position.offset, 2);
    rig.core.commit_finished(Ok(()), rig.now);
    assert_eq!(rig.actions(), [Action::Drained(rig.partitions[0])]);
}

#[test]
fn an_ack_after_a_loss_is_stale_and_commits_nothing() {
    let (mut rig, batch) = holding("ab");
    rig.core.remove(rig.partitions[0], "lost", rig.now);
    assert_eq!(rig.settle(&batch, &[], Outcome::Ack), [Stale { index: 0, offsets: Offsets::All }]);
    rig.wait(60.0);
    assert!(rig.core.poll_commit(rig.now).is_none());
}

#[test]
fn only_a_commit_sent_after_the_doubt_ends_a_suspension() {
    let (mut rig, batch) = holding("a");
    rig.ack(&batch, &[]);
    rig.wait(1.0);
    rig.core.poll_commit(rig.now).unwrap();
    rig.core.suspend(rig.now);
    rig.fetch("b");
    rig.core.commit_finished(Ok(()), rig.now);
    assert!(rig.take().is_empty());
    rig.commit();
    assert_eq!(rig.take_one().offsets, [1]);
}

#[test]
fn a_partition_that_the_broker_refuses_does_not_hold_back_the_others() {
    let mut rig = Rig::new(policy(Ordering::Partition), 3);
    (0..3).for_each(|partition| rig.core.fetched(rig.partitions[partition], Vec::new(), Position::at(1)));
    for _ in 0..50 {
        rig.wait(0.1);
        if let Some(offsets) = rig.core.poll_commit(rig.now) {
            let refused = offsets.iter().any(|(name, _)| name.partition == 0);
            rig.core.commit_finished(if refused { Err(CommitFailure::Refused) } else { Ok(()) }, rig.now);
        }
    }
    assert_eq!(
        rig.partitions.iter().map(|&id| rig.core.report(id, rig.now).committed).collect::<Vec<_>>(),
        [Some(0), Some(1), Some(1)]
    );
}

#[test]
fn a_checkpoint_that_the_broker_refuses_shrinks_to_its_lowest_ranges() {
    let mut rig = Rig::new(policy(Ordering::None), 1);
    rig.attach(Window { max_batch_records: Some(1000), ..Window::default() });
    rig.fetch(&".".repeat(1000));
    let batch = rig.take_one();
    rig.ack(&batch, &(1..1000).step_by(2).collect::<Vec<_>>());
    let metadata = loop {
        rig.wait(1.0);
        let metadata = rig.core.poll_commit(rig.now).unwrap().remove(0).1.metadata;
        if metadata.len() <= 100 {
            break metadata;
        }
        rig.core.commit_finished(Err(CommitFailure::MetadataTooLarge), rig.now);
    };
    let Reading::Ours(checkpoint) = log(0).read(0, &metadata) else { panic!("{metadata:?}") };
    assert_eq!(checkpoint.done, done((0..13).map(|n| 2 * n + 1..2 * n + 2).collect()));
}

#[test]
fn a_drained_partition_is_whole_until_it_is_removed() {
    let mut rig = Rig::new(policy(KEYED), 1);
    rig.core.revoke(rig.partitions[0], rig.now + secs(10.0), rig.now);
    assert_eq!(rig.core.report(rig.partitions[0], rig.now).committed, Some(0));
    assert_eq!(rig.actions(), [Action::Drained(rig.partitions[0])]);
    rig.wait(60.0);
    assert!(rig.core.poll_commit(rig.now).is_none(), "it was committed after its drain");
}

#[test]
fn commits_that_have_shrunk_serve_every_partition_in_turn_and_grow_back() {
    let mut rig = Rig::new(policy(KEYED), 8);
    let mut commit = |result| {
        rig.wait(1.0);
        for &id in &rig.partitions {
            rig.core.fetched(id, Vec::new(), Position::at(rig.core.reached(id) + 1));
        }
        let offsets = rig.core.poll_commit(rig.now).unwrap();
        rig.core.commit_finished(result, rig.now);
        offsets.iter().map(|(name, _)| name.partition).collect::<Vec<_>>()
    };
    for _ in 0..4 {
        commit(Err(CommitFailure::TooLarge));
    }

    let mut served: Vec<_> = (0..8).flat_map(|_| commit(Ok(()))).collect();

    served.sort_unstable();
    assert_eq!(served, [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!((0..8).map(|_| commit(Ok(())).len()).last(), Some(8));
}
