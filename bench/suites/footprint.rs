//! What a sidecar costs when it has nothing to do: its size on disk, its start, and its memory and CPU while idle.

use std::{
    fs,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use crate::{
    Result,
    kafka::Tethered,
    process::Process,
    report::{Bound, Report, cell},
    sidecar::Sidecar,
    stage::Stage,
    stats::Spread,
    tools::complete,
    topic::{Shape, Topic},
};

/// One record a partition, whose commit shows that the partition is being fetched.
const SHAPE: Shape = Shape::new(12, 12, 100);
const STARTS_PER_RUN: u32 = 5;
/// For what follows a join and a first commit to die down.
const SETTLING: Duration = Duration::from_secs(1);
/// One period of the sidecar's slowest timer, `--offset-refresh`. A tick of the kernel's CPU clock is 0.1% of it.
const IDLING: Duration = Duration::from_secs(10);

struct Idle {
    rss_mb: f64,
    cpu_percent: f64,
}

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let (runs, size) = (stage.options.runs(), stripped_mb(stage)?);
    let topic = Topic::load(stage, SHAPE)?;
    let idles = (0..runs).map(|_| idle(stage, &topic)).collect::<Result<Vec<_>>>()?;
    // Last, when the broker is no longer busy with its own start.
    let starts = (0..runs * STARTS_PER_RUN).map(|_| start_ms(stage)).collect::<Result<_>>()?;

    let figures = [
        ("Stripped binary, MB", vec![size], 25.0),
        ("From start to an answered call, ms", starts, 100.0),
        ("Idle RSS, MB", idles.iter().map(|idle| idle.rss_mb).collect(), 20.0),
        ("Idle CPU, % of a core", idles.iter().map(|idle| idle.cpu_percent).collect(), 1.0),
    ];
    let rows = figures.map(|(name, values, limit)| {
        let spread = Spread::of(values);
        report.target(name.into(), spread.map(|spread| spread.median), Bound::Under(limit));
        [name.to_owned(), cell(spread, 1)]
    });
    let title = format!("Idle with one client attached to {} partitions", SHAPE.partitions);
    report.table(&title, ["Figure", "Measured"], rows);
    Ok(())
}

/// Stripped as in the image.
fn stripped_mb(stage: &Stage) -> Result<f64> {
    let folder = TempDir::new()?;
    let stripped = folder.path().join("outrigger");
    complete(Command::new("strip").arg("-o").arg(&stripped).arg(&stage.options.sidecar))?;
    Ok(fs::metadata(stripped)?.len() as f64 / 1e6)
}

/// From before the process is made until a new connection has the answer to `Status`. The binary is in the page cache.
fn start_ms(stage: &Stage) -> Result<f64> {
    let began = Instant::now();
    let sidecar = Sidecar::start(stage, &[])?;
    sidecar.status()?;
    let taken = began.elapsed();
    sidecar.stop()?;
    Ok(taken.as_secs_f64() * 1e3)
}

fn idle(stage: &Stage, topic: &Topic) -> Result<Idle> {
    let (sidecar, group) = (Sidecar::start(stage, &[])?, stage.fresh_name("group"));
    let mut consume = Tethered::command(&stage.options.sidecar);
    consume.args(["consume", "--address", &sidecar.address, "--group", &group, "--topic", &topic.name]);
    let client = Process::talking("the client", consume.args(["--start", "earliest"]));
    for _ in 0..SHAPE.records {
        client.await_line("\"offset\"")?;
    }
    topic.check_committed(stage, &group)?;
    thread::sleep(SETTLING);

    let (began, cpu_before) = (Instant::now(), sidecar.process.cpu()?);
    thread::sleep(if stage.options.quick { IDLING / 10 } else { IDLING });
    let cpu_percent = (sidecar.process.cpu()? - cpu_before).div_duration_f64(began.elapsed()) * 100.0;
    let rss_mb = sidecar.process.rss_bytes()? as f64 / 1e6;
    // This also fails if the client has ended.
    if !client.new_lines()?.is_empty() {
        return Err("records came while the sidecar should have been idle".into());
    }
    drop(client);
    sidecar.stop()?;
    Ok(Idle { rss_mb, cpu_percent })
}
