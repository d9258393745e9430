//! A subscription's place in its group. It turns what the group and the cluster say into `Changes` of partitions, and
//! sends the commits.

mod assignment;
mod health;
mod lookups;
mod mismatch;
mod reset;
pub mod retention;
pub mod survey;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub use assignment::{Assignment, Change, Changes};
pub use lookups::{Answer, KafkaBroker, KafkaLookups, Lookups};
pub use retention::Oldest;
use tracing::warn;

use self::{
    health::Health,
    mismatch::{Mismatch, Mismatches},
    retention::Retention,
    survey::{Survey, SurveyRequest},
};
use super::{Shared, Spec, notices::Notices};
use crate::{
    delivery::Delivery,
    error::Error,
    group::{self, Member},
    kafka::{self, Topics},
    model::{AssignmentId, Code, Notice, Selection, TopicPartition, TransactionEnd},
};

/// librdkafka reports neither a re-created topic nor one that we may not see, so we look.
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);
/// While something is amiss we look more often, so that recovery is prompt.
const SURVEY_RETRY: Duration = Duration::from_secs(1);
/// How long a member that is leaving waits for brokers that are out of reach.
const CUT_OFF_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Membership {
    shared: Arc<Shared>,
    member: Box<dyn Member>,
    lookups: Box<dyn Lookups>,
    pub assignment: Assignment,
    pub retention: Retention,
    /// Why the subscription cannot work at all, until its clients have been told.
    pub refusal: Option<Error>,
    mismatches: Mismatches,
    health: Health,
    /// Each is None while one is under way.
    next_survey: Option<Instant>,
    next_probe: Option<Instant>,
    /// Something has happened that the last survey, or the one under way, does not know of.
    survey_outdated: bool,
    /// The topics as the first survey found them.
    baseline: Option<Arc<Topics>>,
    has_topics: bool,
    /// It is about to leave, and starts no partition.
    winding_down: bool,
    /// Since when `give_up_if_cut_off` has found no broker and no way to commit.
    cut_off_since: Option<Instant>,
}

impl Membership {
    pub(super) fn new(
        shared: Arc<Shared>,
        member: Box<dyn Member>,
        lookups: Box<dyn Lookups>,
        first_id: AssignmentId,
        now: Instant,
    ) -> Self {
        let settings = &shared.settings;
        Self {
            assignment: Assignment::new(settings.on_out_of_range, settings.coordination.store_traits(), first_id),
            shared,
            member,
            lookups,
            retention: Retention::default(),
            refusal: None,
            mismatches: Mismatches::default(),
            health: Health::new(now),
            next_survey: Some(now),
            next_probe: Some(now),
            survey_outdated: false,
            baseline: None,
            has_topics: true,
            winding_down: false,
            cut_off_since: None,
        }
    }

    pub fn member_id(&self) -> Option<String> {
        self.member.id()
    }

    pub fn commit_error(&self) -> Option<&str> {
        self.health.commit_error()
    }

    /// As `Member::is_joining`.
    pub fn waits_in_join(&self, now: Instant) -> bool {
        self.member.is_joining(now)
    }

    /// A member that is closed in the middle of a join stays in its group as a ghost, so a join gets time to end.
    pub fn should_renew(&self, now: Instant) -> bool {
        self.member.must_be_replaced() || self.lookups.has_old_certificates() && !self.health.is_joining(now)
    }

    /// Takes in news until some of it changes the partitions. Apply those changes, and call it again.
    pub fn poll(
        &mut self,
        spec: &Spec,
        delivery: &mut Delivery,
        notices: &mut Notices,
        now: Instant,
    ) -> Option<Changes> {
        loop {
            let changes = match self.member.poll(now) {
                Some(event) => self.group_says(event, spec, delivery, notices, now),
                None => {
                    let answer = self.lookups.poll()?;
                    self.cluster_says(answer, spec, delivery, notices, now)
                }
            };
            if changes.is_some() {
                return changes;
            }
        }
    }

    fn group_says(
        &mut self,
        event: group::Event,
        spec: &Spec,
        delivery: &mut Delivery,
        notices: &mut Notices,
        now: Instant,
    ) -> Option<Changes> {
        match event {
            group::Event::Rebalanced => {
                self.shared.counters.count_rebalance(&spec.group);
                self.mismatches.assigned(now);
                self.health.joined();
            }
            group::Event::Assigned(_) if self.winding_down => {}
            group::Event::Assigned(partitions) => {
                self.survey_outdated |= !partitions.is_empty();
                self.assignment.add(partitions);
            }
            group::Event::Revoked { partitions, patience } => {
                let until = now + spec.drain_limit(&self.shared.settings).min(patience);
                return Some(self.assignment.revoke(&partitions, until, delivery, notices));
            }
            group::Event::Lost(partitions) => {
                self.health.must_join(now);
                return Some(self.assignment.lose(partitions, delivery, notices));
            }
            group::Event::LostAll => {
                self.health.must_join(now);
                return Some(self.assignment.lose(self.assignment.names(), delivery, notices));
            }
            group::Event::Expelled => {
                delivery.suspend(now);
                return Some(self.assignment.lose(self.assignment.draining(), delivery, notices));
            }
            group::Event::InDoubt => delivery.suspend(now),
            group::Event::Committed(Ok(())) => {
                self.shared.counters.count_commit(&spec.group, true);
                delivery.commit_finished(Ok(()), now);
            }
            group::Event::Committed(Err((failure, error))) => {
                self.shared.counters.count_commit(&spec.group, false);
                delivery.commit_finished(Err(failure), now);
                self.health.commit_failed(failure, error, now);
            }
            group::Event::Transacted(end) => {
                self.shared.counters.count_commit(&spec.group, matches!(end, TransactionEnd::Committed));
                self.health.transaction_in_doubt = None;
                if let TransactionEnd::Aborted(failure, error) = &end {
                    self.health.commit_failed(*failure, error.clone(), now);
                }
                let overtaken = delivery.transaction_ended(end, now);
                if !overtaken.is_empty() {
                    self.survey_outdated = true;
                    return Some(self.assignment.overtaken(overtaken, delivery, notices));
                }
            }
            group::Event::TransactionInDoubt(cause) => self.health.transaction_in_doubt = Some(cause),
            group::Event::NoTransactions(error) => self.refusal = Some(error),
            group::Event::Connection(error) => {
                self.survey_outdated |= self.health.connection_failed(error, &self.shared.settings.cluster, notices);
            }
            group::Event::Raised(notice) => notices.raise(notice),
            group::Event::Cleared(code) => notices.clear(code),
            group::Event::Ended(notice) => notices.end(&notice),
        }
        None
    }

    fn cluster_says(
        &mut self,
        answer: Answer,
        spec: &Spec,
        delivery: &mut Delivery,
        notices: &mut Notices,
        now: Instant,
    ) -> Option<Changes> {
        match answer {
            Answer::Probe { coordinator_answered } => {
                self.next_probe = Some(now + SURVEY_RETRY);
                if !coordinator_answered && self.member.may_be_cut_off(now) {
                    delivery.suspend(now);
                }
            }
            Answer::Retention(logs) => self.retention.answered(logs),
            Answer::Survey(Err(error)) => {
                self.next_survey = Some(now + SURVEY_RETRY);
                self.health.unreachable(&error, &self.shared.settings.cluster, notices);
            }
            Answer::Survey(Ok(survey)) => {
                self.next_survey = Some(now + SURVEY_RETRY);
                self.health.cluster_answered(notices);
                delivery.set_group_partitions(survey.topics.values().flatten().map(|it| it.partitions as usize).sum());
                if !self.winding_down {
                    return Some(self.surveyed(survey, spec, delivery, notices, now));
                }
            }
        }
        None
    }

    fn surveyed(
        &mut self,
        survey: Survey,
        spec: &Spec,
        delivery: &Delivery,
        notices: &mut Notices,
        now: Instant,
    ) -> Changes {
        self.baseline.get_or_insert_with(|| Arc::new(survey.topics.clone()));
        report_topics(&spec.topics, &survey.topics, notices);
        let missing = survey.dead_letter_trouble.clone().into_iter().collect();
        notices.replace(|notice| notice.code == Code::DeadLetterTopicMissing, missing);
        self.member.subscribe(&spec.topics, &survey.topics, survey.partition_counts.as_ref());
        self.has_topics = survey.topics.values().any(Result::is_ok);
        let all_topics_found = survey.topics.values().all(Result::is_ok);

        let absent = survey.absent.iter().map(|question| &question.name).filter(|name| self.assignment.owns(name));
        let mut mismatches = self.mismatches.inspect(absent, spec, &survey.topics, notices, now);
        let (changes, recreated) = self.assignment.surveyed(survey, delivery, notices, now);
        mismatches.extend(recreated.iter().map(|_| Mismatch::TopicRecreated));
        for mismatch in mismatches {
            self.shared.counters.count_mismatch(&spec.group, mismatch.as_str());
        }
        self.survey_outdated |= !recreated.is_empty();
        if self.mismatches.should_rejoin(now) {
            warn!("the assignment still does not match the subscription; joining the group again");
            self.member.rejoin();
        }
        if all_topics_found && self.assignment.questions().is_empty() {
            self.next_survey = Some(now + SURVEY_INTERVAL);
        }
        changes
    }

    /// The positions of these partitions are not in the log.
    pub fn out_of_range(
        &mut self,
        partitions: Vec<(TopicPartition, kafka::Error)>,
        delivery: &mut Delivery,
        now: Instant,
    ) -> Changes {
        self.survey_outdated = true;
        self.assignment.out_of_range(partitions, delivery, now)
    }

    /// Lets drained partitions go, and starts the commit and the questions that are due.
    pub fn act(&mut self, spec: &Spec, delivery: &mut Delivery, now: Instant) {
        if self.assignment.take_release_due() {
            self.member.release(&self.assignment.draining());
        }
        delivery.hold_commits(self.member.is_joining(now));
        if let Some(offsets) = delivery.poll_commit(now) {
            match delivery.transaction() {
                Some(transaction) => self.member.transact(offsets, transaction),
                None => self.member.commit(&offsets),
            }
        }
        if self.member.may_be_cut_off(now)
            && self.next_probe.is_some_and(|due| due <= now)
            && let Some(name) = self.assignment.any_started()
        {
            self.next_probe = None;
            self.lookups.probe(name);
        }
        if self.next_survey.is_some_and(|due| self.survey_outdated || due <= now) {
            (self.next_survey, self.survey_outdated) = (None, false);
            self.lookups.survey(SurveyRequest {
                topics: spec.topics.clone(),
                dead_letter_topic: spec.policy.retry.dead_letter_topic.clone(),
                start: spec.start,
                needs_all_topics: self.member.needs_all_topics(),
                keeps_checkpoints: self.shared.settings.coordination.store_traits().keeps_checkpoints,
                baseline: self.baseline.clone(),
                questions: self.assignment.questions(),
            });
        }
    }

    /// Raises and clears the notices that depend on time.
    pub fn sweep(&mut self, group: &str, delivery: &Delivery, notices: &mut Notices, now: Instant) {
        if self.member.has_joined_empty_handed() {
            self.health.joined();
        }
        let is_idle = self.assignment.is_empty() && self.has_topics && !notices.holds(Code::Fenced);
        self.health.review(group, is_idle, delivery, notices, now);
        self.mismatches.watch_rebalances(group, notices, now);
    }

    pub fn watch_retention(&mut self, oldest: Vec<Oldest>, notices: &mut Notices, now: Instant) {
        let (notice, to_look_at) = self.retention.review(oldest, now);
        notices.replace(|notice| notice.code == Code::RetentionNear, Vec::from_iter(notice));
        if !to_look_at.is_empty() {
            self.lookups.retention(to_look_at);
        }
    }

    /// This holds also while the member winds down.
    pub fn watch_rebalance(&mut self, delivery: &Delivery, notices: &mut Notices, now: Instant) {
        let waits_for_others = self.member.is_joining(now) && !self.assignment.is_empty();
        self.health.review_rebalance(delivery.is_draining(), waits_for_others, notices, now);
    }

    /// Drains every partition, and takes no more.
    pub fn wind_down(&mut self, until: Instant, delivery: &Delivery, notices: &mut Notices) -> Changes {
        self.winding_down = true;
        self.member.wind_down();
        self.assignment.revoke(&self.assignment.names(), until, delivery, notices)
    }

    /// Drops every partition if the brokers are out of reach. One slow broker can fail a survey, so a commit must be
    /// stuck too, and both must last.
    pub fn give_up_if_cut_off(&mut self, delivery: &Delivery, notices: &mut Notices, now: Instant) -> Changes {
        let is_stuck = self.member.is_committing() || self.member.is_joining(now) || delivery.is_commit_failing();
        let is_cut_off = is_stuck && notices.any(Code::means_cut_off);
        self.cut_off_since = if is_cut_off { self.cut_off_since.or(Some(now)) } else { None };
        if self.cut_off_since.is_some_and(|since| now >= since + CUT_OFF_TIMEOUT) {
            self.assignment.lose(self.assignment.names(), delivery, notices)
        } else {
            Changes::default()
        }
    }

    pub fn into_member(self) -> Box<dyn Member> {
        self.member
    }
}

fn report_topics(selection: &Selection, topics: &Topics, notices: &mut Notices) {
    let mut troubles: Vec<_> =
        topics.iter().filter_map(|(topic, found)| kafka::topic_trouble(topic, found.err()?)).collect();
    if let Selection::Pattern { text, .. } = selection
        && topics.is_empty()
    {
        let message = format!("no topic that this sidecar may see has a whole name that matches {text:?}");
        troubles.push(Notice::new(Code::TopicNotFound, message));
    }
    notices.replace(
        |notice| matches!(notice.code, Code::TopicNotFound | Code::TopicForbidden) && notice.partition.is_none(),
        troubles,
    );
}
