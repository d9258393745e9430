//! Writes outputs and dead letters outside any transaction, and finds out which record is to blame for a refusal.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{Cause, Cluster, Failure, Outgoing, Producer};
use crate::model::{Output, Outputs, Unwritten, UnwrittenKind};

/// The `batch.size` at which each record has a batch to itself.
pub(super) const ALONE: usize = 1;

/// librdkafka has one batch of a partition under way at a time, so small ones would be slow on a distant broker. This is
/// half of what a topic takes by default.
const BATCH_BYTES: usize = 512 << 10;
/// An ack is blamed for a timeout only if the brokers have taken this much of it.
const LARGE_ACK_BYTES: usize = 64 << 10;

/// A broker refuses whole batches. A record of at least `batch.size` had its batch to itself, so it is to blame. A smaller
/// one is only a suspect, and must be sent alone. If its batch was too large, later batches are smaller too, unless a
/// single record turns out to be the cause.
#[derive(Clone)]
pub(super) struct BatchSize {
    bytes: Arc<AtomicUsize>,
    max: usize,
}

impl BatchSize {
    pub fn new(cluster: &Cluster) -> Self {
        let max = cluster.batch_bytes().unwrap_or(BATCH_BYTES);
        Self { bytes: Arc::new(max.into()), max }
    }

    pub fn get(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// The output was sent while batches had up to `batch_bytes`.
    fn judge(&self, output: &Output, Failure { cause, text, .. }: Failure, batch_bytes: usize) -> Unwritten {
        let was_alone = output.record.size().max(ALONE) >= batch_bytes;
        match cause {
            Cause::TooLarge if was_alone => self.bytes.store(self.max, Relaxed),
            Cause::TooLarge => _ = self.bytes.fetch_min((batch_bytes / 4).max(ALONE), Relaxed),
            _ => {}
        }
        let kind = match cause {
            Cause::TooLarge | Cause::Invalid if was_alone => UnwrittenKind::Never,
            Cause::TooLarge | Cause::Invalid => UnwrittenKind::Suspect,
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
        let (mut sent, mut answers) = (sent.into_iter(), Vec::with_capacity(lists.len()));
        for list in lists {
            let (mut failures, mut confirmed_bytes) = (Vec::new(), 0);
            for (output, confirmation) in list.iter().zip(&mut sent) {
                match confirmation.await {
                    Ok(_) => confirmed_bytes += output.record.size(),
                    Err(failure) => failures.push((self.judge(output, failure, batch_bytes), &output.topic)),
                }
            }
            answers.push((failures.into_iter().min_by_key(|(unwritten, _)| unwritten.kind), confirmed_bytes));
        }
        // One that has had most of the time for itself would fare no better in the next try, and hold up the others.
        let large = LARGE_ACK_BYTES.max(answers.iter().map(|(_, bytes)| bytes).sum::<usize>() / 2);
        let results = answers.into_iter().map(|(failure, bytes)| match failure {
            None => Ok(()),
            Some((Unwritten { kind: UnwrittenKind::Unconfirmed, cause }, topic)) if bytes >= large => {
                let cause = format!(
                    "topic {topic} took only {} KiB of one record's outputs in time; raise the quota or the timeout, or \
                     emit less ({cause})",
                    bytes >> 10
                );
                Err(Unwritten { kind: UnwrittenKind::TooSlow, cause: cause.into() })
            }
            Some((unwritten, _)) => Err(unwritten),
        });
        results.collect()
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
        let [producer, for_suspects] = [wanted.get(), ALONE].map(Producer::with_batch_bytes);
        Self { cluster, producer, for_suspects, batch_bytes: wanted.get(), wanted }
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
