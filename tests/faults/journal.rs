//! What the clients of one group saw and did. Joined with what the audit read, it is that group's history.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use super::{
    audit::{Place, Seen},
    plan::Mischief,
};
use crate::{
    history::{Batch, Client, Event, History, Outcome, Owner},
    support::Ordering,
};

/// The wall clock, since the brokers' timestamps must be set among our own.
#[derive(Clone, Copy)]
pub struct Clock(SystemTime);

impl Clock {
    pub fn start() -> Self {
        Self(SystemTime::now())
    }

    pub fn now(self) -> Duration {
        self.0.elapsed().unwrap_or_default()
    }

    fn at(self, timestamp_ms: i64) -> Duration {
        (UNIX_EPOCH + Duration::from_millis(timestamp_ms as u64)).duration_since(self.0).unwrap_or_default()
    }
}

pub struct Journal {
    pub group: String,
    pub ordering: Ordering,
    /// None for the default.
    pub drain_timeout: Option<Duration>,
    pub clock: Clock,
    notes: Mutex<Notes>,
}

#[derive(Default)]
pub struct Notes {
    events: Vec<(Duration, Event)>,
    numbers: u64,
    /// Every batch id so far.
    pub batches: HashMap<String, Batch>,
    pub rejected: HashSet<Place>,
    /// What each open stream was told that its sidecar has.
    pub streams: BTreeMap<Client, (Owner, BTreeSet<i32>)>,
    pub last_delivery: HashMap<(Owner, i32), Duration>,
    pub resets: HashSet<Place>,
    /// Left for the next client that holds records.
    pub orders: Vec<Mischief>,
    pub mischief_done: Vec<Mischief>,
    /// The next batch of each of these partitions begins with slow work.
    pub slow_orders: BTreeSet<i32>,
    /// A record that every client retries, and until when.
    pub poison: Option<(Place, Instant)>,
    /// Breaches of the contract that a history cannot express.
    pub complaints: Vec<String>,
}

impl Notes {
    pub fn number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }
}

impl Journal {
    pub fn new(topic: &str, ordering: Ordering, drain_timeout: Option<Duration>, clock: Clock) -> Self {
        let group = format!("{topic}-by-{ordering:?}").to_lowercase();
        Self { group, ordering, drain_timeout, clock, notes: Mutex::default() }
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap()
    }

    pub fn record(&self, event: Event) {
        self.notes().events.push((self.clock.now(), event));
    }

    /// The acks for `batch` that were sent in the last `period`.
    pub fn recent_acks(&self, batch: Batch, period: Duration) -> Vec<i64> {
        let (notes, since) = (self.notes(), self.clock.now().saturating_sub(period));
        let acks = notes.events.iter().rev().take_while(|(at, _)| *at >= since).filter_map(|(_, event)| match event {
            Event::Settled { batch: settled, offsets, outcome: Outcome::Ack } if *settled == batch => Some(offsets),
            _ => None,
        });
        acks.flatten().copied().collect()
    }

    pub fn complain(&self, complaint: String) {
        self.notes().complaints.push(format!("{:?}: {complaint}", self.clock.now()));
    }

    /// None is a lane by itself.
    pub fn lane(&self, key: Option<u64>) -> Option<u64> {
        match self.ordering {
            Ordering::Key => key,
            Ordering::None => None,
            _ => Some(0),
        }
    }

    pub fn history(&self, seen: &Seen, partitions: i32) -> History {
        let mut events = Vec::new();
        for (&(partition, offset), written) in &seen.written {
            let (lane, aborted) = (self.lane(written.key), !seen.visible.contains_key(&(partition, offset)));
            let produced =
                Event::Produced { partition: partition as u32, offset, lane, digest: written.digest, aborted };
            events.push((Duration::ZERO, produced));
        }
        events.append(&mut self.notes().events);
        for letter in seen.dead_letters.iter().filter(|letter| letter.group == self.group) {
            let (partition, offset) = letter.source;
            let faithful = seen.written.get(&letter.source).is_some_and(|written| written.content == letter.content);
            if !faithful || !self.notes().rejected.contains(&letter.source) {
                self.complain(format!(
                    "the dead letter of offset {offset} of {partition} is no copy of a rejected record"
                ));
            }
            events.push((
                self.clock.at(letter.timestamp_ms),
                Event::DeadLettered { partition: partition as u32, offset },
            ));
        }
        for commit in seen.commits.iter().filter(|commit| commit.group == self.group) {
            let (partition, offset) = (commit.partition as u32, commit.offset);
            let log = seen.written.range((commit.partition, offset)..(commit.partition + 1, 0));
            let done = commit.checkpoint.done(offset, log.map(|(&(_, offset), written)| (offset, written.key)));
            // Rounded up, or it could seem to precede an ack of the same millisecond.
            events.push((self.clock.at(commit.timestamp_ms + 1), Event::Committed { partition, offset, done }));
        }
        events.sort_by_key(|(at, _)| *at);
        let ends = (0..partitions).filter_map(|partition| Some((partition as u32, seen.end(partition)?))).collect();
        History { events, ends, long_drains: true }
    }
}
