//! The sums over all rounds, as a Markdown table.

use std::time::Duration;

use super::{
    plan::{Fault, Mischief},
    round::Findings,
};
use crate::history::{
    Cause, Limit,
    check::{Invariant, Verdict},
    overlap::OverlapCause,
};

const CAUSES: [(Cause, &str); 3] = [
    (Cause::Crash, "Repeats after a sidecar was killed"),
    (Cause::LostPartition, "Repeats after a freeze, a silent link or a killed broker"),
    (Cause::LateAck, "Repeats after a late ack or a broken stream"),
];

const OVERLAPS: [(OverlapCause, &str); 4] = [
    (OverlapCause::LostSidecar, "Overlaps after a kill, a freeze or a silent link"),
    (OverlapCause::BrokenStream, "Overlaps after a broken stream"),
    (OverlapCause::Passed(Limit::AckDeadline), "Overlaps after a missed deadline"),
    (OverlapCause::Passed(Limit::DrainTimeout), "Overlaps after a `drain_timeout` that was set"),
];

const BREACHES: [(&[Invariant], &str); 6] = [
    (&[Invariant::CausedRepeats], "Repeats with no cause"),
    (&[Invariant::NoOverlap], "Overlaps with no cause"),
    (&[Invariant::AbandonedWorkNamed], "Abandoned work that no notice named"),
    (&[Invariant::NoLoss, Invariant::NothingUnseen], "Lost"),
    (&[Invariant::Order], "Out of order"),
    (
        &[Invariant::Fidelity, Invariant::NoAbortedReads, Invariant::OneOwner, Invariant::CommitsAdvance],
        "Changed, aborted or unowned records delivered; commits that went back",
    ),
];

#[derive(Default)]
pub struct Report(Vec<Findings>);

impl Report {
    pub fn add(&mut self, round: Findings) {
        self.0.push(round);
    }

    /// A run that did not do all that it set out to has shown too little, and fails too.
    pub fn failures(&self) -> Vec<String> {
        let found = self.0.iter().flat_map(|round| round.failures.iter().cloned());
        let missing = self.work().into_iter().filter(|&(_, count)| count == 0);
        found.chain(missing.map(|(name, _)| format!("never happened: {name}"))).collect()
    }

    pub fn table(&self, seed: u64, length: Duration) -> String {
        let repeats = CAUSES.map(|(cause, name)| (name, self.judged(|v| v.repeats.get(&cause).copied().unwrap_or(0))));
        let overlaps =
            OVERLAPS.map(|(cause, name)| (name, self.judged(|v| v.overlaps.get(&cause).copied().unwrap_or(0))));
        let named = ("Abandoned work that a notice named", self.judged(|verdict| verdict.named_work));
        let breaches =
            BREACHES.map(|(all, name)| (name, self.judged(|v| all.iter().filter_map(|one| v.broken.get(one)).sum())));
        let rows = self.work().into_iter().chain(repeats).chain(overlaps).chain([named]).chain(breaches);
        let rows: Vec<_> = rows.map(|(name, count)| format!("| {name} | {count} |\n")).collect();
        let minutes = length.as_secs_f64() / 60.0;
        format!(
            "| Seed {seed}: {} rounds in {minutes:.1} minutes | Count |\n|---|--:|\n{}",
            self.0.len(),
            rows.concat()
        )
    }

    fn work(&self) -> Vec<(&'static str, usize)> {
        let mut rows = vec![
            ("Records, each read by three groups", self.sum(|round| round.records)),
            ("Aborted records between them", self.sum(|round| round.aborted)),
            ("Deliveries", self.judged(|verdict| verdict.deliveries)),
            ("Dead letters", self.sum(|round| round.dead_letters)),
            ("Commits of a partition", self.sum(|round| round.commits)),
            ("Those with acks above the offset", self.sum(|round| round.checkpoints)),
            ("Those that told them by lanes", self.sum(|round| round.with_lanes)),
            ("Scrapes answered", self.sum(|round| round.scrapes)),
            ("Those that showed shelved records", self.sum(|round| round.scrapes_with_shelves)),
            ("`Status` calls answered", self.sum(|round| round.statuses)),
            ("Slow handlers that ignore cancellation", self.judged(|verdict| verdict.slow_work)),
            ("Those whose partition was revoked while they ran", self.judged(|verdict| verdict.revoked_work)),
        ];
        rows.extend(Mischief::ALL.map(|(kind, name)| (name, self.sum(|round| count(&round.mischiefs, kind)))));
        rows.extend(Fault::ALL.map(|(kind, name)| (name, self.sum(|round| count(&round.faults, kind)))));
        rows
    }

    fn sum(&self, figure: impl Fn(&Findings) -> usize) -> usize {
        self.0.iter().map(figure).sum()
    }

    fn judged(&self, figure: impl Fn(&Verdict) -> usize) -> usize {
        self.sum(|round| round.verdicts.iter().map(&figure).sum())
    }
}

pub fn count<T: PartialEq>(all: &[T], kind: T) -> usize {
    all.iter().filter(|&each| *each == kind).count()
}
