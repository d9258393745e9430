//! Past a limit that the contract states, a call is refused at once; below it again, calls are taken.

use crate::support::*;

#[test]
fn streams_and_waiting_pulls_are_limited_to_1000() {
    let topic = Topic::new(1);
    let sidecar = Sidecar::start();
    let clients: Vec<_> = (0..10).map(|_| sidecar.client()).collect();
    let mut streams: Vec<_> = (0..1000).map(|index| clients[index % 10].attach(topic.subscribe()).unwrap()).collect();

    let client = sidecar.client();
    assert_refused(client.attach(topic.subscribe()), Code::ResourceExhausted, "streams");
    assert_refused(client.pull(topic.pull()), Code::ResourceExhausted, "streams");

    streams.pop().unwrap().finish().unwrap();
    eventually("room for a stream", || client.attach(topic.subscribe()).ok());
}

#[test]
fn subscriptions_are_limited_to_100() {
    // No broker listens here, which spares the shared one 100 groups.
    let nobody = Port::reserve();
    let sidecar = Sidecar::on(&nobody.address(), &[]);
    let client = sidecar.client();
    let attach = |group: u32| client.attach(subscribe(&format!("group-{group}"), &["orders"]));
    let _streams: Vec<_> = (0..100).map(|group| attach(group).unwrap()).collect();

    assert_refused(attach(100), Code::ResourceExhausted, "subscriptions");
    attach(99).expect("a subscription that exists takes more streams");
}

#[test]
fn tails_are_limited_to_32() {
    let topic = Topic::new(1);
    let sidecar = Sidecar::start();
    let (crowd, client) = (sidecar.client(), sidecar.client());
    let follow = TailRequest { follow: true, ..topic.tail() };
    let tails: Vec<_> = (0..32).map(|_| crowd.start_tail(follow.clone()).unwrap()).collect();

    assert_refused(client.tail(topic.tail()), Code::ResourceExhausted, "32");

    drop((tails, crowd));
    eventually("room for a tail", || client.tail(topic.tail()).ok());
}

#[test]
fn request_is_limited_to_4_mib() {
    let topic = Topic::filled(1, 1);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe());
    let batch = stream.batch();
    let with_reason = |bytes| Settlement { reason: "x".repeat(bytes), ..retry(&batch) };

    assert_refused(sidecar.client().settle([with_reason(4 << 20)]), Code::ResourceExhausted, "");
    assert_eq!(sidecar.client().settle([with_reason(3 << 20)]).unwrap(), []);
    stream.settle([with_reason(4 << 20)]);
    assert_refused(stream.await_end(), Code::ResourceExhausted, "");
}

#[test]
fn stream_that_does_not_read_its_events_is_ended() {
    let topic = Topic::new(1);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe());
    let unknown = Batch { id: "x".repeat(60), ..Batch::default() };

    // Each one comes back as a `stale` event. Those that fit in the transport's buffers count as read.
    for _ in 0..40 {
        stream.settle(vec![ack(&unknown); 10_000]);
    }

    // Reading any sooner could keep the stream below the limit.
    sidecar.process.await_stderr("events unread");
    assert_refused(stream.await_end(), Code::ResourceExhausted, "events");
}
