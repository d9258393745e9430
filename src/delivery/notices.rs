//! What delivery tells people: counts, and notices about the records that hold a partition back.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Action, Delivery, draft::WireSize, failures::Hindrance, lanes::Wait, partition::Partition, policy::Ordering,
};
use crate::model::{AssignmentId, Batch, Code, Notice, Tally, Unwritten, UnwrittenKind};

/// A condition that comes and goes is worth saying, but not each time.
const REPEAT_INTERVAL: Duration = Duration::from_secs(60);
/// To find out why the budget is full takes a look at every lane.
const BUDGET_LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// That a shorter wait ends with a restart is not worth a notice.
const LONG_WAIT: Duration = Duration::from_secs(60);
/// A flood of rejects must not become a flood of notices. This many of a partition's records get a notice each, and
/// later ones only when the count has doubled.
const SINGLY_REPORTED: usize = 20;

/// What has been said of a partition, so that it is not said again.
#[derive(Default)]
pub struct Reported {
    too_large: Option<i64>,
    parked: usize,
    undecodable: usize,
    dead_letter: Option<Notice>,
    budget: Condition,
    budget_looked_at: Option<Instant>,
    unstored: Condition,
    output: Condition,
    /// It holds while the partition stays paused.
    pub repeat: Option<Notice>,
}

#[derive(Default)]
struct Condition {
    holds: Option<Notice>,
    said_at: Option<Instant>,
}

impl Condition {
    /// Returns the notice if it is to be announced.
    fn set(&mut self, notice: Option<Notice>, now: Instant) -> Option<Action> {
        let is_news = self.holds.is_none() && self.said_at.is_none_or(|at| now >= at + REPEAT_INTERVAL);
        self.holds = notice;
        let news = self.holds.clone().filter(|_| is_news)?;
        self.said_at = Some(now);
        Some(Action::Notice(news))
    }
}

impl Partition {
    pub(super) fn report_undecodable(&mut self, offset: i64) -> Option<Notice> {
        self.reported.undecodable += 1;
        if self.reported.undecodable > SINGLY_REPORTED && !self.reported.undecodable.is_power_of_two() {
            return None;
        }
        Some(Notice::undecodable(self.name(), offset, self.failures.reason(offset)?))
    }

    pub(super) fn report_parked(&mut self, offset: i64) -> Option<Notice> {
        let among_oldest =
            self.failures.all_rejected().take(SINGLY_REPORTED).any(|oldest| oldest.slot.offset == offset);
        if !among_oldest && self.failures.parked() < self.reported.parked * 2 {
            return None;
        }
        self.reported.parked = self.failures.parked();
        Some(self.parked_notice(offset))
    }

    /// One record speaks for its partition, and speaks again only with a new cause.
    pub(super) fn report_failed_dead_letter(&mut self, offset: i64, cause: &str) -> Option<Notice> {
        let name = self.name();
        let message = format!("the record at offset {offset} of {name} stays until it is dead-lettered: {cause}");
        let notice = Notice::new(Code::DeadLetterFailed, message).record(name, offset);
        if self.dead_letter_notice().is_some_and(|said| said.offset != notice.offset || *said == notice) {
            return None;
        }
        Some(self.reported.dead_letter.insert(notice).clone())
    }

    /// It holds for as long as its record waits for a dead letter.
    fn dead_letter_notice(&self) -> Option<&Notice> {
        let notice = self.reported.dead_letter.as_ref()?;
        self.failures.rejected(notice.offset?)?.topic.as_ref()?;
        Some(notice)
    }

    pub(super) fn forget_dead_letter_notice(&mut self) {
        self.reported.dead_letter = None;
    }

    fn parked_notice(&self, offset: i64) -> Notice {
        let name = self.name();
        let others = match self.failures.parked() {
            1 => String::new(),
            parked => format!(" ({parked} are parked in this partition)"),
        };
        let message = format!(
            "the record at offset {offset} of {name} was rejected and is parked{others}: it holds up its lane and the \
             commit; `outrigger retry` or `outrigger skip` frees it, as does setting retry.dead_letter_topic"
        );
        let reason = self.failures.reason(offset).filter(|reason| !reason.is_empty());
        let private = reason.map(|reason| format!("; the reason given was {reason:?}")).unwrap_or_default();
        Notice::new(Code::RecordParked, message).record(name, offset).private(private)
    }

    fn too_large_notice(&self, receivable: WireSize) -> Option<Notice> {
        let (slot, needed) = self.lanes.largest_set_aside()?;
        // If all that ask want text, it is that size which they need.
        let size = needed.of(receivable.of(false) == 0);
        (!receivable.less(Batch::framing(self.name())).covers(needed))
            .then(|| Notice::too_large(self.name(), slot.offset, size))
    }

    /// What the last commit had no room for.
    fn overflow_notice(&self) -> Option<Notice> {
        let (name, stored) = (self.name(), self.progress.stored()?);
        let lacks_pause = !self.has_unstored_changes() && stored.paused_at_ms.is_some() != self.paused_at_ms.is_some();
        let left_out = [
            (stored.complete_to < i64::MAX).then(|| format!("the acks from offset {} on", stored.complete_to)),
            (stored.troubles_left_out > 0)
                .then(|| format!("the attempts, waits or parking of {} records", stored.troubles_left_out)),
            (self.may_be_compacted && stored.done.lacks_hashes())
                .then(|| "the hashes that keep the acks if compaction takes a blocked record".into()),
            lacks_pause.then(|| "an operator's last pause or resume".into()),
        ];
        let left_out: Vec<_> = left_out.into_iter().flatten().collect();
        let waits =
            if self.journal.overflows() { "the outputs of those acks wait, and no new records are read; " } else { "" };
        let message = format!(
            "the checkpoint of {name} has no room for {}, which a restart or a rebalance would therefore forget; {waits}no \
             record is lost, and room comes free as the oldest records get done",
            left_out.join(", or for ")
        );
        (!left_out.is_empty()).then(|| Notice::new(Code::CheckpointFull, message).record(name, stored.offset()))
    }

    /// What would last, if the store kept checkpoints.
    fn no_checkpoint_notice(&self, now: Instant) -> Option<Notice> {
        let is_long = |(_, hindrance)| matches!(hindrance, Hindrance::Until(due, Wait::Backoff | Wait::NotNow) if due > now + LONG_WAIT);
        let what = if self.paused_at_ms.is_some() {
            "ends its pause"
        } else if self.failures.parked() > 0 || !self.failures.is_empty() && self.lanes.waits().any(is_long) {
            "delivers its parked and waiting records at once, and may forget their attempts"
        } else {
            return None;
        };
        let message = format!(
            "the offset of {} is in ZooKeeper, which keeps no checkpoint, so a restart or a rebalance {what}; with \
             --offset-storage dual or kafka that would last",
            self.name()
        );
        Some(Notice::new(Code::NoCheckpoint, message).partition(self.name()))
    }
}

impl Delivery {
    pub(super) fn report_too_large(&mut self, id: AssignmentId) {
        let partition = self.partitions.get_mut(&id).expect("it is being served");
        let offset = partition.lanes.largest_set_aside().map(|(slot, _)| slot.offset);
        if offset != partition.reported.too_large {
            let notice = partition.too_large_notice(self.receivable);
            partition.reported.too_large = notice.as_ref().and_then(|notice| notice.offset);
            self.actions.extend(notice.map(Action::Notice));
        }
    }

    /// Says what the store lacks of the partition's state.
    pub(super) fn report_unstored(&mut self, id: AssignmentId, now: Instant) {
        let partition = self.partitions.get_mut(&id).expect("the caller looked");
        let notice = if self.commits.keeps_checkpoints() {
            partition.overflow_notice()
        } else {
            partition.no_checkpoint_notice(now)
        };
        self.actions.extend(partition.reported.unstored.set(notice, now));
    }

    /// With None, an output has been written. A record that is to blame itself tells its cause in its own way.
    pub(super) fn report_unwritten(&mut self, id: AssignmentId, unwritten: Option<&Unwritten>, now: Instant) {
        let partition = self.partitions.get_mut(&id).expect("the caller looked");
        let notice = match unwritten {
            None => None,
            Some(Unwritten {
                kind: UnwrittenKind::Never | UnwrittenKind::Suspect | UnwrittenKind::InRefusedBatch,
                ..
            }) => return,
            Some(Unwritten { cause, .. }) => {
                let message =
                    format!("records of {} are not done, and are tried again: the output {cause}", partition.name());
                Some(Notice::new(Code::OutputFailed, message).partition(partition.name()))
            }
        };
        self.actions.extend(partition.reported.output.set(notice, now));
    }

    /// Whether the memory budget is what keeps the partition from being read.
    pub fn set_starved(&mut self, id: AssignmentId, starved: bool, now: Instant) {
        let Some(partition) = self.partitions.get_mut(&id) else { return };
        partition.starved = starved;
        // While it has records that no lane has seen, it is the client that it waits for.
        if !starved || partition.ledger.unseen_records() > 0 {
            partition.reported.budget.holds = None;
            return;
        }
        if partition.reported.budget_looked_at.is_some_and(|at| now < at + BUDGET_LOOK_INTERVAL) {
            return;
        }
        partition.reported.budget_looked_at = Some(now);
        let notice = self.budget_notice(&self.partitions[&id]);
        let partition = self.partitions.get_mut(&id).expect("it was there above");
        self.actions.extend(partition.reported.budget.set(notice, now));
    }

    /// Records that are held or will be shelved free their memory by themselves. Those that block a lane do not.
    fn budget_notice(&self, partition: &Partition) -> Option<Notice> {
        let (name, blocked) = (partition.name(), self.blocked_lanes(partition));
        let stuck = blocked.len().max(partition.failures.all_rejected().len());
        let message = format!(
            "{name} is read only as room comes free, since {stuck} records that are parked or wait for a retry fill its share \
             of --memory-budget; free them with `outrigger retry --all` or `outrigger skip --all`, or raise the budget"
        );
        let is_their_doing = stuck * 2 >= partition.ledger.records();
        let first = blocked.first().filter(|_| is_their_doing && self.policy.ordering != Ordering::Partition)?;
        Some(Notice::new(Code::BudgetFull, message).record(name, first.head.offset))
    }

    /// The notices that still hold.
    pub fn conditions(&self) -> Vec<Notice> {
        let mut notices = Vec::new();
        for partition in self.partitions.values() {
            let parked = partition.failures.all_rejected().find(|rejected| rejected.topic.is_none());
            notices.extend(parked.map(|rejected| partition.parked_notice(rejected.slot.offset)));
            notices.extend(partition.too_large_notice(self.receivable));
            notices.extend(partition.dead_letter_notice().cloned());
            let Reported { budget, unstored, output, repeat, .. } = &partition.reported;
            notices.extend([budget, unstored].into_iter().filter_map(|condition| condition.holds.clone()));
            // An operator may have skipped the last record whose output failed.
            notices.extend(
                output.holds.clone().filter(|_| !partition.failures.is_empty() || !partition.journal.is_empty()),
            );
            notices.extend(repeat.clone().filter(|_| partition.paused_at_ms.is_some()));
        }
        notices
    }

    /// The counts since the last call, by topic.
    pub fn take_tallies(&mut self) -> BTreeMap<Arc<str>, Tally> {
        let mut tallies = std::mem::take(&mut self.parting_tallies);
        for partition in self.partitions.values_mut() {
            *tallies.entry(partition.name().topic.clone()).or_default() += std::mem::take(&mut partition.tally);
        }
        tallies
    }

    /// Counts records of this partition that never reach delivery.
    pub fn add_to_tally(&mut self, id: AssignmentId, tally: Tally) {
        if let Some(partition) = self.partitions.get_mut(&id) {
            partition.tally += tally;
        }
    }
}
