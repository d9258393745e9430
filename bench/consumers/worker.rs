//! The sidecar's client for key order: it works on all the records that it holds at once, and acks each by its offset.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::task::JoinSet;

use super::{
    Job, Tally,
    stream::{
        Stream,
        proto::{Outcome, Settlement},
    },
};
use crate::{Result, payload::Payload};

struct Done {
    batch: Arc<str>,
    offset: i64,
    payload: Payload,
    took: Duration,
}

pub async fn consume(job: &Job, tally: &mut Tally) -> Result {
    let concurrency = job.setting("max_records").map_or(Ok(usize::MAX), str::parse)?;
    let mut stream = Stream::open(job).await?;
    let mut running = JoinSet::new();
    while !tally.is_complete() {
        let mut finished = Vec::new();
        tokio::select! {
            batches = stream.receive() => for batch in batches? {
                let id: Arc<str> = batch.id.into();
                let mut offsets = Vec::new();
                for record in batch.records {
                    let (offset, payload) = (record.offset(), tally.begin(record.value.as_deref())?);
                    if payload.work_us == 0 {
                        // Finishing before the next one begins keeps a key's order under any `max_per_key`.
                        tally.finish(payload);
                        offsets.push(offset);
                    } else {
                        running.spawn(work(id.clone(), offset, payload));
                    }
                }
                finished.push((id, offsets));
            },
            Some(first) = running.join_next() => {
                let mut by_batch = HashMap::<_, Vec<_>>::new();
                for done in [first].into_iter().chain(std::iter::from_fn(|| running.try_join_next())) {
                    let Done { batch, offset, payload, took } = done?;
                    tally.add_work(took);
                    tally.finish(payload);
                    by_batch.entry(batch).or_default().push(offset);
                }
                finished.extend(by_batch);
            }
        }
        // The window is all that limits the concurrency, and the ideal time rests on that limit.
        if running.len() > concurrency {
            return Err(format!("{} records are out, but max_records is {concurrency}", running.len()).into());
        }
        stream.settle(finished.into_iter().filter(|(_, offsets)| !offsets.is_empty()).map(ack).collect());
        // Lets the connection, which shares this thread, send the acks.
        tokio::task::yield_now().await;
    }
    stream.close().await
}

async fn work(batch: Arc<str>, offset: i64, payload: Payload) -> Done {
    let started = Instant::now();
    tokio::time::sleep(Duration::from_micros(payload.work_us.into())).await;
    Done { batch, offset, payload, took: started.elapsed() }
}

pub fn ack((batch, offsets): (Arc<str>, Vec<i64>)) -> Settlement {
    Settlement { batch: batch.to_string(), offsets, outcome: Outcome::Ack.into(), ..Default::default() }
}
