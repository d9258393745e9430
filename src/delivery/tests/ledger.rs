//! The ledger against a plain model: two sets of offsets.

use std::collections::BTreeSet;

use super::rig::chunk;
use crate::{delivery::ledger::Ledger, model::Position};

#[test]
fn the_ledger_agrees_with_two_sets() {
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (gaps, mut position) = (rng.f32() * 0.6, rng.i64(0..5));
        let mut ledger = Ledger::new(Position::at(position));
        // Offsets that exist, by whether they are done.
        let mut done = BTreeSet::new();
        let mut open = BTreeSet::new();
        let mut slots = Vec::new();
        for _ in 0..150 {
            match rng.u8(..10) {
                0 | 1 => {
                    let end = position + rng.i64(1..30);
                    let offsets: Vec<_> = (position..end).filter(|_| rng.f32() >= gaps).collect();
                    let done_before = if rng.bool() { rng.f32() } else { 0.0 };
                    let flags: Vec<_> = offsets.iter().map(|_| rng.f32() < done_before).collect();
                    for (&offset, &is_done) in offsets.iter().zip(&flags) {
                        if is_done { &mut done } else { &mut open }.insert(offset);
                    }
                    if !offsets.is_empty() {
                        ledger.append(chunk(offsets.iter().map(|&offset| (offset, None)), b"value"), &flags);
                    }
                    position = end;
                    ledger.advance(Position::at(position));
                }
                2 => ledger.compact(),
                5 if rng.bool() => {
                    let unseen = open
                        .iter()
                        .copied()
                        .filter(|&offset| ledger.next_unseen().is_some_and(|it| it.0.offset <= offset));
                    if let Some(offset) = rng.choice(unseen.collect::<Vec<_>>()) {
                        ledger.complete_unseen(ledger.find(offset).unwrap());
                        assert!(open.remove(&offset) && done.insert(offset), "seed {seed}");
                    }
                }
                3 | 4 => {
                    for _ in 0..rng.usize(..20) {
                        let Some((slot, _)) = ledger.next_unseen() else { break };
                        slots.push(slot);
                        ledger.pass_unseen();
                    }
                }
                _ => {
                    for _ in 0..rng.usize(..8).min(slots.len()) {
                        let slot = slots.swap_remove(rng.usize(..slots.len()));
                        assert_eq!(ledger.record(slot).offset, slot.offset, "seed {seed}");
                        ledger.complete(slot);
                        assert!(open.remove(&slot.offset) && done.insert(slot.offset), "seed {seed}");
                    }
                }
            }
            let point = ledger.oldest().map_or(position, |slot| slot.offset);
            assert_eq!(
                (point, ledger.records()),
                (open.first().copied().unwrap_or(position), open.len()),
                "seed {seed}"
            );
            assert_eq!(ledger.bytes() == 0, open.is_empty(), "seed {seed}");
            let ranges = ledger.done_ranges(usize::MAX).unwrap();
            assert!(ranges.windows(2).all(|pair| pair[0].end < pair[1].start), "seed {seed}: {ranges:?}");
            let covered: BTreeSet<i64> = ranges.iter().flat_map(Clone::clone).collect();
            assert!(
                ranges.iter().all(|range| point <= range.start && range.start < range.end),
                "seed {seed}: {ranges:?}"
            );
            assert!(
                covered.is_disjoint(&open) && done.range(point..).all(|o| covered.contains(o)),
                "seed {seed}: {ranges:?}"
            );
            assert_eq!(covered.range(position..).next(), None, "seed {seed}: {ranges:?}");
            assert!(
                ranges.iter().all(|range| range.clone().any(|offset| done.contains(&offset))),
                "seed {seed}: a mere gap is in {ranges:?}"
            );
            let limit = rng.usize(..4);
            let lowest = ledger.done_ranges(limit).unwrap();
            assert_eq!(lowest.len(), ranges.len().min(limit), "seed {seed}");
            assert!(lowest.iter().zip(&ranges).all(|(a, b)| a.start == b.start && a.end <= b.end), "seed {seed}");
        }
    }
}
