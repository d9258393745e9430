//! The rules. They are a pure function of a window and the time.

use std::collections::VecDeque;

use super::{Entry, Rules, millis};

/// With Burrow's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    NotFound = 0,
    Ok = 1,
    Warn = 2,
    /// Of a group.
    Err = 3,
    Stop = 4,
    Stall = 5,
    Rewind = 6,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        ["NOTFOUND", "OK", "WARN", "ERR", "STOP", "STALL", "REWIND"][self as usize]
    }
}

/// The first rule that applies decides. `lowest_end` is the lowest of the stored end offsets.
pub fn judge(entries: &VecDeque<Entry>, lowest_end: i64, current_lag: i64, now_ms: i64, rules: &Rules) -> Status {
    let (Some(oldest), Some(newest)) = (entries.front(), entries.back()) else { return Status::Ok };
    if current_lag <= rules.allowed_lag {
        return Status::Ok;
    }
    let span = newest.time_ms.saturating_sub(oldest.time_ms);
    let silent = now_ms.saturating_sub(newest.time_ms) > span.max(millis(rules.stop_floor));
    // A consumer that had caught up had nothing to commit, and its topic may only just have woken.
    if silent && lowest_end > newest.offset {
        return Status::Stop;
    }
    // An entry that is above all later ones is a step back that was never made good.
    let mut highest_later = newest.offset;
    for entry in entries.iter().rev().skip(1) {
        if entry.offset > highest_later {
            return Status::Rewind;
        }
        highest_later = highest_later.max(entry.offset);
    }
    let mut lags = entries.iter().filter_map(|entry| entry.lag);
    if completeness(entries, rules) < rules.minimum_complete || lags.clone().any(|lag| lag <= rules.allowed_lag) {
        return Status::Ok;
    }
    if entries.iter().all(|entry| entry.offset == newest.offset) {
        return Status::Stall;
    }
    if lags.clone().is_sorted() && lags.clone().next() < lags.next_back() { Status::Warn } else { Status::Ok }
}

/// The entries that came after the last silence which was a STOP, if there was one.
pub fn since_last_stop(entries: &VecDeque<Entry>, rules: &Rules) -> Option<VecDeque<Entry>> {
    // It takes a few entries to tell a silence from the usual time between commits.
    let ends_a_stop = |&index: &usize| {
        let (oldest, before) = (entries[0].time_ms, entries[index - 1].time_ms);
        entries[index].time_ms.saturating_sub(before) > before.saturating_sub(oldest).max(millis(rules.stop_floor))
    };
    (3..entries.len()).rfind(ends_a_stop).map(|index| entries.range(index..).copied().collect())
}

pub fn completeness(entries: &VecDeque<Entry>, rules: &Rules) -> f64 {
    entries.len() as f64 / rules.intervals as f64
}
