//! Named subscriptions that are pushed to an HTTP endpoint.

mod apps;
mod batches;
mod concurrency;
mod dapr;
mod events;
mod outcomes;
mod setup;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::support::{endpoint::*, *};

fn push(topic: &Topic, app: &App, more: &str) -> Sidecar {
    PushFile::new(topic, &app.url(), more).serve(&[])
}

/// A topic of one partition, in which every record has a key of its own.
fn many_keys(count: usize) -> Topic {
    Topic::keyed((0..count).map(|number| format!("key-{number}")))
}

/// The settings that give a record up soonest.
fn strict(dead: &Topic) -> String {
    format!("max-attempts = 1\ndead-letter-topic = {:?}\n", dead.name)
}

fn ok(_: &Seen) -> Reply {
    Reply::status(204)
}

#[derive(Clone, Default)]
struct Switch(Arc<AtomicBool>);

impl Switch {
    fn set(&self) {
        self.0.store(true, Relaxed);
    }

    fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }

    fn wait(&self) {
        eventually("the switch", || self.is_set().then_some(()));
    }
}

/// Writes a healthy record now and then, until `is_over`.
fn trickle(topic: &Topic, mut is_over: impl FnMut() -> bool) {
    let writer = topic.writer(&[]);
    eventually("the end of the trickle", || {
        writer.write((0..20).map(|_| Entry::of("{}")));
        std::thread::sleep(Duration::from_millis(100));
        is_over().then_some(())
    });
}
