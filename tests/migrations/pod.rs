//! A sidecar, and a client of it that works on a thread of its own.

use std::{
    cell::RefCell,
    sync::{Arc, Mutex},
};

use super::service::{Background, Member, Position};
use crate::support::*;

#[derive(Default)]
struct Work {
    processed: Vec<Position>,
    /// Asks the client to make the next record of partition 0 the `failing` one.
    fail_next: bool,
    /// The offset in partition 0 that is retried whenever it comes.
    failing: Option<i64>,
    mismatched: bool,
}

impl Work {
    fn process(&mut self, batch: &Batch) -> Vec<Settlement> {
        let (partition, offsets) = (batch.partition(), offsets([batch]));
        if partition == 0 && std::mem::take(&mut self.fail_next) {
            self.failing = Some(offsets[0]);
        }
        let failing = self.failing.filter(|_| partition == 0);
        let fails = |offset| Some(offset) == failing;
        self.processed.extend(offsets.into_iter().filter(|&offset| !fails(offset)).map(|offset| (partition, offset)));
        [each_where([batch], ack, |offset| !fails(offset)), each_where([batch], retry, fails)].concat()
    }
}

pub struct Pod {
    work: Arc<Mutex<Work>>,
    // Declared before the sidecar, so that it ends first.
    client: RefCell<Option<Background>>,
    sidecar: RefCell<Sidecar>,
}

impl Pod {
    pub fn start(topic: &Topic, flags: &[&str]) -> Self {
        // Under KIP-848 the broker sets the interval.
        let heartbeats: &[&str] = if flags == super::KIP_848 { &[] } else { &["-X", "heartbeat.interval.ms=200"] };
        let sidecar = Sidecar::with(&[flags, heartbeats].concat());
        let mut stream = sidecar.attach(topic.subscribe().unordered().endless_backoff());
        let work = Arc::new(Mutex::new(Work::default()));
        let shared = work.clone();
        let client = Background::repeat(move || {
            let batch = stream.batch_within(Duration::from_millis(50));
            let mut work = shared.lock().unwrap();
            work.mismatched |= stream.has_notice("ASSIGNOR_MISMATCH");
            if let Some(batch) = batch {
                stream.settle(work.process(&batch));
            }
        });
        Self { work, client: RefCell::new(Some(client)), sidecar: RefCell::new(sidecar) }
    }

    /// Returns its offset in partition 0. This pod never gets it done.
    pub fn fail_one_record(&self) -> i64 {
        self.work.lock().unwrap().fail_next = true;
        eventually("a record to fail", || self.work.lock().unwrap().failing)
    }

    #[track_caller]
    pub fn await_mismatch(&self) {
        eventually("an ASSIGNOR_MISMATCH notice", || self.work.lock().unwrap().mismatched.then_some(()));
    }
}

impl Member for Pod {
    fn processed(&self) -> Vec<Position> {
        self.work.lock().unwrap().processed.clone()
    }

    fn stop(&self) {
        drop(self.client.take());
        self.sidecar.borrow_mut().stop();
    }
}
