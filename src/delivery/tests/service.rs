//! A service on the fake clock: a handler with some concurrency, behind a window, as the client libraries run it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use super::rig::*;
use crate::delivery::*;

/// One run of the handler.
#[derive(Clone, Debug)]
pub struct Call {
    /// In seconds since the service began.
    pub at: f64,
    /// Counts the records in the order produced.
    pub number: usize,
    pub key: usize,
    pub failed_before: u32,
}

struct Job {
    batch: Got,
    offset: i64,
}

pub struct Service {
    pub rig: Rig,
    pub seconds: f64,
    pub concurrency: usize,
    /// How long a call takes that succeeds, and one that does not.
    pub pace: (f64, f64),
    pub calls: Vec<Call>,
    /// By the record's number: when it was acked, and when its dead letter was written.
    pub acked: BTreeMap<usize, f64>,
    pub dead: BTreeMap<usize, f64>,
    /// The times at which the breaker was seen to be open.
    pub open: Vec<f64>,
    ordering: Ordering,
    /// The number and key of each record, by partition and offset.
    log: Vec<Vec<(usize, usize)>>,
    fetched: Vec<usize>,
    queue: VecDeque<Job>,
    running: Vec<(f64, Job, Outcome)>,
}

const STEP: f64 = 0.01;

pub fn attempts(ordering: Ordering, max_attempts: u32) -> Policy {
    let mut policy = policy(ordering);
    (policy.retry.max_attempts, policy.retry.dead_letter_topic) = (max_attempts, Some("dead".into()));
    policy
}

pub fn fails_if(condition: bool) -> Outcome {
    if condition { retry() } else { Outcome::Ack }
}

impl Service {
    pub fn new(policy: Policy, partitions: usize) -> Self {
        let (ordering, concurrency) = (policy.ordering, 16);
        let mut rig = Rig::new(policy, partitions as i32);
        let max_records = (ordering != Ordering::Partition).then_some(2 * concurrency as u32);
        rig.attach(Window { max_records, ..Window::default() });
        Self {
            rig,
            seconds: 0.0,
            concurrency,
            pace: (STEP, STEP),
            calls: Vec::new(),
            acked: BTreeMap::new(),
            dead: BTreeMap::new(),
            open: Vec::new(),
            ordering,
            log: vec![Vec::new(); partitions],
            fetched: vec![0; partitions],
            queue: VecDeque::new(),
            running: Vec::new(),
        }
    }

    pub fn produced(&self) -> usize {
        self.log.iter().map(Vec::len).sum()
    }

    pub fn produce(&mut self, keys: impl IntoIterator<Item = usize>) {
        let partitions = self.log.len();
        for (number, key) in (self.produced()..).zip(keys) {
            self.log[key % partitions].push((number, key));
        }
    }

    pub fn breaker(&self) -> BreakerReport {
        self.rig.core.gate_report(self.rig.now).breaker
    }

    pub fn calls_between(&self, from: f64, to: f64) -> usize {
        self.calls.iter().filter(|call| (from..to).contains(&call.at)).count()
    }

    pub fn dead_numbers(&self) -> Vec<usize> {
        self.dead.keys().copied().collect()
    }

    pub fn run(&mut self, seconds: f64, handler: impl FnMut(&Call) -> Outcome) {
        self.run_with_flow(seconds, (0.0, 1), handler);
    }

    /// Records come at `rate` a second meanwhile, with `keys` keys in turn.
    pub fn run_with_flow(
        &mut self,
        seconds: f64,
        (rate, keys): (f64, usize),
        mut handler: impl FnMut(&Call) -> Outcome,
    ) {
        let (start, before) = (self.seconds, self.produced());
        while self.seconds < start + seconds {
            let due = before + ((self.seconds - start) * rate) as usize;
            self.produce((self.produced()..due).map(|number| number % keys));
            self.step(&mut handler);
        }
    }

    fn step(&mut self, handler: &mut impl FnMut(&Call) -> Outcome) {
        self.seconds += STEP;
        self.rig.now += Duration::from_secs_f64(STEP);
        let finished: Vec<_> = self.running.extract_if(.., |(end, ..)| *end <= self.seconds + STEP / 2.0).collect();
        for (_, job, outcome) in finished {
            if matches!(outcome, Outcome::Ack) {
                assert_eq!(self.acked.insert(self.record(&job).0, self.seconds), None, "a record was repeated");
            } else {
                let lane = self.lane(&job);
                let queue = std::mem::take(&mut self.queue);
                self.queue = queue.into_iter().filter(|later| self.lane(later) != lane).collect();
            }
            assert_eq!(self.rig.settle(&job.batch, &[job.offset], outcome), []);
        }
        self.fetch();
        for batch in self.rig.take() {
            self.queue.extend(batch.offsets.iter().map(|&offset| Job { batch: batch.clone(), offset }));
        }
        while self.rig.core.poll_hungry().is_some() {}
        assert!(self.rig.take().is_empty() && !self.rig.core.has_hungry(), "the task would spin");
        while let Some(letter) = self.rig.core.poll_dead_letter() {
            let offset = letter.record().offset;
            self.dead.insert(self.log[letter.source.partition as usize][offset as usize].0, self.seconds);
            self.rig.core.dead_letter_written(letter.partition, offset, Ok(()), self.rig.now);
        }
        if matches!(self.breaker(), BreakerReport::Open { .. }) {
            self.open.push(self.seconds);
        }
        self.start_calls(handler);
    }

    fn fetch(&mut self) {
        for partition in 0..self.log.len() {
            let rest = &self.log[partition][self.fetched[partition]..];
            if !rest.is_empty() && self.rig.core.wants_records(self.rig.partitions[partition]) {
                let keys: Vec<_> = rest.iter().take(512).map(|(_, key)| key.to_string()).collect();
                self.fetched[partition] += keys.len();
                self.rig.fetch_into(partition, keys.iter().map(|key| Some(key.as_bytes())), b"value");
            }
        }
    }

    fn start_calls(&mut self, handler: &mut impl FnMut(&Call) -> Outcome) {
        if self.queue.is_empty() || self.running.len() == self.concurrency {
            return;
        }
        let mut busy: BTreeSet<_> = self.running.iter().map(|(_, job, _)| self.lane(job)).collect();
        let mut index = 0;
        while index < self.queue.len() && self.running.len() < self.concurrency {
            if !busy.insert(self.lane(&self.queue[index])) {
                index += 1;
                continue;
            }
            let job = self.queue.remove(index).unwrap();
            let (number, key) = self.record(&job);
            let failed_before = job.batch.tries[job.batch.offsets.binary_search(&job.offset).unwrap()].failed;
            let call = Call { at: self.seconds, number, key, failed_before };
            let outcome = handler(&call);
            let takes = if matches!(outcome, Outcome::Ack) { self.pace.0 } else { self.pace.1 };
            self.calls.push(call);
            self.running.push((self.seconds + takes, job, outcome));
        }
    }

    fn record(&self, job: &Job) -> (usize, usize) {
        self.log[job.batch.partition][job.offset as usize]
    }

    fn lane(&self, job: &Job) -> usize {
        match self.ordering {
            Ordering::Partition => job.batch.partition,
            Ordering::Key { .. } => self.record(job).1,
            Ordering::None => self.record(job).0,
        }
    }
}
