//! A subscription at one moment, for status, metrics and the page.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use super::Spec;
use crate::{
    delivery::{GateReport, PartitionReport, RecordReport},
    model::{Notice, TopicPartition},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitionState {
    Starting,
    Flowing,
    Paused,
    Suspended,
    Draining,
    Stopped,
    Stalled,
    Blocked,
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub spec: Spec,
    pub paused: bool,
    /// It is leaving its group, and no client wants it to come back.
    pub is_leaving: bool,
    pub gate: GateReport,
    pub clients: Vec<ClientSnapshot>,
    /// A script that pulls counts as a client between its calls too.
    pub no_client_since: Option<SystemTime>,
    pub partitions: Vec<PartitionSnapshot>,
    pub conditions: Vec<Notice>,
    pub recent: Vec<(SystemTime, Notice)>,
}

/// A subscription that has no task: its clients have gone, or it is named and has had none.
#[derive(Clone, Debug)]
pub struct Idle {
    pub spec: Spec,
    pub since: SystemTime,
}

#[derive(Clone, Debug)]
pub struct ClientSnapshot {
    pub name: String,
    pub attached: bool,
    pub held: usize,
}

#[derive(Clone, Debug)]
pub struct PartitionSnapshot {
    pub name: TopicPartition,
    pub state: PartitionState,
    /// None until it has a start.
    pub report: Option<PartitionReport>,
    /// The names of the clients that hold the records in `report`, by offset.
    pub holders: BTreeMap<i64, String>,
    /// Until the topic's retention time may delete its oldest record that is not done.
    pub retention_left: Option<Duration>,
    /// The subscription leaves it out, since it takes a question to the brokers.
    pub end: Option<i64>,
}

impl PartitionSnapshot {
    /// An end that is some seconds old may be below what has been fetched.
    pub fn set_end(&mut self, end: Option<i64>) {
        self.end = end.map(|end| self.report.as_ref().map_or(end, |report| end.max(report.fetched_to)));
    }

    /// The offsets up to the end that are not done.
    pub fn backlog(&self) -> Option<u64> {
        let report = self.report.as_ref()?;
        let unfetched = (self.end? - report.fetched_to - report.done_ahead).max(0);
        Some(unfetched as u64 + (report.held + report.waiting + report.rejected) as u64)
    }

    /// The part of the backlog that is in blocked lanes.
    pub fn blocked(&self) -> Option<u64> {
        let counts = self.report.as_ref()?.counts;
        Some(if counts.blocks_all { self.backlog().unwrap_or(counts.blocked) } else { counts.blocked })
    }
}

/// Since its timestamp.
pub fn age(record: &RecordReport) -> Option<Duration> {
    let written = Duration::from_millis(u64::try_from(record.timestamp_ms).ok()?);
    Some(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(written))
}
