//! What is wrong in ZooKeeper is named in a notice, stops no other partition, and never means "start from the end".

use zookeeper_client::Permission;

use super::{
    SHORT_SESSION, await_notice_naming,
    group::{Group, registration},
};
use crate::support::*;

#[test]
fn registrations_that_cannot_be_read_are_named_and_passed_over() {
    let group = Group::filled(2, 3);
    let payloads: [(&str, Vec<u8>); 7] = [
        ("cut", br#"{"version":1,"subscription":{"ord"#.into()),
        ("binary", vec![0xff, 0xfe, 0]),
        ("list", br#"{"version":1,"subscription":["orders"],"pattern":"static"}"#.into()),
        ("negative", registration("static", &group.name, -1).into()),
        ("huge", registration("static", &group.name, 2_000_000_000).into()),
        ("regex", registration("white_list", "(", 1).into()),
        ("kind", registration("grey_list", &group.name, 1).into()),
    ];
    payloads.iter().for_each(|(id, payload)| group.nodes.hold(&group.id_node(id), payload));
    let sidecar = group.sidecar("z", &[]);

    let mut stream = sidecar.attach(group.subscribe());

    stream.consume(6);
    for (id, _) in payloads {
        await_notice_naming(&mut stream, "REGISTRATION_UNREADABLE", &group.id_node(id));
    }
    group.nodes.put(&group.id_node("cut"), registration("static", &group.name, 1));
    group.await_owners("- z-0");
}

#[test]
fn offsets_that_are_no_number_stop_their_partitions_alone_until_they_are_put_right() {
    // Jafka can leave -1 behind, which Kafka takes for the end of the log.
    let texts = ["seven", "", "-1", "99999999999999999999"];
    let group = Group::filled(5, 5);
    (0..).zip(texts).for_each(|(partition, text)| group.nodes.put(&group.offset_node(partition), text));
    group.nodes.put(&group.offset_node(4), "1");
    let sidecar = group.sidecar("a", &[]);

    let mut stream = sidecar.attach(group.subscribe().starting_latest());

    assert_eq!(offsets_of(4, &stream.consume(4)), range(1..5));
    for partition in 0..4 {
        await_notice_naming(&mut stream, "OFFSET_UNREADABLE", &group.offset_node(partition));
    }
    stream.assert_no_batch();
    assert_eq!([0, 1, 2, 3].map(|partition| group.nodes.get(&group.offset_node(partition)).unwrap()), texts);

    group.store(&[2]);
    assert_eq!(offsets_of(0, &stream.consume(3)), range(2..5));
    // Those that never started are given up like any other.
    let _bystander = group.register("b", registration("static", &group.name, 4));
    group.await_owners("a-0 - - - -");
}

#[test]
fn offset_that_retention_has_passed_is_reset_with_a_notice() {
    let group = Group::filled(1, 10);
    group.store(&[2]);
    group.delete_records_below(6);
    let sidecar = group.sidecar("a", &[]);

    let mut stream = sidecar.attach(group.subscribe().starting_latest());

    assert_eq!(stream.await_notice("OFFSET_RESET").offset, Some(6));
    assert_eq!(offsets(&stream.consume(4)), range(6..10));
    group.await_stored(&[10]);
}

#[test]
fn missing_chroot_is_named_and_not_created() {
    let mut group = Group::filled(1, 5);
    let chroot = format!("/{}/kafka", group.group);
    let sidecar = group.sidecar_via(&format!("{}{chroot}", group.hosts), "a", &[]);
    let mut stream = sidecar.attach(group.subscribe());
    await_notice_naming(&mut stream, "CHROOT_MISSING", &chroot);
    assert!(group.nodes.stat(&format!("/{}", group.group)).is_none());

    group.nodes.put(&chroot, "");

    assert_eq!(offsets(&stream.consume(5)), range(0..5));
    assert!(group.members().is_empty(), "it registered outside the chroot");
    group.nodes = group.nodes.below(&chroot);
    group.await_stored(&[5]);
}

/// `node` is closed to the sidecar at its start. Returns the stream, once its notice has named the node.
fn start_without_access(group: &Group, node: &str, left: Permission) -> (Sidecar, Stream) {
    group.nodes.permit(node, left);
    let sidecar = group.sidecar("a", &[]);
    let mut stream = sidecar.attach(group.subscribe().starting_latest());
    await_notice_naming(&mut stream, "ZOOKEEPER_REFUSED", node);
    (sidecar, stream)
}

fn parent_that_refuses_children_is_named(parent: fn(&Group) -> String) {
    let group = Group::filled(1, 5);
    let parent = parent(&group);
    group.store(&[1]);
    group.nodes.put(&parent, "");
    let (_sidecar, mut stream) = start_without_access(&group, &parent, Permission::READ);
    stream.assert_no_batch();

    group.nodes.permit(&parent, Permission::ALL);

    assert_eq!(offsets(&stream.consume(4)), range(1..5));
}

#[test]
fn acl_that_refuses_the_registration_is_named() {
    parent_that_refuses_children_is_named(|group| group.node("ids"));
}

#[test]
fn acl_that_refuses_a_claim_is_named() {
    parent_that_refuses_children_is_named(|group| group.node(&format!("owners/{}", group.name)));
}

#[test]
fn acl_that_refuses_the_first_offset_is_named_and_no_record_goes_out() {
    let group = Group::filled(1, 5);
    let parent = group.node(&format!("offsets/{}", group.name));
    group.nodes.put(&parent, "");
    let (_sidecar, mut stream) = start_without_access(&group, &parent, Permission::READ);
    group.fill(3);
    stream.assert_no_batch();

    group.nodes.permit(&parent, Permission::ALL);

    assert_eq!(offsets(&stream.consume(3)), range(5..8));
}

#[test]
fn acl_that_hides_an_offset_stops_that_partition_alone() {
    let group = Group::filled(2, 5);
    group.store(&[1, 2]);
    let (_sidecar, mut stream) = start_without_access(&group, &group.offset_node(0), Permission::WRITE);
    assert_eq!(offsets_of(1, &stream.consume(3)), range(2..5));
    stream.assert_no_batch();

    group.nodes.permit(&group.offset_node(0), Permission::ALL);

    assert_eq!(offsets_of(0, &stream.consume(4)), range(1..5));
}

#[test]
fn acl_that_hides_a_registration_stops_nothing() {
    let group = Group::filled(2, 3);
    let _hidden = group.register("z", registration("static", "another-topic", 1));
    group.nodes.permit(&group.id_node("z"), Permission::WRITE);
    let sidecar = group.sidecar("a", &[]);

    let mut stream = sidecar.attach(group.subscribe());

    stream.consume(6);
    stream.await_event("a notice that names the node", |event| match event {
        Event::Notice(notice) => notice.message.contains(&group.id_node("z")).then_some(()),
        _ => None,
    });
}

#[test]
fn twin_with_the_same_id_is_told_so_and_waits() {
    let group = Group::filled(2, 3);
    let (mut first, twin) = (group.sidecar("a", &[]), group.sidecar("a", SHORT_SESSION));
    let mut original = first.attach(group.subscribe());
    original.consume(6);

    let mut waiting = twin.attach(group.subscribe());
    await_notice_naming(&mut waiting, "INSTANCE_ID_IN_USE", &group.id_node("a"));
    group.fill(3);
    assert_eq!(offsets_of(0, &original.consume(6)), range(3..6));
    assert!(waiting.owned().is_empty() && !original.has_given_up_any(), "{waiting:?}, {original:?}");

    first.stop();
    group.fill(3);
    assert_eq!(offsets_of(0, &waiting.consume(6)), range(6..9));
}

/// An old consumer gives up after its last attempt, and leaves its share unread.
#[test]
fn claim_that_stays_blocked_is_named_and_never_given_up() {
    let group = Group::filled(2, 3);
    let blocker = group.claim(1, "other-0");
    let sidecar = group.sidecar("a", SHORT_SESSION);
    let mut stream = sidecar.attach(group.subscribe());
    assert_eq!(offsets_of(0, &stream.consume(3)), range(0..3));

    let notice = await_notice_naming(&mut stream, "CLAIM_BLOCKED", &group.owner_node(1));
    assert!(notice.message.contains(&group.qualified("other-0")), "{notice:?}");

    drop(blocker);
    assert_eq!(offsets_of(1, &stream.consume(3)), range(0..3));
    let mut later = sidecar.attach(group.subscribe());
    later.assert_no_batch();
    assert!(!later.has_notice("CLAIM_BLOCKED"), "{later:?}");
}

#[test]
fn group_name_that_is_no_node_name_is_refused() {
    let group = Group::filled(1, 0);
    let sidecar = group.sidecar("a", &[]);

    for name in ["a/b", "a b", "grüppe", "a:b", ".", ".."] {
        assert_refused(sidecar.client().attach(subscribe(name, &[&group.name])), Code::InvalidArgument, "group");
    }
}

#[test]
fn wrong_flags_are_named_before_anything_starts() {
    let (brokers, hosts) = (broker().address(), zookeeper().address());
    let refused = |flags: &[&str], naming: &str| {
        let mut serve =
            outrigger(&["serve", "--brokers", &brokers, "--listen=127.0.0.1:0", "--http-listen=127.0.0.1:0"]);
        let complaint = Process::run(serve.args(flags), 2).stderr();
        assert!(complaint.contains(naming) && !complaint.contains("hunter2"), "{flags:?}: {complaint}");
    };

    refused(&["--group-protocol=zookeeper"], "--zookeeper");
    refused(&["--group-protocol=classic", "--offset-storage=zookeeper"], "--offset-storage");
    for (flag, value) in [
        ("--zookeeper-assignment", "sticky"),
        ("--zookeeper-slots", "0"),
        ("--zookeeper-slots", "orders=many"),
        ("--zookeeper-session-timeout", "soon"),
        ("--zookeeper-login", "hunter2"),
        ("--zookeeper-login-file", "no-such-file"),
        ("--zookeeper-acl", "creator"),
        ("--instance-id", "a/b"),
    ] {
        refused(&["--group-protocol=zookeeper", "--zookeeper", &hosts, flag, value], flag);
    }
    refused(&["--group-protocol=zookeeper", "--zookeeper", &hosts, "--zookeeper-tls-ca=no-such-file"], "no-such-file");
}
