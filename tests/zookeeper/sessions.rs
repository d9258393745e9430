//! A node is ours only if our session made it, and a member that may have been replaced neither delivers nor writes.

use super::{RARE_COMMITS, await_notice_naming, batch_of, group::Group, link::Link};
use crate::support::*;

#[test]
fn nothing_is_delivered_while_disconnected() {
    let (group, link) = (Group::filled(1, 5), Link::open());
    let sidecar = group.sidecar_via(&link.address(), "a", &[]);
    let mut stream = sidecar.attach(group.subscribe().batches_of(5));
    let held = stream.batch();

    link.cut();
    stream.await_notice("SUSPENDED");
    stream.ack(&held);
    group.fill(5);
    stream.assert_no_batch();

    link.mend();
    assert_eq!(offsets(&stream.consume(5)), range(5..10));
    group.await_stored(&[10]);
    assert!(!stream.has_given_up_any(), "{stream:?}");
}

#[test]
fn member_that_is_disconnected_does_not_commit_to_kafka() {
    let (group, link) = (Group::filled(1, 5), Link::open());
    let sidecar = group.sidecar_via(&link.address(), "a", &["--offset-storage", "kafka"]);
    let mut stream = sidecar.attach(group.subscribe().batches_of(5));
    let held = stream.batch();

    link.cut();
    stream.await_notice("SUSPENDED");
    stream.ack(&held);

    throughout(QUIET, || assert_eq!(group.committed(), [0]));
    link.mend();
    group.await_committed(&[5]);
}

#[test]
fn expired_member_does_not_overwrite_its_successor() {
    let (group, link) = (Group::filled(1, 10), Link::open());
    let (expiring, successor) = (group.sidecar_via(&link.address(), "b", RARE_COMMITS), group.sidecar("a", &[]));
    let mut old = expiring.attach(group.subscribe().batches_of(10));
    let held = old.batch();
    old.settle([ack(&held).only(0..3)]);

    link.cut_and_expire();
    let mut new = successor.attach(group.subscribe());
    assert_eq!(offsets(&new.consume(10)), range(0..10));
    group.await_stored(&[10]);
    link.mend();

    old.await_withdrawn(&held);
    group.await_members(&["a", "b"]);
    old.finish().ok();
    throughout(QUIET, || assert_eq!((group.stored(), group.owners()), (vec![10], "a-0".to_owned())));
}

/// Anyone's owner node passes the check of a commit. Only the version of the offset node tells the two apart.
#[test]
fn commit_that_arrives_after_a_successor_has_started_is_fenced() {
    let (group, link) = (Group::filled(1, 10), Link::open());
    let sidecar = group.sidecar_via(&link.address(), "a", &[]);
    let mut stream = sidecar.attach(group.subscribe().batches_of(10));
    let held = stream.batch();
    link.stall_write_to(&group.offset_node(0));
    stream.settle([ack(&held).only(0..3)]);
    link.await_struck();

    group.nodes.seize(&group.owner_node(0), group.qualified("a-0"));
    group.store(&[8]);
    link.mend();

    stream.await_withdrawn(&held);
    throughout(QUIET, || assert_eq!(group.stored(), [8]));
    group.nodes.delete(&group.owner_node(0));
    assert_eq!(offsets(&stream.consume(2)), [8, 9]);
}

#[test]
fn owner_node_of_another_session_is_never_deleted() {
    let group = Group::filled(2, 5);
    let mut sidecar = group.sidecar("a", RARE_COMMITS);
    let mut stream = sidecar.attach(group.subscribe().batches_of(5));
    let held = stream.hold(10);

    group.nodes.seize(&group.owner_node(1), group.qualified("a-0"));
    stream.await_withdrawn(batch_of(1, &held));
    held.iter().for_each(|batch| stream.ack(batch));
    sidecar.stop();

    assert_eq!((group.owners(), group.stored()), ("- a-0".to_owned(), vec![5, 0]));
}

#[test]
fn owner_node_with_our_payload_is_not_taken_for_our_own() {
    let group = Group::filled(2, 5);
    let dying = group.claim(1, "a-0");
    let sidecar = group.sidecar("a", &[]);
    let mut stream = sidecar.attach(group.subscribe());

    assert_eq!(offsets_of(0, &stream.consume(5)), range(0..5));
    stream.assert_no_batch();

    drop(dying);
    assert_eq!(offsets_of(1, &stream.consume(5)), range(0..5));
}

#[test]
fn nodes_that_an_operator_deletes_are_made_again() {
    let group = Group::filled(1, 5);
    let sidecar = group.sidecar("a", &[]);
    let mut stream = sidecar.attach(group.subscribe());
    stream.consume(5);
    group.await_stored(&[5]);

    group.nodes.delete(&group.owner_node(0));
    group.await_owners("a-0");
    group.nodes.delete(&group.id_node("a"));
    group.await_members(&["a"]);

    group.await_owners("a-0");
    group.fill(5);
    assert_eq!(offsets(&stream.consume(5)), range(5..10));
    group.await_stored(&[10]);

    group.nodes.delete(&group.offset_node(0));
    group.fill(5);
    assert_eq!(offsets(&stream.consume(5)), range(10..15));
    group.await_stored(&[15]);
}

#[test]
fn two_expiries_in_a_row_end_with_a_member_that_delivers() {
    let (group, link) = (Group::filled(1, 5), Link::open());
    let sidecar = group.sidecar_via(&link.address(), "a", &[]);
    let mut stream = sidecar.attach(group.subscribe());
    stream.consume(5);
    group.await_stored(&[5]);

    // The second comes as it registers again, and the third session's registration is made without its knowing.
    link.cut_and_expire();
    link.stall_write_to(&group.id_node("a"));
    link.mend();
    link.await_struck();
    link.cut_and_expire();
    link.lose_reply_about(&group.id_node("a"));
    link.mend();
    link.await_struck();

    group.fill(5);
    assert_eq!(offsets(&stream.consume(5)), range(5..10));
    group.await_stored(&[10]);
}

#[test]
fn zookeeper_that_is_down_at_the_start_is_named_and_waited_for() {
    let (group, link) = (Group::filled(1, 5), Link::open());
    link.cut();
    let sidecar = group.sidecar_via(&link.address(), "a", super::SHORT_SESSION);
    let mut stream = sidecar.attach(group.subscribe());
    await_notice_naming(&mut stream, "ZOOKEEPER_UNREACHABLE", &link.address());

    link.mend();

    assert_eq!(offsets(&stream.consume(5)), range(0..5));
}

#[test]
fn member_moves_to_another_host_of_the_list() {
    let (group, links) = (Group::filled(1, 5), [Link::open(), Link::open()]);
    links[1].cut();
    let sidecar = group.sidecar_via(&links.each_ref().map(Link::address).join(","), "a", &[]);
    let mut stream = sidecar.attach(group.subscribe());
    stream.consume(5);

    links[0].cut();
    links[1].mend();

    group.fill(5);
    assert_eq!(offsets(&stream.consume(5)), range(5..10));
    group.await_stored(&[10]);
    assert!(!stream.has_given_up_any(), "{stream:?}");
}

#[test]
fn shutdown_ends_on_time_without_zookeeper() {
    let (group, link) = (Group::filled(1, 5), Link::open());
    let flags = [RARE_COMMITS, &["--shutdown-timeout", "2s", "--zookeeper-session-timeout", "2m"]].concat();
    let mut sidecar = group.sidecar_via(&link.address(), "a", &flags);
    let mut stream = sidecar.attach(group.subscribe().drain_ms(500));
    stream.consume(5);
    link.silence();

    let told = Instant::now();
    sidecar.sigterm();

    sidecar.process.wait();
    // We promise 15 s after the timeout, which is long before it would notice the silence.
    assert!(told.elapsed() < Duration::from_secs(20), "it took {:?}", told.elapsed());
}
