//! What an operator has paused.

use std::sync::Arc;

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

/// Each scope, and whether it was paused or resumed. The last that includes a partition counts.
#[derive(Default)]
pub struct Pauses(Vec<(Scope, bool)>);

impl Pauses {
    pub fn set(&mut self, scope: Scope, paused: bool) {
        self.0.retain(|(earlier, _)| !scope.covers(earlier));
        self.0.push((scope, paused));
        let needless = self.0.iter().take_while(|(_, paused)| !paused).count();
        self.0.drain(..needless);
    }

    pub fn includes(&self, name: &TopicPartition) -> bool {
        self.0.iter().rfind(|(scope, _)| scope.includes(name)).is_some_and(|(_, paused)| *paused)
    }

    pub fn any(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn all(&self) -> bool {
        self.0.first().is_some_and(|(scope, _)| *scope == Scope::default()) && self.0.iter().all(|(_, paused)| *paused)
    }
}
