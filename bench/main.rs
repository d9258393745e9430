//! Measures Outrigger beside its peers on a real broker, and prints the figures as Markdown.
//!
//! A suite (`suites`) loads a `topic`, has each `contestant` read it in a `run`, and fills a `report`. Every
//! contestant is a process of its own, so that its CPU and memory can be told apart; for those in `consumers`, this
//! binary starts itself again. The suite `rolling` has a `restart` in place of a `run`.

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../tests/support/apicurio.rs"]
mod apicurio;
mod consumers;
mod contestant;
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../tests/support/kafka.rs"]
mod kafka;
mod keys;
mod options;
mod order;
mod payload;
mod process;
mod report;
mod restart;
mod run;
mod sidecar;
mod stage;
mod stats;
mod suites;
mod tools;
mod topic;
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../tests/support/zookeeper.rs"]
mod zookeeper;

use std::{env, error::Error, process::ExitCode};

use clap::Parser;

use crate::{options::Options, stage::Stage};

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
    report::introduce(&options);
    for suites in options.suites().chunk_by(|one, next| one.broker_properties() == next.broker_properties()) {
        let stage = Stage::start(options.clone(), suites[0].broker_properties())?;
        suites.iter().try_for_each(|suite| suite.run(&stage))?;
    }
    Ok(())
}
