//! One `Consume` call, read only when the case asks for something.

use std::{collections::VecDeque, fmt, thread, time::Duration};

use tokio::sync::mpsc::UnboundedSender;
use tonic::{Status, Streaming};

use super::{Client, Event, Instant, PATIENCE, QUIET, Topic, ack, consume_request::Request, proto::*};

/// Dropping it without `finish` breaks the stream, if it has its connection to itself.
pub struct Stream {
    // First, so that the connection is cut before dropping `requests` can close the stream politely.
    client: Client,
    requests: Option<UnboundedSender<ConsumeRequest>>,
    responses: Streaming<ConsumeResponse>,
    /// Read, but not yet handed to the case.
    pub batches: VecDeque<Batch>,
    /// All that were read.
    pub events: Vec<Event>,
}

impl Stream {
    pub fn new(
        client: Client,
        requests: UnboundedSender<ConsumeRequest>,
        responses: Streaming<ConsumeResponse>,
    ) -> Self {
        Self { client, requests: Some(requests), responses, batches: VecDeque::new(), events: Vec::new() }
    }

    pub fn send(&self, request: Request) {
        // If the call has ended, the next read says why.
        let _ = self.requests.as_ref().unwrap().send(ConsumeRequest { request: Some(request) });
    }

    pub fn settle(&self, settlements: impl Into<Vec<Settlement>>) {
        self.send(Request::Settle(SettleRequest { settlements: settlements.into(), wait_for_commit: false }));
    }

    pub fn ack(&self, batch: &Batch) {
        self.settle([ack(batch)]);
    }

    pub fn set_window(&self, window: Window) {
        self.send(Request::Window(window));
    }

    /// Reads one response. False means that the call ended with OK.
    #[track_caller]
    pub fn read(&mut self) -> Result<bool, Status> {
        self.read_within(PATIENCE).expect("the stream stayed silent")
    }

    pub fn read_within(&mut self, limit: Duration) -> Option<Result<bool, Status>> {
        Some(self.client.wait_up_to(limit, self.responses.message())?.map(|response| {
            let Some(response) = response else { return false };
            self.batches.extend(response.batches);
            self.events.extend(response.events.into_iter().filter_map(|event| event.event));
            true
        }))
    }

    /// Reads until `probe` gives a value, or `limit` has passed. The call must not end meanwhile.
    #[track_caller]
    fn read_until<T>(&mut self, limit: Duration, mut probe: impl FnMut(&mut Self) -> Option<T>) -> Option<T> {
        let deadline = Instant::now() + limit;
        loop {
            if let Some(value) = probe(self) {
                return Some(value);
            }
            let open = self.read_within(deadline.checked_duration_since(Instant::now())?)?;
            assert!(open.expect("the stream failed"), "the stream ended");
        }
    }

    #[track_caller]
    pub fn batch_within(&mut self, limit: Duration) -> Option<Batch> {
        self.read_until(limit, |stream| stream.batches.pop_front())
    }

    #[track_caller]
    pub fn batch(&mut self) -> Batch {
        self.batch_within(PATIENCE).expect("no batch came")
    }

    /// Receives exactly `count` records, and settles none.
    #[track_caller]
    pub fn hold(&mut self, count: usize) -> Vec<Batch> {
        self.receive(count, |_, _| ())
    }

    /// Receives exactly `count` records, and acks each batch as it comes.
    #[track_caller]
    pub fn consume(&mut self, count: usize) -> Vec<Batch> {
        self.receive(count, Self::ack)
    }

    /// Acks whatever comes until the only partition of `topic` is committed at `end`.
    #[track_caller]
    pub fn consume_to(&mut self, topic: &Topic, end: i64) -> Vec<Batch> {
        let (mut batches, deadline) = (Vec::new(), Instant::now() + PATIENCE);
        loop {
            assert!(Instant::now() < deadline, "the commit is at {:?}, not at {end}", topic.committed());
            match self.batch_within(Duration::from_millis(50)) {
                Some(batch) => {
                    self.ack(&batch);
                    batches.push(batch);
                }
                None if topic.committed() == [end] => return batches,
                None => {}
            }
        }
    }

    #[track_caller]
    fn receive(&mut self, count: usize, handle: impl Fn(&Self, &Batch)) -> Vec<Batch> {
        let (mut batches, mut received) = (Vec::new(), 0);
        while received < count {
            let Some(batch) = self.batch_within(PATIENCE) else { panic!("only {received} of {count} records came") };
            handle(self, &batch);
            received += batch.records.len();
            batches.push(batch);
        }
        assert_eq!(received, count, "more records came than expected");
        batches
    }

    #[track_caller]
    pub fn assert_no_batch(&mut self) {
        if let Some(batch) = self.batch_within(QUIET) {
            panic!("partition {} delivered {:?}", batch.partition(), super::offsets([&batch]));
        }
    }

    /// The first event, past or future, that `pick` takes.
    #[track_caller]
    pub fn await_event<T>(&mut self, what: &str, pick: impl Fn(&Event) -> Option<T>) -> T {
        let Some(value) = self.read_until(PATIENCE, |stream| stream.events.iter().find_map(&pick)) else {
            panic!("no event came for: {what}")
        };
        value
    }

    #[track_caller]
    pub fn await_notice(&mut self, code: &str) -> Notice {
        self.await_event(code, |event| match event {
            Event::Notice(notice) if notice.code == code => Some(notice.clone()),
            _ => None,
        })
    }

    #[track_caller]
    pub fn await_notice_about(&mut self, code: &str, topic: &str, partition: i32) -> Notice {
        self.await_event(&format!("{code} about {topic}[{partition}]"), |event| match event {
            Event::Notice(notice) if (&*notice.code, &*notice.topic) == (code, topic) => {
                (notice.partition == Some(partition)).then(|| notice.clone())
            }
            _ => None,
        })
    }

    /// Reads until `holds` is true of what was read.
    #[track_caller]
    pub fn await_that(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        assert!(
            self.read_until(PATIENCE, |stream| holds(stream).then_some(())).is_some(),
            "gave up waiting for {what}"
        );
    }

    /// The partitions that are assigned and not yet revoked, by the events read so far.
    pub fn owned(&self) -> Vec<i32> {
        self.not_revoked(|event| if let Event::Assigned(some) = event { Some(some) } else { None })
    }

    /// Those of `owned` that are moving away.
    pub fn draining(&self) -> Vec<i32> {
        self.not_revoked(|event| if let Event::Revoking(some) = event { Some(some) } else { None })
    }

    fn not_revoked(&self, pick: fn(&Event) -> Option<&Partitions>) -> Vec<i32> {
        let mut partitions = Vec::new();
        for event in &self.events {
            partitions.extend(pick(event).into_iter().flat_map(|some| some.partitions.clone()));
            if let Event::Revoked(gone) = event {
                partitions.retain(|partition| !gone.partitions.contains(partition));
            }
        }
        numbers(&Partitions { partitions }).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_owning(&mut self, count: usize) -> Vec<i32> {
        self.await_that(&format!("{count} partitions"), |stream| stream.owned().len() == count);
        self.owned()
    }

    /// Among the events read so far.
    pub fn has_given_up_any(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Revoking(_) | Event::Revoked(_)))
    }

    /// Among the events read so far.
    pub fn has_notice(&self, code: &str) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Notice(notice) if notice.code == code))
    }

    #[track_caller]
    pub fn await_assigned(&mut self) -> Vec<i32> {
        self.await_event("assigned", |event| if let Event::Assigned(some) = event { numbers(some) } else { None })
    }

    #[track_caller]
    pub fn await_revoking(&mut self) -> Vec<i32> {
        self.await_event("revoking", |event| if let Event::Revoking(some) = event { numbers(some) } else { None })
    }

    #[track_caller]
    pub fn await_revoked(&mut self) -> Vec<i32> {
        self.await_event("revoked", |event| if let Event::Revoked(some) = event { numbers(some) } else { None })
    }

    #[track_caller]
    pub fn await_withdrawn(&mut self, batch: &Batch) -> Withdrawn {
        self.await_event("withdrawn", |event| match event {
            Event::Withdrawn(withdrawn) if withdrawn.batches.contains(&batch.id) => Some(withdrawn.clone()),
            _ => None,
        })
    }

    #[track_caller]
    pub fn await_stale(&mut self, batch_id: &str) -> Settlement {
        self.await_event("stale", |event| match event {
            Event::Stale(settlement) if settlement.batch == batch_id => Some(settlement.clone()),
            _ => None,
        })
    }

    /// Reads until the sidecar ends the call.
    #[track_caller]
    pub fn await_end(&mut self) -> Result<(), Status> {
        while self.read()? {}
        Ok(())
    }

    /// Closes the request side and reads to the end. OK means that the acks are committed.
    #[track_caller]
    pub fn finish(&mut self) -> Result<(), Status> {
        self.requests = None;
        self.await_end()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a stream whose last events were {:?}", &self.events[self.events.len().saturating_sub(8)..])
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- {self:?}");
        }
    }
}

fn numbers(partitions: &Partitions) -> Option<Vec<i32>> {
    let mut numbers: Vec<_> = partitions.partitions.iter().map(|each| each.partition.unwrap()).collect();
    numbers.sort();
    (!numbers.is_empty()).then_some(numbers)
}
