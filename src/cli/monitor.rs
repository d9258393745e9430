//! `outrigger monitor`.

use std::sync::Arc;

use clap::ArgMatches;
use tracing::info;

use super::{Failure, Signals, serve::bind_http};
use crate::{config, http, monitor};

pub async fn run(flags: &ArgMatches) -> Result<(), Failure> {
    let config = config::Monitor::new(flags).map_err(Failure::Settings)?;
    if let Some(template) = config.webhook.as_ref().and_then(|webhook| webhook.template.as_ref()) {
        monitor::check_template(template)
            .map_err(|problem| Failure::Settings(vec![format!("--webhook-template: {problem}")]))?;
    }
    config.logging.start();
    let mut signals = Signals::new()?;
    let listener = bind_http(config.http_listen)?;
    let address = listener.local_addr()?;
    http::spawn(listener, monitor::routes(monitor::start(config.clusters, config.webhook.map(Arc::new))))?;
    info!("outrigger {} listening http={address}", env!("CARGO_PKG_VERSION"));
    signals.next().await;
    Ok(())
}
