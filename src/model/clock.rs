//! The time of day, for code that is given its time and reads no clock.

use std::time::{Duration, Instant, SystemTime};

/// One reading of both clocks.
#[derive(Clone, Copy, Debug)]
pub struct WallClock {
    pub at: Instant,
    pub unix_time: Duration,
}

impl WallClock {
    pub fn read() -> Self {
        Self { at: Instant::now(), unix_time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() }
    }

    /// The same clock at a later instant.
    pub fn at(self, now: Instant) -> Self {
        Self { at: now, unix_time: self.unix_time + now.saturating_duration_since(self.at) }
    }

    pub fn unix_ms(self) -> u64 {
        self.unix_time.as_millis() as u64
    }
}
