//! The sidecars of a round, each with two clients for every group, and what those say of who owns what.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use fastrand::Rng;
use rustix::process::Signal;
use tokio::{
    runtime::{Builder, Runtime},
    task::JoinHandle,
};

use tokio_util::task::AbortOnDropHandle;

use super::{
    client::{self, Host},
    cluster::SESSION_TIMEOUT_MS,
    journal::Journal,
    watcher::{Answers, watch},
};
use crate::{
    history::Owner,
    support::{Ordering, Port, Subscribe, eventually, kafka::Tethered, outrigger, subscribe},
};

const CLIENTS: usize = 2;

struct Life {
    host: Arc<Host>,
    process: Tethered,
    clients: Vec<JoinHandle<()>>,
    _watcher: AbortOnDropHandle<()>,
    _ports: [Port; 2],
}

pub struct Fleet {
    /// By slot. The slots from 3 on are for guests, which share the links of the first three.
    lives: BTreeMap<usize, Life>,
    born: Owner,
    protocol: &'static str,
    links: [String; 3],
    groups: Vec<(Arc<Journal>, Subscribe)>,
    logs: PathBuf,
    rng: Rng,
    runtime: Runtime,
    pub answers: Arc<Answers>,
}

/// How `journal`'s clients subscribe.
pub fn subscription(journal: &Journal, topic: &str, dead_letter_topic: &str, rng: &mut Rng) -> Subscribe {
    let common = subscribe(&journal.group, &[topic]).backoff_ms(20, 200).dead_letters_to(dead_letter_topic);
    let mut common = common.deadline_ms(client::ACK_DEADLINE.as_millis() as i64);
    if let Some(timeout) = journal.drain_timeout {
        common = common.drain_ms(timeout.as_millis() as i64);
    }
    match journal.ordering {
        Ordering::Key => common.max_per_key(rng.choice([1, 4]).unwrap()).holding(200),
        Ordering::None => common.unordered().holding(200),
        _ => common,
    }
}

/// The librdkafka properties of any member. Under KIP-848 the brokers set the timers.
pub fn timers(protocol: &str) -> Vec<(&'static str, String)> {
    let timers = [("session.timeout.ms", SESSION_TIMEOUT_MS), ("heartbeat.interval.ms", 500)];
    timers.into_iter().filter(|_| protocol == "classic").map(|(name, millis)| (name, millis.to_string())).collect()
}

impl Fleet {
    pub fn new(
        protocol: &'static str,
        links: [String; 3],
        groups: Vec<(Arc<Journal>, Subscribe)>,
        logs: PathBuf,
        rng: Rng,
    ) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self { lives: BTreeMap::new(), born: 0, protocol, links, groups, logs, rng, runtime, answers: Arc::default() }
    }

    pub fn start(&mut self, slot: usize) {
        self.born += 1;
        let (owner, port, http_port) = (self.born, Port::reserve(), Port::reserve());
        let mut command = outrigger(&["serve", "--brokers", &self.links[slot % 3], "--group-protocol", self.protocol]);
        command.args(["--listen", &port.address(), "--http-listen", &http_port.address(), "--memory-budget", "1MiB"]);
        for (name, value) in timers(self.protocol) {
            command.args(["-X", &format!("{name}={value}")]);
        }
        let log = File::create(self.logs.join(format!("sidecar-{owner}.log"))).unwrap();
        let process = Tethered::spawn(command.stdout(log.try_clone().unwrap()).stderr(log));

        let (stopping, killed) = (AtomicBool::new(false), AtomicBool::new(false));
        let host = Arc::new(Host { owner, address: port.address(), stopping, killed });
        let clients = self.groups.iter().flat_map(|group| [group; CLIENTS]).map(|(journal, subscribe)| {
            self.runtime.spawn(client::run(host.clone(), journal.clone(), subscribe.clone(), self.rng.fork()))
        });
        let clients = clients.collect();
        let watcher = self.runtime.spawn(watch(port.address(), http_port.address(), self.answers.clone()));
        let life =
            Life { host, process, clients, _watcher: AbortOnDropHandle::new(watcher), _ports: [port, http_port] };
        let replaced = self.lives.insert(slot, life);
        assert!(replaced.is_none(), "slot {slot} was taken");
    }

    pub fn owner(&self, slot: usize) -> Owner {
        self.lives[&slot].host.owner
    }

    pub fn owners(&self) -> BTreeSet<Owner> {
        self.lives.values().map(|life| life.host.owner).collect()
    }

    pub fn signal(&mut self, slot: usize, signal: Signal) {
        let life = self.lives.get_mut(&slot).unwrap();
        life.host.killed.fetch_or(signal == Signal::KILL, Relaxed);
        life.host.stopping.fetch_or(signal == Signal::KILL || signal == Signal::TERM, Relaxed);
        life.process.signal(signal);
    }

    /// Waits for a sidecar that was told to end, and for its clients.
    pub fn reap(&mut self, slot: usize) {
        let mut life = self.lives.remove(&slot).unwrap();
        let owner = life.host.owner;
        let status = eventually(&format!("sidecar {owner} to exit"), || life.process.child.try_wait().unwrap());
        assert!(status.success() || life.host.killed.load(Relaxed), "sidecar {owner} ended with {status}");
        eventually("its clients to end", || life.clients.iter().all(JoinHandle::is_finished).then_some(()));
        life.clients.into_iter().for_each(|client| self.runtime.block_on(client).unwrap());
    }

    /// The sidecars, living or not, in whose drain librdkafka learned of new partitions.
    pub fn overtaken(&self) -> BTreeSet<Owner> {
        let log = |owner| std::fs::read_to_string(self.logs.join(format!("sidecar-{owner}.log"))).unwrap();
        (1..=self.born).filter(|&owner| log(owner).contains("which ends their drain")).collect()
    }

    /// Says how each sidecar ended that was not told to.
    pub fn crashes(&mut self) -> Vec<String> {
        let untold = self.lives.values_mut().filter(|life| !life.host.stopping.load(Relaxed));
        let ended = untold.filter_map(|life| Some((life.host.owner, life.process.child.try_wait().unwrap()?)));
        ended.map(|(owner, status)| format!("sidecar {owner} ended by itself, with {status}")).collect()
    }

    pub fn stop(&mut self, slots: &[usize]) {
        slots.iter().for_each(|&slot| self.signal(slot, Signal::TERM));
        slots.iter().for_each(|&slot| self.reap(slot));
    }
}

/// Each partition's owner among `owners`, if all their clients are attached and agree, and no two claim one partition.
pub fn ownership(journal: &Journal, owners: &BTreeSet<Owner>) -> Option<BTreeMap<i32, Owner>> {
    let (notes, mut ownership) = (journal.notes(), BTreeMap::new());
    for &owner in owners {
        let told: Vec<_> = notes.streams.values().filter(|(host, _)| *host == owner).map(|(_, told)| told).collect();
        let agreed = told.len() == CLIENTS && told.iter().all(|other| *other == told[0]);
        if !agreed || told[0].iter().any(|&partition| ownership.insert(partition, owner).is_some()) {
            return None;
        }
    }
    Some(ownership)
}
