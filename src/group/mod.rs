//! Membership of a consumer group, and its offset store.

mod kafka;

pub use kafka::Member;

use crate::model::{Code, CommitFailure, Notice, TopicPartition};

#[derive(Debug)]
pub enum Event {
    /// These are ours now, beside any that already were.
    Assigned(Vec<TopicPartition>),
    /// These must go. The group waits for `Member::release`.
    Revoked(Vec<TopicPartition>),
    /// These may already have another owner.
    Lost(Vec<TopicPartition>),
    /// So may all that we owned.
    LostAll,
    /// The coordinator no longer knows us. No commit will pass, so a drain is pointless; `Lost` follows its end.
    Expelled,
    /// We may have been replaced. A confirmed commit, or `Lost`, will tell.
    InDoubt,
    Committed(Result<(), (CommitFailure, String)>),
    /// An error of the connection rather than of the group.
    Connection(crate::kafka::Error),
    Raised(Notice),
    Cleared(Code),
}
