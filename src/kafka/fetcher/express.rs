//! A second handle, for partitions that are far behind while others are idle.
//!
//! A handle has one fetch in flight to each broker, and leaves out of it every partition whose queue is full. If only
//! idle partitions are left, the broker holds that fetch for `fetch.wait.max.ms`, and the busy partition gets one
//! queueful in each such wait. A shorter wait would load the brokers, and longer queues would cost memory. So the busy
//! partition moves to a handle that has no idle ones, and that is open only while it is needed.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use tokio::sync::Notify;
use tracing::debug;

use super::Source;
use crate::{
    kafka::{Cluster, Error, Event, Handle},
    model::PartitionId,
};

/// Several queuefuls, so that a move saves more waits than it costs.
const FAR_BEHIND_BYTES: usize = 4 << 20;
/// A partition that gives no record for this long goes back, and an unused handle closes.
const LINGER: Duration = Duration::from_secs(2);
/// The handle only adds speed. After any error the first one, which reports troubles, does all the work for this long.
const RETRY: Duration = Duration::from_secs(30);

enum State {
    Closed { until: Instant },
    Opening(JoinHandle<Result<Handle, Error>>),
    Open { handle: Handle, used_at: Instant },
}

pub struct Express {
    cluster: Cluster,
    group: String,
    wake: Arc<Notify>,
    state: State,
    /// Its partitions, each with its last position and since when that has stood.
    riders: BTreeMap<PartitionId, (i64, Instant)>,
    /// Those that were wanted and had nothing, since the last review.
    starved: BTreeSet<PartitionId>,
}

impl Express {
    pub fn new(cluster: Cluster, group: String, wake: Arc<Notify>) -> Self {
        let state = State::Closed { until: Instant::now() };
        Self { cluster, group, wake, state, riders: BTreeMap::new(), starved: BTreeSet::new() }
    }

    pub fn note_starved(&mut self, id: PartitionId) {
        self.starved.insert(id);
    }

    /// Returns the partitions that are to move, and where to.
    pub fn review(
        &mut self,
        sources: &BTreeMap<PartitionId, Source>,
        first: &Handle,
        now: Instant,
    ) -> Vec<(PartitionId, Handle)> {
        self.riders.retain(|id, _| sources.contains_key(id));
        let held_up = self.held_up(sources);
        self.advance(!held_up.is_empty(), now);
        let State::Open { handle, .. } = &self.state else {
            return mem::take(&mut self.riders).into_keys().map(|id| (id, first.clone())).collect();
        };
        let mut moves: Vec<_> = held_up.iter().map(|&id| (id, handle.clone())).collect();
        let is_busy = |id: &PartitionId| sources[id].backlog_bytes().is_some_and(|bytes| bytes >= FAR_BEHIND_BYTES);
        let any_busy = !held_up.is_empty() || self.riders.keys().any(is_busy);
        let leaving = self.riders.extract_if(.., |id, (offset, since)| {
            let source = &sources[id];
            if mem::replace(offset, source.position.offset) != source.position.offset {
                *since = now;
            }
            now >= *since + LINGER || any_busy && source.backlog_bytes() == Some(0)
        });
        moves.extend(leaving.map(|(id, _)| (id, first.clone())));
        self.riders.extend(held_up.into_iter().map(|id| (id, (sources[&id].position.offset, now))));
        moves
    }

    /// The partitions of the first handle that wait for records which the broker has, if an idle one may be the cause.
    fn held_up(&mut self, sources: &BTreeMap<PartitionId, Source>) -> Vec<PartitionId> {
        let starved = mem::take(&mut self.starved);
        let backlog = |id: &PartitionId| sources.get(id).filter(|_| !self.riders.contains_key(id))?.backlog_bytes();
        let behind: Vec<_> = starved.into_iter().filter(|id| backlog(id) >= Some(FAR_BEHIND_BYTES)).collect();
        if !behind.is_empty() && sources.keys().any(|id| backlog(id) == Some(0)) { behind } else { Vec::new() }
    }

    fn advance(&mut self, wanted: bool, now: Instant) {
        let failed = |error: Error| {
            debug!(%error, "the second fetching handle failed; the first takes its partitions");
            State::Closed { until: now + RETRY }
        };
        self.state = match mem::replace(&mut self.state, State::Closed { until: now }) {
            State::Closed { until } if wanted && now >= until => {
                let (cluster, group, wake) = (self.cluster.clone(), self.group.clone(), self.wake.clone());
                State::Opening(thread::spawn(move || Handle::open(&cluster, cluster.fetcher(&group), wake)))
            }
            State::Opening(opening) if opening.is_finished() => {
                let opened = opening.join().expect("a panic ends the process");
                opened.map_or_else(failed, |handle| State::Open { handle, used_at: now })
            }
            State::Open { handle, used_at } => match handle.poll() {
                Some(Event::Error(error)) => failed(error),
                _ if wanted || !self.riders.is_empty() => State::Open { handle, used_at: now },
                _ if now >= used_at + LINGER => State::Closed { until: now },
                _ => State::Open { handle, used_at },
            },
            unchanged => unchanged,
        };
    }
}
