//! What outlives a partition's assignment and the membership: the pauses, the gate, and the attempts of partitions that
//! have gone, in case they come back. A checkpoint keeps less of those, and ZooKeeper keeps no checkpoint.

use std::collections::BTreeMap;

use super::{
    failures::AttemptLog,
    gate::Gate,
    partition::{Origin, Partition, Start},
    pauses::{Pauses, Scope},
};
use crate::model::{Code, Notice, TopicId, TopicPartition};

/// Attempt counts kept for partitions that we no longer own, about 2 MiB. Past it only the checkpoint tells of them.
const REMEMBERED_RECORDS: usize = 16_000;
/// Of each partition's oldest records. A reason can take 1 KiB.
const REMEMBERED_REASONS: usize = 16;

#[derive(Default)]
pub struct History {
    partitions: BTreeMap<TopicPartition, Remembered>,
    records: usize,
    pub(super) pauses: Pauses,
    pub(super) gate: Gate,
}

struct Remembered {
    topic_id: TopicId,
    stored: Option<i64>,
    attempts: AttemptLog,
    left_group: bool,
}

impl History {
    pub(super) fn remember(&mut self, partition: &Partition) {
        // The oldest records are the ones that hold the partition back.
        let room = REMEMBERED_RECORDS.saturating_sub(self.records).min(REMEMBERED_RECORDS / 8);
        let attempts: AttemptLog = partition
            .failures
            .attempts()
            .iter()
            .take(room)
            .enumerate()
            .map(|(index, (&offset, attempts))| (offset, attempts.remembered(index < REMEMBERED_REASONS)))
            .collect();
        self.records += attempts.len();
        let remembered = Remembered {
            topic_id: partition.log.topic_id,
            stored: partition.progress.stored().map(|stored| stored.offset()),
            attempts,
            left_group: false,
        };
        if partition.paused_at_ms.is_some()
            && partition.progress.stored().is_some_and(|it| it.paused_at_ms == partition.paused_at_ms)
        {
            self.pauses.note_handed_on(partition.name());
        }
        self.partitions.insert(partition.name().clone(), remembered);
    }

    /// For a subscription that has ended, and whose pauses are in its checkpoints. It would not hear of their end.
    pub fn forget_pauses(&mut self) {
        self.pauses = Pauses::default();
    }

    pub fn resume(&mut self, scope: Scope, at_ms: u64) {
        self.pauses.set(scope, false, at_ms);
    }

    pub(super) fn note_left_group(&mut self) {
        for remembered in self.partitions.values_mut() {
            remembered.left_group = true;
        }
    }

    /// Returns the attempts that still apply, and a notice if the offset was moved in our absence.
    pub(super) fn recall(&mut self, start: &Start) -> (AttemptLog, Option<Notice>) {
        let (name, offset) = (&start.log.name, start.position.offset);
        let Some(Remembered { topic_id, stored, attempts, left_group }) = self.partitions.remove(name) else {
            return Default::default();
        };
        self.records -= attempts.len();
        let Some(stored) = stored else { return Default::default() };
        if start.origin == Origin::Unstored || topic_id != start.log.topic_id {
            return Default::default();
        }
        if start.origin == Origin::Checkpoint && offset < stored {
            // An operator has sought it back, through another sidecar or while the group was stopped.
            return Default::default();
        }
        // Kafka lets a tool move offsets only in an empty group. In a live one, a fellow member has just moved on.
        let moved = match start.origin {
            Origin::Foreign => offset < stored || offset > stored && left_group,
            Origin::Unknown => offset < stored,
            Origin::Checkpoint | Origin::Unstored => false,
        };
        if moved {
            let message = format!(
                "a tool or another consumer moved the group's offset of {name} from {stored} to {offset}, passing over \
                 {} offsets; earlier acks and attempts no longer count",
                (offset - stored).max(0)
            );
            return (AttemptLog::new(), Some(Notice::new(Code::OffsetReset, message).record(name, offset)));
        }
        (attempts, None)
    }
}
