//! The operator's commands. Each calls every sidecar that it is given, and says if that was not the whole group.

mod change;
mod cluster;
mod fleet;
mod pace;
mod records;
mod show;
mod sidecars;
mod status;
mod wait;

use self::sidecars::Sidecars;
use super::Failure;

#[derive(clap::Subcommand)]
pub enum Operation {
    /// Show the sidecars' subscriptions, and the records that hold them back
    Status(status::Options),
    /// Show a whole group's lag, and a verdict on it
    Lag {
        #[command(flatten)]
        sidecars: Sidecars,
        /// The consumer group
        #[arg(long)]
        group: String,
    },
    /// List the consumer groups and their members
    Groups {
        #[command(flatten)]
        sidecars: Sidecars,
        /// Only this group, with each of its members
        #[arg(long)]
        group: Option<String>,
    },
    /// List the topics
    Topics(Sidecars),
    /// Wait until a group has committed every record of the partitions that these sidecars have
    Wait(wait::Wait),
    /// Stop delivery, and stay in the group
    Pause(change::Partitions),
    /// End a pause
    Resume(change::Partitions),
    /// Move a group's partitions to another offset, while it runs or is stopped
    Seek(change::Seek),
    /// Deliver parked or waiting records again, now
    Retry(records::Records),
    /// Give up records that block their keys
    Skip(records::Skip),
    /// Send a record to the dead-letter topic
    Reject(records::Reject),
    /// Change the rate limits of a running subscription
    Limit(pace::Limit),
    /// Turn the breaker off for a time, to clear a flood of bad records, or on again
    Breaker(pace::Breaker),
}

pub async fn run(operation: Operation) -> Result<(), Failure> {
    match operation {
        Operation::Status(options) => status::run(options).await,
        Operation::Lag { sidecars, group } => cluster::lag(&sidecars, group).await,
        Operation::Groups { sidecars, group } => cluster::groups(&sidecars, group).await,
        Operation::Topics(sidecars) => cluster::topics(&sidecars).await,
        Operation::Wait(wait) => wait::run(wait).await,
        Operation::Pause(partitions) => change::pause(partitions).await,
        Operation::Resume(partitions) => change::resume(partitions).await,
        Operation::Seek(seek) => change::seek(seek).await,
        Operation::Retry(record) => records::retry(record).await,
        Operation::Skip(skip) => records::skip(skip).await,
        Operation::Reject(reject) => records::reject(reject).await,
        Operation::Limit(limit) => pace::limit(limit).await,
        Operation::Breaker(breaker) => pace::breaker(breaker).await,
    }
}
