//! Follows all groups of a cluster: from `__consumer_offsets`, by polling where that cannot be read, and in ZooKeeper.

mod log;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use tokio::{sync::Notify, time::sleep};
use tracing::{info, warn};

use super::{LookupError, Observer, Rules, now_ms, observer::Offsets};
use crate::model::{Code, GroupMember, Notice, TopicPartition, is_legal_name};

/// While something fails, and between the extra rounds that a new topic calls for.
const RETRY: Duration = Duration::from_secs(1);
/// The log is read only once, and its commits need their ends. So it waits this long for all of them.
const PATIENCE: Duration = Duration::from_secs(30);
/// In one request to each coordinator.
const GROUPS_PER_DESCRIBE: usize = 100;
const CONCURRENT_POLLS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetSource {
    Unknown,
    /// It reads what the topic held when it began.
    History,
    Log,
    Polling,
}

pub struct Watch {
    pub name: String,
    pub observer: Observer,
    source: Mutex<OffsetSource>,
    has_ends: AtomicBool,
    has_groups: AtomicBool,
    /// By the job that met it.
    troubles: Mutex<BTreeMap<&'static str, String>>,
    /// A commit named a partition that we do not know.
    new_topic: Notify,
    new_source: Notify,
}

impl Watch {
    pub fn new(name: String, observer: Observer) -> Self {
        Self {
            name,
            observer,
            source: Mutex::new(OffsetSource::Unknown),
            has_ends: false.into(),
            has_groups: false.into(),
            troubles: Mutex::default(),
            new_topic: Notify::new(),
            new_source: Notify::new(),
        }
    }

    pub fn rules(&self) -> Rules {
        self.observer.store().rules.clone()
    }

    pub fn source(&self) -> OffsetSource {
        *self.source.lock().expect("a panic ends the process")
    }

    fn set_source(&self, source: OffsetSource) {
        if std::mem::replace(&mut *self.source.lock().expect("a panic ends the process"), source) != source {
            self.new_source.notify_one();
        }
    }

    /// It has seen every group once.
    pub fn is_ready(&self) -> bool {
        self.has_groups.load(Relaxed)
    }

    /// What keeps its figures from being current.
    pub fn troubles(&self) -> MutexGuard<'_, BTreeMap<&'static str, String>> {
        self.troubles.lock().expect("a panic ends the process")
    }

    /// Logs a job's trouble when it begins and when it ends. Returns whether there is none.
    fn note(&self, job: &'static str, result: Result<(), LookupError>) -> bool {
        match &result {
            Ok(()) if self.troubles().remove(job).is_some() => info!(cluster = self.name, job, "works again"),
            Err(trouble) if self.troubles().insert(job, trouble.to_string()).is_none() => {
                warn!(cluster = self.name, job, "{trouble}")
            }
            _ => {}
        }
        result.is_ok()
    }

    pub async fn run(&self) -> ! {
        tokio::select! {
            never = self.follow_ends() => never,
            never = self.follow_log() => never,
            never = self.follow_groups() => never,
            never = self.follow_ages() => never,
        }
    }

    async fn follow_ages(&self) -> ! {
        let refresh = self.rules().offset_refresh;
        loop {
            if self.is_ready() {
                tokio::join!(self.observer.find_ages(None, PATIENCE), sleep(refresh));
            } else {
                sleep(RETRY.min(refresh)).await;
            }
        }
    }

    async fn follow_ends(&self) -> ! {
        let rules = self.rules();
        let (mut led, mut topics_due, started) = (Vec::new(), Instant::now(), Instant::now());
        loop {
            let began = Instant::now();
            let deferred = self.observer.store().take_deferred();
            let refresh = async {
                if began >= topics_due || !deferred.is_empty() {
                    led = self.observer.refresh_topics(None).await?;
                    topics_due = began + rules.topic_refresh;
                }
                let result = self.observer.refresh_ends(led.clone()).await;
                self.has_ends.fetch_or(result.is_ok() || started.elapsed() > PATIENCE, Relaxed);
                result
            };
            let fine = self.note("end offsets", refresh.await);
            {
                let mut store = self.observer.store();
                for commit in deferred {
                    if fine { store.add(&commit, now_ms()) } else { _ = store.add_or_defer(commit, now_ms()) }
                }
                store.retain_groups(now_ms(), |_| true);
            }
            if !fine {
                // A leader may have gone.
                topics_due = began;
            }
            let early = async {
                sleep(RETRY).await;
                if fine {
                    self.new_topic.notified().await;
                }
            };
            tokio::select! {
                () = sleep(rules.offset_refresh.saturating_sub(began.elapsed())) => {}
                () = early => {}
            }
        }
    }

    async fn follow_groups(&self) -> ! {
        let refresh = self.rules().offset_refresh;
        loop {
            let (began, source) = (Instant::now(), self.source());
            if matches!(source, OffsetSource::Log | OffsetSource::Polling) {
                // One may be down while the other answers.
                let in_zookeeper = self.poll_zookeeper().await;
                let zookeeper_fine =
                    self.note("ZooKeeper", in_zookeeper.as_ref().map(drop).map_err(LookupError::clone));
                let polled = self.poll_kafka(source, in_zookeeper.ok()).await;
                if self.note("groups", polled) && zookeeper_fine || source == OffsetSource::Log {
                    self.has_groups.store(true, Relaxed);
                }
            }
            tokio::select! {
                () = sleep(refresh.saturating_sub(began.elapsed())) => {}
                () = self.new_source.notified() => {}
            }
        }
    }

    async fn poll_zookeeper(&self) -> Result<Polled, LookupError> {
        let Some(directory) = self.observer.directory().await? else { return Ok(BTreeMap::new()) };
        let rules = self.rules();
        let groups = directory.groups().await?.into_iter().filter(|group| is_legal_name(group) && rules.admits(group));
        let read = async |group: String| {
            let read = async { Ok((directory.offsets(&group).await?.0, directory.members(&group).await?)) };
            let found: Result<_, Notice> = read.await;
            (group, found)
        };
        let mut found = BTreeMap::new();
        for (group, read) in stream::iter(groups).map(read).buffered(CONCURRENT_POLLS).collect::<Vec<_>>().await {
            match read {
                Ok((zookeeper, members)) => {
                    drop(found.insert(group.into(), (Offsets { zookeeper, ..Offsets::default() }, members)))
                }
                // An ACL hides it, as Kafka's would.
                Err(notice) if notice.code == Code::ZookeeperRefused => {}
                Err(notice) => return Err(notice.into()),
            }
        }
        Ok(found)
    }

    /// Finds the owners, and under polling the offsets too. `in_zookeeper` is None if that did not answer.
    async fn poll_kafka(&self, source: OffsetSource, in_zookeeper: Option<Polled>) -> Result<(), LookupError> {
        let complete = in_zookeeper.is_some();
        let mut found = in_zookeeper.unwrap_or_default();
        let mut result = Ok(());
        let groups: Vec<Arc<str>> = if source == OffsetSource::Polling {
            let rules = self.rules();
            let listed = self.observer.client.groups().await.map_err(|error| self.observer.explain(error))?;
            listed.into_iter().filter(|group| rules.admits(group)).map(Arc::from).collect()
        } else {
            self.observer.store().groups(now_ms()).cloned().collect()
        };
        for some in groups.chunks(GROUPS_PER_DESCRIBE) {
            let names: Vec<_> = some.iter().map(|group| group.to_string()).collect();
            for (group, members) in some.iter().zip(self.observer.client.members(&names).await) {
                match members.map_err(|error| self.observer.explain(error)) {
                    Err(trouble @ LookupError::Unreachable(_)) => result = Err(trouble),
                    members => found.entry(group.clone()).or_default().1.extend(members.unwrap_or_default()),
                }
            }
        }
        if source == OffsetSource::Polling {
            let poll = async |group: Arc<str>| (self.observer.offsets_in_kafka(&group, None).await, group);
            for (polled, group) in stream::iter(groups).map(poll).buffered(CONCURRENT_POLLS).collect::<Vec<_>>().await {
                match polled {
                    Ok(Offsets { kafka, cluster_id, .. }) => {
                        let (offsets, _) = found.entry(group).or_default();
                        (offsets.kafka, offsets.cluster_id) = (kafka, cluster_id);
                    }
                    Err(LookupError::Forbidden(_)) => {}
                    Err(trouble) => {
                        found.remove(&group);
                        result = Err(trouble);
                    }
                }
            }
        }
        if result.is_err() {
            let mut store = self.observer.store();
            let missed: Vec<_> = store.groups(now_ms()).filter(|group| !found.contains_key(*group)).cloned().collect();
            missed.iter().for_each(|group| store.note_failed(group));
        }
        if !complete {
            // What is not recorded is soon marked as old.
            found.retain(|group, _| !self.observer.store().is_in_zookeeper(group));
        }
        self.record(&found, source, complete && result.is_ok()).await;
        result
    }

    /// With `complete`, what was polled before and is not among `found` has been deleted.
    async fn record(&self, found: &Polled, source: OffsetSource, complete: bool) {
        let names = found.values().flat_map(|(offsets, _)| offsets.kafka.keys().chain(offsets.zookeeper.keys()));
        let unknown: BTreeSet<_> = {
            let store = self.observer.store();
            names.filter(|name| store.end(name).is_none()).map(|name| name.topic.clone()).collect()
        };
        if !unknown.is_empty()
            && let Ok(led) = self.observer.refresh_topics(None).await
        {
            let _ = self
                .observer
                .refresh_ends(led.into_iter().filter(|name| unknown.contains(&name.topic)).collect())
                .await;
        }
        for (group, (offsets, members)) in found {
            self.observer.record(group, offsets, members);
        }
        if !complete || source == OffsetSource::Log && self.observer.ensemble.is_none() {
            return;
        }
        let groups: Vec<_> = self.observer.store().groups(now_ms()).cloned().collect();
        for group in groups {
            let has = |topic: &str, partition| {
                found.get(&group).is_some_and(|(offsets, _)| offsets.has(&TopicPartition::new(topic, partition)))
            };
            self.observer.store().forget(&group, |topic, partition, window| {
                (source == OffsetSource::Polling || window.is_from_zookeeper_alone()) && !has(topic, partition)
            });
        }
    }
}

/// Each group's polled offsets, and its members.
type Polled = BTreeMap<Arc<str>, (Offsets, Vec<GroupMember>)>;
