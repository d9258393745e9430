//! What a sidecar writes about itself, and how it reads what other clients write.

use std::time::{SystemTime, UNIX_EPOCH};

use regex::Regex;
use serde_json::json;

use super::{
    await_notice_naming,
    group::{Group, registration},
};
use crate::support::*;

#[test]
fn nodes_have_the_form_that_every_old_client_reads() {
    let group = Group::filled(2, 3);
    let mut sidecar = group.sidecar("a", &[]);
    let mut stream = sidecar.attach(group.subscribe());

    stream.consume(6);

    let mut written = group.registration_of("a");
    let seconds = written["timestamp"].take().as_u64().expect("the timestamp is no number");
    assert!(SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().abs_diff(seconds) < 600, "{seconds}");
    let topics = json!({&group.name: 1});
    let expected =
        json!({"version": 1, "subscription": topics, "pattern": "static", "timestamp": null, "client": "outrigger"});
    assert_eq!((written, group.owners()), (expected, "a-0 a-0".to_owned()));
    sidecar.stop();
    assert_eq!((group.members().len(), group.owners()), (0, "- -".to_owned()));
    assert_eq!(group.nodes.get(&group.offset_node(1)).unwrap(), "3");
}

#[test]
fn member_id_is_made_up_as_scala_does() {
    let group = Group::filled(1, 1);
    let sidecar = group.unnamed_sidecar(&group.hosts, &[]);

    let mut stream = sidecar.attach(group.subscribe());

    stream.await_assigned();
    let [member] = &group.members()[..] else { panic!("the members are {:?}", group.members()) };
    assert!(Regex::new(r"^.+-\d{13}-[0-9a-f]{8}$").unwrap().is_match(member), "{member}");
    assert!(group.nodes.stat(&group.id_node(member)).is_some(), "{member} lacks the group's name");
    assert_eq!(group.owners(), format!("{member}-0"));
}

#[test]
fn simple_pattern_is_a_white_list_and_finds_new_topics() {
    let group = Group::filled(1, 2);
    let unmatched = group.relative("x.", "");
    unmatched.fill(1);
    let pattern = format!("{}.*", group.name);
    let sidecar = group.sidecar("a", &[]);
    let mut stream = sidecar.attach(subscribe_to_pattern(&group.group, &pattern));
    stream.consume(2);

    let new = group.relative("", ".new");
    new.fill(3);

    assert_eq!(stream.consume(3)[0].topic, new.name);
    let written = group.registration_of("a");
    assert_eq!((&written["pattern"], &written["subscription"]), (&json!("white_list"), &json!({pattern: 1})));
    assert_eq!(group.owners_of(&unmatched.name, 1), "-");
}

#[test]
fn pattern_that_scala_could_misread_is_registered_as_the_topics_it_matches() {
    let group = Group::filled(1, 2);
    let sidecar = group.sidecar("a", &[]);
    let mut stream = sidecar.attach(subscribe_to_pattern(&group.group, &format!(r"{}\d{{0,2}}", group.name)));
    stream.consume(2);
    let written = group.registration_of("a");
    assert_eq!((&written["pattern"], &written["subscription"]), (&json!("static"), &json!({&group.name: 1})));

    let new = group.relative("", "42");
    new.fill(3);

    assert_eq!(stream.consume(3)[0].topic, new.name);
    assert_eq!(group.registration_of("a")["subscription"], json!({&group.name: 1, &new.name: 1}));
    assert!(!stream.has_given_up_any(), "{stream:?}");
}

/// Each registration leaves the sidecar another share than the one before it, so none can pass unread.
#[test]
fn registration_that_is_edited_in_place_is_read_in_every_dialect() {
    let group = Group::filled(4, 0);
    let (name, all, half) = (&group.name, "b-0 b-0 b-0 b-0", "- - b-0 b-0");
    // kafka-node creates its node empty, and writes to it a moment later.
    let other = group.register("a", "");
    let sidecar = group.sidecar("b", &[]);
    let mut stream = sidecar.attach(group.subscribe());
    group.await_owners(all);

    for (payload, owners) in [
        (registration("static", name, 1), half),
        (registration("static", "another-topic", 1), all),
        (registration("white_list", &format!("other|{}.*", &name[..name.len() - 1]), 3), "- - - b-0"),
        (registration("white_list", &name[..name.len() - 1], 1), all),
        (registration("black_list", "other.*", 1), half),
        (registration("black_list", &format!("{name}|other"), 1), all),
        (json!({"subscription": {"other": 1, name: 1}, "pattern": "white_list", "timestamp": 1}).to_string(), half),
    ] {
        other.put(&group.id_node("a"), payload);
        group.await_owners(owners);
    }

    stream.assert_no_batch();
    assert!(!stream.has_notice("REGISTRATION_UNREADABLE") && !stream.has_notice("INCOMPATIBLE_MEMBER"), "{stream:?}");
}

fn topic_is_not_shared_with(payload: fn(&str) -> String) {
    let group = Group::filled(2, 3);
    let free = group.relative("", ".free");
    free.fill(4);
    let other = group.register("z", payload(&group.name));
    let sidecar = group.sidecar("a", &[]);

    let mut stream = sidecar.attach(subscribe(&group.group, &[&group.name, &free.name]));

    let notice = await_notice_naming(&mut stream, "INCOMPATIBLE_MEMBER", &group.qualified("z"));
    assert!(notice.message.contains(&group.name), "{notice:?}");
    assert!(stream.consume(4).iter().all(|batch| batch.topic == free.name));
    stream.assert_no_batch();
    assert_eq!(group.owners(), "- -");

    drop(other);
    stream.consume(6);

    let _back = group.register("y", payload(&group.name));
    group.await_owners("- -");
    assert_eq!((group.stored(), group.owners_of(&free.name, 1)), (vec![3, 3], "a-0".to_owned()));
}

#[test]
fn topic_is_not_shared_with_jafka() {
    topic_is_not_shared_with(|topic| json!({topic: 2}).to_string());
}

#[test]
fn topic_is_not_shared_with_pykafka() {
    topic_is_not_shared_with(str::to_owned);
}
