//! Judges consumer groups by how their recent commits move, with Burrow's method. `docs/reference/lag.md` has the rules.

mod ages;
mod delay;
mod observer;
mod offsets_topic;
mod report;
mod store;
#[cfg(test)]
mod tests;
mod verdict;
mod watch;
mod window;

use std::time::{Duration, SystemTime};

pub use delay::{CatchUp, Delay};
pub use observer::{LookupError, Observer};
use regex::Regex;
pub use report::{GroupReport, PartitionReport, Summary};
pub use store::{Dropped, Store};
pub use verdict::Status;
pub use watch::{OffsetSource, Watch};
pub use window::Entry;

#[derive(Clone, Debug)]
pub struct Rules {
    /// How many entries a window holds.
    pub intervals: usize,
    pub min_distance: Duration,
    pub expire_group: Duration,
    pub offset_refresh: Duration,
    pub topic_refresh: Duration,
    pub allowed_lag: i64,
    /// The share of a window that STALL and WARN need.
    pub minimum_complete: f64,
    pub stop_floor: Duration,
    pub allow: Option<Regex>,
    pub deny: Option<Regex>,
}

impl Rules {
    pub fn admits(&self, group: &str) -> bool {
        self.allow.as_ref().is_none_or(|allow| allow.is_match(group))
            && !self.deny.as_ref().is_some_and(|deny| deny.is_match(group))
    }
}

/// Milliseconds since 1970, as Kafka and ZooKeeper stamp commits.
pub fn now_ms() -> i64 {
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis() as i64
}
