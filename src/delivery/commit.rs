//! When to commit, and what.
//!
//! One commit is in flight at a time: librdkafka retries on its own, so of two that overlap the older can land last.
//! Each is built afresh from the partitions still owned, since a classic broker does not check ownership.

use std::time::{Duration, Instant};

use super::{
    Delivery, NotStored,
    describe::Room,
    pace::Pace,
    partition::{Partition, Phase},
    progress::{Progress, Stored},
    transactions::Part,
};
use crate::{
    backoff::Backoff,
    model::{AssignmentId, CommitFailure, Committed, TopicPartition},
};

/// How long a flush or a drained partition waits for its commit, before the one reports failure and the other lets go
/// without. It covers a change of the coordinator. The time in which the member waits in a join does not count.
pub const COMMIT_TIMEOUT: Duration = Duration::from_secs(12);
/// The default of the broker's `offset.metadata.max.bytes`.
const METADATA_LEN: usize = 4096;
/// A whole commit is one batch in `__consumer_offsets`, by default of at most 1 MiB.
const COMMIT_BYTES: usize = 768 << 10;
/// What a partition takes in that batch beside its topic and metadata: a group id at its longest, and numbers.
const ENTRY_BYTES: usize = 320;
/// The first retry comes soon, since a revoke may be waiting on it.
const BACKOFF: Backoff = Backoff { initial: Duration::from_millis(25), max: Duration::from_secs(1) };
/// How long a size limit stays down after a refusal. A broker that really has a low limit refuses one commit this often.
const LIMIT_HOLD: Duration = Duration::from_secs(10);
/// A failure brings the next round forward, so that a crash does not forget it. That happens at most this often.
const HASTE: Duration = Duration::from_secs(1);
/// Readers see outputs only once their transaction is committed, so transactions come at least this often.
const TRANSACTION_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct CommitSettings {
    pub interval: Duration,
    /// A partition that has not moved is committed in the first round after this long, which proves membership and
    /// keeps lag tools calm.
    pub refresh: Duration,
    /// The store keeps a commit's metadata, and not only its offset.
    pub keeps_checkpoints: bool,
    /// How much of the memory budget the journals may take.
    pub max_output_bytes: usize,
}

/// A size that the broker may limit without telling us the limit. It shrinks at a refusal. It grows back later, since
/// the broker may be changed, and since Kafka answers an oversized commit as it answers any internal error.
struct SizeLimit {
    bytes: usize,
    max: usize,
    held_until: Instant,
}

impl SizeLimit {
    fn new(max: usize, now: Instant) -> Self {
        Self { bytes: max, max, held_until: now }
    }

    fn halve(&mut self, refused_bytes: usize, now: Instant) {
        (self.bytes, self.held_until) = (refused_bytes / 2, now + LIMIT_HOLD);
    }

    fn grow(&mut self, now: Instant) {
        if now >= self.held_until {
            self.bytes = (self.bytes * 2).max(1).min(self.max);
        }
    }
}

/// What became of one partition's share of a commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Stored,
    /// The store has it, which does not show that the group still counts us as its owner.
    FoundStored,
    Failed(CommitFailure),
    /// Nothing is stored, and the next commit can go at once.
    Again,
}

struct InFlight {
    /// In the order of their ids.
    entries: Vec<(AssignmentId, Stored, Option<Part>)>,
    bytes: usize,
    output_bytes: usize,
    longest_metadata: usize,
    sent_at: Instant,
    /// It was sent after the last doubt about ownership arose.
    proves_ownership: bool,
}

pub struct Commits {
    settings: CommitSettings,
    in_flight: Option<InFlight>,
    /// The member cannot commit now.
    held: bool,
    next_round: Instant,
    /// The time to which a round was last brought forward.
    hastened: Option<Instant>,
    /// No partition is due before this, so that `poll_commit` seldom has to look at them.
    next_look: Instant,
    metadata_limit: SizeLimit,
    /// The broker is known to refuse metadata of this length.
    refused_metadata: usize,
    commit_limit: SizeLimit,
    pace: Pace,
}

impl Commits {
    pub fn new(settings: CommitSettings, now: Instant) -> Self {
        Self {
            settings,
            in_flight: None,
            held: false,
            next_round: now + settings.interval,
            hastened: None,
            next_look: now,
            metadata_limit: SizeLimit::new(if settings.keeps_checkpoints { METADATA_LEN } else { 0 }, now),
            refused_metadata: usize::MAX,
            commit_limit: SizeLimit::new(COMMIT_BYTES, now),
            pace: Pace::new(2 * settings.max_output_bytes),
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        if self.in_flight.is_some() || self.held { None } else { Some(self.next_look) }
    }

    pub fn want(&mut self, progress: &mut Progress, now: Instant) {
        progress.want();
        self.next_look = self.next_look.min(now);
    }

    /// A record's attempts or its wait have changed.
    pub fn hasten(&mut self, now: Instant) {
        let due = self.hastened.map_or(now, |last| now.max(last + HASTE));
        if self.settings.keeps_checkpoints && due < self.next_round {
            (self.hastened, self.next_round, self.next_look) = (Some(due), due, self.next_look.min(due));
        }
    }

    pub fn begin_round(&mut self, now: Instant) {
        (self.next_round, self.next_look) = (self.next_round.min(now), self.next_look.min(now));
    }

    pub fn max_output_bytes(&self) -> usize {
        self.settings.max_output_bytes
    }

    /// Those of the commit in flight, if it is a transaction.
    pub fn parts(&self) -> impl Iterator<Item = (AssignmentId, &Part)> {
        self.in_flight.iter().flat_map(|commit| &commit.entries).filter_map(|(id, _, part)| Some((*id, part.as_ref()?)))
    }

    pub fn keeps_checkpoints(&self) -> bool {
        self.settings.keeps_checkpoints
    }

    pub fn is_sending(&self, id: AssignmentId) -> bool {
        self.in_flight.as_ref().is_some_and(|commit| commit.entries.binary_search_by_key(&id, |(id, ..)| *id).is_ok())
    }

    pub fn checkpoint_room(&self) -> Room {
        Room { max_len: self.metadata_limit.bytes, refused_len: self.refused_metadata }
    }

    /// Why a commit leaves out records that are done.
    pub fn why_incomplete(&self, partition: &Partition) -> NotStored {
        let (name, blocking) = (partition.name().clone(), partition.commit_point().offset);
        if self.settings.keeps_checkpoints {
            NotStored::CheckpointFull { name, blocking }
        } else {
            NotStored::NoCheckpoints { name, blocking }
        }
    }

    fn adjust_limits(&mut self, result: Result<(), CommitFailure>, now: Instant) {
        let Some(commit) = &self.in_flight else { return };
        self.pace.learn(commit.output_bytes, now - commit.sent_at, result.is_ok());
        match result {
            Ok(()) => {
                self.metadata_limit.grow(now);
                self.commit_limit.grow(now);
                if commit.longest_metadata >= self.refused_metadata {
                    self.refused_metadata = usize::MAX;
                }
            }
            Err(CommitFailure::MetadataTooLarge) => {
                self.metadata_limit.halve(self.metadata_limit.bytes, now);
                self.refused_metadata = commit.longest_metadata;
            }
            Err(CommitFailure::TooLarge) => self.commit_limit.halve(commit.bytes, now),
            Err(CommitFailure::Transient | CommitFailure::Refused) => {}
        }
    }
}

impl Delivery {
    /// The next commit to send. Answer with `commit_finished`, unless `transaction` says that it is one.
    pub fn poll_commit(&mut self, now: Instant) -> Option<Vec<(TopicPartition, Committed)>> {
        if self.commits.next_deadline().is_none_or(|next| now < next) {
            return None;
        }
        let due = self.due_partitions(now);
        let first = &self.partitions[due.first()?];
        let first_name = first.name().clone();
        let batch_key = first.progress.batch_key(&first_name);

        let mut commit = InFlight {
            entries: Vec::new(),
            bytes: 0,
            output_bytes: 0,
            longest_metadata: 0,
            sent_at: now,
            proves_ownership: true,
        };
        let mut offsets = Vec::new();
        for id in due {
            let partition = &self.partitions[&id];
            if partition.progress.batch_key(&partition.log.name) != batch_key {
                continue;
            }
            let (stored, part) = if partition.journal.is_transactional {
                let room = self.commits.pace.bytes().saturating_sub(commit.output_bytes);
                let (stored, part) = self.next_part(id, room, now);
                commit.output_bytes += part.bytes;
                (stored, Some(part))
            } else {
                (self.next_commit(id, None, now), None)
            };
            let (partition, committed) = (self.partitions.get_mut(&id).expect("it is due"), stored.committed.clone());
            partition.progress.sent();
            commit.bytes += ENTRY_BYTES + partition.name().topic.len() + committed.metadata.len();
            commit.longest_metadata = commit.longest_metadata.max(committed.metadata.len());
            commit.entries.push((id, stored, part));
            offsets.push((partition.name().clone(), committed));
            if commit.bytes >= self.commits.commit_limit.bytes || commit.output_bytes > self.commits.pace.bytes() {
                break;
            }
        }
        commit.entries.sort_unstable_by_key(|(id, ..)| *id);
        self.commits.in_flight = Some(commit);
        Some(offsets)
    }

    /// While they are held, `poll_commit` gives nothing.
    pub fn hold_commits(&mut self, held: bool) {
        self.commits.held = held;
    }

    /// Those that have waited longest come first, so that none starves when a commit cannot take them all.
    fn due_partitions(&mut self, now: Instant) -> Vec<AssignmentId> {
        let commits = &mut self.commits;
        let new_round = now >= commits.next_round;
        if new_round {
            let most = if self.policy.exactly_once { TRANSACTION_INTERVAL } else { Duration::MAX };
            commits.next_round = now + commits.settings.interval.min(most);
        }
        commits.next_look = commits.next_round;
        let mut due = Vec::new();
        for (&id, partition) in &mut self.partitions {
            if partition.phase == Phase::Drained {
                continue;
            }
            if new_round {
                partition.progress.want_if_behind(partition.ledger.version(), commits.settings.refresh, now);
            }
            if let Some(at) = partition.progress.due() {
                commits.next_look = commits.next_look.min(at);
                if at <= now {
                    due.push((at, id));
                }
            }
        }
        due.sort_unstable();
        due.into_iter().map(|(_, id)| id).collect()
    }

    pub fn commit_finished(&mut self, result: Result<(), CommitFailure>, now: Instant) {
        self.commits.adjust_limits(result, now);
        self.commit_answered(|_, _| result.map_or_else(Answer::Failed, |()| Answer::Stored), now);
    }

    /// `answer` is given each partition that is still ours, and what was sent for it.
    pub(super) fn commit_answered(&mut self, mut answer: impl FnMut(&Partition, &Committed) -> Answer, now: Instant) {
        let Some(commit) = self.commits.in_flight.take() else { return };
        self.commits.next_look = now;
        let (is_alone, is_transaction) = (commit.entries.len() == 1, commit.entries[0].2.is_some());
        // One time serves all of them, or jitter would scatter them over many commits.
        let mut retry_at = None;
        for (id, stored, part) in commit.entries {
            let Some(partition) = self.partitions.get_mut(&id) else { continue };
            match answer(partition, &stored.committed) {
                answer @ (Answer::Stored | Answer::FoundStored) => {
                    partition.commit_confirmed(stored, commit.proves_ownership && answer == Answer::Stored, now);
                    if !partition.progress.is_owned() {
                        partition.progress.want();
                    }
                    if let Some(part) = part {
                        self.part_committed(id, part, now);
                    }
                    self.report_unstored(id, now);
                }
                Answer::Again => partition.progress.want(),
                Answer::Failed(failure) => {
                    // The outcome of a transaction is never left in doubt.
                    partition.progress.failed((!is_transaction).then_some(stored), failure, |failures| {
                        *retry_at.get_or_insert_with(|| now + BACKOFF.after(failures, &mut self.rng))
                    });
                    if is_alone && failure == CommitFailure::Refused {
                        self.fail_flushes(id, &NotStored::CommitFailed);
                    }
                }
            }
            self.partition_changed(id, now);
        }
        if is_transaction {
            self.weigh_journals();
        }
        self.resolve_flushes();
    }

    /// What a checkpoint keeps of the partition's failures has changed.
    pub(super) fn failures_changed(&mut self, id: AssignmentId, now: Instant) {
        if self.commits.keeps_checkpoints() {
            self.partitions.get_mut(&id).expect("the caller looked").ledger.note_change();
            self.commits.hasten(now);
        }
    }

    /// Commits all that is done so far, without waiting for the next round.
    pub fn commit_soon(&mut self, now: Instant) {
        for partition in self.partitions.values_mut().filter(|partition| partition.has_unstored_changes()) {
            self.commits.want(&mut partition.progress, now);
        }
    }

    /// We may have been replaced without hearing of it. Nothing goes out until a new commit is confirmed.
    pub fn suspend(&mut self, now: Instant) {
        if let Some(commit) = &mut self.commits.in_flight {
            commit.proves_ownership = false;
        }
        for partition in self.partitions.values_mut() {
            partition.progress.doubt_ownership();
            self.commits.want(&mut partition.progress, now);
        }
    }

    /// Sends nothing of a partition just assigned until its start is committed.
    pub fn commit_first(&mut self, id: AssignmentId, now: Instant) {
        if let Some(partition) = self.partitions.get_mut(&id) {
            partition.progress.doubt_ownership();
            self.commits.want(&mut partition.progress, now);
        }
    }

    /// Some partition's last commit failed.
    pub fn is_commit_failing(&self) -> bool {
        self.partitions.values().any(|partition| partition.progress.is_failing())
    }

    pub fn is_suspended(&self) -> bool {
        self.partitions.values().any(|partition| partition.progress.is_suspended() && !partition.progress.was_refused())
    }
}
