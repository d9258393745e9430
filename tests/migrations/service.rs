//! A group whose topic is written to all the time, and every member that it has had.

use std::{
    cell::RefCell,
    collections::HashSet,
    rc::Rc,
    sync::mpsc::{self, Sender, TryRecvError},
    thread::{self, JoinHandle},
};

use super::{
    library::{Library, Peer},
    pod::Pod,
};
use crate::support::*;

const PARTITIONS: i32 = 4;

/// Each partition gets `BURST` records in each `PACE`: up to 400 a second in all.
const BURST: usize = 5;
const PACE: Duration = Duration::from_millis(50);

/// A partition and an offset.
pub type Position = (i32, i64);

pub trait Member {
    /// The records that its handler has finished, in that order.
    fn processed(&self) -> Vec<Position>;

    /// As in a deploy. Returns once it has exited.
    fn stop(&self);

    /// A member that ignored the group's offsets would lose nothing, but start from the beginning.
    #[track_caller]
    fn assert_began_at_or_after(&self, committed: &[i64]) {
        let early = self.processed().into_iter().find(|&(partition, offset)| offset < committed[partition as usize]);
        assert_eq!(early, None, "a record below the commits {committed:?} came again");
    }
}

impl<M: Member> Member for Rc<M> {
    fn processed(&self) -> Vec<Position> {
        M::processed(self)
    }

    fn stop(&self) {
        M::stop(self);
    }
}

pub struct Service {
    load: Background,
    members: RefCell<Vec<Rc<dyn Member>>>,
    topic: Topic,
}

impl Service {
    pub fn under_load() -> Self {
        let topic = Topic::new(PARTITIONS);
        let writer = topic.writer(&[]);
        let load = Background::repeat(move || {
            writer.write((0..PARTITIONS).flat_map(|partition| vec![Entry::of("order").partition(partition); BURST]));
            thread::sleep(PACE);
        });
        Self { load, members: RefCell::default(), topic }
    }

    pub fn start(&self, library: Library) -> Rc<Peer> {
        self.enrol(library.start(&self.topic))
    }

    pub fn start_sidecar(&self, flags: &[&str]) -> Rc<Pod> {
        self.enrol(Pod::start(&self.topic, flags))
    }

    fn enrol<M: Member + 'static>(&self, member: M) -> Rc<M> {
        let member = Rc::new(member);
        self.members.borrow_mut().push(member.clone());
        member
    }

    /// Waits until each of `members` processes new records of an equal share of the partitions, and of no others.
    #[track_caller]
    pub fn await_shared_by(&self, members: &[&dyn Member]) {
        let mut written = end_offsets(&self.topic);
        eventually("the members to share the partitions", || {
            let busy_with = |member: &&dyn Member| -> HashSet<i32> {
                let is_new = |&(partition, offset): &Position| offset >= written[partition as usize];
                member.processed().into_iter().filter(is_new).map(|(partition, _)| partition).collect()
            };
            let shares: Vec<_> = members.iter().map(busy_with).collect();
            if shares.iter().flatten().collect::<HashSet<_>>().len() < PARTITIONS as usize {
                return None;
            }
            // All partitions have moved on. If that was not yet by the final assignment, look again from here.
            written = end_offsets(&self.topic);
            shares.iter().all(|share| share.len() == PARTITIONS as usize / members.len()).then_some(())
        });
    }

    /// The group's offsets, once each is past its partition's first record.
    #[track_caller]
    pub fn await_commits(&self) -> Vec<i64> {
        eventually("a commit of each partition", || {
            Some(self.topic.committed()).filter(|offsets| offsets.iter().all(|&offset| offset > 0))
        })
    }

    /// Waits until partition 0 is committed at `offset`, with later records marked as done.
    #[track_caller]
    pub fn await_checkpoint_above(&self, offset: i64) {
        eventually("a checkpoint", || {
            let (committed, metadata) = self.topic.commit();
            (committed == offset && metadata.starts_with("or2:") && self.topic.done().last() > Some(&offset))
                .then_some(())
        });
    }

    /// Ends the load. The group must commit all that was written, and some member must have processed each record.
    #[track_caller]
    pub fn assert_nothing_is_lost(self) {
        drop(self.load);
        let ends = end_offsets(&self.topic);
        self.topic.await_committed(&ends);
        let written = || (0..PARTITIONS).flat_map(|p| (0..ends[p as usize]).map(move |offset| (p, offset)));
        // librdkafka's own commit can be ahead of the handler for a moment.
        eventually_eq("the first record that nobody processed", None, || {
            let processed: HashSet<_> = self.members.borrow().iter().flat_map(|member| member.processed()).collect();
            written().find(|position| !processed.contains(position))
        });
    }
}

fn end_offsets(topic: &Topic) -> Vec<i64> {
    broker().end_offsets(&topic.name, PARTITIONS)
}

/// A thread that runs one step again and again, until this is dropped.
pub struct Background(Option<(Sender<()>, JoinHandle<()>)>);

impl Background {
    pub fn repeat(mut step: impl FnMut() + Send + 'static) -> Self {
        let (stop, stopped) = mpsc::channel();
        let running = thread::spawn(move || {
            while stopped.try_recv() == Err(TryRecvError::Empty) {
                step();
            }
        });
        Self(Some((stop, running)))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let (stop, running) = self.0.take().unwrap();
        drop(stop);
        assert!(running.join().is_ok() || thread::panicking(), "a background thread failed");
    }
}
