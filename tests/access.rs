//! A sidecar that logs in by SASL, and may do only what ACLs allow.

use crate::support::*;

fn sidecar_with_password(password: &str) -> Sidecar {
    sidecar_with(password, &[])
}

pub fn sidecar_with(password: &str, flags: &[&str]) -> Sidecar {
    let (username, password) = (format!("sasl.username={}", SASL_USER.0), format!("sasl.password={password}"));
    let properties = ["security.protocol=SASL_PLAINTEXT", "sasl.mechanism=PLAIN", &username, &password];
    Sidecar::on(&broker().sasl_address(), &[&properties.map(|property| ["-X", property]).concat(), flags].concat())
}

pub fn allow_reading(resources: &[&str]) {
    allow("Read", resources);
}

pub fn allow(operation: &str, resources: &[&str]) {
    let principal = format!("User:{}", SASL_USER.0);
    let grant = ["--add", "--allow-principal", &principal, "--operation", operation];
    broker().tool("AclCommand", &[&grant, resources].concat());
}

#[test]
fn forbidden_topic_gives_a_notice_while_the_allowed_one_flows() {
    let (allowed, forbidden) = (Topic::filled(1, 10), Topic::filled(1, 10));
    allow_reading(&["--topic", &allowed.name, "--group", &allowed.group]);
    let sidecar = sidecar_with_password(SASL_USER.1);
    let mut stream = sidecar.attach(subscribe(&allowed.group, &[&allowed.name, &forbidden.name]));

    assert_eq!(stream.await_notice("TOPIC_FORBIDDEN").topic, forbidden.name);
    assert!(stream.consume(10).iter().all(|batch| batch.topic == allowed.name));

    allowed.await_committed(&[10]);
    assert_refused(sidecar.client().tail(forbidden.tail()), Code::PermissionDenied, &forbidden.name);
    assert!(!sidecar.process.stderr().contains(SASL_USER.1), "the password is in the log");
}

#[test]
fn forbidden_group_gives_a_notice_and_tail_needs_no_group() {
    let topic = Topic::filled(1, 3);
    allow_reading(&["--topic", &topic.name]);
    let sidecar = sidecar_with_password(SASL_USER.1);
    let mut stream = sidecar.attach(topic.subscribe());

    let notice = stream.await_notice("GROUP_FORBIDDEN");

    assert!(notice.message.contains(&topic.group), "{notice:?}");
    assert_eq!(offsets(&sidecar.client().tail(topic.tail()).unwrap().batches), [0, 1, 2]);
    stream.assert_no_batch();
}

#[test]
fn forbidden_dead_letter_topic_keeps_the_record_until_writing_is_allowed() {
    let (topic, dead) = (Topic::filled(1, 1), Topic::new(1));
    allow_reading(&["--topic", &topic.name, "--group", &topic.group]);
    let sidecar = sidecar_with_password(SASL_USER.1);
    let mut stream = sidecar.attach(topic.subscribe().dead_letters_to(&dead.name));
    let batch = stream.batch();

    stream.settle([reject(&batch)]);

    let notice = stream.await_notice("DEAD_LETTER_FAILED");
    assert!(notice.message.contains(&dead.name) && notice.message.contains("is forbidden"), "{notice:?}");
    throughout(QUIET, || assert_eq!(topic.committed(), [0]));

    allow("Write", &["--topic", &dead.name]);
    topic.await_committed(&[1]);
    assert_eq!(dead.dead_offsets(), [0]);
}

#[test]
fn wrong_password_is_named_as_the_cause() {
    let topic = Topic::new(1);
    let sidecar = sidecar_with_password("mistyped");
    let mut stream = sidecar.attach(topic.subscribe());

    let message = stream.await_event("a notice about authentication", |event| match event {
        Event::Notice(notice) if notice.message.to_lowercase().contains("authentication") => {
            Some(notice.message.clone())
        }
        _ => None,
    });

    assert!(!message.contains("mistyped"), "{message}");
}
