//! Says what is wrong with the membership, once it has lasted: brokers out of reach, a slow join, failing commits.

use std::time::{Duration, Instant};

use tracing::debug;

use crate::{
    delivery::Delivery,
    kafka::{self, Cluster, ErrorCode},
    model::{Code, CommitFailure},
    subscription::notices::Notices,
};

/// A join or a suspension that takes longer than this is worth a notice.
const PATIENCE: Duration = Duration::from_millis(750);
/// Commits fail in most classic rebalances, which is not worth a notice.
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);
/// No join should take longer than this, unless another member holds it up.
const JOIN_TIME: Duration = Duration::from_secs(10);

struct FailingCommits {
    report_at: Instant,
    last_error: String,
}

pub struct Health {
    /// Since when we have waited for an assignment.
    joining_since: Option<Instant>,
    /// Since when the assignment has been empty.
    empty_since: Option<Instant>,
    suspended_since: Option<Instant>,
    /// Since when a rebalance has waited for a drain, ours or another member's.
    rebalancing_since: Option<Instant>,
    /// The most telling one since the cluster last answered.
    connection_error: Option<kafka::Error>,
    failing_commits: Option<FailingCommits>,
    /// Why the outcome of the last transaction is still not known.
    pub transaction_in_doubt: Option<String>,
}

impl Health {
    pub fn new(now: Instant) -> Self {
        Self {
            joining_since: Some(now),
            empty_since: None,
            suspended_since: None,
            rebalancing_since: None,
            connection_error: None,
            failing_commits: None,
            transaction_in_doubt: None,
        }
    }

    pub fn joined(&mut self) {
        self.joining_since = None;
    }

    pub fn must_join(&mut self, now: Instant) {
        self.joining_since.get_or_insert(now);
    }

    /// Whether a join is under way that is likely to end soon.
    pub fn is_joining(&self, now: Instant) -> bool {
        self.connection_error.is_none() && self.joining_since.is_some_and(|since| now < since + JOIN_TIME)
    }

    pub fn commit_failed(&mut self, failure: CommitFailure, error: String, now: Instant) {
        debug!(cause = error, "a commit failed");
        // A refusal will not pass on its own.
        let due = if failure == CommitFailure::Refused { now } else { now + COMMIT_PATIENCE };
        let report_at = self.failing_commits.as_ref().map_or(due, |failing| failing.report_at.min(due));
        self.failing_commits = Some(FailingCommits { report_at, last_error: error });
    }

    pub fn commit_error(&self) -> Option<&str> {
        self.failing_commits.as_ref().map(|failing| failing.last_error.as_str())
    }

    /// Returns whether this is news, after which the cluster should be surveyed at once.
    pub fn connection_failed(&mut self, error: kafka::Error, cluster: &Cluster, notices: &mut Notices) -> bool {
        debug!(%error, "a connection failed");
        if error.code == ErrorCode::AllBrokersDown {
            let is_news = !notices.holds(Code::BrokersUnreachable);
            self.unreachable(&error, cluster, notices);
            return is_news;
        }
        // The brokers may have been down, and now it is the login that fails. That is announced again.
        let is_new_refusal =
            error.is_refusal() && self.connection_error.as_ref().is_none_or(|before| before.code != error.code);
        error.clone().keep_if_telling(&mut self.connection_error);
        if is_new_refusal {
            notices.forget(Code::BrokersUnreachable);
            self.unreachable(&error, cluster, notices);
        }
        is_new_refusal
    }

    pub fn unreachable(&self, error: &kafka::Error, cluster: &Cluster, notices: &mut Notices) {
        notices.raise(kafka::unreachable(cluster, self.connection_error.as_ref().unwrap_or(error)));
    }

    pub fn cluster_answered(&mut self, notices: &mut Notices) {
        self.connection_error = None;
        notices.clear(Code::BrokersUnreachable);
    }

    pub fn review_rebalance(&mut self, drains: bool, waits_for_others: bool, notices: &mut Notices, now: Instant) {
        self.rebalancing_since = if drains || waits_for_others { self.rebalancing_since.or(Some(now)) } else { None };
        let is_slow = self.rebalancing_since.is_some_and(|since| now >= since + JOIN_TIME);
        notices.set(Code::SlowRebalance, is_slow, || {
            if drains {
                "partitions that are moving away wait for work that is still running; `outrigger status` names it"
                    .into()
            } else {
                "the group waits for another member, which is finishing its work or was killed; records still flow \
                 here, and are committed once that is over"
                    .into()
            }
        });
    }

    /// Raises and clears the notices that depend on time. `is_idle` means that we could have partitions, and have none.
    pub fn review(&mut self, group: &str, is_idle: bool, delivery: &Delivery, notices: &mut Notices, now: Instant) {
        let lasted = |since: Option<Instant>| since.is_some_and(|since| now >= since + PATIENCE);
        let since = |earlier: Option<Instant>, holds: bool| if holds { earlier.or(Some(now)) } else { None };
        // A cooperative rebalance assigns nothing in its first round, so an empty assignment must last to count.
        self.empty_since = since(self.empty_since, is_idle && self.joining_since.is_none());
        self.suspended_since = since(self.suspended_since, delivery.is_suspended());
        if !delivery.is_commit_failing() {
            self.failing_commits = None;
        }

        let is_slow_to_join = is_idle && lasted(self.joining_since) && !notices.any(Code::explains_slow_join);
        notices.set(Code::Joining, is_slow_to_join, || {
            format!(
                "still joining the group {group:?}; a member holds it up until its running work has ended, one that was \
                 killed until its session times out, and a new cluster until it has made its offsets topic"
            )
        });
        notices.set(Code::NoPartitions, lasted(self.empty_since), || {
            format!("the group {group:?} has given this member no partitions for now; other members have them")
        });
        notices.set(Code::Suspended, lasted(self.suspended_since), || {
            format!("the group {group:?} may have replaced this member; nothing is sent until it confirms a commit")
        });
        let commits_fail = self.failing_commits.as_ref().is_some_and(|failing| now >= failing.report_at);
        notices.set(Code::CommitFailed, commits_fail || self.transaction_in_doubt.is_some(), || {
            if let Some(cause) = &self.transaction_in_doubt {
                return format!(
                    "the brokers do not say whether the last transaction of the group {group:?} was committed, and nothing \
                     more is written until they do: {cause}"
                );
            }
            let error = self.commit_error().unwrap_or_default();
            format!("commits of the group {group:?} are failing, and are tried again: {error}")
        });
    }
}
