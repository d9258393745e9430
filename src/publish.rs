//! Publishes clients' records, within a share of the memory budget.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    kafka::{Cause, Cluster, Failure, Outgoing, Producer},
    metrics::Metrics,
    model::Header,
    subscription::{Budget, Error, Loan, Registry},
};

/// Each that waits may have one stream's flow-control window of its message in memory.
const MAX_CALLS: usize = 1000;
/// librdkafka takes about 600 bytes for each record that is on its way, however small.
const RECORDS_AT_ONCE: usize = 1000;

pub struct NewRecord {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(String, Option<Bytes>)>,
    pub partition: Option<i32>,
    pub timestamp_ms: i64,
}

/// One call's share of the memory.
pub struct Room {
    _permits: [OwnedSemaphorePermit; 2],
    _loan: Loan,
}

pub struct Publisher {
    cluster: Cluster,
    producer: Mutex<Producer>,
    calls: Arc<Semaphore>,
    /// In KiB. Half of the budget, which consuming has the use of while nothing is published.
    room: Arc<Semaphore>,
    total_room: usize,
    budget: Arc<Budget>,
    metrics: Metrics,
}

impl Publisher {
    pub fn new(registry: &Registry, metrics: Metrics) -> Self {
        let total_room = (registry.settings().memory_budget / 2 / 1024).min(u32::MAX as usize);
        Self {
            cluster: registry.settings().cluster.clone(),
            producer: Mutex::default(),
            calls: Arc::new(Semaphore::new(MAX_CALLS)),
            room: Arc::new(Semaphore::new(total_room)),
            total_room,
            budget: registry.budget(),
            metrics,
        }
    }

    /// Waits, in turn, until a request of this many bytes fits. One that is larger than all the room goes alone.
    pub async fn room_for(&self, bytes: usize) -> Result<Room, Error> {
        let call = self.calls.clone().try_acquire_owned();
        let call = call.map_err(|_| {
            Error::Limit(format!("{MAX_CALLS} Publish calls are under way; wait for some, or send more in each"))
        })?;
        // The request, librdkafka's copy and its compressed batches; and the bookkeeping of its records, if they are tiny.
        let kib = (bytes * 3 + (bytes * 64).min(2 << 20)).div_ceil(1024).clamp(1, self.total_room);
        let room = self.room.clone().acquire_many_owned(kib as u32).await.expect("it is never closed");
        Ok(Room { _permits: [call, room], _loan: self.budget.lend(kib * 1024) })
    }

    /// Each record's partition and offset. It goes on to the end, and keeps its room, also if the caller goes away.
    pub async fn publish(
        self: &Arc<Self>,
        topic: Arc<str>,
        records: Vec<NewRecord>,
        room: Arc<Room>,
    ) -> Vec<Result<(i32, i64), Failure>> {
        let this = self.clone();
        let work = async move {
            let (_room, mut results) = (room, Vec::with_capacity(records.len()));
            for some in records.chunks(RECORDS_AT_ONCE) {
                let sent: Vec<_> = some.iter().map(|record| this.send(&topic, record)).collect();
                for written in sent {
                    results.push(written.await);
                }
            }
            // Names of topics that do not exist must not pile up as series.
            let counted =
                results.iter().filter(|result| !matches!(result, Err(Failure { cause: Cause::NotFound, .. })));
            let (confirmed, failed): (Vec<_>, Vec<_>) = counted.partition(|result| result.is_ok());
            this.metrics.count_published(&topic, confirmed.len(), failed.len());
            results
        };
        tokio::spawn(work).await.expect("a panic ends the process")
    }

    fn send(&self, topic: &str, record: &NewRecord) -> impl Future<Output = Result<(i32, i64), Failure>> + use<> {
        let NewRecord { key, value, headers, partition, timestamp_ms } = record;
        let headers =
            headers.iter().map(|(name, value)| Header { name: name.as_bytes(), value: value.as_deref() }).collect();
        let record = Outgoing {
            topic,
            partition: *partition,
            key: key.as_deref(),
            value: value.as_deref(),
            timestamp_ms: *timestamp_ms,
            headers,
        };
        self.producer.lock().expect("a panic ends the process").send(&self.cluster, record)
    }

    /// Waits until the calls that have come are answered.
    pub async fn settled(&self) {
        drop(self.room.acquire_many(self.total_room as u32).await);
    }
}
