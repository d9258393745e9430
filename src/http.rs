//! Probes and metrics. They have a thread of their own, so they can tell when the main one is stuck.
//!
//! Neither probe depends on Kafka: a sidecar's readiness counts toward its pod's, and a broker outage must not take
//! the application out of its Services.

use std::{io, net::TcpListener, sync::Arc, thread, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use tokio::{runtime, time::timeout};
use tracing::error;

use crate::{metrics::Metrics, subscription::Registry};

/// How long the main thread may take to answer.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
struct Sidecar {
    registry: Arc<Registry>,
    metrics: Metrics,
    main: runtime::Handle,
}

/// Serves until the process ends. Call it on the main runtime.
pub fn spawn(listener: TcpListener, registry: Arc<Registry>, metrics: Metrics) -> io::Result<()> {
    let routes = Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
        .with_state(Sidecar { registry, metrics, main: runtime::Handle::current() });
    listener.set_nonblocking(true)?;
    thread::Builder::new().name("http".into()).spawn(move || {
        let serve = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await };
        if let Err(error) =
            runtime::Builder::new_current_thread().enable_all().build().and_then(|own| own.block_on(serve))
        {
            error!(%error, "the HTTP server has stopped");
        }
    })?;
    Ok(())
}

async fn health(State(sidecar): State<Sidecar>) -> (StatusCode, &'static str) {
    match timeout(PATIENCE, sidecar.main.spawn(async {})).await {
        Ok(Ok(())) => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the main thread does not answer\n"),
    }
}

async fn readiness(State(sidecar): State<Sidecar>) -> (StatusCode, &'static str) {
    if sidecar.registry.is_shutting_down() {
        return (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n");
    }
    health(State(sidecar)).await
}

async fn scrape(State(sidecar): State<Sidecar>) -> impl IntoResponse {
    // Old figures are better than none.
    let _ = timeout(PATIENCE, sidecar.registry.publish_metrics()).await;
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], sidecar.metrics.encode())
}
