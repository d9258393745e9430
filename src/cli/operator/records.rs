//! The commands that free records: retry, skip and reject.

use tonic::{Code, Response, Status};

use super::{Client, Sidecars, change::call, conclude, show};
use crate::{
    cli::{Failure, table::say},
    proto,
};

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Record {
    #[command(flatten)]
    sidecars: Sidecars,
    /// The consumer group
    #[arg(long)]
    group: String,
    /// The record's topic, if the group reads several
    #[arg(long)]
    topic: Option<String>,
    /// Its partition
    #[arg(long)]
    partition: i32,
    /// Its offset
    #[arg(long)]
    offset: i64,
    /// Also if a client holds it. That client may go on working on it
    #[arg(long)]
    take_back: bool,
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
#[command(group = clap::ArgGroup::new("which").args(["offset", "key", "all"]).required(true))]
pub struct Records {
    #[command(flatten)]
    sidecars: Sidecars,
    /// The consumer group
    #[arg(long)]
    group: String,
    /// Only this topic. With --partition it is needed if the group reads several
    #[arg(long)]
    topic: Option<String>,
    /// Only this partition
    #[arg(long)]
    partition: Option<i32>,
    /// The record at this offset of that partition
    #[arg(long, requires = "partition")]
    offset: Option<i64>,
    /// The record that blocks this key
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
    /// Every record that blocks a key
    #[arg(long)]
    all: bool,
    /// With --offset: also if a client holds the record. That client may go on working on it
    #[arg(long, conflicts_with_all = ["key", "all"])]
    take_back: bool,
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Reject {
    #[command(flatten)]
    record: Record,
    /// Why, for the dead letter [default: rejected by an operator]
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// For a record that waits for its schema: also all others that lack the same one
    #[arg(long)]
    same_schema: bool,
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Skip {
    #[command(flatten)]
    records: Records,
    /// Say what it would do, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Record {
    fn selection(&self) -> (&str, Option<&str>, &[i32]) {
        (&self.group, self.topic.as_deref(), std::slice::from_ref(&self.partition))
    }
}

impl Records {
    /// Calls every sidecar, and prints what each has done.
    async fn free(
        &self,
        (verb, message): (&str, &str),
        rpc: impl AsyncFn(&mut Client, Option<proto::Selector>) -> Result<Response<proto::RetryResponse>, Status>,
    ) -> Result<(), Failure> {
        let selection = (&*self.group, self.topic.as_deref(), self.partition.as_slice());
        let is_elsewhere = |status: &Status| self.key.is_some() && status.code() == Code::NotFound;
        let (answers, failures) = call(&self.sidecars, selection, is_elsewhere, rpc).await?;
        for (address, answer) in answers {
            self.sidecars.print(address, message, &answer, |answer| {
                for found in &answer.records {
                    let record = found.record.as_ref().map(show::record).unwrap_or_default();
                    say(format!("{verb} {}[{}] {record}", found.topic, found.partition()));
                }
                if self.all {
                    say(format!("{verb} {} records in all at {address}", answer.count));
                }
            });
        }
        conclude(failures)
    }
}

pub async fn retry(wanted: Records) -> Result<(), Failure> {
    let Records { offset, take_back, all, ref key, .. } = wanted;
    let rpc = async |client: &mut Client, selector| {
        client.retry(proto::RetryRequest { selector, offset, take_back, key: key.clone(), all }).await
    };
    wanted.free(("Trying again", "RetryResponse"), rpc).await
}

pub async fn skip(Skip { records: wanted, dry_run }: Skip) -> Result<(), Failure> {
    let Records { offset, take_back, all, ref key, .. } = wanted;
    let rpc = async |client: &mut Client, selector| {
        let answer =
            client.skip(proto::SkipRequest { selector, offset, dry_run, take_back, key: key.clone(), all }).await?;
        // The two answers have the same fields.
        Ok(answer.map(|proto::SkipResponse { topic, record, count, records }| proto::RetryResponse {
            topic,
            record,
            count,
            records,
        }))
    };
    wanted.free((if dry_run { "Dry run: would skip" } else { "Skipped" }, "SkipResponse"), rpc).await
}

pub async fn reject(Reject { record: wanted, reason, same_schema }: Reject) -> Result<(), Failure> {
    let (offset, take_back, reason) = (Some(wanted.offset), wanted.take_back, reason.unwrap_or_default());
    let rpc = async |client: &mut Client, selector| {
        client.reject(proto::RejectRequest { selector, offset, take_back, reason: reason.clone(), same_schema }).await
    };
    let (answers, failures) = call(&wanted.sidecars, wanted.selection(), |_| false, rpc).await?;
    for (address, answer) in answers {
        wanted.sidecars.print(address, "RejectResponse", &answer, |answer| {
            let record = answer.record.as_ref().map(show::record).unwrap_or_default();
            say(format!("Rejected {}[{}] {record}", answer.topic, wanted.partition));
        });
    }
    conclude(failures)
}
