//! Subscriptions. Each is one task that feeds events to `delivery` and carries out what it decides. This file finds the
//! task for a client or a batch, and starts it when its first client arrives.
//!
//! A group and a set of topics have one task at a time, which ends only once it has left the group. So two members
//! never stand for one subscription.

mod attachment;
mod batch;
mod clients;
mod feed;
mod member;
mod notices;
mod runner;
mod snapshot;
mod spec;
mod task;
#[cfg(test)]
mod tests;
mod writes;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

pub use attachment::{AttachRequest, Attachment, Request, Running};
pub use batch::{BatchId, BatchName, BatchSettlement, Token};
pub use clients::outbox::{Event, Inbox, Item};
use futures_util::future::join_all;
pub use snapshot::{Idle, PartitionSnapshot, PartitionState, Snapshot, age};
pub use spec::{Given, Spec, StartAt};
pub use task::{
    operator::{Confirmation, Move},
    records::{Found, Target},
};
use tokio::{
    sync::{Notify, Semaphore, mpsc, oneshot},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::task::{Command, Task};
use crate::{
    budget::Budget,
    counters::Counters,
    decode::{self, Decoder},
    delivery::{ClientId, History, Scope},
    error::Error,
    group::{Coordination, eviction::evict},
    kafka::Cluster,
    model::WallClock,
};

/// A subscription costs two librdkafka handles, each with a thread and a connection per broker.
const MAX_SUBSCRIPTIONS: usize = 100;
/// Streams and waiting Pulls.
const MAX_CLIENTS: usize = 1000;
/// Of the subscriptions that have ended and have no name, the latest are still shown and sampled for a time. Throwaway
/// groups must not pile up.
const MAX_IDLE: usize = 20;
const IDLE_SHOWN_FOR: Duration = Duration::from_secs(24 * 3600);
const EVICTION_PATIENCE: Duration = Duration::from_secs(2);

/// What becomes of a partition whose position is not in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnOutOfRange {
    Earliest,
    Stop,
}

#[derive(Clone)]
pub struct Settings {
    pub cluster: Cluster,
    pub coordination: Coordination,
    pub decoding: decode::Settings,
    pub on_out_of_range: OnOutOfRange,
    pub memory_budget: usize,
    pub commit_interval: Duration,
    pub linger: Duration,
    pub shutdown_timeout: Duration,
}

/// What every subscription of the process shares.
struct Shared {
    settings: Settings,
    counters: Counters,
    budget: Arc<Budget>,
    decoder: Arc<Decoder>,
}

impl Shared {
    fn new(settings: Settings, counters: Counters) -> Self {
        let budget = Arc::new(Budget::new(settings.memory_budget));
        let decoder = Arc::new(Decoder::new(settings.decoding.clone()));
        Self { settings, counters, budget, decoder }
    }
}

#[derive(Default)]
struct Tasks {
    running: BTreeMap<spec::Key, Running>,
    /// What ended tasks have left for the next: their attempt counts and pauses.
    ended: BTreeMap<spec::Key, History>,
    /// Oldest first.
    idle: Vec<Idle>,
}

impl Tasks {
    fn note_idle(&mut self, ended: Idle) {
        let key = ended.spec.key();
        let mut named = self.idle.iter_mut().filter(|idle| idle.spec.key() == key).peekable();
        if named.peek().is_some() {
            named.for_each(|idle| idle.since = ended.since);
            return;
        }
        self.idle.push(ended);
        let unnamed = || self.idle.iter().enumerate().filter(|(_, idle)| idle.spec.name.is_none());
        if let Some((oldest, _)) = unnamed().next().filter(|_| unnamed().count() > MAX_IDLE) {
            self.idle.remove(oldest);
        }
    }
}

pub struct Subscriptions {
    shared: Arc<Shared>,
    tasks: Arc<Mutex<Tasks>>,
    clients: Arc<Semaphore>,
    last_client: AtomicU64,
    shutdown: CancellationToken,
    tracker: TaskTracker,
}

impl Subscriptions {
    /// The `named` ones are shown as idle until their first client comes.
    pub fn new(settings: Settings, counters: Counters, named: impl Iterator<Item = Spec>) -> Self {
        let idle = named.map(|spec| Idle { spec, since: SystemTime::now() }).collect();
        Self {
            shared: Arc::new(Shared::new(settings, counters)),
            tasks: Arc::new(Mutex::new(Tasks { idle, ..Tasks::default() })),
            clients: Arc::new(Semaphore::new(MAX_CLIENTS)),
            last_client: AtomicU64::new(0),
            shutdown: CancellationToken::new(),
            tracker: TaskTracker::new(),
        }
    }

    fn tasks(&self) -> MutexGuard<'_, Tasks> {
        self.tasks.lock().expect("a panic ends the process")
    }

    fn all_running(&self) -> Vec<Running> {
        self.tasks().running.values().cloned().collect()
    }

    /// The caller may drop this future at any point, and no client is left behind.
    pub async fn attach(&self, mut request: AttachRequest) -> Result<(Attachment, Inbox), Error> {
        request.spec.check_against(&self.shared.settings)?;
        // The embedded broker forgets a transaction's offsets. It ends with the process, so no restart can repeat a record.
        request.spec.policy.exactly_once &= !self.shared.settings.cluster.embedded;
        let permit = Arc::new(self.clients.clone().try_acquire_owned().map_err(|_| {
            Error::Limit(format!("the limit of {MAX_CLIENTS} streams and waiting Pulls is reached; close some"))
        })?);
        self.shared.decoder.prepare(&mut request.spec.formats).await?;
        // A task may end before it gets to the request. The next round then starts another.
        loop {
            let task = self.find_or_start(&request.spec)?;
            let client = ClientId(self.last_client.fetch_add(1, Relaxed) + 1);
            if let Some(result) = Attachment::open(task, client, request.clone(), permit.clone()).await {
                return result;
            }
        }
    }

    fn find_or_start(&self, spec: &Spec) -> Result<Running, Error> {
        if self.is_shutting_down() {
            return Err(Error::ShuttingDown);
        }
        let (mut tasks, key) = (self.tasks(), spec.key());
        if let Some(running) = tasks.running.get(&key) {
            return Ok(running.clone());
        }
        if self.shared.settings.cluster.instance_id.is_some() && tasks.running.keys().any(|it| it.group == key.group) {
            return Err(Error::Clash(
                "subscription.topics: under --instance-id this sidecar is one member of the group, and that member has \
                 other topics; give the same topics, or wait until --linger after its last client".into(),
            ));
        }
        if tasks.running.len() >= MAX_SUBSCRIPTIONS {
            return Err(Error::Limit(format!(
                "the limit of {MAX_SUBSCRIPTIONS} subscriptions is reached; each group and set of topics is one, until \
                 --linger after its last client"
            )));
        }
        let history = tasks.ended.remove(&key).unwrap_or_default();
        // Throwaway groups must not pile up.
        if tasks.running.len() + tasks.ended.len() >= MAX_SUBSCRIPTIONS * 2 {
            tasks.ended.clear();
            let is_kept = |group: &str| tasks.running.keys().chain([&key]).any(|key| *key.group == *group);
            self.shared.counters.retain_groups(is_kept);
        }
        let running = self.start(spec, history);
        // A group that has changed its topics does not miss the old ones.
        tasks.idle.retain(|idle| idle.spec.group != spec.group || idle.spec.name.is_some());
        tasks.running.insert(key, running.clone());
        Ok(running)
    }

    fn start(&self, spec: &Spec, history: History) -> Running {
        let (commands, mut inbox) = mpsc::channel(runner::COMMAND_QUEUE);
        let (seed, wake) = (fastrand::u64(..), Arc::new(Notify::new()));
        let mut task = Task::new(self.shared.clone(), spec.clone(), history, wake.clone(), seed, WallClock::read());
        let running = Running { token: task.token(), commands, wake, is_full: task.is_full_of_outputs() };
        let (tasks, key, shutdown) = (self.tasks.clone(), spec.key(), self.shutdown.clone());
        let keeps_checkpoints = self.shared.settings.coordination.store_traits().keeps_checkpoints;
        self.tracker.spawn(async move {
            runner::run(&mut task, &mut inbox, shutdown).await;
            // The inbox closes only after this, so a client whose request it drops does not find this task again.
            let mut tasks = tasks.lock().expect("a panic ends the process");
            tasks.running.remove(&key);
            tasks.note_idle(task.idle());
            let mut history = task.into_history();
            if keeps_checkpoints {
                history.forget_pauses();
            }
            tasks.ended.insert(key, history);
        });
        running
    }

    /// Settles batches of any subscriptions, and returns what was stale.
    pub async fn settle(
        &self,
        settlements: Vec<BatchSettlement>,
        wait_for_commit: bool,
    ) -> Result<Vec<BatchSettlement>, Error> {
        let settlements = Arc::new(settlements);
        let mut tasks = self.all_running();
        if !settlements.is_empty() {
            tasks.retain(|task| settlements.iter().any(|settlement| settlement.batch.token() == Some(task.token)));
        }
        for task in &tasks {
            task.await_room_for(&settlements).await;
        }
        if tasks.len() > 1 {
            for task in &tasks {
                task.ask(|reply| Command::Check { settlements: settlements.clone(), reply }).await.transpose()?;
            }
        }
        let (mut answered, mut stale_parts, mut confirmations) = (Vec::new(), BTreeMap::new(), Vec::new());
        for task in &tasks {
            let (committed, confirmation) = wait_for_commit.then(oneshot::channel).unzip();
            let answer = task.ask(|reply| Command::Settle { settlements: settlements.clone(), committed, reply }).await;
            if let Some(stale) = answer.transpose()? {
                answered.push(Some(task.token));
                stale_parts.extend(stale.into_iter().map(|stale| (stale.index, stale.offsets)));
                confirmations.extend(confirmation);
            }
        }
        for confirmation in confirmations {
            confirmation.await.unwrap_or(Err(Error::ShuttingDown))?;
        }
        let stale = settlements.iter().enumerate().filter_map(|(index, settlement)| {
            if answered.contains(&settlement.batch.token()) {
                stale_parts.remove(&index).map(|offsets| settlement.part(offsets))
            } else {
                Some(settlement.clone())
            }
        });
        Ok(stale.collect())
    }

    /// Each subscription, as it is now. This brings its counters up to date too.
    pub async fn running(&self) -> Vec<(Running, Snapshot)> {
        let mut all = Vec::new();
        for running in self.all_running() {
            if let Ok(snapshot) = running.with(Task::snapshot).await {
                all.push((running, snapshot));
            }
        }
        all
    }

    pub fn idle(&self) -> Vec<Idle> {
        let Tasks { idle, running, .. } = &mut *self.tasks();
        idle.retain(|idle| idle.spec.name.is_some() || idle.since.elapsed().unwrap_or_default() < IDLE_SHOWN_FOR);
        idle.iter().filter(|idle| !running.contains_key(&idle.spec.key())).cloned().collect()
    }

    /// With offsets in ZooKeeper alone, a subscription that has ended keeps its pauses here.
    pub fn resume_ended(&self, group: &str, scope: &Scope, at_ms: u64) {
        for (_, history) in self.tasks().ended.iter_mut().filter(|(key, _)| *key.group == *group) {
            history.resume(scope.clone(), at_ms);
        }
    }

    /// For a group that has no offsets. Its named subscriptions stay.
    pub fn forget_idle(&self, group: &str) {
        self.tasks().idle.retain(|idle| *idle.spec.group != *group || idle.spec.name.is_some());
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// Open streams and waiting Pulls.
    pub fn streams(&self) -> usize {
        MAX_CLIENTS - self.clients.available_permits()
    }

    pub fn budget(&self) -> Arc<Budget> {
        self.shared.budget.clone()
    }

    pub fn decoder(&self) -> Arc<Decoder> {
        self.shared.decoder.clone()
    }

    /// Cancelled when the sidecar begins to shut down.
    pub fn shutdown(&self) -> CancellationToken {
        self.shutdown.child_token()
    }

    pub fn is_shutting_down(&self) -> bool {
        self.shutdown.is_cancelled()
    }

    /// Drains every subscription, commits, and leaves the groups. Each of those steps has its own deadline.
    pub async fn shut_down(&self) {
        self.shutdown.cancel();
        self.tracker.close();
        tokio::join!(self.tracker.wait(), self.evict_predecessors());
    }

    /// A process of this pod may have crashed, and its members hold their partitions until this one takes their place.
    /// Those whose client has not come back by now would keep the group waiting for their sessions to time out.
    async fn evict_predecessors(&self) {
        let cluster = &self.shared.settings.cluster;
        let named = self.idle().into_iter().filter(|idle| idle.spec.name.is_some() && cluster.pod_id.is_some());
        let evictions = named.map(|Idle { spec, .. }| {
            evict(cluster.for_member(&spec.topics.to_string()), spec.group.to_string(), String::new())
        });
        let _ = timeout(EVICTION_PATIENCE, join_all(evictions)).await;
    }
}
