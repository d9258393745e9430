//! Runs the contestants of a workload in turns, and keeps their outcomes.

use crate::{Result, contestant::Contestant, run::Outcome, stage::Stage, stats::Spread};

/// Picks one figure out of a run.
pub type Figure = fn(&Outcome) -> Option<f64>;

pub const RATE: Figure = Outcome::rate;
pub const CONSUMER_CPU: Figure = |outcome| Some(outcome.consumer.cpu_ns_per_record);
pub const CONSUMER_RSS: Figure = |outcome| Some(outcome.consumer.peak_rss_mb);
pub const SIDECAR_CPU: Figure = |outcome| Some(outcome.sidecar?.cpu_ns_per_record);
pub const SIDECAR_RSS: Figure = |outcome| Some(outcome.sidecar?.peak_rss_mb);

pub struct Rounds(Vec<(Contestant, Vec<Outcome>)>);

impl Rounds {
    /// Each round has one run of every contestant, so that a slow spell of the machine does not fall on one alone.
    pub fn play(
        stage: &Stage,
        workload: &str,
        contestants: &[Contestant],
        run: impl Fn(&Contestant) -> Result<Outcome>,
    ) -> Result<Self> {
        let wanted = contestants.iter().filter(|contestant| stage.options.wants_program(contestant.program));
        let mut entries: Vec<_> = wanted.map(|contestant| (*contestant, Vec::new())).collect();
        for round in 1..=stage.options.runs() {
            for (contestant, outcomes) in &mut entries {
                let name = format!("{workload}, run {round}, {}", contestant.label);
                let outcome = run(contestant).map_err(|error| format!("{name}: {error}"))?;
                let seconds = outcome.figure("seconds").unwrap_or_default();
                eprintln!("{name}: {seconds:.2} s, {:.0} records/s", outcome.rate().unwrap_or_default());
                outcomes.push(outcome);
            }
        }
        Ok(Self(entries))
    }

    pub fn contestants(&self) -> impl Iterator<Item = &Contestant> {
        self.0.iter().map(|(contestant, _)| contestant)
    }

    /// `None` if the contestant did not run, or has no such figure.
    pub fn spread(&self, contestant: &Contestant, figure: Figure) -> Option<Spread> {
        let (_, outcomes) = self.0.iter().find(|(entered, _)| entered.label == contestant.label)?;
        Spread::of(outcomes.iter().filter_map(figure).collect())
    }

    pub fn median(&self, contestant: &Contestant, figure: Figure) -> Option<f64> {
        Some(self.spread(contestant, figure)?.median)
    }

    /// Divides the medians, so that a reader can work a ratio out from the table.
    pub fn ratio(&self, ours: (&Contestant, Figure), theirs: (&Contestant, Figure)) -> Option<f64> {
        Some(self.median(ours.0, ours.1)? / self.median(theirs.0, theirs.1)?)
    }
}
