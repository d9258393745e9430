//! What a subscription asks of delivery.

use std::{sync::Arc, time::Duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordering {
    Partition,
    Key { max_per_key: u32 },
    None,
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// Fixed for the life of a `Delivery`.
    pub ordering: Ordering,
    pub retry: Retry,
    pub drain_timeout: Duration,
}

#[derive(Clone, Debug)]
pub struct Retry {
    /// 0: no limit.
    pub max_attempts: u32,
    pub backoff: Backoff,
    pub dead_letter_topic: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub initial: Duration,
    pub max: Duration,
}

impl Backoff {
    /// The wait after the `failures`-th failure. Jitter only shortens it, so that `max` is a true bound.
    pub fn after(&self, failures: u32, rng: &mut fastrand::Rng) -> Duration {
        let doubled = self.initial.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        doubled.min(self.max).mul_f64(1.0 - rng.f64() / 5.0)
    }
}
