//! `topic_pattern`.

use std::collections::BTreeSet;

use super::{Protocol, assert_says};
use crate::support::*;

under_both_protocols!(pattern_must_match_the_whole_name, pattern_that_matches_nothing_says_so_until_a_topic_does);

fn pattern_must_match_the_whole_name(protocol: Protocol) {
    let plain = Topic::new(1);
    let [numbered, longer, prefixed, unnumbered] =
        [("", ".12"), ("", ".12.x"), ("x.", ""), ("", ".x")].map(|(prefix, suffix)| plain.relative(prefix, suffix));
    [&plain, &numbered, &longer, &prefixed, &unnumbered].iter().for_each(|topic| topic.fill(3));
    // librdkafka's own matching knows none of `(?i:`, `\d` and anchors around an alternation.
    let pattern = format!(r"{}|(?i:{})\.\d+|__consumer_offsets", plain.name, plain.name.to_uppercase());
    let sidecar = protocol.sidecar(&[]);

    let mut stream = sidecar.attach(subscribe_to_pattern(&plain.group, &pattern));

    let topics: BTreeSet<_> = stream.consume(6).into_iter().map(|batch| batch.topic).collect();
    assert_eq!(topics, BTreeSet::from([plain.name.clone(), numbered.name.clone()]));
    stream.assert_no_batch();
    stream.finish().unwrap();
    let committed = [plain, numbered, longer, prefixed, unnumbered].map(|topic| topic.committed()[0]);
    assert_eq!((committed, stream.owned().len()), ([3, 3, -1, -1, -1], 2));
    let Event::Subscribed(Subscribe { subscription: Some(echo), .. }) = &stream.events[0] else { unreachable!() };
    assert_eq!((&echo.topic_pattern, echo.topics.len()), (&pattern, 0));
}

fn pattern_that_matches_nothing_says_so_until_a_topic_does(protocol: Protocol) {
    let topic = Topic::planned(broker(), 1);
    let wanted = subscribe_to_pattern(&topic.group, &format!("{}.*", topic.name)).starting_latest();
    let sidecar = protocol.sidecar(&[]);
    let mut stream = sidecar.attach(wanted.clone());
    assert_says(&stream.await_notice("TOPIC_NOT_FOUND"), &topic.name);

    let topic = topic.create(broker(), &[]);
    topic.fill(5);

    assert_eq!(offsets(&stream.consume(5)), range(0..5));
    let mut later = sidecar.attach(wanted);
    later.assert_no_batch();
    assert!(!later.has_notice("TOPIC_NOT_FOUND"), "{later:?}");
}

#[test]
fn bad_pattern_is_refused() {
    let sidecar = Sidecar::start();
    let client = sidecar.client();
    let too_long = "a".repeat(4097);

    for pattern in ["(", "*", "[z-a]", "a)|(b", "a(?=b)", r"(a)\1", "((a{1000}){1000}){1000}", &too_long] {
        assert_refused(client.attach(subscribe_to_pattern("group", pattern)), Code::InvalidArgument, "topic_pattern");
    }
    let both = subscribe("group", &["orders"]).with(|s| s.topic_pattern = "orders".into());
    assert_refused(client.attach(both), Code::InvalidArgument, "topic_pattern");
    assert_refused(client.attach(subscribe("group", &[])), Code::InvalidArgument, "topic_pattern");
}

#[test]
fn dead_letter_topic_may_not_match_the_pattern() {
    let topic = Topic::filled(1, 1);
    let dead = topic.relative("", ".dead");
    let matching = |pattern: &str| subscribe_to_pattern(&topic.group, pattern).dead_letters_to(&dead.name);
    let sidecar = Sidecar::start();

    let refused = sidecar.client().attach(matching(&format!("{}.*", topic.name)));
    assert_refused(refused, Code::InvalidArgument, "dead_letter_topic");

    // This matches only the start of its name.
    let mut stream = sidecar.attach(matching(&topic.name));
    let batch = stream.batch();
    stream.settle([reject(&batch)]);
    topic.await_committed(&[1]);
    assert_eq!(dead.dead_offsets(), [0]);
    stream.assert_no_batch();
}
