//! Records on their way to Kafka, and what can keep one from getting there.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;

use super::{CommitFailure, Committed, TopicPartition};

#[derive(Clone, Debug, Default)]
pub struct NewRecord {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Vec<u8>, Option<Bytes>)>,
    /// None leaves it to the key.
    pub partition: Option<i32>,
    /// 0 is now.
    pub timestamp_ms: i64,
}

impl NewRecord {
    /// Of its key, value and headers. It takes a little more in a batch.
    pub fn size(&self) -> usize {
        let len = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        len(&self.key) + len(&self.value) + self.headers.iter().map(|(name, it)| name.len() + len(it)).sum::<usize>()
    }
}

#[derive(Clone, Debug)]
pub struct Output {
    pub topic: Arc<str>,
    pub record: NewRecord,
}

/// What one ack or one rejected record has to write, in order.
pub type Outputs = Arc<[Output]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unwritten {
    pub kind: UnwrittenKind,
    /// It goes on from "the output" or "the dead-letter", as in "topic orders does not exist".
    pub cause: Arc<str>,
}

/// The most telling comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UnwrittenKind {
    /// The record itself is at fault, so no later try can succeed.
    Never,
    /// A topic, a right or a schema is missing, until a person steps in.
    Missing,
    /// One ack has more outputs than the brokers took before the time was up.
    TooSlow,
    /// An outage. The record may have been written.
    Unconfirmed,
    /// Its batch was refused, and it must go alone to show whether it was at fault.
    Suspect,
    /// Its batch was refused for the sake of other records.
    InRefusedBatch,
}

impl Unwritten {
    /// Its record must come back. Any other is only written again.
    pub fn is_refusal(&self) -> bool {
        self.kind <= UnwrittenKind::TooSlow
    }
}

/// What a commit writes beside its offsets, if it is a transaction.
#[derive(Debug, Default)]
pub struct Transaction {
    pub outputs: Vec<Outputs>,
    /// By their index, in order: those that were in a refused batch, and must go alone.
    pub suspects: Vec<usize>,
    /// What the store must hold before it. If it holds anything else, another owner has been at work.
    pub builds_on: BTreeMap<TopicPartition, Committed>,
}

#[derive(Debug)]
pub enum TransactionEnd {
    Committed,
    /// Nothing of it is stored, or ever will be.
    Aborted(CommitFailure, String),
    /// It was aborted for these of its outputs, by their index. Some may only have been in a refused batch.
    Refused(Vec<(usize, Unwritten)>),
    /// The store was asked, since the outcome was not known or `builds_on` did not hold. This is what it has, and the
    /// transaction can no longer change that.
    Found(BTreeMap<TopicPartition, Committed>),
}
