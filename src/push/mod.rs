//! Pushes a named subscription's records to an HTTP endpoint.
//!
//! To a subscription, push is one more client. Lanes, retries, rate limits and the breaker all stay in `delivery`. This
//! file waits for the application and then runs a `pump` for it, again and again.

mod attributes;
mod blame;
mod cloudevents;
mod dapr;
mod endpoint;
mod job;
mod pace;
mod pump;
mod reply;
mod report;
mod verdict;

use std::{
    convert::Infallible,
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

pub use endpoint::{Target, secret_headers};
use futures_util::future::join_all;
pub use report::{Report, Reporter};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, info_span};

use self::{blame::Blame, dapr::Listing, endpoint::Endpoint, job::Worker};
use crate::{
    backoff::Backoff,
    model::printable,
    secret::Secret,
    subscription::{Spec, Subscriptions},
};

/// Between tries to reach an application that is away. They cost nothing, so it is found soon after it has started.
const RECONNECT: Backoff = Backoff { initial: Duration::from_millis(50), max: Duration::from_secs(1) };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    CloudEvents,
    Dapr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batching {
    pub records: u32,
    pub wait: Duration,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub target: Target,
    pub dialect: Dialect,
    pub headers: Option<Secret>,
    pub ca: Option<Secret>,
    /// The most requests at once.
    pub concurrency: u32,
    pub timeout: Duration,
    pub batching: Option<Batching>,
    pub reply_topic: Option<Arc<str>>,
}

impl Settings {
    pub const MAX_BATCH_RECORDS: u32 = 10_000;

    pub fn new(target: Target) -> Self {
        Self {
            target,
            dialect: Dialect::CloudEvents,
            headers: None,
            ca: None,
            concurrency: 64,
            timeout: Duration::from_secs(60),
            batching: None,
            reply_topic: None,
        }
    }
}

/// What one pump reads, and how it speaks to the application.
struct Plan {
    spec: Spec,
    batching: Option<Batching>,
    /// None for CloudEvents.
    dapr: Option<dapr::Routing>,
}

/// Connects, and learns what the application wants if its dialect lets it say.
async fn plans(spec: &Spec, settings: &Settings, endpoint: &Endpoint) -> Result<(Vec<Plan>, Option<Listing>), String> {
    endpoint.reach().await?;
    if settings.dialect == Dialect::CloudEvents {
        return Ok((vec![Plan { spec: spec.clone(), batching: settings.batching, dapr: None }], None));
    }
    let listing = Listing::ask(endpoint).await?;
    Ok((listing.plans(spec, endpoint)?, Some(listing)))
}

/// Tries the endpoint without sending it a record. Returns what it answered, and the subscriptions that would run.
pub async fn check(spec: &Spec, settings: &Settings) -> Result<(String, Vec<Spec>), String> {
    let endpoint = Endpoint::open(settings).await?;
    let specs = plans(spec, settings, &endpoint).await?.0.into_iter().map(|plan| plan.spec).collect();
    let found = match settings.dialect {
        Dialect::CloudEvents => endpoint.ask_options().await?,
        Dialect::Dapr => "lists its subscriptions".into(),
    };
    Ok((format!("{} {found}", settings.target), specs))
}

/// Pushes until the sidecar shuts down.
pub fn start(spec: Spec, settings: Settings, subscriptions: Arc<Subscriptions>) -> Reporter {
    let reporter = Reporter::new(&spec, &settings);
    let span = info_span!("push", subscription = spec.name.as_deref().map(printable));
    let pusher = Pusher { spec, settings, subscriptions, reporter: reporter.clone(), blame: Mutex::new(Blame::new()) };
    tokio::spawn(pusher.run().instrument(span));
    reporter
}

struct Pusher {
    spec: Spec,
    settings: Settings,
    subscriptions: Arc<Subscriptions>,
    reporter: Reporter,
    blame: Mutex<Blame>,
}

impl Pusher {
    async fn run(self) {
        let (mut failures, mut rng) = (0u32, fastrand::Rng::new());
        while !self.subscriptions.is_shutting_down() {
            failures = match self.serve_application().await {
                Ok(()) => 1,
                Err(trouble) => {
                    self.reporter.set_trouble(Some(trouble));
                    failures.saturating_add(1)
                }
            };
            sleep(RECONNECT.after(failures, &mut rng)).await;
        }
    }

    /// The subscriptions are joined only while the application is there, so a pod without one holds no partitions.
    async fn serve_application(&self) -> Result<(), String> {
        let endpoint = Endpoint::open(&self.settings).await?;
        let (plans, listing) = plans(&self.spec, &self.settings, &endpoint).await?;
        if plans.len() > 1 && self.subscriptions.settings().cluster.instance_id.is_some() {
            return Err(
                "the application has several topics, and each needs a member; use --pod-id for --instance-id".into()
            );
        }
        let workers: Vec<_> = plans
            .into_iter()
            .map(|plan| Worker::new(plan, &endpoint, self.settings.reply_topic.as_ref(), &self.reporter, &self.blame))
            .collect();
        // An application that comes back may want other topics, so when one pump finds it gone, all end.
        let gone = CancellationToken::new();
        let pumps = join_all(workers.iter().map(|worker| pump::run(worker, &self.subscriptions, &gone)));
        let follow_listing = async {
            if let Some(listing) = &listing {
                listing.outdated(&endpoint).await;
                info!("the application's subscriptions have changed, so they are started again");
                gone.cancel();
            }
            pending::<Infallible>().await
        };
        tokio::select! {
            results = pumps => results.into_iter().collect(),
            never = follow_listing => match never {},
            never = endpoint.follow_files() => match never {},
        }
    }
}
