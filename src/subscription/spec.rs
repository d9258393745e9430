//! What a client subscribes to, with defaults filled in.

use std::{collections::BTreeSet, sync::Arc};

use humantime::format_duration;
use regex::bytes::{Regex, RegexBuilder};

use super::{Error, Settings};
use crate::delivery::{Ordering, Policy};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartAt {
    Earliest,
    Latest,
}

/// No pattern matches these, as in Kafka's Java client.
const INTERNAL_TOPICS: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];
/// A compiled pattern of the longest allowed length fits many times over, and a hostile one is refused at once.
const MAX_COMPILED_PATTERN_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub enum Selection {
    Named(BTreeSet<Arc<str>>),
    Pattern { text: Arc<str>, whole: Regex },
}

impl Selection {
    pub fn pattern(text: &str) -> Result<Self, regex::Error> {
        // Topics' names are ASCII, and Unicode's classes would make `\w{1,249}` too large.
        let compile =
            |text: &str| RegexBuilder::new(text).unicode(false).size_limit(MAX_COMPILED_PATTERN_BYTES).build();
        // On its own first, or `a)|(b` would break out of the anchors.
        compile(text)?;
        Ok(Self::Pattern { text: text.into(), whole: compile(&format!("^(?:{text})$"))? })
    }

    pub fn includes(&self, topic: &str) -> bool {
        match self {
            Self::Named(names) => names.contains(topic),
            Self::Pattern { whole, .. } => whole.is_match(topic.as_bytes()) && !INTERNAL_TOPICS.contains(&topic),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Spec {
    pub group: Arc<str>,
    pub topics: Selection,
    pub start: StartAt,
    pub policy: Policy,
}

/// Clients with equal keys share one group member.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub group: Arc<str>,
    names: BTreeSet<Arc<str>>,
    pattern: Option<Arc<str>>,
}

impl Spec {
    pub(super) fn key(&self) -> Key {
        let (names, pattern) = match &self.topics {
            Selection::Named(names) => (names.clone(), None),
            Selection::Pattern { text, .. } => (BTreeSet::new(), Some(text.clone())),
        };
        Key { group: self.group.clone(), names, pattern }
    }

    pub(super) fn check_against(&self, settings: &Settings) -> Result<(), Error> {
        let (drain, limit) = (self.policy.drain_timeout, settings.cluster.rebalance_timeout());
        if drain >= limit {
            return Err(Error::Clash(format!(
                "subscription.drain_timeout is {}, but the group waits only {} for a member; lower it, or raise the \
                 sidecar's -X max.poll.interval.ms",
                format_duration(drain),
                format_duration(limit)
            )));
        }
        Ok(())
    }

    /// Why a client with this spec cannot work beside those with `running`.
    pub(super) fn clash_with(&self, running: &Self) -> Option<Error> {
        let (field, value) = match (running.policy.ordering, self.policy.ordering) {
            (theirs, ours) if theirs == ours => return None,
            (Ordering::Key { max_per_key }, Ordering::Key { .. }) => ("max_per_key", max_per_key.to_string()),
            (Ordering::Key { .. }, _) => ("ordering", "ORDERING_KEY".into()),
            (Ordering::Partition, _) => ("ordering", "ORDERING_PARTITION".into()),
            (Ordering::None, _) => ("ordering", "ORDERING_NONE".into()),
        };
        Some(Error::Clash(format!(
            "subscription.{field} differs from that of a client that is attached to this group and these topics, or \
             still holds a batch of them; use {value}, or wait until that client has gone"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_and_no_internal_topic() {
        let matches = |pattern, topic| Selection::pattern(pattern).unwrap().includes(topic);
        assert!(
            matches("a|orders", "orders") && matches(r"^orders\.\d+$", "orders.12") && matches("(?i)ORDERS", "orders")
        );
        assert!(!matches("a|orders", "orders.x") && !matches("a|orders", "ab") && !matches(".*", "__consumer_offsets"));
        assert!(matches(r"[\w.-]{1,249}", "orders"));
        assert!(Selection::pattern("a)|(b").is_err() && Selection::pattern("((a{1000}){1000}){1000}").is_err());
    }
}
