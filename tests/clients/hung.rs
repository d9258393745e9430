//! The handler timeout, calls that will not end, and health.

use serde_json::json;

use super::{
    install::Library,
    tap::Taps,
    worker::{Gate, Worker, order, settings},
};
use crate::support::*;

/// No call that is meant to be quick takes this long, even on a busy machine.
const TIMEOUT_MS: u64 = 4000;
const REASON: &str = "the handler timed out after 4 s";

fn probe(port: &Port) -> u16 {
    http::request("GET", &port.address(), "/").0
}

/// The offsets and the reason of each settlement that `chosen` picks.
fn reasons(taps: &Taps, chosen: impl Fn(&Settlement) -> bool) -> Vec<(Vec<i64>, String)> {
    let journal = taps.journal();
    let settlements = journal.settlements.iter().map(|(_, each)| each).filter(|each| chosen(each));
    settlements.map(|each| (each.offsets.clone(), each.reason.clone())).collect()
}

pub fn call_that_times_out_is_retried_once_it_has_ended(library: Library) {
    library.worker();
    let (topic, taps, port, health) = (Topic::new(1), Taps::default(), Port::reserve(), Port::reserve());
    let (obeying, ignoring) = (Gate::shut(), Gate::shut());
    topic.write([obeying.then("ack").key("a"), ignoring.then("linger").key("b"), order("ack").key("b")]);
    let terms =
        json!({"ordering": "key", "concurrency": 4, "handler_timeout_ms": TIMEOUT_MS, "health": health.address()});
    let mut worker = Worker::start(library, &taps.before(&port.address()), &settings(&topic, terms));
    worker.process.await_stderr("waiting for the sidecar");
    assert_eq!(probe(&health), 200);
    let _sidecar = Sidecar::with(&["--listen", &port.address()]);
    let retried = |offset| reasons(&taps, |each| each.outcome() == Outcome::Retry && each.offsets == [offset]);

    assert_eq!(eventually("a retry", || retried(0).pop()).1, REASON);
    obeying.open();
    let hung = eventually("the report", || reasons(&taps, |each| each.hung && each.offsets == [1]).pop());
    assert_eq!(hung.1, REASON);
    eventually_eq("the probe", 503, || probe(&health));
    topic.await_committed(&[1]);
    throughout(QUIET, || assert_eq!((retried(1), worker.running()), (vec![], 1)));

    ignoring.open();
    topic.await_committed(&[3]);
    assert_eq!(retried(1), [(vec![1], REASON.to_owned())]);
    assert_eq!(probe(&health), 200);
    worker.stop();
    worker.assert_lanes_kept(|(_, offset)| offset.min(1) as u64);
    assert_eq!(worker.said("done"), [(0, 0), (0, 1), (0, 2)]);
}

pub fn hung_call_costs_one_record_which_an_operator_can_take_back(library: Library) {
    library.worker();
    let (topic, sidecar, taps) = (Topic::new(6), Sidecar::start(), Taps::default());
    let (gate, health) = (Gate::shut(), Port::reserve());
    topic.write([gate.then("linger")]);
    let terms = settings(&topic, json!({"handler_timeout_ms": TIMEOUT_MS, "health": health.address()}));
    let mut stuck = Worker::start(library, &taps.before(sidecar.address()), &terms);
    stuck.await_count("start", 1);
    topic.write((1..600).map(|index| order("ack").partition(index % 6)));
    eventually("more to be sent to it", || (taps.journal().delivered.len() > 1).then_some(()));

    let mut healthy = Worker::start(library, sidecar.address(), &settings(&topic, json!({})));

    topic.await_committed(&[0, 100, 100, 100, 100, 100]);
    healthy.process.await_stderr("RECORD_STALLED");
    healthy.process.await_stderr(REASON);
    eventually_eq("the probe", 503, || probe(&health));
    assert!(taps.journal().delivered.len() <= 6, "it took more after it had given some back");

    let skip = ["skip", "--group", &topic.group, "--topic", &topic.name, "--partition=0", "--offset=0", "--take-back"];
    Process::run(outrigger(&skip).args(["--address", sidecar.address()]), 0);
    topic.await_committed(&[100; 6]);
    assert_eq!((stuck.said("start").len(), healthy.said("start").len()), (1, 599));
    assert_eq!(probe(&health), 503);

    healthy.stop();
    gate.open();
    topic.write([order("ack")]);
    stuck.await_count("done", 1);
    assert_eq!(probe(&health), 200);
    stuck.stop();
}

pub fn lane_behind_an_old_handler_goes_back_while_the_others_flow(library: Library) {
    library.worker();
    let (topic, sidecar, taps) = (Topic::new(2), Sidecar::start(), Taps::default());
    let (gate, health, begun) = (Gate::shut(), Port::reserve(), Instant::now());
    topic.write([gate.then("linger")]);
    let terms = settings(&topic, json!({"concurrency": 2, "health": health.address()}));
    let mut worker = Worker::start(library, &taps.before(sidecar.address()), &terms);
    worker.await_count("start", 1);

    taps.cut();

    eventually("a second release", || (taps.settled(Outcome::Release).len() >= 2).then_some(()));
    topic.write(vec![order("ack").partition(1); 50]);
    topic.await_committed(&[0, 50]);
    assert_eq!(probe(&health), 503);
    assert!(taps.settled(Outcome::Release).len() as u64 <= begun.elapsed().as_secs(), "it went round in a loop");
    gate.open();
    topic.await_committed(&[1, 50]);
    worker.stop();
    worker.assert_lanes_kept(|_| 0);
}

pub fn bad_timeout_or_health_address_ends_the_program_with_its_cause(library: Library) {
    library.worker();
    let (topic, sidecar) = (Topic::new(1), Sidecar::start());
    let timeout = match library {
        Library::Threads | Library::Asyncio => "handler_timeout must be positive",
        Library::Go => "HandlerTimeout must be positive",
        Library::Node => "handlerTimeoutMs must be positive",
        Library::Java => "handlerTimeout must be positive",
    };
    for (terms, cause) in [
        (json!({"handler_timeout_ms": -1}), timeout.to_owned()),
        (json!({"health": "8081"}), "must be HOST:PORT or :PORT".to_owned()),
        (json!({"health": sidecar.http_address}), format!("cannot serve health on {}", sidecar.http_address)),
    ] {
        let mut worker = Worker::start(library, sidecar.address(), &settings(&topic, terms));

        assert_eq!(worker.process.wait().code(), Some(1));
        assert!(worker.process.stderr().contains(&cause), "expected {cause:?}");
    }
}
