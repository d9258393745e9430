//! A task's life: it opens its handles, works, drains and leaves the group. If a client wants it by then, it goes round
//! again, and otherwise it ends. Clients can attach at every stage but the last.

use std::time::{Duration, Instant};

use tracing::warn;

use super::Task;
use crate::{
    budget::Account,
    error::Error,
    group::Member,
    kafka,
    model::Code,
    subscription::{
        feed::{Feed, Fetch},
        member::{Lookups, Membership},
        writes::{Writer, Writes},
    },
};

/// Scripts that Pull pause between calls for longer than a service takes to reconnect.
const PULL_LINGER: Duration = Duration::from_secs(60);
/// If the coordinator has not heard of our leaving by then, it finds out when the session times out.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);
/// A classic member cannot leave in the middle of a join. One that is under way gets `--shutdown-timeout` beyond this.
const JOIN_TIMEOUT: Duration = Duration::from_secs(14);

/// All that a task does over the network goes through these.
pub struct Handles {
    pub member: Box<dyn Member>,
    pub lookups: Box<dyn Lookups>,
    /// For the first reader of each partition, and for the second.
    pub fetchers: [Box<dyn Fetch>; 2],
    pub writer: Box<dyn Writer>,
}

/// What exists only while the task has its handles.
pub struct Joined {
    pub membership: Membership,
    pub feed: Feed,
    pub writes: Writes,
}

pub enum Life {
    /// It waits for `Command::Opened`. A task begins here.
    Opening,
    Working {
        joined: Box<Joined>,
        idle_since: Option<Instant>,
    },
    /// It gives up its partitions in order to leave the group.
    Draining {
        joined: Box<Joined>,
        since: Instant,
    },
    /// It waits for `Command::Left`.
    Leaving,
    Left,
    Ended,
}

/// What the task needs from whoever runs it.
pub enum Transition {
    /// Open the handles, and answer with `Command::Opened`.
    Open,
    /// Leave the group, or try to for as long as `patience`, and answer with `Command::Left`.
    Leave {
        member: Box<dyn Member>,
        patience: Duration,
    },
    End,
}

impl Life {
    pub fn joined(&self) -> Option<&Joined> {
        match self {
            Self::Working { joined, .. } | Self::Draining { joined, .. } => Some(joined),
            Self::Opening | Self::Leaving | Self::Left | Self::Ended => None,
        }
    }

    pub fn joined_mut(&mut self) -> Option<&mut Joined> {
        match self {
            Self::Working { joined, .. } | Self::Draining { joined, .. } => Some(joined),
            Self::Opening | Self::Leaving | Self::Left | Self::Ended => None,
        }
    }
}

impl Task {
    pub(super) fn opened(&mut self, handles: Result<Handles, kafka::Error>) {
        let Handles { member, lookups, fetchers, writer } = match handles {
            Ok(handles) => handles,
            Err(error) => {
                warn!(%error, "cannot start a Kafka client");
                let error = Error::Unreachable(format!("the sidecar cannot start a Kafka client: {error}"));
                self.clients.fail_all(&error, &mut self.delivery, self.now);
                self.life = Life::Ended;
                return;
            }
        };
        let (shared, first_id) = (&self.shared, self.delivery.first_unused_id());
        let account = Account::new(shared.budget.clone());
        let joined = Joined {
            membership: Membership::new(shared.clone(), member, lookups, first_id, self.now),
            feed: Feed::new(fetchers, shared.decoder.clone(), &self.spec, account, self.wake.clone()),
            writes: Writes::new(writer),
        };
        self.life = Life::Working { joined: Box::new(joined), idle_since: None };
    }

    pub(super) fn shut_down(&mut self) {
        self.shutdown_at = Some(self.now + self.shared.settings.shutdown_timeout);
        self.clients.dismiss_pulls(&mut self.delivery, self.now);
        self.drain(self.shared.settings.shutdown_timeout);
    }

    /// Stops sending, and drains every partition for at most `limit`. A drain that is under way only gets shorter.
    pub(super) fn drain(&mut self, limit: Duration) {
        self.life = match std::mem::replace(&mut self.life, Life::Ended) {
            Life::Working { joined, .. } => Life::Draining { joined, since: self.now },
            unchanged => unchanged,
        };
        let Life::Draining { joined, .. } = &mut self.life else { return };
        let until = self.now + limit.min(self.spec.drain_limit(&self.shared.settings));
        let changes = joined.membership.wind_down(until, &self.delivery, &mut self.notices);
        if !self.delivery.has_clients() {
            // A client that attaches from now on will never get their records.
            joined.membership.assignment.hide_from_clients();
        }
        self.apply(changes);
    }

    /// A member that took the place of a fenced one would fence the twin in turn.
    pub(super) fn may_rejoin(&self) -> bool {
        !self.notices.holds(Code::Fenced)
    }

    fn is_wanted(&self) -> bool {
        self.delivery.has_clients() || self.delivery.pauses().all()
    }

    /// Makes the changes of life that depend on time.
    pub(super) fn review_life(&mut self) {
        let (now, is_wanted, may_rejoin) = (self.now, self.is_wanted(), self.may_rejoin());
        match &mut self.life {
            Life::Working { joined, idle_since } => {
                *idle_since = if is_wanted { None } else { idle_since.or(Some(now)) };
                let linger = self.shared.settings.linger;
                let linger = if self.clients.last_was_a_pull() { linger.max(PULL_LINGER) } else { linger };
                let is_idle = idle_since.is_some_and(|since| now >= since + linger);
                if may_rejoin && (is_idle || joined.membership.should_renew(now)) {
                    self.drain(Duration::MAX);
                }
            }
            // While no broker answers, the pod's grace period should not be spent on a last commit.
            Life::Draining { joined, .. } => {
                let changes = joined.membership.give_up_if_cut_off(&self.delivery, &mut self.notices, now);
                self.apply(changes);
            }
            _ => {}
        }
    }

    /// Moves on from a stage that is over. It ends each turn.
    pub(super) fn next_transition(&mut self) -> Option<Transition> {
        let (life, transition) = match std::mem::replace(&mut self.life, Life::Ended) {
            Life::Draining { joined, since } if joined.membership.assignment.is_empty() => {
                (Life::Leaving, Some(self.leave(*joined, since)))
            }
            Life::Left if self.is_wanted() && self.shutdown_at.is_none() => (Life::Opening, Some(Transition::Open)),
            // A member that is still opening has not joined, so there is nothing to leave.
            Life::Opening if self.shutdown_at.is_some() => (Life::Ended, Some(Transition::End)),
            Life::Left | Life::Ended => (Life::Ended, Some(Transition::End)),
            unchanged => (unchanged, None),
        };
        self.life = life;
        if self.shutdown_at.is_some() && matches!(self.life, Life::Leaving | Life::Ended) {
            // They need not wait until the coordinator has heard that we leave.
            self.clients.dismiss_all(&mut self.delivery, self.now);
        }
        transition
    }

    fn leave(&mut self, joined: Joined, draining_since: Instant) -> Transition {
        let patience = if self.notices.any(Code::means_cut_off) {
            LEAVE_TIMEOUT
        } else {
            let joining = joined.membership.waits_in_join(self.now);
            let longer = if joining { self.shared.settings.shutdown_timeout } else { Duration::ZERO };
            (JOIN_TIMEOUT + longer).saturating_sub(self.now - draining_since).max(LEAVE_TIMEOUT)
        };
        self.delivery.left_group(self.now);
        self.notices.forget_membership();
        self.count_records();
        Transition::Leave { member: joined.membership.into_member(), patience }
    }
}
