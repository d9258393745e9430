//! Questions about topics and offsets. Each is answered or fails within some seconds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use kafka_protocol::messages::{
    DescribeConfigsRequest, ListOffsetsRequest, MetadataResponse,
    describe_configs_request::DescribeConfigsResource,
    list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
    metadata_response::MetadataResponseTopic,
};
use tokio::time::{Instant, sleep};

use super::{Client, Server, text, topic_name};
use crate::{
    kafka::{Error, ErrorCode},
    model::{PartitionCounts, TopicId, TopicPartition, is_legal_name},
};

const RETRY: Duration = Duration::from_millis(100);
/// A partition that has no leader holds up the answers about the others for this long.
const LEADER_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub partitions: i32,
}

pub type Topics = BTreeMap<Arc<str>, Result<Topic, ErrorCode>>;

/// Whether each partition of each topic has a leader. Empty if the broker could not say just then.
pub type Layout = BTreeMap<Arc<str>, Vec<bool>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    Earliest,
    /// Under `read_committed`, that is before any open transaction.
    Latest,
    /// The first record at or after this many milliseconds since 1970, or else the latest offset.
    Time(i64),
}

type Times = BTreeMap<TopicPartition, i64>;
/// Offsets and timestamps.
type Answers = BTreeMap<TopicPartition, Result<(i64, i64), Error>>;

fn named(metadata: &MetadataResponse) -> impl Iterator<Item = (Arc<str>, &MetadataResponseTopic)> {
    metadata.topics.iter().filter_map(|topic| Some((topic.name.as_ref()?.as_str().into(), topic)))
}

pub(super) fn by_topic<'a>(names: impl IntoIterator<Item = &'a TopicPartition>) -> BTreeMap<&'a str, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for name in names {
        topics.entry(&*name.topic).or_default().push(name.partition);
    }
    topics
}

/// Asks, and asks again about those whose error may pass. Answers in the order of `names`.
pub(super) async fn patiently<
    K: Clone + Ord,
    T: Clone,
    F: Future<Output = Result<BTreeMap<K, Result<T, Error>>, Error>>,
>(
    names: &[K],
    patience: Duration,
    ask: impl Fn(BTreeSet<K>) -> F,
) -> Vec<Result<T, Error>> {
    let (deadline, mut answers) = (Instant::now() + patience, BTreeMap::new());
    let mut open: BTreeSet<_> = names.iter().cloned().collect();
    while !open.is_empty() {
        match ask(open.clone()).await {
            Ok(found) => answers.extend(found),
            Err(error) => answers.extend(open.iter().map(|name| (name.clone(), Err(error.clone())))),
        }
        open.retain(|name| answers.get(name).is_none_or(|answer| answer.as_ref().is_err_and(Error::may_pass)));
        if open.is_empty() || Instant::now() + RETRY >= deadline {
            break;
        }
        sleep(RETRY).await;
    }
    names.iter().map(|name| answers.get(name).cloned().unwrap_or(Err(ErrorCode::UnknownPartition.into()))).collect()
}

impl Client {
    /// Empty if no broker tells.
    pub async fn cluster_id(&self) -> String {
        let is_known = self.state().cluster_id.is_some();
        if !is_known {
            let _ = self.metadata(Some(&[])).await;
        }
        self.state().cluster_id.clone().unwrap_or_default()
    }

    /// Every topic that we may see.
    pub async fn partition_counts(&self) -> Result<PartitionCounts, Error> {
        Ok(named(&self.metadata(None).await?).map(|(name, topic)| (name, topic.partitions.len() as i32)).collect())
    }

    pub async fn describe(&self, topics: &[Arc<str>]) -> Result<Topics, Error> {
        let describe = |topic: &MetadataResponseTopic| {
            Error::check(topic.error_code).map_err(|error| error.code)?;
            Ok(Topic { id: TopicId(topic.topic_id.as_u128()), partitions: topic.partitions.len() as i32 })
        };
        Ok(named(&self.metadata(Some(topics)).await?).map(|(name, topic)| (name, describe(topic))).collect())
    }

    /// Of these topics, or of all. One that does not exist or is forbidden is left out.
    pub async fn layout(&self, only: Option<&BTreeSet<Arc<str>>>) -> Result<Layout, Error> {
        let asked = only.map(|topics| topics.iter().filter(|it| is_legal_name(it)).cloned().collect::<Vec<_>>());
        let mut layout = Layout::new();
        for (name, topic) in named(&self.metadata(asked.as_deref()).await?) {
            let code = Error::numbered(topic.error_code).code;
            if !matches!(code, ErrorCode::UnknownTopicOrPartition | ErrorCode::TopicAuthorizationFailed) {
                let mut leaders = vec![false; topic.partitions.len()];
                for partition in topic.partitions.iter().filter(|partition| partition.leader_id.0 >= 0) {
                    if let Some(has_leader) = leaders.get_mut(partition.partition_index as usize) {
                        *has_leader = true;
                    }
                }
                layout.insert(name, leaders);
            }
        }
        Ok(layout)
    }

    /// An offset for each partition, in the order asked.
    pub async fn offsets(&self, names: &[TopicPartition], edge: Edge) -> Vec<Result<i64, Error>> {
        const LATEST: i64 = -1;
        const EARLIEST: i64 = -2;
        let at = async |timestamp| {
            let ask = async |names: BTreeSet<_>| {
                self.list_offsets(&names.into_iter().map(|name| (name, timestamp)).collect()).await
            };
            let answers = patiently(names, LEADER_PATIENCE, ask).await;
            answers.into_iter().map(|found| Ok(found?.0)).collect::<Vec<_>>()
        };
        match edge {
            Edge::Earliest => at(EARLIEST).await,
            Edge::Latest => at(LATEST).await,
            Edge::Time(millis) => {
                // Asked first, so that a record written between the two questions is not passed over.
                let ends = at(LATEST).await;
                let found = at(millis.max(0)).await.into_iter().zip(ends);
                found.map(|(offset, end)| if matches!(offset, Ok(..0)) { end } else { offset }).collect()
            }
        }
    }

    /// The offset and timestamp of the first record at or after each partition's time, if there is one. It asks once,
    /// and leaves out the partitions that do not answer.
    pub async fn records_at(&self, times: &Times) -> BTreeMap<TopicPartition, Option<(i64, i64)>> {
        let answers = self.list_offsets(times).await.into_iter().flatten();
        answers.filter_map(|(name, found)| Some((name, Some(found.ok()?).filter(|(offset, _)| *offset >= 0)))).collect()
    }

    async fn list_offsets(&self, times: &Times) -> Result<Answers, Error> {
        let topics: Vec<Arc<str>> = by_topic(times.keys()).into_keys().map(Into::into).collect();
        let metadata = self.metadata(Some(&topics)).await?;
        let mut answers: Answers =
            times.keys().map(|name| (name.clone(), Err(ErrorCode::UnknownTopicOrPartition.into()))).collect();
        let mut by_leader = BTreeMap::<Server, Vec<TopicPartition>>::new();
        for (topic, described) in named(&metadata) {
            if let Err(error) = Error::check(described.error_code) {
                answers.iter_mut().filter(|(name, _)| name.topic == topic).for_each(|(_, it)| *it = Err(error.clone()));
            }
            for partition in &described.partitions {
                let name = TopicPartition::new(topic.clone(), partition.partition_index);
                let Some(answer) = answers.get_mut(&name) else { continue };
                *answer = Err(ErrorCode::LeaderNotAvailable.into());
                if let Some(leader) = metadata.brokers.iter().find(|broker| broker.node_id == partition.leader_id) {
                    by_leader.entry(Server::new(&leader.host, leader.port)).or_default().push(name);
                }
            }
        }
        let asking = by_leader.iter().map(|(leader, names)| self.list_offsets_at(leader, names, times));
        for (names, found) in by_leader.values().zip(join_all(asking).await) {
            match found {
                Ok(found) => answers.extend(found),
                Err(error) => answers.extend(names.iter().map(|name| (name.clone(), Err(error.clone())))),
            }
        }
        Ok(answers)
    }

    async fn list_offsets_at(
        &self,
        leader: &Server,
        names: &[TopicPartition],
        times: &Times,
    ) -> Result<Answers, Error> {
        let topics = by_topic(names).into_iter().map(|(topic, partitions)| {
            let partition = |index| {
                let time = times[&TopicPartition::new(topic, index)];
                ListOffsetsPartition::default().with_partition_index(index).with_timestamp(time)
            };
            ListOffsetsTopic::default()
                .with_name(topic_name(topic))
                .with_partitions(partitions.into_iter().map(partition).collect())
        });
        // A broker takes any other replica id for one of its own kind, and then ignores the isolation level.
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(self.settings().read_committed.into())
            .with_topics(topics.collect());
        let mut answers = Answers::new();
        for topic in self.ask(leader, 2..=7, |_| request.clone()).await?.topics {
            for found in topic.partitions {
                let name = TopicPartition::new(topic.name.as_str(), found.partition_index);
                answers.insert(name, Error::check(found.error_code).map(|()| (found.offset, found.timestamp)));
            }
        }
        Ok(answers)
    }

    /// Some of a topic's settings, such as `cleanup.policy`, or the broker's defaults. It needs the ACL DescribeConfigs.
    pub async fn topic_settings<const N: usize>(&self, topic: &str, names: [&str; N]) -> Result<[String; N], Error> {
        const TOPIC: i8 = 2;
        let resource = DescribeConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text(topic));
        let resource = resource.with_configuration_keys(Some(names.map(text).into()));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let results = self.ask_any(1..=4, |_| request.clone()).await?.results;
        results.iter().try_for_each(|result| Error::check(result.error_code))?;
        let mut values = names.map(|_| String::new());
        for (name, value) in names.into_iter().zip(&mut values) {
            let entry = results.iter().flat_map(|result| &result.configs).find(|entry| entry.name.as_str() == name);
            let missing = || Error { code: ErrorCode::InvalidConfig, text: format!("the answer has no {name}") };
            *value = entry.and_then(|entry| entry.value.as_deref()).ok_or_else(missing)?.into();
        }
        Ok(values)
    }
}
