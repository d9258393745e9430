//! A record that kills its client, or makes it hang, is found by sending suspects alone. Only it is charged.

use crate::support::*;

const POISON: i64 = 7;
const END: i64 = 12;

/// Runs a client that acks every batch without the poison in it. With it, the client dies or else never answers.
fn only_the_poison_is_charged(dies: bool, shape: impl Fn(Subscribe) -> Subscribe) {
    let (topic, dead) = (Topic::keyed((0..END).map(|key| key.to_string())), Topic::new(1));
    let subscribe = shape(topic.subscribe()).max_attempts(2).backoff_ms(10, 10).dead_letters_to(&dead.name);
    let sidecar = Sidecar::start();
    let (mut stream, client) = (sidecar.attach(subscribe.clone()), sidecar.client());
    let (mut processed, mut mishaps) = (Vec::new(), Vec::new());

    eventually("every record to be done", || {
        while let Some(batch) = stream.batch_within(Duration::from_millis(50)) {
            let charged = |record: &&Record| record.offset() != POISON && record.failed_attempts > 0;
            assert_eq!(batch.records.iter().find(charged), None);
            if let Some(poison) = batch.records.iter().find(|record| record.offset() == POISON) {
                mishaps.push((batch.records.len() == 1, poison.failed_attempts));
                if dies {
                    stream = sidecar.attach(subscribe.clone());
                }
            } else if client.settle([ack(&batch)]).unwrap().is_empty() {
                processed.extend(offsets([&batch]));
            }
        }
        // A slow answer from the broker must not make another record miss its deadline.
        (processed.len() as i64 >= END - 1 && topic.committed() == [END]).then_some(())
    });

    assert_eq!(mishaps, [(false, 0), (false, 0), (true, 0), (true, 1)], "was it alone, and its failed attempts");
    processed.sort();
    assert_eq!(processed, [range(0..POISON), range(POISON + 1..END)].concat());
    assert_eq!(dead.dead_offsets(), [POISON]);
    assert_eq!(dead.read(0)[0].header("outrigger.attempts"), "2");
}

#[test]
fn record_that_kills_its_client_is_found_among_other_keys() {
    only_the_poison_is_charged(true, Subscribe::by_key);
}

#[test]
fn record_that_kills_its_client_is_found_in_a_batch_of_its_partition() {
    only_the_poison_is_charged(true, |subscribe| subscribe.batches_of(END as u32));
}

#[test]
fn record_that_hangs_its_batch_is_found_among_other_keys() {
    only_the_poison_is_charged(false, |subscribe| subscribe.by_key().deadline_ms(2000));
}
