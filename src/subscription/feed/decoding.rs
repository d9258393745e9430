//! Records between the fetcher and delivery, while they are decoded beside the subscription's task.
//!
//! Each reader of a partition has one step under way at a time, so its order holds. Its position travels behind its records, so no
//! commit can pass one that still waits here.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Instant,
};

use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{PASSES, Pass, Reader};
use crate::{
    checkpoint::LogIdentity,
    decode::{Decoder, Formats, Raw, Source, Wait},
    delivery::{Delivery, RecordReport, RecordState},
    model::{AssignmentId, Chunk, Position, TopicPartition},
    subscription::notices::Notices,
};

/// A decoded record takes about this many times its fetched size, since it keeps its original bytes. That much of the
/// budget is set aside with each read, or fetched records could use up the room that they need to get any further.
const GROWTH: usize = 3;

type Outcome = (Reader, Result<Chunk, Wait>);

/// One read of the fetcher.
struct Pending {
    name: TopicPartition,
    /// What is left to decode. It is never empty.
    raw: Raw,
    position: Position,
    at_end: bool,
    /// What is left of the room that was set aside.
    reserved: usize,
    step: Option<AbortOnDropHandle<()>>,
    /// Why the last step decoded nothing.
    wait: Option<Wait>,
}

pub struct Decoding {
    decoder: Arc<Decoder>,
    formats: Formats,
    sources: BTreeMap<Arc<str>, Arc<Source>>,
    wake: Arc<Notify>,
    pending: BTreeMap<Reader, Pending>,
    outcomes: Arc<Mutex<Vec<Outcome>>>,
}

impl Decoding {
    pub fn new(decoder: Arc<Decoder>, formats: Formats, wake: Arc<Notify>) -> Self {
        Self { decoder, formats, sources: BTreeMap::new(), wake, pending: BTreeMap::new(), outcomes: Arc::default() }
    }

    /// It must come before the partition's records.
    pub fn open(&mut self, LogIdentity { cluster_id, name, .. }: &LogIdentity) {
        if !self.formats.are_bytes() {
            let new = || Source::new(self.formats.clone(), cluster_id, &name.topic, true);
            self.sources.entry(name.topic.clone()).or_insert_with(new);
        }
    }

    /// Takes in what was fetched. It goes straight on if there is nothing to decode.
    pub fn fetched(
        &mut self,
        (reader, name): (Reader, &TopicPartition),
        (chunk, position, at_end): (Option<Chunk>, Position, bool),
        delivery: &mut Delivery,
        now: Instant,
    ) {
        let chunk = match chunk {
            Some(chunk) if !self.formats.are_bytes() => chunk,
            as_it_is => return pass_on(reader, as_it_is, position, at_end, delivery),
        };
        let (reserved, mut raw) = (chunk.footprint() * GROWTH, Raw::new(chunk, name.partition, now));
        raw.is_read_again = reader.1 == Pass::Again;
        self.pending
            .insert(reader, Pending { name: name.clone(), raw, position, at_end, reserved, step: None, wait: None });
    }

    fn of(&self, id: AssignmentId) -> impl Iterator<Item = &Pending> {
        PASSES.into_iter().filter_map(move |pass| self.pending.get(&(id, pass)))
    }

    pub fn bytes(&self, id: AssignmentId) -> usize {
        self.of(id).map(|pending| pending.reserved + pending.raw.footprint()).sum()
    }

    /// The part of `bytes` that the reader's next steps may fill.
    pub fn reserved(&self, reader: Reader) -> usize {
        self.pending.get(&reader).map_or(0, |pending| pending.reserved)
    }

    pub fn is_busy(&self, reader: Reader) -> bool {
        self.pending.contains_key(&reader)
    }

    /// How much may be fetched into this much room.
    pub fn fetchable(&self, room: usize) -> usize {
        if self.formats.are_bytes() { room } else { room / (1 + GROWTH) }
    }

    /// Decodes about `max_bytes` more. Returns false if the reader has nothing here, and may read again.
    pub fn go_on(&mut self, reader: Reader, max_bytes: usize) -> bool {
        let Some(pending) = self.pending.get_mut(&reader) else { return false };
        if pending.step.is_none() {
            let (decoder, raw) = (self.decoder.clone(), pending.raw.clone());
            let source = self.sources[&pending.name.topic].clone();
            let (outcomes, wake) = (self.outcomes.clone(), self.wake.clone());
            pending.step = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                let outcome = decoder.step(&source, &raw, max_bytes).await;
                outcomes.lock().expect("a panic ends the process").push((reader, outcome));
                wake.notify_one();
            })));
        }
        true
    }

    /// Passes on what has been decoded, and returns the partitions whose step has ended.
    pub fn collect(&mut self, delivery: &mut Delivery, notices: &mut Notices) -> Vec<AssignmentId> {
        let outcomes = std::mem::take(&mut *self.outcomes.lock().expect("a panic ends the process"));
        let mut ended = Vec::new();
        for (reader, outcome) in outcomes {
            let Some(pending) = self.pending.get_mut(&reader) else { continue };
            ended.push(reader.0);
            pending.step = None;
            let raw = &mut pending.raw;
            let offset = raw.next_offset().expect("a step was made for it");
            let wait = outcome.as_ref().err();
            let before = std::mem::replace(&mut pending.wait, wait.cloned()).map(|it| it.notice(&pending.name, offset));
            let notice = wait.map(|wait| wait.notice(&pending.name, offset));
            if let Some(before) = before.filter(|before| notice.as_ref().is_none_or(|now| now.code != before.code)) {
                notices.end(&before);
            }
            if let Some(mut notice) = notice {
                if wait.is_some_and(|wait| wait.lacking.is_some()) {
                    notice.message += "; it goes on by itself once that is mended, or `outrigger reject` gives it up";
                }
                notices.raise(notice);
            }
            let Ok(chunk) = outcome else { continue };
            raw.pass(&chunk);
            pending.reserved = pending.reserved.saturating_sub(chunk.footprint());
            if raw.next_offset().is_none() {
                pass_on(reader, Some(chunk), pending.position, pending.at_end, delivery);
                self.pending.remove(&reader);
            } else {
                let position = Position { offset: chunk.last_offset() + 1, leader_epoch: chunk.leader_epoch };
                pass_on(reader, Some(chunk), position, false, delivery);
            }
        }
        ended
    }

    pub fn waiting(&self, id: AssignmentId) -> Option<RecordReport> {
        let pending = self.of(id).find(|pending| pending.wait.is_some())?;
        Some(RecordReport::new(&pending.raw.records().next()?, RecordState::Undecoded))
    }

    /// Returns false unless the partition waits for a schema that the registry has answered about.
    pub fn give_up(&mut self, id: AssignmentId, same_schema: bool) -> bool {
        let Some(Pending { name, raw, wait: Some(Wait { lacking: Some(lacking), .. }), .. }) =
            self.of(id).find(|pending| pending.wait.is_some())
        else {
            return false;
        };
        let offset = raw.next_offset().expect("it waits at one");
        self.sources[&name.topic].give_up((name.partition, offset), same_schema.then_some(*lacking));
        true
    }

    pub fn forget(&mut self, id: AssignmentId) {
        for pass in PASSES {
            self.pending.remove(&(id, pass));
        }
    }
}

fn pass_on((id, pass): Reader, chunk: Option<Chunk>, position: Position, at_end: bool, delivery: &mut Delivery) {
    if pass == Pass::Again {
        return delivery.caught_up(id, chunk, position.offset);
    }
    delivery.fetched(id, chunk, position);
    if at_end {
        delivery.reached_end(id);
    }
}
