//! The input is an offset, a limit on the length, a format, and a checkpoint's body. The target adds the checksum, which
//! a fuzzer would not find by itself.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use bytes::Buf;

use crate::{
    checkpoint::{Anchor, Checkpoint, Done, Hold, Lane, LogIdentity, Reading, Suspicion, Terms, Trouble, fit},
    memory,
    model::{TopicId, TopicPartition},
};

fn log() -> LogIdentity {
    LogIdentity { cluster_id: "cluster".into(), name: TopicPartition::new("orders", 3), topic_id: TopicId(7) }
}

/// As `docs/reference/checkpoint.md` specifies it.
fn seal(is_or1: bool, offset: i64, body: &[u8]) -> String {
    let (prefix, salt) = if is_or1 { ("or1:", "") } else { ("or2:", "or2:") };
    let checksum = crc32fast::hash(&[format!("{salt}cluster/orders/3/{offset}/").as_bytes(), body].concat());
    format!("{prefix}{}", STANDARD_NO_PAD.encode([body, &checksum.to_be_bytes()].concat()))
}

pub fn check(mut input: &[u8]) -> bool {
    let (Ok(offset), Ok(max_len), Ok(format)) = (input.try_get_i64(), input.try_get_u8(), input.try_get_u8()) else {
        return false;
    };
    // A stored offset is never negative.
    let (log, offset, max_len) = (log(), offset & i64::MAX, usize::from(max_len));
    // Metadata that another tool wrote has no checksum.
    log.read(offset, input);

    let sealed = seal(format == 1, offset, input);
    let reading = memory::within(1024 + 96 * sealed.len(), || log.read(offset, sealed.as_bytes()));
    let Reading::Ours(checkpoint) = reading else { return false };
    let (done, mut next) = (&checkpoint.done, offset);
    for range in &done.ranges {
        assert!(next <= range.start && range.start < range.end, "{done:?} is out of order");
        next = range.end;
    }
    assert!(done.lanes.is_sorted_by_key(|lane| lane.offset) && checkpoint.troubles.is_sorted_by_key(|it| it.offset));
    assert!(done.leader_epoch >= -1 && done.lanes.iter().all(|lane| (offset..done.horizon).contains(&lane.offset)));
    assert_eq!(log.read(offset ^ 1, sealed.as_bytes()), Reading::Foreign, "it was taken for another offset's");

    let Reading::Ours(again) = log.read(offset, log.write(offset, &checkpoint).as_bytes()) else { panic!("{done:?}") };
    assert_eq!((&again.done, &again.troubles), (done, &checkpoint.troubles));

    // A checkpoint that is cut may forget what was done, but must never claim more.
    let terms = Terms { max_len, stored: &Done::default(), lanes_with_troubles: 3, may_be_compacted: true };
    if let Some(fitted) = fit(offset, &checkpoint, terms) {
        let cut = log.write(offset, &fitted.checkpoint);
        assert!(cut.len() <= max_len, "{cut} is longer than {max_len}");
        let Reading::Ours(Checkpoint { done: kept, .. }) = log.read(offset, cut.as_bytes()) else { panic!("{cut}") };
        let lanes = |done: &Done| done.lanes.iter().map(|lane| (lane.offset, lane.anchor)).collect::<Vec<_>>();
        let offsets = |done: &Done| done.ranges.iter().map(|range| range.end - range.start).sum::<i64>();
        assert!(kept.end() <= fitted.complete_to && kept.horizon <= done.horizon, "{kept:?}");
        assert!(lanes(&kept) == lanes(&done.below(kept.horizon)) && offsets(&kept) <= offsets(done), "{kept:?}");
        assert_eq!(kept.leader_epoch, done.leader_epoch);
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |offset: i64, done, troubles| {
        let written = log().write(offset, &Checkpoint { done, troubles, ..Checkpoint::default() });
        let sealed = STANDARD_NO_PAD.decode(&written["or2:".len()..]).unwrap();
        [&offset.to_be_bytes()[..], &[60, 2], &sealed[..sealed.len() - 4]].concat()
    };
    let ranges = |leader_epoch, ranges| Done { ranges, leader_epoch, ..Done::default() };
    let anchors = [Anchor::First, Anchor::Previous, Anchor::Gone].into_iter().cycle();
    let lanes = (100..130).zip(anchors).map(|(offset, anchor)| Lane { offset, anchor, hash: Some(7), records: None });
    let trouble = |offset, hold| Trouble { offset, attempts: 3, suspicion: Suspicion::Once, hold: Some(hold) };
    let troubles = vec![trouble(100, Hold::Parked), trouble(103, Hold::Backoff { seconds: 3600 })];
    vec![
        seed(0, Done::default(), Vec::new()),
        seed(100, Done { horizon: 9000, lanes: lanes.collect(), ..ranges(5, vec![101..103, 200..70_000]) }, troubles),
        seed(7, ranges(i32::MAX, (4..60).map(|n| 2 * n..2 * n + 1).collect()), Vec::new()),
        seed(1 << 62, ranges(0, vec![(1 << 62) + 1..(1 << 62) + 2, i64::MAX - 1..i64::MAX]), Vec::new()),
        // An `or1:` with no topic mark, the leader epoch 7, and two runs.
        [&100_i64.to_be_bytes()[..], &[60, 1], &[0, 0, 0, 0, 8, 2, 3, 1, 1]].concat(),
    ]
}
