//! Probes, metrics and the page. They have a thread of their own, so they can tell when the main one is stuck.
//!
//! Neither probe depends on Kafka: a sidecar's readiness counts toward its pod's, and a broker outage must not take
//! the application out of its Services.

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, TcpListener},
    sync::Arc,
    thread,
    time::Duration,
};

use axum::{
    Router,
    extract::State,
    http::{
        HeaderMap, StatusCode,
        header::{CONTENT_TYPE, HOST},
        uri::Authority,
    },
    response::{IntoResponse, Response},
    routing::get,
};
use http_body_util::BodyExt;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, runtime, time::timeout};
use tokio_stream::wrappers::TcpListenerStream;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{gauges, page};
use crate::{
    address::Address,
    admin::Admin,
    api::Tokens,
    connections,
    connections::{Connection, Limits},
    counters::Counters,
};

/// Probes, scrapers and browsers need a handful.
const MAX_CONNECTIONS: usize = 256;
/// It outlasts the usual scrape intervals, so that a scraper keeps its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// The most that a connection buffers, and so the longest head of a request. It leaves room for a proxy's cookies.
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// How long the main thread may take to answer.
const PATIENCE: Duration = Duration::from_secs(3);
const STUCK: (StatusCode, &str) = (StatusCode::SERVICE_UNAVAILABLE, "the main thread does not answer\n");

#[derive(Clone)]
struct Sidecar {
    admin: Arc<Admin>,
    counters: Counters,
    main: runtime::Handle,
    ports: Ports,
    tokens: Option<Tokens>,
}

/// Where the sidecar listens.
#[derive(Clone)]
pub struct Ports {
    pub grpc: Vec<Address>,
    pub grpc_has_tls: bool,
    pub http_on_loopback: bool,
}

/// Call it on the main runtime.
pub fn routes(admin: Arc<Admin>, counters: Counters, ports: Ports, tokens: Option<Tokens>) -> Router {
    Router::new()
        .route("/", get(show_page))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
        .with_state(Sidecar { admin, counters, main: runtime::Handle::current(), ports, tokens })
}

/// Serves until the process ends.
pub fn spawn(listener: TcpListener, routes: Router) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let sockets = {
        let _entered = runtime.enter();
        TcpListenerStream::new(tokio::net::TcpListener::from_std(listener)?)
    };
    let max_connections = MAX_CONNECTIONS.min(connections::max_descriptors() / 8);
    let limits = Limits { max_connections, idle_timeout: IDLE_TIMEOUT };
    let serve = move |socket, connection| serve_connection(socket, connection, routes.clone());
    thread::Builder::new()
        .name("http".into())
        .spawn(move || runtime.block_on(connections::accept(sockets, limits, CancellationToken::new(), serve)))?;
    Ok(())
}

async fn serve_connection(socket: TcpStream, connection: Connection, routes: Router) {
    // An answer in several parts would else wait for a delayed ack.
    let _ = socket.set_nodelay(true);
    let service = service_fn(|request| {
        let (routes, connection) = (routes.clone(), connection.clone());
        async move {
            let _call = connection.begin_call();
            let Ok(response) = routes.oneshot(request).await;
            // A long answer keeps its connection only for as long as the peer goes on reading it.
            let note_progress = move |frame| {
                connection.note_use();
                frame
            };
            Ok::<_, Infallible>(response.map(|body| body.map_frame(note_progress)))
        }
    });
    let protocol = http1::Builder::new().max_buf_size(MAX_BUFFER_BYTES).serve_connection(TokioIo::new(socket), service);
    connection.serve(protocol, |protocol| protocol.graceful_shutdown()).await;
}

async fn health(State(sidecar): State<Sidecar>) -> (StatusCode, &'static str) {
    match timeout(PATIENCE, sidecar.main.spawn(async {})).await {
        Ok(Ok(())) => (StatusCode::OK, "ok\n"),
        _ => STUCK,
    }
}

async fn readiness(State(sidecar): State<Sidecar>) -> (StatusCode, &'static str) {
    if sidecar.admin.subscriptions.is_shutting_down() {
        return (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n");
    }
    health(State(sidecar)).await
}

async fn scrape(State(Sidecar { admin, counters, .. }): State<Sidecar>) -> impl IntoResponse {
    // The counters alone are better than nothing.
    let status = timeout(PATIENCE, admin.status()).await.ok();
    let mut text = counters.encode();
    gauges::append(&mut text, status.as_ref(), &admin.observer.store());
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

async fn show_page(State(sidecar): State<Sidecar>, headers: HeaderMap) -> Response {
    let mut private = sidecar.ports.http_on_loopback && names_this_host(&headers);
    if !private && let Some(tokens) = &sidecar.tokens {
        private = tokens.check(&headers).await.is_ok();
    }
    let needs = [(sidecar.tokens.is_some(), "--auth-token-file"), (sidecar.ports.grpc_has_tls, "--tls-ca")];
    let needs = needs.into_iter().filter_map(|(is_needed, flag)| is_needed.then_some(flag)).collect();
    let viewer = page::Viewer { private, address: address_for_commands(&sidecar.ports, &headers), needs };
    match timeout(PATIENCE, sidecar.admin.status()).await {
        Ok(status) => page::sidecar(&status, &sidecar.admin.observer.store(), &viewer),
        Err(_) => STUCK.into_response(),
    }
}

fn host(headers: &HeaderMap) -> Option<Authority> {
    Authority::try_from(headers.get(HOST)?.as_bytes()).ok()
}

/// A port that is open on every address is reached by the name that the page was.
fn address_for_commands(ports: &Ports, headers: &HeaderMap) -> String {
    let is_open = |address: &&Address| address.is_beyond_loopback();
    match (ports.grpc.iter().find(is_open).unwrap_or(&ports.grpc[0]), host(headers)) {
        (Address::Tcp(open), Some(name)) if open.ip().is_unspecified() => format!("{}:{}", name.host(), open.port()),
        (Address::Unix(path), _) => Address::Unix(std::path::absolute(path).unwrap_or(path.clone())).to_string(),
        (address, _) => address.to_string(),
    }
}

/// A web site can point its own name at loopback, and have a visitor's browser read the page. So can a proxy beside us.
fn names_this_host(headers: &HeaderMap) -> bool {
    host(headers).is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}
