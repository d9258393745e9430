//! Clients turn inputs into outputs through three sidecars, under faults that are drawn from a seed. What Java's
//! `read_committed` consumer then reads must have each input's outputs exactly once.
//!
//! The two group protocols run side by side, each on a broker of its own. Each ends with a round that has
//! `exactly_once` off, in which the same judge must find duplicates. A round that fails leaves its logs on disk.

mod app;
mod broker;
mod client;
mod inflict;
mod judge;
mod load;
mod plan;
mod pod;
mod progress;
mod reader;
mod records;
mod report;
mod round;

use std::{
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use self::{
    broker::Broker,
    plan::{PROTOCOLS, Plan},
    report::Report,
    round::Findings,
};
use super::setting;

/// Plays the rounds, up to the first that fails.
fn play(plans: impl Iterator<Item = Plan>, dir: &Path) -> Vec<Findings> {
    let (mut broker, mut rounds) = (Broker::start(), Vec::new());
    for plan in plans {
        let folder = dir.join(plan.name());
        fs::create_dir_all(&folder).unwrap();
        let findings = round::play(&plan, &mut broker, &folder);
        let failures = findings.failures.join("\n");
        rounds.push(findings);
        if !failures.is_empty() {
            println!("{} FAILED; see {}\n{failures}", plan.name(), folder.display());
            broker.save(&folder.join("broker"));
            break;
        }
        fs::remove_dir_all(&folder).unwrap();
    }
    rounds
}

/// Applies each fault at least once, or, under `scripts/faults`, all of them in every round until the time is up.
#[test]
fn each_input_has_its_outputs_once_and_in_order_and_without_the_mode_some_have_them_twice() {
    let seed = setting("FAULTS_SEED").unwrap_or(1);
    let length = setting("FAULTS_MINUTES").map(|minutes| Duration::from_secs(minutes * 60));
    println!("seed {seed}");
    let dir = &Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("exactly-once-{seed}-{}", std::process::id()));
    let begun = Instant::now();

    let rounds = thread::scope(|scope| {
        let sides = [0, 1].map(|side| {
            let plans: Box<dyn Iterator<Item = Plan> + Send> = match length {
                None => Box::new([Plan::short(seed, side)].into_iter()),
                Some(length) => Box::new(
                    Plan::endless(seed, side).take_while(move |plan| plan.number == 0 || begun.elapsed() < length),
                ),
            };
            let plans = plans.chain([Plan::without_the_mode(seed, side)]);
            // Topics and groups are named after the thread.
            thread::Builder::new().name(PROTOCOLS[side].into()).spawn_scoped(scope, move || play(plans, dir)).unwrap()
        });
        sides.into_iter().flat_map(|side| side.join().unwrap()).collect()
    });

    let report = Report(rounds);
    println!("\n{}", report.table(seed, begun.elapsed()));
    let failures = report.failures();
    assert!(failures.is_empty(), "seed {seed} failed; see {}\n{}", dir.display(), failures.join("\n"));
    fs::remove_dir(dir).unwrap();
}
