//! `outrigger tail`.

use super::{
    Failure,
    client::{MAX_MESSAGE_BYTES, Sidecar, print_notices, refused},
    records::{Formats, Schemas},
};
use crate::{proto, proto::tail_request::Position};

/// Print a topic's records as JSON lines, without joining a group or committing
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    sidecar: Sidecar,
    /// The topic
    #[arg(long)]
    topic: String,
    /// A partition; may be repeated [default: all]
    #[arg(long, value_delimiter = ',')]
    partition: Vec<i32>,
    /// Only records with this key, as it was written or as --key-format decodes it
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
    /// Start this many records before the end of each partition [default: 10, or with --key the beginning]
    #[arg(long, value_name = "N", group = "position")]
    last: Option<u32>,
    /// Start at this offset
    #[arg(long, group = "position")]
    offset: Option<i64>,
    /// Start at this time: 2026-01-31T13:45:00Z, a date (UTC), or 15m for that long ago
    #[arg(long, group = "position", value_parser = super::time::parse)]
    time: Option<prost_types::Timestamp>,
    /// Start at the earliest record
    #[arg(long, group = "position")]
    beginning: bool,
    /// Keep waiting for new records
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    formats: Formats,
    #[command(flatten)]
    schemas: Schemas,
    /// Stop after this many records
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_records: Option<u64>,
}

pub async fn run(options: Options) -> Result<(), Failure> {
    let (key_schema, value_schema) = options.schemas.read()?;
    let position = (options.last.map(Position::Last))
        .or(options.offset.map(Position::Offset))
        .or(options.time.map(Position::Time))
        .or(options.beginning.then_some(Position::Beginning(true)));
    let request = proto::TailRequest {
        topic: options.topic,
        partitions: options.partition,
        position,
        key: options.key,
        follow: options.follow,
        max_records: options.max_records.unwrap_or(0),
        max_message_bytes: MAX_MESSAGE_BYTES,
        key_format: options.formats.key_format.into(),
        value_format: options.formats.value_format.into(),
        key_schema,
        value_schema,
        ..Default::default()
    };
    let mut responses = options.sidecar.connect().await?.tail(request).await.map_err(refused)?.into_inner();
    while let Some(response) = responses.message().await.map_err(refused)? {
        print_notices(&response.events);
        for batch in &response.batches {
            if !options.formats.print(batch, &batch.records).await? {
                return Ok(());
            }
        }
    }
    Ok(())
}
