//! One key with a tenth of the records is parked. The other keys must go on, within the memory budget.

use super::{
    HOT_LANE, Halt, LARGE_VALUE_BYTES, healthy_records,
    pod::{Application, Failure, Pod},
    whole, with_hot_key, with_topic,
};
use crate::{
    Result,
    report::{Bound, Report, cell},
    stage::Stage,
    suites::runs::{BEYOND_MIB, BUDGET_MIB, Runs, mib},
    topic::Topic,
};

struct Found {
    done: u64,
    peak_rss_mib: f64,
    peak_buffered_mib: f64,
}

/// `settings` are the producer's.
pub fn run(stage: &Stage, report: &mut Report, name: &str, records: u64, settings: &[(&str, &str)]) -> Result {
    let lanes = with_hot_key(stage.options.scale(records));
    let healthy = healthy_records(&lanes);
    let runs = with_topic(stage, &lanes, LARGE_VALUE_BYTES, settings, |topic| {
        Runs::play(stage, name, || measure(stage, topic, healthy))
    })?;

    let fewest = runs.0.iter().map(|run| run.done).min().unwrap_or_default();
    let done = if fewest < healthy { Halt::Stalled(fewest).to_string() } else { whole(fewest) };
    let (rss, buffered) = (runs.spread(|run| run.peak_rss_mib), runs.spread(|run| run.peak_buffered_mib));
    let records = whole(lanes.len() as u64);
    report.table(
        &format!("`{name}`: one key with a tenth of {records} records of 10 KB is parked"),
        ["Healthy records", "Done, worst run", "Sidecar peak RSS, MiB", "Peak buffered, MiB"],
        [[whole(healthy), done, cell(rss, 0), cell(buffered, 1)]],
    );
    let case = format!("A parked key with a tenth of {records} records, worst run");
    let not_done = healthy.saturating_sub(fewest) as f64;
    report.target(format!("{case}: healthy records not done"), Some(not_done), Bound::AtMost(0.0));
    let (rss, buffered) = (rss.map(|rss| rss.highest), buffered.map(|buffered| buffered.highest));
    report.target(format!("{case}: peak buffered, MiB"), buffered, Bound::AtMost(BUDGET_MIB));
    report.target(format!("{case}: peak RSS, MiB"), rss, Bound::AtMost(BUDGET_MIB + BEYOND_MIB));
    Ok(())
}

fn measure(stage: &Stage, topic: &Topic, healthy: u64) -> Result<Found> {
    let mut pod = Pod::start(stage, Application::new(stage, topic, [HOT_LANE], Failure::Reject))?;
    let done = pod.watch(|seen| seen.done >= healthy)?.done;
    let (peak_rss_mib, peak_buffered_mib) = (mib(pod.sidecar.process.peak_rss_bytes()?), mib(pod.peak_buffered_bytes));
    pod.stop()?;
    Ok(Found { done, peak_rss_mib, peak_buffered_mib })
}
