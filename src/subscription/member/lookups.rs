//! The member's questions to the cluster. They run beside the subscription's task.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::Notify;

use super::{
    retention,
    survey::{self, Broker, Survey, SurveyRequest},
};
use crate::{
    group::OffsetStore,
    jobs::Jobs,
    kafka::{Client, Edge, Error, Topics, login::Login},
    model::{Committed, Notice, PartitionCounts, TopicPartition},
};

pub enum Answer {
    Survey(Result<Survey, Error>),
    Probe { coordinator_answered: bool },
    Retention(BTreeMap<TopicPartition, retention::Log>),
}

/// A connection to the real cluster, or the simulation's. No method waits.
pub trait Lookups: Send {
    fn survey(&mut self, request: SurveyRequest);

    /// Asks the coordinator for this partition's offset, only to see whether it answers.
    fn probe(&mut self, name: TopicPartition);

    fn retention(&mut self, names: Vec<TopicPartition>);

    /// Call it until it returns None.
    fn poll(&mut self) -> Option<Answer>;

    /// The certificates have changed since the handles were opened, and only new handles can take them up.
    fn has_old_certificates(&self) -> bool;
}

pub struct KafkaLookups {
    broker: Arc<KafkaBroker>,
    login: Arc<Login>,
    /// The login's generation when the handles were opened.
    certificates: u64,
    jobs: Jobs<Answer>,
}

impl KafkaLookups {
    pub fn new(broker: KafkaBroker, login: Arc<Login>, certificates: u64, wake: Arc<Notify>) -> Self {
        Self { broker: Arc::new(broker), login, certificates, jobs: Jobs::new(wake) }
    }
}

impl Lookups for KafkaLookups {
    fn survey(&mut self, request: SurveyRequest) {
        let broker = self.broker.clone();
        self.jobs.spawn(async move { Answer::Survey(survey::run(&*broker, request).await) });
    }

    fn probe(&mut self, name: TopicPartition) {
        let broker = self.broker.clone();
        self.jobs.spawn(async move {
            Answer::Probe { coordinator_answered: broker.client.committed(&broker.group, &[name]).await[0].is_ok() }
        });
    }

    fn retention(&mut self, names: Vec<TopicPartition>) {
        let broker = self.broker.clone();
        self.jobs.spawn(async move { Answer::Retention(retention::look(&broker.client, names).await) });
    }

    fn poll(&mut self) -> Option<Answer> {
        self.jobs.poll()
    }

    fn has_old_certificates(&self) -> bool {
        self.certificates != self.login.generation()
    }
}

pub struct KafkaBroker {
    pub client: Client,
    pub group: Arc<str>,
    pub store: OffsetStore,
}

impl Broker for KafkaBroker {
    async fn cluster_id(&self) -> String {
        self.client.cluster_id().await
    }

    async fn partition_counts(&self) -> Result<PartitionCounts, Error> {
        self.client.partition_counts().await
    }

    async fn describe(&self, topics: &[Arc<str>]) -> Result<Topics, Error> {
        self.client.describe(topics).await
    }

    async fn committed(&self, names: &[TopicPartition]) -> Vec<Result<Option<Committed>, Notice>> {
        self.store.read(&self.client, &self.group, names).await
    }

    async fn offsets(&self, names: &[TopicPartition], edge: Edge) -> Vec<Result<i64, Error>> {
        self.client.offsets(names, edge).await
    }
}
