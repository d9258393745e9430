//! A sidecar with one client, which runs inside the benchmark, fails the keys that it is told to, and checks the order.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use tokio::runtime::{Builder, Runtime};
use tonic::{Code, Status};

use super::Halt;
use crate::{
    Result,
    consumers::{
        Stream,
        proto::{
            Batch, ConsumeResponse, Ordering, Outcome, PartitionStatus, Settlement, Subscribe, Subscription,
            event::Event,
        },
    },
    payload::Payload,
    sidecar::Sidecar,
    stage::Stage,
    topic::Topic,
};

/// A sidecar that has sent no record for this long has stalled.
const STALL: Duration = Duration::from_secs(10);
/// Many times the longest drain. A sidecar that still sends records after this long fails the run.
const PATIENCE: Duration = Duration::from_secs(240);
/// Between two looks at the client and at the sidecar's status.
const POLL: Duration = Duration::from_millis(100);

pub const HOUR_SECONDS: i64 = 3_600;

/// What the application does with a record of a failing key.
#[derive(Clone, Copy)]
pub enum Failure {
    /// There is no dead-letter topic, so the record is parked.
    Reject,
    /// The application's first `at_once` failures ask for the record again at once, and later ones in an hour.
    Retry { at_once: u64 },
    /// Leaves it unsettled, so that Status shows the attempts that it came with.
    Hold,
}

/// What the application has seen, over all the sidecars that it has had.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    /// Whether its present sidecar has the partition.
    pub assigned: bool,
    /// The records that it has acked, each counted once.
    pub done: u64,
    /// The records that came again after it had acked them.
    pub repeated: u64,
    /// How often a record of a failing key has come.
    pub failed: u64,
    pub first_done: Option<Instant>,
    pub last_done: Option<Instant>,
}

/// The client's state, which outlives a sidecar.
#[derive(Clone)]
pub struct Application {
    pub group: String,
    pub failure: Failure,
    topic: String,
    failing: HashSet<u32>,
    /// The sequence number that each lane is to have next.
    expected: Vec<u32>,
    /// Until the first sidecar has stopped, a repeat has no cause and fails the run.
    may_repeat: bool,
    seen: Seen,
    error: Option<String>,
}

impl Application {
    /// In a new group.
    pub fn new(stage: &Stage, topic: &Topic, failing: impl IntoIterator<Item = u32>, failure: Failure) -> Self {
        Self {
            group: stage.fresh_name("group"),
            failure,
            topic: topic.name.clone(),
            failing: failing.into_iter().collect(),
            expected: vec![0; topic.shape.lanes() as usize],
            may_repeat: false,
            seen: Seen::default(),
            error: None,
        }
    }

    /// Fails if the client has.
    fn seen(&self) -> Result<Seen> {
        match &self.error {
            Some(error) => Err(format!("the client failed: {error}").into()),
            None => Ok(self.seen),
        }
    }

    fn handle(&mut self, response: &ConsumeResponse) -> Result<Vec<Settlement>> {
        for event in response.events.iter().filter_map(|event| event.event.as_ref()) {
            match event {
                Event::Assigned(gained) => self.seen.assigned |= !gained.partitions.is_empty(),
                Event::Withdrawn(_) | Event::Stale(_) => return Err(format!("the sidecar sent {event:?}").into()),
                Event::Subscribed(_) | Event::Revoking(_) | Event::Revoked(_) | Event::Notice(_) => {}
            }
        }
        let (done_before, mut settlements) = (self.seen.done, Vec::new());
        for batch in &response.batches {
            self.work(batch, &mut settlements)?;
        }
        if self.seen.done > done_before {
            let now = Instant::now();
            self.seen.first_done.get_or_insert(now);
            self.seen.last_done = Some(now);
        }
        Ok(settlements)
    }

    fn work(&mut self, batch: &Batch, settlements: &mut Vec<Settlement>) -> Result {
        let settlement = |outcome: Outcome, offsets: Vec<i64>| Settlement {
            batch: batch.id.clone(),
            offsets,
            outcome: outcome.into(),
            ..Default::default()
        };
        let mut acked = Vec::new();
        for record in &batch.records {
            let payload = record.value.as_deref().and_then(Payload::read).ok_or("a record has lost its value")?;
            let Payload { lane, sequence, .. } = payload;
            let due = *self.expected.get(lane as usize).ok_or("a record names a lane that was never written")?;
            if sequence < due && self.may_repeat {
                self.seen.repeated += 1;
                acked.push(record.offset());
            } else if sequence != due {
                return Err(format!("lane {lane} gave its record {sequence} when {due} was due").into());
            } else if self.failing.contains(&lane) {
                self.seen.failed += 1;
                match self.failure {
                    Failure::Reject => settlements.push(settlement(Outcome::Reject, vec![record.offset()])),
                    Failure::Retry { at_once } => {
                        let seconds = if self.seen.failed <= at_once { 0 } else { HOUR_SECONDS };
                        let delay = Some(prost_types::Duration { seconds, nanos: 0 });
                        settlements.push(Settlement { delay, ..settlement(Outcome::Retry, vec![record.offset()]) });
                    }
                    Failure::Hold => {}
                }
            } else {
                self.expected[lane as usize] += 1;
                self.seen.done += 1;
                acked.push(record.offset());
            }
        }
        if !acked.is_empty() {
            settlements.push(settlement(Outcome::Ack, acked));
        }
        Ok(())
    }
}

/// Dropping it breaks the client's stream and kills the sidecar.
pub struct Pod {
    runtime: Runtime,
    application: Arc<Mutex<Application>>,
    pub sidecar: Sidecar,
    /// The most that Status has shown during `watch`.
    pub peak_buffered_bytes: u64,
}

impl Pod {
    pub fn start(stage: &Stage, application: Application) -> Result<Self> {
        Self::start_through(stage, &stage.kafka.address(), application)
    }

    /// As `start`, with the broker reached at this address.
    pub fn start_through(stage: &Stage, brokers: &str, application: Application) -> Result<Self> {
        let sidecar = Sidecar::start_build(stage, &stage.options.sidecar, brokers, &[])?;
        let subscription = Subscription {
            group: application.group.clone(),
            topics: vec![application.topic.clone()],
            ordering: Ordering::Key.into(),
            ..Default::default()
        };
        let subscribe = Subscribe { subscription: Some(subscription), ..Default::default() };
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let stream = runtime.block_on(Stream::subscribe(&sidecar.address, subscribe))?;
        let application = Arc::new(Mutex::new(application));
        let shared = application.clone();
        runtime.spawn(async move {
            if let Err(error) = consume(stream, &shared).await {
                lock(&shared).error = Some(error.to_string());
            }
        });
        Ok(Self { runtime, application, sidecar, peak_buffered_bytes: 0 })
    }

    /// Fails if the client has.
    pub fn seen(&self) -> Result<Seen> {
        lock(&self.application).seen()
    }

    /// From now on the application acks every record.
    pub fn heal(&self) {
        lock(&self.application).failing.clear();
    }

    pub fn partition(&self) -> Result<PartitionStatus> {
        let subscriptions = self.sidecar.status()?.subscriptions;
        let partition = subscriptions.into_iter().flat_map(|subscription| subscription.partitions).next();
        Ok(partition.ok_or("the sidecar has no partition")?)
    }

    /// Returns once `reached` holds, or the sidecar has stalled.
    pub fn watch(&mut self, reached: impl Fn(&Seen) -> bool) -> Result<Seen> {
        let began = Instant::now();
        let (mut level, mut since) = (0, began);
        loop {
            let seen = self.seen()?;
            self.peak_buffered_bytes = self.peak_buffered_bytes.max(self.sidecar.status()?.buffered_bytes);
            let received = seen.done + seen.repeated + seen.failed;
            if received > level {
                (level, since) = (received, Instant::now());
            }
            if reached(&seen) || since.elapsed() > STALL {
                return Ok(seen);
            } else if began.elapsed() > PATIENCE {
                return Err(format!("records still came after {PATIENCE:?}, with {} done", seen.done).into());
            }
            thread::sleep(POLL);
        }
    }

    /// As `watch`, but a stall is a `Halt`.
    pub fn await_until(&mut self, reached: impl Fn(&Seen) -> bool) -> Result<Seen> {
        let seen = self.watch(&reached)?;
        if reached(&seen) { Ok(seen) } else { Err(Halt::Stalled(seen.done).into()) }
    }

    /// Waits until the application has acked and failed this many records, and the sidecar has had those settlements.
    pub fn await_settled(&mut self, done: u64, failed: u64) -> Result<PartitionStatus> {
        self.await_until(|seen| seen.done >= done && seen.failed >= failed)?;
        let deadline = Instant::now() + STALL;
        loop {
            let partition = self.partition()?;
            if partition.held == 0 {
                return Ok(partition);
            } else if Instant::now() > deadline {
                return Err(format!("the sidecar still counts {} records as held", partition.held).into());
            }
            thread::sleep(POLL);
        }
    }

    /// Sends SIGTERM while the client is attached, and returns the application for the next sidecar.
    pub fn stop(self) -> Result<Application> {
        let Self { runtime, application, sidecar, .. } = self;
        sidecar.stop()?;
        drop(runtime);
        let mut stopped = lock(&application).clone();
        stopped.seen = Seen { assigned: false, ..stopped.seen()? };
        stopped.may_repeat = true;
        Ok(stopped)
    }
}

fn lock(application: &Mutex<Application>) -> MutexGuard<'_, Application> {
    application.lock().expect("no holder panics")
}

/// Returns once the sidecar has shut down.
async fn consume(mut stream: Stream, application: &Mutex<Application>) -> Result {
    loop {
        let response = match stream.respond().await {
            Err(error) if error.downcast_ref::<Status>().map(Status::code) == Some(Code::Unavailable) => return Ok(()),
            other => other?,
        };
        let settlements = lock(application).handle(&response)?;
        stream.settle(settlements);
        // Lets the connection, which shares this thread, send them.
        tokio::task::yield_now().await;
    }
}
