//! The members that are running, and the work that they and their predecessors have done.

use std::{
    collections::{HashMap, VecDeque},
    thread,
    time::{Duration, Instant},
};

use super::{
    SHAPE,
    history::Work,
    member::{Entrant, Member},
};
use crate::{Result, payload::now_ns, stage::Stage};

/// A partition is up to date if it has finished a record that was sent this recently.
const FRESH_NS: u64 = 500_000_000;
/// How long a group must look settled to count as that.
const DWELL: Duration = Duration::from_millis(500);
/// Longer than the session timeout, so that a member that fails to leave shows as a gap.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Group<'a> {
    pub name: String,
    stage: &'a Stage,
    entrant: Entrant,
    topic: &'a str,
    /// The oldest first.
    members: VecDeque<Member>,
    started: usize,
    work: Vec<Work>,
    /// For each partition, the finished record that was sent last.
    latest: HashMap<u64, Work>,
}

impl<'a> Group<'a> {
    pub fn new(stage: &'a Stage, entrant: Entrant, topic: &'a str) -> Self {
        let name = stage.fresh_name("group");
        Self {
            name,
            stage,
            entrant,
            topic,
            members: VecDeque::new(),
            started: 0,
            work: Vec::new(),
            latest: HashMap::new(),
        }
    }

    pub fn start_member(&mut self) -> Result {
        self.members.push_back(Member::start(self.stage, &self.entrant, self.started, &self.name, self.topic)?);
        self.started += 1;
        Ok(())
    }

    pub fn stop_oldest(&mut self) -> Result {
        self.work.extend(self.members.pop_front().expect("a member is running").stop()?);
        Ok(())
    }

    /// Returns the work of the whole run.
    pub fn stop_all(mut self) -> Result<Vec<Work>> {
        while !self.members.is_empty() {
            self.stop_oldest()?;
        }
        Ok(self.work)
    }

    /// Waits until every partition is up to date, and every member reads an equal share of them.
    pub fn settle(&mut self) -> Result {
        let began = Instant::now();
        let mut unsettled_at = began;
        while unsettled_at.elapsed() < DWELL {
            thread::sleep(Duration::from_millis(50));
            self.collect_work()?;
            let readers = self.readers();
            let share = |member: &Member| readers.iter().filter(|reader| **reader == Some(member.id)).count();
            if self.members.iter().any(|member| share(member) != readers.len() / self.members.len()) {
                unsettled_at = Instant::now();
                if began.elapsed() > PATIENCE {
                    let lag = self.work.last().map(|work| Duration::from_nanos(now_ns() - work.sent_ns));
                    let state = format!("readers that are up to date: {readers:?}; age of the last record: {lag:?}");
                    return Err(format!("the group did not settle within {PATIENCE:?}; {state}").into());
                }
            }
        }
        Ok(())
    }

    fn collect_work(&mut self) -> Result {
        for member in &self.members {
            for work in member.new_work()? {
                let latest = self.latest.entry(work.partition).or_insert(work);
                if work.offset > latest.offset {
                    *latest = work;
                }
                self.work.push(work);
            }
        }
        Ok(())
    }

    /// For each partition, the member that keeps it up to date.
    fn readers(&self) -> Vec<Option<usize>> {
        let since_ns = now_ns() - FRESH_NS;
        let mut readers = vec![None; SHAPE.partitions as usize];
        for work in self.latest.values().filter(|work| work.sent_ns > since_ns) {
            readers[work.partition as usize] = Some(work.member);
        }
        readers
    }
}
