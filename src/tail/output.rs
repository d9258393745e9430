//! Decodes a tail's records, cuts them into batches, and hands those to the caller.
//!
//! Both the caller and the schema registry can make it wait. Each method is lent the reader, which rests meanwhile.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::mpsc;

use super::{Item, Spec};
use crate::{
    decode::{Decoder, Format, Raw, Source},
    error::Error,
    fetch::Reader,
    model::{Batch, Chunk, Notice, TopicPartition, Tries},
};

/// A tail that does not follow gives up when the schema registry has not answered for this long.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Output<'a> {
    spec: &'a Spec,
    decoder: &'a Decoder,
    sender: &'a mpsc::Sender<Item>,
    /// Made with the first record, when a broker has told the cluster's id.
    source: Option<Arc<Source>>,
    records_left: u64,
}

impl<'a> Output<'a> {
    pub fn new(spec: &'a Spec, decoder: &'a Decoder, sender: &'a mpsc::Sender<Item>) -> Self {
        Self { spec, decoder, sender, source: None, records_left: spec.max_records }
    }

    pub fn wants_more(&self) -> bool {
        self.records_left > 0
    }

    pub async fn notify(&self, reader: &mut Reader, notice: Notice) -> Result<(), Error> {
        self.send(reader, Item::Notice(notice)).await
    }

    /// Sends the records below the offset `end`.
    pub async fn send_chunk(
        &mut self,
        reader: &mut Reader,
        name: &TopicPartition,
        chunk: Chunk,
        end: i64,
    ) -> Result<(), Error> {
        // A key that needs no decoding spares the other records theirs.
        let chunk = if self.spec.formats.key == Format::Bytes { self.with_key(chunk) } else { Some(chunk) };
        let Some(chunk) = chunk else { return Ok(()) };
        if self.spec.formats.are_bytes() {
            return self.send_batches(reader, name, Arc::new(chunk), end).await;
        }
        let source = match &self.source {
            Some(source) => source.clone(),
            None => Source::new(self.spec.formats.clone(), &reader.cluster_id().await, &name.topic, false),
        };
        self.source = Some(source.clone());
        let mut raw = Raw::new(chunk, name.partition, Instant::now());
        let mut outage_since = None;
        while let Some(offset) = raw.next_offset()
            && offset < end
            && self.wants_more()
        {
            match reader.resting(self.decoder.step(&source, &raw, usize::MAX)).await {
                Ok(decoded) => {
                    outage_since = None;
                    raw.pass(&decoded);
                    if let Some(wanted) = self.with_key(decoded) {
                        self.send_batches(reader, name, Arc::new(wanted), end).await?;
                    }
                }
                Err(outage) => match outage_since {
                    None => {
                        outage_since = Some(Instant::now());
                        self.notify(reader, outage.notice(name, offset)).await?;
                    }
                    Some(since) if !self.spec.follow && since.elapsed() > PATIENCE => {
                        return Err(Error::Unreachable(outage.notice(name, offset).message));
                    }
                    Some(_) => {}
                },
            }
        }
        Ok(())
    }

    /// A record that could not be decoded may have the key, so it stays and gives its notice.
    fn with_key(&self, chunk: Chunk) -> Option<Chunk> {
        let Some(key) = &self.spec.key else { return Some(chunk) };
        let as_json = serde_json::Value::from(&**key).to_string();
        chunk.filter(|index| {
            let record = chunk.get(index);
            let decoded = record.shown().key.filter(|shown| Some(*shown) != record.key);
            record.key == Some(key.as_bytes())
                || decoded.is_some_and(|decoded| decoded == key.as_bytes() || decoded == as_json.as_bytes())
                || record.key.is_some() && record.undecodable().is_some()
        })
    }

    /// A record that cannot be decoded, or that fits in no response, is replaced by a notice.
    async fn send_batches(
        &mut self,
        reader: &mut Reader,
        name: &TopicPartition,
        chunk: Arc<Chunk>,
        end: i64,
    ) -> Result<(), Error> {
        let count = (0..chunk.len()).take_while(|&index| chunk.offset(index) < end).count();
        let mut next = 0;
        while next < count && self.wants_more() {
            let mut batch = Batch::new(None, name.clone());
            let mut room = self.spec.max_message_bytes - Batch::framing(name);
            while next < count && self.wants_more() {
                let record = chunk.get(next);
                let size = record.wire_size(self.spec.text);
                if record.undecodable().is_some() || size > room {
                    break;
                }
                batch.push(&chunk, next, Tries::default());
                room -= size;
                self.records_left -= 1;
                next += 1;
            }
            if batch.is_empty() {
                let record = chunk.get(next);
                let notice = match record.undecodable() {
                    Some(cause) => Notice::undecodable(name, record.offset, cause),
                    None => Notice::too_large(name, record.offset, record.wire_size(self.spec.text)),
                };
                next += 1;
                self.notify(reader, notice).await?;
            } else {
                self.send(reader, Item::Batch(batch)).await?;
            }
        }
        Ok(())
    }

    async fn send(&self, reader: &mut Reader, item: Item) -> Result<(), Error> {
        reader.resting(self.sender.send(item)).await.map_err(|_| Error::ShuttingDown)
    }
}
