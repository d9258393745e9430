//! Writes up to 100 inputs a second.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::Duration,
};

use fastrand::Rng;

use super::records::{Fate, Input};
use crate::support::{Entry, Topic};

pub const PARTITIONS: i32 = 4;
const KEYS: i32 = 800;

/// One input in 30 has this key, and is large. Clients keep it blocked for half of the time, so it must be shelved.
pub const HOT_KEY: i32 = 0;
const HOT_PADDING_BYTES: usize = 24_000;

/// It stops when it is dropped.
pub struct Load {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Load {
    pub fn start(topic: &Topic, mut rng: Rng) -> Self {
        let (writer, (stop, stopped)) = (topic.writer(&[("enable.idempotence", "true")]), mpsc::channel());
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
                writer.write((0..10).map(|_| random_input(&mut rng)));
            }
        });
        Self { stop, thread }
    }

    /// Returns once the broker has all that was sent.
    pub fn finish(self) {
        drop(self.stop);
        self.thread.join().unwrap();
    }
}

/// One input for each key, in random order.
pub fn burst(rng: &mut Rng) -> Vec<Entry> {
    let mut entries: Vec<_> = (0..KEYS).map(|key| entry(key, Input { fate: Fate::Acked, outputs: 2 })).collect();
    rng.shuffle(&mut entries);
    entries
}

fn random_input(rng: &mut Rng) -> Entry {
    let key = if rng.u8(..30) == 0 { HOT_KEY } else { rng.i32(0..KEYS) };
    let (fate, outputs) = match rng.u16(..1000) {
        0..3 => (Fate::TooLarge, rng.usize(1..=3)),
        3..13 => (Fate::Rejected, 0),
        13..43 => (Fate::Either, 2),
        43..73 => (Fate::Acked, 0),
        _ => (Fate::Acked, rng.usize(1..=3)),
    };
    entry(key, Input { fate, outputs })
}

fn entry(key: i32, input: Input) -> Entry {
    let padding = "x".repeat(if key == HOT_KEY { HOT_PADDING_BYTES } else { 0 });
    Entry::of(input.line() + &padding).key(key.to_string()).partition(key % PARTITIONS)
}
