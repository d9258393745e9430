//! How many outputs one transaction may hold. All must be written before it times out, also under a quota.

use std::time::Duration;

/// Well within the default timeout of 10 s, since a quota lets a burst through before it throttles.
const TARGET: Duration = Duration::from_secs(3);
/// Both count as a journal does, which is over twice the outputs' own size.
const INITIAL_BYTES: usize = 1 << 20;
const MIN_BYTES: usize = 32 << 10;

pub struct Pace {
    bytes: usize,
    max: usize,
}

impl Pace {
    pub fn new(max: usize) -> Self {
        Self { bytes: INITIAL_BYTES.min(max), max }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A transaction of this size has ended. One that was small and quick says nothing of larger ones.
    pub fn learn(&mut self, bytes: usize, took: Duration, is_committed: bool) {
        if bytes >= self.bytes / 2 || bytes > 0 && took > TARGET {
            let in_time = (bytes as f64 * TARGET.div_duration_f64(took)) as usize;
            let most = if is_committed { 2 * self.bytes } else { bytes / 2 };
            self.bytes = in_time.min(most).max(MIN_BYTES).min(self.max);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_settles_at_what_the_brokers_take_in_time_and_comes_back_when_they_are_quick() {
        let mut pace = Pace::new(64 << 20);
        let mut run = |bytes_per_second: f64| {
            for _ in 0..10 {
                let took = Duration::from_secs_f64(pace.bytes() as f64 / bytes_per_second);
                pace.learn(pace.bytes(), took.min(Duration::from_secs(10)), took < Duration::from_secs(10));
            }
            pace.bytes()
        };
        assert_eq!(run(1e9), 64 << 20);
        assert!((290_000..=300_000).contains(&run(1e5)));
        assert_eq!(run(1e9), 64 << 20);
    }
}
