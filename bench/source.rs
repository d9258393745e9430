//! Makes a topic's records, for whichever producer sends them.

use std::io::Write;

use fastrand::Rng;

use crate::{
    keys::{KeyPicker, Keys},
    payload::Payload,
    topic::{Batching, Shape},
};

/// What a traced service adds to each record. A shape takes as many of them as it wants.
pub const HEADERS: &[(&str, &str)] = &[
    ("traceparent", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"),
    ("content-type", "application/json"),
    ("source", "checkout"),
];

/// Far more than the batches being filled hold together, so that no batch has the same text twice.
const TEXT_BYTES: usize = 16 << 20;

pub struct Source {
    shape: Shape,
    rng: Rng,
    keys: Option<KeyPicker>,
    value: Vec<u8>,
    /// For compressed batches, whose values are cut from it in turn. Otherwise one random filler does for all.
    text: Option<Vec<u8>>,
    /// The next sequence number of each lane.
    sequences: Vec<u32>,
    made: u64,
}

pub struct Record<'a> {
    pub partition: i32,
    pub key: Option<[u8; 4]>,
    pub value: &'a [u8],
}

impl Source {
    pub fn new(shape: Shape) -> Self {
        let mut value = vec![0; shape.value_bytes];
        // A fixed seed gives every benchmark the same records.
        let mut rng = Rng::with_seed(1);
        rng.fill(&mut value);
        let text = match shape.batching {
            Batching::Compressed { token_bytes, .. } => Some(events(&mut rng, token_bytes)),
            Batching::Full | Batching::Single => None,
        };
        let (keys, sequences) = (shape.keys.map(Keys::picker), vec![0; shape.lanes() as usize]);
        Self { shape, rng, keys, value, text, sequences, made: 0 }
    }

    /// The next record of a lane of the caller's choice.
    pub fn next_in(&mut self, lane: u32, due_ns: u64) -> Record<'_> {
        self.make(lane, due_ns, |payload, value| payload.write(value))
    }

    /// The next record, with the value that `encode` makes.
    pub fn next_with(&mut self, due_ns: u64, encode: impl Fn(Payload, &mut Vec<u8>)) -> Record<'_> {
        let lane = match &self.keys {
            Some(keys) => keys.pick(&mut self.rng),
            None => (self.made % u64::from(self.shape.partitions)) as u32,
        };
        self.make(lane, due_ns, encode)
    }

    fn make(&mut self, lane: u32, due_ns: u64, encode: impl Fn(Payload, &mut Vec<u8>)) -> Record<'_> {
        let Shape { partitions, value_bytes, keys, text_keys, work_us, .. } = self.shape;
        if let Some(text) = &self.text {
            let start = self.made as usize * value_bytes % (text.len() - value_bytes);
            self.value.copy_from_slice(&text[start..][..value_bytes]);
        }
        let work_us = self.rng.u32(work_us.0..=work_us.1);
        let sequence = &mut self.sequences[lane as usize];
        encode(Payload { lane, sequence: *sequence, due_ns, work_us }, &mut self.value);
        *sequence += 1;
        self.made += 1;
        let key = keys.map(|_| if text_keys { printable(lane) } else { lane.to_be_bytes() });
        Record { partition: (lane % partitions) as i32, key, value: &self.value }
    }
}

/// Six bits in each character, which tells 16 million lanes apart.
fn printable(lane: u32) -> [u8; 4] {
    [18_u32, 12, 6, 0].map(|shift| b'0' + ((lane >> shift) & 63) as u8)
}

/// JSON whose names repeat, and whose ids and amounts do not.
fn events(rng: &mut Rng, token_bytes: usize) -> Vec<u8> {
    let mut text = Vec::new();
    while text.len() < TEXT_BYTES {
        let mut pick = |words: &[&'static str]| words[rng.usize(..words.len())];
        let kind = pick(&["order_created", "order_paid", "order_shipped", "order_returned"]);
        let (country, channel) = (pick(&["DE", "US", "JP", "BR", "IN"]), pick(&["web", "ios", "android"]));
        let (id, customer) = (rng.u128(..), rng.u32(..10_000_000));
        let token: String = (0..token_bytes).map(|_| rng.alphanumeric()).collect();
        let (time_ms, cents) = (1_800_000_000_000 + text.len() as u64 / 64, rng.u32(..100_000));
        write!(text, r#"{{"event_id":"{id:032x}","event_type":"{kind}","occurred_at_ms":{time_ms},"token":"{token}","#)
            .and_then(|()| {
                write!(text, r#""customer":{{"id":{customer},"country":"{country}","channel":"{channel}"}},"#)
            })
            .and_then(|()| write!(text, r#""total":{{"cents":{cents},"currency":"EUR"}},"schema_version":3}}"#))
            .expect("a vector takes any write");
    }
    text
}
