//! An application that settles each record after a random delay, reconnects, and is slow or misbehaves when told to.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use fastrand::Rng;
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval, sleep},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, Streaming, transport::Endpoint};

use super::{
    audit::{digest, hash},
    journal::Journal,
    load::HOT_KEY,
    plan::Mischief,
    slow::{SlowWork, abandoned_offsets},
};
use crate::{
    history::{self, Event as Entry, Outcome, Owner},
    support::{
        self, Batch, ConsumeRequest, ConsumeResponse, Event, Notice, Partitions, SettleRequest, Settlement, Subscribe,
        consume_request::Request, consumer_service_client::ConsumerServiceClient,
    },
};

pub const ACK_DEADLINE: Duration = Duration::from_secs(4);
/// Well within the deadline. A batch that was read only after it had gone to another client would look like a repeat.
const DEAFNESS: Duration = Duration::from_millis(1000);
const POISON_LASTS: Duration = Duration::from_secs(4);
/// Under key ordering, the hot key fails for this long, and then succeeds for as long.
const HOT_KEY_FAILS_S: u64 = 8;
const BURST: usize = 10_000;
const TICK: Duration = Duration::from_millis(20);

/// One life of one sidecar, as its clients know it.
pub struct Host {
    pub owner: Owner,
    pub address: String,
    pub stopping: AtomicBool,
    pub killed: AtomicBool,
}

#[derive(Clone)]
pub struct Held {
    id: String,
    pub batch: history::Batch,
    partition: i32,
    pub offset: i64,
    lane: Option<u64>,
    /// None if it is forgotten.
    due: Option<Instant>,
}

struct Stream {
    host: Arc<Host>,
    journal: Arc<Journal>,
    rng: Rng,
    client: history::Client,
    /// None once it is half-closed.
    requests: Option<mpsc::UnboundedSender<ConsumeRequest>>,
    responses: Streaming<ConsumeResponse>,
    held: Vec<Held>,
    /// Their records are not in `held`, so nothing settles them while they run.
    slow: Vec<SlowWork>,
    /// Acks that may have crossed the withdrawal of their batch.
    crossed: Vec<Entry>,
}

/// Keeps one stream open until the sidecar stops.
pub async fn run(host: Arc<Host>, journal: Arc<Journal>, subscribe: Subscribe, mut rng: Rng) {
    while !host.stopping.load(Relaxed) {
        let call = connect(&host.address, subscribe.clone()).await;
        if let Some(Err(status)) = &call
            && !host.stopping.load(Relaxed)
        {
            journal.complain(format!("sidecar {} refused a stream: {status}", host.owner));
        }
        let Some(Ok((requests, responses))) = call else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let client = journal.notes().number();
        journal.notes().streams.insert(client, (host.owner, BTreeSet::new()));
        let (requests, held) = (Some(requests), Vec::new());
        Stream {
            host: host.clone(),
            journal: journal.clone(),
            rng: rng.fork(),
            client,
            requests,
            responses,
            held,
            slow: Vec::new(),
            crossed: Vec::new(),
        }
        .serve()
        .await;
        journal.notes().streams.remove(&client);
    }
}

type Call = (mpsc::UnboundedSender<ConsumeRequest>, Streaming<ConsumeResponse>);

/// None if nothing listens at the address.
pub async fn connect(address: &str, subscribe: Subscribe) -> Option<Result<Call, Status>> {
    // A small window, so that a client that stops reading soon pushes back.
    let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap().initial_stream_window_size(16 << 10);
    let mut stub = ConsumerServiceClient::new(endpoint.connect().await.ok()?);
    let (requests, outbox) = mpsc::unbounded_channel();
    requests.send(ConsumeRequest { request: Some(Request::Subscribe(subscribe)) }).unwrap();
    let response = stub.consume(UnboundedReceiverStream::new(outbox)).await;
    Some(response.map(|response| (requests, response.into_inner())))
}

impl Stream {
    async fn serve(mut self) {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                response = self.responses.message() => match response {
                    Ok(Some(response)) => self.receive(response),
                    Ok(None) => return self.ended(Status::ok("")),
                    Err(status) => return self.ended(status),
                },
                _ = ticks.tick(), if !self.held.is_empty() || !self.slow.is_empty() => match self.take_order() {
                    None => self.work(),
                    Some(Mischief::Forget) => self.held[0].due = None,
                    Some(Mischief::KeepRetrying) => self.poison(),
                    Some(Mischief::StopReading) => sleep(DEAFNESS).await,
                    Some(Mischief::HalfClose) => self.half_close(),
                    Some(Mischief::Burst) => self.burst(),
                    Some(Mischief::Die) => return self.leave(false),
                    Some(Mischief::Reconnect) => {
                        tokio::spawn(async move {
                            sleep(DEAFNESS).await;
                            self.leave(false);
                        });
                        return;
                    }
                },
            }
        }
    }

    fn take_order(&self) -> Option<Mischief> {
        let mut notes = self.journal.notes();
        // A half-close would release work that still runs, which the contract forbids.
        let can_obey = |order: &mut Mischief| *order != Mischief::HalfClose || self.slow.is_empty();
        let order = notes.orders.pop_if(|order| !self.held.is_empty() && can_obey(order))?;
        // A record counts as forgotten only once its batch is withdrawn.
        if order != Mischief::Forget {
            notes.mischief_done.push(order);
        }
        Some(order)
    }

    fn leave(&self, cleanly: bool) {
        self.journal.record(Entry::Left { client: self.client, cleanly });
    }

    /// A sidecar that shuts down has waited for every settlement, so that end excuses no repeat.
    fn ended(&self, status: Status) {
        let killed = self.host.killed.load(Relaxed);
        let expected = match status.code() {
            Code::Ok | Code::Aborted => self.requests.is_none(),
            Code::Unavailable => self.host.stopping.load(Relaxed),
            // The process may exit before a client that is not reading has got the status.
            _ => self.host.stopping.load(Relaxed) && std::error::Error::source(&status).is_some(),
        };
        if !expected && !killed {
            self.journal.complain(format!("sidecar {} ended stream {} with {status}", self.host.owner, self.client));
        }
        self.crossed.iter().for_each(|acks| self.journal.record(acks.clone()));
        self.leave(!killed);
    }

    fn receive(&mut self, response: ConsumeResponse) {
        for event in response.events.into_iter().filter_map(|event| event.event) {
            match event {
                Event::Assigned(partitions) => self.own(&partitions, true),
                Event::Revoking(partitions) | Event::Revoked(partitions) => self.own(&partitions, false),
                Event::Withdrawn(withdrawn) => {
                    withdrawn.batches.iter().for_each(|id| self.give_up(id, &withdrawn.reason))
                }
                Event::Stale(Settlement { batch, offsets, .. }) => {
                    let batch = self.journal.notes().batches[&batch];
                    self.journal.record(Entry::Stale { batch, offsets });
                }
                Event::Notice(notice) if notice.code == "OFFSET_RESET" => {
                    self.journal.notes().resets.insert((notice.partition(), notice.offset()));
                }
                Event::Notice(notice) if notice.code == "WORK_ABANDONED" => self.note_abandoned(&notice),
                _ => {}
            }
        }
        // Batches that crossed a half-close have gone back already.
        if self.requests.is_some() {
            response.batches.into_iter().for_each(|batch| self.hold(batch));
        }
    }

    fn note_abandoned(&self, notice: &Notice) {
        let (client, partition) = (self.client, notice.partition() as u32);
        match abandoned_offsets(&notice.message) {
            Some(offsets) => self.journal.record(Entry::Abandoned { client, partition, offsets }),
            None => self.journal.complain(format!("a notice names no offsets: {}", notice.message)),
        }
    }

    fn own(&mut self, partitions: &Partitions, owned: bool) {
        for number in partitions.partitions.iter().map(|each| each.partition()) {
            let (client, partition) = (self.client, number as u32);
            self.journal.record(if owned {
                Entry::Assigned { client, partition }
            } else {
                Entry::Revoked { client, partition }
            });
            if !owned {
                self.slow.iter_mut().filter(|work| work.record.partition == number).for_each(SlowWork::note_revoke);
            }
            let mut notes = self.journal.notes();
            let (_, partitions) = notes.streams.get_mut(&client).unwrap();
            partitions.remove(&number);
            partitions.extend(owned.then_some(number));
        }
    }

    fn hold(&mut self, delivered: Batch) {
        let (owner, partition, batch) = (self.host.owner, delivered.partition(), self.journal.notes().number());
        if self.journal.notes().batches.insert(delivered.id.clone(), batch).is_some() {
            self.journal.complain(format!("the batch id {} was used twice", delivered.id));
        }
        self.journal.notes().last_delivery.insert((owner, partition), self.journal.clock.now());
        let (first, mut records) = (self.held.len(), Vec::new());
        for record in &delivered.records {
            let (key, offset) = (record.key.as_deref(), record.offset());
            let headers = record.headers.iter().map(|header| (header.name.as_str(), header.value.as_deref()));
            records.push((offset, digest(key, record.value.as_deref(), headers, record.timestamp_ms)));
            let longest_ms = if key == Some(HOT_KEY) {
                1
            } else if self.rng.u8(..50) == 0 {
                300
            } else {
                40
            };
            let due = Some(Instant::now() + Duration::from_millis(self.rng.u64(..longest_ms)));
            let lane = self.journal.lane(key.map(hash));
            self.held.push(Held { id: delivered.id.clone(), batch, partition, offset, lane, due });
        }
        self.journal.record(Entry::Delivered {
            owner,
            client: self.client,
            batch,
            partition: partition as u32,
            records,
        });
        self.begin_slow_work(first);
    }

    /// Begins it on the held record at `index`, if that is ordered.
    fn begin_slow_work(&mut self, index: usize) {
        let Held { partition, lane, .. } = self.held[index];
        // The retry of an earlier record of the lane would take this one back while it runs.
        let waits = lane.is_some() && self.held[..index].iter().any(|h| (h.partition, h.lane) == (partition, lane));
        if !waits && self.journal.notes().slow_orders.remove(&partition) {
            let extends = self.rng.u8(..8) > 0;
            self.slow.push(SlowWork::begin(self.held.remove(index), extends, self.journal.clone()));
        }
    }

    /// Acks the slow work that has ended, even if it was withdrawn, and extends the rest.
    fn tend_slow_work(&mut self) -> Vec<Settlement> {
        let ended: Vec<_> = self.slow.extract_if(.., |work| work.has_ended()).collect();
        let mut settlements: Vec<_> = ended.iter().map(|work| self.settlement(&work.record, Outcome::Ack)).collect();
        for work in &mut self.slow {
            if work.take_extension() {
                let (batch, outcome) = (work.record.id.clone(), support::Outcome::Extend.into());
                settlements.push(Settlement {
                    batch,
                    offsets: vec![work.record.offset],
                    outcome,
                    ..Default::default()
                });
            }
        }
        settlements
    }

    fn give_up(&mut self, id: &str, reason: &str) {
        let Some(batch) = self.journal.notes().batches.get(id).copied() else { return };
        self.journal.record(Entry::Withdrawn { batch });
        for work in self.slow.iter_mut().filter(|work| work.record.batch == batch) {
            work.note_withdrawal(reason, &self.journal);
        }
        self.crossed.push(Entry::Unanswered { batch, offsets: self.journal.recent_acks(batch, ACK_DEADLINE) });
        let gone: Vec<_> = self.held.extract_if(.., |held| held.batch == batch).collect();
        for forgotten in gone.iter().filter(|held| held.due.is_none()) {
            self.send(vec![self.settlement(forgotten, Outcome::Ack)]);
            self.journal.notes().mischief_done.push(Mischief::Forget);
        }
    }

    /// Settles the records that are due, in random order.
    fn work(&mut self) {
        let now = Instant::now();
        let poison = self.journal.notes().poison.filter(|&(_, until)| now < until).map(|(place, _)| place);
        let is_hot_key_failing = (self.journal.clock.now().as_secs() / HOT_KEY_FAILS_S).is_multiple_of(2);
        let mut due: Vec<_> = self.held.extract_if(.., |held| held.due.is_some_and(|due| due <= now)).collect();
        self.rng.shuffle(&mut due);
        let mut settlements = self.tend_slow_work();
        while let Some(record) = due.pop() {
            let outcome = match self.rng.u16(..1000) {
                _ if poison == Some((record.partition, record.offset)) => Outcome::Retry,
                _ if is_hot_key_failing && record.lane == Some(hash(HOT_KEY)) => Outcome::Retry,
                0..8 => Outcome::Retry,
                8..13 => Outcome::Release,
                13..16 => Outcome::Reject,
                _ => Outcome::Ack,
            };
            settlements.push(self.settlement(&record, outcome));
            if outcome != Outcome::Ack {
                let taken_back = |later: &Held| {
                    record.lane.is_some()
                        && (later.partition, later.lane) == (record.partition, record.lane)
                        && later.offset > record.offset
                };
                due.retain(|later| !taken_back(later));
                if self.held.extract_if(.., |later| taken_back(later)).filter(|later| later.due.is_none()).count() > 0 {
                    self.journal.notes().orders.push(Mischief::Forget);
                }
            } else if self.rng.u8(..100) == 0 {
                settlements.push(self.settlement(&record, outcome));
            }
        }
        self.send(settlements);
    }

    fn poison(&self) {
        let Held { partition, offset, .. } = self.held[0];
        self.journal.notes().poison = Some(((partition, offset), Instant::now() + POISON_LASTS));
    }

    fn half_close(&mut self) {
        self.leave(true);
        self.held.clear();
        self.requests = None;
    }

    /// Acks all that it holds, over and over, in a request each.
    fn burst(&mut self) {
        let held = std::mem::take(&mut self.held);
        held.iter().cycle().take(BURST).for_each(|record| self.send(vec![self.settlement(record, Outcome::Ack)]));
    }

    /// Writes it down too, since that must come before the sending.
    fn settlement(&self, record: &Held, outcome: Outcome) -> Settlement {
        let offsets = vec![record.offset];
        self.journal.record(Entry::Settled { batch: record.batch, offsets: offsets.clone(), outcome });
        let outcome = match outcome {
            Outcome::Ack => support::Outcome::Ack,
            Outcome::Retry => support::Outcome::Retry,
            Outcome::Release => support::Outcome::Release,
            Outcome::Reject => {
                self.journal.notes().rejected.insert((record.partition, record.offset));
                support::Outcome::Reject
            }
        };
        Settlement { batch: record.id.clone(), offsets, outcome: outcome.into(), ..Default::default() }
    }

    fn send(&self, settlements: Vec<Settlement>) {
        if let Some(requests) = self.requests.as_ref().filter(|_| !settlements.is_empty()) {
            let request = Request::Settle(SettleRequest { settlements, wait_for_commit: false });
            // If the call has ended, reading tells how.
            let _ = requests.send(ConsumeRequest { request: Some(request) });
        }
    }
}
