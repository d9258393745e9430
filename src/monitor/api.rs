//! The monitor's routes: Burrow's v3 API, its gauges, the probes and the page.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{FromRequestParts, Path, Query, State},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
    routing::{delete, get},
};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::level_filters::LevelFilter;

use super::{Cluster, Clusters, gauges, shapes};
use crate::{http::page, lag::now_ms};

type Shared = Arc<Clusters>;

const NO_CLUSTER: &str = "cluster not found";

pub fn routes(clusters: Clusters) -> Router {
    const CLUSTER: &str = "/v3/kafka/{cluster}";
    Router::new()
        .route("/", get(show_page))
        .route("/metrics", get(async |State(clusters): State<Shared>| gauges::response(&clusters)))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/burrow/admin", get("GOOD"))
        .route("/burrow/admin/ready", get(readiness))
        .route(
            "/v3/admin/loglevel",
            get(async |call: Call| call.answer("log level", "level", json!(LevelFilter::current().to_string()))),
        )
        .route(
            "/v3/kafka",
            get(async |call: Call| call.answer("cluster list", "clusters", call.clusters.keys().cloned().collect())),
        )
        .route("/v3/config/cluster", get(modules))
        .route("/v3/config/cluster/{cluster}", get(cluster))
        .route(CLUSTER, get(cluster))
        .route(&format!("{CLUSTER}/topic"), get(topics))
        .route(&format!("{CLUSTER}/topic/{{topic}}"), get(topic))
        .route(&format!("{CLUSTER}/topic/{{topic}}/consumers"), get(topic_consumers))
        .route(&format!("{CLUSTER}/consumer"), get(consumers))
        .route(&format!("{CLUSTER}/consumer/{{group}}"), get(consumer).delete(forget))
        .route(&format!("{CLUSTER}/consumer/{{group}}/topic/{{topic}}"), delete(forget))
        .route(&format!("{CLUSTER}/consumer/{{group}}/status"), get(async |call: Call| status(&call, false)))
        .route(&format!("{CLUSTER}/consumer/{{group}}/lag"), get(async |call: Call| status(&call, true)))
        .fallback((
            StatusCode::NOT_FOUND,
            Json(json!({"error": true, "message": "invalid request type", "result": {}})),
        ))
        .with_state(Arc::new(clusters))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Names {
    cluster: String,
    group: String,
    topic: String,
}

struct Call {
    clusters: Shared,
    names: Names,
    /// What every answer repeats of its request, with the name of the monitor's host.
    echo: Value,
}

impl FromRequestParts<Shared> for Call {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, clusters: &Shared) -> Result<Self, Response> {
        let names = Path::from_request_parts(parts, clusters).await.map(|Path(names)| names).unwrap_or_default();
        let (url, system) = (percent_decode_str(parts.uri.path()).decode_utf8_lossy(), rustix::system::uname());
        let echo = json!({"url": url, "host": system.nodename().to_string_lossy()});
        Ok(Self { clusters: clusters.clone(), names, echo })
    }
}

type Answer = (StatusCode, Json<Value>);

impl Call {
    fn envelope(&self, error: bool, message: &str) -> Value {
        json!({"error": error, "message": message, "request": self.echo})
    }

    fn answer(&self, what: &str, field: &str, value: Value) -> Answer {
        let mut body = self.envelope(false, &format!("{what} returned"));
        body[field] = value;
        (StatusCode::OK, Json(body))
    }

    fn refuse(&self, message: &str) -> Answer {
        (StatusCode::NOT_FOUND, Json(self.envelope(true, message)))
    }

    /// Until a cluster has been read, nobody can say that it lacks a group.
    fn refuse_if_unread(&self) -> Option<Answer> {
        let is_unread = !self.clusters.get(&self.names.cluster)?.watch.is_ready();
        let body = self.envelope(true, "the monitor has not read this cluster yet");
        is_unread.then_some((StatusCode::SERVICE_UNAVAILABLE, Json(body)))
    }

    /// `missing` is Burrow's message, which differs from route to route.
    fn cluster(&self, missing: &str) -> Result<&Cluster, Answer> {
        self.clusters.get(&self.names.cluster).map(|cluster| &**cluster).ok_or_else(|| self.refuse(missing))
    }
}

fn list<'a>(names: impl Iterator<Item = &'a Arc<str>>) -> Value {
    names.map(|name| &**name).collect()
}

async fn readiness(State(clusters): State<Shared>) -> (StatusCode, &'static str) {
    let ready = clusters.values().all(|cluster| cluster.watch.is_ready());
    if ready { (StatusCode::OK, "READY") } else { (StatusCode::SERVICE_UNAVAILABLE, "STARTING") }
}

async fn modules(call: Call) -> Answer {
    let (status, mut body) = call.answer("module list", "modules", call.clusters.keys().cloned().collect());
    body["coordinator"] = "cluster".into();
    (status, body)
}

async fn cluster(call: Call) -> Result<Answer, Answer> {
    let watch = &call.cluster("cluster module not found")?.watch;
    let module = json!({
        "class-name": "kafka",
        "servers": watch.observer.cluster.brokers.split(',').collect::<Value>(),
        "client-profile": {"name": "", "client-id": watch.observer.cluster.client_id(), "kafka-version": "", "tls": null, "sasl": null},
        "topic-refresh": watch.rules().topic_refresh.as_secs(),
        "offset-refresh": watch.rules().offset_refresh.as_secs(),
    });
    Ok(call.answer("cluster module detail", "module", module))
}

async fn topics(call: Call) -> Result<Answer, Answer> {
    Ok(call.answer("topic list", "topics", list(call.cluster(NO_CLUSTER)?.watch.observer.store().topics())))
}

async fn topic(call: Call) -> Result<Answer, Answer> {
    const MISSING: &str = "cluster or topic not found";
    let ends =
        call.cluster(MISSING)?.watch.observer.store().ends(&call.names.topic).ok_or_else(|| call.refuse(MISSING))?;
    Ok(call.answer("topic offsets", "offsets", ends.into_iter().map(|end| end.unwrap_or(-1)).collect()))
}

async fn topic_consumers(call: Call) -> Result<Answer, Answer> {
    let store = call.cluster(NO_CLUSTER)?.watch.observer.store();
    Ok(call.answer("consumers of topic", "consumers", list(store.consumers_of(&call.names.topic, now_ms()))))
}

async fn consumers(call: Call) -> Result<Answer, Answer> {
    Ok(call.answer("consumer list", "consumers", list(call.cluster(NO_CLUSTER)?.groups().iter())))
}

async fn consumer(call: Call) -> Result<Answer, Answer> {
    const MISSING: &str = "cluster or consumer not found";
    let store = call.cluster(MISSING)?.watch.observer.store();
    let report = store.report(&call.names.group, now_ms());
    let report = report.ok_or_else(|| call.refuse_if_unread().unwrap_or_else(|| call.refuse(MISSING)))?;
    Ok(call.answer("consumer detail", "topics", shapes::windows(&report, store.rules.intervals)))
}

fn status(call: &Call, all: bool) -> Answer {
    let Names { cluster, group, .. } = &call.names;
    let store = call.clusters.get(cluster).map(|cluster| cluster.watch.observer.store());
    let report = store.as_ref().and_then(|store| store.report(group, now_ms()));
    if let Some(refusal) = call.refuse_if_unread().filter(|_| report.is_none()) {
        return refusal;
    }
    let (found, body) =
        call.answer("consumer status", "status", shapes::group_status(cluster, group, report.as_ref(), all));
    (if report.is_some() { found } else { StatusCode::NOT_FOUND }, body)
}

/// It forgets only our history. The group's next commit brings it back.
async fn forget(call: Call) -> Json<Value> {
    if let Some(cluster) = call.clusters.get(&call.names.cluster) {
        let Names { group, topic, .. } = &call.names;
        cluster.watch.observer.store().forget(group, |other, _, _| topic.is_empty() || other == topic);
    }
    Json(call.envelope(false, "consumer group removed"))
}

async fn show_page(State(clusters): State<Shared>, Query(names): Query<Names>) -> impl IntoResponse {
    match clusters.get(&names.cluster) {
        Some(cluster) if !names.group.is_empty() => page::group(&cluster.watch, &names.group),
        _ => page::groups(clusters.values().map(|cluster| (&cluster.watch, cluster.summaries()))),
    }
}
