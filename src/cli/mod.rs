//! The command line.

mod check;
mod client;
mod consume;
mod demo;
mod encodings;
mod filters;
mod migrate;
mod monitor;
mod operator;
mod publish;
mod records;
mod redrive;
mod sandbox;
mod serve;
mod table;
mod tail;
mod time;

use std::{io, panic, process, thread, time::Duration};

use clap::{Args, Command, FromArgMatches, Subcommand, arg, value_parser};
use clap_complete::Shell;

use crate::{config, config::Config, kafka, log_queue};

/// How long a server that is ending waits for stderr to take its last lines.
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(2);

/// Why a command failed.
enum Failure {
    /// Exit status 2, as for a wrong flag.
    Settings(Vec<String>),
    Other(String),
}

impl Failure {
    fn problems(self) -> Vec<String> {
        match self {
            Self::Settings(problems) => problems,
            Self::Other(problem) => vec![problem],
        }
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Other(error.to_string())
    }
}

fn command() -> Command {
    let about = |name: &'static str, about: &'static str| Command::new(name).about(about);
    let check = arg!(--check "Check the settings, try the brokers, the topics, the registry and ZooKeeper, and exit");
    let shell = arg!(<SHELL> "The shell").value_parser(value_parser!(Shell)).ignore_case(true);
    let first = Command::new("outrigger")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .args_override_self(true)
        .subcommand(about("serve", "Run the sidecar").args(Config::serve_args()).arg(check))
        .subcommand(
            about("demo", "Run the sidecar on an embedded broker with made-up orders").args(Config::demo_args()),
        )
        .subcommand(
            about("sandbox", "Run the sidecar on an embedded broker for a service's tests, until stdin closes")
                .arg(sandbox::topic_arg())
                .args(Config::sandbox_args()),
        )
        .subcommand(consume::Options::augment_args(Command::new("consume")))
        .subcommand(tail::Options::augment_args(Command::new("tail")))
        .subcommand(publish::Options::augment_args(Command::new("publish")));
    operator::Operation::augment_subcommands(first)
        .subcommand(
            about("monitor", "Judge the lag of all groups, and serve Burrow's API").args(config::Monitor::args()),
        )
        .subcommand(migrate::Options::augment_args(Command::new("migrate-offsets")).args(config::migrate_args()))
        .subcommand(redrive::Options::augment_args(Command::new("redrive")).args(config::redrive_args()))
        .subcommand(about("completions", "Print a script that completes these commands").arg(shell))
}

/// Returns the exit status.
pub fn run() -> u8 {
    let matches = command().get_matches();
    let (name, flags) = matches.subcommand().expect("clap requires a subcommand");
    let is_server = matches!(name, "serve" | "demo" | "sandbox" | "monitor");

    // Only a broken invariant panics. A restart replays safely, while a half-dead sidecar would just stall.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if is_server {
            close_log(|| process::abort());
        }
        report(info);
        process::abort();
    }));

    // One thread serves every call and subscription: between threads, each batch would pay for wake-ups and cold
    // caches. Large batches are unpacked on other threads.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("the runtime starts");
    runtime.spawn(keep_returning_memory());
    let result = runtime.block_on(async {
        match name {
            "serve" if flags.get_flag("check") => {
                check::run(Config::for_serve(flags).map_err(Failure::Settings)?).await
            }
            "serve" => serve::run(Config::for_serve(flags).map_err(Failure::Settings)?, |_| {}).await,
            "demo" => demo::run(flags).await,
            "sandbox" => sandbox::run(flags).await,
            "consume" => consume::run(consume::Options::from_arg_matches(flags)?).await,
            "migrate-offsets" => migrate::run(flags).await,
            "publish" => publish::run(publish::Options::from_arg_matches(flags)?).await,
            "redrive" => redrive::run(flags).await,
            "completions" => complete(*flags.get_one("SHELL").expect("clap requires it")),
            "monitor" => monitor::run(flags).await,
            "tail" => tail::run(tail::Options::from_arg_matches(flags)?).await,
            _ => operator::run(operator::Operation::from_arg_matches(&matches)?).await,
        }
    });
    // Dropping it would wait for lookups that are stuck on a broker.
    std::mem::forget(runtime);
    let (status, problems) = match result {
        Ok(()) => (0, Vec::new()),
        Err(failure @ Failure::Settings(_)) => (2, failure.problems()),
        Err(failure) => (1, failure.problems()),
    };
    if is_server {
        close_log(move || kafka::exit_now(status));
    }
    for problem in problems {
        table::warn(format!("error: {problem}"));
    }
    status
}

/// The allocator returns freed memory to the system only in the course of later work, and little of what ended threads
/// have freed. Left to itself, a sidecar that has stalled, or whose subscriptions have ended, would stay at its peak.
async fn keep_returning_memory() {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        mimalloc::collect(true);
    }
}

/// Writes the log's last lines. If stderr blocks, here or in the caller's last message, `end_process` ends the wait.
fn close_log(end_process: impl FnOnce() + Send + 'static) {
    thread::spawn(|| {
        thread::sleep(LAST_LINES_TIMEOUT);
        end_process();
    });
    log_queue::close();
}

fn complete(shell: Shell) -> Result<(), Failure> {
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "outrigger", &mut script);
    Ok(io::Write::write_all(&mut io::stdout(), &script)?)
}

/// SIGTERM and SIGINT.
struct Signals([tokio::signal::unix::Signal; 2]);

impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_are_consistent() {
        super::command().debug_assert();
    }
}
