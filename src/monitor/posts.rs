//! Posts to the webhook when a group's verdict changes.
//!
//! It compares each verdict with the last one that the receiver confirmed. So nothing queues up while that is down,
//! and it then hears how things stand. The groups that it has reported as unwell are kept in a file, so that their
//! recovery is posted also if it comes while the monitor is away.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::{info, warn};

use super::{Cluster, shapes};
use crate::{
    backoff::Backoff,
    jobs::blocking,
    lag::{Delay, GroupReport, Status, Watch, now_ms},
    webhook::{Template, Webhook},
};

const BACKOFF: Backoff = Backoff { initial: Duration::from_millis(500), max: Duration::from_secs(30) };

/// The verdicts that the receiver may have as its last, by group. Only those other than OK are kept.
struct Alarms {
    file: Option<PathBuf>,
    open: BTreeMap<String, String>,
}

impl Alarms {
    /// Monitors that watch other groups may share the folder.
    fn file_name(watch: &Watch) -> String {
        let rules = watch.rules();
        let [allow, deny] = [&rules.allow, &rules.deny].map(|list| list.as_ref().map_or("", |it| it.as_str()));
        format!("webhook-{}-{:08x}.json", watch.name, crc32fast::hash(format!("{allow}\n{deny}").as_bytes()))
    }

    async fn load(&mut self) -> io::Result<()> {
        let file = self.file.clone().ok_or_else(|| io::Error::other("there is no home folder"))?;
        match blocking(|| fs::read(file)).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            read => self.open = serde_json::from_slice(&read?)?,
        }
        // To find out now whether it can be written.
        self.save().await
    }

    async fn save(&self) -> io::Result<()> {
        let (Some(file), text) = (self.file.clone(), json!(self.open).to_string()) else { return Ok(()) };
        let write = move || {
            let folder = file.parent().expect("it was joined to a folder");
            fs::create_dir_all(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(text.as_bytes())?;
            draft.as_file().sync_all()?;
            draft.persist(file).map(drop).map_err(|failed| failed.error)
        };
        blocking(write).await
    }

    async fn set(&mut self, group: &str, verdict: Option<Status>) {
        let verdict = verdict.map(|verdict| verdict.as_str().to_owned());
        if self.open.get(group) != verdict.as_ref() {
            self.open.remove(group);
            self.open.extend(verdict.map(|verdict| (group.to_owned(), verdict)));
            if let Err(error) = self.save().await {
                warn!(%error, "cannot write to --state-dir, so a restart may lose a recovery");
            }
        }
    }
}

struct Poster<'a> {
    cluster: &'a Cluster,
    webhook: &'a Webhook,
    /// What the receiver has confirmed since the start, or did not need to hear.
    told: BTreeMap<Arc<str>, Status>,
    alarms: Alarms,
    /// The alarms that were open at the start, until the receiver has heard of their groups again.
    before_start: BTreeMap<String, String>,
    /// There is no record of what the receiver heard of these before the start.
    in_doubt: BTreeSet<Arc<str>>,
}

pub async fn keep_posting(cluster: &Cluster, webhook: Option<Arc<Webhook>>) {
    let Some(webhook) = webhook.as_deref() else { return };
    let file = webhook.state_dir.as_ref().map(|folder| folder.join(Alarms::file_name(&cluster.watch)));
    let mut alarms = Alarms { file, open: BTreeMap::new() };
    let loaded = alarms.load().await.inspect_err(|error| {
        warn!(%error, "cannot keep the webhook's state, so every group's first verdict is posted; give --state-dir");
    });
    while !cluster.watch.is_ready() {
        sleep(cluster.pace()).await;
    }
    let in_doubt = if loaded.is_ok() { BTreeSet::new() } else { cluster.groups().into_iter().collect() };
    let before_start = alarms.open.clone();
    let mut poster = Poster { cluster, webhook, told: BTreeMap::new(), alarms, before_start, in_doubt };
    let mut failures = 0;
    loop {
        sleep(cluster.pace()).await;
        match poster.post_changes().await {
            Ok(()) if std::mem::take(&mut failures) > 0 => info!("the webhook works again"),
            Ok(()) => {}
            Err(cause) => {
                if failures == 0 {
                    warn!(cause, "the webhook failed, and is tried again");
                }
                failures += 1;
                sleep(BACKOFF.after(failures, &mut fastrand::Rng::new())).await;
            }
        }
    }
}

/// `previous` is the verdict that was last posted.
fn document(cluster: &str, group: &str, report: Option<&GroupReport<'_>>, previous: Option<&str>) -> Value {
    let mut document = shapes::group_status(cluster, group, report, false);
    document["previous"] = json!(previous);
    document
}

/// Tries a template on a document with each verdict, so that its mistakes show at the start.
pub fn check_template(template: &Template) -> Result<(), String> {
    let partition = json!({
        "topic": "orders", "partition": 0, "owner": "", "client_id": "", "status": "STALL", "start": null, "end": null,
        "current_lag": 1, "complete": 1.0, "backlog": 1, "blocked": 0, "paused": false, "held_back_by": null,
    });
    let entry = json!({"offset": 0, "timestamp": 0, "observedAt": 0, "lag": 1});
    let mut partition = shapes::with_times(partition, Delay::NONE, false, None);
    (partition["start"], partition["end"]) = (entry.clone(), entry);
    for status in [Status::NotFound, Status::Ok, Status::Warn, Status::Err] {
        let mut sample = document("local", "billing", None, Some("OK"));
        sample["status"] = status.as_str().into();
        if status != Status::NotFound {
            sample["maxlag"] = partition.clone();
            sample["oldest_age_seconds"] = 1.into();
        }
        if status > Status::Ok {
            sample["partitions"] = json!([partition]);
        }
        template.render(&sample).map_err(|problem| format!("for a group that is {}: {problem}", status.as_str()))?;
    }
    Ok(())
}

impl Poster<'_> {
    async fn post_changes(&mut self) -> Result<(), String> {
        let summaries = self.cluster.summaries();
        let mut groups: BTreeSet<_> = summaries.keys().chain(self.told.keys()).cloned().collect();
        groups.retain(|group| self.told.get(group) != summaries.get(group).map(|summary| &summary.status));
        let is_unconfirmed = |group: &&String| self.told.get(&***group).is_none_or(|told| *told == Status::Ok);
        groups.extend(self.alarms.open.keys().filter(is_unconfirmed).map(|group| Arc::from(&**group)));
        let mut groups = Vec::from_iter(groups);
        // So that one which the receiver always refuses does not hold up the others.
        fastrand::shuffle(&mut groups);
        for group in groups {
            self.post_change(group).await?;
        }
        Ok(())
    }

    async fn post_change(&mut self, group: Arc<str>) -> Result<(), String> {
        let (watch, told) = (&self.cluster.watch, self.told.get(&group).copied());
        let previous = told.map(Status::as_str).or(self.before_start.get(&*group).map(String::as_str));
        let (summary, document) = {
            let store = watch.observer.store();
            let report = store.report(&group, now_ms());
            (report.as_ref().map(|report| report.summary), document(&watch.name, &group, report.as_ref(), previous))
        };
        // An OK for want of samples is no recovery, and a group that we cannot see just now has not gone.
        if summary.map_or(!watch.troubles().is_empty(), |summary| summary.undecided) {
            return Ok(());
        }
        let status = summary.map(|summary| summary.status);
        let alarm = status.filter(|status| *status != Status::Ok);
        let is_news = match told {
            // A post that failed may have arrived.
            Some(_) => status != told || alarm.is_some() != self.alarms.open.contains_key(&*group),
            None => alarm.is_some() || self.alarms.open.contains_key(&*group) || self.in_doubt.contains(&group),
        };
        if is_news {
            // An alarm is noted before it is posted, and struck out only after its end has been.
            if alarm.is_some() && !self.alarms.open.contains_key(&*group) {
                self.alarms.set(&group, alarm).await;
            }
            self.webhook.post(&document).await?;
            self.alarms.set(&group, alarm).await;
        }
        self.in_doubt.remove(&group);
        self.before_start.remove(&*group);
        self.told.remove(&group);
        self.told.extend(status.map(|status| (group, status)));
        Ok(())
    }
}
