//! What a clean restart forgets while records wait for a retry: the acks around them, their attempts, and their wait.

use std::{thread, time::Duration};

use fastrand::Rng;

use super::{
    SMALL_VALUE_BYTES, play,
    pod::{Application, Failure, HOUR_SECONDS, Pod},
    shuffled, spare_lane, whole, with_topic,
};
use crate::{
    Result,
    consumers::proto::{PartitionStatus, RecordStatus},
    report::{Bound, Report, cell},
    stage::Stage,
    topic::{PROMPT, Topic},
};

const KEYS: u64 = 100_000;
const FAILING_KEYS: u64 = 1_000;
const RECORDS_PER_KEY: u32 = 5;
/// How long repeats are still counted after the new sidecar has reached the end of the log.
const STRAGGLING: Duration = Duration::from_secs(2);

const ATTEMPTS: u64 = 3;
/// How long the new sidecar is watched for a record that is not to come.
const WATCHED: Duration = Duration::from_secs(5);

struct Repeats {
    records: u64,
    checkpoint_characters: usize,
}

pub fn many_failing(stage: &Stage, report: &mut Report, name: &str) -> Result {
    let (keys, failing_keys) = (stage.options.scale(KEYS), stage.options.scale(FAILING_KEYS));
    let lanes = shuffled(keys as u32, RECORDS_PER_KEY);
    let mut failing: Vec<u32> = (0..keys as u32).collect();
    Rng::with_seed(2).shuffle(&mut failing);
    failing.truncate(failing_keys as usize);
    let acked = (keys - failing_keys) * u64::from(RECORDS_PER_KEY);

    let case = format!("{} of {} keys fail", whole(failing_keys), whole(keys));
    let title = format!("`{name}`: {case}, {RECORDS_PER_KEY} records of 100 bytes a key; then a restart");
    // A run adds a record to its topic, so each has its own.
    let run =
        || with_topic(stage, &lanes, SMALL_VALUE_BYTES, &[], |topic| count_repeats(stage, topic, &failing, acked));
    let Some(runs) = play(stage, report, name, &title, run)? else { return Ok(()) };

    let repeats = runs.spread(|run| run.records as f64);
    let row = [whole(acked), cell(repeats, 0), cell(runs.spread(|run| run.checkpoint_characters as f64), 0)];
    report.table(&title, ["Acked records", "Came again", "Checkpoint, characters"], [row]);
    let target = format!("{case}, then a restart, worst run: acked records that come again");
    report.target(target, repeats.map(|repeats| repeats.highest), Bound::AtMost(0.0));
    Ok(())
}

fn count_repeats(stage: &Stage, topic: &Topic, failing: &[u32], acked: u64) -> Result<Repeats> {
    let application = Application::new(stage, topic, failing.iter().copied(), Failure::Retry { at_once: 0 });
    let mut pod = Pod::start(stage, application)?;
    pod.await_settled(acked, failing.len() as u64)?;
    let application = pod.stop()?;
    let commit = stage.kafka.offset_reader(&application.group).commit_of(&topic.name, 0);
    let (_, checkpoint) = commit.ok_or("the sidecar has committed nothing")?;

    // Silence would not prove that nothing repeats. This record shows that the new sidecar has read the whole log.
    topic.append(stage, &[spare_lane(topic)], PROMPT)?;
    let mut pod = Pod::start(stage, application)?;
    pod.await_until(|seen| seen.done > acked)?;
    thread::sleep(STRAGGLING);
    let records = pod.seen()?.repeated;
    pod.stop()?;
    Ok(Repeats { records, checkpoint_characters: checkpoint.len() })
}

struct Wait {
    /// How often the record came after the restart.
    came: u64,
    before: RecordStatus,
    after: RecordStatus,
}

pub fn long_wait(stage: &Stage, report: &mut Report, name: &str) -> Result {
    // Lane 0 fails. The others succeed, so that the breaker sees no outage.
    let lanes = shuffled(100, RECORDS_PER_KEY);
    let healthy = lanes.len() as u64 - u64::from(RECORDS_PER_KEY);
    let title = format!("`{name}`: a record has failed {ATTEMPTS} times and is to wait an hour; then a restart");
    let runs = with_topic(stage, &lanes, SMALL_VALUE_BYTES, &[], |topic| {
        play(stage, report, name, &title, || watch_wait(stage, topic, healthy))
    })?;
    let Some(runs) = runs else { return Ok(()) };

    let came = runs.spread(|run| run.came as f64);
    let (attempts, wait) = (runs.spread(|run| run.after.attempts.into()), runs.spread(|run| seconds_left(&run.after)));
    let before = [
        "Before the restart".to_owned(),
        cell(runs.spread(|run| run.before.attempts.into()), 0),
        cell(runs.spread(|run| seconds_left(&run.before)), 0),
        String::new(),
    ];
    let after = [format!("{WATCHED:?} after it"), cell(attempts, 0), cell(wait, 0), cell(came, 0)];
    report.table(&title, ["Status", "Attempts", "Wait left, s", "Times that it came again"], [before, after]);
    let case = "A record that is to wait an hour, then a restart, worst run";
    report.target(format!("{case}: times that it comes early"), came.map(|came| came.highest), Bound::AtMost(0.0));
    let (attempts, wait) = (attempts.map(|attempts| attempts.lowest), wait.map(|wait| wait.lowest));
    report.target(format!("{case}: attempts"), attempts, Bound::AtLeast(ATTEMPTS as f64));
    // A minute is ample for the restart and the watching.
    report.target(format!("{case}: wait left, s"), wait, Bound::AtLeast((HOUR_SECONDS - 60) as f64));
    Ok(())
}

fn watch_wait(stage: &Stage, topic: &Topic, healthy: u64) -> Result<Wait> {
    let mut pod = Pod::start(stage, Application::new(stage, topic, [0], Failure::Retry { at_once: ATTEMPTS - 1 }))?;
    let before = blocking(pod.await_settled(healthy, ATTEMPTS)?)?;
    let failed_before = pod.seen()?.failed;
    let mut application = pod.stop()?;

    application.failure = Failure::Hold;
    let mut pod = Pod::start(stage, application)?;
    pod.await_until(|seen| seen.assigned)?;
    thread::sleep(WATCHED);
    // The pod is dropped and not stopped, since its sidecar would wait for a record that the client holds.
    Ok(Wait { came: pod.seen()?.failed - failed_before, before, after: blocking(pod.partition()?)? })
}

fn blocking(partition: PartitionStatus) -> Result<RecordStatus> {
    Ok(partition.blocking.ok_or("Status shows no record that blocks the partition")?)
}

fn seconds_left(record: &RecordStatus) -> f64 {
    record.retry_in.as_ref().map_or(0.0, |wait| wait.seconds as f64)
}
