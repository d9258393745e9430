//! Dapr's dialect.

use serde_json::{Value, json};

use super::{events::*, *};

fn dapr_app(subscriptions: Value, handler: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> App {
    App::start(
        move |seen| if seen.path == "/dapr/subscribe" { Reply::json(subscriptions.clone()) } else { handler(seen) },
    )
}

fn file(topic: &Topic, app: &App, more: &str) -> PushFile {
    PushFile::of_group(&topic.group, app.url().trim_end_matches("/in"), &format!("push-dialect = 'dapr'\n{more}"))
}

/// As Dapr's publishers write it.
pub fn envelope(kind: &str, data: Value) -> Entry {
    let event =
        json!({"specversion": "1.0", "id": "1", "source": "shop", "type": kind, "pubsubname": "kafka", "data": data});
    Entry::of(event.to_string())
}

fn status(status: &str) -> Reply {
    Reply::json(json!({"status": status}))
}

#[test]
fn rules_route_each_event_and_its_status_decides() {
    let topic = Topic::new(1);
    let dead = Topic::new(1);
    let expired = json!({"type": "order", "data": {"total": 1}, "expiration": "2020-01-01T00:00:00Z"});
    let order = |total| envelope("order", json!({"total": total}));
    topic.write([order(500), order(5), envelope("other", json!(1)), Entry::of(expired.to_string()), Entry::of("text")]);
    topic.write([order(6), order(7), order(8)]);
    let rules = json!([
        {"match": "event.type == 'order' && event.data.total > 100", "path": "/large"},
        {"match": "event.type == 'order'", "path": "small"},
    ]);
    let wanted =
        json!([{"pubsubName": "kafka", "topic": topic.name, "routes": {"rules": rules}, "deadLetterTopic": dead.name}]);
    let app = dapr_app(wanted, |seen| match (seen.offset(), seen.header("__attempt")) {
        (0, _) => status("SUCCESS"),
        (5, _) => status("DROP"),
        (6, Some("1")) => status("RETRY"),
        (7, Some("1")) => Reply::status(400),
        _ => Reply::new(200, &[], "not JSON"),
    });

    let _sidecar = file(&topic, &app, "ordering = 'partition'\ninitial-backoff = '10ms'").serve(&[]);

    topic.await_committed(&[8]);
    let posts = app.posts();
    let got: Vec<_> = posts.iter().map(|seen| format!("{}{}", seen.offset(), seen.path)).collect();
    assert_eq!(got, ["0/large", "1/small", "5/small", "6/small", "6/small", "7/small", "7/small"]);
    assert_eq!(
        (posts[0].header("content-type"), Some(&posts[0].body)),
        (Some("application/cloudevents+json"), order(500).value.as_ref())
    );
    let letters = dead.read(0);
    for (letter, reason) in letters.iter().zip(["no routing rule", "expired", "rawPayload", "DROP"]) {
        assert!(letter.header("outrigger.reason").contains(reason), "{letter:?}");
    }
    assert_eq!(letters.len(), 4);
}

#[test]
fn raw_payload_is_wrapped_and_headers_come_by_their_names_unless_http_has_those() {
    let topic = Topic::new(1);
    let headers = [
        ("tenant", "acme"),
        ("Host", "x"),
        ("x_forwarded_for", "x"),
        ("__offset", "9"),
        ("traceparent", TRACE),
        ("lines", "a\r\nb"),
    ];
    topic.write([with(Entry::of([0xff]).key("ann"), &headers)]);
    let wanted = json!([{"pubsubname": "kafka", "topic": topic.name, "route": "//elsewhere/x", "metadata": {"rawPayload": "True"}}]);
    let app = dapr_app(wanted, |_| status("DROP"));

    let _sidecar = file(&topic, &app, "").serve(&[]);

    topic.await_committed(&[1]);
    let seen = &app.posts()[0];
    assert_eq!(
        [&seen.json()["data_base64"], &seen.json()["topic"], &seen.json()["traceid"]],
        ["/w==", &topic.name, TRACE]
    );
    let got = ["tenant", "x_forwarded_for", "__offset", "__key", "lines"].map(|name| seen.header(name));
    assert_eq!(got, [Some("acme"), None, Some("0"), Some("ann"), Some("a%0D%0Ab")]);
    assert!(seen.header("host").unwrap().starts_with("127.0.0.1:") && seen.path == "/elsewhere/x");
}

#[test]
fn a_404_drops_a_record_only_while_others_succeed() {
    let (topic, mounted) = (Topic::new(1), Switch::default());
    topic.write([0, 1, 2].map(|n| envelope("order", json!(n))));
    let is_mounted = mounted.clone();
    let app = dapr_app(json!([{"topic": topic.name, "route": "/orders"}]), move |seen| {
        if is_mounted.is_set() && seen.offset() != 0 { ok(seen) } else { Reply::status(404) }
    });
    let _sidecar = file(&topic, &app, "").serve(&[]);

    app.await_posts(7);
    assert_eq!(topic.committed(), [0]);
    mounted.set();

    trickle(&topic, || topic.committed()[0] >= 3);
}

#[test]
fn bulk_has_a_request_for_each_route_and_an_entry_without_a_status_comes_again() {
    let (topic, other) = (Topic::new(1), Topic::filled(1, 1));
    topic.write(["a", "b", "a", "b"].map(|kind| envelope(kind, json!({}))));
    let routes = json!({"rules": [{"match": "event.type == 'a'", "path": "/a"}], "default": "/b"});
    let wanted = json!([
        {"pubsubname": "kafka", "topic": topic.name, "routes": routes, "bulkSubscribe": {"enabled": true, "maxMessagesCount": 4}},
        {"pubsubname": "redis", "topic": other.name, "route": "/other"},
    ]);
    let app = dapr_app(wanted, |seen| {
        let entries = seen.json()["entries"].as_array().unwrap().clone();
        let answered =
            entries.iter().filter(|it| it["metadata"]["__offset"] != "2" || it["metadata"]["__attempt"] == "2");
        Reply::json(
            json!({"statuses": Vec::from_iter(answered.map(|it| json!({"entryId": it["entryId"], "status": "SUCCESS"})))}),
        )
    });

    let _sidecar = file(&topic, &app, &format!("topics = [{:?}]", topic.name)).serve(&[]);

    topic.await_committed(&[4]);
    let told = |seen: &Seen| {
        let entries = seen.json()["entries"].as_array().unwrap().clone();
        entries.iter().fold(seen.path.clone(), |text, it| text + it["metadata"]["__offset"].as_str().unwrap())
    };
    let mut got: Vec<_> = app.posts().iter().map(told).collect();
    got.sort();
    assert_eq!(got, ["/a02", "/a2", "/b13"]);
    let first = app.posts()[0].json();
    assert_eq!([&first["type"], &first["entries"][0]["event"]["source"]], ["com.dapr.event.sent.bulk", "shop"]);
}

#[test]
fn list_that_will_not_do_is_named_by_the_check() {
    let topic = Topic::new(1);
    let rule = json!({"rules": [{"match": "event.type ==", "path": "/a"}]});
    for (wanted, problem) in [
        (json!([]), "lists no subscription"),
        (json!({"topic": "a"}), "no list of subscriptions"),
        (json!([{"topic": topic.name}]), "with no route"),
        (json!([{"topic": topic.name, "routes": rule}]), "not valid CEL"),
        (json!([{"topic": "a b", "route": "/a"}]), "no topic's name"),
        (
            json!([{"topic": topic.name, "route": "/a", "deadLetterTopic": "absent"}]),
            "dead-letter topic absent does not exist",
        ),
    ] {
        let output = setup::check(&file(&topic, &dapr_app(wanted, ok), ""), 1);
        assert!(output.contains(problem), "{output}");
    }
}

#[test]
fn route_that_is_renamed_without_a_break_loses_nothing() {
    let (topic, renamed) = (Topic::new(1), Switch::default());
    let (is_renamed, name) = (renamed.clone(), topic.name.clone());
    let app = App::start(move |seen| {
        let path = if is_renamed.is_set() { "/new" } else { "/old" };
        let routes = json!({"rules": [{"match": "event.type == 'order'", "path": path}], "default": "/other"});
        match &*seen.path {
            "/dapr/subscribe" => Reply::json(json!([{"topic": name, "routes": routes}])),
            asked if asked == path || asked == "/other" => ok(seen),
            _ => Reply::status(404),
        }
    });
    let _sidecar = file(&topic, &app, "").serve(&[]);
    topic.write([Entry::of(json!({"type": "order", "traceid": TRACE}).to_string())]);
    assert_eq!(app.await_posts(1)[0].header("traceparent"), Some(TRACE));

    renamed.set();
    topic.write(["order", "other", "other"].map(|kind| envelope(kind, json!({}))));

    topic.await_committed(&[4]);
    assert_eq!(app.tries(1).last().unwrap().path, "/new");
}
