//! Writes outputs and dead letters outside any transaction, and finds out which record is to blame for a refusal.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{Cause, Cluster, Failure, Outgoing, Producer};
use crate::model::{Output, Outputs, Unwritten, UnwrittenKind};

/// The `batch.size` at which each record has a batch to itself.
pub(super) const ALONE: usize = 1;

/// A broker refuses whole batches. A record of at least `batch.size` had its batch to itself, so it is to blame. A smaller
/// one is only a suspect, and must be sent alone. If its batch was too large, later batches are smaller too.
#[derive(Clone)]
pub(super) struct BatchSize(Arc<AtomicUsize>);

impl BatchSize {
    pub fn new(cluster: &Cluster) -> Self {
        let configured = cluster.producer().get("batch.size").and_then(|bytes| bytes.trim().parse().ok());
        Self(Arc::new(AtomicUsize::new(configured.unwrap_or(ALONE))))
    }

    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// The output was sent while batches had up to `batch_bytes`.
    fn judge(&self, output: &Output, Failure { cause, text, .. }: Failure, batch_bytes: usize) -> Unwritten {
        let kind = match cause {
            Cause::TooLarge | Cause::Invalid if output.record.size().max(ALONE) < batch_bytes => {
                if cause == Cause::TooLarge {
                    self.0.fetch_min((batch_bytes / 4).max(ALONE), Relaxed);
                }
                UnwrittenKind::InRefusedBatch
            }
            Cause::TooLarge | Cause::Invalid => UnwrittenKind::Never,
            Cause::NotFound | Cause::Forbidden => UnwrittenKind::Missing,
            Cause::InRefusedBatch => UnwrittenKind::InRefusedBatch,
            Cause::Unconfirmed => UnwrittenKind::Unconfirmed,
        };
        Unwritten { kind, cause: format!("topic {} {text}", output.topic).into() }
    }

    /// Waits for the confirmations of all that was sent. Each list gets the most telling of its failures.
    pub async fn collect(
        &self,
        lists: &[Outputs],
        sent: Vec<impl Future<Output = Result<(i32, i64), Failure>>>,
        batch_bytes: usize,
    ) -> Vec<Result<(), Unwritten>> {
        let (mut sent, mut results) = (sent.into_iter(), Vec::with_capacity(lists.len()));
        for list in lists {
            let mut failures = Vec::new();
            for (output, confirmation) in list.iter().zip(&mut sent) {
                failures.extend(confirmation.await.err().map(|failure| self.judge(output, failure, batch_bytes)));
            }
            results.push(failures.into_iter().min_by_key(|unwritten| unwritten.kind).map_or(Ok(()), Err));
        }
        results
    }
}

pub struct OutputWriter {
    cluster: Cluster,
    producer: Producer,
    for_suspects: Producer,
    wanted: BatchSize,
    batch_bytes: usize,
}

impl OutputWriter {
    pub fn new(cluster: Cluster) -> Self {
        let wanted = BatchSize::new(&cluster);
        let for_suspects = Producer::with_batch_bytes(ALONE);
        Self { cluster, producer: Producer::default(), for_suspects, batch_bytes: wanted.get(), wanted }
    }

    /// As `Producer::send`, with a result for each list. Only the records of one call are sure to keep their order.
    pub async fn send(
        &mut self,
        lists: Vec<Outputs>,
        are_suspects: bool,
    ) -> impl Future<Output = Vec<Result<(), Unwritten>>> + use<> {
        if self.batch_bytes != self.wanted.get() {
            self.batch_bytes = self.wanted.get();
            self.producer = Producer::with_batch_bytes(self.batch_bytes);
        }
        let (producer, batch_bytes) =
            if are_suspects { (&mut self.for_suspects, ALONE) } else { (&mut self.producer, self.batch_bytes) };
        let mut sent = Vec::with_capacity(lists.len());
        for Output { topic, record } in lists.iter().flat_map(|list| list.iter()) {
            sent.push(producer.send(&self.cluster, Outgoing::new(topic, record)).await);
        }
        let size = self.wanted.clone();
        async move { size.collect(&lists, sent, batch_bytes).await }
    }
}
