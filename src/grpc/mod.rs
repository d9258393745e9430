//! The gRPC server: wire types in and out, and status codes.

mod admin;
mod arrivals;
mod body;
pub mod codec;
mod counts;
pub mod encode;
mod gather;
mod listener;
mod middleware;
mod producer;
mod service;
mod tls;

#[allow(clippy::all, reason = "generated")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/server/outrigger.v1.rs"));
}

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::stream::select_all;
use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
pub use listener::{Listener, Transport};
pub use tls::ServerTls;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status, service::Routes};
use tonic_health::ServingStatus;

use self::{
    generated::{
        admin_service_server::AdminServiceServer,
        consumer_service_server::{ConsumerServiceServer, SERVICE_NAME},
        producer_service_server::ProducerServiceServer,
    },
    listener::Accepted,
    middleware::Middleware,
    service::Service,
};
use crate::{
    admin::Admin,
    api::{Access, outputs::Settlements},
    connections,
    connections::{Connection, Limits},
    error::Error,
    publish::Publisher,
    tail::Tails,
};

pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Before each message: a flag, and its length.
const PREFIX_BYTES: usize = 5;
const MAX_REQUEST_BYTES: usize = 4 << 20;
/// For health and reflection, whose requests hold only a name. Reflection copies a request several times over.
const MAX_SMALL_REQUEST_BYTES: usize = 16 << 10;
/// Of all listeners together. It lets every stream and every Publish that may be under way have its own connection.
const MAX_CONNECTIONS: usize = 2048;
/// A client's channel connects again by itself for its next call.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// h2 closes a connection once its unread small frames, counted at 256 bytes each, pass half of the connection's
/// window. With these two, flow control stops a burst of one-offset acks long before that.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 128 << 20;
/// Above the limit on clients, so that a client past that is refused, and not left waiting by its own library.
const MAX_STREAMS_PER_CONNECTION: u32 = 2048;
/// Finds a peer that vanished without closing. The timeout outlasts a long pause of a client's runtime.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(300);

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Invalid(_) => Code::InvalidArgument,
            Error::Clash(_) => Code::FailedPrecondition,
            Error::Limit(_) => Code::ResourceExhausted,
            Error::NotCommitted(_) => Code::Aborted,
            Error::NotFound(_) => Code::NotFound,
            Error::Unauthenticated(_) => Code::Unauthenticated,
            Error::Forbidden(_) => Code::PermissionDenied,
            Error::Unreachable(_) | Error::ShuttingDown => Code::Unavailable,
        };
        Self::new(code, error.to_string())
    }
}

fn too_large() -> Error {
    Error::Limit(format!(
        "a request may have at most {MAX_REQUEST_BYTES} bytes, or {MAX_SMALL_REQUEST_BYTES} for health and reflection; \
         split it"
    ))
}

/// Serves until `stop`, and then until the open calls have ended, which a health `Watch` never does.
pub async fn serve(
    listeners: Vec<Listener>,
    transport: Arc<Transport>,
    access: Arc<Access>,
    admin: Arc<Admin>,
    publisher: Arc<Publisher>,
    tails: Tails,
    stop: CancellationToken,
) {
    let subscriptions = admin.subscriptions.clone();
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status(SERVICE_NAME, ServingStatus::Serving).await;
    let shutdown = subscriptions.shutdown();
    tokio::spawn(async move {
        shutdown.cancelled().await;
        for name in ["", SERVICE_NAME] {
            reporter.set_service_status(name, ServingStatus::NotServing).await;
        }
    });
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let reflection_v1 = reflection().build_v1().expect("the build checked the descriptors");
    let reflection_v1alpha = reflection().build_v1alpha().expect("the build checked the descriptors");
    let decoder = subscriptions.decoder();
    let settlements = Settlements { access: access.clone(), decoder: decoder.clone(), publisher: publisher.clone() };
    let consumer = ConsumerServiceServer::new(Service { subscriptions, tails, access: access.clone(), settlements });
    let producer =
        ProducerServiceServer::new(producer::Service { publisher: publisher.clone(), decoder, access: access.clone() });
    let routes = Routes::new(consumer.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(producer.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(AdminServiceServer::new(admin::Service { admin, access: access.clone() }))
        .add_service(health)
        .add_service(reflection_v1.max_decoding_message_size(MAX_SMALL_REQUEST_BYTES))
        .add_service(reflection_v1alpha.max_decoding_message_size(MAX_SMALL_REQUEST_BYTES));

    let max_connections = MAX_CONNECTIONS.min(connections::max_descriptors() / 2);
    let middleware = Arc::new(Middleware::new(routes.prepare(), access, publisher, max_connections / 2));
    let sockets = select_all(listeners.into_iter().map(Listener::incoming));
    let limits = Limits { max_connections, idle_timeout: IDLE_TIMEOUT };
    connections::accept(sockets, limits, stop, |socket, connection| {
        serve_connection(socket, connection, transport.clone(), middleware.clone())
    })
    .await;
}

/// This drives hyper itself, because tonic's server has no way to close one chosen connection.
async fn serve_connection(
    socket: Accepted,
    connection: Connection,
    transport: Arc<Transport>,
    middleware: Arc<Middleware>,
) {
    let Some(socket) = connection.handshake(Box::pin(socket.open(transport))).await.flatten() else { return };
    let service = service_fn(|request| {
        let (middleware, connection) = (middleware.clone(), connection.clone());
        async move { Ok::<_, Infallible>(middleware.answer(request, &connection).await.unwrap_or_else(Status::into_http)) }
    });
    let protocol = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .max_pending_accept_reset_streams(MAX_STREAMS_PER_CONNECTION as usize)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .serve_connection(TokioIo::new(socket), service);
    connection.serve(protocol, |protocol| protocol.graceful_shutdown()).await;
}
