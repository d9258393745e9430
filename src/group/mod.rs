//! Membership of a consumer group, and its offset store.

pub mod eviction;
mod kafka;
mod store;
mod transactions;
pub mod zookeeper;

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
pub use store::OffsetStore;
use tokio::sync::Notify;

use crate::{
    error,
    kafka::{Cluster, Error, Topics},
    model::{
        Code, CommitFailure, Committed, LEGAL_NAME, Notice, PartitionCounts, Selection, TopicPartition, Transaction,
        TransactionEnd, is_legal_name,
    },
};

/// Who runs the groups.
#[derive(Clone, Debug)]
pub enum Coordination {
    Brokers,
    Zookeeper(Arc<zookeeper::ZookeeperSettings>),
}

/// How the offset stores differ, as far as a subscription must care.
#[derive(Clone, Copy, Debug)]
pub struct StoreTraits {
    /// It keeps a commit's metadata, and not only its offset.
    pub keeps_checkpoints: bool,
    /// The previous owner of a partition can still commit until the new one has, so a new owner commits first.
    pub commit_fences: bool,
    /// A deleted topic's offsets stay, and look like those of a new topic of the same name.
    pub offsets_outlive_topics: bool,
}

impl Coordination {
    /// Blocks, as `Handle::open` does. The member joins once it is given topics, and notifies `wake` of each event.
    pub fn join(
        &self,
        cluster: &Cluster,
        group: &str,
        wake: Arc<Notify>,
    ) -> Result<(Box<dyn Member>, OffsetStore), Error> {
        match self {
            Self::Brokers => Ok((Box::new(kafka::KafkaMember::open(cluster, group, wake)?), OffsetStore::Kafka)),
            Self::Zookeeper(settings) => {
                let member = zookeeper::ZookeeperMember::open(settings, cluster, group, wake)?;
                let store = member.offset_store();
                Ok((Box::new(member), store))
            }
        }
    }

    pub fn store_traits(&self) -> StoreTraits {
        match self {
            Self::Brokers => {
                StoreTraits { keeps_checkpoints: true, commit_fences: false, offsets_outlive_topics: false }
            }
            Self::Zookeeper(settings) => StoreTraits {
                keeps_checkpoints: settings.storage != zookeeper::OffsetStorage::Zookeeper,
                commit_fences: true,
                offsets_outlive_topics: true,
            },
        }
    }

    /// How long the group waits for a member to give up its partitions, if it has a limit.
    pub fn rebalance_timeout(&self, cluster: &Cluster) -> Option<Duration> {
        match self {
            Self::Brokers => Some(cluster.rebalance_timeout()),
            Self::Zookeeper(_) => None,
        }
    }

    pub fn check_group(&self, group: &str) -> Result<(), error::Error> {
        if matches!(self, Self::Zookeeper(_)) && !is_legal_name(group) {
            let fix = format!("subscription.group: a group in ZooKeeper has a name of {LEGAL_NAME}");
            return Err(error::Error::Invalid(fix));
        }
        Ok(())
    }
}

pub type CommitResult = Result<(), (CommitFailure, String)>;

#[derive(Debug)]
pub enum Event {
    /// The group has settled on what is ours, which may be nothing.
    Rebalanced,
    /// These are ours now, beside any that already were.
    Assigned(Vec<TopicPartition>),
    /// These must go. The group waits for `Member::release`, for as long as `patience`.
    Revoked {
        partitions: Vec<TopicPartition>,
        patience: Duration,
    },
    /// These may already have another owner.
    Lost(Vec<TopicPartition>),
    /// So may all that we owned.
    LostAll,
    /// The coordinator no longer knows us. No commit will pass, so a drain is pointless; `Lost` follows its end.
    Expelled,
    /// We may have been replaced. A confirmed commit, or `Lost`, will tell.
    InDoubt,
    Committed(CommitResult),
    Transacted(TransactionEnd),
    /// The transaction's outcome is not known yet, for this reason.
    TransactionInDoubt(String),
    /// No transaction has been possible, and none will be until a person steps in.
    NoTransactions(error::Error),
    /// An error of the connection rather than of the group.
    Connection(Error),
    Raised(Notice),
    /// A notice about the whole subscription no longer holds.
    Cleared(Code),
    Ended(Notice),
}

/// One subscription's place in its group. No method waits.
pub trait Member: Send {
    /// Called after each look at the cluster, with the topics that `selection` names or matches.
    fn subscribe(&mut self, selection: &Selection, topics: &Topics, partition_counts: Option<&PartitionCounts>);

    /// Call it until it returns None.
    fn poll(&mut self, now: Instant) -> Option<Event>;

    /// Lets revoked partitions go, except those that are still `draining`.
    fn release(&mut self, draining: &BTreeSet<TopicPartition>);

    /// `Event::Committed` follows. Until then there must be no other.
    fn commit(&mut self, offsets: &[(TopicPartition, Committed)]);

    /// As `commit`, but `Event::Transacted` follows.
    fn transact(&mut self, _offsets: Vec<(TopicPartition, Committed)>, _transaction: Transaction) {
        unreachable!("only groups that the brokers coordinate have transactions")
    }

    fn is_committing(&self) -> bool;

    /// As the group's description lists it.
    fn id(&self) -> Option<String> {
        None
    }

    /// It waits in a classic group's join, which lasts for as long as any member drains. A commit would wait behind it
    /// on the connection, and then be refused for its old generation.
    fn is_joining(&self, _now: Instant) -> bool {
        false
    }

    /// Ends when the group has heard of it, which it may never do.
    fn leave(self: Box<Self>) -> BoxFuture<'static, ()>;

    /// Whether `subscribe` needs to know of all topics.
    fn needs_all_topics(&self) -> bool {
        false
    }

    /// Whether it may have lost touch with the group, without a way to find out.
    fn may_be_cut_off(&self, _now: Instant) -> bool {
        false
    }

    /// Whether it can still commit, but would take no part in the next rebalance.
    fn must_be_replaced(&self) -> bool {
        false
    }

    /// Whether it is in the group though no `Event::Rebalanced` has said so.
    fn has_joined_empty_handed(&self) -> bool {
        false
    }

    /// Asks the group for a new assignment.
    fn rejoin(&mut self) {}

    /// It is about to leave, and wants no more partitions.
    fn wind_down(&mut self) {}
}
