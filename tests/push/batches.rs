//! Several records in one request.

use serde_json::{Value, json};

use super::{events::*, *};

#[test]
fn batch_is_a_list_of_events_across_partitions() {
    let (topic, app) = (Topic::new(2), App::start(|_| Reply::new(200, &[], "OK")));
    let first = [Entry::of([0xff]).key("ann"), Entry::default().key("gone")];
    topic.write(first.into_iter().chain([binary_event(), structured_event()].map(|it| it.partition(1))));

    let _sidecar = push(&topic, &app, "push-batch-size = 4\npush-batch-wait = '1h'");

    topic.await_committed(&[2, 2]);
    let [seen] = &app.posts()[..] else { panic!() };
    assert_eq!(seen.header("content-type"), Some("application/cloudevents-batch+json"));
    let event = |id: &str| seen.events().into_iter().find(|event| event["id"] == id).unwrap();
    let (bytes, tombstone) = (event("partition:0/offset:0"), event("partition:0/offset:1"));
    assert_eq!([&bytes["data_base64"], &bytes["kafkakey"]], ["/w==", "ann"]);
    assert_eq!([&tombstone["kafkatombstone"], &tombstone["data_base64"]], [&json!(true), &Value::Null]);
    assert_eq!([&event("order-7")["data"], &event("order-7")["tenant"]], [&json!({"n": 7}), &json!("acme")]);
    assert_eq!(event("order-8")["data"]["n"], 1_541_815_603_606_036_481_u64);
    assert_eq!(event("order-8")["kafkapartition"], 1);
}

#[test]
fn batch_that_is_not_full_goes_after_the_wait() {
    let (topic, app) = (many_keys(25), App::start(ok));

    let _sidecar = push(&topic, &app, "push-batch-size = 10\npush-batch-wait = '500ms'");

    topic.await_committed(&[25]);
    let mut sizes: Vec<_> = app.posts().iter().map(|seen| seen.offsets().len()).collect();
    sizes.sort();
    assert_eq!(sizes, [5, 10, 10]);
}

#[test]
fn each_record_has_its_own_outcome_and_reply() {
    let topic = many_keys(4);
    let (dead, replies) = (Topic::new(1), Topic::new(1));
    let result = |event: &Value| match (event["kafkaoffset"].as_str().unwrap(), event["kafkaattempt"] == 1) {
        ("0", _) => json!({"status": 200, "reply": {"n": 1}}),
        ("1", _) => json!({"status": 400, "reason": "no total"}),
        ("2", true) => json!({"status": 500}),
        _ => json!({"status": 204}),
    };
    let app = App::start(move |seen| Reply::json(seen.events().iter().map(result).collect()));

    let more =
        format!("push-batch-size = 4\ndead-letter-topic = {:?}\npush-reply-topic = {:?}", dead.name, replies.name);
    let _sidecar = push(&topic, &app, &more);

    topic.await_committed(&[4]);
    assert_eq!(Vec::from_iter(app.posts().iter().map(Seen::offsets)), [vec![0, 1, 2, 3], vec![2]]);
    assert_eq!(dead.read(0)[0].header("outrigger.reason"), "400 Bad Request: no total");
    let written: Vec<_> = replies.read(0).into_iter().map(|it| (it.key.unwrap(), it.value.unwrap())).collect();
    assert_eq!(written, [(b"key-0".into(), br#"{"n":1}"#.into())]);
}

#[test]
fn batch_that_fails_as_a_whole_is_split_in_order_and_only_the_bad_record_is_charged() {
    for (ordering, status) in [("ordering = 'partition'", 400), ("max-per-key = 50", 500), ("", 500)] {
        let topic = Topic::keyed((0..100).map(|offset| format!("key-{}", offset % 10)));
        let dead = Topic::new(1);
        let app = App::start(move |seen| if seen.offsets().contains(&37) { Reply::status(status) } else { ok(seen) });

        let _sidecar = push(&topic, &app, &format!("{}{ordering}\npush-batch-size = 100", strict(&dead)));

        topic.await_committed(&[100]);
        assert_eq!(dead.dead_offsets(), [37], "{ordering}");
        let posts = app.posts();
        let mut done: Vec<_> = posts.iter().map(Seen::offsets).filter(|it| !it.contains(&37)).flatten().collect();
        done.sort_by_key(|offset| offset % 10);
        let in_order: Vec<_> = (0..100).map(|n| n % 10 * 10 + n / 10).filter(|&offset| offset != 37).collect();
        assert_eq!(done, in_order, "{ordering}");
    }
}

#[test]
fn answer_that_cannot_be_read_is_never_taken_for_a_success() {
    let answers =
        [json!({"failed": [1]}), json!([{"status": 200}]), json!([200, 200]), json!([{"status": 7}, {"status": 200}])];
    let cases = answers.map(|answer| {
        let (topic, mended) = (many_keys(2), Switch::default());
        let is_mended = mended.clone();
        // The records may come back one by one, and one result would then be right.
        let app = App::start(move |seen| match (is_mended.is_set(), seen.offsets().len()) {
            (true, _) => ok(seen),
            (false, 1) => Reply::json(json!([])),
            (false, _) => Reply::json(answer.clone()),
        });
        (push(&topic, &app, "push-batch-size = 2\nmax-attempts = 1"), topic, app, mended)
    });

    for (_sidecar, topic, app, mended) in &cases {
        app.await_posts(2);
        assert_eq!(topic.committed(), [0]);
        mended.set();
        topic.await_committed(&[2]);
    }
}

#[test]
fn record_that_breaks_every_batch_that_it_is_in_ends_up_alone() {
    let topic = many_keys(8);
    let dead = Topic::new(1);
    let app = App::start(|seen| if seen.offsets().contains(&3) { Reply(Vec::new()) } else { ok(seen) });

    let _sidecar = push(&topic, &app, &format!("{}push-batch-size = 8", strict(&dead)));

    trickle(&topic, || topic.committed()[0] >= 8);
    assert_eq!(dead.dead_offsets(), [3]);
}

#[test]
fn replies_of_a_key_keep_their_order_when_an_earlier_record_fails() {
    let (topic, replies) = (Topic::keyed(["one"; 3]), Topic::new(1));
    let app = App::start(|seen| {
        let result = |event: &serde_json::Value| match (event["kafkaoffset"].as_str(), event["kafkaattempt"].as_i64()) {
            (Some("0"), Some(1)) => json!({"status": 500}),
            (offset, _) => json!({"status": 200, "reply": offset}),
        };
        Reply::json(seen.events().iter().map(result).collect())
    });

    let _sidecar =
        push(&topic, &app, &format!("push-batch-size = 3\nmax-per-key = 3\npush-reply-topic = {:?}", replies.name));

    topic.await_committed(&[3]);
    let values: Vec<_> = replies.read(0).into_iter().map(|it| it.value.unwrap()).collect();
    assert_eq!(values, [br#""0""#, br#""1""#, br#""2""#]);
}

#[test]
fn batch_that_must_wait_is_split_to_find_the_key() {
    let topic = many_keys(20);
    let app =
        App::start(
            |seen| if seen.offsets().contains(&3) { Reply::new(409, &["retry-after: 600"], "") } else { ok(seen) },
        );

    let sidecar = push(&topic, &app, "push-batch-size = 20");

    sidecar.await_metric("outrigger_backlog_records", &[("group", &topic.group)], 1.0);
}
