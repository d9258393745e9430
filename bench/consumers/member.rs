//! The sidecar's client in a rolling restart. It works on all the records that it holds at once, acks each as it
//! finishes, and ends when its sidecar does.

use std::{sync::Arc, time::Duration};

use tokio::task::JoinSet;

use super::{Job, stream::Stream, worker::ack};
use crate::{
    Result,
    payload::{Payload, now_ns},
};

pub async fn consume(job: &Job) -> Result {
    let mut stream = Stream::open(job).await?;
    let mut running = JoinSet::new();
    loop {
        tokio::select! {
            batches = stream.receive_until_shutdown() => {
                let Some(batches) = batches? else { break };
                for batch in batches {
                    let (partition, id) = (batch.partition(), Arc::<str>::from(batch.id));
                    for record in batch.records {
                        let payload = record.value.as_deref().and_then(Payload::read);
                        let payload = payload.ok_or("a record has lost its value")?;
                        running.spawn(work(id.clone(), partition, record.offset(), payload));
                    }
                }
            }
            Some(done) = running.join_next() => {
                let (batch, offset) = done?;
                stream.settle(vec![ack((batch, vec![offset]))]);
            }
        }
    }
    // Work that the sidecar did not wait for must be printed too, or its repeat would not be counted.
    running.join_all().await;
    Ok(())
}

async fn work(batch: Arc<str>, partition: i32, offset: i64, payload: Payload) -> (Arc<str>, i64) {
    let Payload { lane, sequence, due_ns, work_us } = payload;
    let began_ns = now_ns();
    tokio::time::sleep(Duration::from_micros(work_us.into())).await;
    println!("{partition} {offset} {lane} {sequence} {due_ns} {began_ns} {}", now_ns());
    (batch, offset)
}
