//! One look at the cluster: which of the subscription's topics exist, and where newly assigned partitions start.
//!
//! It waits for brokers, so it runs beside the subscription's task. Only one runs at a time, so an older view of a topic never
//! follows a newer one.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    checkpoint::{Checkpoint, LogIdentity, Reading},
    delivery::{Origin, Start},
    kafka::{Edge, Error, ErrorCode, Topic, Topics, cannot_read, dead_letter_trouble},
    model::{AssignmentId, Committed, Notice, PartitionCounts, Position, Selection, TopicPartition},
    subscription::StartAt,
};

/// The real cluster with the group's offset store, or the simulation's. Lists are answered in the order asked.
pub trait Broker {
    async fn cluster_id(&self) -> String;
    async fn partition_counts(&self) -> Result<PartitionCounts, Error>;
    async fn describe(&self, topics: &[Arc<str>]) -> Result<Topics, Error>;
    async fn committed(&self, names: &[TopicPartition]) -> Vec<Result<Option<Committed>, Notice>>;
    async fn offsets(&self, names: &[TopicPartition], edge: Edge) -> Vec<Result<i64, Error>>;
}

pub struct SurveyRequest {
    pub topics: Selection,
    pub dead_letter_topic: Option<Arc<str>>,
    pub start: StartAt,
    pub needs_all_topics: bool,
    pub keeps_checkpoints: bool,
    /// The first survey's topics. Whatever has appeared since is read from its first record, since all that it holds
    /// was written while the subscription ran. Checkpoints carry this knowledge from one sidecar to the next.
    pub baseline: Option<Arc<Topics>>,
    pub questions: Vec<Question>,
}

/// Where does this partition start?
#[derive(Clone, Debug)]
pub struct Question {
    pub name: TopicPartition,
    pub id: AssignmentId,
    /// Ignore what is stored, and start at the earliest offset.
    pub reset: bool,
}

pub struct Found {
    pub start: Start,
    /// The stored offset that was ignored because it belongs to an earlier topic of this name.
    pub obsolete: Option<i64>,
}

pub struct Survey {
    pub topics: Topics,
    /// All of the cluster's topics, if the subscription or its member needs them.
    pub partition_counts: Option<PartitionCounts>,
    pub dead_letter_trouble: Option<Notice>,
    pub answers: Vec<(Question, Result<Found, Notice>)>,
    /// Questions about partitions that are not among `topics`.
    pub absent: Vec<Question>,
}

pub async fn run(broker: &impl Broker, request: SurveyRequest) -> Result<Survey, Error> {
    let selection = &request.topics;
    let by_pattern = matches!(selection, Selection::Pattern { .. });
    let partition_counts =
        if request.needs_all_topics || by_pattern { Some(broker.partition_counts().await?) } else { None };
    let mut names: Vec<_> = match selection {
        Selection::Named(names) => names.iter().cloned().collect(),
        Selection::Pattern { .. } => partition_counts
            .iter()
            .flat_map(PartitionCounts::keys)
            .filter(|name| selection.includes(name))
            .cloned()
            .collect(),
    };
    // A subscription never reads its own dead-letter topic.
    names.extend(request.dead_letter_topic.clone());
    let mut topics = broker.describe(&names).await?;
    let dead_letter_trouble =
        request.dead_letter_topic.as_ref().and_then(|topic| dead_letter_trouble(topic, topics.remove(topic)?.err()?));
    let exists = |name: &TopicPartition| {
        topics.get(&name.topic).is_some_and(|topic| topic.is_ok_and(|it| (0..it.partitions).contains(&name.partition)))
    };
    let (questions, absent): (Vec<_>, _) =
        request.questions.iter().cloned().partition(|question| exists(&question.name));
    let answers = if questions.is_empty() { Vec::new() } else { locate(broker, &request, &topics, questions).await };
    Ok(Survey { topics, partition_counts, dead_letter_trouble, answers, absent })
}

/// What is stored for a partition.
type Stored = Result<Option<(Committed, Reading)>, Notice>;

struct Logs<'a> {
    cluster_id: String,
    topics: &'a Topics,
}

impl Logs<'_> {
    fn topic(&self, name: &str) -> Topic {
        self.topics[name].expect("questions about other topics were set aside")
    }

    fn log(&self, name: &TopicPartition) -> LogIdentity {
        LogIdentity { cluster_id: self.cluster_id.clone(), name: name.clone(), topic_id: self.topic(&name.topic).id }
    }

    async fn read(&self, broker: &impl Broker, names: &[TopicPartition]) -> Vec<Stored> {
        let read = |name, committed: Committed| {
            let reading = self.log(name).read(committed.position.offset, &committed.metadata);
            (committed, reading)
        };
        let answers = names.iter().zip(broker.committed(names).await);
        answers.map(|(name, committed)| Ok(committed?.map(|committed| read(name, committed)))).collect()
    }
}

async fn locate(
    broker: &impl Broker,
    request: &SurveyRequest,
    topics: &Topics,
    questions: Vec<Question>,
) -> Vec<(Question, Result<Found, Notice>)> {
    let logs = Logs { cluster_id: broker.cluster_id().await, topics };
    let names: Vec<_> = questions.iter().map(|question| question.name.clone()).collect();
    let stored = logs.read(broker, &names).await;
    let firsts = first_partitions(broker, request, &logs, names.iter().zip(&stored)).await;

    let (mut answers, mut unstored) = (Vec::new(), Vec::new());
    for (question, stored) in questions.into_iter().zip(stored) {
        let (stored, first) = match (stored, &firsts[&question.name.topic]) {
            (Ok(stored), Ok(first)) => (stored, *first),
            (Err(notice), _) => {
                answers.push((question, Err(notice)));
                continue;
            }
            (_, Err(notice)) => {
                answers.push((question.clone(), Err(notice.clone().partition(&question.name))));
                continue;
            }
        };
        let mut start = Start::new(logs.log(&question.name), Position::at(0), Origin::Unstored);
        let (mut edge, mut obsolete) = (Some(Edge::Earliest), None);
        match stored {
            Some((_, Reading::Ours(checkpoint))) if question.reset => start.checkpoint = checkpoint.moved(),
            _ if question.reset => {}
            None if request.start == StartAt::Latest && question.name.partition < first as i32 => {
                edge = Some(Edge::Latest)
            }
            None => {}
            Some((committed, Reading::EarlierTopic)) => obsolete = Some(committed.position.offset),
            Some((Committed { position, metadata }, reading)) => {
                let (checkpoint, origin) = match reading {
                    Reading::Ours(checkpoint) => (checkpoint, Origin::Checkpoint),
                    _ if request.keeps_checkpoints => (Checkpoint::default(), Origin::Foreign),
                    _ => (Checkpoint::default(), Origin::Unknown),
                };
                (start, edge) = (Start { position, checkpoint, origin, metadata, ..start }, None);
            }
        }
        start.checkpoint.first_partitions = Some(first);
        match edge {
            Some(edge) => unstored.push((edge, question, Found { start, obsolete })),
            None => answers.push((question, Ok(Found { start, obsolete }))),
        }
    }
    for edge in [Edge::Earliest, Edge::Latest] {
        let these: Vec<_> = unstored.extract_if(.., |(wanted, ..)| *wanted == edge).collect();
        let names: Vec<_> = these.iter().map(|(_, question, _)| question.name.clone()).collect();
        for ((_, question, mut found), offset) in these.into_iter().zip(broker.offsets(&names, edge).await) {
            let found = offset.map(|offset| {
                found.start.position = Position::at(offset);
                found
            });
            answers.push((question.clone(), found.map_err(|error| cannot_read(&question.name, &error))));
        }
    }
    answers
}

/// For each topic, how many partitions it had when the group first read it: the lowest count that we have seen, or that
/// a checkpoint has. Where that decides a partition's start, the checkpoints of all the topic's partitions are asked.
async fn first_partitions(
    broker: &impl Broker,
    request: &SurveyRequest,
    logs: &Logs<'_>,
    asked: impl Iterator<Item = (&TopicPartition, &Stored)>,
) -> BTreeMap<Arc<str>, Result<u32, Notice>> {
    let lower = |count: u32, stored: &Stored| match stored {
        Ok(Some((_, Reading::Ours(checkpoint)))) => checkpoint.first_partitions.unwrap_or(count).min(count),
        _ => count,
    };
    let mut seen = BTreeMap::<Arc<str>, (u32, bool)>::new();
    for (name, stored) in asked {
        let at_first =
            || (partitions_at_first(request.baseline.as_deref(), &name.topic, logs.topic(&name.topic)), false);
        let (count, is_needed) = seen.entry(name.topic.clone()).or_insert_with(at_first);
        *count = lower(*count, stored);
        *is_needed |= matches!(stored, Ok(None)) && request.start == StartAt::Latest && request.keeps_checkpoints;
    }
    let mut firsts = BTreeMap::new();
    for (topic, (count, is_needed)) in seen {
        let names: Vec<_> =
            (0..logs.topic(&topic).partitions).map(|it| TopicPartition::new(topic.clone(), it)).collect();
        let others = if is_needed { logs.read(broker, &names).await } else { Vec::new() };
        let first = others.iter().try_fold(count, |count, stored| stored.as_ref().map(|_| lower(count, stored)));
        firsts.insert(topic, first.map_err(Notice::clone));
    }
    firsts
}

/// By this member's first survey.
fn partitions_at_first(baseline: Option<&Topics>, name: &str, now: Topic) -> u32 {
    match baseline.map(|baseline| baseline.get(name)) {
        Some(Some(Ok(then))) if then.id == now.id => then.partitions as u32,
        // If we could not see it, it may have been there, and whoever asks for `START_LATEST` does not want years of history.
        None | Some(Some(Err(ErrorCode::TopicAuthorizationFailed))) => now.partitions as u32,
        _ => 0,
    }
}
