//! The consumers that are written in Rust. `run` describes what a consumer takes and prints.

mod member;
mod outrigger;
mod rdkafka;
mod stopped;
mod stream;
mod tally;
mod transformer;
mod worker;

use std::thread;

use clap::{Parser, ValueEnum};

pub use self::stream::{Stream, proto};
use self::tally::Tally;
use crate::Result;

/// As the first argument, makes this binary a consumer.
pub const SUBCOMMAND: &str = "consumer";

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Rdkafka,
    Outrigger,
    /// For a rolling restart. `restart::member` describes what it prints.
    Member,
    /// Prints only `first`.
    Stopped,
}

#[derive(Parser)]
pub struct Job {
    kind: Kind,
    /// Of the brokers, or of the sidecar.
    address: String,
    group: String,
    topic: String,
    lanes: usize,
    records: u64,
    #[arg(value_parser = setting)]
    settings: Vec<(String, String)>,
}

impl Job {
    pub fn run(&self) -> Result {
        let mut tally = Tally::new(self.lanes, self.records);
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
        match self.kind {
            Kind::Member => return runtime()?.block_on(member::consume(self)),
            Kind::Stopped => return runtime()?.block_on(stopped::consume(self)),
            Kind::Rdkafka => rdkafka::consume(self, &mut tally)?,
            Kind::Outrigger if self.setting("output").is_some() => {
                runtime()?.block_on(transformer::consume(self, &mut tally))?
            }
            Kind::Outrigger if self.setting("ordering").is_some() => {
                runtime()?.block_on(worker::consume(self, &mut tally))?
            }
            Kind::Outrigger => runtime()?.block_on(outrigger::consume(self, &mut tally))?,
        }
        println!("figures {}", tally.figures());
        loop {
            thread::park();
        }
    }

    /// How many headers each record must have, if they are to be read.
    fn headers(&self) -> Result<Option<usize>> {
        Ok(self.setting("headers").map(str::parse).transpose()?)
    }

    /// The last value given wins.
    fn setting(&self, name: &str) -> Option<&str> {
        self.settings.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

fn setting(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').ok_or("a setting is KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
