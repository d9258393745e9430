//! The sidecar's memory when many partitions have a backlog and the client has stopped: it stays attached, but after
//! its first records it reads and acks nothing.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{
    Result,
    contestant::this_binary,
    process::Process,
    report::{Bound, Report, cell, number},
    sidecar::Sidecar,
    stage::Stage,
    stats::Spread,
    topic::{Shape, Topic},
};

const PARTITIONS: u32 = 1_000;
/// Small records cost more to keep than their bytes, and large ones fill a fetch.
const SIZES: [(&str, Shape); 2] =
    [("100 bytes", Shape::new(PARTITIONS, 6_000_000, 100)), ("1 KiB", Shape::new(PARTITIONS, 1_200_000, 1024))];

/// A run ends once the peak has grown by less than `STEADY_BYTES` in this time. The backlog is finite, so it does end.
const STEADY: Duration = Duration::from_secs(4);
const STEADY_BYTES: u64 = 1 << 20;

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let mut rows = Vec::new();
    for (size, shape) in SIZES {
        let topic = Topic::load(stage, Shape { records: stage.options.scale(shape.records), ..shape })?;
        let mut peaks = Vec::new();
        for round in 1..=stage.options.runs() {
            let (name, began) = (format!("stopped, {size}, run {round}"), Instant::now());
            let peak = peak_rss_mb(stage, &topic).map_err(|error| format!("{name}: {error}"))?;
            eprintln!("{name}: {peak:.0} MB ({:.1} s in all)", began.elapsed().as_secs_f64());
            peaks.push(peak);
        }

        let peaks = Spread::of(peaks);
        let backlog_mb = topic.shape.records as f64 * shape.value_bytes as f64 / 1e6;
        rows.push([size.to_owned(), number(Some(backlog_mb), 0), cell(peaks, 0)]);
        let name = format!("Peak RSS with 1,000 partitions of backlog and a stopped client, {size}: worst run, MB");
        report.target(name, peaks.map(|peaks| peaks.highest), Bound::AtMost(80.0));
        topic.delete(stage)?;
    }
    let header = ["Values", "Backlog, MB", "Sidecar peak RSS, MB"];
    report.table("1,000 partitions and a client that has stopped", header, rows);
    Ok(())
}

fn peak_rss_mb(stage: &Stage, topic: &Topic) -> Result<f64> {
    let sidecar = Sidecar::start(stage, &[])?;
    let mut command = this_binary("stopped")?;
    command.args([&sidecar.address, &stage.fresh_name("group"), &topic.name]);
    command.args([topic.shape.lanes().to_string(), topic.shape.records.to_string()]);
    let client = Process::talking("the client", command.args(&stage.options.settings));
    client.await_line("first")?;

    let (mut level, mut since) = (0, Instant::now());
    while since.elapsed() < STEADY {
        let peak = sidecar.process.peak_rss_bytes()?;
        if peak >= level + STEADY_BYTES {
            (level, since) = (peak, Instant::now());
        }
        thread::sleep(Duration::from_millis(100));
    }
    let peak = sidecar.process.peak_rss_bytes()?;
    check_still_serving(&sidecar)?;
    drop(client);
    sidecar.stop()?;
    Ok(peak as f64 / 1e6)
}

/// A sidecar that had dropped the client or its partitions would have no trouble staying small.
fn check_still_serving(sidecar: &Sidecar) -> Result {
    let status = sidecar.status()?;
    let subscription = status.subscriptions.first().ok_or("the sidecar has no subscription")?;
    if !subscription.clients.iter().any(|client| client.attached && client.held_records > 0) {
        return Err("no attached client holds records".into());
    }
    match subscription.partitions.len() {
        owned if owned == PARTITIONS as usize => Ok(()),
        owned => Err(format!("the sidecar has {owned} partitions, not {PARTITIONS}").into()),
    }
}
