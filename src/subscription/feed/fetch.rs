//! What the feed needs of a fetcher.

use std::time::Instant;

use crate::{
    fetch::{Fetcher, Read},
    model::{AssignmentId, Position, TopicId, TopicPartition},
};

/// `Fetcher` describes each method. The simulation has its own.
pub trait Fetch: Send {
    fn add(&mut self, id: AssignmentId, name: TopicPartition, topic_id: TopicId, position: Position, now: Instant);
    fn remove(&mut self, id: AssignmentId);
    fn take_arrivals(&mut self, now: Instant) -> Vec<AssignmentId>;
    fn read(&mut self, id: AssignmentId, max_bytes: usize, now: Instant) -> Option<Read>;
    fn set_aside(&mut self, id: AssignmentId, now: Instant);
    fn sync(&mut self, now: Instant);
    fn throttling(&self, now: Instant) -> Option<i32>;
    fn has_records(&self, id: AssignmentId) -> bool;
    fn bytes_per_offset(&self, id: AssignmentId) -> usize;
}

impl Fetch for Fetcher {
    fn add(&mut self, id: AssignmentId, name: TopicPartition, topic_id: TopicId, position: Position, now: Instant) {
        self.add(id, name, topic_id, position, now);
    }

    fn remove(&mut self, id: AssignmentId) {
        self.remove(id);
    }

    fn take_arrivals(&mut self, now: Instant) -> Vec<AssignmentId> {
        self.take_arrivals(now)
    }

    fn read(&mut self, id: AssignmentId, max_bytes: usize, now: Instant) -> Option<Read> {
        self.read(id, max_bytes, now)
    }

    fn set_aside(&mut self, id: AssignmentId, now: Instant) {
        self.set_aside(id, now);
    }

    fn sync(&mut self, now: Instant) {
        self.sync(now);
    }

    fn throttling(&self, now: Instant) -> Option<i32> {
        self.throttling(now)
    }

    fn has_records(&self, id: AssignmentId) -> bool {
        self.has_records(id)
    }

    fn bytes_per_offset(&self, id: AssignmentId) -> usize {
        self.bytes_per_offset(id)
    }
}
