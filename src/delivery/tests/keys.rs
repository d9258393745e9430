#![allow(clippy::single_range_in_vec_init, reason = "lists of ranges are what is compared")]

use super::rig::*;
use crate::{delivery::*, model::*};

fn keyed(policy: Policy, keys: &str) -> Rig {
    let mut rig = Rig::new(policy, 1);
    rig.client();
    rig.fetch(keys);
    rig
}

fn with_dead_letters(max_attempts: u32) -> Policy {
    let mut policy = policy(KEYED);
    (policy.retry.max_attempts, policy.retry.dead_letter_topic) = (max_attempts, Some("dead".into()));
    policy
}

#[test]
fn a_key_has_one_record_out_and_null_keys_do_not_wait() {
    let mut rig = keyed(policy(KEYED), "aab..a");
    let first = rig.take_one();
    assert_eq!(first.offsets, [0, 2, 3, 4]);
    rig.ack(&first, &[0]);
    assert_eq!(rig.take_one().offsets, [1]);
}

#[test]
fn an_empty_key_is_a_key() {
    let mut rig = Rig::new(policy(KEYED), 1);
    rig.client();
    rig.fetch_into(0, [Some(&b""[..]); 2].into_iter(), b"");
    assert_eq!(rig.take_one().offsets, [0]);
}

#[test]
fn a_retry_takes_back_the_rest_of_its_key_and_no_other() {
    let mut rig = keyed(policy(Ordering::Key { max_per_key: 3 }), "ababaa");
    let first = rig.take_one();
    assert_eq!(first.offsets, [0, 1, 2, 3, 4]);
    rig.settle(&first, &[2], retry());
    assert_eq!(rig.settle(&first, &[0, 3, 4], Outcome::Ack), [Stale { index: 0, offsets: Offsets::These(vec![4]) }]);
    assert!(rig.take().is_empty());
    rig.wait(1.0);
    let again = rig.take_one();
    assert_eq!(again.offsets, [2, 4, 5]);
    assert_eq!(again.tries, [(1, 1), (1, 0), (0, 0)].map(|(redeliveries, failed)| Tries { redeliveries, failed }));
}

#[test]
fn two_streams_share_one_partition() {
    let mut rig = keyed(policy(KEYED), "abcdef");
    rig.client();
    let batches = rig.take();
    assert_eq!(batches.iter().map(|batch| batch.offsets.len()).collect::<Vec<_>>(), [3, 3]);
    assert_ne!(batches[0].client, batches[1].client);
}

#[test]
fn a_record_is_done_only_when_its_dead_letter_is_confirmed() {
    let mut rig = keyed(with_dead_letters(2), "aa");
    for _ in 0..2 {
        rig.wait(1.0);
        let batch = rig.take_one();
        rig.settle(&batch, &[0], retry());
    }
    let letter = rig.core.poll_dead_letter().unwrap();
    assert_eq!((letter.record().offset, letter.attempts, &*letter.reason), (0, 2, "failed"));
    rig.core.dead_letter_written(
        letter.partition,
        0,
        Err(Unwritten { kind: UnwrittenKind::Missing, cause: "it is missing".into() }),
        rig.now,
    );
    assert_eq!(rig.notices()[0].code, Code::DeadLetterFailed);
    assert_eq!(rig.commit(), (0, vec![]));
    assert!(rig.take().is_empty());

    rig.core.poll_dead_letter().unwrap();
    rig.core.dead_letter_written(letter.partition, 0, Ok(()), rig.now);
    assert_eq!(rig.core.conditions(), []);
    assert_eq!(rig.commit(), (1, vec![]));
    assert_eq!(rig.take_one().offsets, [1]);
}

#[test]
fn a_parked_record_holds_up_its_key_until_there_is_a_dead_letter_topic() {
    let mut rig = keyed(policy(KEYED), "aab");
    let batch = rig.take_one();
    rig.settle(&batch, &[0], reject());
    rig.ack(&batch, &[2]);
    assert_eq!(rig.notices(), rig.core.conditions());
    assert_eq!(rig.core.conditions()[0].code, Code::RecordParked);
    assert_eq!(rig.commit(), (0, vec![2..3]));
    assert!(rig.take().is_empty() && rig.core.poll_dead_letter().is_none());

    rig.core.set_policy(with_dead_letters(0));
    assert_eq!(&*rig.core.poll_dead_letter().unwrap().reason, "hopeless");
}

#[test]
fn a_record_too_large_for_one_client_holds_up_only_its_key_and_goes_to_another() {
    let mut rig = keyed(policy(KEYED), "a");
    rig.fetch_into(0, [Some(&b"b"[..])].into_iter(), &vec![0; 5 << 20]);
    rig.fetch("bc");
    assert_eq!(rig.take_one().offsets, [0, 3]);
    assert_eq!(rig.notices().iter().map(|n| (n.code, n.offset)).collect::<Vec<_>>(), [(Code::RecordTooLarge, Some(1))]);
    let large = rig.attach(Window { max_message_bytes: Some(6 << 20), ..Window::default() });
    let batch = rig.take_one();
    assert_eq!((batch.client, batch.offsets), (large, vec![1]));
}

#[test]
fn stuck_records_do_not_keep_their_neighbours_in_memory() {
    let mut rig = Rig::new(policy(Ordering::None), 1);
    rig.attach(Window::default());
    for round in 0..100 {
        rig.fetch_into(0, std::iter::repeat_n(None, 400), &[0; 1000]);
        let batch = rig.take_one();
        rig.settle(&batch, &[round * 400], reject());
        rig.ack(&batch, &[]);
    }
    rig.wait(1.0);
    assert!(rig.core.bytes(rig.partitions[0]) < 100 * 2500);
}

#[test]
fn a_chunk_is_compacted_also_if_its_last_record_is_the_one_that_sticks() {
    let mut rig = Rig::new(policy(Ordering::None), 1);
    rig.attach(Window { max_records: Some(99), ..Window::default() });
    rig.fetch_into(0, std::iter::repeat_n(None, 100), &[0; 1000]);
    for outcome in [Outcome::Ack, reject()] {
        let batch = rig.take_one();
        rig.settle(&batch, &[], outcome);
        rig.wait(1.0);
    }
    assert!(rig.core.bytes(rig.partitions[0]) < 2500);
}

/// A scan for each record would take hours here.
#[test]
fn records_flow_past_a_million_that_wait() {
    for distinct_keys in [false, true] {
        let mut rig = Rig::new(policy(KEYED), 1);
        rig.attach(Window { max_records: Some(u32::MAX), max_bytes: Some(u64::MAX), ..Window::default() });
        let keys: Vec<_> = (0..1_000_000u32).map(|n| if distinct_keys { n } else { 0 }.to_be_bytes()).collect();
        keys.chunks(500).for_each(|keys| rig.fetch_into(0, keys.iter().map(|key| Some(&key[..])), b""));
        assert_eq!(offsets(&rig.take()).len(), if distinct_keys { 1_000_000 } else { 1 });
        for offset in 1_000_000..1_020_000 {
            rig.fetch("z");
            let batch = rig.take_one();
            rig.ack(&batch, &[offset]);
        }
        assert_eq!(rig.commit(), (0, vec![1_000_000..1_020_000]));
    }
}

#[test]
fn keys_that_fail_at_once_again_and_again_leave_room_for_the_others() {
    let mut rig = Rig::new(policy(KEYED), 1);
    rig.attach(Window { max_records: Some(2), ..Window::default() });
    rig.fetch("abcdefgh");
    for _ in 0..8 {
        let batch = rig.take_one();
        let again = Outcome::Retry { delay: Some(secs(0.0)), reason: "".into() };
        rig.settle(&batch, &[], if batch.offsets[0] < 2 { again } else { Outcome::Ack });
    }
    assert_eq!(rig.commit(), (0, vec![2..8]));
}

#[test]
fn a_record_too_large_as_text_goes_to_a_client_that_wants_none() {
    let mut rig = Rig::new(policy(KEYED), 1);
    rig.attach_with(ClientOptions {
        window: Window::default(),
        ack_deadline: secs(60.0),
        text: true,
        hands_over: false,
    });
    rig.fetch_into(0, [None].into_iter(), &vec![b'x'; 3 << 20]);
    assert!(rig.take().is_empty());
    assert_eq!(rig.notices()[0].code, Code::RecordTooLarge);
    let plain = rig.client();
    assert_eq!(rig.take_one().client, plain);
}
