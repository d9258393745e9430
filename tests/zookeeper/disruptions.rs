//! Each way in which ZooKeeper can fail a member, under load, with the history checker as the judge.

use super::{SHORT_SESSION, group::Group, link::Link, trial::Trial};
use crate::{history::Cause, support::*};

#[test]
fn a_minute_without_zookeeper_ends_with_delivery_coming_back_by_itself() {
    let (group, link) = (Group::filled(2, 0), Link::open());
    let trial = Trial::start(&group);
    let member = trial.join(group.sidecar_via(&link.address(), "a", SHORT_SESSION));
    trial.await_flow(&[&member]);

    let since = trial.now();
    link.cut();
    trial.await_notice(&member, "ZOOKEEPER_UNREACHABLE", since);
    group.await_members(&[]);
    let stored = group.stored();
    throughout(Duration::from_secs(60).saturating_sub(trial.now() - since), || assert_eq!(group.stored(), stored));
    link.mend();

    trial.await_flow(&[&member]);
    trial.excuse(&member, Cause::LostPartition, since);
    trial.judge();
}

#[test]
fn members_that_join_and_leave_repeat_nothing() {
    let group = Group::filled(6, 0);
    let trial = Trial::start(&group);
    let join = |id| trial.join(group.sidecar(id, &[]));
    let c = join("c");
    trial.await_flow(&[&c]);

    let (a, b) = (join("a"), join("b"));
    trial.await_flow(&[&a, &b, &c]);
    a.stop();
    let d = join("d");
    c.stop();
    trial.await_flow(&[&b, &d]);

    let verdict = trial.judge();
    assert_eq!(verdict.deliveries, verdict.records);
}

#[test]
fn short_disconnects_move_no_partition_and_repeat_nothing() {
    let (group, link) = (Group::filled(4, 0), Link::open());
    let trial = Trial::start(&group);
    let (a, b) = (trial.join(group.sidecar_via(&link.address(), "a", &[])), trial.join(group.sidecar("b", &[])));
    group.await_owners("a-0 a-0 b-0 b-0");
    trial.await_flow(&[&a, &b]);
    let (since, revokes) = (trial.now(), trial.revokes());

    link.cut();
    trial.await_notice(&a, "SUSPENDED", since);
    trial.await_flow_of(2..4, &[&b]);
    link.mend();
    trial.await_flow(&[&a, &b]);
    link.lose_reply_about(&group.offset_node(0));
    link.await_struck();
    trial.await_flow(&[&a, &b]);

    assert_eq!(trial.revokes(), revokes);
    let verdict = trial.judge();
    assert_eq!(verdict.deliveries, verdict.records);
}

#[test]
fn member_whose_session_expires_is_replaced_and_comes_back() {
    let (group, link) = (Group::filled(4, 0), Link::open());
    let trial = Trial::start(&group);
    let (a, b) = (trial.join(group.sidecar_via(&link.address(), "a", &[])), trial.join(group.sidecar("b", &[])));
    trial.await_flow(&[&a, &b]);

    let since = trial.now();
    link.cut_and_expire();
    trial.await_flow(&[&b]);
    link.mend();

    trial.await_flow(&[&a, &b]);
    trial.excuse(&a, Cause::LostPartition, since);
    trial.judge();
}

#[test]
fn member_cut_off_from_zookeeper_but_not_from_kafka_stops_before_it_is_replaced() {
    let (group, link) = (Group::filled(4, 0), Link::open());
    let trial = Trial::start(&group);
    let a = trial.join(group.sidecar_via(&link.address(), "a", SHORT_SESSION));
    let b = trial.join(group.sidecar("b", &[]));
    trial.await_flow(&[&a, &b]);

    let since = trial.now();
    link.silence();
    trial.await_notice(&a, "SUSPENDED", since);
    // The excuse ends here, so nothing that it delivers beside its successor has one.
    trial.excuse(&a, Cause::LostPartition, since);
    trial.await_flow(&[&b]);
    link.mend();

    trial.await_flow(&[&a, &b]);
    trial.judge();
}

#[test]
fn member_that_is_frozen_past_its_session_overwrites_nothing() {
    let group = Group::filled(4, 0);
    let trial = Trial::start(&group);
    let (mut a, b) = (trial.join(group.sidecar("a", SHORT_SESSION)), trial.join(group.sidecar("b", &[])));
    trial.await_flow(&[&a, &b]);

    let since = trial.now();
    a.sidecar.freeze();
    trial.await_flow(&[&b]);
    a.sidecar.thaw();

    group.await_owners("a-0 a-0 b-0 b-0");
    trial.await_flow(&[&a, &b]);
    trial.excuse(&a, Cause::LostPartition, since);
    trial.judge();
}

#[test]
fn creates_whose_replies_are_lost_are_recognised_as_our_own() {
    let (group, link) = (Group::filled(4, 0), Link::open());
    let trial = Trial::start(&group);
    let b = trial.join(group.sidecar("b", &[]));
    trial.await_flow(&[&b]);

    link.lose_reply_about(&group.id_node("a"));
    let a = trial.join(group.sidecar_via(&link.address(), "a", &[]));
    link.await_struck();
    trial.await_flow(&[&a, &b]);
    link.lose_reply_about(&group.owner_node(3));
    b.stop();
    link.await_struck();

    trial.await_flow(&[&a]);
    let verdict = trial.judge();
    assert_eq!(verdict.deliveries, verdict.records);
}

#[test]
fn member_that_restarts_while_its_old_nodes_live_waits_for_them() {
    let group = Group::filled(4, 0);
    let trial = Trial::start(&group);
    let (mut old, b) = (trial.join(group.sidecar("a", SHORT_SESSION)), trial.join(group.sidecar("b", &[])));
    trial.await_flow(&[&old, &b]);
    let session = || group.nodes.stat(&group.id_node("a")).map(|stat| stat.ephemeral_owner);
    let (since, old_session) = (trial.now(), session());

    old.sidecar.sigkill();
    let new = trial.join(group.sidecar("a", &[]));

    trial.await_flow(&[&new, &b]);
    assert!(session().is_some() && session() != old_session);
    trial.excuse(&old, Cause::Crash, since);
    trial.judge();
}

#[test]
fn restart_of_zookeeper_moves_no_partition_and_repeats_nothing() {
    let mut server = ZooKeeper::start(&Default::default());
    let group = Group::on(&server, Topic::new(4));
    let trial = Trial::start(&group);
    let (a, b) = (trial.join(group.sidecar("a", &[])), trial.join(group.sidecar("b", &[])));
    group.await_owners("a-0 a-0 b-0 b-0");
    trial.await_flow(&[&a, &b]);
    let (since, revokes) = (trial.now(), trial.revokes());

    server.kill();
    trial.await_notice(&a, "SUSPENDED", since);
    server.restart();

    trial.await_flow(&[&a, &b]);
    assert_eq!(trial.revokes(), revokes);
    // The watches have outlived the restart too.
    b.stop();
    trial.await_flow(&[&a]);
    let verdict = trial.judge();
    assert_eq!(verdict.deliveries, verdict.records);
}
