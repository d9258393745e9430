//! What the commands that call a sidecar share: the connection, and its errors and notices.

use std::time::Duration;

use tonic::{
    Status,
    transport::{Channel, Endpoint},
};

use super::{Failure, table::warn};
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

/// A connection to a sidecar.
pub type Door = Channel;

impl Sidecar {
    pub async fn connect(&self) -> Result<ConsumerServiceClient<Door>, Failure> {
        Ok(ConsumerServiceClient::new(connect(&self.address).await?)
            .max_decoding_message_size(MAX_MESSAGE_BYTES as usize))
    }
}

pub async fn connect(address: &str) -> Result<Door, Failure> {
    let has_scheme = address.starts_with("unix:") || address.starts_with("http://");
    let endpoint =
        Endpoint::new(if has_scheme { address.into() } else { format!("http://{address}") }).map_err(|_| {
            Failure::Settings(vec![format!("--address: {address:?} will not do; give host:port or unix:PATH")])
        })?;
    endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await.map_err(|error| {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        Failure::Other(format!("no sidecar answers at {address}: {cause}; start `outrigger serve` or `outrigger demo`"))
    })
}

pub fn refused(status: Status) -> Failure {
    Failure::Other(format!("{} ({:?})", status.message(), status.code()))
}

pub fn print_notices(events: &[proto::Event]) {
    for event in events {
        if let Some(Event::Notice(notice)) = &event.event {
            warn(format!("{}: {}", notice.code, notice.message));
        }
    }
}
