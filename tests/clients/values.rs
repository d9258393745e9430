//! What the libraries make of JSON. All must agree.

use serde_json::json;

use super::{
    install::Library,
    worker::{Worker, settings},
};
use crate::support::*;

pub fn numbers_come_through_a_handler_unchanged(library: Library) {
    library.worker();
    let (topic, copies, sidecar) = (Topic::new(1), Topic::new(1), Sidecar::with(&["--allow-publish", ".*"]));
    let numbers = concat!(
        "[7,-2.5,0.1,9007199254740993,1541815603606036481,-9223372036854775808,123456789012345678901234567890,",
        r#"0.1234567890123456789012345,123456789012345678.5,{"id":18446744073709551615},"1541815603606036481"]"#
    );
    topic.write([Entry::of(format!(r#"{{"do":"echo","topic":"{}","numbers":{numbers}}}"#, copies.name))]);

    let mut worker = Worker::start(library, sidecar.address(), &settings(&topic, json!({})));

    topic.await_committed(&[1]);
    worker.stop();
    assert_eq!(str::from_utf8(copies.read(0)[0].value.as_ref().unwrap()).unwrap(), numbers);
}

/// Each value, with what the handler gets of it. The others are rejected.
const ORDERS: [(&[u8], Option<&str>); 17] = [
    (br#"{"id": 7, "name": "tea"}"#, Some("7 tea")),
    (br#"{"id": 1541815603606036481, "name": "large"}"#, Some("1541815603606036481 large")),
    (br#"{"id": 8, "name": "newer", "note": null, "added": [1]}"#, Some("8 newer")),
    (br#"{"id": "9", "name": "text for a number"}"#, None),
    (br#"{"id": 9.5, "name": "a fraction"}"#, None),
    (br#"{"id": 9223372036854775808, "name": "too large"}"#, None),
    (br#"{"id": true, "name": "a truth value"}"#, None),
    (br#"{"id": null, "name": "null"}"#, None),
    (br#"{"name": "no id"}"#, None),
    (br#"{"id": 10, "name": 11}"#, None),
    (br#"{"id": 10}"#, None),
    (br#"[{"id": 12, "name": "a list"}]"#, None),
    (br#"{"id": 13, "name": "more follows"} {}"#, None),
    (b"{\"id\": 14, \"name\": \"caf\xe9\"}", None),
    (b"null", None),
    (b"not JSON", None),
    (b"", None),
];

pub fn value_that_does_not_fit_its_type_is_rejected(library: Library) {
    library.worker();
    let (topic, dead, sidecar) = (Topic::new(1), Topic::new(1), Sidecar::start());
    topic.write(ORDERS.iter().map(|(value, _)| Entry::of(*value)).chain([Entry::default()]));
    let terms = settings(&topic, json!({"typed": true, "dead_letter_topic": dead.name}));

    let mut worker = Worker::start(library, sidecar.address(), &terms);

    topic.await_committed(&[ORDERS.len() as i64 + 1]);
    worker.stop();
    let read = ORDERS.iter().map(|(_, read)| *read).chain([Some("none")]).enumerate();
    let expected: Vec<_> = read.filter_map(|(offset, read)| Some(format!("order {offset} {}", read?))).collect();
    assert_eq!(worker.process.stdout().lines().filter(|line| line.starts_with("order ")).collect::<Vec<_>>(), expected);
    let letters = dead.read(0);
    assert_eq!(letters.len() + expected.len(), ORDERS.len() + 1);
    for letter in letters {
        assert!(letter.header("outrigger.reason").starts_with("the value does not fit"), "{letter:?}");
    }
}
