//! What a subscription asks of delivery.

use std::{sync::Arc, time::Duration};

use crate::backoff::Backoff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordering {
    Partition,
    Key { max_per_key: u32 },
    None,
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// These two may change only while there is no client, and no partition flows.
    pub ordering: Ordering,
    pub exactly_once: bool,
    pub retry: Retry,
    pub limits: Limits,
    /// None: as long as the group allows.
    pub drain_timeout: Option<Duration>,
}

impl Policy {
    /// How long a client should need for what it holds. A drain may wait longer for slow work, but batches are sized for
    /// this, so that a handover with quick work is quick.
    pub fn handover_time(&self) -> Duration {
        self.drain_timeout.unwrap_or(Duration::from_secs(10))
    }
}

/// In records a second. None: no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub rate: Option<f64>,
    pub per_key: Option<f64>,
    /// `rate` is a ceiling for the whole group, and each member takes its share of the partitions.
    pub for_group: bool,
}

/// An operator's change to `Limits`. A field that is None stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LimitChange {
    pub rate: Option<Option<f64>>,
    pub per_key: Option<Option<f64>>,
    pub for_group: Option<bool>,
}

impl LimitChange {
    pub fn after(self, earlier: Self) -> Self {
        Self {
            rate: self.rate.or(earlier.rate),
            per_key: self.per_key.or(earlier.per_key),
            for_group: self.for_group.or(earlier.for_group),
        }
    }

    pub fn apply(self, limits: Limits) -> Limits {
        Limits {
            rate: self.rate.unwrap_or(limits.rate),
            per_key: self.per_key.unwrap_or(limits.per_key),
            for_group: self.for_group.unwrap_or(limits.for_group),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Retry {
    /// 0: no limit.
    pub max_attempts: u32,
    pub schedule: Schedule,
    pub dead_letter_topic: Option<Arc<str>>,
}

/// How long a record waits after each failed attempt.
#[derive(Clone, Debug)]
pub enum Schedule {
    Doubling(Backoff),
    /// Never empty. The last holds for all later attempts.
    Listed(Arc<[Duration]>),
}

impl Schedule {
    pub const DEFAULT_BACKOFF: Backoff = Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(60) };

    pub fn first(&self) -> Duration {
        match self {
            Self::Doubling(backoff) => backoff.initial,
            Self::Listed(delays) => delays[0],
        }
    }

    pub fn after(&self, failures: u32, rng: &mut fastrand::Rng) -> Duration {
        match self {
            Self::Doubling(backoff) => backoff.after(failures, rng),
            Self::Listed(delays) => delays[(failures as usize).clamp(1, delays.len()) - 1],
        }
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self { max_attempts: 0, schedule: Schedule::Doubling(Schedule::DEFAULT_BACKOFF), dead_letter_topic: None }
    }
}
