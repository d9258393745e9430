//! A history of what was produced, delivered, settled and committed, and the checker that judges it afterwards.
//!
//! The simulation and the fault suite both write this format. It holds only what a client and an independent reader
//! of Kafka can see, so it uses nothing of the crate.

pub mod check;
pub mod overlap;
mod planted;

use std::{ops::Range, time::Duration};

pub use check::check;

/// Numbers every partition of every topic in a run.
pub type Partition = u32;
/// One stream or one Pull.
pub type Client = u64;
/// One life of one sidecar.
pub type Owner = u64;
/// Numbers every batch id in a run.
pub type Batch = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ack,
    Retry,
    Reject,
    Release,
}

/// Why a record that was acked may come again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Crash,
    /// The owner was frozen, cut off or put out of the group.
    LostPartition,
    /// The commit at the end of a drain was not confirmed.
    FailedCommit,
    /// The checkpoint had no room for the ack, or for the hash of a lane whose first record then left the log.
    CheckpointOverflow,
    /// The ack came too late: after a deadline, a drain's end or a broken stream.
    LateAck,
    Reset,
}

/// A time after which a sidecar withdraws a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    AckDeadline,
    DrainTimeout,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A write that is in the log. `lane` tells the lanes of one partition apart; None is a lane by itself. `digest`
    /// covers key, value, headers and timestamp, and tells null from empty.
    Produced {
        partition: Partition,
        offset: i64,
        lane: Option<u64>,
        digest: u64,
        aborted: bool,
    },
    /// The client was told that the partition is assigned.
    Assigned {
        client: Client,
        partition: Partition,
    },
    /// The client was told that the partition is revoking or revoked.
    Revoked {
        client: Client,
        partition: Partition,
    },
    /// Records are pairs of offset and digest.
    Delivered {
        owner: Owner,
        client: Client,
        batch: Batch,
        partition: Partition,
        records: Vec<(i64, u64)>,
    },
    /// Written before the settlement is sent.
    Settled {
        batch: Batch,
        offsets: Vec<i64>,
        outcome: Outcome,
    },
    Stale {
        batch: Batch,
        offsets: Vec<i64>,
    },
    /// Acks that were sent shortly before their batch was withdrawn, on a stream that the sidecar then ended. If they
    /// came too late, it may have had no time to say so.
    Unanswered {
        batch: Batch,
        offsets: Vec<i64>,
    },
    Withdrawn {
        batch: Batch,
    },
    /// A handler that cannot be cancelled has started on a record.
    WorkBegan {
        batch: Batch,
        offset: i64,
    },
    /// That handler has returned, whatever became of its batch and its stream. Until then, it counts as running.
    WorkEnded {
        batch: Batch,
        offset: i64,
    },
    /// The sidecar gave a limit as its reason to withdraw a batch with such work. It is `confirmed` if the client had
    /// set that limit, and it had passed by the client's own clock.
    Expired {
        batch: Batch,
        limit: Limit,
        confirmed: bool,
    },
    /// The client got a WORK_ABANDONED notice that names these records.
    Abandoned {
        client: Client,
        partition: Partition,
        offsets: Vec<Range<i64>>,
    },
    /// The client's stream has ended. If it did not end `cleanly`, its last settlements may never have arrived.
    Left {
        client: Client,
        cleanly: bool,
    },
    DeadLettered {
        partition: Partition,
        offset: i64,
    },
    /// A later record of its key has taken its place in the log, so it need never be delivered.
    Compacted {
        partition: Partition,
        offset: i64,
    },
    /// `done` has the records above `offset` that its checkpoint covers, with its lanes spelled out.
    Committed {
        partition: Partition,
        offset: i64,
        done: Vec<Range<i64>>,
    },
    /// The log no longer holds what is below `offset`, and the partition was announced to start there.
    Reset {
        partition: Partition,
        offset: i64,
    },
    /// A fault that lasted from `since` until this event, and explains repeats of what `owner` (or, with None,
    /// anyone) had delivered by then.
    Excuse {
        owner: Option<Owner>,
        cause: Cause,
        since: Duration,
    },
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// With the time since the run began. Events of equal time happened in the order written.
    pub events: Vec<(Duration, Event)>,
    /// Where each partition's log ends, markers included.
    pub ends: Vec<(Partition, i64)>,
    /// Drains were long enough for any dead letter to be confirmed, so a record that has one must not come again.
    pub long_drains: bool,
}
