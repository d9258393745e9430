//! A subscription's attached streams and Pulls, and those that wait for a commit.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use tokio::sync::oneshot;
use tracing::info;

use super::{Error, Event, outbox::Outbox};
use crate::{
    delivery::{ClientId, Delivery, Departure, FlushId},
    model::{Batch, Notice, printable},
};

struct Attached {
    outbox: Outbox,
    pulls: bool,
}

pub enum Waiter {
    Stream(Outbox),
    Call(oneshot::Sender<Result<(), Error>>),
}

#[derive(Default)]
pub struct Clients {
    attached: BTreeMap<ClientId, Attached>,
    /// Those whose outbox is full.
    blocked: BTreeSet<ClientId>,
    /// Those that must be ended, once the caller's work on `Delivery` allows.
    failed: Vec<(ClientId, Error)>,
    waiters: BTreeMap<FlushId, Waiter>,
    /// The last client to come was a Pull.
    pub pulled_last: bool,
    /// Of those that have gone too, while they may hold batches.
    names: BTreeMap<ClientId, String>,
}

impl Clients {
    pub fn add(&mut self, id: ClientId, outbox: Outbox, name: String, pulls: bool) {
        if !pulls {
            info!(client = printable(&name), "a stream attached");
        }
        self.pulled_last = pulls;
        self.names.insert(id, name);
        self.attached.insert(id, Attached { outbox, pulls });
    }

    /// With a number, since many may have one name or none.
    pub fn name(&self, id: ClientId) -> String {
        format!("{}#{}", self.names.get(&id).map_or("", String::as_str), id.0)
    }

    pub fn forget_names(&mut self, delivery: &Delivery) {
        let known: BTreeSet<_> = delivery.clients().map(|client| client.id).collect();
        self.names.retain(|id, _| known.contains(id));
    }

    pub fn contains(&self, id: ClientId) -> bool {
        self.attached.contains_key(&id)
    }

    /// A Pull hears only of notices.
    pub fn tell(&mut self, id: ClientId, event: Event) {
        if let Some(client) = self.attached.get(&id).filter(|client| !client.pulls || matches!(event, Event::Notice(_)))
            && let Err(error) = client.outbox.send_event(event)
        {
            self.failed.push((id, error));
        }
    }

    pub fn broadcast(&mut self, event: &Event) {
        for id in self.attached.keys().copied().collect::<Vec<_>>() {
            self.tell(id, event.clone());
        }
    }

    pub fn tell_notices(&mut self, id: ClientId, notices: impl IntoIterator<Item = Notice>) {
        for notice in notices {
            self.tell(id, Event::Notice(notice));
        }
    }

    pub fn deliver(&mut self, id: ClientId, batches: Vec<Batch>, delivery: &mut Delivery, now: Instant) {
        let client = &self.attached[&id];
        client.outbox.send_batches(batches);
        if client.pulls {
            // A caller that has just hung up never saw them.
            let departure = if client.outbox.is_closed() { Departure::Finished } else { Departure::Answered };
            self.attached.remove(&id).expect("it was there above").outbox.end(Ok(()));
            delivery.detach(id, departure, now);
        } else if !client.outbox.has_room() {
            self.blocked.insert(id);
            delivery.set_writable(id, false);
        }
    }

    /// Lets clients that have caught up have batches again, and ends those that fell too far behind.
    pub fn review(&mut self, delivery: &mut Delivery, now: Instant) {
        for id in self.blocked.extract_if(.., |id| self.attached.get(id).is_none_or(|client| client.outbox.has_room()))
        {
            delivery.set_writable(id, true);
        }
        for (id, error) in std::mem::take(&mut self.failed) {
            self.fail(id, Some(error), delivery, now);
        }
    }

    pub fn finish(&mut self, id: ClientId, delivery: &mut Delivery, now: Instant) {
        let Some(client) = self.attached.remove(&id) else { return };
        if client.pulls {
            client.outbox.end(Ok(()));
        } else {
            info!(client = printable(&self.name(id)), "a stream finished");
            self.waiters.insert(delivery.flush(Some(id), now), Waiter::Stream(client.outbox));
        }
        delivery.detach(id, Departure::Finished, now);
    }

    /// Ends a client that broke, or that earned `error`.
    pub fn fail(&mut self, id: ClientId, error: Option<Error>, delivery: &mut Delivery, now: Instant) {
        let Some(client) = self.attached.remove(&id) else { return };
        delivery.detach(id, Departure::Broken, now);
        if !client.pulls {
            info!(
                client = printable(&self.name(id)),
                error = error.as_ref().map(ToString::to_string),
                "a stream broke"
            );
            delivery.flush(None, now);
        }
        client.outbox.end(Err(error.unwrap_or(Error::ShuttingDown)));
    }

    pub fn fail_all(&mut self, error: &Error, delivery: &mut Delivery, now: Instant) {
        while let Some(&id) = self.attached.keys().next() {
            self.fail(id, Some(error.clone()), delivery, now);
        }
    }

    pub fn wait_for(&mut self, flush: FlushId, waiter: Waiter) {
        self.waiters.insert(flush, waiter);
    }

    pub fn flushed(&mut self, flush: FlushId, result: Result<(), Error>) {
        match self.waiters.remove(&flush) {
            Some(Waiter::Stream(outbox)) => outbox.end(result),
            Some(Waiter::Call(reply)) => drop(reply.send(result)),
            None => {}
        }
    }

    /// They find their inbox closed, which reads as a shutdown.
    pub fn dismiss_pulls(&mut self, delivery: &mut Delivery, now: Instant) {
        for (id, _) in self.attached.extract_if(.., |_, client| client.pulls) {
            delivery.detach(id, Departure::Finished, now);
        }
    }
}
