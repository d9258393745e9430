//! Parked keys are freed with `Admin.Retry`, and their records, which no longer fit in memory, are read again.

use std::{
    thread,
    time::{Duration, Instant},
};

use tonic::{Code, Status};

use super::{
    HOT_LANE, Halt, LARGE_VALUE_BYTES, healthy_records, play,
    pod::{Application, Failure, Pod},
    shuffled, whole, with_hot_key, with_topic,
};
use crate::{
    Result,
    consumers::proto::{RetryRequest, Selector},
    report::{Bound, Report, cell, number},
    stage::Stage,
    suites::proxy::Proxy,
    topic::Topic,
};

const RECORDS: u64 = 100_000;

/// As many other keys are healthy.
const PARKED_KEYS: u64 = 1_000;
/// The parked keys then have 500 MB, which is over seven times the budget.
const RECORDS_PER_KEY: u32 = 50;
/// Bytes are counted for this long after the last record, so that a needless pass over the log shows too.
const STRAGGLING: Duration = Duration::from_secs(1);

struct Times {
    freed_seconds: f64,
    plain_seconds: f64,
}

pub fn hot_key(stage: &Stage, report: &mut Report, name: &str) -> Result {
    let lanes = with_hot_key(stage.options.scale(RECORDS));
    let (records, healthy) = (lanes.len() as u64, healthy_records(&lanes));
    let title = format!("`{name}`: the parked key with a tenth of {} records of 10 KB is freed", whole(records));
    let runs = with_topic(stage, &lanes, LARGE_VALUE_BYTES, &[], |topic| {
        play(stage, report, name, &title, || {
            Ok(Times { freed_seconds: time_freed(stage, topic, healthy)?, plain_seconds: time_plain(stage, topic)? })
        })
    })?;
    let Some(runs) = runs else { return Ok(()) };

    let (freed, plain) = (runs.spread(|run| run.freed_seconds), runs.spread(|run| run.plain_seconds));
    let ratio = freed.zip(plain).map(|(freed, plain)| freed.median / plain.median);
    let header = ["The key's records", "From Retry to the last, s", "A plain drain, s", "Ratio"];
    report.table(&title, header, [[whole(records - healthy), cell(freed, 2), cell(plain, 2), number(ratio, 2)]]);
    report.target("A parked key is freed: time ÷ a plain drain's".into(), ratio, Bound::AtMost(2.0));
    Ok(())
}

fn time_freed(stage: &Stage, topic: &Topic, healthy: u64) -> Result<f64> {
    let application = Application::new(stage, topic, [HOT_LANE], Failure::Reject);
    let request = RetryRequest { selector: Some(selector(&application, topic)), offset: Some(0), ..Default::default() };
    let mut pod = Pod::start(stage, application)?;
    pod.await_settled(healthy, 1)?;
    pod.heal();
    let called = Instant::now();
    pod.sidecar.retry(request)?;
    let seen = pod.await_until(|seen| seen.done >= topic.shape.records)?;
    finish(stage, topic, pod)?;
    seconds(Some(called), seen.last_done)
}

fn time_plain(stage: &Stage, topic: &Topic) -> Result<f64> {
    let mut pod = Pod::start(stage, Application::new(stage, topic, Vec::<u32>::new(), Failure::Reject))?;
    let seen = pod.await_until(|seen| seen.done >= topic.shape.records)?;
    finish(stage, topic, pod)?;
    seconds(seen.first_done, seen.last_done)
}

struct Reread {
    shelved: u64,
    bytes: u64,
    seconds: f64,
}

pub fn together(stage: &Stage, report: &mut Report, name: &str) -> Result {
    let parked = stage.options.scale(PARKED_KEYS) as u32;
    let lanes = shuffled(2 * parked, RECORDS_PER_KEY);
    let (keys, records) = (whole(parked.into()), whole(lanes.len() as u64));
    let title = format!("`{name}`: {keys} parked keys with half of {records} records of 10 KB are freed together");
    let proxy = Proxy::open(stage, Duration::ZERO)?;
    let (log_bytes, runs) = with_topic(stage, &lanes, LARGE_VALUE_BYTES, &[], |topic| {
        let log_bytes = topic.log_bytes(stage)? as f64;
        Ok((log_bytes, play(stage, report, name, &title, || weigh_reread(stage, &proxy, topic, parked))?))
    })?;
    let Some(runs) = runs else { return Ok(()) };

    let ratio = runs.spread(|run| run.bytes as f64 / log_bytes);
    let row = [
        cell(runs.spread(|run| run.shelved as f64), 0),
        number(Some(log_bytes / 1e6), 0),
        cell(runs.spread(|run| run.bytes as f64 / 1e6), 0),
        cell(ratio, 2),
        cell(runs.spread(|run| run.seconds), 2),
    ];
    report.table(&title, ["Shelved records", "The log, MB", "Fetched after Retry, MB", "Ratio", "Seconds"], [row]);
    let target = format!("{keys} parked keys are freed together, worst run: bytes fetched ÷ the log's");
    report.target(target, ratio.map(|ratio| ratio.highest), Bound::AtMost(2.0));
    Ok(())
}

fn weigh_reread(stage: &Stage, proxy: &Proxy, topic: &Topic, parked: u32) -> Result<Reread> {
    let application = Application::new(stage, topic, 0..parked, Failure::Reject);
    let request = RetryRequest { selector: Some(selector(&application, topic)), all: true, ..Default::default() };
    let mut pod = Pod::start_through(stage, &stage.detour.front.address(), application)?;
    let shelved = pod.await_settled(topic.shape.records / 2, parked.into())?.shelved;
    pod.heal();
    proxy.take_answered_bytes();
    let called = Instant::now();
    let freed = match pod.sidecar.retry(request) {
        // A sidecar that does not know `all` misses the offset.
        Err(error) if error.downcast_ref::<Status>().map(Status::code) == Some(Code::InvalidArgument) => {
            eprintln!("Retry was refused: {error}");
            return Err(Halt::NoRetryOfAll.into());
        }
        other => other?.count,
    };
    if freed != u64::from(parked) {
        return Err(format!("Retry freed {freed} records, not {parked}").into());
    }
    let seen = pod.await_until(|seen| seen.done >= topic.shape.records)?;
    thread::sleep(STRAGGLING);
    let bytes = proxy.take_answered_bytes();
    finish(stage, topic, pod)?;
    Ok(Reread { shelved, bytes, seconds: seconds(Some(called), seen.last_done)? })
}

fn selector(application: &Application, topic: &Topic) -> Selector {
    Selector { group: application.group.clone(), topic: topic.name.clone(), partition: Some(0) }
}

/// Stops the sidecar, and fails unless its commit has reached the end of the log.
fn finish(stage: &Stage, topic: &Topic, pod: Pod) -> Result {
    topic.check_committed(stage, &pod.stop()?.group)
}

fn seconds(from: Option<Instant>, to: Option<Instant>) -> Result<f64> {
    let (from, to) = from.zip(to).ok_or("no record was done")?;
    Ok(to.duration_since(from).as_secs_f64())
}
