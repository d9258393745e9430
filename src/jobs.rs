//! Work that runs beside a task which must never wait. The task is woken when a result is there, and polls for it.

use std::{
    sync::{Arc, LazyLock},
    thread::available_parallelism,
};

use tokio::{
    runtime::{Builder, Handle, Runtime},
    sync::{Notify, mpsc},
    task::spawn_blocking,
};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Dropping it cancels the work that can be cancelled. The owner must bound how much it starts.
pub struct Jobs<T> {
    sender: mpsc::UnboundedSender<T>,
    results: mpsc::UnboundedReceiver<T>,
    wake: Arc<Notify>,
    cancel: DropGuard,
}

impl<T: Send + 'static> Jobs<T> {
    pub fn new(wake: Arc<Notify>) -> Self {
        let (sender, results) = mpsc::unbounded_channel();
        Self { sender, results, wake, cancel: CancellationToken::new().drop_guard() }
    }

    pub fn spawn(&self, work: impl Future<Output = T> + Send + 'static) {
        self.spawn_on(&Handle::current(), work);
    }

    /// For work that keeps a core busy for a millisecond or so, and comes often. A few threads do it in turn, and go from
    /// one job to the next without being woken, which would cost as much as a small job.
    pub fn spawn_busy(&self, work: impl Future<Output = T> + Send + 'static) {
        static WORKERS: LazyLock<Runtime> = LazyLock::new(|| {
            // One core is left to the main thread, which cannot use what more than a few would make.
            let threads = available_parallelism().map_or(1, |cores| cores.get() - 1).clamp(1, 4);
            Builder::new_multi_thread()
                .worker_threads(threads)
                .thread_name("unpack")
                .build()
                .expect("the threads start")
        });
        self.spawn_on(WORKERS.handle(), work);
    }

    fn spawn_on(&self, runtime: &Handle, work: impl Future<Output = T> + Send + 'static) {
        let report = self.reporter();
        runtime.spawn(self.cancel.token().clone().run_until_cancelled_owned(async move { report(work.await) }));
    }

    /// Lets work that is under way give results before its last.
    pub fn reporter(&self) -> impl Fn(T) + Send + Sync + use<T> {
        let (sender, wake) = (self.sender.clone(), self.wake.clone());
        move |result| {
            if sender.send(result).is_ok() {
                wake.notify_one();
            }
        }
    }

    pub fn spawn_blocking(&self, work: impl FnOnce() -> T + Send + 'static) {
        self.spawn(blocking(work));
    }

    /// Call it until it returns None, since several results may share one wake-up.
    pub fn poll(&mut self) -> Option<T> {
        self.results.try_recv().ok()
    }
}

/// Runs `work` on another thread, since the main one serves every client.
/// It starts at once, and goes on if the future is dropped.
pub fn blocking<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(work: F) -> impl Future<Output = T> + use<T, F> {
    let running = spawn_blocking(work);
    async { running.await.expect("a panic ends the process") }
}
