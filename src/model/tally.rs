//! Counts of records, on their way from delivery to the metrics.

use std::ops::AddAssign;

use super::Histogram;

/// Records, by what became of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub delivered: u64,
    pub acked: u64,
    pub retried: u64,
    pub rejected: u64,
    pub released: u64,
    pub put_off: u64,
    pub withdrawn: u64,
    /// Those of `withdrawn` that their client may have gone on working on.
    pub abandoned: u64,
    pub dead_lettered: u64,
    pub undecodable: u64,
    pub skipped: u64,
    pub filtered: u64,
    pub for_other_group: u64,
    /// Outputs that the brokers confirmed, and acks that were undone for an output.
    pub outputs: u64,
    pub undone: u64,
    /// Those of `acked`, by the time since they were sent, and by the time since their timestamp.
    pub processing: Histogram,
    pub age: Histogram,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.delivered += other.delivered;
        self.acked += other.acked;
        self.retried += other.retried;
        self.rejected += other.rejected;
        self.released += other.released;
        self.put_off += other.put_off;
        self.withdrawn += other.withdrawn;
        self.abandoned += other.abandoned;
        self.dead_lettered += other.dead_lettered;
        self.undecodable += other.undecodable;
        self.skipped += other.skipped;
        self.filtered += other.filtered;
        self.for_other_group += other.for_other_group;
        self.outputs += other.outputs;
        self.undone += other.undone;
        self.processing += other.processing;
        self.age += other.age;
    }
}
