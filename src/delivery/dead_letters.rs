//! Sends rejected records on their way to the dead-letter topic, and tries again until it takes them.
//!
//! A record keeps the topic that it was rejected with, also when the client that named it goes away. Only a policy
//! with another topic redirects it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Action, Delivery, Timer, failures::Rejected, lanes::Met};
use crate::{
    backoff::Backoff,
    model::{AssignmentId, Chunk, Record, TopicPartition, Unwritten},
};

/// Between tries of a dead letter. The cap is how long a lane goes on waiting after the cause is mended.
const BACKOFF: Backoff = Backoff { initial: Duration::from_millis(500), max: Duration::from_secs(10) };
/// However many records wait for a topic that is missing, a partition tries no more than one in this time on average.
const RETRY_SPACING: Duration = Duration::from_millis(1);

/// A record to write to `topic`. Answer with `Delivery::dead_letter_written`.
pub struct DeadLetter {
    pub topic: Arc<str>,
    pub partition: AssignmentId,
    pub source: TopicPartition,
    pub attempts: u32,
    pub reason: Arc<str>,
    /// An earlier try to write it has, perhaps only for the company that it was in.
    pub has_failed: bool,
    chunk: Arc<Chunk>,
    index: usize,
}

impl DeadLetter {
    pub fn record(&self) -> Record<'_> {
        self.chunk.get(self.index)
    }
}

impl Delivery {
    /// Does what the lanes could not do themselves for the records that they have just taken in.
    pub(super) fn follow_up(&mut self, id: AssignmentId, met: &Met) {
        self.timers.extend(met.delayed.iter().map(|&(due, lane)| (due, Timer::Lane(id, lane))));
        for &offset in &met.undecodable {
            let partition = self.partitions.get_mut(&id).expect("it is being served");
            partition.tally.undecodable += 1;
            self.actions.extend(partition.report_undecodable(offset).map(Action::Notice));
            self.dispose_if_rejected(id, offset);
        }
        for &offset in &met.parked {
            self.dispose_if_rejected(id, offset);
        }
    }

    pub(super) fn dispose_if_rejected(&mut self, id: AssignmentId, offset: i64) {
        let partition = self.partitions.get_mut(&id).expect("the caller looked");
        if partition.failures.rejected(offset).is_none() {
            return;
        }
        if let Some(topic) = &self.policy.retry.dead_letter_topic {
            partition.failures.send_to(offset, topic);
            self.queue_dead_letter(id, offset);
        } else {
            self.actions.extend(partition.report_parked(offset).map(Action::Notice));
        }
    }

    pub(super) fn queue_dead_letter(&mut self, id: AssignmentId, offset: i64) {
        if let Some(partition) = self.partitions.get_mut(&id)
            && partition.failures.queue_write(offset)
        {
            self.dead_letters.push_back((id, offset));
        }
    }

    /// The policy names a new dead-letter topic, so every rejected record goes there, the parked ones too.
    pub(super) fn redirect_rejects(&mut self) {
        let mut rejected = Vec::new();
        for (&id, partition) in &mut self.partitions {
            partition.forget_dead_letter_notice();
            rejected.extend(partition.failures.all_rejected().map(|rejected| (id, rejected.slot.offset)));
        }
        for (id, offset) in rejected {
            self.dispose_if_rejected(id, offset);
        }
    }

    pub fn poll_dead_letter(&mut self) -> Option<DeadLetter> {
        loop {
            let (id, offset) = self.dead_letters.pop_front()?;
            let Some(partition) = self.partitions.get_mut(&id) else { continue };
            // After the drain no commit would cover the record, and the next owner would write it a second time.
            if partition.phase.is_past_drain() || !partition.failures.begin_write(offset) {
                partition.failures.end_write();
                continue;
            }
            let Rejected { slot, reason, topic, failed_writes, .. } =
                partition.failures.rejected(offset).expect("it was queued");
            let (chunk, index) = partition.ledger.locate(*slot);
            return Some(DeadLetter {
                topic: topic.clone().expect("a parked record is never queued"),
                partition: id,
                source: partition.name().clone(),
                attempts: partition.failures.tries(offset).failed,
                reason: reason.clone(),
                has_failed: *failed_writes > 0,
                chunk: chunk.clone(),
                index,
            });
        }
    }

    pub fn dead_letter_written(&mut self, id: AssignmentId, offset: i64, result: Result<(), Unwritten>, now: Instant) {
        let Some(partition) = self.partitions.get_mut(&id) else { return };
        partition.failures.end_write();
        match result {
            Ok(()) => partition.complete_dead_letter(offset),
            Err(unwritten) => self.dead_letter_failed(id, offset, &unwritten, now),
        }
        self.partition_changed(id, now);
    }

    pub(super) fn dead_letter_failed(&mut self, id: AssignmentId, offset: i64, unwritten: &Unwritten, now: Instant) {
        let partition = self.partitions.get_mut(&id).expect("the caller looked");
        if let Some(failed_writes) = partition.failures.write_failed(offset) {
            let spacing = RETRY_SPACING * partition.failures.all_rejected().len() as u32;
            let due = now + BACKOFF.after(failed_writes, &mut self.rng).max(spacing);
            self.timers.insert((due, Timer::DeadLetter(id, offset)));
            let cause = format!("the dead-letter {}", unwritten.cause);
            self.actions.extend(partition.report_failed_dead_letter(offset, &cause).map(Action::Notice));
        }
    }
}
