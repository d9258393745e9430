//! What each answer costs a record.

use super::*;

#[test]
fn status_decides_and_the_body_is_the_reason() {
    let topic = many_keys(30);
    let dead = Topic::new(1);
    let app = App::start(|seen| match (seen.offset(), seen.header("ce-kafkaattempt").unwrap()) {
        (1, _) => Reply::new(422, &[], &format!("total is\nmissing{}", "!".repeat(5000))),
        (2, "1") => Reply::status(500),
        (3, _) => Reply::new(409, &[], "conflict"),
        _ => Reply::new(200, &[], "anything"),
    });

    let more = format!("max-attempts = 3\ninitial-backoff = '50ms'\ndead-letter-topic = {:?}", dead.name);
    let _sidecar = push(&topic, &app, &more);

    topic.await_committed(&[30]);
    assert_eq!([1, 2, 3].map(|offset| app.tries(offset).len()), [1, 2, 3]);
    let reasons: Vec<_> = dead.read(0).iter().map(|it| it.header("outrigger.reason").to_owned()).collect();
    assert!(reasons[0].starts_with("422 Unprocessable Entity: total is missing!") && reasons[0].len() < 600);
    assert_eq!(reasons[1..], ["409 Conflict: conflict"]);
}

/// With one lane and one attempt, the breaker's free dead letter is as near as it can be.
#[test]
fn endpoint_that_is_down_or_wrongly_named_costs_no_dead_letter() {
    let elsewhere = App::start(ok);
    let replies = [307, 400, 401, 403, 404, 405, 415, 429, 502, 503, 504]
        .map(|status| Reply::new(status, &[&format!("location: {}", elsewhere.url())], "").0);
    let cases = replies.into_iter().chain([b"".into(), b"\0\xffgarbage".into()]).map(|bytes| {
        let (topic, mended) = (Topic::keyed(["one"; 3]), Switch::default());
        let (dead, is_mended) = (Topic::new(1), mended.clone());
        let app = App::start(move |seen| if is_mended.is_set() { ok(seen) } else { Reply(bytes.clone()) });
        (push(&topic, &app, &strict(&dead)), topic, dead, app, mended)
    });

    for (_sidecar, topic, dead, app, mended) in &cases.collect::<Vec<_>>() {
        app.await_posts(3);
        mended.set();
        topic.await_committed(&[3]);
        assert_eq!(dead.read(0), []);
        assert!(app.posts().iter().all(|seen| seen.header("ce-kafkaattempt") == Some("1")));
    }
    assert_eq!(elsewhere.seen().len(), 0);
}

#[test]
fn wrong_path_opens_the_breaker_with_its_reason() {
    let (topic, mended) = (many_keys(200), Switch::default());
    let (dead, is_mended) = (Topic::new(1), mended.clone());
    let app = App::start(move |seen| if is_mended.is_set() { ok(seen) } else { Reply::new(404, &[], "no such page") });
    let sidecar = push(&topic, &app, &strict(&dead));

    sidecar.await_metric("outrigger_breaker_open", &[("group", &topic.group)], 1.0);
    let status = Process::run(&mut outrigger(&["status", "--address", sidecar.address()]), 0).stdout();
    assert!(status.contains("404 Not Found: no such page"), "{status}");
    mended.set();

    topic.await_committed(&[200]);
    assert_eq!(dead.read(0), []);
}

#[test]
fn record_that_fails_like_an_endpoint_is_charged_while_others_succeed() {
    let topic = many_keys(3);
    let dead = Topic::new(1);
    let app = App::start(|seen| match seen.offset() {
        0 => Reply::status(404),
        1 => Reply(Vec::new()),
        2 => Reply::status(429),
        _ => ok(seen),
    });

    let _sidecar = push(&topic, &app, &strict(&dead));

    trickle(&topic, || app.tries(2).len() > 3 && dead.dead_offsets().len() == 2);
    assert!(matches!(dead.dead_offsets()[..], [0, 1] | [1, 0]));
}

#[test]
fn retry_after_on_429_holds_everything_and_costs_no_attempt() {
    let (topic, refused) = (many_keys(3), Switch::default());
    let app = App::start(move |seen| {
        let reply = if refused.is_set() { ok(seen) } else { Reply::new(429, &["retry-after: 2"], "") };
        refused.set();
        reply
    });

    let _sidecar = push(&topic, &app, "push-concurrency = 1\nmax-attempts = 1");

    topic.await_committed(&[3]);
    let posts = app.posts();
    assert!(posts[1].at - posts[0].at >= Duration::from_millis(2000));
    assert!(posts.iter().all(|seen| seen.header("ce-kafkaattempt") == Some("1")));
}

#[test]
fn retry_after_on_another_status_holds_only_its_key() {
    let topic = Topic::keyed(["ann", "ann", "joe"]);
    let app = App::start(|seen| if seen.offset() == 0 { Reply::new(409, &["retry-after: 600"], "") } else { ok(seen) });
    let sidecar = push(&topic, &app, "push-concurrency = 1\nmax-attempts = 1");

    sidecar.await_metric("outrigger_backlog_records", &[("group", &topic.group)], 2.0);

    assert_eq!(Vec::from_iter(app.posts().iter().map(Seen::offset)), [0, 2]);
    assert!(sidecar.metric("outrigger_next_try_seconds", &[]).unwrap() > 500.0);
}

#[test]
fn bad_replica_costs_no_dead_letter() {
    let (topic, dead, rng) = (many_keys(1), Topic::new(1), std::sync::Mutex::new(fastrand::Rng::with_seed(1)));
    let app = App::start(move |seen| if rng.lock().unwrap().u8(..100) < 30 { Reply::status(502) } else { ok(seen) });
    let _sidecar = push(&topic, &app, &strict(&dead));

    trickle(&topic, || app.posts().len() > 1500);

    assert_eq!(dead.read(0), []);
}

#[test]
fn record_that_kills_the_application_becomes_a_dead_letter() {
    let (topic, dead, (kill, killed)) = (many_keys(1), Topic::new(1), std::sync::mpsc::channel());
    let app = App::start(move |seen| {
        if seen.offset() == 0 {
            kill.send(()).unwrap();
            std::thread::sleep(Duration::from_secs(2));
            return Reply(Vec::new());
        }
        ok(seen)
    });
    let _sidecar = push(&topic, &app, &strict(&dead));
    let mut down_since = None;

    trickle(&topic, || {
        if killed.try_recv().is_ok() {
            app.kill();
            down_since = Some(Instant::now());
        }
        if down_since.take_if(|since| since.elapsed() > Duration::from_millis(500)).is_some() {
            app.listen();
        }
        topic.committed()[0] > 0
    });

    assert_eq!(dead.dead_offsets(), [0]);
}

#[test]
fn keys_that_are_always_throttled_do_not_take_every_turn() {
    let topic = many_keys(60);
    let app = App::start(|seen| if seen.offset() < 10 { Reply::new(429, &["retry-after: 1"], "") } else { ok(seen) });

    let sidecar = push(&topic, &app, "");

    sidecar.await_metric("outrigger_backlog_records", &[("group", &topic.group)], 10.0);
}
