//! Has the dead letters and the outputs written that delivery asks for, and tells it how each went. Those of a
//! transaction go with its commit instead.

use std::{sync::Arc, time::Instant};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    delivery::{DeadLetter, Delivery, Parcel},
    kafka::{Cluster, Letter, OutputWriter},
    model::{Output, Unwritten},
};

/// The producer holds a copy of each dead letter that is on its way. Delivery itself bounds the outputs.
const MAX_LETTERS: usize = 1000;
const MAX_BYTES: usize = 4 << 20;

pub enum Job {
    Letter(DeadLetter),
    Parcel(Parcel),
}

/// With a result for the letter, or for each of the parcel's lists.
pub type Written = (Job, Vec<Result<(), Unwritten>>);

/// Kafka's producer, or the simulation's. No method waits.
pub trait Writer: Send {
    /// Jobs are written in the order given.
    fn send(&mut self, job: Job);

    fn poll(&mut self) -> Option<Written>;
}

fn output(dead: &DeadLetter, group: &str) -> Output {
    let DeadLetter { topic, source, attempts, reason, .. } = dead;
    Letter { topic, record: dead.record(), source, group, attempts: *attempts, reason }.into_output()
}

pub struct Writes {
    writer: Box<dyn Writer>,
    /// Both count the dead letters that are on their way.
    letters: usize,
    bytes: usize,
}

impl Writes {
    pub fn new(writer: Box<dyn Writer>) -> Self {
        Self { writer, letters: 0, bytes: 0 }
    }

    pub fn send(&mut self, group: &str, delivery: &mut Delivery, now: Instant) {
        while let Some(parcel) = delivery.poll_parcel() {
            self.writer.send(Job::Parcel(parcel));
        }
        while self.letters < MAX_LETTERS
            && self.bytes < MAX_BYTES
            && let Some(letter) = delivery.poll_dead_letter()
        {
            if delivery.is_transactional(letter.partition) {
                delivery.add_dead_letter(&letter, output(&letter, group), now);
            } else {
                self.letters += 1;
                self.bytes += letter.record().size();
                self.writer.send(Job::Letter(letter));
            }
        }
    }

    pub fn collect(&mut self, delivery: &mut Delivery, now: Instant) {
        while let Some((job, mut results)) = self.writer.poll() {
            match job {
                Job::Parcel(parcel) => delivery.parcel_written(parcel, results, now),
                Job::Letter(letter) => {
                    self.letters -= 1;
                    self.bytes -= letter.record().size();
                    delivery.dead_letter_written(letter.partition, letter.record().offset, results.remove(0), now);
                }
            }
        }
    }
}

/// The producer lives in a task of its own, which can wait while it opens. `Writes` bounds both channels.
pub struct KafkaWriter {
    jobs: mpsc::UnboundedSender<Job>,
    written: mpsc::UnboundedReceiver<Written>,
    _task: AbortOnDropHandle<()>,
}

impl KafkaWriter {
    pub fn new(cluster: Cluster, group: Arc<str>, wake: Arc<Notify>) -> Self {
        let (jobs, mut inbox) = mpsc::unbounded_channel();
        let (outbox, written) = mpsc::unbounded_channel();
        let task = tokio::spawn(async move {
            let (mut writer, mut on_their_way) = (OutputWriter::new(cluster), FuturesUnordered::new());
            loop {
                tokio::select! {
                    Some(mut job) = inbox.recv() => {
                        let (lists, are_suspects) = match &mut job {
                            Job::Letter(letter) => (vec![[output(letter, &group)].into()], letter.has_failed),
                            Job::Parcel(parcel) => (std::mem::take(&mut parcel.outputs), parcel.has_suspect),
                        };
                        let results = writer.send(lists, are_suspects).await;
                        on_their_way.push(async move { (job, results.await) });
                    }
                    Some(result) = on_their_way.next() => {
                        let _ = outbox.send(result);
                        wake.notify_one();
                    }
                    else => return,
                }
            }
        });
        Self { jobs, written, _task: AbortOnDropHandle::new(task) }
    }
}

impl Writer for KafkaWriter {
    fn send(&mut self, job: Job) {
        assert!(self.jobs.send(job).is_ok(), "the producer's task runs until the writer is dropped");
    }

    fn poll(&mut self) -> Option<Written> {
        self.written.try_recv().ok()
    }
}
