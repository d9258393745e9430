//! What operators have told this sidecar to pause and to resume. A partition's own pause is in its checkpoint, and these
//! commands are weighed against that when it comes.

use std::{collections::BTreeSet, sync::Arc};

use crate::model::TopicPartition;

/// Some partitions of a subscription. A part that is None takes in all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub topic: Option<Arc<str>>,
    pub partition: Option<i32>,
}

impl Scope {
    pub fn includes(&self, name: &TopicPartition) -> bool {
        self.topic.as_ref().is_none_or(|topic| *topic == name.topic)
            && self.partition.is_none_or(|p| p == name.partition)
    }

    fn covers(&self, other: &Self) -> bool {
        (self.topic.is_none() || self.topic == other.topic)
            && (self.partition.is_none() || self.partition == other.partition)
    }
}

struct Command {
    scope: Scope,
    paused: bool,
    at_ms: u64,
}

/// The last command that includes a partition counts.
#[derive(Default)]
pub struct Pauses {
    commands: Vec<Command>,
    /// These have left with their pause in their checkpoint. If they come back without it, it was ended elsewhere.
    handed_on: BTreeSet<TopicPartition>,
}

impl Pauses {
    pub fn set(&mut self, scope: Scope, paused: bool, at_ms: u64) {
        self.commands.retain(|earlier| !scope.covers(&earlier.scope));
        self.handed_on.retain(|name| !scope.includes(name));
        self.commands.push(Command { scope, paused, at_ms });
    }

    /// Since when a partition is paused that comes with this in its checkpoint. A resume ends only an earlier pause.
    pub fn decide(&self, name: &TopicPartition, stored_ms: Option<u64>) -> Option<u64> {
        match self.commands.iter().rfind(|command| command.scope.includes(name)) {
            Some(&Command { paused: true, at_ms, .. }) => stored_ms.max(Some(at_ms)),
            Some(&Command { at_ms, .. }) => stored_ms.filter(|&paused_at| paused_at > at_ms),
            None => stored_ms,
        }
    }

    pub(super) fn note_handed_on(&mut self, name: &TopicPartition) {
        self.handed_on.insert(name.clone());
    }

    pub(super) fn was_handed_on(&self, name: &TopicPartition) -> bool {
        self.handed_on.contains(name)
    }

    pub fn includes(&self, name: &TopicPartition) -> bool {
        self.decide(name, None).is_some()
    }

    pub fn any(&self) -> bool {
        self.commands.iter().any(|command| command.paused)
    }

    pub fn all(&self) -> bool {
        self.commands.first().is_some_and(|first| first.scope == Scope::default())
            && self.commands.iter().all(|it| it.paused)
    }
}
