//! The sidecar's client that does no work: it decodes and checks every record, and acks whole batches.

use clap::ValueEnum;

use super::{
    Job, Tally,
    stream::{
        Stream,
        proto::{Outcome, Settlement},
    },
};
use crate::{Result, order::Encoding};

pub async fn consume(job: &Job, tally: &mut Tally) -> Result {
    let encoding = job.setting("decode").map(|name| Encoding::from_str(name, false)).transpose()?;
    let mut stream = Stream::open(job).await?;
    while !tally.is_complete() {
        let mut acks = Vec::new();
        for batch in stream.receive().await? {
            batch.records.iter().try_for_each(|record| match encoding {
                None => tally.count(record.value.as_deref()),
                Some(encoding) => tally.begin_payload(encoding.read(record.value())?).map(|order| tally.finish(order)),
            })?;
            acks.push(Settlement { batch: batch.id, all: true, outcome: Outcome::Ack.into(), ..Default::default() });
        }
        stream.settle(acks);
        // The connection runs on this thread too. Without a turn it would hold the acks back for as long as there
        // are responses left to decode, and the sidecar would stand idle meanwhile.
        tokio::task::yield_now().await;
    }
    stream.close().await
}
