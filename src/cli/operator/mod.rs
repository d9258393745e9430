//! The operator's commands. Each calls every sidecar that it is given.

mod change;
mod pace;
mod records;
mod show;
mod wait;

use std::time::Duration;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde_json::Value;
use tonic::Status;

use super::{
    Failure,
    client::{Connection, Credentials, MAX_MESSAGE_BYTES, refused},
    table::{say, warn},
};
use crate::{config::DEFAULT_LISTEN, grpc::DESCRIPTORS, proto, proto::admin_service_client::AdminServiceClient};

type Client = AdminServiceClient<Connection>;

#[derive(clap::Subcommand)]
pub enum Operation {
    /// Show a sidecar's subscriptions, and the records that hold them back
    Status {
        #[command(flatten)]
        sidecars: Sidecars,
        /// Only this group
        #[arg(long)]
        group: Option<String>,
        /// Only this topic
        #[arg(long)]
        topic: Option<String>,
        /// Only this partition
        #[arg(long)]
        partition: Option<i32>,
    },
    /// Show a whole group's lag, and a verdict on it
    Lag {
        #[command(flatten)]
        sidecars: Sidecars,
        /// The consumer group
        #[arg(long)]
        group: String,
    },
    /// Wait until a group has committed every record of the partitions that these sidecars have
    Wait(wait::Wait),
    /// Stop delivery, and stay in the group
    Pause(change::Partitions),
    /// End a pause
    Resume(change::Partitions),
    /// Move running partitions to another offset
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

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Sidecars {
    /// A sidecar: host:port or unix:PATH; may be repeated
    #[arg(long, env = "OUTRIGGER_ADDRESS", default_value = DEFAULT_LISTEN, value_delimiter = ',')]
    address: Vec<String>,
    /// Print each answer as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    credentials: Credentials,
}

impl Sidecars {
    fn addresses(&self) -> Vec<&str> {
        let mut addresses = Vec::new();
        for address in self.address.iter().map(|address| address.trim()) {
            addresses.extend((!addresses.contains(&address)).then_some(address));
        }
        addresses
    }

    async fn connect(&self, address: &str) -> Result<Client, Failure> {
        Ok(Client::new(self.credentials.connect(address).await?).max_decoding_message_size(MAX_MESSAGE_BYTES as usize))
    }

    /// With the address, if there are several.
    fn refusal(&self, address: &str, status: Status) -> Failure {
        match refused(status) {
            Failure::Other(problem) if self.address.len() > 1 => Failure::Other(format!("{address}: {problem}")),
            failure => failure,
        }
    }

    /// As JSON, or by `for_people`. `kind` is the message's name.
    fn print<M: Message>(&self, address: &str, kind: &str, answer: &M, for_people: impl FnOnce(&M)) {
        if !self.json {
            return for_people(answer);
        }
        let pool = DescriptorPool::decode(DESCRIPTORS).expect("the build checked the descriptors");
        let mut message =
            DynamicMessage::new(pool.get_message_by_name(&format!("outrigger.v1.{kind}")).expect("it is one of ours"));
        message.transcode_from(answer).expect("it is of that kind");
        let options = SerializeOptions::new()
            .use_proto_field_name(true)
            .skip_default_fields(false)
            .stringify_64_bit_integers(false);
        let mut json = message.serialize_with_options(serde_json::value::Serializer, &options).unwrap_or_default();
        json["address"] = Value::from(address);
        // Beyond what JSON must escape, a terminal minds these.
        let escape = |c: char| if crate::model::is_unprintable(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
        say(json.to_string().chars().map(escape).collect::<String>());
    }
}

/// A sidecar that is frozen takes a connection, and never answers.
async fn patiently<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    const PATIENCE: Duration = Duration::from_secs(30);
    let late = format!("no answer came in {PATIENCE:?}; the sidecar may be frozen, and may still do what was asked");
    tokio::time::timeout(PATIENCE, call).await.unwrap_or_else(|_| Err(Status::deadline_exceeded(late)))
}

/// Reports all but the last, which it returns.
fn conclude(mut failures: Vec<Failure>) -> Result<(), Failure> {
    let last = failures.pop();
    failures.into_iter().flat_map(Failure::problems).for_each(|problem| warn(format!("error: {problem}")));
    last.map_or(Ok(()), Err)
}

pub async fn run(operation: Operation) -> Result<(), Failure> {
    match operation {
        Operation::Status { sidecars, group, topic, partition } => {
            let request =
                proto::StatusRequest { group: group.unwrap_or_default(), topic: topic.unwrap_or_default(), partition };
            let mut failures = Vec::new();
            for address in sidecars.addresses() {
                let ask = async {
                    patiently(sidecars.connect(address).await?.status(request.clone()))
                        .await
                        .map_err(|status| sidecars.refusal(address, status))
                };
                match ask.await {
                    Ok(status) => sidecars
                        .print(address, "StatusResponse", status.get_ref(), |status| show::status(address, status)),
                    Err(failure) => failures.push(failure),
                }
            }
            conclude(failures)
        }
        // Any sidecar knows the whole group, so the first that answers will do.
        Operation::Lag { sidecars, group } => {
            let mut failures = Vec::new();
            for address in sidecars.addresses() {
                let request = proto::LagRequest { group: group.clone() };
                let ask = async {
                    patiently(sidecars.connect(address).await?.lag(request))
                        .await
                        .map_err(|status| sidecars.refusal(address, status))
                };
                match ask.await {
                    Ok(lag) => {
                        sidecars.print(address, "LagResponse", lag.get_ref(), show::lag);
                        return Ok(());
                    }
                    Err(failure) => failures.push(failure),
                }
            }
            conclude(failures)
        }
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
