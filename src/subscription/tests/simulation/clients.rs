//! The simulated streams and Pulls.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Instant,
};

use tokio::sync::oneshot;

use super::{
    Fault, World,
    blocked::LONG_WAIT,
    cluster::{Ack, digest},
    pace::Sendings,
};
use crate::{
    delivery::{
        self, ClientId, ClientOptions, Gather, Offsets, Ordering, Settlement, Window,
        tests::rig::{self, secs},
    },
    model::{Batch, Code, LeaseId, Notice, TopicPartition},
    subscription::{
        self, AttachRequest, BatchId, BatchName, BatchSettlement, Inbox, Item, Request,
        clients::outbox,
        task::Command,
        tests::{
            history::{Event, Outcome},
            spec,
        },
    },
};

struct Holding {
    number: u64,
    lease: LeaseId,
    partition: usize,
    all: Vec<i64>,
    /// What the client has yet to settle. It does not keep track of what was taken back, so some of it is stale.
    unsettled: Vec<i64>,
    /// The sidecar no longer has its lease.
    ended: bool,
}

pub struct Client {
    id: ClientId,
    pub sidecar: usize,
    /// None once its call has ended.
    inbox: Option<Inbox>,
    /// It is no Pull that was answered, and no stream that has finished or broken while its handlers still run.
    attached: bool,
    pulls: bool,
    deaf_until: Option<Instant>,
    /// If it hands partitions over: those that are moving away and wait for that.
    to_hand_over: Option<BTreeSet<TopicPartition>>,
    batches: Vec<Holding>,
    /// What its stream has reported as stale in the sidecar's last turn.
    stale: Vec<BatchSettlement>,
    /// The acks that its stream's final OK vouches for.
    acks: Vec<(LeaseId, i64, Ack)>,
    /// By partition, the number of its moves, and key.
    pub sendings: BTreeMap<((i32, u32), u8), Sendings>,
}

impl World {
    fn random_window(&mut self) -> Window {
        let rng = &mut self.rng;
        Window {
            max_records: rng.bool().then(|| rng.u32(1..20)),
            max_bytes: rng.bool().then(|| rng.u64(1..2000)),
            max_batch_records: rng.bool().then(|| rng.u32(1..10)),
            max_batches_per_partition: rng.bool().then(|| rng.u32(1..4)),
            max_message_bytes: (!self.rates.is_empty() && rng.u8(..4) == 0).then_some(16 << 10),
            gather: (rng.u8(..4) == 0)
                .then(|| Gather { max_wait: secs(rng.f64() * 0.5), across_partitions: rng.bool() }),
        }
    }

    fn attach(&mut self, sidecar: usize) {
        if self.sidecars[sidecar].task.is_none() {
            self.start_task(sidecar);
        }
        let (window, pulls) = (self.random_window(), self.rng.u8(..4) == 0);
        let hands_over = !pulls && self.rng.u8(..4) == 0;
        // Once the faults stop, a deadline leaves time for the work.
        let ack_deadline = secs(if self.rates.is_empty() { 30.0 } else { self.rng.choice([1.0, 5.0, 30.0]).unwrap() });
        let options = ClientOptions { window, ack_deadline, text: self.rng.u8(..4) == 0, hands_over };
        let mut spec = spec(self.policy.clone());
        if self.strikes(Fault::NoPolicy) {
            (spec.policy.retry, spec.given.retry) = (rig::policy(Ordering::None).retry, false);
        }
        let id = ClientId(self.number());
        let (outbox, inbox) = outbox::channel(Arc::default());
        self.clients.push(Client {
            id,
            sidecar,
            inbox: Some(inbox),
            attached: true,
            pulls,
            deaf_until: None,
            to_hand_over: hands_over.then(BTreeSet::new),
            batches: Vec::new(),
            stale: Vec::new(),
            acks: Vec::new(),
            sendings: BTreeMap::new(),
        });
        // If it is refused, its inbox ends.
        let request = Box::new(AttachRequest { spec, options, name: String::new(), pulls });
        self.turn(sidecar, Some(Command::Attach { client: id, request, outbox, reply: oneshot::channel().0 }));
    }

    fn client(&mut self, id: ClientId) -> Option<&mut Client> {
        self.clients.iter_mut().find(|client| client.id == id)
    }

    pub(super) fn abandon_clients(&mut self, sidecar: usize) {
        self.clients.retain(|client| client.sidecar != sidecar);
    }

    /// Records all that the task has sent in its last turn. A client that is deaf hears too, and only seems not to.
    pub(super) fn read_inboxes(&mut self, sidecar: usize) {
        let ours: Vec<_> = (0..self.clients.len()).filter(|&index| self.clients[index].sidecar == sidecar).collect();
        for &index in &ours {
            self.note_ended_leases(index);
        }
        for index in ours {
            while let Some(inbox) = &mut self.clients[index].inbox
                && let Poll::Ready(item) = inbox.poll(&mut Context::from_waker(Waker::noop()))
            {
                match item {
                    Item::Batches(batches) => self.receive(index, &batches),
                    Item::Event(event) => self.hear(index, event),
                    Item::End(result) => {
                        let client = &mut self.clients[index];
                        (client.inbox, client.attached) = (None, false);
                        let acks: Vec<_> = client.acks.drain(..).map(|(.., ack)| ack).collect();
                        if result.is_ok() {
                            self.promise(&acks);
                        }
                    }
                }
            }
        }
        for (mut confirmation, acks) in std::mem::take(&mut self.confirmations) {
            match confirmation.try_recv() {
                Ok(Ok(())) => self.promise(&acks),
                Err(oneshot::error::TryRecvError::Empty) => self.confirmations.push((confirmation, acks)),
                _ => {}
            }
        }
    }

    /// A Pull is not told when its batch is withdrawn, but the checker must know.
    fn note_ended_leases(&mut self, index: usize) {
        let client = &mut self.clients[index];
        let delivery = self.sidecars[client.sidecar].task.as_ref().unwrap().delivery();
        for batch in client.batches.iter_mut().filter(|batch| !batch.ended && !delivery.has_lease(batch.lease)) {
            batch.ended = true;
            if client.pulls {
                self.history.events.push((self.now - self.begun, Event::Withdrawn { batch: batch.number }));
            }
        }
    }

    fn hear(&mut self, index: usize, event: subscription::Event) {
        let client = self.clients[index].id.0;
        let numbers = |names: Vec<TopicPartition>| names.into_iter().map(|name| name.partition as u32);
        if let (subscription::Event::Revoking(names), Some(owed)) = (&event, &mut self.clients[index].to_hand_over) {
            owed.extend(names.iter().cloned());
        }
        match event {
            subscription::Event::Assigned(names) => {
                self.clients[index].sendings.clear();
                for partition in numbers(names) {
                    self.record(Event::Assigned { client, partition });
                }
            }
            subscription::Event::Revoking(names) | subscription::Event::Revoked(names) => {
                for partition in numbers(names) {
                    self.record(Event::Revoked { client, partition });
                }
            }
            subscription::Event::Withdrawn { lease, reason } => {
                let has_time =
                    self.policy.drain_timeout.is_none() && !self.sidecars[self.clients[index].sidecar].shutting_down;
                assert!(!(has_time && reason.contains("drain timeout")), "a partition moved while work on it ran");
                let batch = self.clients[index].batches.iter().find(|batch| batch.lease == lease).unwrap().number;
                self.record(Event::Withdrawn { batch });
            }
            subscription::Event::Stale(stale) => {
                // It may be of an earlier ack, which was undone.
                if let (BatchName::Id(BatchId(_, of)), Offsets::These(offsets)) =
                    (&stale.batch, &stale.settlement.offsets)
                    && self.may_undo_acks()
                {
                    self.clients[index].acks.retain(|(lease, offset, _)| lease != of || !offsets.contains(offset));
                }
                self.clients[index].stale.push(stale);
            }
            subscription::Event::Notice(Notice { code: Code::RepeatPossible, partition, .. }) => {
                self.partitions[partition.unwrap() as usize].results.was_guessed = true;
            }
            subscription::Event::Subscribed(_) | subscription::Event::Notice(_) => {}
        }
    }

    fn receive(&mut self, index: usize, batches: &[Batch]) {
        let Client { id, sidecar, attached, .. } = self.clients[index];
        assert!(attached, "a client that has gone got a batch");
        self.sidecars[sidecar].task.as_ref().unwrap().delivery().assert_within_window(id, batches);
        for batch in batches {
            self.check_pace(index, batch);
            self.check_waits(batch);
            self.note_keys(batch);
            let records: Vec<_> = batch.records().map(|(record, _)| (record.offset, digest(&record))).collect();
            let all: Vec<_> = records.iter().map(|&(offset, _)| offset).collect();
            assert!(all.is_sorted());
            let (number, lease, partition) = (self.number(), batch.lease.unwrap(), batch.partition.partition as usize);
            let holding = Holding { number, lease, partition, unsettled: all.clone(), all, ended: false };
            self.clients[index].batches.push(holding);
            let owner = self.sidecars[sidecar].life;
            self.record(Event::Delivered { owner, client: id.0, batch: number, partition: partition as u32, records });
        }
    }

    fn is_awake(&self, sidecar: usize) -> bool {
        self.sidecars[sidecar].frozen_until <= self.now
    }

    pub(super) fn step_clients(&mut self) {
        let sidecar = self.rng.usize(..self.sidecars.len());
        if self.strikes(Fault::Desert) {
            self.desert(sidecar);
        }
        let attached = self.clients.iter().filter(|client| client.sidecar == sidecar && client.attached).count();
        if self.is_awake(sidecar)
            && self.sidecars[sidecar].deserted_until <= self.now
            && attached < self.rng.usize(1..4)
        {
            self.attach(sidecar);
        }
        // A turn can end a task, and its clients with it. So each is looked up anew.
        let present: Vec<_> = self.clients.iter().map(|client| (client.id, client.sidecar)).collect();
        for (id, sidecar) in present {
            if self.is_awake(sidecar) {
                self.work(id);
                self.hand_over(id);
                self.misbehave(id);
            }
        }
    }

    fn hand_over(&mut self, id: ClientId) {
        let is_ready = self.rng.u8(..4) == 0;
        let Some(client) = self.client(id).filter(|client| client.attached && is_ready) else { return };
        let (sidecar, names) = (client.sidecar, client.to_hand_over.as_mut().map(std::mem::take).unwrap_or_default());
        if !names.is_empty() {
            self.turn(sidecar, Some(Command::Client(id, Request::HandOver(names))));
        }
    }

    /// The service stops. It may come back with another ordering, which the checker judges by the same lanes.
    fn desert(&mut self, sidecar: usize) {
        self.sidecars[sidecar].deserted_until = self.now + secs(self.rng.f64() * 4.0);
        if let Ordering::Key { max_per_key } = &mut self.policy.ordering {
            *max_per_key = self.rng.choice([1, 4]).unwrap();
        }
        self.finish_clients(sidecar);
    }

    pub(super) fn finish_clients(&mut self, sidecar: usize) {
        while self.is_awake(sidecar)
            && let Some(client) = self.clients.iter().find(|client| client.sidecar == sidecar && client.attached)
        {
            self.leave_sidecar(client.id, true);
        }
    }

    fn leave_sidecar(&mut self, id: ClientId, cleanly: bool) {
        let client = self.client(id).unwrap();
        client.attached = false;
        let sidecar = client.sidecar;
        self.record(Event::Left { client: id.0, cleanly });
        self.turn(sidecar, Some(if cleanly { Command::Client(id, Request::Finish) } else { Command::Broke(id) }));
    }

    fn misbehave(&mut self, id: ClientId) {
        let (now, goes) = (self.now, self.rng.u8(..4) == 0);
        let Some(client) = self.client(id) else { return };
        if client.deaf_until.take_if(|until| *until <= now).is_some()
            && let Some(inbox) = &client.inbox
        {
            inbox.seem_full(false);
        }
        let (sidecar, is_deaf) = (client.sidecar, client.deaf_until.is_some());
        if !client.attached {
            if goes && client.inbox.is_none() && client.batches.iter().all(|batch| batch.ended) {
                self.clients.retain(|client| client.id != id);
            }
        } else if !is_deaf && self.strikes(Fault::StopReading) {
            let until = now + secs(self.rng.f64() * 3.0);
            let client = self.client(id).unwrap();
            client.deaf_until = Some(until);
            client.inbox.as_ref().unwrap().seem_full(true);
        } else if self.strikes(Fault::ChangeWindow) {
            let update = Window { max_records: Some(self.rng.u32(..10)), ..self.random_window() };
            self.turn(sidecar, Some(Command::Client(id, Request::Window(update))));
        } else if self.strikes(Fault::HalfClose) {
            self.leave_sidecar(id, true);
        } else if self.strikes(Fault::Die) {
            self.leave_sidecar(id, false);
        }
    }

    /// Settles some records of one batch, in any order.
    fn work(&mut self, id: ClientId) {
        let Some(index) = self.clients.iter().position(|client| client.id == id) else { return };
        let again = self.strikes(Fault::SettleAgain);
        let batches = &self.clients[index].batches;
        let open: Vec<_> = (0..batches.len()).filter(|&batch| again || !batches[batch].unsettled.is_empty()).collect();
        let Some(batch) = self.rng.choice(open) else { return };
        let faults =
            [(Fault::Retry, Outcome::Retry), (Fault::Reject, Outcome::Reject), (Fault::Release, Outcome::Release)];
        let outcome =
            faults.into_iter().find(|&(fault, _)| self.strikes(fault)).map_or(Outcome::Ack, |(_, outcome)| outcome);
        let outcome = if self.outage.is_some() { Outcome::Retry } else { outcome };
        // To the checker, "not now" and a failure that is excused are releases.
        let not_now = (outcome == Outcome::Release && self.strikes(Fault::NotNow))
            .then(|| (secs(0.01 + self.rng.f64() * 3.0), self.rng.bool()));
        let is_excused = outcome == Outcome::Retry && self.strikes(Fault::Excused);
        let outcome = if is_excused { Outcome::Release } else { outcome };
        let (sidecar, life) = (self.clients[index].sidecar, self.sidecars[self.clients[index].sidecar].life);
        let forgets = self.strikes(Fault::Forget);

        let Holding { partition, ref all, .. } = self.clients[index].batches[batch];
        let poison: Vec<_> = all.iter().copied().filter(|&offset| self.is_poison(partition, offset)).collect();
        let Holding { number, lease, partition, all, unsettled, ended } = &mut self.clients[index].batches[batch];
        let (number, lease, partition, was_held) = (*number, *lease, *partition, !*ended);
        let mut offsets = if again { all.clone() } else { unsettled.clone() };
        let whole = !forgets && self.rng.u8(..4) == 0;
        self.rng.shuffle(&mut offsets);
        offsets.truncate(if whole { usize::MAX } else { self.rng.usize(1..4) });
        let fails = outcome == Outcome::Ack && offsets.iter().any(|offset| poison.contains(offset));
        offsets.retain(|offset| !fails || poison.contains(offset));
        let outcome = if fails { self.rng.choice([Outcome::Retry, Outcome::Reject]).unwrap() } else { outcome };
        unsettled.retain(|offset| !offsets.contains(offset));
        // With `all`, the sidecar cannot tell that outputs are for records which were settled before.
        let by_all = whole && offsets.len() == all.len() && !(again && self.writes);
        if forgets {
            let hung = self.strikes(Fault::Hang).then(|| "timed out".into());
            let outcome = delivery::Outcome::Extend { delay: Some(secs(3.0)), hung };
            self.send(id, lease, Settlement { offsets: Offsets::These(offsets), outcome }, Vec::new());
            return;
        }

        // `all` says nothing of the records that were settled before.
        let vouched = if outcome == Outcome::Ack && !(by_all && again) { &offsets[..] } else { &[] };
        let acks = vouched.iter().map(|&offset| (offset, self.ack(partition, offset))).collect();
        let settlement = Settlement {
            offsets: if by_all { Offsets::All } else { Offsets::These(offsets.clone()) },
            outcome: match (outcome, not_now) {
                (Outcome::Ack, _) => self.outputs_for(partition, &offsets).map_or(delivery::Outcome::Ack, |outputs| {
                    delivery::Outcome::AckWith { outputs, has_fixed_topic: self.rng.bool() }
                }),
                (Outcome::Retry, _) if fails => {
                    delivery::Outcome::Retry { delay: Some(secs(LONG_WAIT)), reason: "poison".into() }
                }
                (Outcome::Retry, _) => rig::retry(),
                (Outcome::Reject, _) => rig::reject(),
                (Outcome::Release, _) if is_excused => {
                    delivery::Outcome::Excused { delay: secs(0.5), reason: "bad gateway".into() }
                }
                (Outcome::Release, None) => delivery::Outcome::Release,
                (Outcome::Release, Some((delay, whole_subscription))) => delivery::Outcome::NotNow {
                    delay: Some(delay),
                    whole_subscription,
                    then: std::time::Duration::ZERO,
                    reason: "busy".into(),
                },
            },
        };
        self.record(Event::Settled { batch: number, offsets: offsets.clone(), outcome });
        let has_outputs = matches!(settlement.outcome, delivery::Outcome::AckWith { .. });
        match self.send(id, lease, settlement, acks) {
            Some(Offsets::All) => self.record(Event::Stale { batch: number, offsets }),
            Some(Offsets::These(offsets)) => {
                self.has_torn_ack |= has_outputs && offsets.len() > 1;
                self.record(Event::Stale { batch: number, offsets });
            }
            None => {
                // Of several records of one key, the wait is stored with the first that has come back.
                if fails
                    && outcome == Outcome::Retry
                    && was_held
                    && poison.len() == 1
                    && !again
                    && self.is_current(sidecar, life)
                {
                    self.waiting.insert((partition, poison[0]));
                }
                if let (Some((delay, true)), sidecar) = (not_now, &mut self.sidecars[sidecar])
                    && sidecar.life == life
                    && was_held
                {
                    sidecar.put_off_until = sidecar.put_off_until.max(self.now + delay);
                }
            }
        }
    }

    /// Settles on the client's stream if it has one, and otherwise by a call. Returns what was stale.
    fn send(&mut self, id: ClientId, lease: LeaseId, settlement: Settlement, acks: Vec<(i64, Ack)>) -> Option<Offsets> {
        let &mut Client { sidecar, attached, .. } = self.client(id).unwrap();
        let token = self.sidecars[sidecar].task.as_ref().unwrap().token();
        let settlements = vec![BatchSettlement { batch: BatchName::Id(BatchId(token, lease)), settlement }];
        let counted = |stale: &Option<Offsets>| -> Vec<(LeaseId, i64, Ack)> {
            let is_stale = |offset| match stale {
                Some(Offsets::These(offsets)) => offsets.contains(offset),
                other => other.is_some(),
            };
            acks.iter().filter(|(offset, _)| !is_stale(offset)).map(|&(offset, ack)| (lease, offset, ack)).collect()
        };
        if attached {
            self.client(id)?.stale.clear();
            let batch = settlements[0].batch.clone();
            self.turn(sidecar, Some(Command::Client(id, Request::Settle(settlements))));
            let client = self.client(id)?;
            let ours = client.stale.drain(..).filter(|stale| stale.batch == batch).map(|it| it.settlement.offsets);
            let stale = ours.reduce(|one, other| match (one, other) {
                (Offsets::These(one), Offsets::These(other)) => Offsets::These([one, other].concat()),
                _ => Offsets::All,
            });
            client.acks.extend(counted(&stale));
            return stale;
        }
        let (committed, confirmation) = self.rng.bool().then(oneshot::channel).unzip();
        let (reply, mut answer) = oneshot::channel();
        self.turn(sidecar, Some(Command::Settle { settlements: Arc::new(settlements), committed, reply }));
        let stale = answer.try_recv().unwrap().unwrap().pop().map(|stale| stale.offsets);
        let acks = counted(&stale).into_iter().map(|(.., ack)| ack).collect();
        self.confirmations.extend(confirmation.map(|confirmation| (confirmation, acks)));
        stale
    }
}
