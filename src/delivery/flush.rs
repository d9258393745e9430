//! Tells a caller whether its acks are stored, so that their records will not come again.
//!
//! A confirmed commit is not enough for that. Acks above the committed offset are stored only if its checkpoint lists
//! them, and the checkpoint may be full, or the store may keep none. So each flush knows the highest offset that it
//! asks about in each partition, and compares it with what the commit really covered.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::{Action, ClientId, Delivery, commit::COMMIT_TIMEOUT, partition::Partition};
use crate::model::{AssignmentId, TopicId, TopicPartition};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FlushId(u64);

/// Stands for all `Settle` calls as the sender of acks. No stream has this id.
pub const CALLS: ClientId = ClientId(0);

/// What a flush must confirm.
pub enum AcksToConfirm {
    /// Every ack that this stream has sent, but for those that were stale.
    Stream(ClientId),
    /// What is done up to and including these offsets.
    UpTo(BTreeMap<AssignmentId, i64>),
    /// All that is done in the partitions that we have now, and the acks of earlier calls in those that have gone.
    Everything,
}

/// Why acks are not stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotStored {
    #[error("no commit was confirmed")]
    CommitFailed,
    #[error("{name} went before they were committed, since {reason}")]
    PartitionGone { name: TopicPartition, reason: &'static str },
    #[error("the checkpoint of {name} is full, with too many records that are not done from offset {blocking} on")]
    CheckpointFull { name: TopicPartition, blocking: i64 },
    #[error(
        "offset {blocking} of {name} is not done, and offsets in ZooKeeper have no checkpoint for the acks above it"
    )]
    NoCheckpoints { name: TopicPartition, blocking: i64 },
    #[error("the ack of offset {offset} of {name} was undone, since {reason}")]
    OutputRefused { name: TopicPartition, offset: i64, reason: Arc<str> },
}

/// One sender's acks in one partition that are not known to be stored.
#[derive(Clone, Copy, Debug, Default)]
pub struct Acks {
    /// That of the ledger after the last of them.
    pub version: u64,
    pub highest: i64,
}

/// Acks that were undone, or were not stored when their partition went. They stop counting as lost once the partition
/// gets past them with us.
pub struct LostAcks {
    topic_id: TopicId,
    highest: i64,
    why: NotStored,
}

impl LostAcks {
    fn are_redone(&self, partition: &Partition, offset: i64) -> bool {
        // The records of a topic that was deleted cannot come again.
        offset > self.highest || partition.log.topic_id.differs_from(self.topic_id)
    }
}

fn add_lost_acks(all: &mut BTreeMap<TopicPartition, LostAcks>, partition: &Partition, highest: i64, why: NotStored) {
    let highest = all.get(partition.name()).map_or(highest, |earlier| earlier.highest.max(highest));
    all.insert(partition.name().clone(), LostAcks { topic_id: partition.log.topic_id, highest, why });
}

/// What a flush waits for in one partition.
struct Need {
    partition: AssignmentId,
    version: u64,
    /// It asks about the journal's entries up to this number.
    last_entry: u64,
    /// None if it asks about no ack there.
    highest: Option<i64>,
}

pub struct Flush {
    id: FlushId,
    needs: Vec<Need>,
    deadline: Instant,
    /// It waits out a join. An operator is told after the usual time that the commit is still being tried.
    is_patient: bool,
}

impl Delivery {
    /// Commits all that is done so far, and reports with `Action::Flushed`.
    pub fn flush(&mut self, acks: AcksToConfirm, now: Instant) -> FlushId {
        self.commit_soon(now);
        let highest = match acks {
            AcksToConfirm::Stream(client) => self.unstored_acks(client),
            AcksToConfirm::UpTo(highest) => Ok(highest),
            AcksToConfirm::Everything => {
                let all =
                    self.unstored_acks(CALLS).map(|_| self.partitions.keys().map(|&id| (id, i64::MAX - 1)).collect());
                if all.is_err() {
                    // Calls never end as a stream does, so a loss is reported once. Otherwise none could succeed again.
                    self.lost_acks.remove(&CALLS);
                }
                all
            }
        };
        let needs = highest.map(|highest| {
            let need = |(&id, partition): (&AssignmentId, &Partition)| {
                let (version, highest) = (partition.ledger.version(), highest.get(&id).copied());
                // A start that is not stored yet holds nobody's acks, unless it was asked about.
                let matters = highest.is_some() || version > 0 && partition.has_unstored_changes();
                matters.then_some(Need {
                    partition: id,
                    version,
                    last_entry: if highest.is_some() { version } else { 0 },
                    highest,
                })
            };
            self.partitions.iter().filter_map(need).collect()
        });
        self.begin_flush(needs, true, now)
    }

    /// As `flush`, for an operator's change. It waits for no other partitions than these.
    pub fn flush_only(&mut self, highest: &[(AssignmentId, Option<i64>)], now: Instant) -> FlushId {
        self.commit_soon(now);
        let need = |&(id, highest)| Need {
            partition: id,
            version: self.partitions[&id].ledger.version(),
            last_entry: 0,
            highest,
        };
        self.begin_flush(Ok(highest.iter().map(need).collect()), false, now)
    }

    fn begin_flush(&mut self, needs: Result<Vec<Need>, NotStored>, is_patient: bool, now: Instant) -> FlushId {
        let id = FlushId(self.next_id());
        match needs {
            Ok(needs) => {
                self.flushes.push(Flush { id, needs, deadline: now + COMMIT_TIMEOUT, is_patient });
                self.resolve_flushes();
            }
            Err(why) => self.actions.push_back(Action::Flushed { flush: id, result: Err(why) }),
        }
        id
    }

    /// The sender's highest ack in each partition that still needs a commit. It fails if no commit could cover one.
    fn unstored_acks(&self, client: ClientId) -> Result<BTreeMap<AssignmentId, i64>, NotStored> {
        let mut open: BTreeMap<_, _> = self.lost_acks.get(&client).into_iter().flatten().collect();
        let mut highest = BTreeMap::new();
        for (&id, partition) in &self.partitions {
            let reached = partition.commit_point().offset;
            if open.get(partition.name()).is_some_and(|lost| lost.are_redone(partition, reached)) {
                open.remove(partition.name());
                highest.insert(id, reached - 1);
            }
            if let Some(acks) = partition.acked_by.get(&client) {
                highest.insert(id, acks.highest);
            }
        }
        match open.into_values().next() {
            Some(lost) => Err(lost.why.clone()),
            None => Ok(highest),
        }
    }

    pub(super) fn resolve_flushes(&mut self) {
        for mut flush in std::mem::take(&mut self.flushes) {
            let mut result = Ok(());
            flush.needs.retain(|need| {
                let partition = &self.partitions[&need.partition];
                let stored = partition.progress.stored().filter(|stored| stored.version >= need.version);
                let Some(stored) = stored.filter(|_| !partition.journal.is_writing_up_to(need.last_entry)) else {
                    return true;
                };
                if need.highest.is_some_and(|highest| highest >= stored.complete_to) {
                    result = Err(self.commits.why_incomplete(partition));
                }
                false
            });
            if result.is_err() || flush.needs.is_empty() {
                self.actions.push_back(Action::Flushed { flush: flush.id, result });
            } else {
                self.flushes.push(flush);
            }
        }
    }

    /// Entries from this number on have left the journal without a commit, so only a later one covers their acks.
    pub(super) fn flush_written(&mut self, id: AssignmentId, number: u64, now: Instant) {
        let partition = self.partitions.get_mut(&id).expect("the caller looked");
        let version = partition.ledger.version();
        for acks in partition.acked_by.values_mut().filter(|acks| acks.version >= number) {
            acks.version = version;
        }
        let needs = self.flushes.iter_mut().flat_map(|flush| &mut flush.needs);
        for need in needs.filter(|need| need.partition == id && need.last_entry >= number) {
            need.version = version;
            if !partition.journal.is_writing_up_to(need.last_entry) {
                self.commits.want(&mut partition.progress, now);
            }
        }
    }

    /// The entry with this number was undone, and maybe later ones. `acks` has the sender and the highest offset of each.
    pub(super) fn note_undone_acks(
        &mut self,
        id: AssignmentId,
        number: u64,
        acks: &[(Option<ClientId>, i64)],
        why: &NotStored,
    ) {
        self.fail_flushes_if(why, |flush| flush.needs.iter().any(|it| it.partition == id && it.last_entry >= number));
        let partition = &self.partitions[&id];
        for (sender, highest) in acks.iter().map(|&(sender, highest)| (sender.unwrap_or(CALLS), highest)) {
            // A stream that has left is no longer listed.
            if partition.acked_by.contains_key(&sender) {
                add_lost_acks(self.lost_acks.entry(sender).or_default(), partition, highest, why.clone());
            }
        }
    }

    /// The partition is going, so whatever it has not stored by now never will be.
    pub(super) fn note_lost_acks(&mut self, id: AssignmentId, partition: &Partition, reason: &'static str) {
        let name = partition.name();
        let gone = NotStored::PartitionGone { name: name.clone(), reason };
        self.fail_flushes(id, &gone);
        if let Some(stored) = partition.progress.stored() {
            for lost_acks in self.lost_acks.values_mut() {
                if lost_acks.get(name).is_some_and(|lost| lost.are_redone(partition, stored.offset())) {
                    lost_acks.remove(name);
                }
            }
        }
        for (&sender, acks) in &partition.acked_by {
            let committed = partition.progress.has_stored(acks.version);
            let why = if committed { self.commits.why_incomplete(partition) } else { gone.clone() };
            add_lost_acks(self.lost_acks.entry(sender).or_default(), partition, acks.highest, why);
        }
    }

    pub(super) fn fail_flushes(&mut self, id: AssignmentId, why: &NotStored) {
        self.fail_flushes_if(why, |flush| flush.needs.iter().any(|need| need.partition == id));
    }

    pub(super) fn next_flush_deadline(&self) -> Option<Instant> {
        self.flushes.iter().map(|flush| flush.deadline).min()
    }

    pub(super) fn postpone_flushes(&mut self, deadline: Instant) {
        for flush in self.flushes.iter_mut().filter(|flush| flush.is_patient) {
            flush.deadline = deadline;
        }
    }

    pub(super) fn expire_flushes(&mut self, now: Instant) {
        if self.next_flush_deadline().is_some_and(|deadline| deadline <= now) {
            self.fail_flushes_if(&NotStored::CommitFailed, |flush| flush.deadline <= now);
        }
    }

    fn fail_flushes_if(&mut self, why: &NotStored, fails: impl Fn(&Flush) -> bool) {
        for flush in self.flushes.extract_if(.., |flush| fails(flush)) {
            self.actions.push_back(Action::Flushed { flush: flush.id, result: Err(why.clone()) });
        }
    }
}
