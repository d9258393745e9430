//! Outages, rate limits and "not now", and what must hold under each.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use super::{Fault, World};
use crate::{
    delivery::{DeadLetter, tests::rig::secs},
    model::Batch,
};

/// While it lasts, every client fails every record.
pub struct Outage {
    until: Instant,
    /// The records that were first delivered in it, by partition and offset. Nothing can speak against them.
    innocent: BTreeSet<(i32, i64)>,
    /// Those of them that were dead-lettered all the same, by the life of the sidecar.
    lost: BTreeMap<u64, BTreeSet<(i32, i64)>>,
}

/// When each record went out, among those that one limit covers.
#[derive(Default)]
pub struct Sendings(Vec<Instant>);

impl Sendings {
    fn add(&mut self, rate: f64, now: Instant) {
        self.0.push(now);
        for (records, &since) in (1..).zip(self.0.iter().rev()) {
            let allowed = 1.001 + rate * ((now - since).as_secs_f64() + 0.1);
            assert!(f64::from(records) <= allowed, "{records} records went in {:?}, at a limit of {rate}", now - since);
        }
    }
}

impl World {
    pub(super) fn step_outage(&mut self) {
        self.outage.take_if(|outage| outage.until <= self.now);
        if self.outage.is_none() && self.strikes(Fault::Outage) {
            let until = self.now + secs(self.rng.f64() * 40.0);
            self.outage = Some(Outage { until, innocent: BTreeSet::new(), lost: BTreeMap::new() });
        }
    }

    pub(super) fn check_pace(&mut self, client: usize, batch: &Batch) {
        let (limits, partition) = (self.policy.limits, batch.partition.partition);
        let sidecar = &mut self.sidecars[self.clients[client].sidecar];
        // An operator's `resume` ends the wait.
        let may_have_resumed = self.fired.contains_key(&Fault::PauseOrResume);
        assert!(sidecar.put_off_until <= self.now || may_have_resumed, "a record went while all were put off");
        for (record, _) in batch.records() {
            if let Some(rate) = limits.rate {
                sidecar.sendings.add(rate, self.now);
            }
            if let Some((rate, key)) = limits.per_key.zip(record.key) {
                // A partition that starts again forgets its keys.
                let start = (partition, self.partitions[partition as usize].moves);
                self.clients[client].sendings.entry((start, key[0])).or_default().add(rate, self.now);
            }
            if self.delivered.insert((partition, record.offset))
                && let Some(outage) = &mut self.outage
            {
                outage.innocent.insert((partition, record.offset));
            }
        }
    }

    pub(super) fn check_dead_letter(&mut self, sidecar: usize, letter: &DeadLetter) {
        let record = (letter.source.partition, letter.record().offset);
        if let Some(outage) = self.outage.as_mut().filter(|outage| outage.innocent.contains(&record))
            // The sidecar that parked it has used its own free one.
            && !self.partitions[record.0 as usize].parked.contains(&record.1)
            && !self.fired.contains_key(&Fault::BreakerOff)
        {
            let lost = outage.lost.entry(self.sidecars[sidecar].life).or_default();
            lost.insert(record);
            assert!(lost.len() <= 1, "an outage cost more than the free dead letter: {lost:?}");
        }
    }
}
