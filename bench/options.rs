//! The benchmark's command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum, value_parser};

use crate::{
    contestant::{Contestant, Program},
    suites::Suite,
};

/// Measures Outrigger beside its peers on a real broker. A failed check fails the command at its end; a missed target
/// does not.
#[derive(Clone, Parser)]
#[command(bin_name = "cargo bench --")]
pub struct Options {
    /// Default: all.
    suites: Vec<Suite>,
    /// How often each contestant runs each workload. Default: 3, or 1 with --quick.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Few records: shows that everything works, and measures nothing worth quoting.
    #[arg(long)]
    pub quick: bool,
    /// Run only these contestants.
    #[arg(long, value_name = "CONTESTANT", value_delimiter = ',')]
    only: Vec<Program>,
    /// Run only these workloads.
    #[arg(long = "workload", value_name = "NAME", value_delimiter = ',', value_parser = Suite::workload_names())]
    workloads: Vec<String>,
    /// The sidecar to measure.
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_outrigger"), hide_default_value = true)]
    pub sidecar: PathBuf,
    /// In place of the suites, compare the sidecar's drain and key-order rates with those of this other build.
    #[arg(long, value_name = "PATH", conflicts_with_all = ["suites", "only", "write"])]
    pub against: Option<PathBuf>,
    /// One more argument for `outrigger serve`. May be repeated.
    #[arg(long = "sidecar-arg", value_name = "ARG", allow_hyphen_values = true)]
    pub sidecar_args: Vec<String>,
    /// Overrides a setting of the consuming processes; use it with --only. May be repeated.
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
    /// Put the figures into docs/reference/performance.md, and draw its chart. Only for whole suites, at the usual settings.
    #[arg(long, conflicts_with_all = ["quick", "only", "workloads", "settings", "sidecar_args"])]
    pub write: bool,
    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

impl Options {
    pub fn suites(&self) -> &[Suite] {
        if self.against.is_some() {
            &[Suite::Builds]
        } else if self.suites.is_empty() {
            Suite::value_variants()
        } else {
            &self.suites
        }
    }

    pub fn runs(&self) -> u32 {
        self.runs.unwrap_or(if self.quick { 1 } else { 3 })
    }

    /// Cuts a count of records down for `--quick`.
    pub fn scale(&self, records: u64) -> u64 {
        if self.quick { records / 20 } else { records }
    }

    pub fn wants_program(&self, program: Program) -> bool {
        self.only.is_empty() || self.only.contains(&program)
    }

    pub fn wanted(&self, contestants: &[Contestant]) -> Vec<Contestant> {
        contestants.iter().copied().filter(|contestant| self.wants_program(contestant.program)).collect()
    }

    pub fn wants_workload(&self, name: &str) -> bool {
        self.workloads.is_empty() || self.workloads.iter().any(|wanted| wanted == name)
    }
}
