//! How far behind a group is in time, and when it will have caught up.

use serde_json::{Value, json};

use super::{assert_mentions, monitor::Monitor, now_ms, operator::Operator, quickly, stock::commit};
use crate::support::*;

const MINUTE_MS: i64 = 60_000;

/// The record at offset N was written 60 - N minutes ago.
fn hour_of_records() -> Topic {
    let topic = Topic::new(1);
    topic.write((0..60).map(|offset| Entry::of("order").at(now_ms() - (60 - offset) * MINUTE_MS)));
    topic
}

fn seconds(duration: &Value) -> Option<f64> {
    duration.as_str()?.strip_suffix('s')?.parse().ok()
}

/// The search is exact to a fiftieth, and the case itself takes time.
#[track_caller]
fn await_minutes(expected: f64, mut seconds: impl FnMut() -> Option<f64>) {
    let is_near = |minutes: &f64| (expected - 0.1..expected + 2.5).contains(minutes);
    eventually_eq("the minutes", Some(expected), || {
        seconds().map(|it| it / 60.0).map(|it| if is_near(&it) { expected } else { it })
    });
}

#[test]
fn age_of_the_oldest_record_is_in_lag_status_the_pages_and_metrics() {
    let topic = hour_of_records();
    commit(&topic, &[20]);
    let (sidecar, monitor) = (Sidecar::with(&quickly(&["--intervals", "1000"])), Monitor::of(&topic, &[]));
    let operator = Operator::of(&topic.group, &[&sidecar]);

    await_minutes(40.0, || seconds(&operator.lag()["delay"]["oldest_age"]));
    await_minutes(40.0, || monitor.lag(&topic.group)["oldest_age_seconds"].as_f64());
    await_minutes(40.0, || monitor.metric("outrigger_monitor_oldest_age_seconds", &[]));
    assert_mentions(&operator.run("lag"), &["The oldest record that is not done is 4", "OLDEST"]);

    let mut stream = sidecar.attach(topic.subscribe().holding(0));
    stream.await_assigned();
    operator.run("pause");
    stream.set_window(Window { max_records: Some(1000), ..Window::default() });
    let delay = || operator.answer("status")["subscriptions"][0]["delay"].take();
    await_minutes(40.0, || seconds(&delay()["oldest_age"]).filter(|age| *age > 0.0));
    await_minutes(40.0, || sidecar.metric("outrigger_group_oldest_age_seconds", &[]));
    sidecar.await_metric("outrigger_group_catch_up_seconds", &[], f64::INFINITY);
    sidecar.await_metric("outrigger_group_paused_records", &[], 40.0);
    for page in [sidecar.get("/").1, monitor.get(&format!("/?cluster=local&group={}", topic.group)).1] {
        assert!(page.contains("behind") && !page.contains("✓"), "{page}");
    }

    operator.run("resume");
    stream.consume_to(&topic, 60);
    operator.await_lag(json!({"delay": {"oldest_age": "0s", "catch_up_in": "0s"}}));
    operator.await_status(json!({"delay": {"oldest_age": "0s"}}));
}

#[test]
fn group_that_gains_ground_far_behind_has_a_time_and_no_plain_ok() {
    let (topic, sidecar) = (Topic::new(1), Sidecar::with(&quickly(&[])));
    topic.write((0..5000).map(|offset| Entry::of("order").at(now_ms() - 40 * MINUTE_MS + offset)));
    let operator = Operator::of(&topic.group, &[&sidecar]);
    let mut stream = sidecar.attach(topic.subscribe().batches_of(1));

    eventually("a time", || {
        stream.consume(1);
        let lag = operator.lag();
        (lag["verdict"] == "VERDICT_OK" && seconds(&lag["delay"]["catch_up_in"]) > Some(30.0)).then_some(())
    });
    eventually("the words", || {
        stream.consume(1);
        let printed = operator.run("lag");
        (printed.contains("BEHIND, though it moves") && printed.contains("caught up in about")).then_some(())
    });
}
