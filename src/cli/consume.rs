//! `outrigger consume`.

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::{
    Failure, Signals,
    client::{MAX_MESSAGE_BYTES, Sidecar, print_notices, refused},
    filters::Filters,
    records::{Formats, Schemas},
};
use crate::{proto, proto::consume_request::Request};

/// Print a group's records as JSON lines, and ack each once it is written
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    sidecar: Sidecar,
    /// The consumer group. Its offsets move; to only look, use `tail`
    #[arg(long, required_unless_present = "subscription")]
    group: Option<String>,
    /// In place of the group, the topics, the formats and the filters: a subscription in the sidecar's configuration
    #[arg(long, value_name = "NAME", conflicts_with_all = ["group", "topic", "start", "key_format", "value_format", "key_schema", "value_schema", "key_message", "value_message", "key", "key_prefix", "header", "exactly_once"])]
    subscription: Option<String>,
    /// A topic; may be repeated
    #[arg(long, required_unless_present = "subscription", value_delimiter = ',')]
    topic: Vec<String>,
    /// Where a partition with no committed offset starts
    #[arg(long, value_enum, default_value = "earliest", ignore_case = true)]
    start: Start,
    #[command(flatten)]
    formats: Formats,
    #[command(flatten)]
    schemas: Schemas,
    #[command(flatten)]
    filters: Filters,
    /// Commit in transactions, as the group's other clients do if they write outputs exactly once
    #[arg(long)]
    exactly_once: bool,
    /// Stop after this many records
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_records: Option<u64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Start {
    Earliest,
    Latest,
}

pub async fn run(options: Options) -> Result<(), Failure> {
    let (key_schema, value_schema) = options.schemas.read()?;
    let mut client = options.sidecar.connect().await?;
    let start = match options.start {
        Start::Earliest => proto::Start::Earliest,
        Start::Latest => proto::Start::Latest,
    };
    let subscription = proto::Subscription {
        group: options.group.unwrap_or_default(),
        topics: options.topic,
        start: start.into(),
        key_format: options.formats.key_format.into(),
        value_format: options.formats.value_format.into(),
        key_schema,
        value_schema,
        filters: options.filters.into(),
        exactly_once: options.exactly_once,
        ..Default::default()
    };
    let subscription =
        options.subscription.map_or(subscription, |name| proto::Subscription { name, ..Default::default() });
    let mut formats = options.formats;
    let subscribe = proto::Subscribe {
        subscription: Some(subscription),
        window: Some(proto::Window { max_message_bytes: Some(MAX_MESSAGE_BYTES), ..Default::default() }),
        client_name: "outrigger consume".into(),
        ..Default::default()
    };
    let (requests, outgoing) = mpsc::channel(16);
    let wrap = |request| proto::ConsumeRequest { request: Some(request) };
    requests.send(wrap(Request::Subscribe(subscribe))).await?;
    let mut responses = client.consume(ReceiverStream::new(outgoing)).await.map_err(refused)?.into_inner();

    let mut signals = Signals::new()?;
    // Dropping it finishes the stream: what was not printed goes back, and the status says whether the rest is committed.
    let mut requests = Some(requests);
    let mut wanted = options.max_records.map_or(usize::MAX, |max| max as usize);
    loop {
        let response = tokio::select! {
            response = responses.message() => response.map_err(refused)?,
            () = signals.next() => match requests.take() {
                Some(_) => continue,
                None => return Err(Failure::Other("stopped before the commit was confirmed".into())),
            },
        };
        let Some(response) = response else { return Ok(()) };
        print_notices(&response.events);
        formats.adopt(&response.events);
        for batch in response.batches {
            let Some(sender) = &requests else { break };
            let records = &batch.records[..batch.records.len().min(wanted)];
            let printed = tokio::select! {
                printed = formats.print(&batch, records) => printed?,
                () = signals.next() => false,
            };
            if printed {
                wanted -= records.len();
                let offsets = records.iter().filter_map(|record| record.offset).collect();
                let ack = proto::Settlement {
                    batch: batch.id,
                    offsets,
                    outcome: proto::Outcome::Ack.into(),
                    ..Default::default()
                };
                // If the stream has ended, its status says why.
                let _ = sender
                    .send(wrap(Request::Settle(proto::SettleRequest {
                        settlements: vec![ack],
                        wait_for_commit: false,
                    })))
                    .await;
            } else {
                wanted = 0;
            }
            requests.take_if(|_| wanted == 0);
        }
    }
}
