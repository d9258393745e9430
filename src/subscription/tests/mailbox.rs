//! Handles that only pass messages. A test reads what the task has asked for, and answers when it likes.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
    time::Instant,
};

use futures_util::future::BoxFuture;

use crate::{
    fetch::Read,
    group::{Event, Member},
    kafka::Topics,
    model::{AssignmentId, Committed, PartitionCounts, Position, Selection, TopicId, TopicPartition, Transaction},
    subscription::{
        feed::Fetch,
        member::{Answer, Lookups, survey::SurveyRequest},
        task::Handles,
        writes::{Job, Writer, Written},
    },
};

pub struct Fetching {
    pub name: TopicPartition,
    pub offset: i64,
    /// The feed found nothing when it last looked.
    pub wanted: bool,
    pub ready: Option<Read>,
}

#[derive(Default)]
pub struct Mail {
    pub subscribed: bool,
    pub winding_down: bool,
    pub events: VecDeque<Event>,
    /// The task has heard that these are revoked, and has not let them go.
    pub revoking: BTreeSet<TopicPartition>,
    pub released: Vec<TopicPartition>,
    pub commit: Option<Vec<(TopicPartition, Committed)>>,
    /// The rest of `commit`, if that is a transaction.
    pub transaction: Option<Transaction>,
    pub committing: bool,
    /// It waits in a join until then.
    pub joining_until: Option<Instant>,
    pub survey: Option<SurveyRequest>,
    pub answers: VecDeque<Answer>,
    pub old_certificates: bool,
    /// By the fetcher's number too.
    pub fetching: BTreeMap<(usize, AssignmentId), Fetching>,
    pub jobs: Vec<Job>,
    pub written: VecDeque<Written>,
}

#[derive(Clone, Default)]
pub struct Mailbox(Arc<Mutex<Mail>>);

impl Mailbox {
    pub fn mail(&self) -> MutexGuard<'_, Mail> {
        self.0.lock().unwrap()
    }

    pub fn handles(&self) -> Handles {
        let this = || Box::new(self.clone());
        let fetchers = [0, 1].map(|number| Box::new(Fetcher(self.clone(), number)) as _);
        Handles { member: this(), lookups: this(), fetchers, writer: this() }
    }
}

impl Member for Mailbox {
    fn subscribe(&mut self, _: &Selection, _: &Topics, _: Option<&PartitionCounts>) {
        self.mail().subscribed = true;
    }

    fn poll(&mut self, _: Instant) -> Option<Event> {
        let mut mail = self.mail();
        let event = mail.events.pop_front()?;
        match &event {
            Event::Revoked { partitions, .. } => mail.revoking.extend(partitions.clone()),
            Event::LostAll => mail.revoking.clear(),
            Event::Committed(_) | Event::Transacted(_) => mail.committing = false,
            _ => {}
        }
        Some(event)
    }

    fn release(&mut self, draining: &BTreeSet<TopicPartition>) {
        let mail = &mut *self.mail();
        mail.released.extend(mail.revoking.extract_if(.., |name| !draining.contains(name)));
    }

    fn commit(&mut self, offsets: &[(TopicPartition, Committed)]) {
        let mut mail = self.mail();
        assert!(!std::mem::replace(&mut mail.committing, true), "two commits are in flight");
        assert!(mail.joining_until.is_none(), "a commit was sent behind a join");
        mail.commit = Some(offsets.to_vec());
    }

    fn transact(&mut self, offsets: Vec<(TopicPartition, Committed)>, transaction: Transaction) {
        self.commit(&offsets);
        self.mail().transaction = Some(transaction);
    }

    fn is_committing(&self) -> bool {
        self.mail().committing
    }

    fn is_joining(&self, _: Instant) -> bool {
        self.mail().joining_until.is_some()
    }

    fn wind_down(&mut self) {
        self.mail().winding_down = true;
    }

    fn leave(self: Box<Self>) -> BoxFuture<'static, ()> {
        unreachable!("only the runner calls this")
    }
}

impl Lookups for Mailbox {
    fn survey(&mut self, request: SurveyRequest) {
        assert!(self.mail().survey.replace(request).is_none(), "two surveys are under way");
    }

    fn probe(&mut self, _: TopicPartition) {
        unreachable!("this member is never cut off without knowing")
    }

    fn retention(&mut self, _: Vec<TopicPartition>) {
        self.mail().answers.push_back(Answer::Retention(BTreeMap::new()));
    }

    fn poll(&mut self) -> Option<Answer> {
        self.mail().answers.pop_front()
    }

    fn has_old_certificates(&self) -> bool {
        self.mail().old_certificates
    }
}

struct Fetcher(Mailbox, usize);

impl Fetch for Fetcher {
    fn add(&mut self, id: AssignmentId, name: TopicPartition, _: TopicId, position: Position, _: Instant) {
        let mut mail = self.0.mail();
        assert!(mail.fetching.iter().all(|(other, it)| other.1 == id || it.name != name), "{name} is fetched twice");
        mail.fetching.insert((self.1, id), Fetching { name, offset: position.offset, wanted: false, ready: None });
    }

    fn remove(&mut self, id: AssignmentId) {
        self.0.mail().fetching.remove(&(self.1, id));
    }

    fn take_arrivals(&mut self, _: Instant) -> Vec<AssignmentId> {
        let mail = self.0.mail();
        mail.fetching.iter().filter(|(key, it)| key.0 == self.1 && it.ready.is_some()).map(|(key, _)| key.1).collect()
    }

    fn read(&mut self, id: AssignmentId, _: usize, _: Instant) -> Option<Read> {
        let mut mail = self.0.mail();
        let fetching = mail.fetching.get_mut(&(self.1, id))?;
        fetching.wanted = true;
        fetching.ready.take()
    }

    fn set_aside(&mut self, id: AssignmentId, _: Instant) {
        if let Some(fetching) = self.0.mail().fetching.get_mut(&(self.1, id)) {
            fetching.wanted = false;
        }
    }

    fn bytes_per_offset(&self, _: AssignmentId) -> usize {
        500
    }

    fn sync(&mut self, _: Instant) {}

    fn has_records(&self, _: AssignmentId) -> bool {
        false
    }

    fn throttling(&self, _: Instant) -> Option<i32> {
        None
    }
}

impl Writer for Mailbox {
    fn send(&mut self, job: Job) {
        self.mail().jobs.push(job);
    }

    fn poll(&mut self) -> Option<Written> {
        self.mail().written.pop_front()
    }
}
