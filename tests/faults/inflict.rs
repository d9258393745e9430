//! How each fault is applied. Each waits for proof that it struck.
//!
//! Only four excuse a repeat: a SIGKILL, a freeze and a silent link for their victim, and a killed broker for every
//! sidecar. An excuse covers what was delivered before the groups flowed again, and is not yet committed.

use std::time::Duration;

use rdkafka::{
    Offset, TopicPartitionList,
    admin::{AdminOptions, NewPartitions},
    consumer::{BaseConsumer, Consumer},
};
use rustix::process::Signal;

use super::{
    cluster::OFFSETS_TOPIC,
    fleet,
    plan::Fault,
    proxy::Mode,
    round::{FIRST_PARTITIONS, MOST_PARTITIONS, Round},
    wire::Api,
};
use crate::{
    history::{Cause, Event, Owner},
    support::{PATIENCE, eventually, kafka::block_on},
};

const ALL: [usize; 3] = [0, 1, 2];

impl Round<'_> {
    /// `slot` is the victim, for a fault that has one.
    pub fn inflict(&mut self, fault: Fault, slot: usize) {
        match fault {
            Fault::RollingRestart => ALL.into_iter().for_each(|slot| {
                self.restart(&[slot]);
                self.await_flow();
            }),
            Fault::SimultaneousRestart => self.restart(&ALL),
            Fault::StopInRebalance => self.stop_in_rebalance(slot),
            Fault::Kill => self.kill(slot),
            Fault::Freeze => {
                self.isolate(slot, |round, on| round.fleet.signal(slot, if on { Signal::STOP } else { Signal::CONT }))
            }
            Fault::SilentLink => self
                .isolate(slot, |round, on| round.cluster.links[slot].set(if on { Mode::Silent } else { Mode::Open })),
            Fault::Crowd => self.crowd(),
            Fault::StockMember => self.stock_member(),
            Fault::AddPartitions => self.add_partitions(),
            Fault::DownAtStart => self.start_cut_off(slot),
            Fault::KillCoordinator => self.kill_coordinator(),
            Fault::RestartBroker => self.restart_broker(),
            Fault::RefuseCommits => self.spoil_last_commits(slot, Mode::RefuseCommits, 9),
            Fault::DelayCommits => self.spoil_last_commits(slot, Mode::DelayCommits, 3),
            Fault::LoseCommitReplies => self.spoil_last_commits(slot, Mode::LoseReplies(Api::OffsetCommit), 3),
            Fault::Retention => self.pass_the_commit(),
        }
    }

    pub fn excuse(&self, owner: Owner, cause: Cause, since: Duration) {
        self.journals.iter().for_each(|journal| journal.record(Event::Excuse { owner: Some(owner), cause, since }));
    }

    fn restart(&mut self, slots: &[usize]) {
        self.fleet.stop(slots);
        slots.iter().for_each(|&slot| self.fleet.start(slot));
    }

    fn stop_in_rebalance(&mut self, slot: usize) {
        let owners = self.fleet.owners();
        let ownership = |round: &Self| round.journals.each_ref().map(|journal| fleet::ownership(journal, &owners));
        let before = ownership(self);
        self.fleet.start(3);
        eventually("a rebalance to begin", || (ownership(self) != before).then_some(()));
        self.restart(&[slot]);
        self.await_flow();
        self.fleet.stop(&[3]);
    }

    fn kill(&mut self, slot: usize) {
        let (owner, since) = (self.fleet.owner(slot), self.clock.now());
        self.fleet.signal(slot, Signal::KILL);
        self.fleet.reap(slot);
        self.excuse(owner, Cause::Crash, since);
        self.fleet.start(slot);
    }

    /// Holds a fault on until the other two have taken over.
    fn isolate(&mut self, slot: usize, switch: impl Fn(&mut Self, bool)) {
        let (owner, since, mut others) = (self.fleet.owner(slot), self.clock.now(), self.fleet.owners());
        others.remove(&owner);
        switch(self, true);
        self.await_flow_from(&others);
        switch(self, false);
        self.await_flow();
        self.excuse(owner, Cause::LostPartition, since);
    }

    fn crowd(&mut self) {
        let guests: Vec<_> = (3..=FIRST_PARTITIONS as usize).collect();
        guests.iter().for_each(|&slot| self.fleet.start(slot));
        self.await_flow();
        self.fleet.stop(&guests);
    }

    /// It commits nothing, so the checkpoints must outlast its visit.
    fn stock_member(&mut self) {
        let mut config = self.cluster.client_config();
        config.set("group.protocol", self.protocol).set("enable.auto.commit", "false");
        config.extend(fleet::timers(self.protocol).into_iter().map(|(name, value)| (name.to_owned(), value)));
        if self.protocol == "classic" {
            config.set("partition.assignment.strategy", "cooperative-sticky");
        }
        let members = self.journals.each_ref().map(|journal| {
            let member: BaseConsumer = config.set("group.id", &journal.group).create().unwrap();
            member.subscribe(&[&self.topic]).unwrap();
            member
        });
        eventually("the stock clients to be given partitions", || {
            let assigned = members.each_ref().map(|member| {
                while member.poll(Duration::from_millis(1)).is_some() {}
                member.assignment().unwrap().count() > 0
            });
            (assigned == [true; 3]).then_some(())
        });
    }

    fn add_partitions(&mut self) {
        let (more, options) = (NewPartitions::new(&self.topic, MOST_PARTITIONS as usize), admin_options());
        block_on(self.cluster.brokers[0].admin().create_partitions([&more], &options)).unwrap().remove(0).unwrap();
        self.partitions = MOST_PARTITIONS;
    }

    fn start_cut_off(&mut self, slot: usize) {
        self.fleet.stop(&[slot]);
        let link = &self.cluster.links[slot];
        link.set(Mode::Closed);
        self.fleet.start(slot);
        eventually("the sidecar to try the brokers", || (link.struck() >= 40).then_some(()));
        link.set(Mode::Open);
    }

    fn kill_coordinator(&mut self) {
        let (victim, since) = (self.cluster.leader(OFFSETS_TOPIC), self.clock.now());
        self.cluster.brokers[victim].kill();
        self.cluster.await_replicas(OFFSETS_TOPIC, 2);
        self.tell("another broker leads");
        self.await_flow();
        self.tell("records flow on two brokers");
        self.revive(victim);
        self.await_flow();
        self.fleet.owners().into_iter().for_each(|owner| self.excuse(owner, Cause::LostPartition, since));
    }

    fn restart_broker(&mut self) {
        let victim = self.cluster.leader(&self.topic);
        self.cluster.brokers[victim].stop();
        self.revive(victim);
    }

    fn revive(&mut self, broker: usize) {
        self.cluster.revive(broker, &[&self.topic, &self.dead_letter_topic]);
        self.tell("the broker is back, and its replicas are in sync");
    }

    /// Spoils `count` commits, few enough that the drain has time to try again. So nothing may be repeated.
    fn spoil_last_commits(&mut self, slot: usize, mode: Mode, count: usize) {
        let link = &self.cluster.links[slot];
        link.set(mode);
        // A sidecar with nothing left to commit would leave without meeting the fault.
        eventually("a commit to be spoiled", || (link.struck() > 0).then_some(()));
        self.fleet.signal(slot, Signal::TERM);
        let since = self.clock.now();
        let enough = || link.struck() >= count || self.clock.now() > since + Duration::from_secs(1);
        eventually("more commits to be spoiled", || enough().then_some(()));
        link.set(Mode::Open);
        self.fleet.reap(slot);
        self.fleet.start(slot);
    }

    /// With every sidecar down, deletes records that no group has read. Each group must be told where it goes on.
    fn pass_the_commit(&mut self) {
        self.fleet.stop(&ALL);
        let partition = self.rng.i32(0..FIRST_PARTITIONS);
        let end = self.cluster.brokers[0].end_offsets(&self.topic, FIRST_PARTITIONS)[partition as usize];
        let offset = eventually("more records", || self.audit.seen().newest(partition).filter(|&newest| newest > end));
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic, partition, Offset::Offset(offset)).unwrap();
        let deleted = block_on(self.cluster.brokers[0].admin().delete_records(&list, &admin_options())).unwrap();
        deleted.elements()[0].error().unwrap();
        self.journals.iter().for_each(|journal| journal.record(Event::Reset { partition: partition as u32, offset }));

        ALL.into_iter().for_each(|slot| self.fleet.start(slot));
        for journal in &self.journals {
            let what = format!("{} to be told of the reset", journal.group);
            eventually(&what, || journal.notes().resets.contains(&(partition, offset)).then_some(()));
        }
    }
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE))
}
