//! Which acks a transaction takes, when its checkpoint and its size both have little room.

use super::rig::*;
use crate::{delivery::*, model::*};

const RECORDS: i64 = 200;

/// Plays the store for the next transaction. Returns the committed offset, and the records whose outputs it has written.
fn transact(rig: &mut Rig, metadata_limit: usize) -> Option<(i64, Vec<i64>)> {
    rig.wait(1.0);
    let Committed { position, metadata } = rig.core.poll_commit(rig.now)?.remove(0).1;
    if metadata.len() > metadata_limit {
        rig.core.transaction_ended(TransactionEnd::Aborted(CommitFailure::MetadataTooLarge, String::new()), rig.now);
        return None;
    }
    let written = rig.core.transaction().unwrap().outputs.iter().map(|list| list[0].record.timestamp_ms).collect();
    // Slow brokers keep transactions small.
    rig.wait(9.0);
    rig.core.transaction_ended(TransactionEnd::Committed, rig.now);
    Some((position.offset, written))
}

#[test]
fn acks_in_any_order_are_all_committed_once_however_small_the_checkpoint() {
    for seed in 0..15 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut rig, limit) = (Rig::new(Policy { exactly_once: true, ..policy(KEYED) }, 1), rng.usize(40..128));
        let window = Window { max_batch_records: Some(1000), ..Window::default() };
        rig.attach_with(ClientOptions { window, ack_deadline: secs(1e6), text: false, hands_over: false });
        let keys = Vec::from_iter((0..RECORDS).map(i64::to_be_bytes));
        rig.fetch_into(0, keys.iter().map(|key| Some(&key[..])), b"value");
        let batch = rig.take_one();
        let (mut first, mut late): (Vec<_>, Vec<_>) = (0..RECORDS).partition(|_| rng.u8(..3) > 0);
        rng.shuffle(&mut late);
        first.extend(late);

        let (mut acks, mut written, mut committed) = (first.into_iter(), Vec::new(), 0);
        for _ in 0..500 {
            for offset in acks.by_ref().take(rng.usize(..60)) {
                let record =
                    NewRecord { value: Some(vec![0; 1000].into()), timestamp_ms: offset, ..Default::default() };
                let outputs = [Output { topic: "out".into(), record }].into();
                assert_eq!(rig.settle(&batch, &[offset], Outcome::AckWith { outputs, has_fixed_topic: false }), []);
            }
            if let Some((offset, outputs)) = transact(&mut rig, limit) {
                committed = offset;
                written.extend(outputs);
            }
            if committed == RECORDS {
                break;
            }
        }

        written.sort_unstable();
        assert_eq!((committed, written), (RECORDS, Vec::from_iter(0..RECORDS)), "seed {seed}");
    }
}
