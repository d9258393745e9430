//! A subscription while it joins, drains and leaves, as clients and operators meet it.

use std::{
    net::TcpListener,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use futures_util::future::join_all;

use crate::support::{mock::Mock, *};

/// Runs `events` while operators keep the sidecar so busy with `Status` that each turn of its task has one to answer.
fn under_watch(sidecar: &Sidecar, events: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        for client in (0..2).map(|_| sidecar.client()) {
            let stopped = &stopped;
            scope.spawn(move || {
                // A topic that it does not read spares the brokers the question about the ends.
                let request = StatusRequest { topic: "another".into(), ..Default::default() };
                let ask = || async {
                    while !stopped.load(Relaxed) {
                        client.admin().status(request.clone()).await.unwrap();
                    }
                };
                client.wait_up_to(Duration::from_secs(3600), join_all((0..100).map(|_| ask())));
            });
        }
        let _stop = Stop(&stopped);
        events();
    });
}

#[test]
fn status_answers_while_an_idle_group_rebalances() {
    let topic = Topic::new(4);
    let flags = ["-X", "heartbeat.interval.ms=200", "--linger", "0s"];
    let (watched, other) = (Sidecar::with(&flags), Sidecar::with(&flags));
    let mut stream = watched.attach(topic.subscribe());
    stream.await_owning(4);
    topic.await_committed(&[0; 4]);

    under_watch(&watched, || {
        for _ in 0..4 {
            let mut joining = other.attach(topic.subscribe());
            stream.await_owning(2);
            joining.finish().unwrap();
            stream.await_owning(4);
        }
    });
}

#[test]
fn status_answers_while_clients_change_the_ordering() {
    let topic = Topic::new(2);
    let sidecar = Sidecar::start();
    under_watch(&sidecar, || {
        for subscribe in [topic.subscribe(), topic.subscribe().by_key(), topic.subscribe().unordered()] {
            let mut stream = sidecar.attach(subscribe);
            stream.await_owning(2);
            topic.await_committed(&[0, 0]);
            stream.finish().unwrap();
        }
    });
}

#[test]
fn attempts_outlast_clients_that_come_and_go_while_the_member_leaves() {
    let mock = Mock::filled(1);
    let flags = ["-X", "session.timeout.ms=6000", "-X", "heartbeat.interval.ms=500"];
    let (topic, sidecar) = (&mock.topic, Sidecar::on(&mock.cluster.bootstrap_servers(), &flags));
    let mut stream = sidecar.attach(topic.subscribe().backoff_ms(3000, 3000));
    let batch = stream.batch();
    stream.settle([retry(&batch)]);
    stream.finish().unwrap();
    mock.cluster.broker_round_trip_time(1, Duration::from_secs(1)).unwrap();

    sidecar.attach(topic.subscribe().by_key().holding(0)).finish().unwrap();
    let mut last = sidecar.attach(topic.subscribe().unordered());

    mock.cluster.broker_round_trip_time(1, Duration::ZERO).unwrap();
    assert_eq!(last.batch().records[0].failed_attempts, 1);
}

#[test]
fn stream_that_attaches_during_a_drain_is_told_of_it() {
    let topic = Topic::filled(2, 2);
    let (first, second) = (Sidecar::start(), Sidecar::start());
    let mut holding = first.attach(topic.subscribe().endless_drain());
    holding.hold(2);
    let _joining = second.attach(topic.subscribe());
    let moving = holding.await_revoking();

    assert_eq!(first.attach(topic.subscribe()).await_revoking(), moving);
}

#[test]
fn memory_of_ended_subscriptions_goes_back_to_the_system() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let sidecar = Sidecar::on(&silent.local_addr().unwrap().to_string(), &["--linger", "0s"]);
    let (client, before) = (sidecar.client(), sidecar.process.resident_bytes());
    let attach = |group: u32| client.attach(subscribe(&format!("group-{group}"), &["orders"])).unwrap();
    let mut streams: Vec<_> = (0..100).map(attach).collect();
    for stream in &mut streams {
        stream.await_notice("BROKERS_UNREACHABLE");
    }
    let growth = sidecar.process.resident_bytes() - before;

    for stream in &mut streams {
        stream.finish().unwrap();
    }

    eventually("the memory to go back", || (sidecar.process.resident_bytes() < before + growth / 3).then_some(()));
}
