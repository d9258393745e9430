//! Plain types that every other module may use.

mod chunk;
mod clock;
mod filter;
mod histogram;
mod mark;
mod notice;
mod output;
mod record;
mod rendering;
mod selection;
mod tally;
mod text;
pub mod wire;

use std::{collections::BTreeMap, fmt, sync::Arc};

pub use chunk::{Chunk, ChunkBuilder};
pub use clock::WallClock;
pub use filter::{Filter, Filters};
pub use histogram::Histogram;
pub use mark::{Mark, RecordOrigin};
pub use notice::{Code, Notice, NoticeIdentity};
pub use output::{NewRecord, Output, Outputs, Transaction, TransactionEnd, Unwritten, UnwrittenKind};
pub use record::{Batch, Header, KeptRecord, Record, Tries};
pub use rendering::{Decoded, Rendering, Shown};
pub use selection::{BadPattern, Selection, is_internal};
pub use tally::Tally;
pub use text::{brief, is_unprintable, printable, quoted, rough};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub partition: i32,
}

impl TopicPartition {
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.topic, self.partition)
    }
}

pub const LEGAL_NAME: &str = "1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'";

/// Kafka's rule for a topic's name. It also keeps out `^`, which librdkafka would read as a pattern.
pub fn is_legal_name(name: &str) -> bool {
    let legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    (1..=249).contains(&name.len()) && name.chars().all(legal) && name != "." && name != ".."
}

const MAX_GROUP_BYTES: usize = 255;

/// Refuses a group's name that would not reach Kafka as given, and says what to give instead.
///
/// librdkafka takes the name as a C string, which ends at a NUL, and strips from its start whatever C's `isspace`
/// matches. Either would make it the name of another group. It changes nothing else.
pub fn check_group_name(name: &str) -> Result<(), String> {
    if name.is_empty() || name.contains('\0') {
        return Err("give the name of the consumer group, with no NUL in it".into());
    }
    if name.len() > MAX_GROUP_BYTES {
        return Err(format!("it has {} bytes; give at most {MAX_GROUP_BYTES}", name.len()));
    }
    if name.starts_with([' ', '\t', '\n', '\x0b', '\x0c', '\r']) {
        return Err(format!("{name:?} starts with white space, which would not reach Kafka; remove it"));
    }
    Ok(())
}

/// A place in a partition's log: the next offset to read, not the offset of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: i64,
    /// Lets the broker tell the next reader that the log was truncated here. -1 if unknown.
    pub leader_epoch: i32,
}

impl Position {
    pub fn at(offset: i64) -> Self {
        Self { offset, leader_epoch: -1 }
    }
}

/// Tells a topic from an earlier one of the same name. Zero on brokers that have no topic ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TopicId(pub u128);

impl TopicId {
    /// An id of zero is not known, so it is treated as equal to any.
    pub fn differs_from(self, other: Self) -> bool {
        self != other && self.0 != 0 && other.0 != 0
    }
}

/// A group's stored offset for one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub position: Position,
    /// Any tool may have written this, so it is not known to be text.
    pub metadata: Vec<u8>,
}

impl Committed {
    /// Whether both say the same of what is done. Not every store keeps the leader epoch.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.position.offset == other.position.offset && self.metadata == other.metadata
    }
}

/// How many partitions each topic has. Zero if the broker could not say just then.
pub type PartitionCounts = BTreeMap<Arc<str>, i32>;

/// A live member of a group, as its coordinator or ZooKeeper shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupMember {
    pub id: String,
    pub client_id: String,
    /// Empty if it is not known. Brokers write it as Java does, with a slash before the address.
    pub host: String,
    pub partitions: Vec<TopicPartition>,
}

impl GroupMember {
    /// Its host, for people.
    pub fn address(&self) -> &str {
        self.host.rsplit('/').next().unwrap_or_default()
    }
}

/// Names one assignment of a partition to this member. It is never reused, so whatever still carries the id of an
/// earlier one (a fetch, a commit's result, a confirmed dead letter) finds nothing to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AssignmentId(pub u64);

/// Names one delivery of a batch within a subscription. Later deliveries have higher ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseId(pub u64);

/// Why a commit was not confirmed. After any of these, none of its offsets counts as stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitFailure {
    /// A rebalance or an absent coordinator; the same commit will pass later.
    Transient,
    /// One partition's metadata is longer than the broker allows.
    MetadataTooLarge,
    /// The commit as a whole is larger than the broker allows.
    TooLarge,
    /// The broker objects to at least one partition, and does not say which.
    Refused,
}
