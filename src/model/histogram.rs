//! Counts records by a length of time. Prometheus's own histogram takes a lock for each of them.

use std::ops::AddAssign;

/// From a quick handler to a backlog of a day.
const BOUNDS_MS: [u64; 17] =
    [1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 60_000, 300_000, 900_000, 3_600_000, 21_600_000, 86_400_000];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Histogram {
    /// The last is for all beyond the bounds.
    counts: [u64; BOUNDS_MS.len() + 1],
    sum_ms: f64,
}

impl Histogram {
    #[inline]
    pub fn observe(&mut self, millis: f64, records: u64) {
        self.counts[BOUNDS_MS.partition_point(|&bound| (bound as f64) < millis)] += records;
        self.sum_ms += millis * records as f64;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn sum_seconds(&self) -> f64 {
        self.sum_ms / 1000.0
    }

    /// Each bucket's upper bound in seconds, and the records above the bound before it.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        BOUNDS_MS.iter().map(|&bound| bound as f64 / 1000.0).chain([f64::INFINITY]).zip(self.counts).collect()
    }
}

impl AddAssign for Histogram {
    fn add_assign(&mut self, other: Self) {
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count += more;
        }
        self.sum_ms += other.sum_ms;
    }
}
