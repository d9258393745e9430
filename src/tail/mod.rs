//! Reads a topic without joining a group or committing.

mod output;
mod read;

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use self::{output::Output, read::Tail};
use crate::{
    budget::Budget,
    decode::{Decoder, Formats},
    error::Error,
    fetch::Reader,
    kafka::Cluster,
    model::{Batch, Notice},
};

/// A tail costs connections, and its responses are outside the memory budget.
const MAX_TAILS: usize = 32;

#[derive(Clone, Copy, Debug)]
pub enum From {
    Last(u32),
    Offset(i64),
    TimeMs(i64),
}

#[derive(Clone, Debug)]
pub struct Spec {
    pub topic: Arc<str>,
    /// An empty list means all partitions.
    pub partitions: Vec<i32>,
    pub from: From,
    pub key: Option<String>,
    pub formats: Formats,
    pub follow: bool,
    pub max_records: u64,
    pub max_message_bytes: usize,
    pub text: bool,
}

#[derive(Debug)]
pub enum Item {
    Batch(Batch),
    Notice(Notice),
    End(Result<(), Error>),
}

#[derive(Clone)]
pub struct Tails {
    cluster: Cluster,
    decoder: Arc<Decoder>,
    shutdown: CancellationToken,
    tails: Arc<Semaphore>,
    budget: Arc<Budget>,
}

impl Tails {
    pub fn new(cluster: Cluster, budget: Arc<Budget>, decoder: Arc<Decoder>, shutdown: CancellationToken) -> Self {
        Self { cluster, decoder, shutdown, tails: Arc::new(Semaphore::new(MAX_TAILS)), budget }
    }

    pub async fn start(&self, mut spec: Spec) -> Result<mpsc::Receiver<Item>, Error> {
        self.decoder.prepare(&mut spec.formats).await?;
        if let From::TimeMs(_) = spec.from {
            self.cluster.check_time_lookup()?;
        }
        let permit = self.tails.clone().try_acquire_owned();
        let permit =
            permit.map_err(|_| Error::Limit(format!("the limit of {MAX_TAILS} Tails is reached; end some")))?;
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(self.clone().serve(spec, sender, permit));
        Ok(receiver)
    }

    async fn serve(self, spec: Spec, sender: mpsc::Sender<Item>, permit: OwnedSemaphorePermit) {
        let reader = Reader::new(&self.cluster, self.budget.clone(), spec.topic.clone());
        let tail = Tail::new(&self.cluster, &spec, reader, Output::new(&spec, &self.decoder, &sender));
        let result = tokio::select! {
            result = tail.run() => result,
            () = self.shutdown.cancelled() => Err(Error::ShuttingDown),
            () = sender.closed() => Ok(()),
        };
        let _ = sender.send(Item::End(result)).await;
        drop(permit);
    }
}
