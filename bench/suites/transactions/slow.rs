//! What one slow handler costs the outputs of the other keys, at a steady rate.
//!
//! The contestants run at the same time, each on topics of its own, since a run mostly waits.

use std::{thread, time::Duration};

use super::{
    EXACTLY_ONCE,
    outputs::{Outputs, Seen},
};
use crate::{
    Result,
    contestant::{Contestant, Program},
    keys::Keys,
    payload::{Payload, now_ns},
    report::{Bound, Report, cell},
    run::{Outcome, Run},
    stage::Stage,
    stats::percentile,
    suites::rounds::{Figure, Rounds},
    topic::{PROMPT, Shape, Topic, Writer},
};

pub const NAME: &str = "slow-handler";

const CONTESTANTS: [Contestant; 3] = [
    Contestant::new("Parallel Consumer", Program::ParallelTransactions).with(&["maxConcurrency=16"]),
    Contestant::new("Parallel Consumer, eager processing", Program::ParallelTransactions)
        .with(&["maxConcurrency=16", "allowEagerProcessingDuringTransactionCommit=true"]),
    EXACTLY_ONCE,
];

const KEYS: u32 = 100;
const RECORDS_PER_SECOND: u64 = 500;
const INTERVAL_NS: u64 = 1_000_000_000 / RECORDS_PER_SECOND;
/// These are not measured. The record after them is the slow one.
const LEAD_IN_RECORDS: u64 = 3 * RECORDS_PER_SECOND;
const SLOW_MS: u64 = 30_000;

const MEDIAN: Figure = |outcome| outcome.figure("others_median_ms");
const WORST: Figure = |outcome| outcome.figure("others_worst_ms");
const SLOW_KEY_WORST: Figure = |outcome| outcome.figure("slow_key_worst_ms");

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let slow = Duration::from_millis(stage.options.scale(SLOW_MS));
    let rounds = Rounds::play_together(stage, NAME, &CONTESTANTS, |entered| measure(stage, entered, slow))?;
    let header = ["Consumer", "Other keys: median, ms", "Other keys: worst, ms", "The slow key: worst, ms"];
    let rows = rounds.contestants().map(|contestant| {
        let time = |figure| cell(rounds.spread(contestant, figure), 0);
        [contestant.label.to_owned(), time(MEDIAN), time(WORST), time(SLOW_KEY_WORST)]
    });
    let title = format!("`{NAME}`: the delay from an input to its visible output, while one handler takes {slow:?}");
    report.table(&title, header, rows);
    let share = rounds.median(&EXACTLY_ONCE, WORST).map(|worst_ms| worst_ms / slow.as_millis() as f64);
    report.target("The other keys' worst delay ÷ the slow handler's time".into(), share, Bound::Under(0.05));
    Ok(())
}

fn measure(stage: &Stage, contestants: &[Contestant], slow: Duration) -> Result<Vec<Outcome>> {
    let records = LEAD_IN_RECORDS + slow.as_nanos() as u64 / INTERVAL_NS;
    let shape = Shape { keys: Some(Keys::Uniform(KEYS)), ..Shape::new(12, records, 100) };
    let inputs: Vec<_> = contestants.iter().map(|_| Topic::create(stage, shape)).collect();
    let (mut writers, mut runs) = (Vec::new(), Vec::new());
    for (contestant, topic) in contestants.iter().zip(&inputs) {
        let (outputs, mut writer) = (Outputs::follow(stage, shape)?, topic.writer(stage, PROMPT)?);
        // Its arrival shows that the contestant has joined its group.
        writer.send(0)?;
        runs.push((Run::writing_to(outputs.name(), stage, contestant, topic)?, outputs));
        writers.push(writer);
    }

    feed(&mut writers, records, slow)?;
    drop(writers);
    // No topic is deleted before all contestants have ended, since that would disturb the others.
    let ended: Vec<_> = runs.into_iter().map(|(run, outputs)| Ok((run.finish()?, outputs))).collect::<Result<_>>()?;
    let mut outcomes = Vec::new();
    for (mut outcome, outputs) in ended {
        add_delays(&mut outcome, &outputs.finish(stage)?)?;
        outcomes.push(outcome);
    }
    inputs.into_iter().try_for_each(|topic| topic.delete(stage))?;
    Ok(outcomes)
}

/// Sends all records but the first. Each is stamped with the time at which it was due, and not that at which it left.
fn feed(writers: &mut [Writer], records: u64, slow: Duration) -> Result {
    let start_ns = now_ns();
    for number in 1..records {
        // The records of 20 ms go together, or the broker would spend its time on requests.
        let due_ns = start_ns + number / 10 * 10 * INTERVAL_NS;
        thread::sleep(Duration::from_nanos(due_ns.saturating_sub(now_ns())));
        let stamp = if number < LEAD_IN_RECORDS { 0 } else { due_ns };
        let work_us = if number == LEAD_IN_RECORDS { slow.as_micros() as u32 } else { 0 };
        for writer in &mut *writers {
            writer.send_with(stamp, |payload, value| Payload { work_us, ..payload }.write(value))?;
        }
    }
    writers.iter().try_for_each(Writer::flush)
}

fn add_delays(outcome: &mut Outcome, seen: &Seen) -> Result {
    let (slow, _) = seen.delays.iter().find(|(payload, _)| payload.work_us > 0).ok_or("no record was slow")?;
    let sorted_ms = |of_slow_key: bool| {
        let chosen = seen.delays.iter().filter(|(payload, _)| (payload.lane == slow.lane) == of_slow_key);
        let mut delays: Vec<_> = chosen.map(|(_, delay)| delay.as_secs_f64() * 1e3).collect();
        delays.sort_by(f64::total_cmp);
        delays
    };
    let (others, slow_key) = (sorted_ms(false), sorted_ms(true));
    let figures =
        [("others_median_ms", &others, 0.5), ("others_worst_ms", &others, 1.0), ("slow_key_worst_ms", &slow_key, 1.0)];
    for (name, delays, rank) in figures {
        outcome.add_figure(name, percentile(delays, rank).ok_or("no output was timed")?);
    }
    Ok(())
}
