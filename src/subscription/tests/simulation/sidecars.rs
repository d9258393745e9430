//! Runs each sidecar's task, as `runner` does in a real one, and answers for the group and the brokers.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;

use super::{Fault, World, operator::BY_OPERATOR, pace::Sendings};
use crate::{
    counters::Counters,
    delivery::{
        DeadLetter, History, Origin,
        tests::rig::{self, secs},
    },
    group,
    kafka::ErrorCode,
    model::{CommitFailure, Committed, TopicPartition, Transaction, Unwritten, UnwrittenKind},
    subscription::{
        Shared,
        member::{Answer, survey},
        task::{Command, Task, Transition},
        tests::{
            history::{Cause, Event},
            mailbox::Mailbox,
            spec,
        },
        writes::Job,
    },
};

struct Commit {
    due: Instant,
    generation: u64,
    offsets: Vec<(TopicPartition, Committed)>,
    transaction: Option<Transaction>,
}

/// A sidecar as the group knows it.
#[derive(Default)]
struct Member {
    mailbox: Mailbox,
    /// Rises when it gives up or loses a partition, which fences the commits that it sent before.
    generation: u64,
    /// It was put out at this time, and has not heard.
    expelled: Option<Instant>,
    commit: Option<Commit>,
    /// A commit failed or was kept waiting during its drain.
    troubled: bool,
    /// To the task, the brokers are out of reach.
    survey_failed: bool,
    /// It has asked to leave, and the group hears of it at this time.
    leaves_at: Option<Instant>,
}

pub struct Sidecar {
    /// Numbers its process.
    pub life: u64,
    shared: Arc<Shared>,
    pub task: Option<Task>,
    /// What its last task has left for the next.
    history: History,
    opens_at: Option<Instant>,
    member: Option<Member>,
    pub frozen_until: Instant,
    pub shutting_down: bool,
    /// No client comes before this.
    pub deserted_until: Instant,
    pub put_off_until: Instant,
    pub sendings: Sendings,
}

impl Sidecar {
    pub fn is_expelled(&self) -> bool {
        self.member.as_ref().is_some_and(|member| member.expelled.is_some())
    }

    pub fn memory_in_use(&self) -> usize {
        self.shared.budget.used()
    }
}

impl World {
    pub(super) fn new_sidecar(&mut self) -> Sidecar {
        Sidecar {
            life: self.number(),
            shared: Arc::new(Shared::new(self.settings.clone(), Counters::new())),
            task: None,
            history: History::default(),
            opens_at: None,
            member: None,
            frozen_until: self.now,
            shutting_down: false,
            deserted_until: self.now,
            put_off_until: self.now,
            sendings: Sendings::default(),
        }
    }

    pub(super) fn start_task(&mut self, index: usize) {
        let sidecar = &mut self.sidecars[index];
        let (shared, history) = (sidecar.shared.clone(), std::mem::take(&mut sidecar.history));
        let clock = rig::clock(self.begun).at(self.now);
        let task = Task::new(shared, spec(self.policy.clone()), history, Arc::default(), self.rng.u64(..), clock);
        sidecar.task = Some(task);
        self.begin_opening(index);
    }

    fn begin_opening(&mut self, index: usize) {
        assert!(self.sidecars[index].member.is_none(), "a second member opens while the first is in the group");
        self.sidecars[index].opens_at = Some(self.now + secs(self.rng.f64() * 0.2));
    }

    /// Gives the task one turn, with an operator's commands on either side of `command`.
    pub(super) fn turn(&mut self, index: usize, command: Option<Command>) {
        if self.sidecars[index].task.is_none() {
            return;
        }
        let commands = [self.operator_command(), command, self.operator_command()];
        self.note_trouble(index);
        let transition = self.sidecars[index].task.as_mut().unwrap().turn(commands.into_iter().flatten(), self.now);
        self.record_operations();
        self.read_inboxes(index);
        self.read_mail(index);
        match transition {
            None => {}
            Some(Transition::Open) => self.begin_opening(index),
            Some(Transition::Leave { .. }) => {
                let delay = if self.strikes(Fault::SlowLeave) { secs(self.rng.f64() * 10.0) } else { Duration::ZERO };
                self.sidecars[index].member.as_mut().unwrap().leaves_at = Some(self.now + delay);
            }
            Some(Transition::End) => self.end_task(index),
        }
    }

    fn end_task(&mut self, index: usize) {
        let sidecar = &mut self.sidecars[index];
        assert!(sidecar.member.is_none(), "a task ended while it was a member");
        (sidecar.history, sidecar.opens_at) = (sidecar.task.take().unwrap().into_history(), None);
        assert_eq!(sidecar.memory_in_use(), 0, "an ended task still counts toward the budget");
        if sidecar.shutting_down {
            self.sidecars[index] = self.new_sidecar();
        }
        self.abandon_clients(index);
    }

    /// A drain may end without its commit only if the store has kept it waiting.
    fn note_trouble(&mut self, index: usize) {
        let Sidecar { member: Some(member), task: Some(task), frozen_until, shutting_down, .. } =
            &mut self.sidecars[index]
        else {
            return;
        };
        let mail = member.mailbox.mail();
        let troubled = task.delivery().is_commit_failing()
            || member.commit.as_ref().is_some_and(|commit| commit.due > self.now)
            || (*shutting_down || member.survey_failed) && mail.joining_until.is_some()
            || self.now < *frozen_until + secs(1.0);
        // A revoke that the task has yet to hear of can begin and end in its next turn.
        let is_draining = mail.winding_down
            || !mail.revoking.is_empty()
            || mail.events.iter().any(|event| matches!(event, group::Event::Revoked { .. }));
        member.troubled = (member.troubled || troubled) && is_draining;
    }

    fn read_mail(&mut self, index: usize) {
        let delay = if self.strikes(Fault::CommitDelayed) { secs(self.rng.f64() * 15.0) } else { Duration::ZERO };
        let Some(member) = &mut self.sidecars[index].member else { return };
        let mut mail = member.mailbox.mail();
        let released = std::mem::take(&mut mail.released);
        member.generation += released.len() as u64;
        if let Some(offsets) = mail.commit.take() {
            // A member that was put out has no generation that the coordinator knows.
            let generation = if member.expelled.is_some() { u64::MAX } else { member.generation };
            member.commit =
                Some(Commit { due: self.now + delay, generation, offsets, transaction: mail.transaction.take() });
        }
        drop(mail);
        for name in &released {
            self.partitions[name.partition as usize].owner.take_if(|owner| *owner == index);
        }
        if member.troubled && !released.is_empty() {
            self.excuse(index, Cause::FailedCommit, self.now);
        }
    }

    fn excuse(&mut self, sidecar: usize, cause: Cause, since: Instant) {
        self.record(Event::Excuse { owner: Some(self.sidecars[sidecar].life), cause, since: since - self.begun });
    }

    fn put_out(&mut self, index: usize) {
        if let Some(member) = &mut self.sidecars[index].member {
            member.generation += 1;
            member.expelled.get_or_insert(self.now);
        }
        for partition in &mut self.partitions {
            partition.owner.take_if(|owner| *owner == index);
        }
    }

    fn tell(&self, index: usize, event: group::Event) {
        self.sidecars[index].member.as_ref().unwrap().mailbox.mail().events.push_back(event);
    }

    pub(super) fn step_group(&mut self) {
        let (index, partition) = (self.rng.usize(..self.sidecars.len()), self.rng.usize(..self.partitions.len()));
        let name = rig::log(partition as i32).name;
        if self.strikes(Fault::Crash) {
            self.put_out(index);
            let since = self.sidecars[index].member.as_ref().and_then(|member| member.expelled);
            self.excuse(index, Cause::Crash, since.unwrap_or(self.now));
            self.sidecars[index] = self.new_sidecar();
            self.abandon_clients(index);
        } else if self.strikes(Fault::Expel) {
            self.put_out(index);
        } else if self.strikes(Fault::Freeze) {
            self.sidecars[index].frozen_until = self.now + secs(self.rng.f64() * 8.0);
            if self.rng.bool() {
                self.put_out(index);
            }
        } else if self.sidecars[index].member.is_some() && self.strikes(Fault::LongJoin) {
            let until = self.now + secs(self.rng.f64() * 30.0);
            self.sidecars[index].member.as_ref().unwrap().mailbox.mail().joining_until.get_or_insert(until);
        } else if self.partitions[partition].owner == Some(index) && self.strikes(Fault::Move) {
            self.tell(index, group::Event::Revoked { partitions: vec![name], patience: Duration::MAX });
        } else if self.partitions[partition].owner.is_none()
            && let Some(member) = &self.sidecars[index].member
            && member.expelled.is_none()
            && member.mailbox.mail().subscribed
        {
            self.partitions[partition].owner = Some(index);
            self.tell(index, group::Event::Rebalanced);
            self.tell(index, group::Event::Assigned(vec![name]));
        }
    }

    pub(super) fn step_sidecar(&mut self, index: usize) {
        if self.now < self.sidecars[index].frozen_until {
            return;
        }
        let sidecar = &mut self.sidecars[index];
        if sidecar.opens_at.take_if(|at| *at <= self.now).is_some() {
            let handles = sidecar.member.insert(Member::default()).mailbox.handles();
            return self.turn(index, Some(Command::Opened(Ok(handles))));
        }
        match sidecar.member.as_ref().map(|member| member.leaves_at) {
            Some(Some(at)) if at <= self.now => return self.leave(index),
            Some(None) => self.answer(index),
            _ => {}
        }
        if self.sidecars[index].task.is_some() && !self.sidecars[index].shutting_down && self.strikes(Fault::ShutDown) {
            self.sidecars[index].shutting_down = true;
            return self.turn(index, Some(Command::ShutDown));
        }
        self.turn(index, None);
    }

    fn leave(&mut self, index: usize) {
        let member = self.sidecars[index].member.take().unwrap();
        if let Some(since) = member.expelled {
            self.excuse(index, Cause::LostPartition, since);
        } else if member.troubled {
            self.excuse(index, Cause::FailedCommit, self.now);
        }
        self.put_out(index);
        self.turn(index, Some(Command::Left));
    }

    /// Lets the group and the brokers answer some of what the task has asked for.
    fn answer(&mut self, index: usize) {
        let member = self.sidecars[index].member.as_mut().unwrap();
        let mailbox = member.mailbox.clone();
        if let Some(since) = member.expelled.take_if(|_| self.rng.u8(..8) == 0) {
            self.tell(index, group::Event::LostAll);
            self.excuse(index, Cause::LostPartition, since);
        }
        mailbox.mail().joining_until.take_if(|until| *until <= self.now);
        mailbox.mail().old_certificates |= self.strikes(Fault::NewCertificates);
        self.answer_commit(index);
        self.answer_survey(index, &mailbox);
        self.write(index, &mailbox);
        let mut mail = mailbox.mail();
        let open = mail.fetching.iter_mut().filter(|(_, fetching)| fetching.wanted && fetching.ready.is_none());
        if let Some(((fetcher, _), fetching)) =
            self.rng.choice(open.collect::<Vec<_>>()).filter(|_| self.rng.u8(..4) > 0)
        {
            self.reads_again += *fetcher as u64;
            let read = self.partitions[fetching.name.partition as usize].read(fetching.offset, self.rng.i64(1..20));
            (fetching.offset, fetching.ready) = (read.position.offset, Some(read));
        }
    }

    fn answer_commit(&mut self, index: usize) {
        let member = self.sidecars[index].member.as_mut().unwrap();
        let Some(commit) = member.commit.take_if(|commit| commit.due <= self.now) else { return };
        let is_current = commit.generation == member.generation;
        if member.expelled.is_some() && self.rng.bool() {
            self.tell(index, group::Event::Expelled);
        }
        if let Some(transaction) = commit.transaction {
            let end = self.transact(&commit.offsets, transaction, is_current);
            return self.tell(index, group::Event::Transacted(end));
        }
        let result = self.admit(&commit.offsets, is_current).and_then(|()| {
            self.store(&commit.offsets);
            if self.strikes(Fault::CommitReplyLost) { Err(CommitFailure::Transient) } else { Ok(()) }
        });
        self.tell(index, group::Event::Committed(result.map_err(|failure| (failure, "refused".into()))));
    }

    fn answer_survey(&mut self, index: usize, mailbox: &Mailbox) {
        if self.strikes(Fault::SlowSurvey) {
            return;
        }
        let Some(request) = mailbox.mail().survey.take() else { return };
        let survey = if self.strikes(Fault::SurveyFails) {
            Err(ErrorCode::OperationTimedOut.into())
        } else {
            survey::run(&self.partitions, request).now_or_never().expect("the simulated broker never waits")
        };
        self.sidecars[index].member.as_mut().unwrap().survey_failed = survey.is_err();
        for (question, found) in survey.iter().flat_map(|survey| &survey.answers) {
            let start = &found.as_ref().ok().unwrap().start;
            if start.origin == Origin::Unstored {
                self.note_move(question.name.partition as usize, start.position.offset, false);
            }
        }
        mailbox.mail().answers.push_back(Answer::Survey(survey));
    }

    fn write(&mut self, sidecar: usize, mailbox: &Mailbox) {
        let mut mail = mailbox.mail();
        let Some(index) = self.rng.choice(0..mail.jobs.len()) else { return };
        let job = mail.jobs.swap_remove(index);
        let results = match &job {
            Job::Letter(letter) => vec![self.write_dead_letter(sidecar, letter)],
            Job::Parcel(parcel) => self.write_parcel(parcel),
        };
        mail.written.push_back((job, results));
    }

    fn write_dead_letter(&mut self, sidecar: usize, letter: &DeadLetter) -> Result<(), Unwritten> {
        if &*letter.reason != BY_OPERATOR {
            assert!(letter.attempts > 0);
            self.check_dead_letter(sidecar, letter);
        }
        let (partition, offset) = (letter.source.partition, letter.record().offset);
        let written = !self.strikes(Fault::DeadLetterRefused);
        if written {
            self.note_written(partition as usize, offset);
            self.record(Event::DeadLettered { partition: partition as u32, offset });
        }
        let is_confirmed = written && !self.strikes(Fault::DeadLetterReplyLost);
        is_confirmed.then_some(()).ok_or(Unwritten { kind: UnwrittenKind::Unconfirmed, cause: "refused".into() })
    }
}
