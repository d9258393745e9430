//! Publishes clients' records, within a share of the memory budget.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::{Mutex, OnceCell, OwnedSemaphorePermit, Semaphore};

use crate::{
    budget::{Budget, Loan},
    counters::Counters,
    error::Error,
    kafka::{Cause, Cluster, Failure, Outgoing, Producer},
    model::NewRecord,
};

const MAX_CALLS: usize = 1000;
/// What the calls that wait have sent already. It is well below a connection's flow-control window, which they would
/// otherwise use up, and stop the calls that have room and the acks.
const MAX_WAITING_BYTES: usize = 32 << 20;
/// librdkafka takes about 600 bytes for each record that is on its way, however small.
const RECORDS_AT_ONCE: usize = 1000;
/// Beyond 5 MiB, the embedded broker drops a partition's oldest records without a word.
const EMBEDDED_TOPIC_BYTES: usize = 4 << 20;
/// At most what a record takes in the log beside its contents, if it has a batch of its own.
const FRAMING_BYTES: usize = 100;

/// One call's share of the memory.
pub struct Room {
    _permits: [OwnedSemaphorePermit; 2],
    _loan: Loan,
}

pub struct Publisher {
    cluster: Cluster,
    producer: Mutex<Producer>,
    cluster_id: OnceCell<Arc<str>>,
    calls: Arc<Semaphore>,
    waiting: Semaphore,
    /// In KiB. Half of the budget, which consuming has the use of while nothing is published.
    room: Arc<Semaphore>,
    total_room: usize,
    budget: Arc<Budget>,
    counters: Counters,
    /// How much each topic of an embedded broker has been given.
    embedded_bytes: Mutex<BTreeMap<Arc<str>, usize>>,
}

impl Publisher {
    pub fn new(cluster: Cluster, budget: Arc<Budget>, memory_budget: usize, counters: Counters) -> Self {
        let total_room = (memory_budget / 2 / 1024).min(u32::MAX as usize);
        Self {
            cluster,
            producer: Mutex::default(),
            cluster_id: OnceCell::new(),
            calls: Arc::new(Semaphore::new(MAX_CALLS)),
            waiting: Semaphore::new(MAX_WAITING_BYTES),
            room: Arc::new(Semaphore::new(total_room)),
            total_room,
            budget,
            counters,
            embedded_bytes: Mutex::default(),
        }
    }

    /// Refuses records that would push older ones out of an embedded broker, since a test could then pass without them.
    pub async fn check_log_has_room(&self, topic: &Arc<str>, records: &[NewRecord]) -> Result<(), Error> {
        if !self.cluster.embedded {
            return Ok(());
        }
        let size = |record: &NewRecord| FRAMING_BYTES + record.size() + 8 * record.headers.len();
        let mut given = self.embedded_bytes.lock().await;
        let total = given.get(topic).unwrap_or(&0) + records.iter().map(size).sum::<usize>();
        if total > EMBEDDED_TOPIC_BYTES {
            return Err(Error::Clash(format!(
                "the embedded broker takes {} MiB for a topic, and {topic} is full; test with fewer records, or on Kafka",
                EMBEDDED_TOPIC_BYTES >> 20
            )));
        }
        given.insert(topic.clone(), total);
        Ok(())
    }

    /// A registry knows a topic by this and its name.
    pub async fn cluster_id(&self) -> Result<Arc<str>, Error> {
        let ask = async || {
            let asking = self.producer.lock().await.cluster_id(&self.cluster).await;
            asking
                .await
                .map(Into::into)
                .ok_or_else(|| Error::Unreachable("no broker answers; nothing was written".into()))
        };
        self.cluster_id.get_or_try_init(ask).await.cloned()
    }

    /// Waits, in turn, until a request of this many bytes fits. One that is larger than all the room goes alone.
    /// Meanwhile `sent` of them may arrive.
    pub async fn room_for(&self, bytes: usize, sent: usize) -> Result<Room, Error> {
        let call = self.calls.clone().try_acquire_owned();
        let call = call.map_err(|_| {
            Error::Limit(format!("{MAX_CALLS} Publish calls are under way; wait for some, or send more in each"))
        })?;
        let _waiting = self.waiting.try_acquire_many(sent as u32).map_err(|_| {
            Error::Limit("too many large Publish calls are under way; wait for some, and call again".into())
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
                results.extend(this.write(&topic, some).await);
            }
            // Names of topics that do not exist must not pile up as series.
            let counted =
                results.iter().filter(|result| !matches!(result, Err(Failure { cause: Cause::NotFound, .. })));
            let (confirmed, failed): (Vec<_>, Vec<_>) = counted.partition(|result| result.is_ok());
            this.counters.count_published(&topic, confirmed.len(), failed.len());
            results
        };
        tokio::spawn(work).await.expect("a panic ends the process")
    }

    /// A broker refuses a whole batch for one record, so the refused are sent again one by one. That is not done where
    /// a later record of the partition may be written, since they would land behind it.
    async fn write(&self, topic: &str, records: &[NewRecord]) -> Vec<Result<(i32, i64), Failure>> {
        let mut results = self.send(topic, records).await;
        let (mut last_written, mut refused) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (index, result) in results.iter().enumerate() {
            match result {
                Err(Failure { cause: Cause::TooLarge | Cause::Invalid | Cause::InRefusedBatch, partition, .. }) => {
                    refused.entry(*partition).or_default().push(index);
                }
                Ok((partition, _)) => {
                    last_written.insert(Some(*partition), index);
                }
                Err(failure) => {
                    last_written.insert(failure.partition, index);
                }
            }
        }
        for (partition, indexes) in refused {
            let (is_shared, mut is_answering) = (indexes.len() > 1, true);
            for index in indexes {
                if is_answering && last_written.get(&partition).is_none_or(|&last| last < index) {
                    results[index] = self.send(topic, &records[index..=index]).await.remove(0);
                    is_answering = !matches!(results[index], Err(Failure { cause: Cause::Unconfirmed, .. }));
                } else if is_shared && let Err(failure) = &mut results[index] {
                    failure.cause = Cause::InRefusedBatch;
                    failure.text += " (said of this record or of another in its batch; send it again alone)";
                }
            }
        }
        results
    }

    async fn send(&self, topic: &str, records: &[NewRecord]) -> Vec<Result<(i32, i64), Failure>> {
        let mut sent = Vec::with_capacity(records.len());
        let mut producer = self.producer.lock().await;
        // Other calls have no order with this one, and its own earlier records are confirmed.
        producer.take_up_certificates(&self.cluster);
        for record in records {
            sent.push(producer.send(&self.cluster, Outgoing::new(topic, record)).await);
        }
        drop(producer);
        let mut results = Vec::with_capacity(sent.len());
        for written in sent {
            results.push(written.await);
        }
        results
    }

    /// Waits until the calls that have come are answered.
    pub async fn settled(&self) {
        drop(self.room.acquire_many(self.total_room as u32).await);
    }
}
