//! Questions about groups, and commits from outside them. librdkafka's own are not used, since it can free such a request twice while it looks for the
//! coordinator.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::{Buf, Bytes};
use futures_util::future::join_all;
use kafka_protocol::{
    messages::{
        ApiKey, ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, DescribeGroupsRequest,
        FindCoordinatorRequest, GroupId, LeaveGroupRequest, ListGroupsRequest, OffsetCommitRequest, OffsetFetchRequest,
        leave_group_request::MemberIdentity,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        offset_fetch_request::OffsetFetchRequestTopic,
    },
    protocol::Decodable,
};

use super::{
    Client, Server, TIMEOUT,
    connection::malformed,
    lookup::{by_topic, patiently},
    stored_offsets, text, topic_name,
};
use crate::{
    kafka::{Error, ErrorCode},
    model::{Committed, GroupMember, TopicPartition},
};

/// Beyond this many, all coordinators are looked up again, so that groups which have gone are forgotten.
const MAX_COORDINATORS: usize = 50_000;
/// A commit is one batch in `__consumer_offsets`, by default of at most 1 MiB, and a checkpoint takes up to 4 KiB.
const COMMIT_BYTES: usize = 512 << 10;
/// A new cluster makes `__consumer_offsets` only when the first group needs it.
const COMMIT_PATIENCE: Duration = Duration::from_secs(15);

type Members = BTreeMap<String, Result<Vec<GroupMember>, Error>>;
type Offsets = BTreeMap<TopicPartition, Result<Option<Committed>, Error>>;

fn partitions<'a>(topic: &'a str, numbers: &'a [i32]) -> impl Iterator<Item = TopicPartition> {
    numbers.iter().map(move |&number| TopicPartition::new(topic, number))
}

/// A classic member's assignment. Later versions only add fields at its end, and a group's leader can write anything.
fn assigned(mut bytes: Bytes) -> Vec<TopicPartition> {
    let assignment =
        bytes.try_get_i16().ok().and_then(|_version| ConsumerProtocolAssignment::decode(&mut bytes, 0).ok());
    let topics = assignment.iter().flat_map(|assignment| &assignment.assigned_partitions);
    topics.flat_map(|it| partitions(&it.topic, &it.partitions)).collect()
}

impl Client {
    pub(super) async fn coordinator(&self, group: &str) -> Result<Server, Error> {
        if let Some(server) = self.state().coordinators.get(group) {
            return Ok(server.clone());
        }
        let found = self.ask_any(1..=3, |_| FindCoordinatorRequest::default().with_key(text(group))).await?;
        Error::check(found.error_code)?;
        let (server, coordinators) = (Server::new(&found.host, found.port), &mut self.state().coordinators);
        if coordinators.len() >= MAX_COORDINATORS {
            coordinators.clear();
        }
        coordinators.insert(group.into(), server.clone());
        Ok(server)
    }

    /// Whether the group's coordinator checks the generation of a transaction's offsets, and withholds offsets that one is
    /// about to replace (KIP-447).
    pub async fn fences_transactions(&self, group: &str) -> Result<bool, Error> {
        let connection = self.connect(self.coordinator(group).await?).await;
        let connection = connection.inspect_err(|_| drop(self.state().coordinators.remove(group)))?;
        let needs = [(ApiKey::InitProducerId, 0), (ApiKey::TxnOffsetCommit, 3), (ApiKey::OffsetFetch, 7)];
        Ok(needs.into_iter().all(|(api, version)| connection.speaks(api, version)))
    }

    /// Every consumer group that we may see, on the brokers that answer.
    pub async fn groups(&self) -> Result<Vec<String>, Error> {
        self.metadata(Some(&[])).await?;
        let brokers: Vec<_> = self.state().brokers.values().cloned().collect();
        let answers = join_all(brokers.iter().map(|server| self.ask(server, 0..=4, |_| ListGroupsRequest::default())));
        let (mut groups, mut failure) = (Vec::new(), None);
        for answer in answers.await {
            match answer.and_then(|answer| Error::check(answer.error_code).map(|()| answer.groups)) {
                // A group that only stores offsets has no protocol.
                Ok(listed) => {
                    let of_consumers = listed.iter().filter(|it| matches!(it.protocol_type.as_str(), "" | "consumer"));
                    groups.extend(of_consumers.map(|it| it.group_id.to_string()));
                }
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| groups.is_empty()).map_or(Ok(groups), Err)
    }

    /// The members of each group, classic or KIP-848, in the order asked. A group that does not exist has none.
    pub async fn members(&self, groups: &[String]) -> Vec<Result<Vec<GroupMember>, Error>> {
        patiently(groups, TIMEOUT, |groups| self.describe_groups(groups)).await
    }

    pub async fn members_of(&self, group: &str) -> Result<Vec<GroupMember>, Error> {
        self.members(&[group.into()]).await.remove(0)
    }

    async fn describe_groups(&self, groups: BTreeSet<String>) -> Result<Members, Error> {
        let (mut members, mut by_coordinator) = (Members::new(), BTreeMap::<_, Vec<_>>::new());
        for group in groups {
            match self.coordinator(&group).await {
                Ok(server) => by_coordinator.entry(server).or_default().push(group),
                // No broker answers, so the other groups would only wait in turn.
                Err(error) if self.state().answering.is_none() => return Err(error),
                Err(error) => drop(members.insert(group, Err(error))),
            }
        }
        let asking = by_coordinator.iter().map(|(server, groups)| self.describe_groups_at(server, groups));
        for (groups, found) in by_coordinator.values().zip(join_all(asking).await) {
            members.extend(
                found.unwrap_or_else(|error| groups.iter().map(|it| (it.clone(), Err(error.clone()))).collect()),
            );
        }
        for (group, _) in members.iter().filter(|(_, found)| found.is_err()) {
            self.state().coordinators.remove(group);
        }
        Ok(members)
    }

    /// Those that are no groups of KIP-848 are asked about again, as classic ones.
    async fn describe_groups_at(&self, server: &Server, groups: &[String]) -> Result<Members, Error> {
        let ids = |groups: &mut dyn Iterator<Item = &String>| groups.map(|group| GroupId(text(group))).collect();
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(ids(&mut groups.iter()));
        let described = match self.ask(server, 0..=1, |_| request.clone()).await {
            Err(error) if error.code == ErrorCode::UnsupportedFeature => Vec::new(),
            answer => answer?.groups,
        };
        let mut members = Members::new();
        for group in described {
            let found = group.members.iter().map(|member| GroupMember {
                id: member.member_id.to_string(),
                client_id: member.client_id.to_string(),
                host: member.client_host.to_string(),
                partitions: member
                    .assignment
                    .topic_partitions
                    .iter()
                    .flat_map(|it| partitions(&it.topic_name, &it.partitions))
                    .collect(),
            });
            match Error::check(group.error_code) {
                Err(Error { code: ErrorCode::GroupIdNotFound | ErrorCode::UnsupportedVersion, .. }) => {}
                checked => drop(members.insert(group.group_id.to_string(), checked.map(|()| found.collect()))),
            }
        }
        let request = DescribeGroupsRequest::default()
            .with_groups(ids(&mut groups.iter().filter(|it| !members.contains_key(*it))));
        if request.groups.is_empty() {
            return Ok(members);
        }
        // Up to version 5, a group that does not exist is no error.
        for group in self.ask(server, 0..=5, |_| request.clone()).await?.groups {
            let found = group.members.into_iter().map(|member| GroupMember {
                id: member.member_id.to_string(),
                client_id: member.client_id.to_string(),
                host: member.client_host.to_string(),
                partitions: assigned(member.member_assignment),
            });
            members.insert(group.group_id.to_string(), Error::check(group.error_code).map(|()| found.collect()));
        }
        Ok(members)
    }

    /// The group's stored offsets, in the order asked.
    pub async fn committed(&self, group: &str, names: &[TopicPartition]) -> Vec<Result<Option<Committed>, Error>> {
        patiently(names, TIMEOUT, |names| self.fetch_offsets(group, Some(names))).await
    }

    /// What the group has stored: for these partitions, or for all topics that we may see.
    pub async fn group_offsets(
        &self,
        group: &str,
        only: Option<&[TopicPartition]>,
    ) -> Result<BTreeMap<TopicPartition, Committed>, Error> {
        let ask = |_| async move {
            let offsets = self.fetch_offsets(group, only.map(|names| names.iter().cloned().collect())).await?;
            let stored =
                offsets.into_iter().filter_map(|(name, it)| Some(it.transpose()?.map(|stored| (name, stored))));
            Ok([((), stored.collect())].into())
        };
        patiently(&[()], TIMEOUT, ask).await.remove(0)
    }

    /// Removes a member from its group, under either protocol. One of the two ids may be empty; if both are given, the
    /// member must have both. It is no error if there is no such member.
    pub async fn remove_member(&self, group: &str, member_id: &str, instance_id: Option<&str>) -> Result<(), Error> {
        let member =
            MemberIdentity::default().with_member_id(text(member_id)).with_group_instance_id(instance_id.map(text));
        let request = LeaveGroupRequest::default().with_group_id(GroupId(text(group)));
        let build = |version| match version {
            ..3 => request.clone().with_member_id(text(member_id)),
            _ => request.clone().with_members(vec![member.clone()]),
        };
        let versions = if instance_id.is_some() { 3..=5 } else { 0..=5 };
        let answer = self.ask(&self.coordinator(group).await?, versions, build).await;
        let result = answer.and_then(|answer| {
            Error::check(answer.error_code)?;
            answer.members.iter().try_for_each(|member| Error::check(member.error_code))
        });
        match result.as_ref().map_err(|error| error.code) {
            Ok(()) | Err(ErrorCode::UnknownMemberId | ErrorCode::FencedInstanceId | ErrorCode::GroupIdNotFound) => {
                Ok(())
            }
            Err(_) => {
                self.state().coordinators.remove(group);
                result
            }
        }
    }

    /// Commits as no member, which the coordinator refuses with `UnknownMemberId` while the group has any. Answers in the
    /// order given.
    pub async fn commit(&self, group: &str, offsets: &[(TopicPartition, Committed)]) -> Vec<Result<(), Error>> {
        let largest = offsets.iter().map(|(name, it)| name.topic.len() + it.metadata.len()).max().unwrap_or(0);
        let mut results = Vec::new();
        for some in offsets.chunks((COMMIT_BYTES / (largest + group.len() + 64)).max(1)) {
            let names: Vec<_> = some.iter().map(|(name, _)| name.clone()).collect();
            let commit = |open: BTreeSet<_>| {
                self.commit_once(group, some.iter().filter(|(name, _)| open.contains(name)).collect())
            };
            results.extend(patiently(&names, COMMIT_PATIENCE, commit).await);
        }
        results
    }

    async fn commit_once(
        &self,
        group: &str,
        offsets: Vec<&(TopicPartition, Committed)>,
    ) -> Result<BTreeMap<TopicPartition, Result<(), Error>>, Error> {
        let topic = |same: &[&(TopicPartition, Committed)]| {
            let partitions = same.iter().map(|(name, Committed { position, metadata })| {
                OffsetCommitRequestPartition::default()
                    .with_partition_index(name.partition)
                    .with_committed_offset(position.offset)
                    .with_committed_leader_epoch(position.leader_epoch)
                    .with_committed_metadata(Some(text(&String::from_utf8_lossy(metadata))))
            });
            OffsetCommitRequestTopic::default()
                .with_name(topic_name(&same[0].0.topic))
                .with_partitions(partitions.collect())
        };
        let topics = offsets.chunk_by(|(one, _), (other, _)| one.topic == other.topic).map(topic).collect();
        let request = OffsetCommitRequest::default().with_group_id(GroupId(text(group))).with_topics(topics);
        let answer = self.ask(&self.coordinator(group).await?, 2..=8, |_| request.clone()).await;
        let mut results = BTreeMap::new();
        for topic in answer.iter().flat_map(|answer| &answer.topics) {
            for found in &topic.partitions {
                let name = TopicPartition::new(topic.name.as_str(), found.partition_index);
                results.insert(name, Error::check(found.error_code));
            }
        }
        if answer.is_err() || results.values().any(Result::is_err) {
            self.state().coordinators.remove(group);
        }
        answer.map(|_| results)
    }

    async fn fetch_offsets(&self, group: &str, only: Option<BTreeSet<TopicPartition>>) -> Result<Offsets, Error> {
        let coordinator = self.coordinator(group).await?;
        let topic = |(topic, partitions)| {
            OffsetFetchRequestTopic::default().with_name(topic_name(topic)).with_partition_indexes(partitions)
        };
        let topics = only.as_ref().map(|names| by_topic(names).into_iter().map(topic).collect());
        let request = OffsetFetchRequest::default().with_group_id(GroupId(text(group))).with_topics(topics);
        // An offset that a transaction is about to replace is not given (KIP-447).
        let build = |version| request.clone().with_require_stable(version >= 7 && self.settings().read_committed);
        let read = |body, version| stored_offsets::read(body, version).ok_or_else(|| malformed("it is cut short"));
        let answer = self.ask_and_read(&coordinator, 2..=7, build, read).await.flatten();
        if !answer.as_ref().is_ok_and(|offsets| offsets.iter().all(|(_, stored)| stored.is_ok())) {
            self.state().coordinators.remove(group);
        }
        Ok(answer?.into_iter().collect())
    }
}
