//! Clients turn inputs into outputs through three sidecars, under faults that are drawn from a seed. What Java's
//! `read_committed` consumer then reads must have each input's outputs exactly once.
//!
//! Rounds take turns with the two group protocols. Each protocol ends with a round that has `exactly_once` off, in which
//! the same judge must find duplicates. A round that fails leaves its logs on disk.
//!
//! It takes three brokers, because a lone one breaks transactions by itself. After a crash, Kafka 4.4 acts for some
//! seconds as the coordinator that it was, can reach no partition, and records transactions as ended with no markers.
//! Only replicas keep it from storing that.

mod app;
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
    time::{Duration, Instant},
};

use self::{plan::Plan, report::Report, round::Findings};
use super::{cluster::Cluster, setting};

const PROPERTIES: [&str; 2] = [
    // A checkpoint then has room for about 30 blocked keys.
    "offset.metadata.max.bytes=100",
    // By default, a dead sidecar's transaction would stay open for up to 10 s beyond its timeout.
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=500",
];

/// Plays the rounds, up to the first that fails.
fn play(plans: impl Iterator<Item = Plan>, dir: &Path) -> Vec<Findings> {
    let (mut cluster, mut rounds) = (Cluster::start(&PROPERTIES), Vec::new());
    for plan in plans {
        let folder = dir.join(plan.name());
        fs::create_dir_all(&folder).unwrap();
        let findings = round::play(&plan, &mut cluster, &folder);
        let failures = findings.failures.join("\n");
        rounds.push(findings);
        if !failures.is_empty() {
            println!("{} FAILED; see {}\n{failures}", plan.name(), folder.display());
            cluster.save(&folder);
            break;
        }
        fs::remove_dir_all(&folder).unwrap();
    }
    rounds
}

/// Applies each fault once, or, under `scripts/faults`, all of them in every round until the time is up.
#[test]
fn each_input_has_its_outputs_once_and_in_order_and_without_the_mode_some_have_them_twice() {
    let seed = setting("FAULTS_SEED").unwrap_or(1);
    let length = setting("FAULTS_MINUTES").map(|minutes| Duration::from_secs(minutes * 60));
    println!("seed {seed}");
    let dir = &Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("exactly-once-{seed}-{}", std::process::id()));
    let begun = Instant::now();

    let plans: Box<dyn Iterator<Item = Plan>> = match length {
        None => Box::new(Plan::short(seed).into_iter()),
        Some(length) => {
            Box::new(Plan::endless(seed).take_while(move |plan| plan.number < 2 || begun.elapsed() < length))
        }
    };
    let report = Report(play(plans.chain(Plan::without_the_mode(seed)), dir));
    println!("\n{}", report.table(seed, begun.elapsed()));
    let failures = report.failures();
    assert!(failures.is_empty(), "seed {seed} failed; see {}\n{}", dir.display(), failures.join("\n"));
    fs::remove_dir(dir).unwrap();
}
