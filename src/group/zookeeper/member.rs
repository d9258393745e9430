//! The subscription's side of a ZooKeeper member. The session runs in a task of its own; commits to Kafka go from here.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use futures_util::future::BoxFuture;
use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span};

use super::{
    OffsetStorage, Strategy, ZookeeperSettings,
    registration::OwnRegistration,
    session::{ClaimId, Command, MemberState, Outlet, Report},
};
use crate::{
    group::{CommitResult, Event, Member, OffsetStore, kafka::classify},
    kafka,
    kafka::{Cluster, ErrorCode, Handle, Topics},
    model::{Code, CommitFailure, Committed, Notice, PartitionCounts, Selection, TopicPartition},
};

/// A read waits while ZooKeeper is disconnected, and holds up the subscription's next look at Kafka. It is asked again.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// What a commit waits for.
enum Step {
    /// Kafka does not know who owns a partition, so ZooKeeper is asked just before.
    Check {
        asked_at: Instant,
    },
    Kafka,
    Zookeeper,
}

struct Commit {
    step: Step,
    offsets: Vec<(TopicPartition, ClaimId, Committed)>,
}

pub struct ZookeeperMember {
    id: String,
    settings: Arc<ZookeeperSettings>,
    /// Unbounded, since there is one commit and one read at a time, and the rest answers reports or changes of topics.
    commands: mpsc::UnboundedSender<Command>,
    reports: mpsc::UnboundedReceiver<Report>,
    session: AbortOnDropHandle<()>,
    /// None if offsets are kept only in ZooKeeper.
    committer: Option<Handle>,
    subscription: Option<(OwnRegistration, PartitionCounts)>,
    /// As far as the subscription has been told.
    claims: BTreeMap<TopicPartition, ClaimId>,
    revoking: BTreeMap<TopicPartition, ClaimId>,
    session_timeout: Duration,
    commit: Option<Commit>,
}

/// As the Scala consumer makes them. Members are sorted by it.
fn member_id(group: &str, instance_id: Option<&str>) -> String {
    let generated = || {
        let millis = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let host = rustix::system::uname().nodename().to_string_lossy().replace('/', "-");
        format!("{host}-{millis}-{:08x}", fastrand::u32(..))
    };
    format!("{group}_{}", instance_id.map_or_else(generated, String::from))
}

impl ZookeeperMember {
    pub fn open(
        settings: &Arc<ZookeeperSettings>,
        cluster: &Cluster,
        group: &str,
        wake: Arc<Notify>,
    ) -> Result<Self, kafka::Error> {
        let committer = match settings.storage {
            OffsetStorage::Zookeeper => None,
            _ => Some(Handle::open(cluster, cluster.outsider(group), wake.clone())?),
        };
        let ((commands, inbox), (outbox, reports)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let id = member_id(group, cluster.instance_id.as_deref());
        let member = MemberState::new(settings.clone(), group, id.clone(), Outlet(outbox, wake));
        let session = tokio::spawn(member.run(inbox).instrument(info_span!("subscription", group)));
        Ok(Self {
            id,
            settings: settings.clone(),
            commands,
            reports,
            session: AbortOnDropHandle::new(session),
            committer,
            subscription: None,
            claims: BTreeMap::new(),
            revoking: BTreeMap::new(),
            session_timeout: settings.ensemble.session_timeout,
            commit: None,
        })
    }

    pub fn offset_store(&self) -> OffsetStore {
        match self.settings.storage {
            OffsetStorage::Kafka => OffsetStore::Kafka,
            OffsetStorage::Zookeeper => OffsetStore::Zookeeper(OffsetReader(self.commands.clone())),
            OffsetStorage::Dual => OffsetStore::Dual(OffsetReader(self.commands.clone())),
        }
    }

    fn send(&self, command: Command) {
        assert!(self.commands.send(command).is_ok(), "the session's task runs until we leave");
    }

    fn begin(&mut self, step: Step, mut offsets: Vec<(TopicPartition, ClaimId, Committed)>) -> Option<Event> {
        offsets.retain(|(name, id, _)| self.claims.get(name) == Some(id));
        match (&step, &self.committer) {
            (Step::Kafka, _) if offsets.is_empty() => return Some(Event::Committed(Ok(()))),
            (Step::Kafka, Some(committer)) => {
                committer.commit(
                    &offsets.iter().map(|(name, _, offset)| (name.clone(), offset.clone())).collect::<Vec<_>>(),
                );
            }
            _ => {
                let entries = offsets.iter().map(|(name, id, at)| (name.clone(), *id, at.position.offset)).collect();
                self.send(Command::Commit { entries, write: matches!(step, Step::Zookeeper) });
            }
        }
        self.commit = Some(Commit { step, offsets });
        None
    }

    fn step_ended(&mut self, result: CommitResult) -> Option<Event> {
        let Commit { step, offsets } = self.commit.take()?;
        match step {
            _ if result.is_err() => Some(Event::Committed(result)),
            // The process may have stood still since, and been replaced.
            Step::Check { asked_at } if asked_at.elapsed() > self.session_timeout / 2 => Some(Event::Committed(Err((
                CommitFailure::Transient,
                "ZooKeeper was slow to confirm our claims".into(),
            )))),
            Step::Check { .. } => self.begin(Step::Kafka, offsets),
            Step::Kafka if self.settings.storage == OffsetStorage::Dual => self.begin(Step::Zookeeper, offsets),
            Step::Kafka | Step::Zookeeper => Some(Event::Committed(result)),
        }
    }

    fn take_report(&mut self, report: Report) -> Option<Event> {
        let event = match report {
            Report::Committed(result) => return self.step_ended(result),
            Report::Opened(timeout) => {
                self.session_timeout = timeout;
                return None;
            }
            Report::Claimed(claims) => {
                self.claims.extend(claims.clone());
                Event::Assigned(claims.into_iter().map(|(name, _)| name).collect())
            }
            Report::Event(event) => event,
        };
        match &event {
            Event::Revoked { partitions, .. } => {
                self.revoking
                    .extend(partitions.iter().filter_map(|name| Some((name.clone(), *self.claims.get(name)?))));
            }
            Event::Lost(partitions) => {
                for name in partitions {
                    self.claims.remove(name);
                }
            }
            Event::LostAll => self.claims.clear(),
            _ => {}
        }
        Some(event)
    }
}

fn explain(error: kafka::Error) -> (CommitFailure, String) {
    let hint = match error.code {
        ErrorCode::UnknownMemberId | ErrorCode::IllegalGeneration | ErrorCode::RebalanceInProgress => {
            "; the brokers run a group of the same name, which cannot see this one, so stop one of the two"
        }
        _ => "",
    };
    (classify(error.code), format!("{error}{hint}"))
}

impl Member for ZookeeperMember {
    fn id(&self) -> Option<String> {
        Some(self.id.clone())
    }

    fn subscribe(&mut self, selection: &Selection, topics: &Topics, all: Option<&PartitionCounts>) {
        let mut partition_counts = all.cloned().unwrap_or_default();
        let mut readable = Vec::new();
        for (name, found) in topics {
            match found {
                // To register for it would leave our share of it unread.
                Err(ErrorCode::TopicAuthorizationFailed) => continue,
                Err(ErrorCode::UnknownTopicOrPartition) => partition_counts.remove(name),
                _ => partition_counts.insert(name.clone(), found.map_or(0, |topic| topic.partitions)),
            };
            readable.push(name.clone());
        }
        // A topic that has no leader for a moment keeps its partitions.
        for (name, count) in partition_counts.iter_mut().filter(|(_, count)| **count == 0) {
            *count = self.subscription.as_ref().and_then(|(_, before)| before.get(name).copied()).unwrap_or(0);
        }
        let subscription = (OwnRegistration::new(selection, &readable, &self.settings.slots), partition_counts);
        if self.subscription.as_ref() != Some(&subscription) {
            self.subscription = Some(subscription.clone());
            self.send(Command::Subscribe(subscription.0, subscription.1));
        }
    }

    fn poll(&mut self, _: Instant) -> Option<Event> {
        loop {
            let event = match self.reports.try_recv() {
                Ok(report) => self.take_report(report),
                Err(_) => match self.committer.as_ref()?.poll()? {
                    kafka::Event::Committed(result) => self.step_ended(result.map_err(explain)),
                    kafka::Event::Error(error) => Some(Event::Connection(error)),
                    _ => None,
                },
            };
            if event.is_some() {
                return event;
            }
        }
    }

    fn release(&mut self, draining: &BTreeSet<TopicPartition>) {
        let released: Vec<_> = self.revoking.extract_if(.., |name, _| !draining.contains(name)).collect();
        if !released.is_empty() {
            for (name, id) in &released {
                if self.claims.get(name) == Some(id) {
                    self.claims.remove(name);
                }
            }
            self.send(Command::Release(released));
        }
    }

    fn commit(&mut self, offsets: &[(TopicPartition, Committed)]) {
        let claimed =
            |(name, at): &(TopicPartition, Committed)| Some((name.clone(), *self.claims.get(name)?, at.clone()));
        let first = if self.committer.is_some() { Step::Check { asked_at: Instant::now() } } else { Step::Zookeeper };
        self.begin(first, offsets.iter().filter_map(claimed).collect());
    }

    fn is_committing(&self) -> bool {
        self.commit.is_some()
    }

    /// Round-robin deals out the topics of the other members too.
    fn needs_all_topics(&self) -> bool {
        self.settings.strategy != Strategy::Range
    }

    fn wind_down(&mut self) {
        self.send(Command::WindDown);
    }

    fn leave(self: Box<Self>) -> BoxFuture<'static, ()> {
        self.send(Command::Leave);
        Box::pin(async { drop(self.session.await) })
    }
}

/// Reads offset nodes on the session that holds their claims.
pub struct OffsetReader(mpsc::UnboundedSender<Command>);

impl OffsetReader {
    /// Answers in the order asked.
    pub async fn read(&self, names: &[TopicPartition]) -> Vec<Result<Option<i64>, Notice>> {
        let (reply, answer) = tokio::sync::oneshot::channel();
        let _ = self.0.send(Command::Read(names.to_vec(), reply));
        let unanswered = |name| {
            let message = format!("the offset of {name} cannot be read from ZooKeeper now, and is asked for again");
            Err(Notice::new(Code::FetchFailed, message).partition(name))
        };
        let offsets = tokio::time::timeout(READ_TIMEOUT, answer).await.ok().and_then(Result::ok);
        offsets.unwrap_or_else(|| names.iter().map(unanswered).collect())
    }
}
