//! The sidecar's client that does no work: it decodes and checks every record, and acks whole batches.

use std::cell::RefCell;

use clap::ValueEnum;
use futures_util::future::try_join_all;
use tokio_util::sync::CancellationToken;

use super::{
    Job, Tally,
    stream::{
        Stream,
        proto::{Outcome, Record, Settlement},
    },
    tally::check_headers,
};
use crate::{Result, order::Encoding};

/// The setting `streams` is how many connections share the work, all on this thread.
pub async fn consume(job: &Job, tally: &mut Tally) -> Result {
    let count = job.setting("streams").map_or(Ok(1), str::parse)?;
    let streams = try_join_all((0..count).map(|_| Stream::open(job))).await?;
    let (tally, complete) = (RefCell::new(tally), CancellationToken::new());
    try_join_all(streams.into_iter().map(|stream| drain(job, stream, &tally, &complete))).await.map(drop)
}

async fn drain(job: &Job, mut stream: Stream, tally: &RefCell<&mut Tally>, complete: &CancellationToken) -> Result {
    let encoding = job.setting("decode").map(|name| Encoding::from_str(name, false)).transpose()?;
    let headers = job.headers()?;
    while let Some(batches) = complete.run_until_cancelled(stream.receive()).await {
        let mut acks = Vec::new();
        for batch in batches? {
            count(&batch.records, encoding, headers, &mut tally.borrow_mut())?;
            acks.push(Settlement { batch: batch.id, all: true, outcome: Outcome::Ack.into(), ..Default::default() });
        }
        stream.settle(acks);
        if tally.borrow().is_complete() {
            complete.cancel();
        }
        // The connection runs on this thread too. Without a turn it would hold the acks back for as long as there
        // are responses left to decode, and the sidecar would stand idle meanwhile.
        tokio::task::yield_now().await;
    }
    stream.close().await
}

fn count(records: &[Record], encoding: Option<Encoding>, headers: Option<usize>, tally: &mut Tally) -> Result {
    for record in records {
        if let Some(expected) = headers {
            check_headers(
                record.headers.iter().map(|header| (header.name.as_str(), header.value.as_deref())),
                expected,
            )?;
        }
        match encoding {
            None => tally.count(record.value.as_deref())?,
            Some(encoding) => tally.begin_payload(encoding.read(record.value())?).map(|order| tally.finish(order))?,
        }
    }
    Ok(())
}
