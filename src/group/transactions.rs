//! Runs a member's transactions beside its task, one at a time, and turns their outcomes into events.

use std::sync::Arc;

use tokio::sync::Notify;

use super::{
    Event,
    kafka::{classify, is_expulsion},
};
use crate::{
    jobs::Jobs,
    kafka::{Cluster, ErrorCode, Membership, Setback, Transactions},
    model::{CommitFailure, Committed, TopicPartition, Transaction, TransactionEnd},
};

enum News {
    InDoubt(String),
    Ended(Box<Transactions>, Result<(), Setback>),
}

pub struct Transactor {
    /// None while it is at work.
    idle: Option<Box<Transactions>>,
    jobs: Jobs<News>,
    has_committed: bool,
}

impl Transactor {
    pub fn new(cluster: &Cluster, group: &str, wake: Arc<Notify>) -> Self {
        Self { idle: Some(Transactions::new(cluster, group).into()), jobs: Jobs::new(wake), has_committed: false }
    }

    pub fn is_busy(&self) -> bool {
        self.idle.is_none()
    }

    pub fn start(&mut self, membership: Membership, offsets: Vec<(TopicPartition, Committed)>, rest: Transaction) {
        let (mut transactions, report) = (self.idle.take().expect("one commit is in flight"), self.jobs.reporter());
        self.jobs.spawn(async move {
            let in_doubt = |error: crate::kafka::Error| report(News::InDoubt(error.with_advice()));
            let result = transactions.run(membership, offsets, rest, in_doubt).await;
            News::Ended(transactions, result)
        });
    }

    /// Call it until it returns none.
    pub fn poll(&mut self) -> Vec<Event> {
        let result = match self.jobs.poll() {
            None => return Vec::new(),
            Some(News::InDoubt(cause)) => return vec![Event::TransactionInDoubt(cause)],
            Some(News::Ended(transactions, result)) => {
                self.idle = Some(transactions);
                result
            }
        };
        self.has_committed |= result.is_ok();
        let mut events = Vec::new();
        let end = match result {
            Ok(()) => TransactionEnd::Committed,
            Err(Setback::Refused(refusals)) => TransactionEnd::Refused(refusals),
            Err(Setback::Found(found)) => TransactionEnd::Found(found),
            Err(Setback::Aborted(error)) => {
                events.extend(is_expulsion(error.code).then_some(Event::Expelled));
                let is_denied = error.code == ErrorCode::TransactionalIdAuthorizationFailed;
                TransactionEnd::Aborted(
                    if is_denied { CommitFailure::Refused } else { classify(error.code) },
                    error.text,
                )
            }
            Err(Setback::Unusable(error)) => {
                // A right that is lost later may soon be back, and must not end every client of the group.
                events.extend((!self.has_committed).then(|| Event::NoTransactions(error.clone())));
                TransactionEnd::Aborted(CommitFailure::Refused, error.to_string())
            }
        };
        events.push(Event::Transacted(end));
        events
    }
}
