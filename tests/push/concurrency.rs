//! How many requests are out, and that a key has only one.

use std::thread::sleep;

use super::*;

/// It holds the record at offset 0 until the switch is set.
fn holding() -> (App, Switch) {
    let switch = Switch::default();
    let released = switch.clone();
    let app = App::start(move |seen| {
        if seen.offset() == 0 {
            released.wait();
        }
        ok(seen)
    });
    (app, switch)
}

#[test]
fn it_starts_slowly_and_stops_at_the_ceiling() {
    let (topic, gates) = (many_keys(100), [Switch::default(), Switch::default()]);
    let waits = gates.clone();
    let app = App::start(move |seen| {
        waits[usize::from(seen.offset() >= 40)].wait();
        ok(seen)
    });
    let _sidecar = push(&topic, &app, "push-concurrency = 20");

    for (gate, count) in gates.iter().zip([8, 60]) {
        app.await_posts(count);
        throughout(Duration::from_millis(300), || assert_eq!(app.posts().len(), count));
        gate.set();
    }

    topic.await_committed(&[100]);
    assert_eq!(app.posts().iter().map(|seen| seen.company).max(), Some(20));
}

#[test]
fn it_backs_off_when_the_endpoint_is_overloaded() {
    let topic = many_keys(400);
    let app = App::start(|seen| {
        sleep(Duration::from_millis(10));
        if seen.company > 4 { Reply::status(429) } else { ok(seen) }
    });

    let sidecar = push(&topic, &app, "max-attempts = 1");

    topic.await_committed(&[400]);
    assert!(sidecar.metric("outrigger_push_concurrency_limit", &[]).unwrap() < 16.0);
    assert!((401..700).contains(&app.posts().len()), "{}", app.posts().len());
}

#[test]
fn rate_limit_holds() {
    let (topic, app) = (many_keys(30), App::start(ok));
    let began = Instant::now();

    let _sidecar = push(&topic, &app, "max-rate = 10");

    assert!(app.await_posts(30)[29].at - began >= Duration::from_millis(1900));
}

#[test]
fn key_rests_for_another_timeout_after_one_has_passed() {
    let (topic, answered) = (Topic::keyed(["ann", "ann", "joe"]), Switch::default());
    let app = App::start(move |seen| {
        if seen.offset() == 0 && !answered.is_set() {
            answered.set();
            sleep(Duration::from_millis(3000));
        }
        ok(seen)
    });

    let sidecar = push(&topic, &app, "push-timeout = '2s'\nmax-attempts = 1");

    topic.await_committed(&[3]);
    assert_eq!(Vec::from_iter(app.posts()[2..].iter().map(|seen| (seen.offset(), seen.company))), [(0, 1), (1, 1)]);
    assert_eq!(sidecar.metric("outrigger_push_requests_total", &[("status", "timeout")]), Some(1.0));
}

#[test]
fn key_waits_for_its_request_though_a_seek_has_taken_the_record_back() {
    let (topic, (app, release)) = (Topic::keyed(["ann", "joe"]), holding());
    let sidecar = push(&topic, &app, "");
    app.await_posts(2);

    Process::run(&mut outrigger(&["seek", "--address", sidecar.address(), "--group", &topic.group, "--to", "0"]), 0);

    eventually("the other key to come again", || (app.tries(1).len() == 2).then_some(()));
    throughout(Duration::from_millis(500), || assert_eq!(app.tries(0).len(), 1));
    release.set();
    topic.await_committed(&[2]);
    assert_eq!(app.tries(0).len(), 2);
}

#[test]
fn partition_moves_only_when_its_requests_have_ended() {
    let (topic, (old_app, release), new_app) = (Topic::keyed(["ann", "ann"]), holding(), App::start(ok));
    let mut old = push(&topic, &old_app, "");
    old_app.await_posts(1);
    let _new = push(&topic, &new_app, "");

    old.sigterm();

    throughout(Duration::from_millis(3000), || assert_eq!(new_app.posts().len(), 0));
    release.set();
    old.await_clean_exit();
    topic.await_committed(&[2]);
    assert_eq!([&old_app, &new_app].map(|app| Vec::from_iter(app.posts().iter().map(Seen::offset))), [[0], [1]]);
}

#[test]
fn application_that_stops_first_has_its_last_answers_counted_and_gives_its_partitions_up() {
    let (topic, (old_app, release), new_app) = (Topic::keyed(["ann", "ann"]), holding(), App::start(ok));
    let dead = Topic::new(1);
    let mut old = PushFile::new(&topic, &old_app.url(), &strict(&dead)).serve(&["--linger", "0s"]);
    old_app.await_posts(1);

    old_app.stop_listening();
    topic.write([Entry::of("late").key("joe")]);
    old.await_metric("outrigger_push_endpoint_up", &[], 0.0);
    release.set();
    old.process.await_stderr("left the group");
    let _new = push(&topic, &new_app, &strict(&dead));

    topic.await_committed(&[3]);
    assert_eq!(([0, 1, 2].map(|offset| new_app.tries(offset).len()), dead.read(0)), ([0, 1, 1], vec![]));
    old.stop();
}
