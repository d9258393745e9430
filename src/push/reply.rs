//! Writes what an endpoint has answered to the reply topic.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::sleep;

use super::verdict::{Fault, Verdict};
use crate::{
    kafka::{Cause, Failure},
    model::KeptRecord,
    publish::{NewRecord, Publisher},
};

/// Until the publisher, which clients share, takes another call.
const BUSY_WAIT: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Reply {
    /// None leaves it the key of the record that it answers.
    pub key: Option<Bytes>,
    pub value: Bytes,
    pub headers: Vec<(Vec<u8>, Option<Bytes>)>,
}

pub struct Replies {
    topic: Arc<str>,
    publisher: Arc<Publisher>,
}

impl Replies {
    pub fn new(topic: Arc<str>, publisher: Arc<Publisher>) -> Self {
        Self { topic, publisher }
    }

    /// Writes the replies among `verdicts`, which belong to `records`. A record whose reply is not confirmed is no longer
    /// done.
    pub async fn confirm(&self, records: &[&KeptRecord], verdicts: &mut [Verdict]) {
        let (mut places, mut replies, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (place, (record, verdict)) in records.iter().zip(&mut *verdicts).enumerate() {
            let Verdict::Done(reply) = verdict else { continue };
            let Some(Reply { key, value, mut headers }) = reply.take().map(|reply| *reply) else { continue };
            let record = record.get();
            if let Some(parent) = super::attributes::traceparent(&record)
                && headers.iter().all(|(name, _)| name != b"traceparent")
            {
                headers.push((b"traceparent".into(), Some(Bytes::copy_from_slice(parent.as_bytes()))));
            }
            let key = key.or_else(|| record.key.map(Bytes::copy_from_slice));
            bytes += value.len() + key.as_ref().map_or(0, Bytes::len);
            places.push(place);
            replies.push(NewRecord { key, value: Some(value), headers, partition: None, timestamp_ms: 0 });
        }
        if replies.is_empty() {
            return;
        }
        let room = loop {
            match self.publisher.room_for(bytes, 0).await {
                Ok(room) => break Arc::new(room),
                Err(_) => sleep(BUSY_WAIT).await,
            }
        };
        let results = self.publisher.publish(self.topic.clone(), replies, room).await;
        for (place, result) in places.into_iter().zip(results) {
            let Err(Failure { cause, text, .. }) = result else { continue };
            let reason = format!("the reply was not written: the topic {} {text}", self.topic).into();
            verdicts[place] = match cause {
                Cause::TooLarge | Cause::Invalid => Verdict::Reject(reason),
                _ => Verdict::Fault(Fault::ReplyFailed, reason),
            };
        }
    }
}
