//! Copies a stopped group's offsets between ZooKeeper and Kafka.

use std::{cmp::Ordering, collections::BTreeMap};

use super::Error;
use crate::{
    group::zookeeper::{Directory, Ensemble, StoredOffset},
    kafka,
    kafka::{Client, Cluster, ErrorCode},
    model::{Committed, GroupMember, Notice, PartitionCounts, Position, TopicPartition},
};

/// An objection names this many of the live members.
const NAMED_MEMBERS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToKafka,
    ToZookeeper,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Copy,
    MoveBack,
    /// The offset is not written again, so that a checkpoint in Kafka stays.
    Same,
    NoSuchPartition,
}

/// One partition that has an offset in the store that is copied from.
pub struct Row {
    pub name: TopicPartition,
    pub zookeeper: Option<StoredOffset>,
    pub kafka: Option<i64>,
    pub action: Action,
    /// The offset to write.
    offset: i64,
}

/// What Kafka knows of the group.
struct InKafka {
    partition_counts: PartitionCounts,
    members: Vec<GroupMember>,
    offsets: BTreeMap<TopicPartition, Committed>,
}

/// A comparison of the two stores. Nothing is written before `apply`.
pub struct Migration {
    pub rows: Vec<Row>,
    /// What is wrong with each node in ZooKeeper that holds no offset.
    pub unreadable: Vec<Notice>,
    group: String,
    direction: Direction,
    members: Vec<GroupMember>,
    brokers: String,
    directory: Directory,
    client: Client,
}

impl Migration {
    pub async fn plan(
        cluster: &Cluster,
        ensemble: &Ensemble,
        group: String,
        direction: Direction,
    ) -> Result<Self, Error> {
        let directory = Directory::open(ensemble).await?;
        let client = Client::new(cluster);
        // The members are read before the offsets, since one that leaves in between commits as it goes.
        let mut members = directory.members(&group).await?;
        let in_kafka = ask_kafka(cluster, &client, &group).await?;
        let (in_zookeeper, unreadable) = directory.offsets(&group).await?;
        let rows = compare(direction, &in_zookeeper, &in_kafka);
        members.extend(in_kafka.members);
        let brokers = cluster.brokers.clone();
        Ok(Self { rows, unreadable, group, direction, members, brokers, directory, client })
    }

    pub fn count(&self, action: Action) -> usize {
        self.rows.iter().filter(|row| row.action == action).count()
    }

    /// The rows that `apply` writes.
    pub fn changes(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| matches!(row.action, Action::Copy | Action::MoveBack))
    }

    /// How many offsets are left behind because they cannot be read.
    pub fn unreadable_sources(&self) -> usize {
        match self.direction {
            Direction::ToKafka => self.unreadable.len(),
            Direction::ToZookeeper => 0,
        }
    }

    /// Fails if there is nothing at all to copy from.
    pub fn check_source(&self) -> Result<(), Error> {
        if !self.rows.is_empty() || self.unreadable_sources() > 0 {
            return Ok(());
        }
        let source = match self.direction {
            Direction::ToKafka => "ZooKeeper; check --group, and the chroot",
            Direction::ToZookeeper => "Kafka; check --group",
        };
        Err(Error(format!("the group {} has no offsets in {source}", self.group)))
    }

    /// Fails if the offsets seem to be those of another cluster.
    pub fn check_cluster(&self) -> Result<(), Error> {
        if !self.rows.is_empty() && self.count(Action::NoSuchPartition) == self.rows.len() {
            return Err(Error(format!("{} has none of these partitions; check --brokers, and the ACLs", self.brokers)));
        }
        Ok(())
    }

    /// Fails if a member is live, or an offset would move back.
    pub fn check_safety(&self) -> Result<(), Error> {
        let mut objections = Vec::new();
        if !self.members.is_empty() {
            let ids: Vec<_> = self.members.iter().take(NAMED_MEMBERS).map(|member| &*member.id).collect();
            let (count, ids) = (self.members.len(), ids.join(", "));
            objections.push(format!("the group has live members, which must stop first ({count} in all): {ids}"));
        }
        let moving_back = self.count(Action::MoveBack);
        if moving_back > 0 {
            objections.push(format!("offsets would move back ({moving_back} in all), so check --to"));
        }
        if objections.is_empty() {
            return Ok(());
        }
        Err(Error(format!("nothing is copied: {}; or give --force", objections.join(", and "))))
    }

    /// Returns how many of the changes are confirmed, and calls `on_failure` with the cause for the others.
    pub async fn apply(&self, on_failure: impl Fn(String)) -> usize {
        match self.direction {
            Direction::ToKafka => self.write_to_kafka(on_failure).await,
            Direction::ToZookeeper => self.write_to_zookeeper(on_failure).await,
        }
    }

    async fn write_to_kafka(&self, on_failure: impl Fn(String)) -> usize {
        let entry =
            |row: &Row| (row.name.clone(), Committed { position: Position::at(row.offset), metadata: Vec::new() });
        let entries: Vec<_> = self.changes().map(entry).collect();
        let results = self.client.commit(&self.group, &entries).await;
        if let Some(error) = results.iter().find_map(|result| result.as_ref().err()) {
            let hint = match error.code {
                ErrorCode::UnknownMemberId => "; it takes no offsets from outside while it runs the group",
                _ => "",
            };
            on_failure(format!("Kafka did not confirm the commit: {error}{hint}"));
        }
        results.iter().flatten().count()
    }

    async fn write_to_zookeeper(&self, on_failure: impl Fn(String)) -> usize {
        let mut written = 0;
        for row in self.changes() {
            match self.directory.set_offset(&self.group, &row.name, row.offset, row.zookeeper).await {
                Ok(()) => written += 1,
                Err(problem) => on_failure(problem),
            }
        }
        written
    }
}

async fn ask_kafka(cluster: &Cluster, client: &Client, group: &str) -> Result<InKafka, Error> {
    let failed =
        |error: kafka::Error| Error(format!("cannot ask {} about the group: {}", cluster.brokers, error.with_advice()));
    Ok(InKafka {
        partition_counts: client.partition_counts().await.map_err(failed)?,
        members: client.members_of(group).await.map_err(failed)?,
        offsets: client.group_offsets(group, None).await.map_err(failed)?,
    })
}

fn compare(
    direction: Direction,
    in_zookeeper: &BTreeMap<TopicPartition, StoredOffset>,
    in_kafka: &InKafka,
) -> Vec<Row> {
    let names: Vec<_> = match direction {
        Direction::ToKafka => in_zookeeper.keys().collect(),
        Direction::ToZookeeper => in_kafka.offsets.keys().collect(),
    };
    let row = |name: &TopicPartition| {
        let zookeeper = in_zookeeper.get(name).copied();
        let kafka = in_kafka.offsets.get(name).map(|committed| committed.position.offset);
        let (source, target) = match direction {
            Direction::ToKafka => (zookeeper.map(|stored| stored.offset), kafka),
            Direction::ToZookeeper => (kafka, zookeeper.map(|stored| stored.offset)),
        };
        let exists = in_kafka.partition_counts.get(&name.topic).is_some_and(|&count| name.partition < count);
        let action = match source.cmp(&target) {
            _ if !exists => Action::NoSuchPartition,
            Ordering::Greater => Action::Copy,
            Ordering::Equal => Action::Same,
            Ordering::Less => Action::MoveBack,
        };
        Row { name: name.clone(), zookeeper, kafka, action, offset: source.expect("the name came from the source") }
    };
    names.into_iter().map(row).collect()
}
