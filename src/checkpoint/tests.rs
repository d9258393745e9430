#![allow(clippy::single_range_in_vec_init, reason = "lists of ranges are what is compared")]

use fastrand::Rng;

use super::*;
use crate::model::{TopicId, TopicPartition};

fn log(partition: i32) -> LogIdentity {
    LogIdentity { cluster_id: "cluster".into(), name: TopicPartition::new("orders", partition), topic_id: TopicId(7) }
}

fn terms(stored: &Done, max_len: usize) -> Terms<'_> {
    Terms { max_len, stored, lanes_with_troubles: usize::MAX, may_be_compacted: true }
}

fn random(rng: &mut Rng, offset: i64) -> Checkpoint {
    let scale = 1 << rng.u32(1..30);
    let ascending = |rng: &mut Rng| {
        let (mut next, count) = (offset, rng.choice([0, 3, 60, 2000]).unwrap());
        let step = |_| {
            next += rng.i64(1..scale);
            next
        };
        (0..count).map(step).collect::<Vec<_>>()
    };
    let ranges = ascending(rng).as_chunks().0.iter().map(|&[start, end]| start..end).collect();
    let lane = |offset, rng: &mut Rng| {
        let anchor = rng.choice([Anchor::Gone, Anchor::First, Anchor::First, Anchor::Previous]).unwrap();
        Lane { offset, anchor, hash: Some(rng.u16(..)), records: (anchor != Anchor::Gone).then(|| rng.u64(..1000)) }
    };
    let lanes: Vec<_> = ascending(rng).into_iter().map(|offset| lane(offset, rng)).collect();
    let trouble = |offset, rng: &mut Rng| {
        let (seconds, suspicion) = (rng.u32(..), rng.choice([Suspicion::None, Suspicion::Hangs]).unwrap());
        let holds = [Hold::Parked, Hold::Backoff { seconds }, Hold::NotNow { seconds }];
        Trouble { offset, attempts: rng.u32(..20), suspicion, hold: holds.get(rng.usize(..4)).copied() }
    };
    let horizon = lanes.last().map_or(0, |last| last.offset + rng.i64(1..scale));
    Checkpoint {
        done: Done { ranges, horizon, lanes, pooled_hashes: Vec::new(), leader_epoch: rng.i32(-1..5) },
        troubles: ascending(rng).into_iter().map(|offset| trouble(offset, rng)).collect(),
        written_at_s: 0,
        paused_at_ms: rng.bool().then(|| rng.u64(..1 << 42)),
        first_partitions: rng.bool().then(|| rng.u32(..3)),
        counts: Counts { done: rng.u64(..1 << 20), blocked: rng.u64(..9), blocks_all: rng.bool() },
    }
}

#[test]
fn what_fits_is_read_as_it_was_written_and_claims_no_more_than_the_whole() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let (offset, max_len) = (rng.i64(0..1 << 50), rng.usize(60..5000));
        let whole = random(rng, offset);
        let Fitted { checkpoint, complete_to } = fit(offset, &whole, terms(&Done::default(), max_len)).unwrap();
        let text = log(0).write(offset, &checkpoint);

        assert!(text.len() <= max_len && text.len() == encoded_len(offset, &checkpoint), "seed {seed}");
        assert_eq!(log(0).read(offset, text.as_bytes()), Reading::Ours(checkpoint.clone()), "seed {seed}");
        let outline = |done: &Done| {
            (done.ranges.clone(), done.horizon, done.lanes.iter().map(|it| (it.offset, it.anchor)).collect::<Vec<_>>())
        };
        assert_eq!(outline(&checkpoint.done), outline(&whole.done.below(complete_to)), "seed {seed}");
        let is_told = |(kept, lane): (&Lane, &Lane)| {
            kept.hash == lane.hash || checkpoint.done.pooled_hashes.contains(&lane.hash.unwrap())
        };
        assert!(
            checkpoint.done.lacks_hashes() || checkpoint.done.lanes.iter().zip(&whole.done.lanes).all(is_told),
            "seed {seed}"
        );
        assert!(whole.troubles.starts_with(&checkpoint.troubles), "seed {seed}");
        assert!(checkpoint == whole || text.len() + 24 > max_len - max_len / 16, "seed {seed}: room is left");
    }
}

#[test]
fn what_is_stored_as_done_is_kept_or_nothing_fits() {
    let lane = |offset| Lane { offset, anchor: Anchor::First, hash: None, records: None };
    let done = Done { horizon: 9000, lanes: (0..4000).map(lane).collect(), ..Done::default() };
    let whole = Checkpoint { done, ..Checkpoint::default() };

    let kept = fit(0, &whole, terms(&Done { ranges: vec![8000..8500], ..Done::default() }, 4096)).unwrap();
    assert!(kept.checkpoint.done.ranges == [8000..8500] && kept.complete_to < 4000);
    assert!(fit(0, &whole, terms(&Done { horizon: 3500, ..Done::default() }, 4096)).is_none());
}

#[test]
fn damage_is_never_read_as_another_checkpoint() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let intact = log(0).write(10, &random(rng, 10)).into_bytes();
        let mut text = intact.clone();
        let at = rng.usize(..text.len().min(200));
        match rng.u8(..4) {
            0 => text.truncate(at),
            1 => text[at] = rng.u8(..),
            2 => text[2] = b'1',
            _ => text.insert(at, rng.alphanumeric() as u8),
        }
        assert!(text == intact || log(0).read(10, &text) == Reading::Foreign, "seed {seed}");
    }
}

#[test]
fn a_checkpoint_speaks_only_of_its_own_place() {
    let checkpoint = Checkpoint { done: Done { ranges: vec![11..12], ..Done::default() }, ..Checkpoint::default() };
    let text = log(0).write(10, &checkpoint).into_bytes();
    assert_eq!(log(0).read(11, &text), Reading::Foreign);
    assert_eq!(log(1).read(10, &text), Reading::Foreign);
    let mirror = LogIdentity { cluster_id: "mirror".into(), topic_id: TopicId(8), ..log(0) };
    assert_eq!(mirror.read(10, &text), Reading::Foreign);
    assert_eq!(LogIdentity { name: TopicPartition::new("other", 0), ..log(0) }.read(10, &text), Reading::Foreign);
    assert_eq!(LogIdentity { topic_id: TopicId(8), ..log(0) }.read(10, &text), Reading::EarlierTopic);
    assert_eq!(LogIdentity { topic_id: TopicId(0), ..log(0) }.read(10, &text), Reading::Ours(checkpoint));
    for foreign in [&b""[..], b"or1:", b"or2:AAAAAAAAAAA", b"or3:AAAAAAAAAAA", b"\xff\x00", b"bgAAAAAAAAA="] {
        assert_eq!(log(0).read(10, foreign), Reading::Foreign);
    }
}

/// The rows under "Test vectors" whose metadata has this prefix.
fn vectors(prefix: &str) -> Vec<Vec<&'static str>> {
    let vectors = include_str!("../../docs/reference/checkpoint.md").split("## Test vectors").nth(1).unwrap();
    let rows = vectors.lines().filter(|line| line.starts_with('|') && line.contains(&format!("`{prefix}")));
    rows.map(|line| line.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect()).collect()
}

fn documented_log(topic_id: &str, partition: &str) -> LogIdentity {
    LogIdentity {
        cluster_id: "MkU3OEVBNTcwNTJENDM2Qg".into(),
        name: TopicPartition::new("orders", partition.parse().unwrap()),
        topic_id: TopicId(u128::from_str_radix(topic_id, 16).unwrap()),
    }
}

#[test]
fn the_documented_or1_vectors_are_read_whole() {
    let rows = vectors("or1:");
    assert_eq!(rows.len(), 5);
    for row in rows {
        let [_, topic_id, partition, offset, epoch, done, text, _] = row[..] else { panic!("{row:?}") };
        let range = |text: &str| text.split_once("..").map(|(start, end)| start.parse().unwrap()..end.parse().unwrap());
        let ranges = done.split(", ").filter_map(range).collect();
        let reading = documented_log(topic_id, partition).read(offset.parse().unwrap(), text.as_bytes());
        let Reading::Ours(checkpoint) = reading else { panic!("{row:?}") };
        assert_eq!(checkpoint.done, Done { ranges, leader_epoch: epoch.parse().unwrap(), ..Done::default() });
    }
}

#[test]
fn the_documented_or2_vectors_hold_both_ways() {
    let lane =
        |offset, anchor, key: &str, records| Lane { offset, anchor, hash: Some(key_hash(key.as_bytes())), records };
    let trouble = |offset, attempts, suspicion, hold| Trouble { offset, attempts, suspicion, hold: Some(hold) };
    let lanes = vec![
        lane(100, Anchor::First, "customer-1", Some(4000)),
        lane(250, Anchor::Previous, "customer-2", Some(7)),
        lane(300, Anchor::Gone, "customer-3", None),
    ];
    let meant = [
        Checkpoint::default(),
        Checkpoint {
            done: Done { ranges: vec![102..105, 106..107], leader_epoch: 7, ..Done::default() },
            first_partitions: Some(12),
            counts: Counts { done: 4, ..Counts::default() },
            ..Checkpoint::default()
        },
        Checkpoint {
            done: Done { ranges: vec![120..121], horizon: 50_000, lanes, leader_epoch: 0, ..Done::default() },
            troubles: vec![trouble(100, 5, Suspicion::None, Hold::Parked)],
            counts: Counts { done: 45_893, blocked: 4000, blocks_all: false },
            ..Checkpoint::default()
        },
        Checkpoint {
            troubles: vec![trouble(100, 3, Suspicion::Once, Hold::Backoff { seconds: 3600 })],
            written_at_s: 1_800_000_000,
            paused_at_ms: Some(1_799_999_000_000),
            counts: Counts { done: 0, blocked: 20, blocks_all: true },
            ..Checkpoint::default()
        },
        Checkpoint {
            done: Done {
                horizon: 200,
                lanes: [100, 101]
                    .map(|offset| Lane { offset, anchor: Anchor::First, hash: None, records: None })
                    .into(),
                pooled_hashes: vec![300, 40_000],
                ..Done::default()
            },
            ..Checkpoint::default()
        },
    ];
    let (rows, log) = (vectors("or2:"), documented_log("123456789abcdef0123456789abcdef", "0"));
    assert_eq!(rows.len(), meant.len());
    for (row, meant) in rows.into_iter().zip(meant) {
        assert_eq!(log.write(100, &meant), row[2]);
        assert_eq!(log.read(100, row[2].as_bytes()), Reading::Ours(meant));
    }
}
