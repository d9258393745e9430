//! Two sidecars' real tasks, with their clients, an operator, a group and a log, on a fake clock. A seed picks the
//! settings and the rate of each fault. After the faults stop, all must finish by a deadline, and then the checker judges
//! the history.
//!
//! `OUTRIGGER_SEEDS=FROM..TO` runs those seeds. Without it, seeds run from 0 for 20 s.

mod blocked;
mod clients;
mod cluster;
mod operator;
mod outputs;
mod pace;
mod sidecars;

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::mpsc,
    time::{Duration, Instant},
};

use fastrand::Rng;

use self::{
    clients::Client,
    cluster::{Ack, Partition},
    operator::Operation,
    pace::Outage,
    sidecars::Sidecar,
};
use super::history::{self, Cause, Event, History};
use crate::{
    backoff::Backoff,
    delivery::{
        Limits, Ordering, Policy, Schedule, Scope,
        tests::rig::{self, secs},
    },
    subscription::{Confirmation, Settings, task::Command},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Retry,
    Reject,
    Release,
    NotNow,
    Excused,
    Outage,
    Forget,
    Hang,
    SettleAgain,
    StopReading,
    ChangeWindow,
    HalfClose,
    Die,
    Crash,
    Freeze,
    Expel,
    Move,
    LongJoin,
    CommitRefused,
    CommitReplyLost,
    CommitDelayed,
    DeadLetterRefused,
    DeadLetterReplyLost,
    OutputRefused,
    OutputUnconfirmed,
    TransactionTooSlow,
    Retention,
    Compaction,
    Desert,
    NoPolicy,
    ShutDown,
    NewCertificates,
    SlowLeave,
    SlowSurvey,
    SurveyFails,
    Look,
    PauseOrResume,
    OperatorRetry,
    Skip,
    FreeBlocked,
    OperatorReject,
    Seek,
    Limit,
    BreakerOff,
}

const FAULTS: [(Fault, f32); 44] = {
    use Fault::*;
    // The highest chance of each, at each of its opportunities.
    [
        (Retry, 0.3),
        (Reject, 0.1),
        (Release, 0.2),
        (NotNow, 0.1),
        (Excused, 0.3),
        (Outage, 0.03),
        (Forget, 0.1),
        (Hang, 0.5),
        (SettleAgain, 0.3),
        (StopReading, 0.05),
        (ChangeWindow, 0.05),
        (HalfClose, 0.03),
        (Die, 0.03),
        (Crash, 0.005),
        (Freeze, 0.005),
        (Expel, 0.005),
        (Move, 0.1),
        (LongJoin, 0.01),
        (CommitRefused, 0.6),
        (CommitReplyLost, 0.3),
        (CommitDelayed, 0.2),
        (DeadLetterRefused, 0.6),
        (DeadLetterReplyLost, 0.3),
        (OutputRefused, 0.2),
        (OutputUnconfirmed, 0.3),
        (TransactionTooSlow, 0.1),
        (Retention, 0.002),
        (Compaction, 0.01),
        (Desert, 0.01),
        (NoPolicy, 0.5),
        (ShutDown, 0.003),
        (NewCertificates, 0.003),
        (SlowLeave, 0.5),
        (SlowSurvey, 0.7),
        (SurveyFails, 0.3),
        (Look, 0.3),
        (PauseOrResume, 0.005),
        (OperatorRetry, 0.02),
        (Skip, 0.01),
        (FreeBlocked, 0.005),
        (OperatorReject, 0.01),
        (Seek, 0.001),
        (Limit, 0.003),
        (BreakerOff, 0.001),
    ]
};

struct World {
    rng: Rng,
    rates: BTreeMap<Fault, f32>,
    fired: BTreeMap<Fault, u64>,
    begun: Instant,
    now: Instant,
    settings: Settings,
    policy: Policy,
    /// Acks carry outputs.
    writes: bool,
    /// An ack with outputs has named records that had gone back, and so has taken the rest back too.
    has_torn_ack: bool,
    /// How many transactions have committed any.
    transactions: u64,
    /// The broker's limit on a partition's metadata.
    metadata_limit: usize,
    partitions: Vec<Partition>,
    sidecars: Vec<Sidecar>,
    clients: Vec<Client>,
    operations: (mpsc::Sender<Operation>, mpsc::Receiver<Operation>),
    /// Calls that wait for a commit, each with what its answer vouches for.
    confirmations: Vec<(Confirmation, Vec<Ack>)>,
    /// How many acks were confirmed, and found to be stored.
    promises: u64,
    outage: Option<Outage>,
    /// Records with this key fail until the end of the run.
    poison: Option<u8>,
    /// Those of them that were told to wait for long, with no fault since that could make a sidecar forget it.
    waiting: BTreeSet<(usize, i64)>,
    max_value_len: usize,
    /// How many reads were made to catch up on shelves.
    reads_again: u64,
    /// By partition and offset.
    delivered: BTreeSet<(i32, i64)>,
    history: History,
    last_number: u64,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let orderings = [Ordering::Partition, rig::KEYED, rig::KEYED, Ordering::Key { max_per_key: 4 }, Ordering::None];
        let mut policy = rig::policy(rng.choice(orderings).unwrap());
        policy.retry.max_attempts = rng.u32(0..5).saturating_sub(1);
        let doubling = Schedule::Doubling(Backoff { initial: secs(1.0), max: secs(4.0) });
        policy.retry.schedule = if rng.bool() { doubling } else { Schedule::Listed([0.5, 0.0, 3.0].map(secs).into()) };
        policy.retry.dead_letter_topic = rng.bool().then(|| "dead".into());
        policy.drain_timeout = rng.choice([Some(secs(0.2)), Some(secs(3.0)), None]).unwrap();
        let [rate, per_key] = [(); 2].map(|()| (rng.u8(..4) == 0).then(|| rng.choice([3.0, 40.0]).unwrap()));
        let is_keyed = matches!(policy.ordering, Ordering::Key { .. });
        policy.limits = Limits { rate, per_key: per_key.filter(|_| is_keyed), for_group: rng.bool() };
        let writes = rng.bool();
        policy.exactly_once = writes && rng.u8(..3) > 0;
        let now = Instant::now();
        let mut world = Self {
            rates: FAULTS
                .iter()
                .map(|&(fault, most)| (fault, if rng.bool() { most * rng.f32() } else { 0.0 }))
                .collect(),
            fired: BTreeMap::new(),
            begun: now,
            now,
            settings: super::settings(
                rng.choice([12 << 10, 16 << 10, 24 << 10, 24 << 10, 48 << 10, 128 << 10, 64 << 20]).unwrap(),
                secs(rng.choice([0.0, 2.0]).unwrap()),
            ),
            policy,
            writes,
            has_torn_ack: false,
            transactions: 0,
            metadata_limit: rng.choice([0, 36, 48, 72, 4096, 4096, 4096, 4096, 4096, 4096]).unwrap(),
            partitions: (0..rng.usize(1..4)).map(|_| Partition::default()).collect(),
            sidecars: Vec::new(),
            clients: Vec::new(),
            operations: mpsc::channel(),
            confirmations: Vec::new(),
            promises: 0,
            outage: None,
            poison: (is_keyed && rng.bool()).then(|| rng.u8(..2)),
            waiting: BTreeSet::new(),
            max_value_len: rng.choice([200, 2000, 2000]).unwrap(),
            reads_again: 0,
            delivered: BTreeSet::new(),
            history: History::default(),
            last_number: 0,
            rng,
        };
        world.sidecars = (0..2).map(|_| world.new_sidecar()).collect();
        world.append(0, false);
        world
    }

    fn record(&mut self, event: Event) {
        if matches!(event, Event::Excuse { .. } | Event::Reset { .. }) {
            self.waiting.clear();
        }
        self.history.events.push((self.now - self.begun, event));
    }

    fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn strikes(&mut self, fault: Fault) -> bool {
        let strikes = self.rates.get(&fault).is_some_and(|&rate| self.rng.f32() < rate);
        if strikes {
            *self.fired.entry(fault).or_default() += 1;
        }
        strikes
    }

    fn step(&mut self) {
        self.now += Duration::from_millis(self.rng.choice([1, 5, 50, 300]).unwrap());
        self.step_outage();
        self.step_group();
        for sidecar in 0..self.sidecars.len() {
            self.step_sidecar(sidecar);
        }
        self.step_clients();
    }

    fn run(&mut self) {
        for _ in 0..self.rng.usize(20..400) {
            self.produce();
            self.step();
        }
        self.rates.clear();
        if self.poison.is_some() {
            self.deploy();
            self.await_other_keys();
        }
        (self.poison, self.policy.retry.dead_letter_topic) = (None, Some("dead".into()));
        self.deploy();
        let deadline = self.now + secs(900.0);
        while !self.is_finished() && self.now < deadline {
            self.step();
            self.resume();
        }
        self.conclude();
    }

    /// The service is deployed anew, with windows that take every record.
    fn deploy(&mut self) {
        while self.sidecars.iter().any(|sidecar| self.now < sidecar.frozen_until) {
            self.step();
        }
        for sidecar in 0..self.sidecars.len() {
            self.finish_clients(sidecar);
        }
    }

    /// An operator ends all pauses, and the long waits too once the poison is mended.
    fn resume(&mut self) {
        for index in 0..self.sidecars.len() {
            let Some(delivery) = self.sidecars[index].task.as_ref().map(|task| task.delivery()) else { continue };
            let (is_paused, waits_long) =
                (delivery.is_any_paused(), self.poison.is_none() && delivery.has_long_waits(self.now));
            if is_paused {
                // That also ends a client's "not now".
                self.sidecars[index].put_off_until = self.now;
                self.turn(
                    index,
                    Some(Command::Operator(Box::new(|task| drop(task.set_paused(Scope::default(), false))))),
                );
            }
            if waits_long {
                self.turn(
                    index,
                    Some(Command::Operator(Box::new(|task| drop(task.retry_blocked(&Scope::default(), None))))),
                );
            }
        }
    }

    fn is_finished(&self) -> bool {
        let is_idle = |sidecar: &Sidecar| {
            !sidecar.is_expelled() && sidecar.task.as_ref().is_none_or(|task| task.delivery().is_idle())
        };
        self.partitions.iter().all(Partition::is_committed_to_its_end) && self.sidecars.iter().all(is_idle)
    }

    fn conclude(&mut self) {
        if self.metadata_limit < 4096 {
            self.record(Event::Excuse { owner: None, cause: Cause::CheckpointOverflow, since: Duration::ZERO });
        }
        // An ack that waits for the brokers goes with its partition. What counts then is the outputs, which have a judge.
        if self.writes {
            self.record(Event::Excuse { owner: None, cause: Cause::FailedCommit, since: Duration::ZERO });
        }
        self.history.ends = self.partitions.iter().enumerate().map(|(index, log)| (index as u32, log.end)).collect();
        if self.is_finished() {
            // Keys that were limited are remembered for a moment.
            let until = self.now + secs(2.0);
            while self.policy.limits.per_key.is_some() && self.now < until {
                self.step();
            }
            for task in self.sidecars.iter().filter_map(|sidecar| sidecar.task.as_ref()) {
                task.delivery().assert_empty();
            }
        }
    }
}

/// Names the seed of whatever panics, the core's own assertions included.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay with OUTRIGGER_SEEDS={}..{}", self.0, self.0 + 1);
        }
    }
}

/// They reach what a short run does not: inherited attempts that fill the budget, and an oldest ack that is behind its
/// lane's dead letter.
const RARE_SEEDS: [u64; 2] = [90_747, 382_877];

#[test]
fn every_seed_gives_a_sound_history() {
    let asked = std::env::var("OUTRIGGER_SEEDS").ok().map(|range| {
        let (from, to) = range.split_once("..").expect("OUTRIGGER_SEEDS is FROM..TO");
        from.parse::<u64>().unwrap()..to.parse().unwrap()
    });
    let until = Instant::now() + secs(20.0);
    let (mut seeds, mut records, mut promises, mut fired, mut repeats) = (0, 0, 0, BTreeMap::new(), BTreeMap::new());
    let (mut reads_again, mut seeds_with_shelves, mut transactions) = (0, 0, 0);
    let rare = RARE_SEEDS.into_iter().filter(|_| asked.is_none());
    let has_time = |&seed: &u64| asked.is_some() || seed < 200 || Instant::now() < until;
    for seed in rare.chain(asked.clone().unwrap_or(0..u64::MAX).take_while(has_time)) {
        let _seed = Seed(seed);
        let mut world = World::new(seed);
        let ran = catch_unwind(AssertUnwindSafe(|| world.run()));
        let mut verdict = history::check(&world.history);
        verdict.violations.retain(|it| !world.misleads_checker(it.invariant));
        if ran.is_err() || !verdict.violations.is_empty() {
            for (at, event) in &world.history.events {
                eprintln!("{at:?} {event:?}");
            }
            let (budget, limit) = (world.settings.memory_budget, world.metadata_limit);
            eprintln!(
                "{:?}\nbudget {budget}, metadata {limit}, poison {:?}\n{:?}",
                world.policy, world.poison, world.fired
            );
        }
        ran.unwrap_or_else(|panic| resume_unwind(panic));
        // Retention or an operator can take the only records of a short run.
        let taken =
            [Fault::Retention, Fault::Skip, Fault::FreeBlocked, Fault::Compaction, Fault::OperatorReject, Fault::Seek]
                .iter()
                .any(|fault| world.fired.contains_key(fault));
        if verdict.deliveries > 0 || !verdict.violations.is_empty() || !taken {
            verdict.assert_sound();
        }
        seeds += 1;
        records += verdict.records;
        promises += world.promises;
        transactions += world.transactions;
        (reads_again, seeds_with_shelves) =
            (reads_again + world.reads_again, seeds_with_shelves + world.reads_again.min(1));
        for (fault, times) in world.fired {
            *fired.entry(fault).or_insert(0) += times;
        }
        for (cause, count) in verdict.repeats {
            *repeats.entry(cause).or_insert(0) += count;
        }
    }
    println!("{seeds} seeds, {records} records, {promises} confirmed acks\nfaults: {fired:?}\nrepeats: {repeats:?}");
    println!("{seeds_with_shelves} seeds caught up on shelves, in {reads_again} reads");
    println!("{transactions} transactions had outputs");
    assert!(seeds < 200 || transactions > seeds, "too few transactions");
    assert!(seeds < 200 || seeds_with_shelves > seeds / 5, "too little was shelved");
    assert!(seeds < 200 || fired.len() == FAULTS.len() && promises > 0, "a fault never fired: {fired:?}");
}
