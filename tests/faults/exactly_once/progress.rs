//! Which sidecar has got on with which partition, and when.

use std::collections::{BTreeMap, BTreeSet};

use super::load::PARTITIONS;
use crate::history::Owner;

/// The tick of the latest step, by sidecar and partition.
#[derive(Default)]
pub struct Progress(BTreeMap<(Owner, i32), u64>);

impl Progress {
    pub fn note(&mut self, sidecar: Owner, partition: i32, tick: u64) {
        let latest = self.0.entry((sidecar, partition)).or_default();
        *latest = tick.max(*latest);
    }

    /// Whether, after the tick `since`, each of `sidecars` has got on, and between them they have served every partition.
    pub fn is_made_by(&self, sidecars: &BTreeSet<Owner>, since: u64) -> bool {
        let recent = self.0.iter().filter(|&((sidecar, _), &tick)| tick > since && sidecars.contains(sidecar));
        let (busy, served): (BTreeSet<_>, BTreeSet<_>) = recent.map(|(&pair, _)| pair).unzip();
        busy == *sidecars && served.len() == PARTITIONS as usize
    }
}
