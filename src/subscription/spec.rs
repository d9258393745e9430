//! What a client subscribes to, with defaults filled in.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use humantime::format_duration;

use super::{Error, Settings};
use crate::{
    decode::{Format, Formats},
    delivery::{Ordering, Policy},
    group::Coordination,
    kafka,
    model::{Filters, Selection},
};

/// A drain leaves this much of the group's rebalance timeout for a heartbeat, the last commit and the next join.
const REJOIN_TIME: Duration = Duration::from_secs(20);
/// For a group that would wait for ever.
const USUAL_REBALANCE_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartAt {
    Earliest,
    Latest,
}

#[derive(Clone, Debug)]
pub struct Spec {
    /// In the configuration file, if it is from there.
    pub name: Option<Arc<str>>,
    pub group: Arc<str>,
    pub topics: Selection,
    pub start: StartAt,
    pub formats: Formats,
    pub filters: Filters,
    pub policy: Policy,
    pub given: Given,
}

/// Which of the settings that clients may differ in were given, and are not just defaults.
#[derive(Clone, Copy, Debug, Default)]
pub struct Given {
    pub start: bool,
    pub retry: bool,
    pub limits: bool,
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

    /// How long a partition that is moving away waits for the work that is out.
    pub(super) fn drain_limit(&self, settings: &Settings) -> Duration {
        let given = self.policy.drain_timeout;
        match settings.coordination.rebalance_timeout(&settings.cluster) {
            Some(timeout) => given.unwrap_or(timeout).min(timeout - REJOIN_TIME.min(timeout / 4)),
            None => given.unwrap_or(USUAL_REBALANCE_TIMEOUT - REJOIN_TIME),
        }
    }

    pub fn check_against(&self, settings: &Settings) -> Result<(), Error> {
        settings.coordination.check_group(&self.group)?;
        let obstacle = match settings.coordination {
            _ if !self.policy.exactly_once => None,
            Coordination::Zookeeper(_) => {
                Some("a group in ZooKeeper has no transactions; let the brokers run the group")
            }
            Coordination::Brokers => (!kafka::Settings::of(&settings.cluster).read_committed)
                .then_some("under isolation.level=read_uncommitted, aborted records would count; use read_committed"),
        };
        if let Some(obstacle) = obstacle {
            return Err(Error::Clash(format!("subscription.exactly_once: {obstacle}, or leave it out")));
        }
        if let Some(drain) = self.policy.drain_timeout
            && let Some(limit) = settings.coordination.rebalance_timeout(&settings.cluster)
            && drain >= limit
        {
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
        let format = |format: &Format| match format {
            Format::Local(local) => format!("the same format and files as it has: {local:?}"),
            _ => format!("FORMAT_{format:?}").to_uppercase(),
        };
        let (field, value) = match (running.policy.ordering, self.policy.ordering) {
            _ if running.formats.key != self.formats.key => ("key_format", format(&running.formats.key)),
            _ if running.formats.value != self.formats.value => ("value_format", format(&running.formats.value)),
            _ if running.filters != self.filters => ("filters", "the filters that `status --json` shows".into()),
            _ if running.policy.exactly_once != self.policy.exactly_once => {
                ("exactly_once", running.policy.exactly_once.to_string())
            }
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
