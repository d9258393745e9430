//! The sidecar's client that gives each record back as an output, in a settlement of its own.

use std::time::Duration;

use tokio::{task::JoinSet, time::sleep};

use super::{
    Job, Tally,
    stream::{
        Stream,
        proto::{
            NewRecord, Outcome, Output, Record, Settlement,
            new_record::{KeyForm, ValueForm},
        },
    },
};
use crate::Result;

pub async fn consume(job: &Job, tally: &mut Tally) -> Result {
    let topic = job.setting("output").ok_or("the setting `output` is missing")?;
    let mut stream = Stream::open(job).await?;
    let mut running = JoinSet::new();
    while !tally.is_complete() {
        let mut acks = Vec::new();
        tokio::select! {
            batches = stream.receive() => for batch in batches? {
                for record in batch.records {
                    let payload = tally.begin(record.value.as_deref())?;
                    let ack = ack_with_output(&batch.id, record, topic);
                    if payload.work_us == 0 {
                        tally.finish(payload);
                        acks.push(ack);
                    } else {
                        running.spawn(async move {
                            sleep(Duration::from_micros(payload.work_us.into())).await;
                            (payload, ack)
                        });
                    }
                }
            },
            Some(done) = running.join_next() => {
                let (payload, ack) = done?;
                tally.finish(payload);
                acks.push(ack);
            }
        }
        stream.settle(acks);
        // Lets the connection, which shares this thread, send the acks.
        tokio::task::yield_now().await;
    }
    stream.close().await
}

fn ack_with_output(batch: &str, record: Record, topic: &str) -> Settlement {
    let offsets = vec![record.offset()];
    let (key_form, value_form) = (record.key.map(KeyForm::Key), record.value.map(ValueForm::Value));
    let record = Some(NewRecord { key_form, value_form, ..Default::default() });
    let outputs = vec![Output { topic: topic.to_owned(), record, ..Default::default() }];
    Settlement { batch: batch.to_owned(), offsets, outcome: Outcome::Ack.into(), outputs, ..Default::default() }
}
