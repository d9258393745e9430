//! Runs the contestants of a workload in rounds, and keeps their outcomes.

use std::time::Instant;

use crate::{Result, contestant::Contestant, run::Outcome, stage::Stage, stats::Spread, steal::Steal};

/// Beyond this share of the machine's time withheld by its host, a run says more of the host than of its contestant.
const MAX_STOLEN_PERCENT: f64 = 5.0;

/// Picks one figure out of a run.
pub type Figure = fn(&Outcome) -> Option<f64>;

pub const RATE: Figure = Outcome::rate;
pub const MILLIONS: Figure = |outcome| Some(outcome.rate()? / 1e6);
pub const CONSUMER_CPU: Figure = |outcome| Some(outcome.consumer.cpu_ns_per_record);
pub const CONSUMER_RSS: Figure = |outcome| Some(outcome.consumer.peak_rss_mb);
pub const SIDECAR_CPU: Figure = |outcome| Some(outcome.sidecar?.cpu_ns_per_record);
pub const SIDECAR_RSS: Figure = |outcome| Some(outcome.sidecar?.peak_rss_mb);

pub struct Rounds(Vec<(Contestant, Vec<Outcome>)>);

impl Rounds {
    /// Each round has one run of every contestant, so that a slow spell of the machine does not fall on one alone.
    ///
    /// A contestant that fails is out, with all its figures. The others play on.
    pub fn play(
        stage: &Stage,
        workload: &str,
        contestants: &[Contestant],
        run: impl Fn(&Contestant) -> Result<Outcome>,
    ) -> Self {
        let mut rounds = Self::enter(stage, contestants);
        for round in 1..=stage.options.runs() {
            rounds.0.retain_mut(|(contestant, outcomes)| {
                let (name, began) = (format!("{workload}, run {round}, {}", contestant.label), Instant::now());
                let Some((outcome, stolen)) = stage.attempt(&name, || calmly(|| run(contestant))) else { return false };
                let seconds = outcome.figure("seconds").unwrap_or_default();
                let (rate, in_all) = (outcome.rate().unwrap_or_default(), began.elapsed().as_secs_f64());
                eprintln!("{name}: {seconds:.2} s, {rate:.0} records/s ({in_all:.1} s in all, {stolen:.0}% stolen)");
                outcomes.push(outcome);
                true
            });
        }
        rounds
    }

    /// Each round is one run of all contestants at once. `run` gives their outcomes in the order that it got them.
    pub fn play_together(
        stage: &Stage,
        workload: &str,
        contestants: &[Contestant],
        run: impl Fn(&[Contestant]) -> Result<Vec<Outcome>>,
    ) -> Result<Self> {
        let mut rounds = Self::enter(stage, contestants);
        let entered = stage.options.wanted(contestants);
        for round in 1..=stage.options.runs() {
            let began = Instant::now();
            for ((_, outcomes), outcome) in rounds.0.iter_mut().zip(run(&entered)?) {
                outcomes.push(outcome);
            }
            eprintln!("{workload}, run {round}: {:.1} s in all", began.elapsed().as_secs_f64());
        }
        Ok(rounds)
    }

    fn enter(stage: &Stage, contestants: &[Contestant]) -> Self {
        Self(stage.options.wanted(contestants).into_iter().map(|contestant| (contestant, Vec::new())).collect())
    }

    fn outcomes(&self, contestant: &Contestant) -> &[Outcome] {
        self.0.iter().find(|(entered, _)| entered.label == contestant.label).map_or(&[], |(_, outcomes)| outcomes)
    }

    pub fn contestants(&self) -> impl Iterator<Item = &Contestant> {
        self.0.iter().map(|(contestant, _)| contestant)
    }

    /// `None` if the contestant did not run, or has no such figure.
    pub fn spread(&self, contestant: &Contestant, figure: Figure) -> Option<Spread> {
        Spread::of(self.outcomes(contestant).iter().filter_map(figure).collect())
    }

    /// Subtracts within each round, which takes out the noise that contestants who play together share.
    pub fn excess(&self, ours: &Contestant, theirs: &Contestant, figure: Figure) -> Option<Spread> {
        let pairs = self.outcomes(ours).iter().zip(self.outcomes(theirs));
        Spread::of(pairs.filter_map(|(ours, theirs)| Some(figure(ours)? - figure(theirs)?)).collect())
    }

    pub fn median(&self, contestant: &Contestant, figure: Figure) -> Option<f64> {
        Some(self.spread(contestant, figure)?.median)
    }

    /// Divides the medians, so that a reader can work a ratio out from the table.
    pub fn ratio(&self, ours: (&Contestant, Figure), theirs: (&Contestant, Figure)) -> Option<f64> {
        Some(self.median(ours.0, ours.1)? / self.median(theirs.0, theirs.1)?)
    }
}

/// Repeats a disturbed run once, and keeps the less disturbed of the two, whatever their figures.
fn calmly(run: impl Fn() -> Result<Outcome>) -> Result<(Outcome, f64)> {
    let watched = || {
        let steal = Steal::start();
        run().map(|outcome| (outcome, steal.percent()))
    };
    let first = watched()?;
    if first.1 <= MAX_STOLEN_PERCENT {
        return Ok(first);
    }
    let second = watched()?;
    Ok(if second.1 < first.1 { second } else { first })
}
