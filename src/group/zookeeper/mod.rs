//! Groups that coordinate themselves in ZooKeeper, as Kafka's Scala consumer and its kin do.
//!
//! There is no leader and no generation. Members register, each works out the same assignment, and ephemeral nodes
//! lock the partitions. `docs/reference/zookeeper.md` describes the nodes.

mod assign;
mod claims;
mod describe;
mod ensemble;
mod limits;
mod member;
mod nodes;
mod offsets;
mod parse;
mod registration;
mod roster;
mod session;
mod troubles;

pub use assign::Strategy;
pub use describe::{Directory, StoredOffset};
pub use ensemble::{Acl, Auth, Ensemble, Tls};
pub use member::{OffsetReader, ZookeeperMember};
pub use registration::{MAX_SLOTS, Slots};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetStorage {
    Zookeeper,
    Kafka,
    /// Commits go to both stores, and a partition starts at the higher of their two offsets.
    Dual,
}

#[derive(Clone, Debug)]
pub struct ZookeeperSettings {
    pub ensemble: Ensemble,
    pub strategy: Strategy,
    pub slots: Slots,
    pub storage: OffsetStorage,
}
