//! `outrigger monitor`: lag verdicts for every group of some clusters, behind Burrow's HTTP API.

mod api;
mod gauges;
mod posts;
mod shapes;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

pub use api::routes;
pub use posts::check_template;
use tokio::{task::yield_now, time::sleep};

use crate::{
    lag::{Summary, Watch, now_ms},
    webhook::Webhook,
};

/// A round over 100,000 partitions takes some milliseconds.
const JUDGING_INTERVAL: Duration = Duration::from_secs(2);

pub type Summaries = BTreeMap<Arc<str>, Summary>;

pub struct Cluster {
    pub watch: Watch,
    /// Every group as it was last judged, for the page and the webhook.
    summaries: Mutex<Arc<Summaries>>,
}

pub type Clusters = BTreeMap<String, Arc<Cluster>>;

/// Call it on a runtime.
pub fn start(watches: Vec<Watch>, webhook: Option<Arc<Webhook>>) -> Clusters {
    let start = |watch: Watch| {
        watch.observer.cluster.keep_logged_in();
        let cluster = Arc::new(Cluster { watch, summaries: Mutex::default() });
        let (running, webhook) = (cluster.clone(), webhook.clone());
        tokio::spawn(async move {
            tokio::join!(running.watch.run(), running.keep_judging(), posts::keep_posting(&running, webhook))
        });
        (cluster.watch.name.clone(), cluster)
    };
    watches.into_iter().map(start).collect()
}

impl Cluster {
    pub fn summaries(&self) -> Arc<Summaries> {
        self.summaries.lock().expect("a panic ends the process").clone()
    }

    fn groups(&self) -> Vec<Arc<str>> {
        self.watch.observer.store().groups(now_ms()).cloned().collect()
    }

    fn pace(&self) -> Duration {
        JUDGING_INTERVAL.min(self.watch.rules().offset_refresh)
    }

    async fn keep_judging(&self) {
        loop {
            // Half of the history would give verdicts that nobody deserves.
            if self.watch.is_ready() {
                let mut summaries = Summaries::new();
                for group in self.groups() {
                    let summary = self.watch.observer.store().report(&group, now_ms()).map(|report| report.summary);
                    summaries.extend(summary.map(|summary| (group, summary)));
                    // One group at a time, so that neither an answer nor a commit waits for the whole round.
                    yield_now().await;
                }
                *self.summaries.lock().expect("a panic ends the process") = Arc::new(summaries);
            }
            sleep(self.pace()).await;
        }
    }
}
