//! A program on one of the libraries, whose handler does what each record's value says.
//!
//! Its argument is a JSON object of the library's settings, named as in Python, with times in `_ms`. With `health` it
//! serves its health at that address, and with `stay` it lives on after it has closed its client.
//!
//! The handler first sleeps for the value's `sleep_ms`. It waits until the file `gate` exists, if the value names one,
//! or until it is cancelled. Then it goes by `do`:
//!
//! - `throw` and `later` fail the first attempt, with an ordinary error and with a retry after 250 ms.
//! - `odd_delay`, `odd_error` and `unfinished` fail it in the most awkward ways that the language has.
//! - `not_now` puts off the first delivery for `delay_ms`, and with `whole` the subscription too.
//! - `need` fails, with a new id in its reason, until `file` exists.
//! - `reject` rejects.
//! - `fatal` stops the consumer. So do `exit` in Python and Go, and `interrupt` in Python.
//! - `linger` goes on waiting for the gate after it is cancelled.
//! - `encode` publishes `{"n": 7}` to `topic`, encoded with the latest schema of its subject.
//! - `publish` writes a copy of the record, one for a missing partition and a tombstone to `topic`.
//! - `echo` parses its value as JSON of no given type, and publishes its member `numbers` as JSON to `topic`.
//! - `forms` emits three records to `topic`. The first is that of `encode`, for partition 0. The others have the record's
//!   key, and are for partition 1: `numbers` with the record's headers and a timestamp 1 s before its own, and a tombstone.
//!
//! If the value names a topic in `emit`, then before all of that the handler emits `copies` records to it, or else one.
//! Each has the record's key, and the value `PARTITION OFFSET INDEX` followed by `pad` spaces. So does a `bulk` handler.
//!
//! It prints `start`, then `done` or `cancelled` unless it fails, then `end`, each with partition and offset. SIGTERM
//! stops it, and it prints `committed true` or `committed false`. The reason for `false` goes to stderr. For a record
//! that was sent back, it also prints `redriven OFFSET from TOPIC PARTITION OFFSET`.
//!
//! With `batch_size`, it prints `batch SIZE`, and handles each record as above. These settings change it further:
//!
//! - `bulk`, with `batch_size`: the handler writes all or nothing, and prints no `start` or `end`. After `batch SIZE` it
//!   waits for each record's gate; if it is cancelled, it prints `cancelled` for its first record and ends. It throws if
//!   any record says `poison` (an ordinary error), `reject`, or `need` while its file is missing. Otherwise it fails
//!   single records for `fail_once` (an ordinary error, on the first attempt) and `fail_reject` (with the reason
//!   `never OFFSET`), and prints `done` for each of the others.
//! - `typed`: the handler reads each value as an order, with a required `id` of 64 bits, a required text `name`, and an
//!   optional text `note`. It prints `order OFFSET ID NAME`, or `order OFFSET none` for a tombstone.
//! - `trace`: OpenTelemetry's SDK records spans in memory. Before `committed`, it prints `span` and a JSON object for each:
//!   `name`, `kind` (`consumer` or `producer`), `trace`, `id` and `parent` (in hex, or empty), `links` (span ids), `error`,
//!   and `attributes`.
//! - `hooks`: an object. The hook for partitions that are gained sleeps for `assign_ms`, throws `no cache today` if
//!   `throws`, and prints `assigned PARTITION 0` for each. The other prints `lost PARTITION 0` for each if they are lost.
//!   If not, it prints `flushing PARTITION 0` for each, waits for the file `gate` if there is one, and prints
//!   `flushed PARTITION 0` for each.

use std::{collections::HashMap, fs, path::PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::install::Library;
use crate::support::*;

/// A partition and an offset.
pub type Place = (i32, i64);

pub struct Worker {
    pub process: Process,
}

impl Worker {
    pub fn start(library: Library, address: &str, settings: &Value) -> Self {
        Self { process: Process::spawn(library.worker().arg(settings.to_string()).env("OUTRIGGER_ADDRESS", address)) }
    }

    pub fn reports(&self) -> Vec<(String, Place)> {
        let parse = |line: &str| {
            let [what, partition, offset] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            Some((what.to_owned(), (partition.parse().ok()?, offset.parse().ok()?)))
        };
        self.process.stdout().lines().filter_map(parse).collect()
    }

    pub fn said(&self, what: &str) -> Vec<Place> {
        self.reports().into_iter().filter(|report| report.0 == what).map(|report| report.1).collect()
    }

    /// The size of each call of a batch handler.
    pub fn batches(&self) -> Vec<usize> {
        self.process.stdout().lines().filter_map(|line| line.strip_prefix("batch ")?.parse().ok()).collect()
    }

    #[track_caller]
    pub fn await_count(&self, what: &str, count: usize) {
        eventually_eq(&format!("the count of `{what}`"), count, || self.said(what).len());
    }

    pub fn running(&self) -> usize {
        self.reports()
            .iter()
            .fold(0, |running, (what, _)| running + usize::from(what == "start") - usize::from(what == "end"))
    }

    /// Checks that no two handlers of a lane overlapped, and that none started after a later one of its lane. Returns
    /// the most that ran at once.
    #[track_caller]
    pub fn assert_lanes_kept(&self, lane_of: impl Fn(Place) -> u64) -> usize {
        let (mut running, mut latest, mut most) = (HashMap::new(), HashMap::new(), 0);
        for (what, place) in self.reports() {
            let lane = (place.0, lane_of(place));
            if what == "start" {
                assert_eq!(running.insert(lane, place), None, "{place:?} started beside another of its lane");
                assert!(latest.insert(lane, place) <= Some(place), "{place:?} started after a later one of its lane");
                most = most.max(running.len());
            } else if what == "end" {
                running.remove(&lane);
            }
        }
        most
    }

    pub fn sigterm(&mut self) {
        self.process.signal(Signal::TERM);
    }

    #[track_caller]
    pub fn await_exit(&mut self, committed: bool) {
        assert_eq!(self.process.wait().code(), Some(0));
        assert_eq!(self.process.stdout().lines().last().unwrap(), format!("committed {committed}"));
    }

    #[track_caller]
    pub fn await_unconfirmed_exit(&mut self, reason: &str) {
        self.await_exit(false);
        let stderr = self.process.stderr().to_lowercase();
        assert!(stderr.split_once("not confirmed").is_some_and(|(_, rest)| rest.contains(reason)), "{stderr}");
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.sigterm();
        self.await_exit(true);
    }
}

/// Holds up handlers until it is opened.
pub struct Gate(TempDir);

impl Gate {
    pub fn shut() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("open")
    }

    pub fn then(&self, action: &str) -> Entry {
        self.before(json!({"do": action}))
    }

    pub fn before(&self, mut order: Value) -> Entry {
        order["gate"] = json!(self.path());
        Entry::of(order.to_string())
    }

    /// A record that fails, and does not wait, while the gate is shut.
    pub fn needed(&self) -> Entry {
        Entry::of(json!({"do": "need", "file": self.path()}).to_string())
    }

    pub fn open(&self) {
        fs::write(self.path(), "").unwrap();
    }
}

pub fn order(action: &str) -> Entry {
    Entry::of(json!({"do": action}).to_string())
}

/// The topic's group and name, with `more`.
pub fn settings(topic: &Topic, mut more: Value) -> Value {
    more["group"] = json!(topic.group);
    more["topics"] = json!([topic.name]);
    more
}
