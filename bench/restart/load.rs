//! A producer that keeps a steady pace until it is stopped.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use crate::{
    Result,
    payload::now_ns,
    stage::Stage,
    topic::{PROMPT, Topic},
};

/// Light, so that the gaps come from the handovers and not from a lack of CPU.
pub const RECORDS_PER_SECOND: u64 = 500;

/// Writes to `topic` for as long as `action` takes. Returns the number of records, and the action's result.
pub fn during<T>(stage: &Stage, topic: &Topic, action: impl FnOnce() -> Result<T>) -> Result<(u64, T)> {
    let stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        let producer = scope.spawn(|| produce(stage, topic, &stopped));
        let stop = SetOnDrop(&stopped);
        let result = action();
        drop(stop);
        Ok((producer.join().expect("the producer does not panic")?, result?))
    })
}

/// Stamps each record with the time at which it left, so that a producer that wakes late causes no gap.
fn produce(stage: &Stage, topic: &Topic, stopped: &AtomicBool) -> Result<u64> {
    let mut writer = topic.writer(stage, PROMPT)?;
    let start_ns = now_ns();
    let mut sent = 0;
    while !stopped.load(Ordering::Relaxed) {
        let due_ns = start_ns + sent * 1_000_000_000 / RECORDS_PER_SECOND;
        thread::sleep(Duration::from_nanos(due_ns.saturating_sub(now_ns())));
        writer.send(now_ns())?;
        sent += 1;
    }
    writer.flush()?;
    Ok(sent)
}

/// Without it, a panic in the action would wait for the producer for ever.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
