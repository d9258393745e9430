//! What a stored commit says is done, read as `docs/reference/checkpoint.md` specifies and with none of the product's code.

use std::{collections::BTreeSet, ops::Range};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use prost::Message;

use super::{Topic, eventually_eq, range};

/// The fields that say what is done.
#[derive(Clone, Message)]
pub struct Checkpoint {
    #[prost(uint64, repeated, tag = "2")]
    runs: Vec<u64>,
    #[prost(uint64, tag = "3")]
    pub horizon: u64,
    #[prost(uint64, repeated, tag = "4")]
    lanes_at: Vec<u64>,
    #[prost(uint64, repeated, tag = "5")]
    lanes_after: Vec<u64>,
    #[prost(uint64, repeated, tag = "6")]
    lanes_by_hash: Vec<u64>,
}

impl Checkpoint {
    /// None if it is another consumer's.
    pub fn parse(metadata: &str) -> Option<Self> {
        let bytes = STANDARD_NO_PAD.decode(metadata.strip_prefix("or2:")?).unwrap();
        // Between the topic mark and the checksum.
        Some(Self::decode(&bytes[4..bytes.len() - 4]).unwrap())
    }

    pub fn has_acks(&self) -> bool {
        self.horizon > 0 || !self.runs.is_empty()
    }

    /// The offsets above `offset` that are done. `log` has each record's offset and key, in order from `offset` on.
    pub fn done<K: Ord>(&self, offset: i64, log: impl Iterator<Item = (i64, Option<K>)>) -> Vec<Range<i64>> {
        assert_eq!(self.lanes_by_hash, [0; 0], "this reader knows no hashes");
        let [runs, at, after] = [&self.runs, &self.lanes_at, &self.lanes_after].map(|distances| {
            let mut sum = offset;
            let add = |&distance: &u64| {
                sum += distance as i64;
                sum
            };
            distances.iter().map(add).collect::<Vec<_>>()
        });
        let mut done: Vec<_> = runs.chunks(2).map(|run| run[0]..run[1]).collect();
        let (horizon, mut next, mut keys) = (offset + self.horizon as i64, offset, BTreeSet::new());
        for (record, key) in log.take_while(|&(record, _)| record < horizon) {
            let is_first = at.binary_search(&record).is_ok();
            if is_first || key.as_ref().is_some_and(|key| keys.contains(key)) {
                done.push(std::mem::replace(&mut next, record + 1)..record);
            }
            keys.extend(key.filter(|_| is_first || after.binary_search(&record).is_ok()));
        }
        done.push(next..horizon);
        done.retain(|range| !range.is_empty());
        done
    }
}

impl Topic {
    /// The offset and the metadata that are stored for partition 0.
    pub fn commit(&self) -> (i64, String) {
        self.offsets.commit_of(&self.name, 0).expect("nothing is committed")
    }

    /// The offsets of partition 0 that lie below the commit or that its checkpoint has as done.
    pub fn done(&self) -> Vec<i64> {
        let Some((offset, metadata)) = self.offsets.commit_of(&self.name, 0) else { return Vec::new() };
        let checkpoint = Checkpoint::parse(&metadata).expect("there is no checkpoint");
        let log = if checkpoint.horizon > 0 { self.read(0) } else { Vec::new() };
        let keys = log.into_iter().filter(|record| record.offset >= offset).map(|record| (record.offset, record.key));
        let above: BTreeSet<_> = checkpoint.done(offset, keys).into_iter().flatten().collect();
        range(0..offset).into_iter().chain(above).collect()
    }

    #[track_caller]
    pub fn await_done(&self, expected: &[i64]) {
        eventually_eq("the offsets that are committed as done", expected.to_vec(), || self.done());
    }
}
