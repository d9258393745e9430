//! A checkpoint as text. We write `or2:`, and read `or1:` too.

use std::ops::Range;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use prost::{Message, encoding::decode_varint};

use super::{Anchor, Checkpoint, Counts, Done, Hold, Lane, Suspicion, Trouble};
use crate::model::{TopicId, TopicPartition};

const PREFIX: &str = "or2:";
const OR1_PREFIX: &str = "or1:";
const WORD: usize = 4;
/// In the year 6429. Much later times cannot be printed.
const LATEST_MS: u64 = 1 << 47;

/// The log that a checkpoint speaks of.
#[derive(Clone, Debug)]
pub struct LogIdentity {
    pub cluster_id: String,
    pub name: TopicPartition,
    pub topic_id: TopicId,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reading {
    Ours(Checkpoint),
    /// The commit was made for an earlier topic of this name, so its offset means nothing either.
    EarlierTopic,
    /// Another tool wrote it, it is damaged, or it was copied from another offset, partition or cluster.
    Foreign,
}

/// `docs/reference/checkpoint.md` says what each field means.
#[derive(Message)]
struct Body {
    #[prost(int32, optional, tag = "1")]
    leader_epoch: Option<i32>,
    #[prost(uint64, repeated, tag = "2")]
    runs: Vec<u64>,
    #[prost(uint64, tag = "3")]
    horizon: u64,
    #[prost(uint64, repeated, tag = "4")]
    lanes_at: Vec<u64>,
    #[prost(uint64, repeated, tag = "5")]
    lanes_after: Vec<u64>,
    #[prost(uint64, repeated, tag = "6")]
    lanes_by_hash: Vec<u64>,
    #[prost(bytes = "vec", tag = "7")]
    hashes: Vec<u8>,
    #[prost(uint64, repeated, tag = "8")]
    lane_records: Vec<u64>,
    #[prost(uint64, repeated, tag = "9")]
    troubles: Vec<u64>,
    #[prost(uint64, tag = "10")]
    written_at_s: u64,
    #[prost(uint64, optional, tag = "11")]
    paused_at_ms: Option<u64>,
    #[prost(uint32, optional, tag = "12")]
    first_partitions: Option<u32>,
    #[prost(uint64, tag = "13")]
    done: u64,
    #[prost(uint64, tag = "14")]
    blocked: u64,
    #[prost(bool, tag = "15")]
    blocks_all: bool,
    #[prost(uint64, repeated, tag = "16")]
    pooled_hashes: Vec<u64>,
}

/// Turns ascending offsets into the distances between them, and back.
struct Steps(i64);

impl Steps {
    fn to(&mut self, offset: i64) -> u64 {
        u64::try_from(offset - std::mem::replace(&mut self.0, offset)).expect("a checkpoint's offsets ascend")
    }

    fn by(&mut self, distance: u64) -> Option<i64> {
        self.0 = self.0.checked_add_unsigned(distance)?;
        Some(self.0)
    }
}

impl Body {
    fn of(offset: i64, checkpoint: &Checkpoint) -> Self {
        let Checkpoint { done, troubles, written_at_s, paused_at_ms, first_partitions, counts } = checkpoint;
        let lanes_with = |anchor| {
            let mut steps = Steps(offset);
            done.lanes.iter().filter(|lane| lane.anchor == anchor).map(|lane| steps.to(lane.offset)).collect()
        };
        let [gone, anchored] =
            [true, false].map(|gone| done.lanes.iter().filter(move |lane| (lane.anchor == Anchor::Gone) == gone));
        let has_waits = troubles.iter().any(|trouble| trouble.hold.is_some_and(|hold| hold != Hold::Parked));
        let (mut steps, mut hashes) = (Steps(offset), Steps(0));
        Self {
            leader_epoch: (done.leader_epoch >= 0).then_some(done.leader_epoch),
            runs: done.ranges.iter().flat_map(|range| [steps.to(range.start), steps.to(range.end)]).collect(),
            horizon: done.horizon.max(offset).abs_diff(offset),
            lanes_at: lanes_with(Anchor::First),
            lanes_after: lanes_with(Anchor::Previous),
            lanes_by_hash: lanes_with(Anchor::Gone),
            hashes: gone.chain(anchored.clone()).map_while(|lane| lane.hash).flat_map(u16::to_be_bytes).collect(),
            lane_records: anchored.map_while(|lane| lane.records).collect(),
            troubles: write_troubles(offset, troubles),
            written_at_s: if has_waits { *written_at_s } else { 0 },
            paused_at_ms: *paused_at_ms,
            first_partitions: *first_partitions,
            done: counts.done,
            blocked: counts.blocked,
            blocks_all: counts.blocks_all,
            pooled_hashes: done.pooled_hashes.iter().map(|&hash| hashes.to(hash.into())).collect(),
        }
    }

    fn read(self, offset: i64) -> Option<Checkpoint> {
        let horizon = if self.horizon == 0 { 0 } else { Steps(offset).by(self.horizon)? };
        let mut hashes = Steps(0);
        let done = Done {
            pooled_hashes: self
                .pooled_hashes
                .iter()
                .map(|&step| hashes.by(step)?.try_into().ok())
                .collect::<Option<_>>()?,
            ranges: read_runs(offset, &self.runs)?,
            horizon,
            lanes: self.read_lanes(offset).filter(|lanes| lanes.last().is_none_or(|last| last.offset < horizon))?,
            leader_epoch: self.leader_epoch.unwrap_or(-1).max(-1),
        };
        Some(Checkpoint {
            done,
            troubles: read_troubles(offset, &self.troubles)?,
            written_at_s: self.written_at_s,
            paused_at_ms: self.paused_at_ms.map(|time| time.min(LATEST_MS)),
            first_partitions: self.first_partitions,
            counts: Counts { done: self.done, blocked: self.blocked, blocks_all: self.blocks_all },
        })
    }

    fn read_lanes(&self, offset: i64) -> Option<Vec<Lane>> {
        let mut lanes = Vec::with_capacity(self.lanes_at.len() + self.lanes_after.len() + self.lanes_by_hash.len());
        let mut hashes = self.hashes.as_chunks().0.iter().copied().map(u16::from_be_bytes);
        let lists = [
            (Anchor::Gone, &self.lanes_by_hash),
            (Anchor::First, &self.lanes_at),
            (Anchor::Previous, &self.lanes_after),
        ];
        for (anchor, distances) in lists {
            let mut steps = Steps(offset);
            for &distance in distances {
                let hash = if anchor == Anchor::Gone { Some(hashes.next()?) } else { None };
                lanes.push(Lane { offset: steps.by(distance)?, anchor, hash, records: None });
            }
        }
        lanes.sort_unstable();
        let mut counts = self.lane_records.iter().copied();
        for lane in lanes.iter_mut().filter(|lane| lane.anchor != Anchor::Gone) {
            (lane.hash, lane.records) = (hashes.next(), counts.next());
        }
        Some(lanes)
    }
}

fn read_runs(offset: i64, numbers: &[u64]) -> Option<Vec<Range<i64>>> {
    let (mut steps, (pairs, [])) = (Steps(offset), numbers.as_chunks()) else { return None };
    pairs.iter().map(|&[passed, done]| Some(steps.by(passed)?..steps.by(done).filter(|_| done > 0)?)).collect()
}

const SUSPICIONS: [Suspicion; 4] = [Suspicion::None, Suspicion::Once, Suspicion::Hangs, Suspicion::Crashes];

fn write_troubles(offset: i64, troubles: &[Trouble]) -> Vec<u64> {
    let (mut steps, mut numbers) = (Steps(offset), Vec::new());
    for trouble in troubles {
        let (hold, wait) = match trouble.hold {
            None => (0, None),
            Some(Hold::Backoff { seconds }) => (1, Some(seconds)),
            Some(Hold::NotNow { seconds }) => (2, Some(seconds)),
            Some(Hold::Parked) => (3, None),
        };
        let state = u64::from(trouble.attempts) << 4 | (trouble.suspicion as u64) << 2 | hold;
        numbers.extend([steps.to(trouble.offset), state].into_iter().chain(wait.map(u64::from)));
    }
    numbers
}

fn read_troubles(offset: i64, numbers: &[u64]) -> Option<Vec<Trouble>> {
    let (mut steps, mut numbers, mut troubles) = (Steps(offset), numbers.iter().copied(), Vec::new());
    while let Some(distance) = numbers.next() {
        let (offset, state) = (steps.by(distance)?, numbers.next()?);
        let hold = match state & 3 {
            0 => None,
            1 => Some(Hold::Backoff { seconds: numbers.next()?.try_into().ok()? }),
            2 => Some(Hold::NotNow { seconds: numbers.next()?.try_into().ok()? }),
            _ => Some(Hold::Parked),
        };
        let (attempts, suspicion) = ((state >> 4).try_into().ok()?, SUSPICIONS[(state >> 2 & 3) as usize]);
        troubles.push(Trouble { offset, attempts, suspicion, hold });
    }
    Some(troubles)
}

fn read_or1(offset: i64, mut body: &[u8]) -> Option<Checkpoint> {
    let leader_epoch = i32::try_from(i128::from(decode_varint(&mut body).ok()?) - 1).ok()?;
    let mut numbers = Vec::new();
    while !body.is_empty() {
        numbers.push(decode_varint(&mut body).ok()?);
    }
    let ranges = read_runs(offset, &numbers)?;
    let counts = Counts { done: ranges.iter().map(|range| range.end.abs_diff(range.start)).sum(), ..Counts::default() };
    Some(Checkpoint { done: Done { ranges, leader_epoch, ..Done::default() }, counts, ..Checkpoint::default() })
}

/// How many characters `LogIdentity::write` makes of it.
pub fn encoded_len(offset: i64, checkpoint: &Checkpoint) -> usize {
    PREFIX.len() + ((WORD + Body::of(offset, checkpoint).encoded_len() + WORD) * 4).div_ceil(3)
}

impl LogIdentity {
    fn topic_mark(&self) -> [u8; WORD] {
        let TopicId(id) = self.topic_id;
        if id == 0 { [0; WORD] } else { crc32fast::hash(&id.to_be_bytes()).to_be_bytes() }
    }

    /// `salt` keeps the bytes of one format from passing for those of another.
    fn checksum(&self, salt: &str, offset: i64, bytes: &[u8]) -> [u8; WORD] {
        let (Self { cluster_id, name, .. }, mut crc) = (self, crc32fast::Hasher::new());
        crc.update(format!("{salt}{cluster_id}/{}/{}/{offset}/", name.topic, name.partition).as_bytes());
        crc.update(bytes);
        crc.finalize().to_be_bytes()
    }

    /// Nothing in `checkpoint` may lie below `offset`.
    pub fn write(&self, offset: i64, checkpoint: &Checkpoint) -> String {
        let mut bytes = [&self.topic_mark()[..], &Body::of(offset, checkpoint).encode_to_vec()].concat();
        bytes.extend(self.checksum(PREFIX, offset, &bytes));
        format!("{PREFIX}{}", STANDARD_NO_PAD.encode(bytes))
    }

    pub fn read(&self, offset: i64, metadata: &[u8]) -> Reading {
        self.try_read(offset, metadata).unwrap_or(Reading::Foreign)
    }

    fn try_read(&self, offset: i64, metadata: &[u8]) -> Option<Reading> {
        let is_or1 = metadata.starts_with(OR1_PREFIX.as_bytes());
        let (prefix, salt) = if is_or1 { (OR1_PREFIX, "") } else { (PREFIX, PREFIX) };
        let bytes = STANDARD_NO_PAD.decode(metadata.strip_prefix(prefix.as_bytes())?).ok()?;
        let (sealed, checksum) = bytes.split_last_chunk()?;
        let (mark, body) = sealed.split_first_chunk()?;
        if *checksum != self.checksum(salt, offset, sealed) {
            return None;
        }
        // A broker that is upgraded gives its topics ids, and they are still the same topics.
        if ![self.topic_mark(), *mark].contains(&[0; WORD]) && *mark != self.topic_mark() {
            return Some(Reading::EarlierTopic);
        }
        if is_or1 { read_or1(offset, body) } else { Body::decode(body).ok()?.read(offset) }.map(Reading::Ours)
    }
}
