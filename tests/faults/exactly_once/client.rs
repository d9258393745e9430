//! An application that turns each input into outputs after a random delay, and is killed or frozen when told to.
//!
//! It has a thread and a runtime to itself. To its sidecar, dropping that runtime is the death of a process, and blocking
//! that thread is a SIGSTOP, since not even pings are answered.

use std::{
    collections::BTreeSet,
    error::Error,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant, SystemTime},
};

use fastrand::Rng;
use tokio::{
    runtime::Builder,
    time::{MissedTickBehavior, interval},
};
use tonic::{Code, Status};

use super::{
    app::App,
    load::HOT_KEY,
    plan::Mishap,
    records::{self, Fate, Input},
};
use crate::{
    faults::{
        audit::Place,
        client::{ACK_DEADLINE, connect},
        cluster::SESSION_TIMEOUT_MS,
    },
    history::Owner,
    support::{
        ConsumeRequest, ConsumeResponse, Event, NewRecord, Outcome, Output, Port, SettleRequest, Settlement,
        consume_request::Request, new_record,
    },
};

/// The output topic's `max.message.bytes`.
pub const MAX_OUTPUT_BYTES: usize = 30_000;
/// The hot key fails for this long, and then succeeds for as long.
const HOT_KEY_FAILS_S: u64 = 6;
const LONG_FREEZE: Duration = Duration::from_millis(SESSION_TIMEOUT_MS as u64 + 1000);
const TICK: Duration = Duration::from_millis(20);

struct Held {
    batch: String,
    place: Place,
    key: i32,
    input: Input,
    due: Instant,
}

struct Client {
    app: Arc<App>,
    sidecar: Owner,
    rng: Rng,
    /// In the order in which they came.
    held: Vec<Held>,
}

/// Starts a client, which keeps a stream open for as long as the sidecar's `port` is reserved.
pub fn spawn(app: Arc<App>, sidecar: Owner, port: Weak<Port>, rng: Rng) {
    let mut client = Client { app, sidecar, rng, held: Vec::new() };
    thread::spawn(move || {
        while let Some(port) = port.upgrade() {
            let runtime = Builder::new_current_thread().enable_all().build().unwrap();
            if let Err(status) = runtime.block_on(client.attach(&port.address())) {
                client.note_end(&status);
            }
            drop((runtime, port));
            client.held.clear();
            thread::sleep(Duration::from_millis(100));
        }
    });
}

impl Client {
    async fn attach(&mut self, address: &str) -> Result<(), Status> {
        let Some(call) = connect(address, self.app.subscribe.clone()).await else { return Ok(()) };
        let (requests, mut responses) = call?;
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                response = responses.message() => match response? {
                    Some(response) => self.receive(response),
                    None => return Err(Status::ok("")),
                },
                _ = ticks.tick(), if !self.held.is_empty() => {
                    match self.take_order() {
                        Some(Mishap::Kill) => return Ok(()),
                        Some(Mishap::FreezeBriefly) => thread::sleep(ACK_DEADLINE / 4),
                        Some(Mishap::Freeze) => thread::sleep(LONG_FREEZE),
                        None => {}
                    }
                    // After a freeze, it acks what it held before it reads that those records have gone to another.
                    let settlements = self.work();
                    if !settlements.is_empty() {
                        let request = Request::Settle(SettleRequest { settlements, wait_for_commit: false });
                        // If the call has ended, reading tells how.
                        let _ = requests.send(ConsumeRequest { request: Some(request) });
                    }
                }
            }
        }
    }

    fn log(&self, news: &str) {
        self.app.notes().log(&format!("sidecar {}, {:?}: {news}", self.sidecar, thread::current().id()));
    }

    fn take_order(&self) -> Option<Mishap> {
        let order = self.app.notes().orders.pop()?;
        self.app.notes().mishaps.push(order);
        self.log(&format!("{order:?}"));
        Some(order)
    }

    /// A status that has a source comes from a broken connection, and not from the sidecar.
    fn note_end(&self, status: &Status) {
        self.log(&format!("the stream ended with {status}"));
        if !matches!(status.code(), Code::Unavailable | Code::Aborted) && status.source().is_none() {
            self.app.notes().complaints.push(format!("sidecar {} ended a stream with {status}", self.sidecar));
        }
    }

    fn receive(&mut self, response: ConsumeResponse) {
        for event in response.events.into_iter().filter_map(|event| event.event) {
            self.log(&format!("{event:?}"));
            if let Event::Withdrawn(withdrawn) = event {
                self.held.retain(|held| !withdrawn.batches.contains(&held.batch));
            }
        }
        for batch in response.batches {
            let mut notes = self.app.notes();
            let tick = notes.tick();
            notes.deliveries.note(self.sidecar, batch.partition(), tick);
            for record in &batch.records {
                let key = str::from_utf8(record.key()).unwrap().parse().unwrap();
                let longest_ms = if key != HOT_KEY && self.rng.u8(..50) == 0 { 300 } else { 30 };
                self.held.push(Held {
                    batch: batch.id.clone(),
                    place: (batch.partition(), record.offset()),
                    key,
                    input: Input::parse(record.value()),
                    due: Instant::now() + Duration::from_millis(self.rng.u64(..longest_ms)),
                });
            }
        }
    }

    /// Settles the records that are due, unless an earlier one of their key is still held.
    fn work(&mut self) -> Vec<Settlement> {
        let (now, mut settlements) = (Instant::now(), Vec::new());
        let (mut waiting, mut taken_back) = (BTreeSet::new(), BTreeSet::new());
        for held in std::mem::take(&mut self.held) {
            if taken_back.contains(&held.key) {
                continue;
            }
            if held.due > now || waiting.contains(&held.key) {
                waiting.insert(held.key);
                self.held.push(held);
                continue;
            }
            let settlement = self.settle(&held);
            if settlement.outcome() != Outcome::Ack {
                taken_back.insert(held.key);
            }
            settlements.push(settlement);
        }
        settlements
    }

    fn settle(&mut self, held: &Held) -> Settlement {
        let (outcome, attempt) = (self.choose_outcome(held), self.app.notes().tick());
        self.log(&format!("{outcome:?} {:?} of key {} in {}, attempt {attempt}", held.place, held.key, held.batch));
        let (batch, offsets) = (held.batch.clone(), vec![held.place.1]);
        let settlement = Settlement { batch, offsets, outcome: outcome.into(), ..Default::default() };
        match outcome {
            Outcome::Ack => {
                *self.app.notes().acks.entry(held.place).or_default() += 1;
                let outputs = (0..held.input.outputs).map(|index| self.output(held, index, attempt)).collect();
                Settlement { outputs, ..settlement }
            }
            Outcome::Retry => {
                self.app.notes().retries += 1;
                settlement
            }
            Outcome::NotNow => settlement.delay_ms(1000),
            _ => settlement,
        }
    }

    fn choose_outcome(&mut self, held: &Held) -> Outcome {
        let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        match held.input.fate {
            _ if held.key == HOT_KEY && (seconds / HOT_KEY_FAILS_S).is_multiple_of(2) => Outcome::Retry,
            _ if held.key % 3 == 1 && self.app.notes().blocks_many_keys => Outcome::NotNow,
            _ if self.rng.u8(..50) == 0 => Outcome::Retry,
            Fate::Rejected => Outcome::Reject,
            Fate::Either if self.rng.bool() => Outcome::Reject,
            Fate::Either | Fate::Acked | Fate::TooLarge => Outcome::Ack,
        }
    }

    fn output(&mut self, held: &Held, index: usize, attempt: u64) -> Output {
        let mut value =
            records::Output { input: held.place, index, attempt, sidecar: self.sidecar }.line().into_bytes();
        if held.input.fate == Fate::TooLarge && index + 1 == held.input.outputs {
            // Random, so that compression cannot make it fit.
            value.extend((0..MAX_OUTPUT_BYTES).map(|_| self.rng.u8(..)));
        }
        let record = NewRecord {
            key_form: Some(new_record::KeyForm::KeyText(held.key.to_string())),
            value_form: Some(new_record::ValueForm::Value(value.into())),
            ..Default::default()
        };
        Output { topic: self.app.output_topic.clone(), record: Some(record), ..Default::default() }
    }
}
