//! A partition that is far behind, beside idle ones.

use std::{
    io,
    net::{TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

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
fn partition_that_ends_on_the_second_handle_goes_on_where_it_stopped() {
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

/// Leads to the broker while `open` holds. After that it takes connections, and answers none.
fn bootstrap_address(open: Arc<AtomicBool>, unanswered: Arc<Mutex<Vec<TcpStream>>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            if !open.load(SeqCst) {
                unanswered.lock().unwrap().push(near);
                continue;
            }
            let far = TcpStream::connect(broker().address()).unwrap();
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    address
}

#[test]
fn partition_stays_on_the_first_handle_while_the_second_reaches_no_broker() {
    let (topic, open, unanswered) = (Topic::new(2), Arc::new(AtomicBool::new(true)), Arc::default());
    let bootstrap = bootstrap_address(open.clone(), Arc::clone(&unanswered));
    let sidecar = Sidecar::on(&bootstrap, &["--log-level", "debug", "-X", "fetch.wait.max.ms=100"]);
    let mut stream = sidecar.attach(topic.subscribe());
    topic.write([Entry::of("quiet").partition(1)]);
    stream.consume(1);
    open.store(false, SeqCst);

    // In one transaction, so that all of it is a backlog however slowly it is written.
    let transaction = topic.transaction();
    transaction.write(backlog(0));
    transaction.commit();

    assert_eq!(offsets_of(0, &stream.consume(RECORDS as usize)), range(0..RECORDS));
    assert!(!unanswered.lock().unwrap().is_empty(), "no second handle was tried");
    assert!(!sidecar.process.stderr().contains("to=\"second\""));
}
