//! What a request holds, and what a reply becomes.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;

pub const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

pub fn with(entry: Entry, headers: &[(&'static str, &str)]) -> Entry {
    Entry { headers: headers.iter().map(|&(name, value)| (name, Some(value.into()))).collect(), ..entry }
}

pub fn binary_event() -> Entry {
    let headers = [
        ("ce_specversion", "1.0"),
        ("ce_id", "order-7"),
        ("ce_source", "/shop"),
        ("ce_type", "order.placed"),
        ("ce_tenant", "acme"),
        ("ce_kafkaoffset", "99"),
        ("content-type", "application/json"),
    ];
    with(Entry::of(r#"{"n":7}"#).key("joe"), &headers)
}

pub const STRUCTURED: &str =
    r#"{"specversion":"1.0","id":"order-8","source":"/shop","type":"order.placed","data":{"n":1541815603606036481}}"#;

pub fn structured_event() -> Entry {
    with(Entry::of(STRUCTURED), &[("content-type", "application/cloudevents+json")])
}

fn requests_for(entries: Vec<Entry>, more: &str) -> (Topic, Vec<Seen>) {
    let (topic, app, count) = (Topic::new(1), App::start(ok), entries.len());
    topic.write(entries);
    let _sidecar = push(&topic, &app, &format!("ordering = 'partition'\n{more}"));
    topic.await_committed(&[count as i64]);
    (topic, app.posts())
}

#[track_caller]
fn assert_headers(seen: &Seen, expected: &[(&str, &str)]) {
    for (name, value) in expected {
        assert_eq!(seen.header(name), Some(*value), "{name} in {seen:?}");
    }
}

#[test]
fn plain_record_becomes_a_binary_event() {
    let entry = Entry::of(r#"{"n": 1}"#).key("zoë 100%").at(1_102_444_800_123);
    let entry = with(entry, &[("X-Request-Id", "r1"), ("traceparent", TRACE), ("tracestate", "a=b")]);

    let (topic, seen) = requests_for(vec![entry], "value-format = 'json'");

    assert_eq!((&*seen[0].path, &*seen[0].body), ("/in", &br#"{"n": 1}"#[..]));
    assert_headers(
        &seen[0],
        &[
            ("content-type", "application/json"),
            ("ce-specversion", "1.0"),
            ("ce-id", "partition:0/offset:0"),
            ("ce-source", &format!("/outrigger#{}", topic.name)),
            ("ce-type", "dev.knative.kafka.event"),
            ("ce-time", "2004-12-07T18:40:00.123Z"),
            ("ce-kafkatopic", &topic.name),
            ("ce-kafkapartition", "0"),
            ("ce-kafkaoffset", "0"),
            ("ce-kafkaattempt", "1"),
            ("ce-kafkakey", "zo%C3%AB%20100%25"),
            ("ce-kafkaheaderxrequestid", "r1"),
            ("traceparent", TRACE),
            ("tracestate", "a=b"),
        ],
    );
}

#[test]
fn any_bytes_arrive_and_none_becomes_a_header_of_http() {
    let headers: Vec<(&str, Option<Vec<u8>>)> = vec![
        ("host", Some("elsewhere".into())),
        ("content-length", Some("0".into())),
        ("content-type", Some("text/html".into())),
        ("authorization", Some("Bearer mine".into())),
        ("traceparent", Some("nonsense".into())),
        ("a\r\nb: c", Some("x\r\ninjected: 1".into())),
        ("twice", Some(vec![0xff, 0])),
        ("twice", None),
        ("", Some(Vec::new())),
    ];
    let entry = Entry { headers: headers.clone(), ..Entry::of([0xff, 0, 1]).key([0xfe, b'\n']) };

    let (_, seen) = requests_for(vec![entry], "");

    let own: Vec<_> = seen[0].headers.iter().map(|it| &*it.0).filter(|name| !name.starts_with("ce-")).collect();
    assert_eq!(own, ["content-type", "content-length", "accept", "user-agent", "host"]);
    assert_headers(&seen[0], &[("content-type", "application/octet-stream"), ("ce-kafkakeybase64", "/go=")]);
    assert_eq!((seen[0].header("ce-kafkakey"), &*seen[0].body), (None, &[0xff, 0, 1][..]));
    let decoded = |text: &str| BASE64_STANDARD.decode(text).unwrap();
    let header = |text: &str| {
        text.split_once(':').map_or_else(|| (decoded(text), None), |(n, v)| (decoded(n), Some(decoded(v))))
    };
    let arrived: Vec<_> = seen[0].header("ce-kafkarawheaders").unwrap().split(',').map(header).collect();
    assert_eq!(arrived, Vec::from_iter(headers.into_iter().map(|(name, value)| (name.into(), value))));
}

#[test]
fn tombstone_is_told_from_an_empty_value_and_no_key_from_an_empty_one() {
    let (_, seen) = requests_for(vec![Entry::default().key(""), Entry::of("")], "");

    let told = |seen: &Seen| {
        ["ce-kafkatombstone", "ce-kafkakey", "content-length"].map(|it| seen.header(it).map(String::from))
    };
    assert_eq!(told(&seen[0]), [Some("true".into()), Some("".into()), Some("0".into())]);
    assert_eq!(told(&seen[1]), [None, None, Some("0".into())]);
}

#[test]
fn records_that_are_events_pass_through() {
    let (_, seen) = requests_for(vec![binary_event(), structured_event()], "");

    let own = [("ce-id", "order-7"), ("ce-type", "order.placed"), ("ce-tenant", "acme"), ("ce-kafkaoffset", "0")];
    assert_headers(&seen[0], &own);
    assert_headers(&seen[0], &[("content-type", "application/json"), ("ce-kafkakey", "joe")]);
    assert_headers(&seen[1], &[("content-type", "application/cloudevents+json"), ("ce-kafkaoffset", "1")]);
    assert_eq!((seen[1].header("ce-id"), &*seen[1].body), (None, STRUCTURED.as_bytes()));
}

#[test]
fn record_with_more_headers_than_a_request_can_carry_is_rejected_with_the_cause() {
    let (topic, app) = (Topic::new(1), App::start(ok));
    let dead = Topic::new(1);
    topic.write([Entry { headers: vec![("h", None); 1001], ..Entry::of("a") }, Entry::of("b")]);

    let _sidecar = push(&topic, &app, &strict(&dead));

    topic.await_committed(&[2]);
    assert!(dead.read(0)[0].header("outrigger.reason").contains("1001 headers"));
    assert_eq!(app.posts().len(), 1);
}

#[test]
fn record_is_done_only_once_its_reply_is_confirmed() {
    let topic = Topic::keyed(["ann", "ann", "joe", "sue", "max"]);
    let (dead, replies) = (Topic::new(1), Topic::planned(broker(), 1));
    let app = App::start(|seen| match seen.offset() {
        2 => Reply::new(202, &[], "accepted"),
        3 => Reply::new(200, &[], &String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(20_000))),
        4 => Reply::new(200, &["ce-id: a%20b", "ce-partitionkey: other", "set-cookie: no"], "event"),
        offset => Reply::new(200, &["content-type: text/plain"], &format!("reply {offset}")),
    });
    let more = format!("{}push-reply-topic = {:?}", strict(&dead), replies.name);
    let _sidecar = PushFile::new(&topic, &app.url(), &more).serve(&["-X", "topic.metadata.propagation.max.ms=100"]);

    eventually("a second try", || (app.tries(0).len() > 1).then_some(()));
    assert_eq!((topic.committed(), app.tries(1).len()), (vec![0], 0));
    assert_eq!(app.posts()[0].header("prefer"), Some("reply"));
    let replies = replies.create(broker(), &[("max.message.bytes", "2000")]);

    topic.await_committed(&[5]);
    let of =
        |key: &str| Vec::from_iter(replies.read(0).into_iter().filter(|it| it.key.as_deref() == Some(key.as_bytes())));
    assert_eq!(Vec::from_iter(of("ann").into_iter().map(|it| it.value.unwrap())), [b"reply 0", b"reply 1"]);
    assert_eq!((of("other")[0].header("ce_id"), of("other")[0].headers.len(), of("joe").len()), ("a b", 2, 0));
    assert_eq!(dead.dead_offsets(), [3]);
}
