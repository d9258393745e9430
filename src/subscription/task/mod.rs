//! The task of one subscription. It alone touches that subscription's state. It never waits and reads no clock, so
//! neither a slow client nor a slow broker can keep it from acks, commits or the group, and the simulation can run it.
//!
//! Its parts do not know each other. The task passes each what it needs, and `apply` is the only place where a
//! partition comes or goes, for all parts at once.

mod holds;
mod life;
pub mod operator;
pub mod records;

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

pub use life::{Handles, Transition};
use tokio::sync::{Notify, oneshot, watch};

use self::life::Life;
use super::{
    AttachRequest, BatchId, BatchName, BatchSettlement, Event, Idle, Request, Shared, Spec, Token,
    batch::{never_held, seen_by},
    clients::{Clients, Waiter, outbox::Outbox},
    member::{Change, Changes},
    notices::Notices,
};
use crate::{
    delivery::{
        Action, ClientId, ClientOptions, CommitSettings, Delivery, History, NotStored, Offsets, Outcome, Settlement,
        Stale,
    },
    error::Error,
    kafka,
    model::{AssignmentId, Selection, WallClock},
};

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// If the task has not run for this long, the process may have been frozen, and replaced meanwhile. No group is likely
/// to have a shorter session timeout, and a false alarm costs one commit.
const FREEZE: Duration = Duration::from_secs(1);
const COMMIT_REFRESH: Duration = Duration::from_secs(10);
/// Outputs that wait for the brokers may take one part in this many of the memory budget.
const OUTPUT_SHARE: usize = 3;

/// The caller may have hung up, so a reply that cannot be sent is no error.
type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub enum Command {
    /// The reply is dropped if the task is ending, and the client must look for another.
    Attach {
        client: ClientId,
        request: Box<AttachRequest>,
        outbox: Outbox,
        reply: Reply<()>,
    },
    Client(ClientId, Request),
    Broke(ClientId),
    Check {
        settlements: Arc<Vec<BatchSettlement>>,
        reply: Reply<()>,
    },
    /// The reply has what was stale among this subscription's batches.
    Settle {
        settlements: Arc<Vec<BatchSettlement>>,
        committed: Option<Reply<()>>,
        reply: Reply<Vec<Stale>>,
    },
    Operator(Box<dyn FnOnce(&mut Task) + Send>),
    Opened(Result<Handles, kafka::Error>),
    Left,
    ShutDown,
}

pub struct Task {
    shared: Arc<Shared>,
    token: Token,
    /// The settings in force.
    spec: Spec,
    wake: Arc<Notify>,
    life: Life,
    /// Set once the sidecar shuts down: when its wait for running work and for a join ends.
    shutdown_at: Option<Instant>,
    delivery: Delivery,
    clients: Clients,
    had_client_at: Instant,
    notices: Notices,
    /// Revoked partitions that delivery has finished with. They go before the turn ends.
    drained: Vec<AssignmentId>,
    is_full_of_outputs: watch::Sender<bool>,
    read_deferred: bool,
    next_sweep: Instant,
    now: Instant,
}

impl Task {
    pub(super) fn new(
        shared: Arc<Shared>,
        spec: Spec,
        history: History,
        wake: Arc<Notify>,
        seed: u64,
        clock: WallClock,
    ) -> Self {
        let (mut rng, now) = (fastrand::Rng::with_seed(seed), clock.at);
        let commits = CommitSettings {
            interval: shared.settings.commit_interval,
            refresh: COMMIT_REFRESH,
            keeps_checkpoints: shared.settings.coordination.store_traits().keeps_checkpoints,
            max_output_bytes: shared.settings.memory_budget / OUTPUT_SHARE,
        };
        shared.counters.begin(&spec.group);
        let mut task = Self {
            shared,
            token: Token(rng.u64(..)),
            wake,
            life: Life::Opening,
            shutdown_at: None,
            delivery: Delivery::new(spec.policy.clone(), commits, history, rng.u64(..), clock),
            spec,
            clients: Clients::default(),
            had_client_at: now,
            notices: Notices::default(),
            drained: Vec::new(),
            is_full_of_outputs: watch::Sender::default(),
            read_deferred: false,
            next_sweep: now + SWEEP_INTERVAL,
            now,
        };
        task.show_holds();
        task
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub(super) fn group(&self) -> &Arc<str> {
        &self.spec.group
    }

    pub(super) fn topics(&self) -> &Selection {
        &self.spec.topics
    }

    pub(super) fn token(&self) -> Token {
        self.token
    }

    /// The task wants a turn whenever this is notified.
    pub(super) fn wake(&self) -> &Arc<Notify> {
        &self.wake
    }

    pub(super) fn is_full_of_outputs(&self) -> watch::Receiver<bool> {
        self.is_full_of_outputs.subscribe()
    }

    pub(super) fn set_clock(&mut self, clock: WallClock) {
        self.delivery.set_clock(clock);
    }

    /// It wants a turn by this time too.
    pub(super) fn next_deadline(&self) -> Instant {
        if self.life.joined().is_some() { self.delivery.next_deadline().min(self.next_sweep) } else { self.next_sweep }
    }

    #[cfg(test)]
    pub(super) fn delivery(&self) -> &Delivery {
        &self.delivery
    }

    pub(super) fn idle(&self) -> Idle {
        Idle { spec: self.shown_spec(), since: self.no_client_since().unwrap_or_else(SystemTime::now) }
    }

    pub(super) fn into_history(self) -> History {
        self.delivery.into_history()
    }

    /// Learns what has happened, carries out the commands, and then does all the work that is due.
    pub(super) fn turn(&mut self, commands: impl IntoIterator<Item = Command>, now: Instant) -> Option<Transition> {
        self.observe(now);
        for command in commands {
            self.handle(command);
        }
        self.work();
        let is_full = self.delivery.is_full_of_outputs();
        self.is_full_of_outputs.send_if_modified(|was_full| std::mem::replace(was_full, is_full) != is_full);
        self.next_transition()
    }

    /// This comes before any command, so that a settlement for a partition that was lost meanwhile is stale.
    fn observe(&mut self, now: Instant) {
        let before = std::mem::replace(&mut self.now, now);
        while let Some(joined) = self.life.joined_mut()
            && let Some(changes) = joined.membership.poll(&self.spec, &mut self.delivery, &mut self.notices, now)
        {
            self.apply(changes);
        }
        if let Some(joined) = self.life.joined_mut() {
            joined.writes.collect(&mut self.delivery, now);
            if let Some(refusal) = joined.membership.refusal.take() {
                self.clients.fail_all(&refusal, &mut self.delivery, now);
            }
        }
        // This comes last, so that it covers partitions that were looked up before the freeze.
        if now - before > FREEZE {
            self.delivery.suspend(now);
        }
    }

    fn handle(&mut self, command: Command) {
        match command {
            Command::Attach { .. } if self.shutdown_at.is_some() || matches!(self.life, Life::Ended) => {}
            Command::Attach { client, request, outbox, reply } => {
                let _ = reply.send(self.attach(client, *request, outbox));
            }
            Command::Client(id, request) => self.serve(id, request),
            Command::Broke(id) => self.clients.fail(id, None, &mut self.delivery, self.now),
            Command::Check { settlements, reply } => {
                let result = self.delivery.check(seen_by(self.token, &settlements));
                let _ = reply.send(result.map_err(|error| never_held(&settlements, error)));
            }
            Command::Settle { settlements, committed, reply } => {
                let _ = reply.send(self.settle_call(&settlements, committed));
            }
            Command::Operator(operation) => operation(self),
            Command::Opened(handles) => self.opened(handles),
            Command::Left => self.life = Life::Left,
            Command::ShutDown => self.shut_down(),
        }
    }

    fn attach(&mut self, id: ClientId, request: AttachRequest, outbox: Outbox) -> Result<(), Error> {
        let AttachRequest { spec, options, name, pulls } = request;
        if let Some(clash) = spec.clash_with(&self.spec) {
            if self.delivery.has_clients() {
                return Err(clash);
            }
            if pulls && self.clients.had_a_stream() && !spec.filters.is_empty() && spec.filters != self.spec.filters {
                return Err(Error::Clash(
                    "subscription.filters: a service that streams from this group is away, and would lose what these \
                     filters pass over; pull with another group, or use Tail"
                        .into(),
                ));
            }
            // No client is left to disturb. The partitions start again with the new settings.
            if self.may_rejoin() {
                self.drain(Duration::MAX);
            }
        }
        // Pending notices go out first. This client is told below of those that still hold, and must not hear them twice.
        self.forward_actions();
        self.clients.add(id, spec, outbox, name.clone(), pulls);
        self.update_settings();
        self.delivery.attach(id, options);
        if let Life::Working { idle_since, .. } = &mut self.life {
            *idle_since = None;
        }

        let options = ClientOptions { window: options.window.with_defaults(self.spec.policy.ordering), ..options };
        self.clients.tell(id, Event::Subscribed(Box::new((self.shown_spec(), options, name))));
        if let Some(joined) = self.life.joined() {
            for event in joined.membership.assignment.events_for_newcomer() {
                self.clients.tell(id, event);
            }
        }
        for notice in self.notices.standing().cloned().chain(self.delivery.conditions()) {
            self.clients.tell(id, Event::Notice(notice));
        }
        Ok(())
    }

    /// The settings in force, with the one default that depends on the sidecar filled in.
    fn shown_spec(&self) -> Spec {
        let mut spec = self.spec.clone();
        spec.policy.drain_timeout = Some(spec.drain_limit(&self.shared.settings));
        spec
    }

    fn update_settings(&mut self) {
        self.spec = self.clients.settings_in_force(&self.spec);
        self.delivery.set_policy(self.spec.policy.clone());
    }

    fn serve(&mut self, id: ClientId, request: Request) {
        // A stream that finishes must first hear of its acks that were undone in this turn.
        if matches!(request, Request::Finish) {
            self.forward_actions();
        }
        if !self.clients.is_attached(id) {
            return;
        }
        match request {
            Request::Window(window) => self.delivery.update_window(id, window),
            Request::HandOver(names) => self.delivery.hand_over(id, |name| names.contains(name), self.now),
            Request::Finish => self.clients.finish(id, &mut self.delivery, self.now),
            Request::Fail(error) => self.clients.fail(id, Some(error), &mut self.delivery, self.now),
            Request::Settle(settlements) => {
                match self.delivery.settle(Some(id), seen_by(self.token, &settlements), self.now) {
                    Ok(stale) => {
                        for Stale { index, offsets } in stale {
                            self.clients.tell(id, Event::Stale(settlements[index].part(offsets)));
                        }
                    }
                    Err(error) => {
                        self.clients.fail(id, Some(never_held(&settlements, error)), &mut self.delivery, self.now);
                    }
                }
            }
        }
    }

    fn settle_call(
        &mut self,
        settlements: &[BatchSettlement],
        committed: Option<Reply<()>>,
    ) -> Result<Vec<Stale>, Error> {
        let ours = seen_by(self.token, settlements);
        let waiting = committed.map(|reply| (self.delivery.acks_in(ours.clone()), reply));
        let mut stale = self.delivery.settle(None, ours, self.now).map_err(|error| never_held(settlements, error))?;
        if let Some((acks, reply)) = waiting {
            self.clients.wait_for(self.delivery.flush(acks, self.now), Waiter::Call(reply));
        }
        stale.retain(|stale| settlements[stale.index].batch.token() == Some(self.token));
        Ok(stale)
    }

    fn work(&mut self) {
        if self.delivery.has_clients() {
            self.had_client_at = self.now;
        }
        if self.now >= self.next_sweep {
            self.sweep();
        }
        self.clients.review(&mut self.delivery, self.now);
        self.delivery.tick(self.now);
        // What was read ahead goes out first. Reading more waits for the next turn, so that it delays no response.
        self.read_deferred = self.hand_out() && !self.read_deferred;
        if !self.read_deferred && self.read() {
            self.hand_out();
        }
        self.forward_actions();
        let Some(joined) = self.life.joined_mut() else { return };
        if !self.drained.is_empty() {
            let drained = std::mem::take(&mut self.drained);
            let changes = joined.membership.assignment.drained(&drained, &self.delivery, &mut self.notices);
            self.apply(changes);
        }
        let Some(joined) = self.life.joined_mut() else { return };
        joined.writes.send(&self.spec.group, &mut self.delivery, self.now);
        joined.membership.act(&self.spec, &mut self.delivery, self.now);
    }

    fn sweep(&mut self) {
        self.next_sweep = self.now + SWEEP_INTERVAL;
        if let Life::Working { joined, .. } = &mut self.life {
            joined.feed.sweep(&self.delivery, &mut self.notices, self.now);
            joined.membership.sweep(&self.spec.group, &self.delivery, &mut self.notices, self.now);
        }
        if let Some(joined) = self.life.joined_mut() {
            joined.membership.watch_rebalance(&self.delivery, &mut self.notices, self.now);
            if joined.membership.waits_in_join(self.now) && self.shutdown_at.is_none_or(|at| self.now < at) {
                self.delivery.keep_waiting_for_commits(self.now);
            }
        }
        self.show_holds();
        self.show_stalls();
        self.show_retention();
        self.review_life();
    }

    /// Returns whether any batch went out.
    fn hand_out(&mut self) -> bool {
        // A client must hear that a batch is withdrawn before it gets the same records again.
        self.forward_actions();
        let responses = self.delivery.hand_out(self.now);
        let any = !responses.is_empty();
        for (id, batches) in responses {
            self.clients.deliver(id, batches, &mut self.delivery, self.now);
        }
        // Another turn follows if there may be more to hand out or to read. Without handles, nothing can be read.
        if any || self.delivery.has_hungry() && self.life.joined().is_some() {
            self.wake.notify_one();
        }
        any
    }

    /// Returns whether any record was read.
    fn read(&mut self) -> bool {
        let Some(joined) = self.life.joined_mut() else { return false };
        let fed = joined.feed.run(&mut self.delivery, &mut self.notices, self.now);
        if !fed.out_of_range.is_empty() {
            let changes = joined.membership.out_of_range(fed.out_of_range, &mut self.delivery, self.now);
            self.apply(changes);
        }
        for (name, parting) in fed.truncated {
            let Some(joined) = self.life.joined_mut() else { break };
            let changes =
                joined.membership.assignment.truncated(&name, parting, &mut self.delivery, &mut self.notices, self.now);
            self.apply(changes);
        }
        fed.any_records
    }

    /// Starts, drains and drops partitions, in the feed and in delivery together, and tells the clients.
    fn apply(&mut self, changes: Changes) {
        let Some(joined) = self.life.joined_mut() else { return };
        for change in changes.steps {
            match change {
                Change::Start { id, start, commit_first } => {
                    joined.feed.start(id, &start.log, start.position, self.now);
                    self.delivery.assign(id, *start, self.now);
                    // A first transaction shows that there can be any, before a handler has run in vain.
                    if commit_first || self.spec.policy.exactly_once {
                        self.delivery.commit_first(id, self.now);
                    }
                }
                Change::Drain { id, until } => {
                    joined.feed.stop(id);
                    self.delivery.revoke(id, until, self.now);
                }
                Change::Drop { id, reason } => {
                    joined.feed.forget(id);
                    self.delivery.remove(id, reason, self.now);
                }
            }
        }
        // Clients hear that their batches are withdrawn before they hear that the partition has gone.
        self.forward_actions();
        for event in changes.events {
            self.clients.broadcast(&event);
        }
    }

    fn forward_actions(&mut self) {
        while let Some(action) = self.delivery.poll_action() {
            match action {
                Action::Withdrawn { client, lease, reason } => {
                    self.clients.tell(client, Event::Withdrawn { lease, reason });
                }
                Action::Undone { client, lease, offsets } => {
                    let settlement = Settlement { offsets: Offsets::These(offsets), outcome: Outcome::Ack };
                    let batch = BatchName::Id(BatchId(self.token, lease));
                    self.clients.tell(client, Event::Stale(BatchSettlement { batch, settlement }));
                }
                Action::Notice(notice) => self.notices.announce(notice),
                Action::Drained(id) => self.drained.push(id),
                Action::Flushed { flush, result } => {
                    let result = result.map_err(|why| self.explain(&why));
                    self.clients.flushed(flush, result);
                }
                Action::ClientGone(id) => {
                    self.clients.forget(id);
                    self.update_settings();
                }
            }
        }
        for notice in self.notices.take_unsent() {
            self.shared.counters.count_notice(&self.spec.group, notice.code);
            self.clients.broadcast(&Event::Notice(notice));
        }
    }

    fn explain(&self, why: &NotStored) -> Error {
        let commit_error = self.life.joined().and_then(|joined| joined.membership.commit_error());
        let cause = match (why, commit_error) {
            (NotStored::CommitFailed | NotStored::PartitionGone { .. }, Some(error)) => format!("{why} ({error})"),
            _ => why.to_string(),
        };
        Error::NotCommitted(format!("the acks are not stored, so their records may come again: {cause}"))
    }

    fn count_records(&mut self) {
        self.shared.counters.count_records(&self.spec.group, self.delivery.take_tallies());
    }
}
