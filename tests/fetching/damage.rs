//! One bit of a batch flips on the broker's disk. The broker serves it as it is.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
};

use bytes::Buf;

use super::planted::planted;
use crate::support::{tail_request::Position, *};

/// Partition 0 has four batches of three records.
const BATCH_RECORDS: i64 = 3;
const END: i64 = 12;

/// Places in a batch.
const BASE_OFFSET_LOW_BYTE: usize = 7;
const LENGTH: usize = 8;
const CRC: usize = 17;
/// The last digit of the first record's value.
const VALUE: usize = 61 + 6 + r#"{"pay":10"#.len();

/// The sidecar tries a damaged batch again after this long.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

struct Flip {
    /// The first offset of the batch.
    offset: i64,
    byte: usize,
    mask: u8,
}

impl Flip {
    /// Doing it again mends the batch.
    fn apply(&self, topic: &Topic) {
        let path = planted().data_dir().join(format!("{}-0/{:020}.log", topic.name, 0));
        let segment = fs::read(&path).unwrap();
        let mut start = 0;
        for _ in 0..self.offset / BATCH_RECORDS {
            start += LENGTH + 4 + (&segment[start + LENGTH..]).get_u32() as usize;
        }
        assert!(segment[start + VALUE + 1..].starts_with(b"}"), "the batch is not laid out as expected");
        let at = start + self.byte;
        File::options().write(true).open(path).unwrap().write_all_at(&[segment[at] ^ self.mask], at as u64).unwrap();
    }
}

fn payment(offset: i64) -> String {
    format!(r#"{{"pay":{}}}"#, 100 + offset)
}

#[track_caller]
fn assert_intact(batches: &[Batch], expected: std::ops::Range<i64>) {
    assert_eq!(offsets_of(0, batches), range(expected.clone()));
    assert_eq!(values(batches), expected.map(payment).collect::<Vec<_>>());
}

/// Returns once the group has consumed all that lies before the damage, and has been told of it.
fn stopped_at(damaged: i64, sidecar: &Sidecar, topic: &Topic) -> (Stream, Notice) {
    let mut stream = sidecar.attach(topic.subscribe());
    assert_intact(&stream.consume(damaged as usize), 0..damaged);
    let notice = stream.await_notice_about("BATCH_DAMAGED", &topic.name, 0);
    assert_eq!(notice.offset, Some(damaged), "{notice:?}");
    (stream, notice)
}

fn assert_tail_fails_at(damaged: i64, sidecar: &Sidecar, topic: &Topic) {
    let client = sidecar.client();
    let request = TailRequest { position: Some(Position::Beginning(true)), partitions: vec![0], ..topic.tail() };
    let (mut tail, mut batches) = (client.start_tail(request).unwrap(), Vec::new());
    while let Ok(response) = client.wait(tail.message()) {
        batches.extend(response.expect("the Tail ended as if all were well").batches);
    }
    assert_intact(&batches, 0..damaged);
}

/// Two groups meet the damage. An operator skips it for one, and the other waits until the file is mended.
fn stops_its_partition_until_it_is_skipped_or_mended(flip: Flip) -> Notice {
    let topic = Topic::planned(planted(), 2).create(planted(), &[]);
    let skipping_topic = Topic { name: topic.name.clone(), ..Topic::planned(planted(), 2) };
    let writer = topic.writer(&[("batch.num.messages", &BATCH_RECORDS.to_string()), ("linger.ms", "10000")]);
    writer.write((0..END).map(|offset| Entry::of(payment(offset)).at(1_000_000)));
    let (damaged, after) = (flip.offset, flip.offset + BATCH_RECORDS);
    flip.apply(&topic);
    let sidecar = Sidecar::on(&planted().address(), &[]);

    let (mut waiting, notice) = stopped_at(damaged, &sidecar, &topic);
    let (mut skipping, _) = stopped_at(damaged, &sidecar, &skipping_topic);
    assert_tail_fails_at(damaged, &sidecar, &topic);

    let mut latecomer = sidecar.attach(topic.subscribe());
    assert_eq!(latecomer.await_notice_about("BATCH_DAMAGED", &topic.name, 0).offset, Some(damaged));
    latecomer.finish().unwrap();

    writer.write([Entry::of("beside").partition(1)]);
    for stream in [&mut waiting, &mut skipping] {
        assert_eq!(values(&stream.consume(1)), ["beside"]);
    }

    // The next attempt begins at the damage, so its response lacks the batch before, which may be what revealed it.
    assert_eq!(waiting.batch_within(RETRY_INTERVAL + QUIET), None);
    topic.await_committed(&[damaged, 1]);
    skipping_topic.await_committed(&[damaged, 1]);

    Runbook::of("A damaged batch").on(&skipping_topic).with("3", 0).with("1207", damaged).call([&sidecar]).run("skip");
    assert_eq!(skipping.await_notice_about("RECORD_SKIPPED", &topic.name, 0).offset, Some(damaged));
    assert_intact(&skipping.consume((END - after) as usize), after..END);
    skipping_topic.await_committed(&[END, 1]);
    assert_eq!(topic.committed(), [damaged, 1]);

    flip.apply(&topic);
    assert_intact(&waiting.consume((END - damaged) as usize), damaged..END);
    topic.await_committed(&[END, 1]);
    skipping.assert_no_batch();
    for topic in [&topic, &skipping_topic] {
        let mut latecomer = sidecar.attach(topic.subscribe());
        latecomer.assert_no_batch();
        assert!(!latecomer.has_notice("BATCH_DAMAGED"), "the notice still stands");
    }
    notice
}

#[test]
fn flipped_bit_in_a_value() {
    let notice = stops_its_partition_until_it_is_skipped_or_mended(Flip { offset: 6, byte: VALUE, mask: 1 });

    assert!(notice.message.contains("CRC"), "{notice:?}");
}

#[test]
fn flipped_bit_in_the_crc() {
    let notice = stops_its_partition_until_it_is_skipped_or_mended(Flip { offset: 6, byte: CRC, mask: 0x10 });

    assert!(notice.message.contains("CRC"), "{notice:?}");
}

/// The CRC does not cover the base offset.
fn base_offset_becomes(offset: i64, wrong: i64) {
    let flip = Flip { offset, byte: BASE_OFFSET_LOW_BYTE, mask: (offset ^ wrong) as u8 };
    assert_eq!(flip.mask.count_ones(), 1);

    let notice = stops_its_partition_until_it_is_skipped_or_mended(flip);

    assert!(!notice.message.contains("CRC"), "{notice:?}");
}

#[test]
fn base_offset_that_rises_into_the_next_batch() {
    base_offset_becomes(6, 7);
}

/// The broker finds this batch first for any later offset too, so it comes again after the skip.
#[test]
fn base_offset_that_rises_past_the_high_watermark() {
    base_offset_becomes(6, 70);
}

#[test]
fn base_offset_of_the_last_batch_that_rises_past_the_high_watermark() {
    base_offset_becomes(9, 11);
}

/// To a fetch from offset 6, this looks like a sound batch that begins before the position.
#[test]
fn base_offset_that_falls_into_the_batch_before() {
    base_offset_becomes(6, 4);
}

/// A fetch from offset 6 does not get this batch at all, which looks like a gap that compaction has left.
#[test]
fn base_offset_that_falls_wholly_below_the_position() {
    base_offset_becomes(6, 2);
}
