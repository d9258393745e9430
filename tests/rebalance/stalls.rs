//! A client or a whole sidecar stands still.

use super::{Protocol, assert_says, rebalances};
use crate::support::*;

under_both_protocols!(
    member_that_was_frozen_and_replaced_delivers_and_commits_nothing,
    member_that_was_frozen_and_not_replaced_goes_on,
    client_that_acks_nothing_for_longer_than_the_poll_interval_causes_no_rebalance,
);

fn member_that_was_frozen_and_replaced_delivers_and_commits_nothing(protocol: Protocol) {
    let topic = Topic::filled(1, 100);
    let (mut first, second) = (protocol.short_lived_sidecar(&topic, &[]), protocol.sidecar(&[]));
    let mut old = first.attach(topic.subscribe().batches_of(10).batches_per_partition(2));
    let held = old.hold(20);

    first.freeze();
    let mut new = second.attach(topic.subscribe().batches_of(50));
    let taken_over = new.batch();
    assert_eq!(offsets([&taken_over])[0], 0);
    second.client().settle_and_commit([ack(&taken_over).only([0])]).unwrap();
    // It waits in the socket, and makes room for a batch that is already fetched.
    old.ack(&held[0]);
    first.thaw();

    old.await_withdrawn(&held[1]);
    assert_eq!(old.await_revoked(), [0]);
    old.ack(&held[1]);
    old.await_stale(&held[1].id);
    throughout(QUIET, || assert_eq!(topic.committed(), [1]));
    old.await_notice("NO_PARTITIONS");
    old.assert_no_batch();
    // The first ack may have arrived before the news of the loss. Either way the client must learn that it was in vain.
    let was_stale = old.events.iter().any(|event| matches!(event, Event::Stale(stale) if stale.batch == held[0].id));
    assert_eq!(old.finish().map_err(|status| status.code()), if was_stale { Ok(()) } else { Err(Code::Aborted) });
    assert_eq!(topic.committed(), [1]);

    new.ack(&taken_over);
    new.consume_to(&topic, 100);
    assert!(!new.has_given_up_any(), "{new:?}");
}

fn member_that_was_frozen_and_not_replaced_goes_on(protocol: Protocol) {
    let topic = Topic::filled(1, 20);
    let mut sidecar = protocol.sidecar(&[]);
    let mut stream = sidecar.attach(topic.subscribe().batches_of(10));
    let held = stream.batch();

    sidecar.freeze();
    stream.ack(&held);
    throughout(Duration::from_secs(2), || assert_eq!(topic.committed(), [0]));
    sidecar.thaw();

    assert_eq!(offsets(&stream.consume(10)), range(10..20));
    topic.await_committed(&[20]);
    assert!(!stream.has_given_up_any(), "{stream:?}");
}

fn client_that_acks_nothing_for_longer_than_the_poll_interval_causes_no_rebalance(protocol: Protocol) {
    let topic = Topic::filled(1, 20);
    let sidecar = protocol.short_lived_sidecar(&topic, &["-X", "max.poll.interval.ms=5000"]);
    let mut stream = sidecar.attach(topic.subscribe().batches_of(10).drain_ms(1000));
    let held = stream.batch();
    let before = rebalances(&sidecar);

    // Nor does it read its stream.
    throughout(Duration::from_secs(7), || assert_eq!(topic.committed(), [0]));

    sidecar.client().settle_and_commit([ack(&held)]).unwrap();
    assert_eq!(offsets(&stream.consume(10)), range(10..20));
    assert!(!stream.has_given_up_any(), "{stream:?}");
    assert_eq!(rebalances(&sidecar), before);
}

#[test]
fn join_that_a_frozen_member_holds_up_is_announced() {
    let topic = Topic::new(2);
    let [mut first, second] = [(); 2].map(|()| Protocol::Classic.sidecar(&["-X", "session.timeout.ms=200000"]));
    let mut frozen = first.attach(topic.subscribe());
    frozen.await_assigned();
    first.freeze();

    let mut joining = second.attach(topic.subscribe());

    assert_says(&joining.await_notice("JOINING"), &topic.group);
    second.attach(topic.subscribe()).await_notice("JOINING");
    first.thaw();
    assert_eq!(joining.await_assigned().len(), 1);
}
