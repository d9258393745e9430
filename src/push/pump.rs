//! One client of a subscription. It turns the batches that it is given into jobs, runs as many at once as the pace allows,
//! and settles their records.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use futures_util::{
    FutureExt, StreamExt,
    future::{Fuse, FusedFuture},
    stream::FuturesUnordered,
};
use slab::Slab;
use tokio::{task::coop::unconstrained, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    RECONNECT,
    job::{Finished, Job, Worker},
};
use crate::{
    delivery::{ClientOptions, Gather, Offsets, Outcome, Settlement, Window},
    error::Error,
    model::{Batch, KeptRecord, LeaseId},
    subscription::{
        AttachRequest, Attachment, BatchId, BatchName, BatchSettlement, Event, Inbox, Item, Request, Subscriptions,
    },
};

/// Every job ends by itself, so the subscription need not take records back.
const ACK_DEADLINE: Duration = Duration::from_secs(365 * 24 * 3600);

/// Runs until the application has gone or the sidecar shuts down, and leaves no request running.
pub async fn run(worker: &Worker<'_>, subscriptions: &Subscriptions, gone: &CancellationToken) -> Result<(), String> {
    let _ends_the_others = gone.clone().drop_guard();
    let batching = worker.plan.batching;
    let window = Window {
        max_records: Some(0),
        max_batch_records: match batching {
            Some(batching) => Some(batching.records),
            None => (worker.plan.spec.policy.ordering == crate::delivery::Ordering::Partition).then_some(1),
        },
        max_message_bytes: Some(u32::MAX),
        gather: batching.map(|batching| Gather { max_wait: batching.wait, across_partitions: true }),
        ..Window::default()
    };
    let options = ClientOptions { window, ack_deadline: ACK_DEADLINE, text: false, hands_over: false };
    let request = AttachRequest { spec: worker.plan.spec.clone(), options, name: "push".into(), pulls: false };
    let (attachment, inbox) = match subscriptions.attach(request).await {
        Ok(attached) => attached,
        Err(Error::ShuttingDown) => return Ok(()),
        Err(error) => return Err(format!("the subscription cannot start: {error}")),
    };
    worker.reporter.set_trouble(None);
    let pump = Pump {
        worker,
        attachment,
        waiting: VecDeque::new(),
        running: Slab::new(),
        held: 0,
        withdrawn_lanes: HashMap::default(),
        settlements: Vec::new(),
        told: (0, 0),
    };
    // The work of one turn is bounded by the concurrency. Tokio's own bound would have every job polled several times.
    match unconstrained(pump.run(inbox, gone)).await {
        Ok(()) | Err(Error::ShuttingDown | Error::NotCommitted(_)) => Ok(()),
        Err(error) => Err(format!("the subscription has ended: {error}")),
    }
}

struct Pump<'a> {
    worker: &'a Worker<'a>,
    attachment: Attachment,
    /// Few wait here, since the window follows the pace.
    waiting: VecDeque<Vec<KeptRecord>>,
    running: Slab<Arc<Job>>,
    /// The records of both.
    held: usize,
    /// The lanes of running jobs whose records were taken back, with how many. The subscription thinks that those lanes
    /// are free, so a job for one of them must wait here.
    withdrawn_lanes: HashMap<u64, usize>,
    settlements: Vec<BatchSettlement>,
    /// The limit that the reporter knows, and the window that the subscription knows.
    told: (usize, u32),
}

impl Pump<'_> {
    async fn run(mut self, mut inbox: Inbox, gone: &CancellationToken) -> Result<(), Error> {
        let worker = self.worker;
        let start = |id: usize, job: Arc<Job>| async move { (id, worker.run(&job).await) };
        let knock = |failures: u32| async move {
            let wait = RECONNECT.after(failures, &mut fastrand::Rng::new());
            sleep(wait).await;
            worker.endpoint.reach().await.map_err(|trouble| (trouble, failures))
        };
        let (mut jobs, mut ended) = (FuturesUnordered::new(), None);
        let (mut knocking, mut all_stop) = (Box::pin(Fuse::terminated()), Box::pin(gone.cancelled().fuse()));
        loop {
            let is_over = all_stop.is_terminated() || ended.is_some();
            let limit = if is_over || !knocking.is_terminated() { 0 } else { worker.limit() };
            if limit == 0 {
                self.release_waiting(|_| true);
            }
            while let Some((id, job)) = self.next_job(limit) {
                jobs.push(start(id, job));
            }
            self.tell(limit).await;
            if is_over && jobs.is_empty() {
                break;
            }
            tokio::select! {
                biased;
                item = inbox.next(), if ended.is_none() => match item {
                    Item::Batches(batches) => self.take(batches),
                    Item::Event(Event::Withdrawn { lease, .. }) => self.withdraw(lease),
                    Item::Event(_) => {}
                    Item::End(result) => ended = Some(result),
                },
                Some(first) = jobs.next() => {
                    let more = std::iter::from_fn(|| jobs.next().now_or_never().flatten());
                    for (id, finished) in std::iter::once(first).chain(more) {
                        if finished.found_no_endpoint && knocking.is_terminated() {
                            knocking.set(knock(1).fuse());
                        }
                        self.finish(id, finished);
                    }
                }
                found = &mut knocking => match found {
                    Ok(()) => worker.reporter.set_trouble(None),
                    Err((trouble, failures)) => {
                        worker.reporter.set_trouble(Some(trouble));
                        worker.start_slowly();
                        knocking.set(knock(failures.saturating_add(1)).fuse());
                        // An application that stops gracefully refuses connections, and still answers what it has begun.
                        if jobs.is_empty() {
                            gone.cancel();
                        }
                    }
                },
                () = &mut all_stop => {}
            }
        }
        self.attachment.send(Request::Finish).await;
        while ended.is_none() {
            if let Item::End(result) = inbox.next().await {
                ended = Some(result);
            }
        }
        ended.expect("the loop waited for it")
    }

    fn take(&mut self, batches: Vec<Batch>) {
        let records: Vec<_> = batches.into_iter().flat_map(Batch::into_records).collect();
        self.held += records.len();
        match self.worker.plan.batching {
            Some(_) => self.waiting.push_back(records),
            None => self.waiting.extend(records.into_iter().map(|record| vec![record])),
        }
    }

    fn next_job(&mut self, limit: usize) -> Option<(usize, Arc<Job>)> {
        if self.running.len() >= limit {
            return None;
        }
        let is_busy = |record: &KeptRecord| self.withdrawn_lanes.contains_key(&self.worker.lane(record));
        let may_go = |records: &Vec<KeptRecord>| self.withdrawn_lanes.is_empty() || !records.iter().any(is_busy);
        let records = self.waiting.remove(self.waiting.iter().position(may_go)?)?;
        let job = Arc::new(Job { records, is_withdrawn: AtomicBool::new(false) });
        Some((self.running.insert(job.clone()), job))
    }

    fn withdraw(&mut self, lease: LeaseId) {
        let has_lease = |records: &[KeptRecord]| records.iter().any(|record| record.lease == lease);
        self.release_waiting(has_lease);
        for (_, job) in self.running.iter().filter(|(_, job)| has_lease(&job.records)) {
            if !job.is_withdrawn.swap(true, Relaxed) {
                for record in &job.records {
                    *self.withdrawn_lanes.entry(self.worker.lane(record)).or_default() += 1;
                }
            }
        }
    }

    fn release_waiting(&mut self, which: impl Fn(&[KeptRecord]) -> bool) {
        for records in std::mem::take(&mut self.waiting) {
            if which(&records) {
                self.settle(&records, std::iter::repeat(Outcome::Release));
            } else {
                self.waiting.push_back(records);
            }
        }
    }

    fn finish(&mut self, id: usize, Finished { outcomes, .. }: Finished) {
        let job = self.running.remove(id);
        if job.is_withdrawn.load(Relaxed) {
            for lane in job.records.iter().map(|record| self.worker.lane(record)) {
                let count = self.withdrawn_lanes.get_mut(&lane).expect("`withdraw` counted it");
                *count -= 1;
                if *count == 0 {
                    self.withdrawn_lanes.remove(&lane);
                }
            }
        }
        let puts_all_off = outcomes.iter().any(|it| matches!(it, Outcome::NotNow { whole_subscription: true, .. }));
        self.settle(&job.records, outcomes);
        if puts_all_off {
            self.release_waiting(|_| true);
        }
    }

    /// The order matters. A record that comes back takes the later ones of its lane with it, and their acks are then
    /// stale. Each failure has a settlement of its own, which tells the subscription that it is that record's alone.
    fn settle(&mut self, records: &[KeptRecord], outcomes: impl IntoIterator<Item = Outcome>) {
        self.held -= records.len();
        for (record, outcome) in records.iter().zip(outcomes) {
            let batch = BatchName::Id(BatchId(self.attachment.token(), record.lease));
            let last = self.settlements.last_mut().filter(|last| last.batch == batch).map(|last| &mut last.settlement);
            match (last, outcome) {
                (Some(Settlement { offsets: Offsets::These(offsets), outcome: Outcome::Ack }), Outcome::Ack)
                | (
                    Some(Settlement { offsets: Offsets::These(offsets), outcome: Outcome::Release }),
                    Outcome::Release,
                ) => {
                    offsets.push(record.offset());
                }
                (_, outcome) => {
                    let settlement = Settlement { offsets: Offsets::These(vec![record.offset()]), outcome };
                    self.settlements.push(BatchSettlement { batch, settlement });
                }
            }
        }
    }

    /// Sends the settlements, and a window with room for as many more jobs as `limit` allows.
    async fn tell(&mut self, limit: usize) {
        let window = match self.worker.plan.batching {
            // What waits for a withdrawn job takes no place from the others.
            _ if limit <= self.running.len() => 0,
            None => limit - self.running.len() + self.held,
            Some(batching) => (limit - self.running.len()) * batching.records as usize + self.held,
        };
        let (old_limit, old_window) = std::mem::replace(&mut self.told, (limit, window as u32));
        if limit != old_limit {
            self.worker.reporter.change_limit(old_limit, limit);
        }
        if self.told.1 != old_window {
            self.attachment.send(Request::Window(Window { max_records: Some(self.told.1), ..Window::default() })).await;
        }
        if !self.settlements.is_empty() {
            self.attachment.send(Request::Settle(std::mem::take(&mut self.settlements))).await;
        }
    }
}
