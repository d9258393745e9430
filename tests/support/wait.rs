//! Waiting for conditions, with one deadline for all.

use std::{
    fmt::Debug,
    thread,
    time::{Duration, Instant},
};

/// Only a failing case waits this long, so it can allow for a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(45);

/// How long we watch for something that must not happen. Too short can miss a bug, but never fails a sound build.
pub const QUIET: Duration = Duration::from_millis(700);

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Polls until `probe` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(POLL_INTERVAL);
    }
}

/// Polls until `probe` gives `expected`, and otherwise fails with what it gave last.
#[track_caller]
pub fn eventually_eq<T: PartialEq + Debug>(what: &str, expected: T, mut probe: impl FnMut() -> T) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let seen = probe();
        if seen == expected {
            return;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what} to be {expected:?}: it is {seen:?}");
        thread::sleep(POLL_INTERVAL);
    }
}

/// Runs `check` again and again for `period`.
pub fn throughout(period: Duration, mut check: impl FnMut()) {
    let end = Instant::now() + period;
    while Instant::now() < end {
        thread::sleep(POLL_INTERVAL);
        check();
    }
}
