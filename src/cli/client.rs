//! What the commands that call a sidecar share: the connection, and records as JSON lines.

use std::{
    io::{self, Write},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value, json};
use tonic::{
    Status,
    transport::{Channel, Endpoint},
};

use super::Failure;
use crate::{
    config::DEFAULT_LISTEN,
    proto::{self, consumer_service_client::ConsumerServiceClient, event::Event},
};

/// A shell has no reason to refuse a large record.
pub const MAX_MESSAGE_BYTES: u32 = 1 << 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Sidecar {
    /// The sidecar: host:port or unix:PATH
    #[arg(long, env = "OUTRIGGER_ADDRESS", default_value = DEFAULT_LISTEN)]
    address: String,
}

impl Sidecar {
    pub async fn connect(&self) -> Result<ConsumerServiceClient<Channel>, Failure> {
        let address = &self.address;
        let has_scheme = address.starts_with("unix:") || address.starts_with("http://");
        let endpoint =
            Endpoint::new(if has_scheme { address.clone() } else { format!("http://{address}") }).map_err(|_| {
                Failure::Settings(vec![format!("--address: {address:?} will not do; give host:port or unix:PATH")])
            })?;
        let channel = endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await.map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            Failure::Other(format!(
                "no sidecar answers at {address}: {cause}; start `outrigger serve` or `outrigger demo`"
            ))
        })?;
        Ok(ConsumerServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES as usize))
    }
}

pub fn refused(status: Status) -> Failure {
    Failure::Other(format!("{} ({:?})", status.message(), status.code()))
}

pub fn print_notices(events: &[proto::Event]) {
    for event in events {
        if let Some(Event::Notice(notice)) = &event.event {
            let _ = writeln!(io::stderr(), "{}: {}", notice.code, notice.message);
        }
    }
}

/// Returns false if nobody reads our output any more, as after `| head`.
pub async fn print_records(batch: &proto::Batch, records: &[proto::Record]) -> io::Result<bool> {
    let lines: String = records.iter().map(|record| format!("{}\n", line(batch, record))).collect();
    // On another thread, so that a full pipe does not keep signals from being heard.
    let write = move || io::stdout().write_all(lines.as_bytes()).and_then(|()| io::stdout().flush());
    match tokio::task::spawn_blocking(write).await? {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true),
    }
}

fn line(batch: &proto::Batch, record: &proto::Record) -> Value {
    let header = |header: &proto::Header| {
        Map::from_iter([("name".into(), json!(header.name)), field("value", header.value.as_deref())])
    };
    Value::Object(Map::from_iter([
        ("topic".into(), json!(batch.topic)),
        ("partition".into(), json!(batch.partition)),
        ("offset".into(), json!(record.offset)),
        ("timestamp_ms".into(), json!(record.timestamp_ms)),
        field("key", record.key.as_deref()),
        field("value", record.value.as_deref()),
        ("headers".into(), record.headers.iter().map(header).collect()),
    ]))
}

/// Bytes that are not UTF-8 go under another name, so that no reader can mistake one form for the other.
fn field(name: &str, bytes: Option<&[u8]>) -> (String, Value) {
    match bytes.map(str::from_utf8).transpose() {
        Ok(text) => (name.into(), json!(text)),
        Err(_) => (format!("{name}_base64"), json!(bytes.map(|bytes| STANDARD.encode(bytes)))),
    }
}
