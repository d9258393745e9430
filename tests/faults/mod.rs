//! Three sidecars and their clients against three brokers, under faults that are drawn from a seed.
//!
//! A run is a series of rounds, which take turns with the two group protocols. A round has a topic of its own, read by
//! one group for each ordering, and the checker judges each group's history. The seed fixes the faults, their order
//! and their victims. It cannot fix the timing, so a round that fails leaves its histories and logs on disk.

mod audit;
mod client;
mod cluster;
mod exactly_once;
mod fleet;
mod inflict;
mod journal;
mod load;
mod plan;
mod proxy;
mod push;
mod report;
mod round;
mod slow;
mod watcher;
mod wire;

use std::{
    env, fs,
    path::Path,
    time::{Duration, Instant},
};

use self::{cluster::Cluster, plan::Plan, report::Report};

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Applies each fault once, or, under `scripts/faults`, all of them in every round until the time is up.
#[test]
fn nothing_is_lost_or_reordered_and_every_repeat_has_a_cause() {
    let seed = setting("FAULTS_SEED").unwrap_or(1);
    let length = setting("FAULTS_MINUTES").map(|minutes| Duration::from_secs(minutes * 60));
    println!("seed {seed}");
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("faults-{seed}-{}", std::process::id()));
    let (begun, mut cluster, mut report) = (Instant::now(), Cluster::start(&[]), Report::default());

    let plans: Box<dyn Iterator<Item = Plan>> = match length {
        None => Box::new(Plan::short(seed).into_iter()),
        Some(length) => {
            Box::new(Plan::endless(seed).take_while(move |plan| plan.number < 2 || begun.elapsed() < length))
        }
    };
    for plan in plans {
        let folder = dir.join(format!("round-{}", plan.number));
        fs::create_dir_all(&folder).unwrap();
        let result = round::play(&plan, &mut cluster, &folder);
        match result.failures.is_empty() {
            true => fs::remove_dir_all(&folder).unwrap(),
            false => println!("round {} FAILED; see {}\n{}", plan.number, folder.display(), result.failures.join("\n")),
        }
        let cut_short = result.cut_short;
        report.add(result);
        // It may have left a broker down or a link cut.
        if cut_short {
            break;
        }
    }

    println!("\n{}", report.table(seed, begun.elapsed()));
    let failures = report.failures();
    assert!(failures.is_empty(), "seed {seed} failed; see {}\n{}", dir.display(), failures.join("\n"));
    fs::remove_dir(dir).unwrap();
}
