//! `outrigger monitor`.

use clap::ArgMatches;
use tracing::info;

use super::{Failure, Signals, serve::bind_http};
use crate::{config, http, monitor};

pub async fn run(flags: &ArgMatches) -> Result<(), Failure> {
    let config = config::Monitor::new(flags).map_err(Failure::Settings)?;
    config.logging.start();
    let mut signals = Signals::new()?;
    let listener = bind_http(config.http_listen)?;
    let address = listener.local_addr()?;
    http::spawn(listener, monitor::routes(monitor::start(config.clusters, config.webhook)))?;
    info!("outrigger {} listening http={address}", env!("CARGO_PKG_VERSION"));
    signals.next().await;
    Ok(())
}
