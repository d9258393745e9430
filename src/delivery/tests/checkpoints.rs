//! A checkpoint of a log that has been truncated since.

use super::rig::*;
use crate::{checkpoint::*, delivery::*, model::*};

/// Offset 0 is not done, and 1 to 19 were, under leader epoch 0.
fn resumed() -> Rig {
    let mut rig = Rig::new(policy(Ordering::None), 0);
    let checkpoint = Checkpoint { done: done(vec![1..10, 10..20]), ..Checkpoint::default() };
    let start = Start { checkpoint, ..Start::new(log(0), Position::at(0), Origin::Checkpoint) };
    let id = rig.assign(start);
    rig.partitions.push(id);
    rig.client();
    rig.core.fetched(rig.partitions[0], vec![chunk((0..5).map(|offset| (offset, None)), b"")], Position::at(5));
    rig
}

#[test]
fn records_written_after_a_truncation_are_not_taken_for_done() {
    for sees_the_short_log in [true, false] {
        let mut rig = resumed();
        if sees_the_short_log {
            rig.core.reached_end(rig.partitions[0]);
        }
        let mut rewritten = chunk((5..25).map(|offset| (offset, None)), b"");
        rewritten.leader_epoch = i32::from(!sees_the_short_log);
        rig.core.fetched(rig.partitions[0], vec![rewritten], Position::at(25));
        assert_eq!(rig.take_one().offsets, [0].into_iter().chain(5..25).collect::<Vec<_>>());
        assert_eq!(rig.notices().iter().map(|notice| notice.code).collect::<Vec<_>>(), [Code::OffsetReset]);
    }
}

#[test]
fn what_a_truncation_has_undone_is_not_stored_again() {
    let mut rig = resumed();
    rig.core.reached_end(rig.partitions[0]);
    assert_eq!(rig.commit().1.last(), Some(&(1..5)));
}
