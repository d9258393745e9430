//! Partitions coming and going.
//!
//! A revoke stops sending, waits for what is out, commits, and only then lets go. A loss drops everything and commits
//! nothing, since the partition may already have another owner. A partition comes only by `assign` and goes only by
//! `remove`, so the caller always knows which partitions there are.

use std::time::Instant;

use super::{
    Action, ClientId, Delivery, History, Timer,
    client::Presence,
    commit::COMMIT_TIMEOUT,
    partition::{Origin, Partition, Phase, Start},
};
use crate::model::{AssignmentId, Code, CommitFailure, Notice, TopicPartition};

impl Delivery {
    /// `id` must be new. `first_unused_id` tells where new ones begin.
    pub fn assign(&mut self, id: AssignmentId, start: Start, now: Instant) {
        self.highest_assignment = self.highest_assignment.max(id);
        let (attempts, notice) = self.history.recall(&start);
        self.actions.extend(notice.map(Action::Notice));
        let was_handed_on = start.origin == Origin::Checkpoint && self.history.pauses.was_handed_on(&start.log.name);
        let mut partition = Partition::new(start, &self.policy, attempts, self.rng.u64(..), self.clock.at(now));
        if !was_handed_on {
            partition.set_paused(self.history.pauses.decide(partition.name(), partition.paused_at_ms));
        }
        if partition.has_unstored_changes() {
            self.commits.want(&mut partition.progress, now);
        }
        assert!(self.partitions.insert(id, partition).is_none(), "an assignment's id was used twice");
        self.touch(id);
    }

    pub fn first_unused_id(&self) -> AssignmentId {
        AssignmentId(self.highest_assignment.0 + 1)
    }

    /// Begins the drain, or shortens it, to end by `until`. `Action::Drained` follows.
    pub fn revoke(&mut self, id: AssignmentId, until: Instant, now: Instant) {
        let Some(partition) = self.partitions.get_mut(&id) else { return };
        if partition.phase == Phase::Flowing {
            let asking =
                self.clients.iter().filter(|(_, it)| it.presence == Presence::Attached && it.options.hands_over);
            partition.to_hand_over = asking.map(|(&client, _)| client).collect();
        }
        partition.phase = match partition.phase {
            Phase::Flowing => Phase::Draining { until },
            Phase::Draining { until: earlier } => Phase::Draining { until: until.min(earlier) },
            Phase::Committing { .. } | Phase::Drained => return,
        };
        // What is done so far need not wait for the drain, in case the process does not live to see its end.
        if partition.has_unstored_changes() {
            self.commits.want(&mut partition.progress, now);
        }
        self.timers.insert((until, Timer::Phase(id)));
        self.advance_revoke(id, now);
    }

    /// The client has finished with those of the draining partitions that are `named`.
    pub fn hand_over(&mut self, client: ClientId, named: impl Fn(&TopicPartition) -> bool, now: Instant) {
        for (&id, partition) in &mut self.partitions {
            if named(partition.name()) && partition.to_hand_over.remove(&client) {
                self.timers.insert((now, Timer::Phase(id)));
            }
        }
    }

    pub(super) fn advance_revoke(&mut self, id: AssignmentId, now: Instant) {
        let Some(partition) = self.partitions.get_mut(&id) else { return };
        if let Phase::Draining { until } = partition.phase {
            let lacks_handover = !partition.to_hand_over.is_empty();
            let is_writing = partition.failures.is_writing() || partition.journal.is_writing_up_to(u64::MAX);
            if now < until && (!partition.leases.is_empty() || is_writing || lacks_handover) {
                return;
            }
            if lacks_handover {
                let name = partition.name();
                let message = format!(
                    "{name} moves on though a client has not handed it over, because the drain timeout passed; that \
                     client's hook for revoked partitions may run beside the next owner"
                );
                self.actions.push_back(Action::Notice(Notice::new(Code::WorkAbandoned, message).partition(name)));
            }
            let until = now + COMMIT_TIMEOUT;
            partition.phase = Phase::Committing { until };
            partition.progress.allow_another_try();
            self.timers.insert((until, Timer::Phase(id)));
            self.abandon(id, None, "the partition is moving, and the drain timeout passed", now);
        }
        let partition = self.partitions.get_mut(&id).expect("it was there above");
        let Phase::Committing { until } = partition.phase else { return };
        let unsaved = partition.has_unstored_changes();
        // A commit that is still on its way could land on top of the next owner's.
        let sending = self.commits.is_sending(id);
        if now >= until || !sending && (!unsaved || partition.progress.is_refused_alone()) {
            if unsaved {
                let (name, repeats) = (&partition.log.name, partition.done_since_commit());
                let message = format!(
                    "{name} was let go without its last commit, so the {repeats} records that were done since the one \
                     before come again"
                );
                self.actions.push_back(Action::Notice(Notice::new(Code::CommitFailed, message).partition(name)));
            }
            partition.phase = Phase::Drained;
            self.actions.push_back(Action::Drained(id));
        } else if !sending {
            self.commits.want(&mut partition.progress, now);
        }
    }

    /// No commit can be sent yet, for a reason that will pass. Those that wait for one start their wait anew.
    pub fn keep_waiting_for_commits(&mut self, now: Instant) {
        let later = now + COMMIT_TIMEOUT;
        for (&id, partition) in &mut self.partitions {
            if let Phase::Committing { until } = &mut partition.phase {
                self.timers.remove(&(std::mem::replace(until, later), Timer::Phase(id)));
                self.timers.insert((later, Timer::Phase(id)));
            }
        }
        self.postpone_flushes(later);
    }

    /// Some partition that is moving away still has work out.
    pub fn is_draining(&self) -> bool {
        self.partitions.values().any(|partition| matches!(partition.phase, Phase::Draining { .. }))
    }

    /// The offset up to which all is done.
    pub fn reached(&self, id: AssignmentId) -> i64 {
        self.partitions[&id].commit_point().offset
    }

    /// Drops the partition at once, with all that was not committed. `reason` goes to the clients that this concerns.
    pub fn remove(&mut self, id: AssignmentId, reason: &'static str, now: Instant) {
        self.abandon(id, None, reason, now);
        let partition = self.partitions.remove(&id).expect("only the caller removes partitions");
        self.note_lost_acks(id, &partition, reason);
        // A back-off can be days long. The partition's other timers are few, and soon fire to no effect.
        if !partition.failures.attempts().is_empty() {
            self.timers.retain(|(_, timer)| !matches!(timer, Timer::Lane(owner, _) if *owner == id));
        }
        *self.parting_tallies.entry(partition.name().topic.clone()).or_default() += partition.tally;
        self.history.remember(&partition);
        if !partition.journal.is_empty() {
            self.weigh_journals();
        }
    }

    /// The member has given up its partitions and leaves the group, so no answer to its last commit will come.
    pub fn left_group(&mut self, now: Instant) {
        self.commit_finished(Err(CommitFailure::Transient), now);
        self.history.note_left_group();
    }

    pub fn into_history(self) -> History {
        self.history
    }
}
