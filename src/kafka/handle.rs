//! A librdkafka consumer that a task can drive: it wakes the task, and nothing that the task must call waits on a
//! broker.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use rdkafka::{
    ClientConfig, ClientContext, Offset, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol},
    error::{KafkaError, KafkaResult},
    types::RDKafkaRespErr,
};
use tokio::sync::{Notify, oneshot, watch};
use tracing::{debug, info, warn};

use super::{Cluster, Error, ErrorCode, Membership, login, login::Login, native};
use crate::model::{Committed, TopicPartition, is_legal_name};

#[derive(Debug)]
pub enum Event {
    /// Answer with `Handle::accept`.
    Assigned(Vec<TopicPartition>),
    /// Answer with `Handle::let_go`. The group waits until then.
    Revoked {
        partitions: Vec<TopicPartition>,
        lost: bool,
    },
    Committed(Result<(), Error>),
    /// Only the member's handle has these.
    Join(JoinStep),
    /// A classic member joins again in the middle of a revoke, because a subscribed topic has changed.
    RevokeOvertaken,
    Error(Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinStep {
    /// It will send a JoinGroup as soon as it can.
    Next,
    /// It has, and waits for its assignment.
    Waiting,
    Over,
}

impl JoinStep {
    /// librdkafka tells its state promptly only in its log: `… changed join state init -> wait-join (state up)`.
    fn logged(message: &str) -> Self {
        match message.rsplit(" -> ").next().and_then(|rest| rest.split(' ').next()) {
            Some("init") => Self::Next,
            Some("wait-join" | "wait-metadata" | "wait-sync") => Self::Waiting,
            _ => Self::Over,
        }
    }
}

#[derive(Default)]
pub(super) struct Context {
    events: Mutex<VecDeque<Event>>,
    /// Nobody is left to answer a rebalance, and closing waits until somebody does.
    closing: AtomicBool,
    has_changed_principal: AtomicBool,
    login: Arc<Login>,
}

impl Context {
    pub fn closing() -> Self {
        Self { closing: true.into(), ..Self::default() }
    }

    fn push(&self, event: Event) {
        self.events.lock().expect("a panic ends the process").push_back(event);
    }
}

pub(super) fn log(level: RDKafkaLogLevel, facility: &str, message: &str) {
    match (level, facility) {
        // `-X` reaches every kind of handle, so each kind finds properties that are not for it. Failed connections
        // and commits reach us as events too, and are reported once instead of at each try.
        (_, "CONFWARN" | "FAIL" | "ERROR" | "COMMITFAIL" | "TXNERR") => {
            debug!(target: "librdkafka", facility, "{message}")
        }
        (RDKafkaLogLevel::Debug, _) => debug!(target: "librdkafka", facility, "{message}"),
        (RDKafkaLogLevel::Info | RDKafkaLogLevel::Notice, _) => info!(target: "librdkafka", facility, "{message}"),
        _ => warn!(target: "librdkafka", facility, "{message}"),
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if facility == "CGRPJOINSTATE" {
            self.push(Event::Join(JoinStep::logged(message)));
        }
        let states = ["wait-unassign-call", "wait-incr-unassign-to-complete"];
        let joins_in = message.rsplit_once("metadata change: rejoining group in state ").map(|(_, state)| state);
        if facility == "REJOIN" && joins_in.is_some_and(|state| states.contains(&state)) {
            self.push(Event::RevokeOvertaken);
        }
        log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let error = Error { text: reason.into(), ..error.into() };
        // The end of that one connection is no outage, even if there was no other.
        let follows_one = self.has_changed_principal.swap(error.is_change_of_principal(), Ordering::Relaxed);
        if error.is_change_of_principal() || follows_one && error.code == ErrorCode::AllBrokersDown {
            return;
        }
        if error.code == ErrorCode::Authentication {
            self.login.note_refusal();
        }
        self.push(Event::Error(error));
    }
}

impl ConsumerContext for Context {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let partitions = native::names(list);
        let assigned = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        match (self.closing.load(Ordering::Acquire), assigned) {
            (false, true) => self.push(Event::Assigned(partitions)),
            (false, false) => self.push(Event::Revoked { partitions, lost: consumer.assignment_lost() }),
            (true, true) => accept(consumer, &partitions),
            (true, false) => let_go(consumer, &partitions),
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, list: &TopicPartitionList) {
        // A commit that only some partitions failed is reported as a success.
        let result = result.and_then(|()| list.elements().iter().try_for_each(|element| element.error()));
        self.push(Event::Committed(result.map_err(Error::from)));
    }
}

fn list_at<'a>(partitions: impl IntoIterator<Item = &'a TopicPartition>, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for name in partitions {
        list.add_partition(&name.topic, name.partition).set_offset(offset).expect("the offset is logical or positive");
    }
    list
}

/// A group's leader can assign anything. librdkafka crashes on a long name, and refuses a list with a repeat.
fn harmless(partitions: &[TopicPartition]) -> TopicPartitionList {
    list_at(partitions.iter().filter(|name| is_legal_name(&name.topic)).collect::<BTreeSet<_>>(), Offset::End)
}

fn is_eager(consumer: &BaseConsumer<Context>) -> bool {
    !matches!(consumer.rebalance_protocol(), RebalanceProtocol::Cooperative)
}

/// The member fetches nothing: it takes its partitions at their end, and pauses them.
fn accept(consumer: &BaseConsumer<Context>, partitions: &[TopicPartition]) {
    let list = harmless(partitions);
    let assigned = if is_eager(consumer) { consumer.assign(&list) } else { consumer.incremental_assign(&list) };
    if let Err(error) = assigned.and_then(|()| consumer.pause(&list)) {
        warn!(%error, "librdkafka did not accept an assignment");
    }
}

fn let_go(consumer: &BaseConsumer<Context>, partitions: &[TopicPartition]) {
    let list = harmless(partitions);
    if let Err(error) = if is_eager(consumer) { consumer.unassign() } else { consumer.incremental_unassign(&list) } {
        warn!(%error, "librdkafka did not accept the end of a revoke");
    }
}

/// Closing takes seconds if a broker is silent. `Handle::await_room` keeps more than this many from piling up.
const MAX_CLOSING: usize = 20;
static CLOSING: LazyLock<watch::Sender<usize>> = LazyLock::new(watch::Sender::default);

/// Closing a consumer waits for its threads and perhaps for a broker, so it happens on a thread of its own.
struct Inner {
    consumer: Option<BaseConsumer<Context>>,
    /// Dropped once the consumer is closed.
    closed: Mutex<Option<oneshot::Sender<()>>>,
}

impl login::Client for Inner {
    fn native(&self) -> &rdkafka::client::NativeClient {
        self.consumer.as_ref().expect("it is taken only on drop").client().native_client()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let parts = (self.consumer.take(), mem::take(&mut self.closed));
        if let Some(consumer) = &parts.0 {
            consumer.context().closing.store(true, Ordering::Release);
        }
        CLOSING.send_modify(|count| *count += 1);
        thread::spawn(move || {
            drop(parts);
            CLOSING.send_modify(|count| *count -= 1);
        });
    }
}

#[derive(Clone)]
pub struct Handle(Arc<Inner>);

impl Handle {
    /// Whoever opens handles on a client's request waits for this first.
    pub async fn await_room() {
        CLOSING.subscribe().wait_for(|&count| count < MAX_CLOSING).await.expect("the sender is static");
    }

    /// Blocks while librdkafka starts its threads and reads certificates.
    pub fn open(cluster: &Cluster, config: ClientConfig, wake: Arc<Notify>) -> Result<Self, Error> {
        let context = Context { login: cluster.login.clone(), ..Context::default() };
        // It is made on a thread that ends at once. The allocator keeps what a living thread has allocated for that
        // thread, so each thread of a pool would otherwise hold on to the megabyte of a handle that is long closed.
        let made = thread::scope(|scope| scope.spawn(|| config.create_with_context(context)).join());
        let mut consumer: BaseConsumer<Context> = made.expect("a panic ends the process")?;
        consumer.set_nonempty_callback(move || wake.notify_one());
        let inner = Arc::new(Inner { consumer: Some(consumer), closed: Mutex::default() });
        cluster.login.enrol(inner.clone());
        Ok(Self(inner))
    }

    pub(super) fn consumer(&self) -> &BaseConsumer<Context> {
        self.0.consumer.as_ref().expect("it is taken only on drop")
    }

    /// Call it until it returns None, since only a queue that was empty wakes the task. Call it regularly too, or
    /// librdkafka leaves the group after `max.poll.interval.ms`.
    pub fn poll(&self) -> Option<Event> {
        let consumer = self.consumer();
        let next = || consumer.context().events.lock().expect("a panic ends the process").pop_front();
        let mut event = next();
        while event.is_none() {
            // Errors have reached the context, with their text. A record here was fetched by the member between
            // assigning and pausing, and means nothing.
            drop(consumer.poll(Duration::ZERO));
            event = next();
            if !native::has_events(consumer) {
                break;
            }
        }
        event.map(|event| self.explain(event))
    }

    /// The generation of a classic group, or a KIP-848 member's epoch. It is positive in a member.
    pub fn generation(&self) -> i32 {
        native::membership(self.consumer()).map_or(-1, |(_, generation)| generation)
    }

    /// None unless it is a member. A coordinator takes offsets without a generation from anybody.
    pub fn membership(&self) -> Option<Membership> {
        // The metadata cannot be looked into, so it counts only if nothing changed while it was taken.
        let (before, metadata) = (native::membership(self.consumer())?, self.consumer().group_metadata()?);
        let (id, generation) = native::membership(self.consumer()).filter(|after| *after == before)?;
        (generation > 0 && !id.is_empty()).then_some(Membership { id, generation, metadata })
    }

    pub fn member_id(&self) -> Option<String> {
        native::membership(self.consumer()).map(|(id, _)| id)
    }

    fn explain(&self, event: Event) -> Event {
        match (event, self.fatal_error()) {
            (Event::Error(_), Some(fatal)) => Event::Error(fatal),
            (event, _) => event,
        }
    }

    /// After one of these, the handle is of no more use.
    pub fn fatal_error(&self) -> Option<Error> {
        self.consumer().client().fatal_error().map(|(code, text)| Error { code, text })
    }

    pub fn subscribe(&self, topics: &[&str]) -> Result<(), Error> {
        if topics.is_empty() {
            self.consumer().unsubscribe();
            return Ok(());
        }
        Ok(self.consumer().subscribe(topics)?)
    }

    /// A classic member has unsubscribed and sent its LeaveGroup, which is when librdkafka forgets its id.
    pub fn has_left(&self) -> bool {
        self.consumer().subscription().is_ok_and(|topics| topics.count() == 0)
            && native::membership(self.consumer()).is_none_or(|(id, _)| id.is_empty())
    }

    pub fn accept(&self, partitions: &[TopicPartition]) {
        accept(self.consumer(), partitions);
    }

    pub fn let_go(&self, partitions: &[TopicPartition]) {
        let_go(self.consumer(), partitions);
    }

    pub fn is_cooperative(&self) -> bool {
        !is_eager(self.consumer())
    }

    /// Drops partitions whose revoke librdkafka no longer waits for. An eager assignment replaces them anyway.
    pub fn forget(&self, partitions: &[TopicPartition]) {
        if self.is_cooperative() {
            self.let_go(partitions);
        }
    }

    /// `Event::Committed` follows.
    pub fn commit(&self, offsets: &[(TopicPartition, Committed)]) {
        let code = native::commit(self.consumer(), offsets);
        if code != ErrorCode::NoError {
            self.consumer().context().push(Event::Committed(Err(code.into())));
        }
    }

    /// Leaves the group. The future ends once every clone is dropped and the consumer is closed.
    pub fn close(self) -> impl Future<Output = ()> {
        let (sender, closed) = oneshot::channel();
        *self.0.closed.lock().expect("a panic ends the process") = Some(sender);
        async move { drop(closed.await) }
    }
}
