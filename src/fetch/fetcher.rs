//! Sends the planner's requests, and unpacks compressed batches, both within the memory budget. No method waits.
//!
//! Back-pressure is not reading: a partition is fetched only a little ahead of its reader. What was fetched ahead is a
//! cache. When memory is tight, that of partitions which nobody wants now is dropped, and fetched again later.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use kafka_protocol::messages::{FetchRequest, FetchResponse, MetadataResponse, OffsetForLeaderEpochResponse};
use tokio::{sync::Notify, time::sleep_until};
use tracing::debug;

use super::{
    Read,
    broker::{Request, Route},
    planner::{Planner, Room},
    records::Body,
};
use crate::{
    budget::{Budget, Share},
    jobs::Jobs,
    kafka::{Client, Connection, Error, Server},
    model::{AssignmentId, Position, TopicId, TopicPartition},
};

/// What was set aside more lately than this is likely to be wanted again soon, and is kept.
const UNWANTED_FOR: Duration = Duration::from_millis(300);
const REVIEW_INTERVAL: Duration = Duration::from_millis(50);
/// A connection that has had no request for this long is closed.
const MAX_IDLE: Duration = Duration::from_secs(20);
/// While memory for unpacking is tight, a batch keeps it for this long, or for five times what unpacking again would take.
const UNPACKED_FOR: Duration = Duration::from_millis(100);

enum Done<K> {
    Metadata(Result<MetadataResponse, Error>),
    EpochEnds(i32, Result<OffsetForLeaderEpochResponse, Error>),
    Fetch(Route, Box<Result<(Connection, FetchResponse), Error>>),
    Step { id: K, number: u64, body: Body, share: Share },
    Timer(Instant),
}

/// A partition's compressed batch, while it is being read.
enum Unpacking {
    /// The step with this number waits for memory, or runs on another thread.
    Away(u64),
    /// It has held this since then.
    Holds(Share, Instant),
}

/// `K` is the key by which the caller names a partition.
pub struct Fetcher<K = AssignmentId> {
    client: Client,
    budget: Arc<Budget>,
    planner: Planner<K>,
    jobs: Jobs<Done<K>>,
    /// Those that have no request now, and since when.
    connections: BTreeMap<Route, (Connection, Instant)>,
    unpacking: BTreeMap<K, Unpacking>,
    last_step: u64,
    stepped: Vec<K>,
    /// When the earliest timer that is running will wake the caller.
    timer: Option<Instant>,
    next_review: Instant,
}

impl<K: Copy + Ord + Send + 'static> Fetcher<K> {
    /// Whenever `wake` is notified, call `take_arrivals`, read what is wanted, and then call `sync`.
    pub fn new(client: Client, budget: Arc<Budget>, wake: Arc<Notify>) -> Self {
        let now = Instant::now();
        Self {
            planner: Planner::new(client.settings().clone(), fastrand::u64(..), now),
            client,
            budget,
            jobs: Jobs::new(wake),
            connections: BTreeMap::new(),
            unpacking: BTreeMap::new(),
            last_step: 0,
            stepped: Vec::new(),
            timer: None,
            next_review: now,
        }
    }

    /// Fetching begins with the first `read`. With a `topic_id` of zero, the topic that has the name now is read. An
    /// `id` that it has already is moved.
    pub fn add(&mut self, id: K, name: TopicPartition, topic_id: TopicId, position: Position, now: Instant) {
        self.unpacking.remove(&id);
        self.planner.add(id, name, topic_id, position, now);
    }

    pub fn remove(&mut self, id: K) {
        self.unpacking.remove(&id);
        self.planner.remove(id);
    }

    /// Why no broker answers, if none does.
    pub fn cut_off(&self) -> Option<&Error> {
        self.planner.cut_off()
    }

    /// A broker whose quota holds us back.
    pub fn throttling(&self, now: Instant) -> Option<i32> {
        self.planner.throttling(now)
    }

    /// Whether batches of the partition wait to be read.
    pub fn has_records(&self, id: K) -> bool {
        self.planner.has_records(id)
    }

    /// What an offset took in the log, by the partition's last answer.
    pub fn bytes_per_offset(&self, id: K) -> usize {
        self.planner.bytes_per_offset(id)
    }

    /// Takes in what has come, and returns the partitions that may have something to read since the last call.
    pub fn take_arrivals(&mut self, now: Instant) -> Vec<K> {
        while let Some(done) = self.jobs.poll() {
            match done {
                Done::Metadata(answer) => self.planner.metadata(answer, now),
                Done::EpochEnds(broker, answer) => self.planner.epoch_ends(broker, answer, now),
                Done::Fetch(route, result) => {
                    let answer = result.map(|(connection, answer)| {
                        self.connections.insert(route, (connection, now));
                        answer
                    });
                    self.planner.fetch(route, answer.inspect_err(|error| debug!(%error, "a fetch failed")), now);
                }
                Done::Step { id, number, body, share } => {
                    if matches!(self.unpacking.get(&id), Some(Unpacking::Away(awaited)) if *awaited == number) {
                        self.unpacking.insert(id, Unpacking::Holds(share, now));
                        self.planner.partition(id).expect("`remove` forgets its step").unpacker.give_back(body);
                        self.stepped.push(id);
                    }
                }
                Done::Timer(at) => drop(self.timer.take_if(|timer| *timer == at)),
            }
        }
        let mut arrivals = self.planner.take_arrivals();
        arrivals.append(&mut self.stepped);
        arrivals
    }

    /// Returns about `max_bytes` of records and at least one, or else what other news there is. None means that there
    /// is nothing now, and that `take_arrivals` will name the partition when there is.
    pub fn read(&mut self, id: K, max_bytes: usize, now: Instant) -> Option<Read> {
        let Self { planner, unpacking, budget, jobs, last_step, .. } = self;
        let step = |mut body: Body| {
            // Only this thread does these, one at a time, so they need not wait for memory.
            if body.is_small() {
                body.step();
                unpacking.remove(&id);
                return Some(body);
            }
            let (pool, needed) = (&budget.unpacking, body.needed_bytes());
            // A share that is too small goes back first. Two that each waited for more could wait for ever.
            let share = match unpacking.remove(&id) {
                Some(Unpacking::Holds(share, _)) if pool.covers(&share, needed) => Some(share),
                _ => None,
            };
            *last_step += 1;
            let (pool, number) = (pool.clone(), *last_step);
            unpacking.insert(id, Unpacking::Away(number));
            jobs.spawn_busy(async move {
                let mut share = match share {
                    Some(share) => share,
                    None => pool.take(needed).await,
                };
                body.step();
                share.shrink_to(body.held_bytes());
                Done::Step { id, number, body, share }
            });
            None
        };
        let read = planner.read(id, max_bytes, step, now);
        self.settle_share(id, now);
        read
    }

    /// Makes the partition's share fit what its batch now takes. A batch that finds no room is unpacked again later.
    fn settle_share(&mut self, id: K, now: Instant) {
        let body = self.planner.partition(id).and_then(|partition| partition.unpacker.body());
        match (self.unpacking.get_mut(&id), body.filter(|body| body.held_bytes() > 0)) {
            (Some(Unpacking::Away(_)), _) | (None, None) => {}
            (Some(Unpacking::Holds(..)), None) => drop(self.unpacking.remove(&id)),
            (Some(Unpacking::Holds(share, _)), Some(body)) => share.shrink_to(body.held_bytes()),
            (None, Some(body)) => match self.budget.unpacking.try_take(body.held_bytes()) {
                Some(share) => drop(self.unpacking.insert(id, Unpacking::Holds(share, now))),
                None => body.free(),
            },
        }
    }

    /// The partition's records are not wanted for now.
    pub fn set_aside(&mut self, id: K, now: Instant) {
        let Some(partition) = self.planner.partition(id) else { return };
        partition.set_aside(now);
        // A slow reader must not keep others waiting for as long as it takes to read a large batch.
        if let Some(Unpacking::Holds(_, since)) = self.unpacking.get(&id)
            && self.budget.unpacking.is_tight()
            && partition.unpacker.body().is_none_or(|body| now >= *since + UNPACKED_FOR.max(body.time_to_repeat() * 5))
        {
            partition.unpacker.body().into_iter().for_each(Body::free);
            self.unpacking.remove(&id);
        }
    }

    /// Sends the requests that are due. Call it a few times a second at least, since others may wait for memory.
    pub fn sync(&mut self, now: Instant) {
        if now >= self.next_review {
            self.next_review = now + REVIEW_INTERVAL;
            self.connections.retain(|_, (_, since)| now < *since + MAX_IDLE);
            self.free_memory(now);
        }
        let room = Room { free_bytes: self.budget.answers.free_bytes(), is_tight: self.budget.answers.is_tight() };
        for request in self.planner.plan(room, now) {
            let client = self.client.clone();
            match request {
                Request::Metadata { topics, asks_another_broker } => {
                    if asks_another_broker {
                        client.turn_to_next_broker();
                    }
                    self.jobs.spawn(async move { Done::Metadata(client.metadata(Some(&topics)).await) });
                }
                // Before version 3, it needed the rights of a broker.
                Request::EpochEnds { broker, server, request } => self.jobs.spawn(async move {
                    Done::EpochEnds(broker, client.ask(&server, 3..=4, |_| request.clone()).await)
                }),
                Request::Fetch { route, server, request, has_topic_ids } => {
                    let kept = self.connections.remove(&route).map(|(connection, _)| connection);
                    let kept = kept.filter(|connection| connection.server == server && !connection.is_retired());
                    let fetching = fetch(client, self.budget.clone(), kept, server, request, has_topic_ids);
                    self.jobs.spawn(async move { Done::Fetch(route, fetching.await.into()) });
                }
            }
        }
        let due = self.planner.next_plan();
        if self.timer.is_none_or(|timer| due < timer) {
            self.timer = Some(due);
            self.jobs.spawn(async move {
                sleep_until(due.into()).await;
                Done::Timer(due)
            });
        }
    }

    fn free_memory(&mut self, now: Instant) {
        let answers = &self.budget.answers;
        if answers.is_tight() {
            for partition in self.planner.by_last_served().into_iter().take_while(|_| answers.is_tight()) {
                partition.evict(UNWANTED_FOR, now);
            }
        }
        for id in self.unpacking.keys().copied().collect::<Vec<_>>() {
            self.settle_share(id, now);
            if self.planner.partition(id).is_some_and(|it| it.is_set_aside_for(Duration::ZERO, now)) {
                self.set_aside(id, now);
            }
        }
    }
}

async fn fetch(
    client: Client,
    budget: Arc<Budget>,
    kept: Option<Connection>,
    server: Server,
    request: FetchRequest,
    has_topic_ids: bool,
) -> Result<(Connection, FetchResponse), Error> {
    let mut connection = match kept {
        Some(connection) => connection,
        None => client.connect(server).await?,
    };
    // From version 13 on, topics go by id. Those after 16 add only what replicas need.
    let (versions, wait) = (4..=if has_topic_ids { 16 } else { 12 }, Duration::from_millis(request.max_wait_ms as u64));
    match connection.call_waiting(versions, |_| request, wait, Some(&budget.answers)).await {
        Ok(answer) => Ok((connection, answer)),
        Err(error) => Err(error.at(&connection.server)),
    }
}
