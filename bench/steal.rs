//! How much of its time a virtual machine's host withholds.

use std::fs;

/// The kernel's counts of ticks, in all and stolen.
pub struct Steal([u64; 2]);

impl Steal {
    pub fn start() -> Self {
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        // The first line sums all processors. Its eighth number is steal, and the ones after it count twice.
        let ticks: Vec<u64> = stat.split_whitespace().skip(1).take(8).filter_map(|ticks| ticks.parse().ok()).collect();
        Self([ticks.iter().sum(), ticks.last().copied().unwrap_or(0)])
    }

    /// Since `start`.
    pub fn percent(&self) -> f64 {
        let [all, stolen] = Self::start().0;
        100.0 * (stolen - self.0[1]) as f64 / (all - self.0[0]).max(1) as f64
    }
}
