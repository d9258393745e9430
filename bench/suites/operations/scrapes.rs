//! What a scrape of `/metrics` each second takes from a sidecar that drains a backlog.
//!
//! Two runs differ by more than that, so the CPU of one scrape is measured by itself too.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use super::get;
use crate::{
    Result,
    contestant::{Contestant, Program},
    kafka::retry,
    report::{Bound, Report, cell, number},
    run::{self, Outcome},
    stage::Stage,
    suites::{
        rounds::{RATE, Rounds, SIDECAR_CPU},
        throughput::PLAIN,
    },
    topic::{Shape, Topic},
};

const ALONE: &Contestant = &Contestant::new("never", Program::Outrigger);
const SCRAPED: &Contestant = &Contestant::new("each second", Program::Outrigger);

const INTERVAL: Duration = Duration::from_secs(1);
/// Enough for many ticks of the kernel's CPU clock.
const SCRAPES_IN_A_ROW: u64 = 4000;

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let workload = &PLAIN[0];
    let shape = Shape { records: stage.options.scale(workload.shape.records), ..workload.shape };
    let one_scrape = cpu_of_one_scrape(stage, shape)?;
    let topic = Topic::load(stage, shape)?;
    // Unmeasured, so that no run pays for compiling the broker's fetch path.
    run::drain(stage, ALONE, &topic)?;
    let rounds = Rounds::play(stage, "scrapes", &[*ALONE, *SCRAPED], |contestant| {
        if contestant.label == SCRAPED.label { drain_scraped(stage, &topic) } else { run::drain(stage, ALONE, &topic) }
    });

    let rows = rounds.contestants().map(|contestant| {
        let whole = |figure| cell(rounds.spread(contestant, figure), 0);
        let share = number(rounds.ratio((contestant, RATE), (ALONE, RATE)), 3);
        [contestant.label.to_owned(), whole(RATE), share, whole(SIDECAR_CPU)]
    });
    let header = ["Scraped", "Records/s", "Of never", "Sidecar CPU, ns/record"];
    report.table(&format!("Scrapes: {}, {shape}", workload.title), header, rows);
    let rate = rounds.ratio((SCRAPED, RATE), (ALONE, RATE));
    report.target("A scrape each second: rate ÷ rate without".into(), rate, Bound::AtLeast(0.98));
    let percent = one_scrape.div_duration_f64(INTERVAL) * 100.0;
    let row = [SCRAPED.label.to_owned(), number(Some(percent), 3)];
    report.table("Scrapes, timed alone", ["Scraped", "Sidecar CPU, % of a core"], [row]);
    report.target("A scrape each second: sidecar CPU, % of a core".into(), Some(percent), Bound::Under(2.0));
    Ok(())
}

fn scrape(address: &str) -> Result {
    let has_gauges = get(address, "/metrics")?.contains("\noutrigger_held_records{");
    if has_gauges { Ok(()) } else { Err("a scrape has no gauges of partitions".into()) }
}

fn drain_scraped(stage: &Stage, topic: &Topic) -> Result<Outcome> {
    let (mut scraper, (running, ended)) = (None, mpsc::channel::<()>());
    let outcome = run::drain_visited(stage, topic, |sidecar| {
        let address = sidecar.http_address.clone();
        retry("scrape the sidecar", || scrape(&address));
        scraper = Some(thread::spawn(move || {
            let mut answered = Vec::new();
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                answered.push(scrape(&address).is_ok());
            }
            answered
        }));
        Ok(())
    })?;
    drop(running);
    // Those after the last record may meet a sidecar that has stopped.
    let answered = scraper.expect("the run has begun").join().expect("the scraper does not panic");
    let due = (outcome.figure("seconds").unwrap_or_default() as usize).saturating_sub(1);
    if answered.iter().take_while(|answered| **answered).count() < due {
        return Err("a scrape during the run failed, or came late".into());
    }
    Ok(outcome)
}

/// With as many partitions as `shape` has, and nothing else to do.
fn cpu_of_one_scrape(stage: &Stage, shape: Shape) -> Result<Duration> {
    let topic = Topic::load(stage, Shape { records: shape.partitions.into(), ..shape })?;
    let (count, mut spent) = (stage.options.scale(SCRAPES_IN_A_ROW) as u32, Duration::ZERO);
    run::drain_visited(stage, &topic, |sidecar| {
        retry("scrape the sidecar", || scrape(&sidecar.http_address));
        let before = sidecar.process.cpu()?;
        (0..count).try_for_each(|_| scrape(&sidecar.http_address))?;
        spent = sidecar.process.cpu()? - before;
        Ok(())
    })?;
    Ok(spent / count)
}
