//! Measures Outrigger beside its peers on a real broker, and prints the figures as Markdown.
//!
//! A suite (`suites`) loads a `topic`, has each `contestant` read it in a `run`, and fills a `report`. Every
//! contestant is a process of its own, so that its CPU and memory can be told apart; for those in `consumers`, this
//! binary starts itself again. The suite `rolling` has a `restart` in place of a `run`. With `--write`, each
//! report also goes onto the `page` of the docs.

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../tests/support/apicurio.rs"]
mod apicurio;
mod chart;
mod consumers;
mod contestant;
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../tests/support/kafka.rs"]
mod kafka;
mod keys;
mod options;
mod order;
mod page;
mod payload;
mod process;
mod report;
mod restart;
mod run;
mod sidecar;
mod source;
mod stage;
mod stats;
mod steal;
mod suites;
mod tools;
mod topic;
mod wire;
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../tests/support/zookeeper.rs"]
mod zookeeper;

use std::{env, error::Error, process::ExitCode, time::Instant};

use clap::Parser;

use crate::{options::Options, report::Report, stage::Stage, steal::Steal, suites::Suite};

// With the system's allocator, rust-rdkafka runs at a third of its rate on small records.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> ExitCode {
    let result = if env::args().nth(1).as_deref() == Some(consumers::SUBCOMMAND) {
        consumers::Job::parse_from(env::args().skip(1)).run()
    } else {
        benchmark(Options::parse())
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn benchmark(options: Options) -> Result {
    if options.write {
        page::check(&options)?;
    }
    // A mimalloc that is built without huge pages has turned them off for this process, and every peer and the broker
    // would inherit that.
    rustix::thread::disable_transparent_huge_pages(false)?;
    report::introduce(&options);
    let mut failures = Vec::new();
    for suites in options.suites().chunk_by(|one, next| one.broker_properties() == next.broker_properties()) {
        let stage = Stage::start(options.clone(), suites[0].broker_properties())?;
        for suite in suites {
            failures.extend(run_suite(*suite, &stage)?);
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(format!("these failed: {}", failures.join("; ")).into()) }
}

/// Returns the names of what failed. Writes as soon as the suite ends, so that nothing later can lose its figures.
fn run_suite(suite: Suite, stage: &Stage) -> Result<Vec<String>> {
    let (mut report, began, steal) = (Report::default(), Instant::now(), Steal::start());
    println!("\n## {}", suite.name());
    stage.attempt(&suite.name(), || suite.run(stage, &mut report));
    let (failures, has_figures) = (stage.take_failures(), !report.tables.is_empty());
    failures.iter().for_each(|name| report.failure(name));
    report.stolen_percent = steal.percent();
    report.finish(&suite.name());
    eprintln!("{} took {:.0} s", suite.name(), began.elapsed().as_secs_f64());
    if stage.options.write && has_figures {
        page::write(suite, &report, &stage.options)?;
    }
    Ok(failures)
}
