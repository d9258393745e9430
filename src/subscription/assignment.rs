//! The partitions that the group has given this member, from the assignment to the release.
//!
//! A partition is first *sought*: a survey checks that it exists and finds where it starts. Only then does it flow.
//! It goes back to being sought when its position turns out to be gone.

use std::{collections::BTreeMap, time::Instant};

use tracing::info;

use super::{
    Event,
    clients::Clients,
    notices::Notices,
    pump::{Pump, cannot_read},
    survey::{Found, Question, Survey},
};
use crate::{
    delivery::Delivery,
    kafka::ErrorCode,
    model::{Code, Notice, PartitionId, TopicId, TopicPartition},
};

/// The parts of a subscription that a change of assignment touches.
pub struct Parts<'a> {
    pub delivery: &'a mut Delivery,
    pub clients: &'a mut Clients,
    pub notices: &'a mut Notices,
    pub now: Instant,
}

/// Why a partition starts again, and how far its acks had come.
pub struct Restart {
    cause: String,
    reached: i64,
}

enum State {
    Sought { spell: u64, restart: Option<Restart> },
    Flowing { id: PartitionId, topic_id: TopicId },
    Draining { id: PartitionId },
}

struct Owned {
    state: State,
    /// Clients were told that it is assigned.
    announced: bool,
}

pub struct Assignment {
    pub pump: Pump,
    owned: BTreeMap<TopicPartition, Owned>,
    draining: BTreeMap<PartitionId, TopicPartition>,
    /// Gone, and not yet announced as revoked.
    gone: Vec<TopicPartition>,
    spells: u64,
}

impl Assignment {
    pub fn new(pump: Pump) -> Self {
        Self { pump, owned: BTreeMap::new(), draining: BTreeMap::new(), gone: Vec::new(), spells: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.owned.is_empty()
    }

    pub fn is_draining(&self) -> bool {
        !self.draining.is_empty()
    }

    pub fn names(&self) -> Vec<TopicPartition> {
        self.owned.keys().cloned().collect()
    }

    pub fn announced(&self) -> Vec<TopicPartition> {
        self.owned.iter().filter(|(_, owned)| owned.announced).map(|(name, _)| name.clone()).collect()
    }

    fn seek(&mut self, restart: Option<Restart>) -> State {
        self.spells += 1;
        State::Sought { spell: self.spells, restart }
    }

    pub fn add(&mut self, partitions: Vec<TopicPartition>) {
        for name in partitions {
            let state = self.seek(None);
            self.owned.entry(name).or_insert(Owned { state, announced: false });
        }
    }

    pub fn questions(&self) -> Vec<Question> {
        let question = |(name, owned): (&TopicPartition, &Owned)| match &owned.state {
            State::Sought { spell, restart } => {
                Some(Question { name: name.clone(), spell: *spell, restart: restart.is_some() })
            }
            _ => None,
        };
        self.owned.iter().filter_map(question).collect()
    }

    pub fn apply(&mut self, survey: Survey, parts: &mut Parts<'_>) {
        for name in self.names() {
            let State::Flowing { topic_id, .. } = self.owned[&name].state else { continue };
            match survey.topics.get(&name.topic) {
                Some(Ok(topic)) if topic.id != topic_id && ![topic.id, topic_id].contains(&TopicId(0)) => {
                    self.start_over(&name, Some(RECREATED.into()), parts);
                }
                // One broker may be behind, so this only stops the partition. The next survey says from where.
                Some(Err(ErrorCode::UnknownTopicOrPartition)) => self.start_over(&name, None, parts),
                _ => {}
            }
        }
        let mut gained = Vec::new();
        for (Question { name, spell, .. }, answer) in survey.answers {
            let Some(owned) = self.owned.get_mut(&name) else { continue };
            let State::Sought { spell: current, restart } = &mut owned.state else { continue };
            let Found { start, obsolete } = match answer {
                _ if *current != spell => continue,
                Ok(found) => found,
                Err(error) => {
                    parts.notices.raise(cannot_read(&name, &error));
                    continue;
                }
            };
            parts.notices.clear_partition(&name);
            if let Some(restart) =
                restart.take().or(obsolete.map(|reached| Restart { cause: RECREATED.into(), reached }))
            {
                parts.notices.announce(restart.notice(&name, start.position.offset));
            }
            let (position, topic_id) = (start.position, start.log.topic_id);
            let id = parts.delivery.assign(start, parts.now);
            self.pump.start(id, name.clone(), position);
            owned.state = State::Flowing { id, topic_id };
            if !std::mem::replace(&mut owned.announced, true) {
                gained.push(name);
            }
        }
        if !gained.is_empty() {
            info!(partitions = list(&gained), "assigned");
            parts.clients.broadcast(&Event::Assigned(gained));
        }
    }

    /// Drops all that is known of a flowing partition. With a `cause` it restarts at its earliest offset, and without
    /// one at the stored offset.
    pub fn start_over(&mut self, name: &TopicPartition, cause: Option<String>, parts: &mut Parts<'_>) {
        let Some(&Owned { state: State::Flowing { id, .. }, .. }) = self.owned.get(name) else { return };
        self.pump.stop(&[id]);
        self.pump.forget(id);
        let reached = parts.delivery.lose(id, "the partition's log has changed under it", parts.now);
        let state = self.seek(cause.zip(reached).map(|(cause, reached)| Restart { cause, reached }));
        self.owned.get_mut(name).expect("it was there above").state = state;
    }

    pub fn revoke(&mut self, names: &[TopicPartition], until: Instant, parts: &mut Parts<'_>) {
        let mut stopped = Vec::new();
        let mut revoking = Vec::new();
        for name in names {
            let Some(owned) = self.owned.get_mut(name) else { continue };
            match owned.state {
                State::Sought { .. } => self.drop_partition(name, parts),
                State::Draining { id } => parts.delivery.revoke(id, until, parts.now),
                State::Flowing { id, .. } => {
                    owned.state = State::Draining { id };
                    self.draining.insert(id, name.clone());
                    parts.delivery.revoke(id, until, parts.now);
                    stopped.push(id);
                    revoking.push(name.clone());
                }
            }
        }
        self.pump.stop(&stopped);
        if !revoking.is_empty() {
            info!(partitions = list(&revoking), "revoking");
            parts.clients.broadcast(&Event::Revoking(revoking));
        }
    }

    pub fn released(&mut self, id: PartitionId, parts: &mut Parts<'_>) {
        if let Some(name) = self.draining.get(&id).cloned() {
            self.drop_partition(&name, parts);
        }
    }

    /// Drops every partition, or only those that are draining, with no commit.
    pub fn lose(&mut self, all: bool, parts: &mut Parts<'_>) {
        let names = if all { self.names() } else { self.draining.values().cloned().collect() };
        let ids: Vec<_> = names.iter().filter_map(|name| self.owned[name].state.id()).collect();
        self.pump.stop(&ids);
        for id in ids {
            parts.delivery.lose(id, "the partition was lost to another member", parts.now);
        }
        for name in names {
            self.drop_partition(&name, parts);
        }
    }

    fn drop_partition(&mut self, name: &TopicPartition, parts: &mut Parts<'_>) {
        let owned = self.owned.remove(name).expect("the caller looked");
        if let Some(id) = owned.state.id() {
            self.pump.forget(id);
            self.draining.remove(&id);
        }
        parts.notices.clear_partition(name);
        self.gone.extend(owned.announced.then(|| name.clone()));
    }

    /// Tells clients of the partitions that have gone, and returns them.
    pub fn announce_gone(&mut self, clients: &mut Clients) -> Vec<TopicPartition> {
        let gone = std::mem::take(&mut self.gone);
        if !gone.is_empty() {
            info!(partitions = list(&gone), "revoked");
            clients.broadcast(&Event::Revoked(gone.clone()));
        }
        gone
    }
}

const RECREATED: &str = "the topic was deleted and created again";

impl State {
    fn id(&self) -> Option<PartitionId> {
        match *self {
            Self::Sought { .. } => None,
            Self::Flowing { id, .. } | Self::Draining { id } => Some(id),
        }
    }
}

impl Restart {
    fn notice(&self, name: &TopicPartition, offset: i64) -> Notice {
        let Self { cause, reached } = self;
        let passed_over = if cause == RECREATED { 0 } else { (offset - reached).max(0) };
        let message = format!(
            "{name} starts again at its earliest offset, {offset}, in place of {reached}, passing over {passed_over} \
             offsets: {cause}"
        );
        Notice::new(Code::OffsetReset, message).record(name, offset)
    }
}

fn list(partitions: &[TopicPartition]) -> String {
    partitions.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}
