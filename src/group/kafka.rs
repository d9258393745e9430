//! A member of a group that the brokers coordinate, by the classic protocol or KIP-848.
//!
//! Its handle fetches nothing. librdkafka pauses all of a handle's partitions while a revoke is open, so a member that
//! also fetched could not wait for a drain without stopping the partitions that stay.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use tokio::{sync::Notify, time::timeout};
use tracing::{debug, warn};

use super::{Event, Member, eviction::evict, transactions::Transactor};
use crate::{
    jobs::{Jobs, blocking},
    kafka,
    kafka::{Cluster, Error, ErrorCode, GroupProtocol, Handle, JoinStep, Topics},
    model::{
        Code, CommitFailure, Committed, Notice, PartitionCounts, Selection, TopicPartition, Transaction, TransactionEnd,
    },
};

/// Between handles, after an error that left the last one useless.
const REOPEN_DELAY: Duration = Duration::from_secs(2);

/// A member that is about to join does so at once. One that takes longer has no coordinator, or no topic.
const JOIN_START: Duration = Duration::from_secs(1);

/// A static member that is in the middle of a join does not close before that ends, which its removal brings about.
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

/// The notices that an assignment or a confirmed commit ends.
const REFUSALS: [Code; 4] = [Code::GroupError, Code::GroupForbidden, Code::AssignorMismatch, Code::InstanceIdInUse];

pub struct KafkaMember {
    cluster: Cluster,
    group: String,
    wake: Arc<Notify>,
    /// None after a fatal error.
    handle: Option<Handle>,
    reopen_at: Option<Instant>,
    reopening: Jobs<Result<Handle, Error>>,
    /// As of the handle's last event.
    known_id: String,
    evictions: Jobs<()>,
    /// Whoever holds its instance id is taken for a process of this pod that has crashed. Once it has acted on that, or
    /// has been a member, that can only be a twin, and the two must not evict each other in turn.
    may_evict_predecessor: bool,
    topics: Vec<Arc<str>>,
    /// The revoke that the group is waiting on, and the generation that it came in.
    revoking: Option<(Vec<TopicPartition>, i32)>,
    committing: bool,
    /// From the first transaction on. It outlives the handles, since it must see each transaction to its end.
    transactor: Option<Transactor>,
    /// After an overtaken cooperative revoke, librdkafka believes for ever that it is in a rebalance, since it keeps
    /// `rkcg_rebalance_incr_assignment`. It then ignores the group's rebalances, its session timeout and unsubscribing.
    is_stuck: bool,
    /// Where librdkafka is in a classic join, and until when it may take to send the next request.
    join: (JoinStep, Instant),
    /// When the coordinator last showed that it counts us as a member.
    confirmed_at: Instant,
    events: VecDeque<Event>,
}

impl KafkaMember {
    /// Blocks, as `Handle::open` does. It joins once it is given topics.
    pub fn open(cluster: &Cluster, group: &str, wake: Arc<Notify>) -> Result<Self, Error> {
        Ok(Self {
            handle: Some(Handle::open(cluster, cluster.member(group), wake.clone())?),
            cluster: cluster.clone(),
            group: group.into(),
            reopening: Jobs::new(wake.clone()),
            known_id: String::new(),
            evictions: Jobs::new(wake.clone()),
            may_evict_predecessor: cluster.pod_id.is_some(),
            wake,
            reopen_at: None,
            topics: Vec::new(),
            revoking: None,
            committing: false,
            transactor: None,
            is_stuck: false,
            join: (JoinStep::Over, Instant::now()),
            confirmed_at: Instant::now(),
            events: VecDeque::new(),
        })
    }

    fn set_topics(&mut self, topics: Vec<Arc<str>>) {
        if topics != self.topics {
            self.topics = topics;
            self.send_subscription();
        }
    }

    fn send_subscription(&mut self) {
        let topics: Vec<&str> = self.topics.iter().map(|topic| &**topic).collect();
        if let Some(Err(error)) = self.handle.as_ref().map(|handle| handle.subscribe(&topics)) {
            self.fail(&error, Instant::now());
        }
    }

    /// Lets the partitions of the last `Event::Revoked` go.
    fn let_go(&mut self) {
        if let Some((handle, (partitions, _))) = self.handle.as_ref().zip(self.revoking.take()) {
            handle.let_go(&partitions);
        }
    }

    /// When a subscribed topic changes, a classic librdkafka member joins again without waiting for an open revoke
    /// (`rd_kafka_cgrp_metadata_update_check`). The draining partitions then have new owners, and a commit for them
    /// would pass under the new generation. Returns whether there was such a revoke.
    fn end_overtaken_revoke(&mut self, certain: bool) -> bool {
        let Some(handle) = &self.handle else { return false };
        let classic = self.cluster.protocol == GroupProtocol::Classic;
        let overtaken =
            self.revoking.take_if(|(_, generation)| certain || classic && *generation != handle.generation());
        let Some((partitions, _)) = overtaken else { return false };
        handle.forget(&partitions);
        self.events.push_back(Event::Lost(partitions));
        true
    }

    fn confirm(&mut self, now: Instant) {
        self.confirmed_at = now;
        self.events.extend(REFUSALS.map(Event::Cleared));
    }

    fn abandon_commit(&mut self) {
        if std::mem::take(&mut self.committing) {
            self.events
                .push_back(Event::Committed(Err((CommitFailure::Transient, "not a member of the group".into()))));
        }
    }

    /// A classic member whose session has run out in an outage joins under a new id, while the coordinator gives the old
    /// one a whole new session when it comes back. A static member takes its own place, and needs no help.
    fn review_id(&mut self) {
        let current = self.id().unwrap_or_default();
        let former = std::mem::replace(&mut self.known_id, current);
        if !former.is_empty() && former != self.known_id && self.cluster.instance_id.is_none() {
            self.evictions.spawn(evict(self.cluster.clone(), self.group.clone(), former));
        }
    }

    fn translate(&mut self, event: kafka::Event, now: Instant) {
        match event {
            kafka::Event::Assigned(_) | kafka::Event::Revoked { lost: true, .. } => self.end_overtaken_revoke(true),
            kafka::Event::Revoked { .. } => self.end_overtaken_revoke(false),
            _ => false,
        };
        if matches!(event, kafka::Event::Assigned(_) | kafka::Event::Revoked { .. } | kafka::Event::Join(_)) {
            self.review_id();
        }
        let handle = self.handle.as_ref().expect("the event came from it");
        match event {
            kafka::Event::Assigned(partitions) => {
                handle.accept(&partitions);
                self.may_evict_predecessor = false;
                self.confirmed_at = now;
                self.events.extend(REFUSALS.map(Event::Cleared));
                self.events.extend([Event::Rebalanced, Event::Assigned(partitions)]);
            }
            kafka::Event::Revoked { partitions, lost: true } => {
                handle.let_go(&partitions);
                self.events.push_back(Event::Lost(partitions));
            }
            kafka::Event::Revoked { partitions, lost: false } => {
                self.revoking.get_or_insert_with(|| (Vec::new(), handle.generation())).0.extend(partitions.clone());
                self.events.push_back(Event::Revoked { partitions, patience: Duration::MAX });
            }
            kafka::Event::Committed(result) => {
                self.committing = false;
                match &result {
                    Ok(()) => self.confirm(now),
                    Err(error) if is_expulsion(error.code) => self.events.push_back(Event::Expelled),
                    Err(_) => {}
                }
                self.events.push_back(Event::Committed(result.map_err(|error| (classify(error.code), error.text))));
            }
            kafka::Event::Join(step) => {
                // A join that was broken off is still due, however long the coordinator takes to be found again.
                let patience =
                    if self.join.0 == JoinStep::Waiting { self.cluster.session_timeout() } else { JOIN_START };
                self.join = (step, now + patience);
            }
            kafka::Event::RevokeOvertaken => {
                warn!("a topic changed while partitions were moving away, which ends their drain");
                self.is_stuck |= handle.is_cooperative();
            }
            kafka::Event::Error(error) if handle.fatal_error().is_some() => self.fail(&error, now),
            kafka::Event::Error(error) => self.events.extend(self.report(error)),
        }
    }

    fn report(&self, error: Error) -> Option<Event> {
        let group = &self.group;
        Some(match error.code {
            code if is_expulsion(code) => Event::Expelled,
            ErrorCode::InconsistentGroupProtocol | ErrorCode::UnsupportedAssignor => {
                Event::Raised(self.assignor_mismatch())
            }
            ErrorCode::GroupAuthorizationFailed => Event::Raised(Notice::new(
                Code::GroupForbidden,
                format!("the group {group:?} is forbidden; grant this sidecar's principal Read on it"),
            )),
            ErrorCode::AllBrokersDown
            | ErrorCode::BrokerTransportFailure
            | ErrorCode::Resolve
            | ErrorCode::Authentication
            | ErrorCode::SSL
            | ErrorCode::OperationTimedOut => Event::Connection(error),
            // These are about topics, and describing the topics tells more.
            ErrorCode::UnknownTopicOrPartition
            | ErrorCode::UnknownTopic
            | ErrorCode::UnknownPartition
            | ErrorCode::TopicAuthorizationFailed
            | ErrorCode::AutoOffsetReset
            | ErrorCode::PartitionEOF => {
                debug!(%error, "the member met an error about a topic");
                return None;
            }
            _ => Event::Raised(Notice::new(
                Code::GroupError,
                format!("the group {group:?} refused this member: {error}"),
            )),
        })
    }

    fn assignor_mismatch(&self) -> Notice {
        let fix = match self.cluster.protocol {
            GroupProtocol::Classic => format!(
                "this member offers {}; set -X partition.assignment.strategy to one that the others offer, such as \
                 range, or match their --group-protocol",
                self.cluster.assignors()
            ),
            GroupProtocol::Consumer => {
                "set -X group.remote.assignor to one that the broker has, or use --group-protocol classic".into()
            }
        };
        Notice::new(
            Code::AssignorMismatch,
            format!("the group {:?} has no assignor in common with this member: {fix}", self.group),
        )
    }

    /// A fatal error comes with no revoke.
    fn fail(&mut self, error: &Error, now: Instant) {
        self.let_go();
        (self.handle, self.join) = (None, (JoinStep::Over, now));
        self.events.push_back(Event::LostAll);
        self.abandon_commit();
        // Under KIP-848 the coordinator keeps an instance id for its holder, where a classic one hands it over.
        // The holder may also be this member itself, as it was before an outage.
        let former = std::mem::take(&mut self.known_id);
        let is_ours = self.may_evict_predecessor || self.cluster.pod_id.is_some() && !former.is_empty();
        if error.code == ErrorCode::UnreleasedInstanceId && is_ours {
            self.may_evict_predecessor = false;
            let (cluster, group, wake) = (self.cluster.clone(), self.group.clone(), self.wake.clone());
            self.reopening.spawn(async move {
                evict(cluster.clone(), group.clone(), former).await;
                blocking(move || Handle::open(&cluster, cluster.member(&group), wake)).await
            });
            return;
        }
        let group = &self.group;
        let id = match (&self.cluster.pod_id, &self.cluster.instance_id) {
            (Some(id), _) => format!("--pod-id {id}"),
            (None, id) => format!("--instance-id {}", id.as_deref().unwrap_or_default()),
        };
        let notice = match error.code {
            ErrorCode::FencedInstanceId => Notice::new(
                Code::Fenced,
                format!(
                    "another member has joined the group {group:?} with {id}, so this one has stopped; give \
                 each sidecar its own id, and restart this one"
                ),
            ),
            ErrorCode::UnreleasedInstanceId => Notice::new(
                Code::InstanceIdInUse,
                format!(
                    "the group {group:?} still has a member with {id}, so this one keeps trying; after a \
                 crash that lasts until the old session times out"
                ),
            ),
            ErrorCode::InconsistentGroupProtocol | ErrorCode::UnsupportedAssignor => self.assignor_mismatch(),
            _ => Notice::new(
                Code::GroupError,
                format!("the group {group:?} refused this member, which keeps trying: {error}"),
            ),
        };
        // To come back would fence the twin, which would come back in turn.
        self.reopen_at = (notice.code != Code::Fenced).then_some(now + REOPEN_DELAY);
        self.events.push_back(Event::Raised(notice));
    }

    async fn close(mut self) {
        // A cooperative member that closes with no partitions sends no LeaveGroup, and the group then waits for its
        // session to time out. Unsubscribing does send one, as soon as any join that is under way has ended.
        let unsubscribes = self.cluster.instance_id.is_none() && self.cluster.protocol == GroupProtocol::Classic;
        if unsubscribes {
            self.set_topics(Vec::new());
        }
        loop {
            // Closing waits for the answer to every rebalance that has reached us.
            self.let_go();
            while self.handle.is_some() && self.poll(Instant::now()).is_some() {
                self.let_go();
            }
            // A stuck member leaves when it is closed, unless that comes in the middle of a join.
            let is_ready = |handle: &Handle| handle.has_left() || self.is_stuck && self.join.0 == JoinStep::Over;
            if !unsubscribes || self.handle.as_ref().is_none_or(is_ready) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let id = self.id().unwrap_or_default();
        let Some(handle) = self.handle.take() else { return };
        let mut closing = std::pin::pin!(handle.close());
        // librdkafka never lets a static member leave. The last commit is over by now.
        if self.cluster.pod_id.is_some() {
            let has_closed = timeout(CLOSE_PATIENCE, &mut closing).await.is_ok();
            evict(self.cluster.clone(), self.group.clone(), id).await;
            if has_closed {
                return;
            }
        }
        closing.await;
    }
}

impl Member for KafkaMember {
    fn id(&self) -> Option<String> {
        self.handle.as_ref()?.member_id()
    }

    fn subscribe(&mut self, _: &Selection, topics: &Topics, _: Option<&PartitionCounts>) {
        // Under KIP-848, one forbidden topic would keep the member out of the group.
        let allowed = topics.iter().filter(|(_, found)| **found != Err(ErrorCode::TopicAuthorizationFailed));
        self.set_topics(allowed.map(|(topic, _)| topic.clone()).collect());
    }

    fn release(&mut self, draining: &BTreeSet<TopicPartition>) {
        if draining.is_empty() {
            self.let_go();
        }
    }

    fn poll(&mut self, now: Instant) -> Option<Event> {
        if self.reopen_at.take_if(|at| *at <= now).is_some() {
            let (cluster, group, wake) = (self.cluster.clone(), self.group.clone(), self.wake.clone());
            self.reopening.spawn_blocking(move || Handle::open(&cluster, cluster.member(&group), wake));
        }
        while self.evictions.poll().is_some() {}
        if let Some(opened) = self.reopening.poll() {
            match opened {
                Ok(handle) => {
                    self.handle = Some(handle);
                    self.send_subscription();
                }
                Err(error) => self.fail(&error, now),
            }
        }
        while self.events.is_empty()
            && let Some(event) = self.handle.as_ref().and_then(Handle::poll)
        {
            self.translate(event, now);
        }
        while self.events.is_empty()
            && let Some(events) = self.transactor.as_mut().map(Transactor::poll).filter(|events| !events.is_empty())
        {
            if matches!(events[..], [Event::Transacted(TransactionEnd::Committed)]) {
                self.confirm(now);
            }
            self.events.extend(events);
        }
        // A classic member gives up its partitions when its own session timer runs out, outside a rebalance.
        // Under KIP-848 only the broker has one.
        if self.cluster.protocol == GroupProtocol::Consumer
            && now > self.confirmed_at + self.cluster.session_timeout() * 2 / 3
        {
            self.confirmed_at = now;
            self.events.push_back(Event::InDoubt);
        }
        self.events.pop_front()
    }

    fn commit(&mut self, offsets: &[(TopicPartition, Committed)]) {
        self.committing = true;
        let current = !self.end_overtaken_revoke(false);
        match &self.handle {
            Some(handle) if current => handle.commit(offsets),
            _ => self.abandon_commit(),
        }
        self.wake.notify_one();
    }

    /// The membership is taken first. A generation that came later than the look at the revoke could pass a commit for
    /// partitions that have new owners.
    fn transact(&mut self, offsets: Vec<(TopicPartition, Committed)>, transaction: Transaction) {
        let membership = self.handle.as_ref().and_then(Handle::membership);
        match (membership, self.end_overtaken_revoke(false)) {
            (Some(membership), false) => {
                let open = || Transactor::new(&self.cluster, &self.group, self.wake.clone());
                self.transactor.get_or_insert_with(open).start(membership, offsets, transaction);
            }
            _ => {
                let end = TransactionEnd::Aborted(CommitFailure::Transient, "not a member of the group".into());
                self.events.push_back(Event::Transacted(end));
                self.wake.notify_one();
            }
        }
    }

    fn is_committing(&self) -> bool {
        self.committing || self.transactor.as_ref().is_some_and(Transactor::is_busy)
    }

    /// Holding commits back is not only thrift. If librdkafka gets the refusal between two joins, as when it has learned
    /// of new partitions during the first, it gives up all partitions (`rd_kafka_cgrp_op_handle_OffsetCommit`).
    fn is_joining(&self, now: Instant) -> bool {
        match self.join {
            _ if self.cluster.protocol != GroupProtocol::Classic => false,
            (JoinStep::Next, until) => now < until,
            (step, _) => step == JoinStep::Waiting,
        }
    }

    /// A classic member's session timer does not run during a rebalance. So it may be cut off, and only another
    /// connection can tell.
    fn may_be_cut_off(&self, now: Instant) -> bool {
        (self.is_committing() || self.is_joining(now)) && now > self.confirmed_at + self.cluster.session_timeout()
    }

    fn must_be_replaced(&self) -> bool {
        self.is_stuck
    }

    fn has_joined_empty_handed(&self) -> bool {
        self.cluster.protocol == GroupProtocol::Consumer
            && self.handle.as_ref().is_some_and(|handle| handle.generation() > 0)
    }

    /// librdkafka has no way to but giving up all partitions, which drain as in any revoke.
    fn rejoin(&mut self) {
        let topics = std::mem::take(&mut self.topics);
        self.send_subscription();
        self.set_topics(topics);
    }

    fn leave(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(self.close())
    }
}

/// `assignment_lost` stays false for these while a revoke is open
/// (<https://github.com/confluentinc/librdkafka/issues/5604>).
pub fn is_expulsion(code: ErrorCode) -> bool {
    use ErrorCode::*;
    matches!(code, UnknownMemberId | PollExceeded | FencedMemberEpoch | FencedInstanceId | AssignmentLost)
}

pub fn classify(code: ErrorCode) -> CommitFailure {
    use ErrorCode::*;
    match code {
        OffsetMetadataTooLarge => CommitFailure::MetadataTooLarge,
        // Kafka 4 answers an oversized commit with UNKNOWN_SERVER_ERROR.
        InvalidCommitOffsetSize | MessageSizeTooLarge | Unknown => CommitFailure::TooLarge,
        TopicAuthorizationFailed | GroupAuthorizationFailed | UnknownTopicOrPartition | UnknownTopicId => {
            CommitFailure::Refused
        }
        _ => CommitFailure::Transient,
    }
}
