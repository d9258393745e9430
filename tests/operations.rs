//! Seeing why a group is behind, and steering it: the operator's commands, the monitor, the page and the alerts.

/// Makes a test for each protocol of functions that take its name, as `group.protocol` and `--group-protocol` do.
macro_rules! under_both_protocols {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            #[test]
            fn classic() {
                super::$case("classic");
            }

            #[test]
            fn kip_848() {
                super::$case("consumer");
            }
        }
    )+};
}

pub mod monitor;
pub mod operator;
mod stock;
mod trial;

mod autoscaling;
mod blocked;
mod breaker;
mod burrow_api;
mod deploy;
mod page;
mod page_layout;
mod pauses;
mod rates;
mod runbooks;
mod seeks;
mod skips;
mod sources;
mod stalls;
mod status;
mod stopped;
mod times;
mod verdicts;
mod webhook;
mod whole_group;

use serde_json::Value;

use crate::support::*;

/// A window fills within a second. Silence counts only where a case lowers the floor.
const QUICK_RULES: [[&str; 2]; 4] =
    [["--intervals", "4"], ["--min-distance", "0"], ["--offset-refresh", "250ms"], ["--stop-floor", "1h"]];

/// `flags`, and those of `QUICK_RULES` that are not among them.
fn quickly<'a>(flags: &[&'a str]) -> Vec<&'a str> {
    let rules = QUICK_RULES.into_iter().filter(|[name, _]| !flags.contains(name));
    rules.flatten().chain(flags.iter().copied()).collect()
}

/// A member of the shared broker's groups that learns of a rebalance soon.
fn sidecar_under(protocol: &str) -> Sidecar {
    let heartbeat: &[_] = if protocol == "classic" { &["-X", "heartbeat.interval.ms=200"] } else { &[] };
    Sidecar::with(&[&["--group-protocol", protocol], heartbeat].concat())
}

fn named(name: &str, subscribe: Subscribe) -> Subscribe {
    Subscribe { client_name: name.to_owned(), ..subscribe }
}

/// Receives `count` records, rejects the one at `offset` and acks the others. It returns once that one is parked.
#[track_caller]
fn park(stream: &mut Stream, count: usize, offset: i64, reason: &str) {
    let held = stream.hold(count);
    stream.settle(each_where(&held, ack, |each| each != offset));
    stream.settle([each_where(&held, reject, |each| each == offset).remove(0).because(reason)]);
    stream.await_notice("RECORD_PARKED");
}

fn now_ms() -> i64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

/// Objects may have more fields than `expected` names; arrays may not have more elements.
fn includes(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            expected.iter().all(|(name, value)| actual.get(name).is_some_and(|field| includes(field, value)))
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| includes(a, b))
        }
        (Value::Number(actual), Value::Number(expected)) => actual.as_f64() == expected.as_f64(),
        _ => actual == expected,
    }
}

#[track_caller]
fn assert_includes(actual: &Value, expected: Value) {
    assert!(includes(actual, &expected), "expected {expected} within {actual}");
}

/// Polls until the answer includes `expected`, and returns it.
#[track_caller]
fn await_json(expected: Value, mut ask: impl FnMut() -> Value) -> Value {
    let mut answer = Value::Null;
    eventually_eq("the answer", expected.to_string(), || {
        answer = ask();
        if includes(&answer, &expected) { expected.to_string() } else { answer.to_string() }
    });
    answer
}
