//! The memory and the threads of a sidecar with many subscriptions that are nearly idle.

use std::{thread, time::Duration};

use super::{
    Runs,
    clients::{Clients, Pace},
    mib,
};
use crate::{
    Result,
    report::{Bound, Report, cell},
    sidecar::Sidecar,
    stage::Stage,
    topic::{PROMPT, Shape, Topic},
};

const SUBSCRIPTIONS: usize = 100;
/// Every subscription reads all of it, and each partition gets one record.
const SHAPE: Shape = Shape::new(12, 12, 100);
const GAP: Duration = Duration::from_millis(500);

struct Found {
    peak_rss_mib: f64,
    threads: u64,
}

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let runs = Runs::play(stage, "many", || measure(stage))?;
    let (rss, threads) = (runs.spread(|run| run.peak_rss_mib), runs.spread(|run| run.threads as f64));
    let title = format!("`many`: subscriptions of {} partitions, with a record every {GAP:?}", SHAPE.partitions);
    let row = [SUBSCRIPTIONS.to_string(), cell(rss, 0), cell(threads, 0)];
    report.table(&title, ["Subscriptions", "Sidecar peak RSS, MiB", "Most threads"], [row]);
    for (what, spread, limit) in [("peak RSS, MiB", rss, 112.0), ("threads", threads, 425.0)] {
        let name = format!("{SUBSCRIPTIONS} subscriptions that are nearly idle, worst run: {what}");
        report.target(name, spread.map(|spread| spread.highest), Bound::Under(limit));
    }
    Ok(())
}

fn measure(stage: &Stage) -> Result<Found> {
    let (topic, sidecar) = (Topic::create(stage, SHAPE), Sidecar::start(stage, &[])?);
    let clients = Clients::attach(stage, &sidecar, &topic, SUBSCRIPTIONS, Pace::Fast)?;
    clients.await_all("got its partitions", |seen| seen.partitions.len() == SHAPE.partitions as usize)?;
    let (mut writer, mut threads) = (topic.writer(stage, PROMPT)?, 0);
    for _ in 0..SHAPE.records {
        writer.send(0)?;
        thread::sleep(GAP);
        threads = threads.max(sidecar.process.threads()?);
    }
    writer.flush()?;
    clients.await_all("got every record", |seen| seen.records == SHAPE.records)?;
    let peak_rss_mib = mib(sidecar.process.peak_rss_bytes()?);
    drop((clients, writer));
    sidecar.stop()?;
    topic.delete(stage)?;
    Ok(Found { peak_rss_mib, threads })
}
