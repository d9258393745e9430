//! One round: topics under load, the faults of a plan, a calm in which all must be committed, and the verdict.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{self, AssertUnwindSafe},
    path::Path,
    sync::Arc,
    time::Instant,
};

use fastrand::Rng;

use super::{
    app::App,
    client::MAX_OUTPUT_BYTES,
    judge::{Breach, Verdict, judge},
    load::{Load, PARTITIONS},
    plan::{Fault, Mishap, Plan},
    pod::Pod,
    reader::{Reader, Topics},
    records::Fate,
};
use crate::{
    faults::{client::ACK_DEADLINE, cluster::Cluster, proxy::Link},
    history::Owner,
    support::{Topic, eventually},
};

pub struct Round<'a> {
    pub plan: &'a Plan,
    pub cluster: &'a mut Cluster,
    pub topics: Topics,
    pub app: Arc<App>,
    /// By slot, which is also the index of the pod's link.
    pub pods: BTreeMap<usize, Pod>,
    pub rng: Rng,
    reader: Reader,
    folder: &'a Path,
    born: Owner,
    begun: Instant,
    applied: Vec<Fault>,
}

pub struct Findings {
    pub protocol: &'static str,
    pub exactly_once: bool,
    pub inputs: usize,
    pub outputs: usize,
    pub dead_letters: usize,
    pub too_large: usize,
    pub retries: usize,
    pub acked_again: usize,
    pub faults: Vec<Fault>,
    pub mishaps: Vec<Mishap>,
    pub obeyed_late: usize,
    pub verdict: Verdict,
    pub failures: Vec<String>,
}

pub fn play(plan: &Plan, cluster: &mut Cluster, folder: &Path) -> Findings {
    let mut round = Round::new(plan, cluster, folder);
    // What was read up to a failure is still worth judging and keeping.
    let panic = panic::catch_unwind(AssertUnwindSafe(|| round.run())).err();
    round.app.notes().flush_log();
    let mut findings = round.findings();
    let mut failures: Vec<_> = round.app.notes().complaints.iter().take(5).cloned().collect();
    if let Some(panic) = panic {
        let message = panic.downcast_ref::<String>().map_or("see the panic above", String::as_str);
        failures.push(format!("it was cut short: {message}"));
        // Inputs that were not yet done would count as lost.
        findings.verdict.remove(&Breach::Lost);
    }
    failures.extend(findings.breaches());
    findings.failures = failures.into_iter().map(|failure| format!("{}: {failure}", plan.name())).collect();
    findings
}

impl Findings {
    fn breaches(&self) -> Vec<String> {
        // With the mode off, a repeat may also ack an input that was rejected before, behind later ones of its key.
        let forbidden = |breach: Breach| self.exactly_once || matches!(breach, Breach::Lost | Breach::Unfounded);
        let found = self.verdict.iter().filter(|(breach, _)| forbidden(**breach)).map(|(breach, inputs)| {
            format!("{breach:?}: {} inputs, such as {:?}", inputs.len(), inputs.iter().take(5).collect::<Vec<_>>())
        });
        let mut breaches: Vec<_> = found.collect();
        if !self.exactly_once && !self.verdict.contains_key(&Breach::Duplicated) {
            breaches.push("the judge found no duplicate with the mode off".into());
        }
        if self.obeyed_late > 0 {
            breaches.push("a late EndTxn ended a later transaction".into());
        }
        breaches
    }
}

impl<'a> Round<'a> {
    fn new(plan: &'a Plan, cluster: &'a mut Cluster, folder: &'a Path) -> Self {
        let create = |partitions, config| {
            Topic::planned_at(cluster.client_config(), partitions).create(&cluster.brokers[0], config)
        };
        let limit = MAX_OUTPUT_BYTES.to_string();
        let limited = [("max.message.bytes", limit.as_str())];
        let topics =
            Topics { inputs: create(PARTITIONS, &[]), outputs: create(3, &limited), dead_letters: create(1, &[]) };
        let subscribe = topics.inputs.subscribe().max_per_key(plan.max_per_key).holding(200).backoff_ms(20, 200);
        let subscribe = subscribe
            .dead_letters_to(&topics.dead_letters.name)
            .deadline_ms(ACK_DEADLINE.as_millis() as i64)
            .with(|subscription| subscription.exactly_once = plan.exactly_once);
        Self {
            app: Arc::new(App::new(subscribe, &topics.outputs.name, &folder.join("clients.log"))),
            reader: Reader::start(&cluster.addresses(), &topics, folder),
            pods: BTreeMap::new(),
            rng: Rng::with_seed(plan.seed),
            born: 0,
            begun: Instant::now(),
            applied: Vec::new(),
            plan,
            cluster,
            topics,
            folder,
        }
    }

    fn run(&mut self) {
        let load = Load::start(&self.topics.inputs, self.rng.fork());
        (0..3).for_each(|slot| self.start(slot));
        self.await_flow();
        for &(fault, mishap) in &self.plan.steps {
            let slot = self.rng.usize(..3);
            self.tell(&format!("{fault:?} (sidecar {}), {mishap:?} (a client)", self.pods[&slot].number));
            self.app.notes().orders.push(mishap);
            self.inflict(fault, slot);
            self.await_flow();
            self.applied.push(fault);
        }
        eventually("the clients to meet their mishaps", || self.app.notes().orders.is_empty().then_some(()));

        load.finish();
        self.topics.inputs.await_committed(&self.cluster.brokers[0].end_offsets(&self.topics.inputs.name, PARTITIONS));
        self.pods.values_mut().for_each(|pod| pod.sidecar.sigterm());
        self.pods.values_mut().for_each(|pod| pod.sidecar.await_clean_exit());
        self.reader.read_to_the_end(&self.topics);
        self.tell("all is committed and read");
    }

    pub fn start(&mut self, slot: usize) {
        self.born += 1;
        let brokers = self.cluster.links[slot].brokers();
        let pod = Pod::start(self.born, &brokers, self.plan.protocol, &self.app, self.folder, &mut self.rng);
        self.pods.insert(slot, pod);
    }

    pub fn tell(&self, news: &str) {
        println!("  {}, {:.1?}: {news}", self.plan.name(), self.begun.elapsed());
        self.app.notes().log(&format!("ROUND: {news}"));
    }

    pub fn sidecars(&self) -> BTreeSet<Owner> {
        self.pods.values().map(|pod| pod.number).collect()
    }

    /// Waits until Java has read new outputs from every sidecar, and for every partition.
    pub fn await_flow(&mut self) {
        let (sidecars, since) = (self.sidecars(), self.app.notes().tick());
        eventually(&format!("outputs to flow from the sidecars {sidecars:?}"), || {
            for pod in self.pods.values_mut() {
                assert!(pod.sidecar.process.is_running(), "sidecar {} ended by itself", pod.number);
            }
            self.reader.seen().progress.is_made_by(&sidecars, since).then_some(())
        });
    }

    fn findings(&self) -> Findings {
        let (seen, notes) = (self.reader.seen(), self.app.notes());
        Findings {
            protocol: self.plan.protocol,
            exactly_once: self.plan.exactly_once,
            inputs: seen.logs.inputs.len(),
            outputs: seen.logs.outputs.len(),
            dead_letters: seen.logs.dead_letters.len(),
            too_large: seen.logs.inputs.values().filter(|(_, input)| input.fate == Fate::TooLarge).count(),
            retries: notes.retries,
            acked_again: notes.acks.values().filter(|&&acks| acks > 1).count(),
            faults: self.applied.clone(),
            mishaps: notes.mishaps.clone(),
            obeyed_late: self.cluster.links.iter().map(Link::take_obeyed_late).sum(),
            verdict: judge(&seen.logs),
            failures: Vec::new(),
        }
    }
}
