//! Finds each partition's broker, has the brokers plan their requests, and hands each answer to its partitions. The time
//! is passed in.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use kafka_protocol::messages::{FetchResponse, MetadataResponse, OffsetForLeaderEpochResponse};

use super::{
    Read,
    broker::{Asked, Broker, Channel, Line, Request, Route, Terms},
    partition::{Leader, Need, Partition},
    records::Body,
    session::Ask,
};
use crate::{
    backoff::Backoff,
    kafka::{Error, ErrorCode, Server, Settings},
    model::{Position, TopicId, TopicPartition},
};

const METADATA_RETRY: Backoff = Backoff { initial: Duration::from_millis(50), max: Duration::from_secs(1) };
/// While all is well, one broker gets this many requests for metadata in a row. That takes a minute by default.
const SAME_BROKER_REQUESTS: u64 = 6;
/// A leader goes on recommending a follower that does not serve us. We then tell it no rack, for the first of these
/// times if the follower cannot be reached, and for the second if it has refused.
const RACKLESS: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(2)];
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// Of the memory for answers.
#[derive(Clone, Copy)]
pub struct Room {
    pub free_bytes: usize,
    pub is_tight: bool,
}

/// `K` is the key by which the caller names a partition.
pub struct Planner<K> {
    settings: Settings,
    partitions: BTreeMap<K, Partition>,
    brokers: BTreeMap<i32, Broker<K>>,
    /// These may have something to read.
    arrivals: Vec<K>,
    metadata: Line<K>,
    metadata_due: Option<Instant>,
    metadata_requests: u64,
    /// Why the last request for metadata failed.
    cut_off: Option<Error>,
    rackless_until: Option<Instant>,
    /// `plan` has nothing to do before then.
    next_plan: Instant,
    last_served: u64,
    rng: fastrand::Rng,
}

impl<K: Copy + Ord> Planner<K> {
    pub fn new(settings: Settings, seed: u64, now: Instant) -> Self {
        Self {
            settings,
            partitions: BTreeMap::new(),
            brokers: BTreeMap::new(),
            arrivals: Vec::new(),
            metadata: Line::default(),
            metadata_due: None,
            metadata_requests: 0,
            cut_off: None,
            rackless_until: None,
            next_plan: now,
            last_served: 0,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn add(&mut self, id: K, name: TopicPartition, topic_id: TopicId, position: Position, now: Instant) {
        let mut partition = Partition::new(name, topic_id, position, &self.settings, now);
        if let Some(before) = self.partitions.get(&id).filter(|before| before.name == partition.name) {
            partition.take_over(before);
        }
        self.partitions.insert(id, partition);
        (self.next_plan, self.metadata.not_before) = (now, None);
    }

    pub fn remove(&mut self, id: K) {
        self.partitions.remove(&id);
    }

    pub fn partition(&mut self, id: K) -> Option<&mut Partition> {
        self.partitions.get_mut(&id)
    }

    /// Those that were served last come first, since their next turn is the furthest away.
    pub fn by_last_served(&mut self) -> Vec<&mut Partition> {
        let mut all: Vec<_> = self.partitions.values_mut().collect();
        all.sort_by_key(|partition| std::cmp::Reverse(partition.served));
        all
    }

    pub fn has_records(&self, id: K) -> bool {
        self.partitions.get(&id).is_some_and(|partition| !partition.unpacker.is_empty())
    }

    pub fn bytes_per_offset(&self, id: K) -> usize {
        self.partitions.get(&id).map_or(0, Partition::bytes_per_offset)
    }

    pub fn take_arrivals(&mut self) -> Vec<K> {
        std::mem::take(&mut self.arrivals)
    }

    pub fn cut_off(&self) -> Option<&Error> {
        self.cut_off.as_ref()
    }

    /// A broker whose quota holds us back.
    pub fn throttling(&self, now: Instant) -> Option<i32> {
        self.brokers.iter().find(|(_, broker)| broker.quota.binds(now)).map(|(&id, _)| id)
    }

    pub fn next_plan(&self) -> Instant {
        self.next_plan
    }

    pub fn read(
        &mut self,
        id: K,
        max_bytes: usize,
        step: impl FnMut(Body) -> Option<Body>,
        now: Instant,
    ) -> Option<Read> {
        let partition = self.partitions.get_mut(&id)?;
        let read = partition.read(max_bytes, step, &self.settings, now);
        if read.is_some() {
            self.last_served += 1;
            partition.served = self.last_served;
        }
        // A channel that is busy plans again when its answer comes.
        let could_be_asked = partition.need(false, now).is_some_and(|(need, broker)| {
            let is_polled = need == Need::NewRecords && partition.polled_at == Some(broker);
            !is_polled && self.brokers.get(&broker).is_none_or(|broker| broker.could_ask(need, now))
        });
        if could_be_asked || read.as_ref().is_some_and(|read| read.problem.is_some()) {
            self.next_plan = now;
        }
        read
    }

    /// The requests to send now.
    pub fn plan(&mut self, room: Room, now: Instant) -> Vec<Request> {
        if now < self.next_plan {
            return Vec::new();
        }
        let mut needs = BTreeMap::<i32, Vec<_>>::new();
        let mut lacks_leader = false;
        for (&id, partition) in &mut self.partitions {
            lacks_leader |= partition.lacks_leader();
            if let Some((need, broker)) = partition.need(room.is_tight, now) {
                needs.entry(broker).or_default().push((id, need, partition));
            }
        }
        let rack = if self.rackless_until.is_some_and(|until| now < until) { "" } else { &self.settings.rack };
        let terms = Terms { settings: &self.settings, rack, free_bytes: room.free_bytes, now };
        let (mut requests, mut of_unknown_broker) = (Vec::new(), Vec::new());
        for (broker, mut needs) in needs {
            needs.sort_by_key(|(.., partition)| partition.served);
            match self.brokers.get_mut(&broker) {
                Some(broker) => requests.extend(broker.plan(&mut needs, terms).into_iter().flatten()),
                None => of_unknown_broker.extend(needs.iter().map(|(id, ..)| *id)),
            }
        }
        if !of_unknown_broker.is_empty() {
            self.failed(of_unknown_broker, &ErrorCode::BrokerNotAvailable.into(), now);
        }
        requests.extend(self.plan_metadata(lacks_leader, now));

        let pauses = self.brokers.values().flat_map(Broker::pauses).chain([self.metadata.not_before]);
        let pauses = pauses.chain(self.partitions.values().map(|partition| partition.not_before));
        self.next_plan = pauses.flatten().filter(|&at| at > now).fold(now + REVIEW_INTERVAL, Instant::min);
        requests
    }

    fn plan_metadata(&mut self, lacks_leader: bool, now: Instant) -> Option<Request> {
        let is_overdue = self.brokers.values().any(|broker| broker.is_overdue(now));
        if !(lacks_leader || is_overdue || self.metadata_due.is_some_and(|at| at <= now)) {
            if self.metadata.is_free(now) {
                self.metadata.failures = 0;
            }
            return None;
        }
        if !self.metadata.is_free(now) || self.partitions.is_empty() {
            return None;
        }
        self.metadata.asked = Some(Asked { partitions: Vec::new(), at: now, wait: Duration::ZERO });
        let topics: BTreeSet<_> = self.partitions.values().map(|partition| partition.name.topic.clone()).collect();
        // A broker that is cut off from its controller goes on answering with what it last knew.
        self.metadata_requests += 1;
        let asks_another_broker =
            self.metadata.failures > 0 || self.metadata_requests.is_multiple_of(SAME_BROKER_REQUESTS);
        Some(Request::Metadata { topics: topics.into_iter().collect(), asks_another_broker })
    }

    fn learn_broker(&mut self, id: i32, server: Server) {
        self.brokers.entry(id).or_insert_with(|| Broker::new(id, server.clone())).server = server.clone();
    }

    /// These partitions' broker could not be asked.
    fn failed(&mut self, ids: impl IntoIterator<Item = K>, error: &Error, now: Instant) {
        for id in ids {
            let Some(partition) = self.partitions.get_mut(&id) else { continue };
            if partition.reads_from_follower() {
                self.rackless_until = Some(now + RACKLESS[0]);
            }
            partition.failed(error.clone());
            self.arrivals.extend(partition.has_news().then_some(id));
        }
        self.metadata_due = Some(now);
    }

    pub fn metadata(&mut self, answer: Result<MetadataResponse, Error>, now: Instant) {
        (self.next_plan, self.metadata.asked, self.cut_off) = (now, None, answer.as_ref().err().cloned());
        self.metadata.pause(METADATA_RETRY, &mut self.rng, now);
        let metadata = match answer {
            Ok(metadata) => metadata,
            Err(error) => {
                let leaderless = self.partitions.iter().filter(|(_, it)| it.lacks_leader()).map(|(&id, _)| id);
                return self.failed(leaderless.collect::<Vec<_>>(), &error, now);
            }
        };
        self.metadata_due = self.settings.metadata_interval.map(|interval| now + interval);
        for broker in &metadata.brokers {
            self.learn_broker(broker.node_id.0, Server::new(&broker.host, broker.port));
        }
        let mut topics = BTreeMap::new();
        for topic in &metadata.topics {
            let leaders = topic.partitions.iter().filter(|it| it.leader_id.0 >= 0);
            let leaders =
                leaders.map(|it| (it.partition_index, Leader { broker: it.leader_id.0, epoch: it.leader_epoch }));
            topics.insert(
                topic.name.as_ref().map_or("", |name| name.as_str()),
                (topic, leaders.collect::<BTreeMap<_, _>>()),
            );
        }
        for (&id, partition) in &mut self.partitions {
            let Some((topic, leaders)) = topics.get(&*partition.name.topic) else { continue };
            let leader = leaders.get(&partition.name.partition).ok_or(ErrorCode::LeaderNotAvailable.into());
            match Error::check(topic.error_code).and(leader) {
                Ok(&leader) if partition.learn_topic(TopicId(topic.topic_id.as_u128())) => {
                    partition.learn_leader(leader)
                }
                // The broker that answered may be the one that is out of date, so a leader that works is kept.
                Err(error) if partition.leader().is_none() => partition.failed(error),
                _ => {}
            }
            self.arrivals.extend(partition.has_news().then_some(id));
        }
    }

    pub fn epoch_ends(&mut self, id: i32, answer: Result<OffsetForLeaderEpochResponse, Error>, now: Instant) {
        self.next_plan = now;
        let line = &mut self.brokers.get_mut(&id).expect("no broker is forgotten").epoch_checks;
        let asked = line.asked.take().expect("it was asked").partitions;
        let topics = match answer {
            Ok(answer) => Some(answer.topics),
            Err(error) if error.code == ErrorCode::UnsupportedFeature => None,
            Err(error) => {
                line.pause(self.settings.reconnect, &mut self.rng, now);
                return self.failed(asked.into_iter().map(|(key, _)| key), &error, now);
            }
        };
        line.failures = 0;
        let ends = topics
            .iter()
            .flatten()
            .flat_map(|topic| topic.partitions.iter().map(|it| ((topic.topic.as_str(), it.partition), it)));
        let ends: BTreeMap<_, _> = ends.collect();
        for (key, ask) in asked {
            let partition = self.partitions.get_mut(&key);
            let Some(partition) = partition.filter(|it| it.unpacker.position().offset == ask.offset) else { continue };
            match ends.get(&(&*ask.name.topic, ask.name.partition)) {
                None if topics.is_some() => {
                    partition.refused(ErrorCode::LeaderNotAvailable.into(), &self.settings, now)
                }
                end => partition.epoch_checked(ask.leader_epoch, end.copied(), &self.settings, now),
            }
            self.arrivals.extend(partition.has_news().then_some(key));
        }
    }

    pub fn fetch(&mut self, (id, channel): Route, answer: Result<FetchResponse, Error>, now: Instant) {
        self.next_plan = now;
        let broker = self.brokers.get_mut(&id).expect("no broker is forgotten");
        let request = broker.line(channel).asked.take().expect("it was asked");
        let asked = &request.partitions;
        let (is_long_poll, had_session) = (channel == Channel::LongPoll, broker.session.is_open());
        for (key, _) in asked.iter().filter(|_| is_long_poll) {
            if let Some(partition) = self.partitions.get_mut(key) {
                partition.polled_at.take_if(|broker| *broker == id);
            }
        }
        let was_answered = answer.is_ok();
        let answer = match answer.and_then(|answer| Error::check(answer.error_code).map(|()| answer)) {
            Ok(answer) => answer,
            Err(error) => {
                if is_long_poll {
                    broker.session.start_over();
                }
                // A broker may drop a session at any time.
                if !(is_long_poll && had_session && was_answered) {
                    broker.line(channel).pause(self.settings.reconnect, &mut self.rng, now);
                    // The first one may have a batch that is too large for any answer.
                    self.send_to_back(asked[0].0);
                    self.failed(asked.iter().map(|(key, _)| *key), &error, now);
                }
                return;
            }
        };
        broker.line(channel).failures = 0;
        if is_long_poll {
            broker.session.answered(answer.session_id);
        }
        let all = answer.responses.iter().flat_map(|topic| &topic.partitions);
        let bytes = all.map(|data| data.records.as_ref().map_or(0, |records| records.len())).sum();
        broker.quota.answered(bytes, Duration::from_millis(answer.throttle_time_ms.max(0) as u64), now);
        if !is_long_poll && bytes > 0 {
            broker.took(now - request.at);
        }
        let is_throttled = answer.throttle_time_ms > 0;
        for node in &answer.node_endpoints {
            self.learn_broker(node.node_id.0, Server::new(&node.host, node.port));
        }

        let is_in_vain = !self.hand_out(asked, answer, now) && !is_throttled;
        let broker = self.brokers.get_mut(&id).expect("it was there above");
        if !is_long_poll && !is_in_vain {
            // One that never gets records ends up first, so it is not excused for long.
            let others = self.partitions.iter_mut().filter(|(key, _)| is_throttled || **key != asked[0].0);
            for (_, partition) in others.filter(|(_, it)| it.need(false, now) == Some((Need::Backlog, id))) {
                partition.excuse_silence(now);
            }
        }
        if is_long_poll && is_in_vain {
            broker.polled_in_vain(&request);
        }
        let mut first_stuck = None;
        for (key, ask) in asked {
            let Some(partition) = self.partitions.get_mut(key).filter(|it| it.still_awaits(ask)) else { continue };
            match partition.need(false, now) {
                // Within a session, an answer leaves out the partitions that have nothing new.
                Some((Need::NewRecords, _)) if is_long_poll => partition.heard(now),
                Some((Need::Backlog | Need::SlowBacklog, at)) if at == id && is_in_vain && !is_long_poll => {
                    partition.is_slow = true;
                    first_stuck.get_or_insert(*key);
                }
                _ => {}
            }
        }
        if let Some(key) = first_stuck {
            broker.wait_longer(now);
            self.send_to_back(key);
        }
    }

    /// Gives each partition its part of the answer. Returns whether any had records.
    fn hand_out(&mut self, asked: &[(K, Ask)], answer: FetchResponse, now: Instant) -> bool {
        let mut any_records = false;
        let mut by_index = BTreeMap::<i32, Vec<_>>::new();
        for entry @ (_, ask) in asked {
            by_index.entry(ask.name.partition).or_default().push(entry);
        }
        for topic in answer.responses {
            let is_of_topic = |ask: &Ask| match topic.topic_id.as_u128() {
                0 => *ask.name.topic == *topic.topic.as_str(),
                id => ask.topic_id.0 == id,
            };
            for data in topic.partitions {
                let has_records = data.records.as_ref().is_some_and(|records| !records.is_empty());
                let is_first = has_records && !any_records;
                any_records |= has_records;
                let found =
                    by_index.get(&data.partition_index).and_then(|all| all.iter().find(|(_, ask)| is_of_topic(ask)));
                let Some((key, ask)) = found else { continue };
                let Some(partition) = self.partitions.get_mut(key).filter(|it| it.still_awaits(ask)) else { continue };
                let had_follower = partition.reads_from_follower();
                partition.answered(ask, data, is_first, &self.settings, now);
                if had_follower && !partition.reads_from_follower() && partition.leader().is_none() {
                    self.rackless_until = Some(now + RACKLESS[1]);
                }
                self.arrivals.extend(partition.has_news().then_some(*key));
                // The others go to the back when their records are read.
                if is_first && partition.unpacker.is_empty() {
                    self.send_to_back(*key);
                }
            }
        }
        any_records
    }

    /// A broker fills an answer in the order asked, and reads only one partition from tiered storage. So they take turns.
    fn send_to_back(&mut self, id: K) {
        if let Some(partition) = self.partitions.get_mut(&id) {
            self.last_served += 1;
            partition.served = self.last_served;
        }
    }
}
