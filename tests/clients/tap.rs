//! A relay between a library and a sidecar that writes down the Consume streams as the history checker wants them. So
//! the libraries need no hooks, and are judged by what they put on the wire.
//!
//! It reads only HTTP/2's framing: a stream's DATA frames hold its messages, and the sidecar's END_STREAM is its status.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use prost::Message;

use super::worker::Place;
use crate::{
    history::{self, Event as Entry},
    support::{consume_request::Request, *},
};

const PREFACE_BYTES: usize = 24;
const DATA: u8 = 0;
const END_STREAM: u8 = 1;
const HEADERS: u8 = 1;

/// What all taps of a case have seen. An entry is made before its bytes are passed on.
#[derive(Default)]
pub struct Journal {
    pub events: Vec<Entry>,
    /// With `offsets` filled in for `all`, and their partition.
    pub settlements: Vec<(i32, Settlement)>,
    pub delivered: Vec<Place>,
    pub withdrawals: usize,
    /// How many streams the sidecar has accepted.
    pub streams: usize,
    pub windows: Vec<u32>,
    /// As the libraries asked for them.
    pub subscriptions: Vec<Subscription>,
    /// As the sidecar answered.
    pub in_force: Vec<Subscription>,
    batches: HashMap<String, (history::Batch, i32, Vec<i64>)>,
    attached: BTreeSet<history::Client>,
    sockets: Vec<TcpStream>,
}

#[derive(Clone, Default)]
pub struct Taps(Arc<Mutex<Journal>>);

pub fn digest(key: Option<&[u8]>, value: Option<&[u8]>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (key, value).hash(&mut hasher);
    hasher.finish()
}

impl Taps {
    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        self.0.lock().unwrap()
    }

    /// Returns the address of a new relay to `sidecar`, which need not be up.
    pub fn before(&self, sidecar: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, sidecar, taps) = (listener.local_addr().unwrap().to_string(), sidecar.to_owned(), self.clone());
        thread::spawn(move || {
            for library in listener.incoming().flatten() {
                if let Ok(sidecar) = TcpStream::connect(&sidecar) {
                    taps.connect(&library, &sidecar);
                }
            }
        });
        address
    }

    /// Breaks every connection.
    pub fn cut(&self) {
        for socket in &self.journal().sockets {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// The records that have had this outcome.
    pub fn settled(&self, outcome: Outcome) -> Vec<Place> {
        let journal = self.journal();
        let matching = journal.settlements.iter().filter(|(_, settlement)| settlement.outcome() == outcome);
        matching.flat_map(|(partition, each)| each.offsets.iter().map(|&offset| (*partition, offset))).collect()
    }

    fn connect(&self, library: &TcpStream, sidecar: &TcpStream) {
        let mut journal = self.journal();
        journal.sockets.push(library.try_clone().unwrap());
        let connection = journal.sockets.len() as u64;
        for (from, to, upward) in [(library, sidecar, true), (sidecar, library, false)] {
            let (taps, mut from, mut to) = (self.clone(), from.try_clone().unwrap(), to.try_clone().unwrap());
            let _ = to.set_nodelay(true);
            thread::spawn(move || {
                let _ = taps.relay(connection, &mut from, &mut to, upward);
                if upward {
                    // What the sidecar has written must still arrive, also when it no longer reads.
                    let _ = to.shutdown(Shutdown::Write);
                    let _ = io::copy(&mut from, &mut io::sink());
                } else {
                    let mut journal = taps.journal();
                    let broken: Vec<_> = journal.attached.extract_if(.., |client| client >> 32 == connection).collect();
                    journal.events.extend(broken.into_iter().map(|client| Entry::Left { client, cleanly: false }));
                    let _ = to.shutdown(Shutdown::Write);
                }
            });
        }
    }

    fn relay(&self, connection: u64, from: &mut TcpStream, to: &mut TcpStream, upward: bool) -> io::Result<()> {
        if upward {
            let mut preface = [0; PREFACE_BYTES];
            from.read_exact(&mut preface)?;
            to.write_all(&preface)?;
        }
        let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte));
        let mut unread = HashMap::<history::Client, Vec<u8>>::new();
        loop {
            let mut frame = vec![0; 9];
            from.read_exact(&mut frame)?;
            frame.resize(9 + number(&frame[..3]), 0);
            from.read_exact(&mut frame[9..])?;
            let (kind, flags, client) = (frame[3], frame[4], connection << 32 | number(&frame[5..9]) as u64);
            let mut journal = self.journal();
            if kind == DATA {
                let bytes = unread.entry(client).or_default();
                bytes.extend(&frame[9..]);
                while let Some(end) = bytes.get(1..5).map(|length| 5 + number(length)).filter(|&end| end <= bytes.len())
                {
                    if upward {
                        journal.note_request(ConsumeRequest::decode(&bytes[5..end]).unwrap());
                    } else {
                        journal.note_response(client, ConsumeResponse::decode(&bytes[5..end]).unwrap());
                    }
                    bytes.drain(..end);
                }
            } else if kind == HEADERS && flags & END_STREAM != 0 && !upward && journal.attached.remove(&client) {
                journal.events.push(Entry::Left { client, cleanly: true });
            }
            drop(journal);
            to.write_all(&frame)?;
        }
    }
}

impl Journal {
    pub fn batch_ids(&self) -> Vec<String> {
        self.batches.keys().cloned().collect()
    }

    fn note_request(&mut self, request: ConsumeRequest) {
        let settlements = match request.request.unwrap() {
            Request::Settle(settle) => settle.settlements,
            Request::Window(window) => return self.windows.extend(window.max_records),
            Request::HandOver(_) => return,
            Request::Subscribe(subscribe) => return self.subscriptions.extend(subscribe.subscription),
        };
        for mut settlement in settlements {
            let (batch, partition, offsets) = &self.batches[&settlement.batch];
            if settlement.all {
                settlement.offsets = offsets.clone();
            }
            let outcome = match settlement.outcome() {
                Outcome::Ack => Some(history::Outcome::Ack),
                Outcome::Retry => Some(history::Outcome::Retry),
                Outcome::Reject => Some(history::Outcome::Reject),
                Outcome::Release | Outcome::NotNow => Some(history::Outcome::Release),
                Outcome::Extend | Outcome::Unspecified => None,
            };
            let offsets = settlement.offsets.clone();
            self.events.extend(outcome.map(|outcome| Entry::Settled { batch: *batch, offsets, outcome }));
            self.settlements.push((*partition, settlement));
        }
    }

    fn note_response(&mut self, client: history::Client, response: ConsumeResponse) {
        let numbers = |some: Partitions| some.partitions.into_iter().map(|each| each.partition() as history::Partition);
        for event in response.events {
            match event.event.unwrap() {
                Event::Subscribed(subscribed) => {
                    self.attached.insert(client);
                    self.streams += 1;
                    self.in_force.extend(subscribed.subscription);
                }
                Event::Assigned(some) => {
                    self.events.extend(numbers(some).map(|partition| Entry::Assigned { client, partition }));
                }
                Event::Revoking(some) | Event::Revoked(some) => {
                    self.events.extend(numbers(some).map(|partition| Entry::Revoked { client, partition }));
                }
                Event::Withdrawn(some) => {
                    self.withdrawals += 1;
                    let known = some.batches.iter().filter_map(|id| self.batches.get(id));
                    self.events.extend(known.map(|&(batch, ..)| Entry::Withdrawn { batch }));
                }
                Event::Stale(late) => {
                    self.events.push(Entry::Stale { batch: self.batches[&late.batch].0, offsets: late.offsets });
                }
                Event::Notice(_) => {}
            }
        }
        for message in response.batches {
            let (batch, partition) = (self.batches.len() as history::Batch, message.partition());
            let digested = |record: &Record| (record.offset(), digest(record.key.as_deref(), record.value.as_deref()));
            let records = message.records.iter().map(digested).collect();
            let owner = client >> 32;
            self.events.push(Entry::Delivered { owner, client, batch, partition: partition as u32, records });
            self.delivered.extend(message.records.iter().map(|record| (partition, record.offset())));
            self.batches.insert(message.id.clone(), (batch, partition, offsets([&message])));
        }
    }
}
