//! `outrigger serve`: bind, serve, and drain by a deadline.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{Failure, Signals};
use crate::{
    address::Address,
    admin::Admin,
    api::Named,
    config::Config,
    counters::Counters,
    grpc,
    grpc::{Listener, Transport},
    http,
    publish::Publisher,
    push::{self, Dialect},
    subscription::{Settings, Subscriptions},
    tail::Tails,
};

/// For the last responses to be written. A client that does not read, or watches our health, is then cut off.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// For records on their way to a broker that is well. A caller that is cut off must publish them again.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(3);

/// The addresses that were bound.
pub struct Bound {
    pub grpc: Vec<Address>,
    pub http: SocketAddr,
}

pub async fn run(config: Config, on_ready: impl FnOnce(&Bound)) -> Result<(), Failure> {
    config.logging.start();
    let mut signals = Signals::new()?;
    // A subscription takes a dozen file descriptors and more for each broker, and a shell's soft limit is 1,024.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let mut listeners = Vec::new();
    for address in &config.listen {
        listeners.push(
            Listener::bind(address, config.transport.socket_mode)
                .await
                .map_err(|error| cannot_bind("--listen", address, error))?,
        );
    }
    let http_listener = bind_http(config.http_listen)?;
    let bound = Bound {
        grpc: listeners.iter().map(Listener::address).collect::<Result<_, _>>()?,
        http: http_listener.local_addr()?,
    };

    config.subscriptions.cluster.keep_logged_in();
    let (counters, access) = (Counters::new(), Arc::new(config.access));
    let has_own_topics = |named: &&Named| named.push.as_ref().is_none_or(|push| push.dialect != Dialect::Dapr);
    let named = access.named.values().filter(has_own_topics).map(|named| named.spec.clone());
    let subscriptions = Arc::new(Subscriptions::new(config.subscriptions, counters.clone(), named));
    let Settings { cluster, memory_budget, .. } = subscriptions.settings();
    let publisher = Arc::new(Publisher::new(cluster.clone(), subscriptions.budget(), *memory_budget, counters.clone()));
    let endpoints = access
        .named
        .values()
        .filter_map(|Named { spec, push }| Some(push::start(spec.clone(), push.clone()?, subscriptions.clone())));
    let admin = Arc::new(Admin::new(subscriptions.clone(), endpoints.collect(), config.lag));
    tokio::spawn(admin.clone().keep_sampling());
    let ports = http::Ports {
        grpc: bound.grpc.clone(),
        grpc_has_tls: config.transport.tls.is_some(),
        http_on_loopback: bound.http.ip().is_loopback(),
    };
    http::spawn(http_listener, http::routes(admin.clone(), counters, ports, access.tokens.clone()))?;
    let transport = Arc::new(config.transport);
    let tails = Tails::new(cluster.clone(), subscriptions.budget(), subscriptions.decoder(), subscriptions.shutdown());
    let stop = CancellationToken::new();
    let mut server =
        tokio::spawn(grpc::serve(listeners, transport.clone(), access, admin, publisher.clone(), tails, stop.clone()));
    announce(&bound, &transport);
    on_ready(&bound);

    tokio::select! {
        () = signals.next() => info!("shutting down; a second signal exits at once"),
        stopped = &mut server => return Err(Failure::Other(format!("the gRPC server has stopped: {stopped:?}"))),
    }
    // The server goes on meanwhile, since the batches that are out are settled through it.
    let drain = async {
        subscriptions.shut_down().await;
        let _ = timeout(PUBLISH_TIMEOUT, publisher.settled()).await;
        stop.cancel();
        let _ = timeout(CLOSE_TIMEOUT, server).await;
    };
    let result = tokio::select! {
        () = drain => Ok(()),
        () = signals.next() => Err(Failure::Other("stopped by a second signal; what was not committed comes again".into())),
    };
    for address in &bound.grpc {
        if let Address::Unix(path) = address {
            let _ = std::fs::remove_file(path);
        }
    }
    result
}

fn cannot_bind(flag: &str, address: &dyn std::fmt::Display, error: io::Error) -> Failure {
    Failure::Other(format!("{flag}: cannot listen on {address}: {error}"))
}

pub fn bind_http(address: SocketAddr) -> Result<TcpListener, Failure> {
    TcpListener::bind(address).map_err(|error| cannot_bind("--http-listen", &address, error))
}

fn announce(bound: &Bound, transport: &Transport) {
    let grpc = bound.grpc.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    info!("outrigger {} listening grpc={grpc} http={}", env!("CARGO_PKG_VERSION"), bound.http);
    for address in bound.grpc.iter().filter(|address| address.is_beyond_loopback()) {
        if !transport.is_guarded {
            warn!(
                "{address} is open beyond this host, and whoever reaches it can read Kafka with this sidecar's rights"
            );
        } else if transport.tls.is_none() {
            warn!("{address} is open beyond this host without TLS, so the token and the records travel in the clear");
        }
    }
}
