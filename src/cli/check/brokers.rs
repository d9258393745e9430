//! Goes to the brokers step by step, and says what to change at the first step that fails.

use std::collections::BTreeSet;

use futures_util::{StreamExt, future::join_all, stream};

use crate::{
    kafka::{Client, Cluster, Connection, Error, ErrorCode, Server, Step},
    model::PartitionCounts,
};

/// Brokers that take IAM's logins limit how fast connections may come.
const CONNECTIONS_AT_ONCE: usize = 4;

pub struct Steps {
    /// Each step that was passed, and what it found.
    pub passed: Vec<(&'static str, String)>,
    /// The error names the step that failed, and what to change.
    pub topics: Result<PartitionCounts, String>,
}

async fn open(cluster: &Cluster, client: &Client, server: &Server) -> Result<(), (Step, Error)> {
    let attempt = || Connection::open_by_steps(cluster, client.settings(), server.clone());
    match attempt().await {
        // A first TLS handshake with a busy broker can outlast one try.
        Err((step, error)) if step > Step::Connection && error.code == ErrorCode::OperationTimedOut => attempt().await,
        result => result,
    }
    .map(drop)
}

pub async fn check(cluster: &Cluster, client: &Client) -> Steps {
    let servers: Vec<_> = cluster.brokers.split(',').map(Server::parse).collect();
    let results = join_all(servers.iter().map(|server| open(cluster, client, server))).await;
    // One address that works is enough to start from. If none does, the one that got furthest tells most.
    let best = results
        .into_iter()
        .zip(&servers)
        .max_by_key(|(result, _)| (result.is_ok(), result.as_ref().err().map(|it| it.0)));
    let (result, server) = best.expect("there is a broker");
    let settings = client.settings();
    let login = settings.mechanism.as_ref().map_or("none is used".into(), |it| format!("{it} is accepted"));
    let steps = [
        (Step::Name, format!("{} has an address", server.host)),
        (Step::Connection, format!("{server} takes connections")),
        (Step::Tls, if settings.uses_tls { "the handshake succeeds" } else { "none is used" }.into()),
        (Step::Protocol, "it is a Kafka broker".into()),
        (Step::Login, login),
    ];
    let is_passed = |(step, _): &(Step, String)| result.as_ref().err().is_none_or(|(failed, _)| step < failed);
    let mut passed: Vec<_> = steps.into_iter().take_while(is_passed).map(|(step, found)| (name(step), found)).collect();
    let topics = match result {
        Err((step, error)) => {
            Err(format!("at the step \"{}\": {}", name(step), explain(step, &error, settings.uses_tls)))
        }
        Ok(()) => advertised(cluster, client, &mut passed).await,
    };
    Steps { passed, topics }
}

async fn advertised(
    cluster: &Cluster,
    client: &Client,
    passed: &mut Vec<(&'static str, String)>,
) -> Result<PartitionCounts, String> {
    let metadata = client.metadata(Some(&[])).await.map_err(|error| {
        // A listener that wants a login answers the first request, and hangs up at the second.
        let fix = if client.settings().mechanism.is_none() {
            "; if it needs a login, set security.protocol and sasl.mechanism"
        } else {
            ""
        };
        passed.pop();
        format!("at the step \"login\": the broker does not go on ({error}){fix}")
    })?;
    let servers: BTreeSet<_> = metadata.brokers.iter().map(|it| Server::new(&it.host, it.port)).collect();
    let results: Vec<_> =
        stream::iter(&servers).map(|it| open(cluster, client, it)).buffered(CONNECTIONS_AT_ONCE).collect().await;
    let failures: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    if let Some((step, error)) = failures.first() {
        return Err(format!(
            "at the step \"advertised addresses\": the cluster sends clients to {} addresses, and {} of those fail, the first \
             at its {} ({}); let this pod reach them, or correct the brokers' advertised.listeners",
            servers.len(),
            failures.len(),
            name(*step),
            error.with_advice()
        ));
    }
    passed.push(("advertised addresses", format!("all {} can be used", servers.len())));
    client.partition_counts().await.map_err(|error| error.with_advice())
}

fn name(step: Step) -> &'static str {
    ["name", "connection", "TLS", "protocol", "login"][step as usize]
}

fn explain(step: Step, error: &Error, uses_tls: bool) -> String {
    let fix = match step {
        _ if error.with_advice() != error.text => return error.with_advice(),
        Step::Name => "check its spelling, and that this pod's DNS knows it, as it may not for a private endpoint",
        Step::Connection if error.code == ErrorCode::OperationTimedOut => {
            "check the firewalls, security groups and network policies on the way"
        }
        Step::Connection => "check the port, and that the broker runs",
        Step::Tls => "if this port has no TLS, use another, or set security.protocol to plaintext or sasl_plaintext",
        Step::Protocol if uses_tls => "check that this is a Kafka listener, and whether it wants a client certificate",
        Step::Protocol => "if this port has TLS, set security.protocol to ssl or sasl_ssl",
        Step::Login => "check sasl.mechanism, and that the source of the token can be reached",
    };
    format!("{error}; {fix}")
}
