//! One round: a topic under load, the faults of a plan, a calm in which all must be committed, and the verdicts.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufWriter, Write},
    panic::{self, AssertUnwindSafe},
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use fastrand::Rng;

use super::{
    audit::Audit,
    cluster::Cluster,
    fleet::{self, Fleet},
    journal::{Clock, Journal},
    load::Load,
    plan::{Fault, Mischief, Plan},
    slow::DRAIN_TIMEOUT,
};
use crate::{
    history::{Cause, History, Owner, check, check::Verdict},
    support::{Ordering, eventually, eventually_eq},
};

pub const FIRST_PARTITIONS: i32 = 4;
pub const MOST_PARTITIONS: i32 = 6;

pub struct Round<'a> {
    pub cluster: &'a mut Cluster,
    pub protocol: &'static str,
    pub topic: String,
    pub dead_letter_topic: String,
    pub partitions: i32,
    pub clock: Clock,
    pub journals: [Arc<Journal>; 3],
    pub fleet: Fleet,
    pub audit: Audit,
    pub rng: Rng,
    load: Load,
    applied: Vec<Fault>,
}

#[derive(Default)]
pub struct Findings {
    pub verdicts: Vec<Verdict>,
    pub faults: Vec<Fault>,
    pub mischiefs: Vec<Mischief>,
    pub records: usize,
    pub aborted: usize,
    pub dead_letters: usize,
    pub commits: usize,
    pub checkpoints: usize,
    pub with_lanes: usize,
    pub scrapes_with_shelves: usize,
    pub scrapes: usize,
    pub statuses: usize,
    pub failures: Vec<String>,
    /// Something that had to happen did not, so the rest of the plan was not applied.
    pub cut_short: bool,
}

pub fn play(plan: &Plan, cluster: &mut Cluster, folder: &Path) -> Findings {
    let epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    println!("round {}, under {}, from {epoch:.3?} Unix time", plan.number, plan.protocol);
    let mut round = Round::new(plan, cluster, folder);
    // The history up to a failure is still worth judging and keeping.
    let panic = panic::catch_unwind(AssertUnwindSafe(|| round.run(plan))).err();
    let mut findings = round.judge(folder);
    findings.failures.extend(round.fleet.crashes());
    if let Some(panic) = panic {
        let message = panic.downcast_ref::<String>().map_or("see the panic above", String::as_str);
        findings.failures.push(format!("{} was cut short: {message}", round.topic));
        findings.cut_short = true;
    }
    findings
}

impl<'a> Round<'a> {
    fn new(plan: &Plan, cluster: &'a mut Cluster, folder: &Path) -> Self {
        let (clock, mut rng, protocol) = (Clock::start(), Rng::with_seed(plan.seed), plan.protocol);
        let (topic, dead_letter_topic) = (format!("round-{}", plan.number), format!("dead-{}", plan.number));
        cluster.brokers[0].create_topic(&topic, FIRST_PARTITIONS, &[]);
        // The history needs the time at which a dead letter was written.
        cluster.brokers[0].create_topic(&dead_letter_topic, 1, &[("message.timestamp.type", "LogAppendTime")]);

        let orderings = [Ordering::Partition, Ordering::Key, Ordering::None];
        // The groups take turns to set a drain timeout.
        let drain_timeout = |ordering| (ordering == orderings[(plan.number + 2) % 3]).then_some(DRAIN_TIMEOUT);
        let journals =
            orderings.map(|ordering| Arc::new(Journal::new(&topic, ordering, drain_timeout(ordering), clock)));
        let groups = journals
            .iter()
            .map(|j| (j.clone(), fleet::subscription(j, &topic, &dead_letter_topic, &mut rng)))
            .collect();
        let links = [0, 1, 2].map(|slot| cluster.links[slot].brokers());
        Self {
            fleet: Fleet::new(protocol, links, groups, folder.to_owned(), rng.fork()),
            audit: Audit::start(&cluster.client_config(), &topic, MOST_PARTITIONS, &dead_letter_topic),
            load: Load::start(cluster.client_config(), &topic, &mut rng),
            partitions: FIRST_PARTITIONS,
            applied: Vec::new(),
            cluster,
            protocol,
            topic,
            dead_letter_topic,
            clock,
            journals,
            rng,
        }
    }

    fn run(&mut self, plan: &Plan) {
        (0..3).for_each(|slot| self.fleet.start(slot));
        self.await_flow();
        let mut overtaken = BTreeSet::new();
        for &(fault, mischief) in &plan.steps {
            let (slot, group) = (self.rng.usize(..3), self.rng.usize(..3));
            if fault == Fault::DelayCommits || fault == plan.slow_handover && self.protocol == "classic" {
                self.await_new_partitions();
            }
            if fault == plan.slow_handover {
                self.slow_down(|_| true);
            } else if fault.replaces_its_victim() {
                self.slow_down(|owner| owner == self.fleet.owner(slot));
            }
            let journal = &self.journals[group];
            println!(
                "  {:.1?}: {fault:?} (sidecar {}), {mischief:?} ({})",
                self.clock.now(),
                self.fleet.owner(slot),
                journal.group
            );
            journal.notes().orders.push(mischief);
            let since = self.clock.now();
            self.inflict(fault, slot);
            self.await_flow();
            for owner in self.fleet.overtaken() {
                if overtaken.insert(owner) {
                    self.tell(&format!("new partitions ended a drain of sidecar {owner}"));
                    self.excuse(owner, Cause::LostPartition, since);
                }
            }
            self.applied.push(fault);
        }
        self.await_mischief();

        self.load.finish(self.partitions);
        for partition in 0..self.partitions {
            let end = eventually("the audit to read to the end", || self.audit.seen().end(partition));
            for Journal { group, .. } in self.journals.iter().map(Arc::as_ref) {
                let commit = || self.audit.seen().commit(group, partition).map(|commit| commit.offset);
                eventually_eq(&format!("the commit of {group} for partition {partition}"), Some(end), commit);
            }
        }
        self.fleet.stop(&[0, 1, 2]);
        self.await_dead_letters();
        self.tell("all is committed");
    }

    /// Begins slow work in every group, on each of the first partitions whose owner is `chosen`.
    fn slow_down(&self, chosen: impl Fn(Owner) -> bool) {
        for journal in &self.journals {
            let ownership = eventually("the owners to be known", || fleet::ownership(journal, &self.fleet.owners()));
            let theirs = ownership.range(..FIRST_PARTITIONS).filter(|(_, owner)| chosen(**owner));
            journal.notes().slow_orders.extend(theirs.map(|(partition, _)| partition));
        }
        let begun = || self.journals.iter().all(|journal| journal.notes().slow_orders.is_empty());
        eventually("slow work to begin", || begun().then_some(()));
        self.tell("slow work has begun");
    }

    /// A classic member that learns of new partitions during a drain joins again at once, and the drain ends as a loss.
    /// One under KIP-848 can be put out if they come while its heartbeat times out behind a delayed commit.
    fn await_new_partitions(&self) {
        for journal in &self.journals {
            let owned = || fleet::ownership(journal, &self.fleet.owners()).map(|ownership| ownership.len());
            eventually_eq("the partitions that have an owner", Some(self.partitions as usize), owned);
        }
    }

    /// With the time as the histories give it.
    pub fn tell(&self, news: &str) {
        println!("  {:.1?}: {news}", self.clock.now());
    }

    /// A forgotten record may have gone down with its sidecar, in which case another must be forgotten.
    fn await_mischief(&self) {
        let forgot = || self.journals.iter().any(|journal| journal.notes().mischief_done.contains(&Mischief::Forget));
        if !forgot() {
            self.journals[0].notes().orders.push(Mischief::Forget);
        }
        let obeyed = || self.journals.iter().all(|journal| journal.notes().orders.is_empty());
        eventually("the clients to misbehave", || (forgot() && obeyed()).then_some(()));
    }

    fn await_dead_letters(&self) {
        let written = self.cluster.brokers[0].end_offsets(&self.dead_letter_topic, 1)[0] as usize;
        eventually_eq("the dead letters that the audit has read", written, || self.audit.seen().dead_letters.len());
    }

    /// Waits until, in every group, the partitions are spread over all the sidecars, and each delivers again.
    pub fn await_flow(&self) {
        self.await_flow_from(&self.fleet.owners());
    }

    /// Partitions that were added need not have been noticed yet, so that other faults can overlap their coming.
    pub fn await_flow_from(&self, owners: &BTreeSet<Owner>) {
        let since = self.clock.now();
        for journal in &self.journals {
            eventually(&format!("{} to flow from the sidecars {owners:?}", journal.group), || {
                let ownership = fleet::ownership(journal, owners)?;
                let busy: BTreeSet<_> = ownership.values().collect();
                let last_delivery = |partition| {
                    let delivered =
                        journal.notes().last_delivery.get(&(*ownership.get(&partition)?, partition)).copied();
                    delivered.filter(|&at: &Duration| at > since)
                };
                let spread = busy.len() >= owners.len().min(FIRST_PARTITIONS as usize);
                (spread && (0..FIRST_PARTITIONS).all(|partition| last_delivery(partition).is_some())).then_some(())
            });
        }
    }

    fn judge(&self, folder: &Path) -> Findings {
        let seen = self.audit.seen();
        let ours = |group: &str| self.journals.iter().any(|journal| journal.group == group);
        let commits = seen.commits.iter().filter(|commit| ours(&commit.group));
        let mut findings = Findings {
            faults: self.applied.clone(),
            records: seen.visible.len(),
            aborted: seen.written.len().saturating_sub(seen.visible.len()),
            dead_letters: seen.dead_letters.len(),
            commits: commits.clone().count(),
            checkpoints: commits.clone().filter(|commit| commit.checkpoint.has_acks()).count(),
            with_lanes: commits.filter(|commit| commit.checkpoint.horizon > 0).count(),
            scrapes_with_shelves: self.fleet.answers.with_shelves.load(Relaxed),
            scrapes: self.fleet.answers.scrapes.load(Relaxed),
            statuses: self.fleet.answers.statuses.load(Relaxed),
            ..Findings::default()
        };
        if findings.with_lanes == 0 || findings.scrapes_with_shelves == 0 {
            findings.failures.push("the hot key was never shelved".into());
        }
        for journal in &self.journals {
            let history = journal.history(&seen, self.partitions);
            let verdict = check(&history);
            let notes = journal.notes();
            let violations = verdict.violations.iter().map(|found| format!("{:?}: {}", found.invariant, found.detail));
            let failures = violations.chain(notes.complaints.iter().take(5).cloned());
            findings.failures.extend(failures.map(|failure| format!("{}: {failure}", journal.group)));
            findings.mischiefs.extend(&notes.mischief_done);
            findings.verdicts.push(verdict);
            save(&history, &folder.join(format!("{}.history", journal.group)));
        }
        findings
    }
}

fn save(history: &History, path: &Path) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    history.events.iter().for_each(|(at, event)| writeln!(file, "{at:.6?} {event:?}").unwrap());
    writeln!(file, "ends {:?}", history.ends).unwrap();
}
