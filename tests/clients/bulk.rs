//! Batch handlers that write all of their records or none.

use serde_json::{Value, json};

use super::{
    install::Library,
    tap::Taps,
    worker::{Gate, Place, Worker, order, settings},
};
use crate::support::*;

/// No case lasts this long.
const FOR_EVER_MS: u64 = 600_000;

/// A batch goes only when it is full, unless `more` says otherwise.
fn bulk(topic: &Topic, size: usize, more: Value) -> Value {
    let mut terms = json!({"bulk": true, "batch_size": size, "batch_wait_ms": FOR_EVER_MS, "initial_backoff_ms": 20});
    terms.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    settings(topic, terms)
}

fn dead_offsets(dead: &Topic) -> Vec<i64> {
    let mut offsets: Vec<_> =
        dead.read(0).iter().map(|each| each.header("outrigger.offset").parse().unwrap()).collect();
    offsets.sort_unstable();
    offsets
}

fn sorted(mut places: Vec<Place>) -> Vec<Place> {
    places.sort_unstable();
    places
}

fn all_but(count: i64, left_out: &[i64]) -> Vec<Place> {
    (0..count).filter(|offset| !left_out.contains(offset)).map(|offset| (0, offset)).collect()
}

pub fn batch_waits_until_it_is_full_or_its_time_is_up(library: Library) {
    library.worker();
    let (topic, sidecar) = (Topic::new(1), Sidecar::start());
    let mut worker = Worker::start(library, sidecar.address(), &bulk(&topic, 5000, json!({})));
    for _ in 0..5 {
        topic.write(vec![order("ack"); 1001]);
    }
    topic.await_committed(&[5000]);
    worker.stop();
    assert_eq!(worker.batches(), [5000]);

    let mut worker = Worker::start(library, sidecar.address(), &bulk(&topic, 5000, json!({"batch_wait_ms": 300})));

    topic.await_committed(&[5005]);
    worker.stop();
    assert_eq!(worker.batches(), [5]);
}

pub fn batch_across_partitions_keeps_each_ones_order(library: Library) {
    library.worker();
    let (topic, sidecar) = (Topic::new(4), Sidecar::start());
    let terms = bulk(&topic, 100, json!({"across_partitions": true, "concurrency": 2}));
    let mut worker = Worker::start(library, sidecar.address(), &terms);

    for round in 1..=3 {
        topic.write((0..100).map(|index| order("ack").partition(index % 4)));
        topic.await_committed(&[25 * round; 4]);
    }

    worker.stop();
    assert_eq!(worker.batches(), [100; 3]);
    for partition in 0..4 {
        let done = worker.said("done").into_iter().filter(|place| place.0 == partition);
        assert_eq!(done.map(|place| place.1).collect::<Vec<_>>(), range(0..75));
    }
}

pub fn only_the_record_that_makes_a_batch_throw_is_charged(library: Library) {
    library.worker();
    for ordering in ["partition", "key"] {
        let (topic, dead, sidecar, taps) = (Topic::new(1), Topic::new(1), Sidecar::start(), Taps::default());
        let action = |offset| match offset {
            137 | 800 => "poison",
            138 => "reject",
            _ => "ack",
        };
        topic.write((0..1000).map(|offset| order(action(offset)).key((offset % 250).to_string())));
        let mut more = json!({"ordering": ordering, "max_attempts": 2, "dead_letter_topic": dead.name});
        more["batch_wait_ms"] = json!(50);
        if ordering == "key" {
            more["max_per_key"] = json!(2);
        }

        let mut worker = Worker::start(library, &taps.before(sidecar.address()), &bulk(&topic, 500, more));

        topic.await_committed(&[1000]);
        worker.stop();
        assert_eq!(dead_offsets(&dead), [137, 138, 800]);
        assert_eq!(sorted(worker.said("done")), all_but(1000, &[137, 138, 800]));
        assert!(taps.settled(Outcome::Retry).iter().all(|place| [137, 800].contains(&place.1)));
        let done = worker.said("done");
        let lane = |place: &&Place| if ordering == "key" { place.1 % 250 } else { 0 };
        for key in 0..250 {
            assert!(done.iter().filter(|place| lane(place) == key).is_sorted());
        }
        assert!(worker.batches().len() < 100, "{:?}", worker.batches());
    }
}

pub fn handler_fails_single_records(library: Library) {
    library.worker();
    let (topic, dead, sidecar) = (Topic::new(1), Topic::new(1), Sidecar::start());
    let action = |offset| match offset {
        3 | 5 | 17 => "fail_reject",
        14 => "fail_once",
        _ => "ack",
    };
    topic.write((0..20).map(|offset| order(action(offset))));
    let more = json!({"dead_letter_topic": dead.name, "batch_wait_ms": 200});

    let mut worker = Worker::start(library, sidecar.address(), &bulk(&topic, 10, more));

    topic.await_committed(&[20]);
    worker.stop();
    let reasons: Vec<_> = dead.read(0).iter().map(|each| each.header("outrigger.reason").to_owned()).collect();
    assert_eq!(dead_offsets(&dead), [3, 5, 17]);
    assert!(["never 3", "never 5", "never 17"].iter().all(|reason| reasons.iter().any(|each| each == reason)));
    // A dead letter lets its lane go on. What follows a retry runs again behind it, so that it comes last.
    let done: Vec<_> = worker.said("done").into_iter().map(|place| place.1).collect();
    assert_eq!(done, [0, 1, 2, 4, 6, 7, 8, 9, 10, 11, 12, 13, 15, 16, 18, 19, 14, 15, 16, 18, 19]);
}

pub fn splitting_stops_early_when_everything_fails(library: Library) {
    library.worker();
    let (topic, dead, sidecar, taps) = (Topic::new(1), Topic::new(1), Sidecar::start(), Taps::default());
    let database = Gate::shut();
    topic.write(vec![database.needed(); 512]);
    let more = json!({"ordering": "none", "max_attempts": 2, "dead_letter_topic": dead.name, "batch_wait_ms": 200});
    let mut worker = Worker::start(library, &taps.before(sidecar.address()), &bulk(&topic, 512, more));

    worker.process.await_stderr("BREAKER_OPEN");
    database.open();

    topic.await_committed(&[512]);
    worker.stop();
    // Three records have failed alone by then, and the rest goes back.
    assert_eq!(worker.batches()[..13], [512, 256, 128, 64, 32, 16, 8, 4, 2, 1, 1, 2, 1]);
    assert_eq!(sorted(taps.settled(Outcome::Release)[..509].to_vec()), all_but(512, &[0, 1, 2]));
    assert_eq!(dead.read(0), []);
    assert_eq!(sorted(worker.said("done")), all_but(512, &[]));
}

pub fn batch_that_loses_one_partition_gives_back_the_others(library: Library) {
    library.worker();
    let (topic, sidecar, taps, gate) = (Topic::new(2), Sidecar::start(), Taps::default(), Gate::shut());
    topic.write([gate.then("ack").partition(0), order("ack").partition(1)]);
    let terms = bulk(&topic, 2, json!({"across_partitions": true}));
    let mut worker = Worker::start(library, &taps.before(sidecar.address()), &terms);
    eventually_eq("the calls", vec![2], || worker.batches());

    let place = ["--group", &topic.group, "--topic", &topic.name, "--partition", "0", "--offset", "0", "--take-back"];
    Process::run(outrigger(&["retry", "--address", sidecar.address()]).args(place), 0);
    worker.await_count("cancelled", 1);
    gate.open();

    topic.await_committed(&[1, 1]);
    worker.stop();
    assert_eq!(taps.settled(Outcome::Release), [(1, 0)]);
    assert_eq!(sorted(worker.said("done")), [(0, 0), (1, 0)]);
}
