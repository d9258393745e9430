//! Repeats a case that has no contestants, and keeps what each run found.

use std::time::Instant;

use crate::{Result, stage::Stage, stats::Spread};

/// The default of `--memory-budget`, and what the sidecar may take beyond it.
pub const BUDGET_MIB: f64 = 64.0;
pub const BEYOND_MIB: f64 = 32.0;

/// What the runs of a case found, where that is not the `Outcome` of a drain.
pub struct Runs<T>(pub Vec<T>);

impl<T> Runs<T> {
    pub fn play(stage: &Stage, name: &str, run: impl Fn() -> Result<T>) -> Result<Self> {
        let timed = |round| {
            let began = Instant::now();
            let found = run().map_err(|error| format!("run {round}: {error}"))?;
            eprintln!("{name}, run {round}: {:.1} s in all", began.elapsed().as_secs_f64());
            Ok(found)
        };
        (1..=stage.options.runs()).map(timed).collect::<Result<_>>().map(Self)
    }

    pub fn spread(&self, figure: impl Fn(&T) -> f64) -> Option<Spread> {
        Spread::of(self.0.iter().map(figure).collect())
    }
}

pub fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
