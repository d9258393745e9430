//! Burrow's gauges, and ours. They are written a group at a time, since for a large cluster they are tens of megabytes.

use std::{
    convert::Infallible,
    fmt::{Display, Write},
    sync::Arc,
};

use axum::{body::Body, http::header::CONTENT_TYPE, response::IntoResponse};
use futures_util::{StreamExt, stream};

use super::{Cluster, Clusters};
use crate::{
    lag::{PartitionReport, Summary, now_ms},
    log_queue,
};

enum Family {
    OfGroups(fn(&Summary) -> Option<f64>),
    OfPartitions(fn(&PartitionReport<'_>) -> Option<i64>),
    Ends,
    Dropped,
    Up,
}

const FAMILIES: &[(&str, &str, Family)] = &[
    ("burrow_kafka_consumer_lag_total", "The sum of a group's lags", Family::OfGroups(|group| Some(group.lag as f64))),
    (
        "burrow_kafka_consumer_status",
        "A group's verdict: 1 OK, 2 WARN, 3 ERR",
        Family::OfGroups(|group| Some((group.status as u8).into())),
    ),
    (
        "burrow_kafka_consumer_partition_lag",
        "The end offset less the committed one",
        Family::OfPartitions(|p| Some(p.lag)),
    ),
    (
        "burrow_kafka_consumer_current_offset",
        "The committed offset, once the window is full",
        Family::OfPartitions(|p| if p.complete >= 1.0 { p.committed() } else { None }),
    ),
    (
        "burrow_kafka_topic_partition_status",
        "A partition's verdict, once the window is full: 1 OK, 2 WARN, 4 STOP, 5 STALL, 6 REWIND",
        Family::OfPartitions(|p| (p.complete >= 1.0).then_some(p.status as i64)),
    ),
    ("burrow_kafka_topic_partition_offset", "The high watermark", Family::Ends),
    (
        "outrigger_monitor_backlog_records",
        "A group's lag, less what checkpoints count as done",
        Family::OfGroups(|group| Some(group.backlog as f64)),
    ),
    (
        "outrigger_monitor_blocked_records",
        "The part of that which has failed or is parked, or waits behind such a record",
        Family::OfGroups(|group| Some(group.blocked as f64)),
    ),
    (
        "outrigger_monitor_paused_records",
        "The part of the backlog that is paused, and not blocked",
        Family::OfGroups(|group| Some(group.paused as f64)),
    ),
    (
        "outrigger_monitor_ready_records",
        "What a group could work on now, for autoscaling; absent while its figures are old",
        Family::OfGroups(|group| group.old_for.is_none().then_some(group.ready as f64)),
    ),
    (
        "outrigger_monitor_partitions",
        "How many partitions a group's topics have",
        Family::OfGroups(|group| Some(group.partitions as f64)),
    ),
    (
        "outrigger_monitor_oldest_age_seconds",
        "The age of a group's oldest record that is not done",
        Family::OfGroups(|group| Some(group.delay.oldest_age?.as_secs() as f64)),
    ),
    (
        "outrigger_monitor_catch_up_seconds",
        "Until a group will have caught up",
        Family::OfGroups(|group| group.delay.catch_up.seconds()),
    ),
    (
        "outrigger_monitor_figures_old_seconds",
        "0 while a group's figures are current, or else their age",
        Family::OfGroups(|group| Some(group.old_for.map_or(0, |time| time.as_secs().max(1)) as f64)),
    ),
    ("outrigger_monitor_dropped_commits_total", "Commits that were not stored, by reason", Family::Dropped),
    ("outrigger_monitor_up", "1 while the figures of a cluster are current", Family::Up),
];

pub fn response(clusters: &Clusters) -> impl IntoResponse + use<> {
    let clusters: Vec<_> = clusters.values().cloned().collect();
    let parts = FAMILIES.iter().flat_map(move |(name, help, family)| {
        let kind = if matches!(family, Family::Dropped) { "counter" } else { "gauge" };
        let of_cluster = move |cluster: Arc<Cluster>| {
            let subjects = match family {
                Family::OfGroups(_) | Family::OfPartitions(_) => cluster.groups(),
                Family::Ends => cluster.watch.observer.store().topics().cloned().collect(),
                Family::Dropped | Family::Up => vec!["".into()],
            };
            subjects.into_iter().map(move |subject| series(name, family, &cluster, &subject))
        };
        [format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")]
            .into_iter()
            .chain(clusters.clone().into_iter().flat_map(of_cluster))
    });
    let name = "outrigger_log_lines_dropped_total";
    let help = "Log lines dropped because stderr did not take them in time";
    let dropped = log_queue::dropped_lines();
    let parts = parts.chain([format!("# HELP {name} {help}\n# TYPE {name} counter\n{name} {dropped}\n")]);
    // The other answers share this thread, and get their turn after each part.
    let body = stream::iter(parts).then(async |part| {
        tokio::task::yield_now().await;
        Ok::<_, Infallible>(part)
    });
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], Body::from_stream(body))
}

fn label(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}

/// The lines of one family for one group or topic.
fn series(name: &str, family: &Family, Cluster { watch, .. }: &Cluster, subject: &str) -> String {
    let (store, escaped, mut text) = (watch.observer.store(), label(subject), String::new());
    let mut line = |labels: std::fmt::Arguments<'_>, value: &dyn Display| {
        writeln!(text, r#"{name}{{cluster="{}"{labels}}} {value}"#, watch.name)
            .expect("writing to a string cannot fail");
    };
    match family {
        Family::OfGroups(read) => match store.report(subject, now_ms()).and_then(|report| read(&report.summary)) {
            Some(f64::INFINITY) => line(format_args!(r#",consumer_group="{escaped}""#), &"+Inf"),
            Some(value) => line(format_args!(r#",consumer_group="{escaped}""#), &value),
            None => {}
        },
        Family::OfPartitions(read) => {
            for found in store.report(subject, now_ms()).iter().flat_map(|report| &report.partitions) {
                let PartitionReport { topic, partition, .. } = found;
                read(found).inspect(|value| {
                    line(format_args!(r#",consumer_group="{escaped}",partition="{partition}",topic="{topic}""#), value)
                });
            }
        }
        Family::Ends => {
            for (partition, end) in store.ends(subject).into_iter().flatten().enumerate() {
                end.inspect(|end| line(format_args!(r#",partition="{partition}",topic="{escaped}""#), end));
            }
        }
        Family::Dropped => {
            store
                .dropped
                .iter()
                .for_each(|(reason, count)| line(format_args!(r#",reason="{}""#, reason.as_str()), count));
        }
        Family::Up => line(format_args!(""), &u8::from(watch.is_ready() && watch.troubles().is_empty())),
    }
    text
}
