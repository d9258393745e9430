//! How each fault is applied. Each waits for proof that it struck. Where one sleeps, that time is the fault.

use std::{thread::sleep, time::Duration};

use super::{load, plan::Fault, round::Round};
use crate::{
    faults::{
        cluster::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC},
        proxy::Mode,
        wire::Api,
    },
    support::{Kafka, Sidecar, eventually},
};

/// Longer than the 10 s after which the broker aborts a sidecar's transaction.
const PAST_TIMEOUT: Duration = Duration::from_secs(11);
const GUEST: usize = 3;

impl Round<'_> {
    /// `slot` is the victim, for a fault that has one.
    pub fn inflict(&mut self, fault: Fault, slot: usize) {
        // Well within the session timeout.
        let brief = Duration::from_millis(self.rng.u64(200..2000));
        match fault {
            Fault::Kill => self.kill(slot),
            Fault::KillBeforeCommit => {
                self.hold_commit(slot);
                self.kill(slot);
            }
            Fault::FreezeBriefly => {
                self.sidecar(slot).freeze();
                sleep(brief);
                self.sidecar(slot).thaw();
            }
            Fault::Freeze => self.freeze_until_replaced(slot),
            Fault::FreezeBeforeCommit => {
                self.hold_commit(slot);
                self.freeze_until_replaced(slot);
            }
            Fault::Restart => self.restart(slot),
            Fault::Guest => {
                self.start(GUEST);
                self.dismiss_guest();
            }
            Fault::StopBroker => self.replace_leader(OFFSETS_TOPIC, Kafka::stop),
            Fault::KillBroker => self.replace_leader(TRANSACTIONS_TOPIC, Kafka::kill),
            Fault::Overflow => self.overflow(),
            Fault::DelayEnd => self.spoil_for(slot, Mode::Stall(Api::EndTxn), brief),
            Fault::DelayEndInShutdown => {
                self.spoil(slot, Mode::Stall(Api::EndTxn));
                self.sidecar(slot).sigterm();
                sleep(brief);
                self.mend(slot);
                self.sidecar(slot).await_clean_exit();
                self.start(slot);
            }
            Fault::DelayEndPastTimeout => self.spoil_in_rebalance(slot, Mode::Stall(Api::EndTxn)),
            Fault::LoseEnd => self.spoil_for(slot, Mode::Lose(Api::EndTxn), brief),
            Fault::DelayReply => self.spoil_for(slot, Mode::StallReplies(Api::EndTxn), brief),
            Fault::DelayReplyPastTimeout => self.spoil_in_rebalance(slot, Mode::StallReplies(Api::EndTxn)),
            Fault::LoseReply => self.spoil_for(slot, Mode::LoseReplies(Api::EndTxn), brief),
            Fault::LateEnd => self.spoil_for(slot, Mode::DeliverEndLate, Duration::ZERO),
            // If the late request has committed the later transaction's outputs, their offsets now never follow.
            Fault::LateEndAndKill => {
                self.spoil(slot, Mode::DeliverEndLate);
                self.kill(slot);
            }
        }
    }

    fn sidecar(&mut self, slot: usize) -> &mut Sidecar {
        &mut self.pods.get_mut(&slot).unwrap().sidecar
    }

    /// Returns once the mode has struck, and leaves it on.
    fn spoil(&self, slot: usize, mode: Mode) {
        let link = &self.cluster.links[slot];
        link.set(mode);
        eventually("the link to spoil a request", || (link.struck() > 0).then_some(()));
    }

    fn mend(&self, slot: usize) {
        self.cluster.links[slot].set(Mode::Open);
    }

    fn spoil_for(&self, slot: usize, mode: Mode, time: Duration) {
        self.spoil(slot, mode);
        sleep(time);
        self.mend(slot);
    }

    /// A guest joins while the victim does not know how its transaction has ended.
    fn spoil_in_rebalance(&mut self, slot: usize, mode: Mode) {
        self.spoil(slot, mode);
        self.start(GUEST);
        sleep(PAST_TIMEOUT);
        self.mend(slot);
        self.dismiss_guest();
    }

    /// Returns when the sidecar has written outputs, and cannot commit their offsets.
    fn hold_commit(&mut self, slot: usize) {
        let api = self.rng.choice([Api::TxnOffsetCommit, Api::EndTxn]).unwrap();
        self.spoil(slot, if self.plan.exactly_once { Mode::Stall(api) } else { Mode::RefuseCommits });
    }

    fn restart(&mut self, slot: usize) {
        self.sidecar(slot).stop();
        self.start(slot);
    }

    /// What the link has held back reaches the broker after the sidecar's death.
    fn kill(&mut self, slot: usize) {
        self.sidecar(slot).sigkill();
        self.mend(slot);
        self.start(slot);
    }

    /// Outputs must flow on the other two brokers before it comes back.
    fn replace_leader(&mut self, topic: &str, end: fn(&mut Kafka)) {
        let victim = self.cluster.leader(topic);
        end(&mut self.cluster.brokers[victim]);
        self.await_flow();
        self.tell("outputs flow on two brokers");
        self.cluster.revive(victim, &self.topics.all().map(|topic| topic.name.as_str()));
    }

    fn dismiss_guest(&mut self) {
        self.await_flow();
        self.pods.remove(&GUEST).unwrap().sidecar.stop();
    }

    /// The victim wakes as soon as the others have its records. Its transaction may not have timed out by then, so that
    /// only the group can fence it.
    fn freeze_until_replaced(&mut self, slot: usize) {
        self.sidecar(slot).freeze();
        self.await_deliveries_without(slot);
        self.mend(slot);
        self.sidecar(slot).thaw();
    }

    fn await_deliveries_without(&self, slot: usize) {
        let (mut others, since) = (self.sidecars(), self.app.notes().tick());
        others.remove(&self.pods[&slot].number);
        eventually(&format!("the sidecars {others:?} to deliver every partition"), || {
            self.app.notes().deliveries.is_made_by(&others, since).then_some(())
        });
    }

    /// Blocks more keys than a checkpoint can list, and ends a sidecar that therefore has acks which it cannot store.
    /// The keys stay blocked until the others have taken over.
    fn overflow(&mut self) {
        self.app.notes().blocks_many_keys = true;
        self.topics.inputs.write(load::burst(&mut self.rng));
        let is_full = || self.pods.iter().find(|(_, pod)| pod.lacks_room_for_acks()).map(|(&slot, _)| slot);
        let slot = eventually("a CHECKPOINT_FULL notice", is_full);
        self.tell(&format!("the checkpoint of sidecar {} is full", self.pods[&slot].number));
        self.sidecar(slot).stop();
        self.await_deliveries_without(slot);
        self.app.notes().blocks_many_keys = false;
        self.start(slot);
    }
}
