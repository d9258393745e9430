//! Key ordering and no ordering: which records may be out at once, and with whom.

use std::{collections::HashMap, sync::Mutex, thread};

use crate::support::*;

#[test]
fn one_record_of_each_key_is_out_and_its_ack_lets_the_next_go() {
    let topic = Topic::keyed(["a", "b", "a", "b", "a", "c"]);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().by_key());

    let heads = stream.hold(3);
    assert_eq!(sorted_offsets(&heads), [0, 1, 5]);
    stream.assert_no_batch();

    stream.settle(each_where(&heads, ack, |offset| offset == 1));
    assert_eq!(offsets(&stream.consume(1)), [3]);
    topic.await_done(&[1, 3]);

    stream.settle(each_where(&heads, ack, |offset| offset != 1));
    assert_eq!(offsets(&stream.consume_to(&topic, 6)), [2, 4]);
}

#[test]
fn null_keys_wait_for_nothing_while_an_empty_key_is_a_key_of_its_partition() {
    let topic = Topic::new(2);
    let (null, empty) = (Entry::of("null"), Entry::of("empty").key(""));
    topic.write([&null, &empty, &null, &empty, &null].map(Entry::clone));
    topic.write([empty.partition(1)]);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().by_key());

    let held = stream.hold(5);

    assert_eq!((offsets_of(0, &held), offsets_of(1, &held)), (vec![0, 1, 2, 4], vec![0]));
    stream.assert_no_batch();
    held.iter().for_each(|batch| stream.ack(batch));
    assert_eq!(offsets(&stream.consume(1)), [3]);
    topic.await_committed(&[5, 1]);
}

#[test]
fn max_per_key_bounds_a_batch_and_a_retry_takes_back_the_rest_of_that_key_only() {
    let topic = Topic::keyed(["a", "b"].repeat(5));
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().max_per_key(3).backoff_ms(10, 10));
    let batch = stream.batch();
    assert_eq!(offsets([&batch]), range(0..6));

    stream.settle([ack(&batch).only([0]), retry(&batch).only([2]), ack(&batch).only([3, 4])]);

    assert_eq!(stream.await_stale(&batch.id).offsets, [4]);
    let again = stream.batch();
    let attempts: Vec<_> = again.records.iter().map(|record| (record.offset(), record.failed_attempts)).collect();
    assert_eq!(attempts, [(2, 1), (4, 0), (6, 0)]);
    topic.await_done(&[0, 3]);
}

#[test]
fn without_ordering_one_key_fills_the_default_window_and_a_retry_holds_up_nothing() {
    let topic = Topic::keyed(["same"; 1200]);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().unordered().endless_backoff());
    let held = stream.hold(1000);
    assert_eq!(sorted_offsets(&held), range(0..1000));
    stream.assert_no_batch();

    stream.settle(each_where(&held, retry, |offset| offset == 5));
    stream.settle(each_where(&held, ack, |offset| offset != 5));

    assert_eq!(sorted_offsets(&stream.consume(200)), range(1000..1200));
    topic.await_done(&[range(0..5), range(6..1200)].concat());
}

/// The application's view of each key, shared by its streams.
#[derive(Default)]
struct Work {
    /// How many records have been processed, and which stream is working on the next.
    keys: HashMap<Vec<u8>, (usize, Option<u64>)>,
    processed: usize,
    failed: usize,
}

impl Work {
    fn start(&mut self, stream: u64, batch: &Batch, max_per_key: usize) {
        let mut ahead = HashMap::new();
        for (record, value) in batch.records.iter().zip(values([batch])) {
            let (next, holder) = self.keys.entry(record.key().to_vec()).or_default();
            let ahead = ahead.entry(record.key()).or_insert(0);
            assert_eq!(holder.replace(stream), (*ahead > 0).then_some(stream), "the holder of {record:?}");
            assert_eq!(value, (*next + *ahead).to_string(), "the turn of {record:?}");
            *ahead += 1;
            assert!(*ahead <= max_per_key, "too many of one key in {batch:?}");
        }
    }

    /// Fails one record in twenty, and leaves the later ones of its key.
    fn finish(&mut self, batch: &Batch, rng: &mut fastrand::Rng) -> Vec<Settlement> {
        let (mut settlements, mut stopped) = (Vec::new(), Vec::new());
        for record in &batch.records {
            let (next, holder) = self.keys.get_mut(record.key()).unwrap();
            *holder = None;
            if stopped.contains(&record.key()) {
                continue;
            }
            if rng.u8(..20) == 0 {
                self.failed += 1;
                stopped.push(record.key());
                settlements.push(retry(batch).only([record.offset()]));
            } else {
                *next += 1;
                self.processed += 1;
                settlements.push(ack(batch).only([record.offset()]));
            }
        }
        settlements
    }
}

fn two_streams_keep_each_key_in_order(max_per_key: u32) {
    const KEYS: i32 = 60;
    const ROUNDS: i32 = 15;
    let topic = Topic::new(2);
    let sidecar = Sidecar::start();
    let subscribe = topic.subscribe().max_per_key(max_per_key).batches_of(8).holding(24).backoff_ms(1, 5);
    let streams = [0, 1].map(|id| (id, sidecar.attach(subscribe.clone())));
    // Three of a key in a row, so that batches have several to take.
    let turns = (0..ROUNDS).flat_map(|round| (0..KEYS).flat_map(move |key| (0..3).map(move |n| (key, round * 3 + n))));
    topic.write(turns.map(|(key, turn)| Entry::of(turn.to_string()).key(key.to_string()).partition(key % 2)));
    let total = KEYS * ROUNDS * 3;
    let work = Mutex::new(Work::default());

    let run = |id, mut stream: Stream| {
        let (mut rng, mut held, mut batches) = (fastrand::Rng::with_seed(id), Vec::new(), 0);
        let deadline = Instant::now() + PATIENCE;
        while work.lock().unwrap().processed < total as usize {
            assert!(Instant::now() < deadline, "the work did not end");
            if let Some(batch) = stream.batch_within(Duration::from_millis(1)) {
                work.lock().unwrap().start(id, &batch, max_per_key as usize);
                held.push(batch);
                batches += 1;
                if held.len() < 3 {
                    continue;
                }
            }
            if !held.is_empty() {
                let batch = held.swap_remove(rng.usize(..held.len()));
                stream.settle(work.lock().unwrap().finish(&batch, &mut rng));
            }
        }
        stream.finish().unwrap();
        assert!(batches > 0, "stream {id} got no work");
    };
    thread::scope(|scope| streams.map(|(id, stream)| scope.spawn(move || run(id, stream))).map(drop));

    assert!(work.lock().unwrap().failed > 0);
    assert_eq!(topic.committed(), [i64::from(total / 2); 2]);
}

#[test]
fn two_streams_keep_each_key_in_order_through_retries() {
    two_streams_keep_each_key_in_order(1);
}

#[test]
fn two_streams_keep_each_key_in_order_with_several_of_it_in_a_batch() {
    two_streams_keep_each_key_in_order(4);
}

#[test]
fn client_whose_ordering_differs_from_an_attached_one_is_refused() {
    let topic = Topic::keyed(["a", "a"]);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().by_key());
    let (batch, client) = (stream.batch(), sidecar.client());

    assert_refused(client.attach(topic.subscribe()), Code::FailedPrecondition, "ORDERING_KEY");
    assert_refused(client.attach(topic.subscribe().unordered()), Code::FailedPrecondition, "subscription.ordering");
    assert_refused(client.attach(topic.subscribe().max_per_key(2)), Code::FailedPrecondition, "max_per_key");
    assert_refused(client.pull(topic.pull()), Code::FailedPrecondition, "subscription.ordering");
    client.attach(topic.subscribe().max_per_key(1).holding(0)).expect("1 is the default");

    stream.ack(&batch);
    assert_eq!(offsets(&stream.consume_to(&topic, 2)), [1]);
}

#[test]
fn ordering_changes_once_no_client_is_attached_and_acked_records_stay_done() {
    let topic = Topic::keyed(["a", "b", "a", "c", "a"]);
    let sidecar = Sidecar::with(&["--linger", "1h"]);
    let mut stream = sidecar.attach(topic.subscribe().by_key());
    let heads = stream.hold(3);
    stream.settle(each_where(&heads, ack, |offset| offset != 0));
    stream.finish().unwrap();

    let mut stream = sidecar.attach(topic.subscribe().unordered());
    let held = stream.hold(3);
    assert_eq!(sorted_offsets(&held), [0, 2, 4]);
    stream.settle(each_where(&held, ack, |offset| offset == 2));
    stream.finish().unwrap();

    assert_eq!(offsets(&sidecar.attach(topic.subscribe()).consume_to(&topic, 5)), [0, 4]);
}
