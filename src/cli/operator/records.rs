//! The commands that free records: retry, skip and reject.

use tonic::{Response, Status};

use super::{
    Sidecars,
    fleet::{Client, Selection},
    show,
};
use crate::{
    cli::{
        Failure,
        table::{say, warn},
    },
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
    fn selection(&self) -> Selection<'_> {
        Selection {
            group: &self.group,
            topic: self.topic.as_deref(),
            partitions: std::slice::from_ref(&self.partition),
        }
    }
}

impl Records {
    /// Calls every sidecar, and prints what each has done.
    async fn free(
        &self,
        (verb, message): (&str, &str),
        rpc: impl AsyncFn(Client, Option<proto::Selector>) -> Result<Response<proto::RetryResponse>, Status>,
    ) -> Result<(), Failure> {
        let (group, topic) = (&*self.group, self.topic.as_deref());
        let selection = Selection { group, topic, partitions: self.partition.as_slice() };
        let fleet = self.sidecars.connect().await?;
        let mut outcome = fleet.change(selection, rpc).await;
        self.sidecars.print(message, &outcome.answers, || {
            for found in outcome.answers.iter().flat_map(|(_, answer)| &answer.records) {
                let record = found.record.as_ref().map(show::record).unwrap_or_default();
                say(format!("{verb} {}[{}] {record}", found.topic, found.partition()));
            }
            if self.all {
                say(format!("{verb} {} records in all", outcome.answers.iter().map(|(_, it)| it.count).sum::<u64>()));
            }
        });
        if self.key.is_none() || self.partition.is_some() {
            return fleet.conclude(selection, outcome).await;
        }
        // A key is usually in one partition. If it was found, a failure would invite a second call and a second skip.
        let rest = fleet.find_the_rest(&outcome.reached, &[group], topic).await.unwrap_or_else(|doubt| vec![doubt]);
        if outcome.answers.is_empty() {
            outcome.failures.extend(rest);
        } else {
            rest.iter().for_each(|sentence| warn(format!("warning: {sentence}")));
        }
        fleet.end(outcome.failures, true)
    }
}

pub async fn retry(wanted: Records) -> Result<(), Failure> {
    let Records { offset, take_back, all, ref key, .. } = wanted;
    let rpc = async |mut client: Client, selector| {
        client.retry(proto::RetryRequest { selector, offset, take_back, key: key.clone(), all }).await
    };
    wanted.free(("Trying again", "RetryResponse"), rpc).await
}

pub async fn skip(Skip { records: wanted, dry_run }: Skip) -> Result<(), Failure> {
    let Records { offset, take_back, all, ref key, .. } = wanted;
    let rpc = async |mut client: Client, selector| {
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
    let rpc = async |mut client: Client, selector| {
        client.reject(proto::RejectRequest { selector, offset, take_back, reason: reason.clone(), same_schema }).await
    };
    let fleet = wanted.sidecars.connect().await?;
    let outcome = fleet.change(wanted.selection(), rpc).await;
    wanted.sidecars.print("RejectResponse", &outcome.answers, || {
        for (_, answer) in &outcome.answers {
            let record = answer.record.as_ref().map(show::record).unwrap_or_default();
            say(format!("Rejected {}[{}] {record}", answer.topic, wanted.partition));
        }
    });
    fleet.conclude(wanted.selection(), outcome).await
}
