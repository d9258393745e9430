//! The ways to a subscription's task: a client's attachment, and an operator's handle.

use std::{collections::BTreeSet, sync::Arc};

use tokio::sync::{Notify, OwnedSemaphorePermit, mpsc, oneshot, watch};

use super::{
    BatchSettlement, Inbox, Spec, Token,
    clients::outbox,
    task::{Command, Task},
};
use crate::{
    delivery::{ClientId, ClientOptions, Outcome, Window},
    error::Error,
    model::TopicPartition,
};

#[derive(Clone, Debug)]
pub struct AttachRequest {
    pub spec: Spec,
    pub options: ClientOptions,
    pub name: String,
    pub pulls: bool,
}

/// What a client can ask of its subscription. Answers and errors come through its `Inbox`.
pub enum Request {
    Settle(Vec<BatchSettlement>),
    Window(Window),
    HandOver(BTreeSet<TopicPartition>),
    /// It has stopped work, or its Pull has waited long enough.
    Finish,
    /// It sent something malformed.
    Fail(Error),
}

/// One subscription's task.
#[derive(Clone)]
pub struct Running {
    pub(super) token: Token,
    pub(super) commands: mpsc::Sender<Command>,
    pub(super) wake: Arc<Notify>,
    /// As `Delivery::is_full_of_outputs`.
    pub(super) is_full: watch::Receiver<bool>,
}

impl Running {
    /// Meanwhile the client's stream is not read, which pushes back on it.
    pub(super) async fn await_room_for(&self, settlements: &[BatchSettlement]) {
        let has_outputs = |it: &BatchSettlement| matches!(it.settlement.outcome, Outcome::AckWith { .. });
        if *self.is_full.borrow() && settlements.iter().any(has_outputs) {
            // It fails if the task has ended.
            let _ = self.is_full.clone().wait_for(|is_full| !is_full).await;
        }
    }

    /// None if the task has ended.
    pub(super) async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.commands.send(command(reply)).await.ok()?;
        answer.await.ok()
    }

    /// Runs one of the operations in `task::operator`.
    pub async fn with<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&mut Task) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let answer = self.ask(|reply| {
            Command::Operator(Box::new(|task| {
                // The operator may have hung up.
                let _ = reply.send(operation(task));
            }))
        });
        answer.await.ok_or_else(|| Error::NotFound("the subscription has just ended".into()))
    }
}

/// A client's place in a subscription. Dropping it before the client's last `Item` means that the client broke.
pub struct Attachment {
    task: Running,
    client: ClientId,
    _permit: Arc<OwnedSemaphorePermit>,
}

impl Attachment {
    /// None if the task has ended. The attachment exists before the task hears of the client, so the client is
    /// detached again wherever the caller drops this future.
    pub(super) async fn open(
        task: Running,
        client: ClientId,
        request: AttachRequest,
        permit: Arc<OwnedSemaphorePermit>,
    ) -> Option<Result<(Self, Inbox), Error>> {
        let (outbox, inbox) = outbox::channel(task.wake.clone());
        let attachment = Self { task, client, _permit: permit };
        let answer = attachment.task.ask(|reply| Command::Attach { client, request: Box::new(request), outbox, reply });
        Some(answer.await?.map(|()| (attachment, inbox)))
    }

    pub fn token(&self) -> Token {
        self.task.token
    }

    pub async fn send(&self, request: Request) {
        if let Request::Settle(settlements) = &request {
            self.task.await_room_for(settlements).await;
        }
        // If the task has ended, so has the inbox.
        let _ = self.task.commands.send(Command::Client(self.client, request)).await;
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let (commands, client) = (self.task.commands.clone(), self.client);
        tokio::spawn(async move { commands.send(Command::Broke(client)).await.is_ok() });
    }
}
