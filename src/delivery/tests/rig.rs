//! One `Delivery` on a fake clock, with verbs.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use crate::{backoff::Backoff, checkpoint::*, delivery::*, model::*};

pub const KEYED: Ordering = Ordering::Key { max_per_key: 1 };

pub fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub fn log(partition: i32) -> LogIdentity {
    LogIdentity { cluster_id: "cluster".into(), name: TopicPartition::new("orders", partition), topic_id: TopicId(7) }
}

pub fn policy(ordering: Ordering) -> Policy {
    let backoff = Backoff { initial: secs(1.0), max: secs(60.0) };
    let retry = Retry { max_attempts: 0, schedule: Schedule::Doubling(backoff), dead_letter_topic: None };
    Policy { ordering, exactly_once: false, retry, limits: Limits::default(), drain_timeout: None }
}

pub fn chunk<'a>(records: impl IntoIterator<Item = (i64, Option<&'a [u8]>)>, value: &[u8]) -> Chunk {
    let mut chunk = ChunkBuilder::new(0, 0, 0);
    records.into_iter().for_each(|(offset, key)| chunk.push((offset, 0), key, Some(value), []));
    chunk.finish().unwrap()
}

pub fn done(ranges: Vec<Range<i64>>) -> Done {
    Done { ranges, leader_epoch: 0, ..Done::default() }
}

pub fn clock(at: Instant) -> WallClock {
    WallClock { at, unix_time: secs(1.8e9) }
}

pub fn retry() -> Outcome {
    Outcome::Retry { delay: None, reason: "failed".into() }
}

pub fn reject() -> Outcome {
    Outcome::Reject { reason: "hopeless".into() }
}

#[derive(Clone, Debug)]
pub struct Got {
    pub client: ClientId,
    pub lease: LeaseId,
    pub partition: usize,
    pub offsets: Vec<i64>,
    pub tries: Vec<Tries>,
}

pub fn offsets(batches: &[Got]) -> Vec<i64> {
    batches.iter().flat_map(|batch| batch.offsets.clone()).collect()
}

pub struct Rig {
    pub core: Delivery,
    pub now: Instant,
    pub partitions: Vec<AssignmentId>,
    next_offsets: Vec<i64>,
    last_client: u64,
}

impl Rig {
    pub fn new(policy: Policy, partitions: i32) -> Self {
        Self::with_store(policy, partitions, true)
    }

    pub fn with_store(policy: Policy, partitions: i32, keeps_checkpoints: bool) -> Self {
        let now = Instant::now();
        let commits =
            CommitSettings { interval: secs(1.0), refresh: secs(10.0), keeps_checkpoints, max_output_bytes: 1 << 20 };
        let core = Delivery::new(policy, commits, History::default(), 1, clock(now));
        let mut rig =
            Self { core, now, partitions: Vec::new(), next_offsets: vec![0; partitions as usize], last_client: 0 };
        for partition in 0..partitions {
            let id = rig.assign(Start::new(log(partition), Position::at(0), Origin::Checkpoint));
            rig.partitions.push(id);
        }
        rig
    }

    pub fn assign(&mut self, start: Start) -> AssignmentId {
        let id = self.core.first_unused_id();
        self.core.assign(id, start, self.now);
        id
    }

    pub fn attach(&mut self, window: Window) -> ClientId {
        self.attach_with(ClientOptions { window, ack_deadline: secs(300.0), text: false, hands_over: false })
    }

    pub fn attach_with(&mut self, options: ClientOptions) -> ClientId {
        self.last_client += 1;
        self.core.attach(ClientId(self.last_client), options);
        ClientId(self.last_client)
    }

    /// A client whose batches are not held back by self-sizing.
    pub fn client(&mut self) -> ClientId {
        self.attach(Window { max_batch_records: Some(100), ..Window::default() })
    }

    /// Fetches one record for each character of `keys` into partition 0. A dot is a null key.
    pub fn fetch(&mut self, keys: &str) {
        self.fetch_into(0, keys.as_bytes().chunks(1).map(|key| Some(key).filter(|key| key != b".")), b"value");
    }

    pub fn fetch_into<'a>(&mut self, partition: usize, keys: impl Iterator<Item = Option<&'a [u8]>>, value: &[u8]) {
        let chunk = chunk((self.next_offsets[partition]..).zip(keys), value);
        self.next_offsets[partition] = chunk.last_offset() + 1;
        self.core.fetched(self.partitions[partition], vec![chunk], Position::at(self.next_offsets[partition]));
    }

    pub fn take(&mut self) -> Vec<Got> {
        self.core.tick(self.now);
        let mut got = Vec::new();
        loop {
            let responses = self.core.hand_out(self.now);
            if responses.is_empty() {
                return got;
            }
            for (client, batch) in responses.iter().flat_map(|(client, all)| all.iter().map(|batch| (*client, batch))) {
                let (offsets, tries) = batch.records().map(|(record, tries)| (record.offset, tries)).unzip();
                let partition = batch.partition.partition as usize;
                got.push(Got { client, lease: batch.lease.unwrap(), partition, offsets, tries });
            }
        }
    }

    pub fn take_one(&mut self) -> Got {
        let mut got = self.take();
        assert_eq!(got.len(), 1, "{got:?}");
        got.remove(0)
    }

    /// No offsets mean all.
    pub fn settle(&mut self, batch: &Got, offsets: &[i64], outcome: Outcome) -> Vec<Stale> {
        let offsets = if offsets.is_empty() { Offsets::All } else { Offsets::These(offsets.to_vec()) };
        self.core
            .settle(Some(batch.client), [(Some(batch.lease), &Settlement { offsets, outcome })].into_iter(), self.now)
            .unwrap()
    }

    pub fn ack(&mut self, batch: &Got, offsets: &[i64]) {
        assert_eq!(self.settle(batch, offsets, Outcome::Ack), []);
    }

    pub fn wait(&mut self, seconds: f64) {
        self.now += secs(seconds);
        self.core.tick(self.now);
    }

    /// Waits for the next commit, confirms it, and returns partition 0's offset and done ranges.
    pub fn commit(&mut self) -> (i64, Vec<Range<i64>>) {
        self.wait(10.0);
        let Start { position, checkpoint, .. } = self.stored_next();
        assert_eq!(checkpoint.done.lanes, []);
        (position.offset, checkpoint.done.ranges)
    }

    /// Commits now, and returns where partition 0's next owner would start.
    pub fn hand_over(&mut self) -> Start {
        self.core.commit_first(self.partitions[0], self.now);
        self.stored_next()
    }

    fn stored_next(&mut self) -> Start {
        let Committed { position, metadata } = self.core.poll_commit(self.now).unwrap().remove(0).1;
        self.core.commit_finished(Ok(()), self.now);
        let Reading::Ours(checkpoint) = log(0).read(position.offset, &metadata) else { panic!("{metadata:?}") };
        Start { log: log(0), position, checkpoint, origin: Origin::Checkpoint, metadata }
    }

    pub fn actions(&mut self) -> Vec<Action> {
        self.core.tick(self.now);
        let actions = std::iter::from_fn(|| self.core.poll_action());
        actions.filter(|action| !matches!(action, Action::ClientGone(_))).collect()
    }

    pub fn notices(&mut self) -> Vec<Notice> {
        self.actions()
            .into_iter()
            .filter_map(|a| if let Action::Notice(notice) = a { Some(notice) } else { None })
            .collect()
    }
}
