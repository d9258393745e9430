//! A task's life and its clients, one case at a time.

use std::{
    task::{Context, Poll, Waker},
    time::Instant,
};

use super::{mailbox::Mailbox, *};
use crate::{
    delivery::{
        ClientOptions, Ordering, Scope, Window,
        tests::rig::{KEYED, clock, policy},
    },
    subscription::{clients::outbox, task::Transition},
};

fn request(spec: Spec, pulls: bool) -> AttachRequest {
    let options = ClientOptions { window: Window::default(), ack_deadline: secs(60.0), text: false, hands_over: false };
    AttachRequest { spec, options, name: String::new(), pulls }
}

/// None leaves the retry policy out.
fn attempts(max_attempts: Option<u32>) -> Spec {
    let mut spec = spec(policy(KEYED));
    (spec.policy.retry.max_attempts, spec.given.retry) = (max_attempts.unwrap_or(0), max_attempts.is_some());
    spec
}

struct Story {
    task: Task,
    now: Instant,
    /// The names of the transitions that the task has asked for.
    asked: Vec<&'static str>,
    last_client: u64,
}

impl Story {
    fn new() -> Self {
        let shared = Arc::new(Shared::new(settings(64 << 20, secs(1.0)), Counters::new()));
        let now = Instant::now();
        let task = Task::new(shared, attempts(None), History::default(), Arc::default(), 1, clock(now));
        let mut story = Self { task, now, asked: Vec::new(), last_client: 0 };
        story.send(Command::Opened(Ok(Mailbox::default().handles())));
        story
    }

    fn turn(&mut self, command: Option<Command>) {
        self.asked.extend(self.task.turn(command, self.now).map(|transition| match transition {
            Transition::Open => "open",
            Transition::Leave { .. } => "leave",
            Transition::End => "end",
        }));
    }

    fn send(&mut self, command: Command) {
        self.turn(Some(command));
    }

    fn wait(&mut self, seconds: u32) {
        for _ in 0..seconds * 4 {
            self.now += secs(0.25);
            self.turn(None);
        }
    }

    fn attach(&mut self, spec: Spec, pulls: bool) -> ClientId {
        self.last_client += 1;
        let (client, request) = (ClientId(self.last_client), Box::new(request(spec, pulls)));
        let (reply, mut answer) = oneshot::channel();
        self.send(Command::Attach { client, request, outbox: outbox::channel(Arc::default()).0, reply });
        answer.try_recv().unwrap().unwrap();
        client
    }

    fn finish(&mut self, client: ClientId) {
        self.send(Command::Client(client, Request::Finish));
    }

    fn max_attempts(&mut self) -> u32 {
        self.task.snapshot().spec.policy.retry.max_attempts
    }
}

#[test]
fn clients_that_come_and_go_while_the_member_leaves_never_start_a_second_one() {
    let mut story = Story::new();
    story.task.set_paused(Scope { topic: None, partition: Some(3) }, true);
    for ordering in [Ordering::None, Ordering::Partition] {
        let client = story.attach(spec(policy(ordering)), false);
        story.finish(client);
        story.wait(5);
    }
    story.attach(spec(policy(KEYED)), false);
    assert_eq!(story.asked, ["leave"]);

    story.send(Command::Left);

    assert_eq!(story.asked, ["leave", "open"]);
    assert!(story.task.snapshot().paused, "the pause was forgotten");
}

#[test]
fn a_task_that_nobody_wants_ends_only_once_it_has_left() {
    let mut story = Story::new();
    story.wait(5);
    assert_eq!(story.asked, ["leave"]);
    story.send(Command::Left);
    assert_eq!(story.asked, ["leave", "end"]);
}

#[test]
fn the_retry_policy_is_that_of_the_newest_stream_that_gives_one() {
    let mut story = Story::new();
    let old = story.attach(attempts(Some(5)), false);
    story.attach(attempts(None), false);
    story.attach(attempts(None), true);
    let pull = story.attach(attempts(Some(1)), true);
    assert_eq!(story.max_attempts(), 5);

    let new = story.attach(attempts(Some(7)), false);
    assert_eq!(story.max_attempts(), 7);
    story.finish(new);
    assert_eq!(story.max_attempts(), 5, "a release that was rolled back still counts");
    story.finish(old);
    assert_eq!(story.max_attempts(), 1, "a stream that gives none takes the policy of a Pull");
    story.finish(pull);
    assert_eq!(story.max_attempts(), 0, "a release cannot remove the policy");
}

#[test]
fn the_retry_policy_goes_with_its_client_and_the_start_stays_until_a_stream_comes() {
    let mut story = Story::new();
    let mut service = attempts(Some(5));
    (service.start, service.given.start) = (StartAt::Latest, true);
    let service = story.attach(service, false);
    story.finish(service);
    assert_eq!(story.max_attempts(), 0);

    story.attach(attempts(None), true);
    assert_eq!(story.task.snapshot().spec.start, StartAt::Latest);
    story.attach(attempts(None), false);
    assert_eq!(story.task.snapshot().spec.start, StartAt::Earliest);
}

#[tokio::test]
async fn an_attach_that_is_dropped_after_the_task_has_answered_leaves_no_client() {
    let subscriptions = Subscriptions::new(settings(64 << 20, secs(60.0)), Counters::new(), std::iter::empty());
    let clients = async || subscriptions.running().await[0].1.clients.len();
    let mut attaching = Box::pin(subscriptions.attach(request(attempts(None), false)));
    assert!(matches!(attaching.as_mut().poll(&mut Context::from_waker(Waker::noop())), Poll::Pending));
    assert_eq!(clients().await, 1);

    drop(attaching);

    let gone = async {
        while clients().await > 0 {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(secs(30.0), gone).await.expect("the client stays");
}
