//! The partitions that the group has given this member. It only decides: each method returns the `Changes` that the
//! task must apply before anything else happens.
//!
//! A partition is first *located*: a survey checks that it exists and finds where it starts. Only then does it flow.
//! It is located again when its position turns out to be gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use tracing::{info, warn};

use super::{
    reset::{self, Reset},
    survey::{Found, Question, Survey},
};
use crate::{
    checkpoint::{Checkpoint, Done},
    delivery::{Delivery, Origin, Start, Unconfirmed},
    group::StoreTraits,
    kafka::{self, ErrorCode, Topics},
    model::{AssignmentId, Code, Notice, Position, TopicId, TopicPartition},
    subscription::{Event, OnOutOfRange, PartitionState, notices::Notices},
};

/// Some stores keep a deleted topic's offsets, which do not say what log they are of. For this long after a topic is
/// created anew, its partitions start at their first record. By then their owners have replaced the old offsets.
const STALE_OFFSETS_LAST: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub enum Change {
    Start {
        id: AssignmentId,
        start: Box<Start>,
        commit_first: bool,
    },
    /// Send no more, and wait for what is out. `Assignment::drained` follows.
    Drain {
        id: AssignmentId,
        until: Instant,
    },
    /// `reason` is for the clients that still hold its records, or wait for its commit.
    Drop {
        id: AssignmentId,
        reason: &'static str,
    },
}

#[derive(Debug, Default)]
#[must_use]
pub struct Changes {
    pub steps: Vec<Change>,
    /// What every client is told afterwards.
    pub events: Vec<Event>,
}

impl Changes {
    /// `what` is the word for the log.
    fn tell(&mut self, what: &str, event: fn(Vec<TopicPartition>) -> Event, partitions: Vec<TopicPartition>) {
        if !partitions.is_empty() {
            info!(partitions = list(&partitions), "{what}");
            self.events.push(event(partitions));
        }
    }
}

enum State {
    /// It waits for the answer to its `Question`.
    Locating {
        reset: Option<Reset>,
    },
    Flowing,
    Draining,
    /// By `--on-out-of-range stop`.
    Stopped,
}

struct Owned {
    /// It gets a new one each time that it is located again, so a late answer about the old one is ignored.
    id: AssignmentId,
    state: State,
    /// That of the log that it was last read from, or zero.
    topic_id: TopicId,
    /// How far its acks had come when it last stopped flowing.
    reached: i64,
    /// Clients were told that it is assigned.
    announced: bool,
}

impl Owned {
    /// Delivery and the feed have the partition, under this id.
    fn started(&self) -> Option<AssignmentId> {
        matches!(self.state, State::Flowing | State::Draining).then_some(self.id)
    }
}

pub struct Assignment {
    on_out_of_range: OnOutOfRange,
    store: StoreTraits,
    owned: BTreeMap<TopicPartition, Owned>,
    /// Each topic's id, and when that was last seen to change.
    topic_ids: BTreeMap<Arc<str>, (TopicId, Option<Instant>)>,
    /// The log that each partition was last read from, and a position in it. This outlives a revoke.
    last_read: BTreeMap<TopicPartition, (TopicId, i64)>,
    next_id: AssignmentId,
    /// The group may be waiting for a partition that is no longer draining.
    release_due: bool,
}

impl Assignment {
    pub fn new(on_out_of_range: OnOutOfRange, store: StoreTraits, first_id: AssignmentId) -> Self {
        Self {
            on_out_of_range,
            store,
            owned: BTreeMap::new(),
            topic_ids: BTreeMap::new(),
            last_read: BTreeMap::new(),
            next_id: first_id,
            release_due: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.owned.is_empty()
    }

    pub fn owns(&self, name: &TopicPartition) -> bool {
        self.owned.contains_key(name)
    }

    /// Whether it is ours, and is not moving away.
    pub fn keeps(&self, name: &TopicPartition) -> bool {
        self.owned.get(name).is_some_and(|owned| !matches!(owned.state, State::Draining))
    }

    pub fn flowing(&self, name: &TopicPartition) -> Option<AssignmentId> {
        let owned = self.owned.get(name)?;
        matches!(owned.state, State::Flowing).then_some(owned.id)
    }

    /// It flows or drains.
    pub fn started(&self, name: &TopicPartition) -> Option<AssignmentId> {
        self.owned.get(name)?.started()
    }

    pub fn names(&self) -> Vec<TopicPartition> {
        self.owned.keys().cloned().collect()
    }

    pub fn draining(&self) -> BTreeSet<TopicPartition> {
        self.names_where(|owned| matches!(owned.state, State::Draining)).collect()
    }

    pub fn any_started(&self) -> Option<TopicPartition> {
        self.names_where(|owned| owned.started().is_some()).next()
    }

    fn names_where(&self, holds: impl Fn(&Owned) -> bool) -> impl Iterator<Item = TopicPartition> {
        self.owned.iter().filter(move |(_, owned)| holds(owned)).map(|(name, _)| name.clone())
    }

    /// Each partition with its state, and with its id if delivery has it.
    pub fn states(
        &self,
        delivery: &Delivery,
    ) -> impl Iterator<Item = (&TopicPartition, PartitionState, Option<AssignmentId>)> {
        self.owned.iter().map(|(name, owned)| {
            let shown = match owned.state {
                State::Stopped => PartitionState::Stopped,
                State::Draining => PartitionState::Draining,
                State::Locating { .. } if delivery.pauses().includes(name) => PartitionState::Paused,
                State::Flowing if delivery.is_paused(owned.id) => PartitionState::Paused,
                State::Locating { .. } => PartitionState::Starting,
                State::Flowing => match delivery.may_send(owned.id) {
                    Ok(()) => PartitionState::Flowing,
                    Err(Unconfirmed::Start) => PartitionState::Starting,
                    Err(Unconfirmed::Ownership) => PartitionState::Suspended,
                },
            };
            (name, shown, owned.started())
        })
    }

    /// What a client that attaches now has missed.
    pub fn events_for_newcomer(&self) -> Vec<Event> {
        let assigned: Vec<_> = self.names_where(|owned| owned.announced).collect();
        let revoking: Vec<_> =
            self.names_where(|owned| owned.announced && matches!(owned.state, State::Draining)).collect();
        let mut events = Vec::new();
        if !assigned.is_empty() {
            events.push(Event::Assigned(assigned));
        }
        if !revoking.is_empty() {
            events.push(Event::Revoking(revoking));
        }
        events
    }

    pub fn questions(&self) -> Vec<Question> {
        let question = |(name, owned): (&TopicPartition, &Owned)| match &owned.state {
            State::Locating { reset } => Some(Question { name: name.clone(), id: owned.id, reset: reset.is_some() }),
            _ => None,
        };
        self.owned.iter().filter_map(question).collect()
    }

    pub fn take_release_due(&mut self) -> bool {
        std::mem::take(&mut self.release_due)
    }

    /// For when there is no client. Those that come later hear nothing of the partitions that we have now.
    pub fn hide_from_clients(&mut self) {
        for owned in self.owned.values_mut() {
            owned.announced = false;
        }
    }

    fn new_id(&mut self) -> AssignmentId {
        let id = self.next_id;
        self.next_id = AssignmentId(id.0 + 1);
        id
    }

    pub fn add(&mut self, partitions: Vec<TopicPartition>) {
        for name in partitions {
            let (id, state) = (self.new_id(), State::Locating { reset: None });
            self.owned.entry(name).or_insert(Owned { id, state, topic_id: TopicId(0), reached: 0, announced: false });
        }
    }

    /// Starts the partitions that the survey has located, and stops those whose topic has changed under them. Also
    /// returns the topics that were created anew.
    pub fn surveyed(
        &mut self,
        survey: Survey,
        delivery: &Delivery,
        notices: &mut Notices,
        now: Instant,
    ) -> (Changes, BTreeSet<Arc<str>>) {
        let (mut changes, mut recreated, mut gained) = (Changes::default(), BTreeSet::new(), Vec::new());
        self.note_topic_ids(&survey.topics, now);
        for name in self.names() {
            let owned = self.owned.get_mut(&name).expect("it was just listed");
            match survey.topics.get(&name.topic) {
                Some(Ok(topic)) if topic.id.differs_from(owned.topic_id) => {
                    owned.topic_id = topic.id;
                    self.locate_again(&name, Some(Reset::TopicRecreated), delivery, &mut changes);
                    recreated.insert(name.topic);
                }
                // One broker may be behind, so this only stops the partition. A later survey says where it goes on.
                None | Some(Err(ErrorCode::UnknownTopicOrPartition)) if matches!(owned.state, State::Flowing) => {
                    self.locate_again(&name, None, delivery, &mut changes);
                }
                _ => {}
            }
        }
        for (Question { name, id, .. }, answer) in survey.answers {
            if self.owned.get(&name).is_none_or(|owned| owned.id != id) {
                continue;
            }
            match answer {
                Ok(found) => {
                    notices.clear_partition(&name);
                    if let Some(start) = self.located(found, &mut recreated, notices, now) {
                        gained.extend(self.start(start, &mut changes));
                    }
                }
                Err(notice) => notices.raise(notice),
            }
        }
        changes.tell("assigned", Event::Assigned, gained);
        (changes, recreated)
    }

    fn note_topic_ids(&mut self, topics: &Topics, now: Instant) {
        for (name, topic) in topics {
            let Ok(topic) = topic else { continue };
            let (id, changed_at) = self.topic_ids.entry(name.clone()).or_insert((topic.id, None));
            if id.differs_from(topic.id) {
                *changed_at = Some(now);
            }
            *id = topic.id;
        }
    }

    /// Whether the start may be an offset that the store has kept from a deleted topic of the same name.
    fn may_be_stale(&self, start: &Start, now: Instant) -> bool {
        let changed_at = self.topic_ids.get(&start.log.name.topic).and_then(|&(_, changed_at)| changed_at);
        self.store.offsets_outlive_topics
            && changed_at.is_some_and(|at| now < at + STALE_OFFSETS_LAST)
            && matches!(start.origin, Origin::Foreign | Origin::Unknown)
            && self.last_read.get(&start.log.name).is_none_or(|&(id, _)| id != start.log.topic_id)
    }

    /// Returns the start, unless the partition must not begin there.
    fn located(
        &mut self,
        Found { mut start, obsolete }: Found,
        recreated: &mut BTreeSet<Arc<str>>,
        notices: &mut Notices,
        now: Instant,
    ) -> Option<Start> {
        let (name, offset, topic_id) = (&start.log.name, start.position.offset, start.log.topic_id);
        let may_be_stale = self.may_be_stale(&start, now);
        let owned = self.owned.get_mut(name)?;
        let State::Locating { reset } = &mut owned.state else { return None };
        if may_be_stale {
            (*reset, owned.reached) = (Some(Reset::TopicRecreated), offset);
            recreated.insert(name.topic.clone());
            return None;
        }
        // Under KIP-848 the broker revokes the old topic and assigns the new, and nothing may be stored for either.
        let replaced = match self.last_read.insert(name.clone(), (topic_id, offset)) {
            Some((id, reached)) if start.origin == Origin::Unstored && id.differs_from(topic_id) => Some(reached),
            _ => None,
        };
        if reset.is_none()
            && let Some(reached) = obsolete.or(replaced)
        {
            (*reset, owned.reached) = (Some(Reset::TopicRecreated), reached);
            recreated.insert(name.topic.clone());
        }
        owned.topic_id = topic_id;
        match reset.take() {
            Some(Reset::OutOfRange { cause, .. }) if self.on_out_of_range == OnOutOfRange::Stop => {
                notices.raise(reset::stopped(name, owned.reached, offset, &cause));
                owned.state = State::Stopped;
                return None;
            }
            Some(reset) => notices.announce(reset.apply(&mut start, owned.reached)),
            None => {}
        }
        Some(start)
    }

    /// Returns the partition if clients have yet to be told of it.
    fn start(&mut self, start: Start, changes: &mut Changes) -> Option<TopicPartition> {
        let name = start.log.name.clone();
        let owned = self.owned.get_mut(&name).expect("the caller looked");
        (owned.state, owned.topic_id) = (State::Flowing, start.log.topic_id);
        self.last_read.insert(name.clone(), (start.log.topic_id, start.position.offset));
        changes.steps.push(Change::Start { id: owned.id, start: start.into(), commit_first: self.store.commit_fences });
        let was_announced = std::mem::replace(&mut owned.announced, true);
        if was_announced { None } else { Some(name) }
    }

    /// Drops all that is known of these partitions, which we keep, and goes on from their starts.
    pub fn restart_at(&mut self, starts: Vec<Start>, reason: &'static str, notices: &mut Notices) -> Changes {
        let (mut changes, mut gained) = (Changes::default(), Vec::new());
        for start in starts {
            let new_id = self.new_id();
            let owned = self.owned.get_mut(&start.log.name).expect("the caller looked");
            if let Some(id) = owned.started() {
                changes.steps.push(Change::Drop { id, reason });
            }
            owned.id = new_id;
            notices.clear_partition(&start.log.name);
            gained.extend(self.start(start, &mut changes));
        }
        changes.tell("assigned", Event::Assigned, gained);
        changes
    }

    pub fn out_of_range(
        &mut self,
        partitions: Vec<(TopicPartition, kafka::Error)>,
        delivery: &mut Delivery,
        now: Instant,
    ) -> Changes {
        let mut changes = Changes::default();
        // Both readers of a partition may have found that, and it flows only until the first is dealt with.
        for (name, cause) in partitions {
            if let Some(id) = self.flowing(&name) {
                let checkpoint = delivery.restart_point(id, now).checkpoint.into();
                self.locate_again(&name, Some(Reset::OutOfRange { cause, checkpoint }), delivery, &mut changes);
            }
        }
        changes
    }

    /// The store has other commits for these partitions than ours, so all that we know of them is out of date.
    pub fn overtaken(&mut self, names: Vec<TopicPartition>, delivery: &Delivery, notices: &mut Notices) -> Changes {
        warn!(partitions = list(&names), "the stored offsets are not those that we left, so we go on from them");
        let (flowing, draining): (Vec<_>, _) = names.into_iter().partition(|name| self.flowing(name).is_some());
        let mut changes = self.lose(draining, delivery, notices);
        for name in flowing {
            self.locate_again(&name, None, delivery, &mut changes);
        }
        changes
    }

    /// The partition's log is another one from `parting` on. What is done below that stays done.
    pub fn truncated(
        &mut self,
        name: &TopicPartition,
        parting: Position,
        delivery: &mut Delivery,
        notices: &mut Notices,
        now: Instant,
    ) -> Changes {
        const REASON: &str = "the partition's log was truncated";
        let Some(id) = self.flowing(name) else { return Changes::default() };
        let mut start = delivery.restart_point(id, now);
        let (reached, at) = (start.position.offset, parting.offset);
        let cause =
            format!("its log was truncated at offset {at}, so the records from there on are others than before");
        if self.on_out_of_range == OnOutOfRange::Stop {
            let message = format!(
                "{name} has stopped at offset {reached}, since {cause}; going on at {} would pass over 0 offsets; move \
                 it with `outrigger seek`, or restart with --on-out-of-range earliest",
                at.min(reached)
            );
            notices.raise(Notice::new(Code::OffsetOutOfRange, message).record(name, reached));
            let new_id = self.new_id();
            let owned = self.owned.get_mut(name).expect("it flows");
            (owned.id, owned.state, owned.reached) = (new_id, State::Stopped, reached);
            return Changes { steps: vec![Change::Drop { id, reason: REASON }], events: Vec::new() };
        }
        let Checkpoint { done, troubles, .. } = &mut start.checkpoint;
        *done = Done { leader_epoch: done.leader_epoch.min(parting.leader_epoch), ..done.below(at) };
        troubles.retain(|trouble| trouble.offset < at);
        if at <= reached {
            start.position = parting;
        }
        let offset = start.position.offset;
        let changes = self.restart_at(vec![start], REASON, notices);
        let message =
            format!("{name} goes on at offset {offset}, in place of {reached}, passing over 0 offsets: {cause}");
        notices.announce(Notice::new(Code::OffsetReset, message).record(name, offset));
        changes
    }

    /// Drops all that is known of a partition's records. With a `reset` the partition goes on at its earliest offset,
    /// and without one at the stored offset.
    fn locate_again(
        &mut self,
        name: &TopicPartition,
        reset: Option<Reset>,
        delivery: &Delivery,
        changes: &mut Changes,
    ) {
        let new_id = self.new_id();
        let Some(owned) = self.owned.get_mut(name) else { return };
        match owned.state {
            State::Draining => return,
            State::Flowing => {
                owned.reached = delivery.reached(owned.id);
                changes
                    .steps
                    .push(Change::Drop { id: owned.id, reason: "the partition's log or offset has changed under it" });
            }
            State::Locating { .. } | State::Stopped => {}
        }
        (owned.id, owned.state) = (new_id, State::Locating { reset });
    }

    pub fn revoke(
        &mut self,
        names: &[TopicPartition],
        until: Instant,
        delivery: &Delivery,
        notices: &mut Notices,
    ) -> Changes {
        let (mut steps, mut revoking, mut unstarted) = (Vec::new(), Vec::new(), BTreeSet::new());
        for name in names {
            let Some(owned) = self.owned.get_mut(name) else { continue };
            let Some(id) = owned.started() else {
                unstarted.insert(name.clone());
                continue;
            };
            if matches!(owned.state, State::Flowing) {
                revoking.push(name.clone());
            }
            owned.state = State::Draining;
            steps.push(Change::Drain { id, until });
        }
        let mut changes = Changes { steps, events: Vec::new() };
        changes.tell("revoking", Event::Revoking, revoking);
        self.remove(unstarted, "the partition has moved", delivery, notices, &mut changes);
        changes
    }

    /// Delivery has finished with these. Some of them may have been lost since.
    pub fn drained(&mut self, ids: &[AssignmentId], delivery: &Delivery, notices: &mut Notices) -> Changes {
        let mut changes = Changes::default();
        let names = self.names_where(|owned| ids.contains(&owned.id)).collect();
        self.remove(names, "the partition has moved", delivery, notices, &mut changes);
        changes
    }

    /// Drops the partitions with no commit.
    pub fn lose(
        &mut self,
        names: impl IntoIterator<Item = TopicPartition>,
        delivery: &Delivery,
        notices: &mut Notices,
    ) -> Changes {
        let mut changes = Changes::default();
        let names: BTreeSet<_> = names.into_iter().filter(|name| self.owns(name)).collect();
        if !names.is_empty() {
            warn!(partitions = list(&names), "lost without a commit");
        }
        self.remove(names, "the partition was lost to another member", delivery, notices, &mut changes);
        changes
    }

    fn remove(
        &mut self,
        names: BTreeSet<TopicPartition>,
        reason: &'static str,
        delivery: &Delivery,
        notices: &mut Notices,
        changes: &mut Changes,
    ) {
        // Also if `names` is empty: the group may have revoked partitions that we never took.
        self.release_due = true;
        let mut revoked = Vec::new();
        for name in names {
            let owned = self.owned.remove(&name).expect("the caller looked");
            if let Some(id) = owned.started() {
                self.last_read.insert(name.clone(), (owned.topic_id, delivery.reached(id)));
                changes.steps.push(Change::Drop { id, reason });
            }
            notices.clear_partition(&name);
            if owned.announced {
                revoked.push(name);
            }
        }
        changes.tell("revoked", Event::Revoked, revoked);
    }
}

fn list<'a>(partitions: impl IntoIterator<Item = &'a TopicPartition>) -> String {
    partitions.into_iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}
