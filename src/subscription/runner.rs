//! Runs a subscription's task on the real clock and the real cluster. It decides nothing, since the simulation runs the
//! same task without it.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::{Notify, mpsc},
    time::{sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, info_span, warn};

use super::{
    Shared,
    member::{KafkaBroker, KafkaLookups},
    task::{Command, Handles, Task, Transition},
    writes::KafkaWriter,
};
use crate::{
    fetch::Fetcher,
    group::Member,
    jobs::blocking,
    kafka::{self, Client, Cluster, Handle},
    model::{WallClock, printable},
};

/// Commands that may wait for the task. Beyond them a stream is no longer read, which pushes back on its client.
pub const COMMAND_QUEUE: usize = 1024;

pub async fn run(task: &mut Task, commands: &mut mpsc::Receiver<Command>, shutdown: CancellationToken) {
    let span = info_span!("subscription", group = printable(task.group()));
    serve(task, commands, shutdown).instrument(span).await;
}

async fn serve(task: &mut Task, commands: &mut mpsc::Receiver<Command>, shutdown: CancellationToken) {
    let (shared, group, wake) = (task.shared().clone(), task.group().clone(), task.wake().clone());
    let cluster = shared.settings.cluster.for_member(&task.topics().to_string());
    let open = || {
        let (shared, cluster, group, wake) = (shared.clone(), cluster.clone(), group.clone(), wake.clone());
        async move {
            Handle::await_room().await;
            Command::Opened(blocking(move || open(&shared, &cluster, group, wake)).await)
        }
        .boxed()
    };
    // Each of these two gives one command, and then never ends.
    let mut transition: BoxFuture<'_, Command> = open();
    let mut shutdown: BoxFuture<'_, ()> = shutdown.cancelled().boxed();
    let mut timer = Box::pin(sleep_until(task.next_deadline().into()));
    let mut batch = Vec::new();
    loop {
        // The rare events come first, or a busy stream of commands could keep them waiting.
        tokio::select! {
            biased;
            () = &mut shutdown => {
                shutdown = pending().boxed();
                batch.push(Command::ShutDown);
            }
            command = &mut transition => {
                transition = pending().boxed();
                batch.push(command);
            }
            1.. = commands.recv_many(&mut batch, COMMAND_QUEUE) => {}
            () = wake.notified() => {}
            () = &mut timer => task.set_clock(WallClock::read()),
        }
        let now = Instant::now();
        match task.turn(batch.drain(..), now) {
            None => {}
            Some(Transition::Open) => transition = open(),
            Some(Transition::Leave { member, patience }) => transition = leave(member, patience).boxed(),
            Some(Transition::End) => return,
        }
        // An early timer costs an idle turn; resetting it for every batch would cost more.
        let deadline = task.next_deadline().into();
        if deadline < timer.deadline() || timer.deadline() <= now.into() {
            timer.as_mut().reset(deadline);
        }
        // The responses just made are written while the next records are read.
        tokio::task::yield_now().await;
    }
}

/// Blocks, while librdkafka starts its threads and reads certificates.
fn open(shared: &Shared, cluster: &Cluster, group: Arc<str>, wake: Arc<Notify>) -> Result<Handles, kafka::Error> {
    let (certificates, client) = (cluster.login.generation(), Client::new(cluster));
    let (member, store) = shared.settings.coordination.join(cluster, &group, wake.clone())?;
    let fetchers = [(); 2].map(|()| Box::new(Fetcher::new(client.clone(), shared.budget.clone(), wake.clone())) as _);
    let broker = KafkaBroker { client, group: group.clone(), store };
    let lookups = KafkaLookups::new(broker, cluster.login.clone(), certificates, wake.clone());
    let writer = KafkaWriter::new(cluster.clone(), group, wake);
    Ok(Handles { member, lookups: Box::new(lookups), fetchers, writer: Box::new(writer) })
}

async fn leave(member: Box<dyn Member>, patience: Duration) -> Command {
    match timeout(patience, member.leave()).await {
        Ok(()) => info!("left the group"),
        Err(_) => warn!("the coordinator did not confirm that we left the group"),
    }
    Command::Left
}
