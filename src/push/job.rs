//! One record or one batch, from its request to an outcome for each record.
//!
//! A job usually takes one request. It takes more, one after the other, if its records have different routes, or if the
//! batch fails as a whole and is split to find the bad record.

use std::{
    hash::BuildHasher,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use foldhash::{HashSet, fast::FixedState};
use reqwest::{Method, StatusCode};
use tokio::time::sleep;
use tracing::warn;

use super::{
    Plan, Reporter,
    blame::{Blame, Finding, Handler},
    cloudevents,
    endpoint::{Endpoint, MAX_ANSWER_BYTES, NoAnswer},
    pace::Pace,
    verdict::{Fault, Said, Verdict},
};
use crate::{
    delivery::{Ordering, Outcome},
    model::KeptRecord,
};

/// When this many records in a row have failed alone, it looks like an outage. Splitting on would only add to the load,
/// so the rest go back, and the breaker decides.
const HOPELESS: usize = 10;

pub struct Job {
    pub records: Vec<KeptRecord>,
    /// Some of them are no longer ours, so no further request may go.
    pub is_withdrawn: AtomicBool,
}

pub struct Finished {
    /// One for each of the job's records.
    pub outcomes: Vec<Outcome>,
    pub found_no_endpoint: bool,
}

/// What the jobs of one pump share.
pub struct Worker<'a> {
    pub plan: Plan,
    pub endpoint: &'a Endpoint,
    pub reporter: &'a Reporter,
    reply_topic: Option<&'a Arc<str>>,
    blame: &'a Mutex<Blame>,
    pace: Mutex<Pace>,
}

/// The records of one request, by their place in the job. `route` is an error for those that need no request.
struct Part<'a> {
    places: Vec<usize>,
    route: Result<&'a str, Verdict>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

impl<'a> Worker<'a> {
    pub fn new(
        plan: Plan,
        endpoint: &'a Endpoint,
        reply_topic: Option<&'a Arc<str>>,
        reporter: &'a Reporter,
        blame: &'a Mutex<Blame>,
    ) -> Self {
        Self { plan, endpoint, reporter, reply_topic, blame, pace: Mutex::new(Pace::new(endpoint.ceiling)) }
    }

    /// How many jobs may run at once.
    pub fn limit(&self) -> usize {
        lock(&self.pace).limit()
    }

    pub fn start_slowly(&self) {
        lock(&self.pace).start_again();
    }

    /// Equal for records that must not be worked on at once. If two others are equal by chance, one only waits.
    pub fn lane(&self, record: &KeptRecord) -> u64 {
        let (key, offset) = match (self.plan.spec.policy.ordering, record.get().key) {
            (Ordering::Partition, _) => (None, None),
            (Ordering::Key { .. }, Some(key)) => (Some(key), None),
            _ => (None, Some(record.offset())),
        };
        FixedState::default().hash_one((&record.partition, key, offset))
    }

    pub async fn run(&self, Job { records, is_withdrawn }: &Job) -> Finished {
        let mut finished = Finished { outcomes: vec![Outcome::Release; records.len()], found_no_endpoint: false };
        let (mut parts, mut failed_lanes, mut failures_in_a_row) = (self.parts(records), HashSet::default(), 0);
        parts.reverse();
        while let Some(Part { mut places, route }) = parts.pop()
            && failures_in_a_row < HOPELESS
        {
            let slot = self.endpoint.slots.acquire().await.expect("it is never closed");
            if is_withdrawn.load(Relaxed) {
                break;
            }
            places.retain(|&place| failed_lanes.is_empty() || !failed_lanes.contains(&self.lane(&records[place])));
            let sent: Vec<_> = places.iter().map(|&place| &records[place]).collect();
            let (request, said) = match &route {
                _ if sent.is_empty() => continue,
                Ok(route) => self.exchange(&sent, route).await,
                Err(verdict) => (None, Some(Said::Each(vec![verdict.clone(); sent.len()]))),
            };
            drop(slot);
            let (verdicts, is_shared) = match said {
                None => {
                    finished.found_no_endpoint = true;
                    break;
                }
                Some(Said::All(verdict)) if sent.len() > 1 && verdict.is_of_a_record() => {
                    let later = places.split_off(places.len() / 2);
                    parts.extend([later, places].map(|places| Part { places, route: route.clone() }));
                    continue;
                }
                Some(Said::All(verdict)) => (vec![verdict; sent.len()], sent.len() > 1),
                Some(Said::Each(verdicts)) => (verdicts, false),
            };
            let has_timed_out = matches!(verdicts[0], Verdict::Fault(Fault::TimedOut, _));
            let must_stop = has_timed_out || matches!(verdicts[0], Verdict::Fault(Fault::Busy(_), _));
            let handler =
                FixedState::default().hash_one(self.plan.dapr.as_ref().map(|_| (&sent[0].partition.topic, route.ok())));
            let outcomes = self.conclude(handler, &sent, verdicts, request, is_shared);
            for (place, outcome) in places.into_iter().zip(outcomes) {
                if matches!(outcome, Outcome::Ack | Outcome::AckWith { .. }) {
                    failures_in_a_row = 0;
                } else {
                    failures_in_a_row += 1;
                    failed_lanes.insert(self.lane(&records[place]));
                }
                finished.outcomes[place] = outcome;
            }
            if has_timed_out {
                // The handler may still run. While the records are held, their keys go nowhere, not even to another pod.
                sleep(self.endpoint.timeout).await;
            }
            if must_stop {
                break;
            }
        }
        finished
    }

    /// In the order in which they must go.
    fn parts(&self, records: &[KeptRecord]) -> Vec<Part<'_>> {
        let blame = lock(self.blame);
        if self.plan.dapr.is_none() && !blame.has_loners() {
            return vec![Part { places: (0..records.len()).collect(), route: Ok("") }];
        }
        let route = |record| self.plan.dapr.as_ref().map_or(Ok(""), |dapr| dapr.route(record));
        let routes: Vec<_> = records.iter().map(route).collect();
        let company = |place: usize| {
            let is_alone = blame.must_go_alone(&records[place]);
            routes[place].as_ref().ok().filter(|_| !is_alone)
        };
        let mut places: Vec<_> = (0..records.len()).collect();
        if matches!(self.plan.spec.policy.ordering, Ordering::Key { max_per_key: 1 } | Ordering::None) {
            // No two of them share a lane, so those of one route can go together.
            places.sort_by_key(|&place| std::cmp::Reverse(company(place)));
        }
        let runs = places.chunk_by(|&one, &next| company(one).is_some() && company(one) == company(next));
        runs.map(|run| Part { places: run.to_vec(), route: routes[run[0]].clone() }).collect()
    }

    /// The request's number, and what the endpoint said of the records. That is None if it cannot be reached.
    async fn exchange(&self, records: &[&KeptRecord], route: &str) -> (Option<u64>, Option<Said>) {
        let (url, format) = (&self.endpoint.target.url, &self.plan.spec.formats.value);
        let (is_batch, wants_replies) = (self.plan.batching.is_some(), self.reply_topic.is_some());
        let call = match &self.plan.dapr {
            Some(dapr) => dapr.call(url, route, records, is_batch),
            None if is_batch => Ok(cloudevents::batch(url, records, format)),
            None => cloudevents::single(url, records[0], format, wants_replies),
        };
        let call = match call {
            Ok(call) => call,
            Err(cause) => return (None, Some(Said::All(Verdict::Reject(cause.into())))),
        };
        let needs_body = is_batch || wants_replies || self.plan.dapr.is_some();
        let (request, began) = (lock(&self.pace).send(), Instant::now());
        self.reporter.began();
        let result = self.endpoint.send(Method::POST, call, if needs_body { MAX_ANSWER_BYTES } else { 0 }).await;
        self.reporter.ended(&result, began.elapsed());
        if result.as_ref().ok().is_none_or(|answer| answer.status == StatusCode::NOT_FOUND) {
            self.endpoint.may_have_changed.notify_one();
        }
        let fault = |fault, why| Some(Said::All(Verdict::Fault(fault, self.endpoint.explain(why).into())));
        let said = match result {
            Err(NoAnswer::Unreachable(_)) => {
                // A Unix socket whose backlog is full refuses connections too.
                lock(&self.pace).overloaded(request);
                None
            }
            Err(ref why @ NoAnswer::Broken(_)) => fault(Fault::Down { is_overloaded: false }, why),
            Err(ref why @ NoAnswer::TimedOut) => fault(Fault::TimedOut, why),
            Ok(answer) if self.plan.dapr.is_some() => Some(super::dapr::read(&answer, records, is_batch)),
            Ok(answer) if !answer.status.is_success() => Some(Said::All(Verdict::of_failure(&answer))),
            Ok(answer) if is_batch => Some(cloudevents::read_batch(&answer, records.len(), wants_replies)),
            Ok(answer) if wants_replies => Some(Said::All(cloudevents::read_reply(answer))),
            Ok(_) => Some(Said::All(Verdict::Done(None))),
        };
        (Some(request), said)
    }

    /// Learns from the verdicts, and turns them into outcomes. `is_shared`: the records have one
    /// verdict between them, which none can be charged for.
    fn conclude(
        &self,
        handler: Handler,
        records: &[&KeptRecord],
        verdicts: Vec<Verdict>,
        request: Option<u64>,
        is_shared: bool,
    ) -> Vec<Outcome> {
        let (mut pace, mut blame) = (lock(&self.pace), lock(self.blame));
        if verdicts.iter().any(Verdict::is_done) {
            pace.succeeded();
            let done = records.iter().zip(&verdicts).filter(|(_, verdict)| verdict.is_done());
            blame.succeeded(handler, done.map(|(record, _)| *record));
        }
        let request = request.unwrap_or_default();
        let dropped = |reason| match self.plan.spec.policy.retry.dead_letter_topic {
            Some(_) => Outcome::Reject { reason },
            None => Outcome::Ack,
        };
        let key_waits = |wait, reason| Outcome::NotNow {
            delay: Some(wait),
            whole_subscription: false,
            then: Duration::ZERO,
            reason,
        };
        let outcome = |(record, verdict): (&&KeptRecord, Verdict)| match verdict {
            Verdict::Done(reply) => {
                reply.zip(self.reply_topic).map_or(Outcome::Ack, |(reply, topic)| reply.into_ack(topic, record))
            }
            Verdict::Retry(reason) => Outcome::Retry { delay: None, reason },
            Verdict::Refuse(reason) if !blame.has_seen_success() => {
                Outcome::Excused { delay: blame.judge(handler, record, is_shared).delay, reason }
            }
            Verdict::Refuse(reason) | Verdict::Reject(reason) => Outcome::Reject { reason },
            Verdict::Drop(reason) => dropped(reason),
            Verdict::NotNow(wait, reason) => key_waits(wait, reason),
            Verdict::Fault(fault, reason) => {
                let Finding { is_own, is_first, delay } = blame.judge(handler, record, is_shared);
                // One record that hangs again and again must not bring the limit down to one.
                if is_first && fault.asks_for_less() {
                    pace.overloaded(request);
                }
                match (fault, is_own) {
                    (Fault::Busy(Some(wait)), true) => key_waits(wait, reason),
                    (Fault::Busy(Some(wait)), false) => {
                        // A few records that always get this answer would else take every turn.
                        let then = if is_first { Duration::ZERO } else { delay };
                        Outcome::NotNow { delay: Some(wait), whole_subscription: true, then, reason }
                    }
                    (Fault::Busy(None), _) | (_, false) => Outcome::Excused { delay, reason },
                    (Fault::NotFound, true) => {
                        let (partition, offset) = (&record.partition, record.offset());
                        warn!(%partition, offset, "the record is dropped, since it keeps getting 404 while others succeed");
                        dropped(reason)
                    }
                    (Fault::Misnamed | Fault::Down { .. } | Fault::TimedOut, true) => {
                        Outcome::Retry { delay: None, reason }
                    }
                }
            }
        };
        records.iter().zip(verdicts).map(outcome).collect()
    }
}
