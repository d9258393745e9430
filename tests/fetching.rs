//! A partition that is far behind, beside idle ones.

use crate::support::*;

const RECORDS: i64 = 4000;

fn backlog(from: i64) -> impl Iterator<Item = Entry> {
    (from..from + RECORDS).map(|index| Entry::of(format!("{index:<16000}")))
}

#[test]
fn partition_changes_handles_both_ways_and_gives_each_record_once_and_in_order() {
    let topic = Topic::new(3);
    topic.write(backlog(0));
    // A wait this long would hold the partition to a few megabytes a second, if it stayed beside the idle ones.
    let sidecar = Sidecar::with(&["--log-level", "debug", "-X", "fetch.wait.max.ms=500"]);
    let mut stream = sidecar.attach(topic.subscribe());

    let mut batches = stream.consume(RECORDS as usize);
    sidecar.process.await_stderr("to=\"second\"");
    sidecar.process.await_stderr("to=\"first\"");
    topic.write(backlog(RECORDS).chain([Entry::of("quiet").partition(1)]));
    batches.extend(stream.consume(RECORDS as usize + 1));

    stream.assert_no_batch();
    assert_eq!(offsets_of(0, &batches), range(0..2 * RECORDS));
    assert_eq!(offsets_of(1, &batches), [0]);
    topic.await_committed(&[2 * RECORDS, 1, 0]);
}

#[test]
fn partition_that_is_revoked_on_the_second_handle_goes_on_where_it_stopped() {
    let topic = Topic::new(2);
    topic.write(backlog(0));
    let mut first = Sidecar::with(&["--log-level", "debug", "-X", "fetch.wait.max.ms=500"]);
    let mut stream = first.attach(topic.subscribe().batches_of(10));
    let mut batches = Vec::new();
    while !first.process.stderr().contains("to=\"second\"") {
        batches.push(stream.batch());
        stream.ack(&batches[batches.len() - 1]);
    }
    stream.finish().unwrap();
    first.stop();

    let done = offsets_of(0, &batches).len();
    let second = Sidecar::start();
    batches.extend(second.attach(topic.subscribe()).consume(RECORDS as usize - done));

    assert_eq!(offsets_of(0, &batches), range(0..RECORDS));
}
