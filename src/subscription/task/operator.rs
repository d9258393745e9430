//! What an operator may ask of a running subscription. Each runs within its task, between two events.

use std::time::{Duration, SystemTime};

use tokio::sync::oneshot;
use tracing::info;

use super::{Life, Task};
use crate::{
    delivery::{
        BreakerReport, FlushId, LimitChange, LimitReport, PartitionReport, RecordReport, RecordState, Scope, Start,
    },
    error::Error,
    model::{AssignmentId, Code, Notice, TopicPartition},
    subscription::{
        clients::Waiter,
        snapshot::{ClientSnapshot, PartitionSnapshot, PartitionState, Snapshot},
    },
};

/// Says whether a commit has covered a change.
pub type Confirmation = oneshot::Receiver<Result<(), Error>>;

#[derive(Clone, Debug)]
pub struct Move {
    pub name: TopicPartition,
    /// Up to where all was done, if it had started.
    pub from: Option<i64>,
    pub to: i64,
}

/// All of it waits, or some of it will until someone steps in.
fn is_blocked(report: &PartitionReport) -> bool {
    let needs_help = |record: &RecordReport| {
        matches!(record.state, RecordState::TooLarge | RecordState::Undecoded | RecordState::Damaged)
    };
    report.counts.blocks_all
        || report.parked > 0
        || report.blocking.iter().chain(&report.oldest_blocked).any(needs_help)
}

impl Task {
    pub fn snapshot(&mut self) -> Snapshot {
        self.count_records();
        self.show_holds();
        self.show_stalls();
        if let Some(joined) = self.life.joined_mut() {
            // This brings the memory that is in use up to date.
            joined.feed.sweep(&self.delivery, &mut self.notices, self.now);
        }
        let assignment = self.life.joined().map(|joined| &joined.membership.assignment);
        let partition = |(name, state, id): (&TopicPartition, _, Option<AssignmentId>)| {
            let mut report = id.map(|id| self.delivery.report(id, self.now));
            if let Some(report) = report.as_mut().filter(|report| report.blocking.is_none()) {
                report.blocking =
                    self.undecoded(name).map(|(_, record)| record).or_else(|| Some(self.damaged(name)?.1));
            }
            let shown = report
                .iter()
                .flat_map(|report| report.blocking.iter().chain(&report.oldest_stalled).chain(&report.oldest_blocked));
            let holders = shown.filter_map(|record| Some((record.offset, self.holder(record)?))).collect();
            let state = match (state, &report) {
                (PartitionState::Flowing, Some(report)) if report.stalled > 0 => PartitionState::Stalled,
                (PartitionState::Flowing, Some(report)) if is_blocked(report) => PartitionState::Blocked,
                _ => state,
            };
            let retention_left = self.life.joined().and_then(|joined| joined.membership.retention.left(name));
            PartitionSnapshot { name: name.clone(), state, report, holders, retention_left, end: None }
        };
        let clients = self.delivery.clients();
        Snapshot {
            spec: self.shown_spec(),
            paused: self.delivery.is_any_paused(),
            is_leaving: !matches!(self.life, Life::Opening | Life::Working { .. }) && !self.delivery.has_clients(),
            gate: self.delivery.gate_report(self.now),
            clients: clients
                .map(|c| ClientSnapshot { name: self.clients.name(c.id), attached: c.attached, held: c.held })
                .collect(),
            no_client_since: self.no_client_since().filter(|_| !self.clients.last_was_a_pull()),
            partitions: assignment.iter().flat_map(|it| it.states(&self.delivery)).map(partition).collect(),
            conditions: self.notices.standing().cloned().chain(self.delivery.conditions()).collect(),
            recent: self.notices.recent(),
        }
    }

    pub fn no_client_since(&self) -> Option<SystemTime> {
        let since = self.had_client_at;
        (!self.delivery.has_clients()).then(|| SystemTime::now() - self.now.saturating_duration_since(since))
    }

    pub fn member_id(&self) -> Option<String> {
        self.life.joined()?.membership.member_id()
    }

    pub(super) fn holder(&self, record: &RecordReport) -> Option<String> {
        if let RecordState::Held { by, .. } = record.state { Some(self.clients.name(by)) } else { None }
    }

    pub fn set_paused(&mut self, scope: Scope, paused: bool) -> Confirmation {
        info!(
            topic = scope.topic.as_deref(),
            partition = scope.partition,
            "an operator has {}",
            if paused { "paused" } else { "resumed" }
        );
        let flush = self.delivery.set_paused(scope, paused, self.now);
        self.show_holds();
        self.confirmation(flush)
    }

    /// Some of these partitions are ours, and do not know their start yet. They have no checkpoint to pause in.
    pub fn is_locating(&self, scope: &Scope) -> bool {
        let questions = self.life.joined().map(|joined| joined.membership.assignment.questions());
        questions.into_iter().flatten().any(|question| scope.includes(&question.name))
    }

    /// With None, the clients' limits hold again.
    pub fn change_limits(&mut self, change: Option<LimitChange>) -> LimitReport {
        info!(?change, "an operator has changed the rate limits");
        self.delivery.change_limits(change);
        self.show_holds();
        self.delivery.gate_report(self.now).limits
    }

    /// With None, it is on again.
    pub fn switch_breaker_off(&mut self, time: Option<Duration>) -> BreakerReport {
        self.delivery.switch_breaker_off(time.map(|time| self.now + time));
        self.show_holds();
        self.delivery.gate_report(self.now).breaker
    }

    pub(super) fn confirmation(&mut self, flush: FlushId) -> Confirmation {
        let (reply, confirmation) = oneshot::channel();
        self.clients.wait_for(flush, Waiter::Call(reply));
        confirmation
    }

    /// Moves all of the partitions, or none if one has gone since the caller looked.
    pub fn seek(&mut self, starts: Vec<Start>, dry_run: bool) -> Result<(Vec<Move>, Option<Confirmation>), Error> {
        let mut moves = Vec::new();
        for Start { log, position, .. } in &starts {
            if self.shutdown_at.is_some() {
                return Err(Error::ShuttingDown);
            }
            if !self.life.joined().is_some_and(|it| it.membership.assignment.keeps(&log.name)) {
                return Err(Error::Unreachable(format!("{} is moving to another member; call again", log.name)));
            }
            let from = self.flowing(&log.name).map(|id| self.delivery.reached(id));
            moves.push(Move { name: log.name.clone(), from, to: position.offset });
        }
        if dry_run {
            return Ok((moves, None));
        }
        self.restart_at(starts, "an operator moved the partition");
        for Move { name, from, to } in &moves {
            let was = from.map(|from| match to - from {
                passed @ 1.. => format!(" from {from}, passing over {passed} offsets"),
                _ => format!(" from {from}"),
            });
            let message = format!("an operator moved {name} to offset {to}{}", was.unwrap_or_default());
            self.notices.announce(Notice::new(Code::OffsetReset, message).record(name, *to));
        }
        self.shared.counters.count_seek(&self.spec.group);
        let moved: Vec<_> = moves.iter().filter_map(|moved| Some((self.flowing(&moved.name)?, None))).collect();
        let flush = self.delivery.flush_only(&moved, self.now);
        Ok((moves, Some(self.confirmation(flush))))
    }

    pub(super) fn flowing(&self, name: &TopicPartition) -> Option<AssignmentId> {
        self.life.joined()?.membership.assignment.flowing(name)
    }

    pub(super) fn restart_at(&mut self, starts: Vec<Start>, reason: &'static str) {
        if let Life::Working { joined, .. } = &mut self.life {
            let changes = joined.membership.assignment.restart_at(starts, reason, &mut self.notices);
            self.apply(changes);
        }
    }
}
