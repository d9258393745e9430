//! The breaker, as an operator sees and overrides it. `src/delivery/tests/outages.rs` has its many cases.

use serde_json::json;

use super::{assert_includes, assert_mentions, operator::Operator};
use crate::support::{browser::Browser, *};

const REASON: &str = "<b>connection refused</b>";

/// Settles each record that comes by `outcome`, until `is_done`.
#[track_caller]
fn serve(stream: &mut Stream, outcome: impl Fn(&Batch) -> Settlement, mut is_done: impl FnMut(&Stream) -> bool) {
    eventually("the end of the work", || {
        while let Some(batch) = stream.batch_within(Duration::from_millis(20)) {
            stream.settle([outcome(&batch)]);
        }
        is_done(stream).then_some(())
    });
}

fn fail_until_open(stream: &mut Stream) {
    serve(stream, |batch| retry(batch).because(REASON), |stream| stream.has_notice("BREAKER_OPEN"));
}

#[test]
fn outage_shows_everywhere_and_ends_by_itself_with_no_dead_letter() {
    let (topic, dead) = (Topic::filled(3, 30), Topic::new(1));
    let sidecar = Sidecar::start();
    let (operator, group) = (Operator::of(&topic.group, &[&sidecar]), [("group", &*topic.group)]);
    let subscribe = topic.subscribe().unordered().backoff_ms(50, 50).max_attempts(3).dead_letters_to(&dead.name);
    let mut stream = sidecar.attach(subscribe);

    fail_until_open(&mut stream);

    assert_mentions(&stream.await_notice("BREAKER_OPEN").message, &[REASON, "outrigger breaker off"]);
    let status = operator.await_status(json!({"breaker": {"state": "BREAKER_STATE_OPEN", "reason": REASON}}));
    assert_includes(&status["partitions"][0]["blocking"], json!({"attempts": 0}));
    assert_mentions(&operator.run("status"), &["Breaker: OPEN", REASON]);
    sidecar.await_metric("outrigger_breaker_open", &group, 1.0);
    let mut browser = Browser::start();
    browser.open(&format!("http://{}/", sidecar.http_address));
    for text in ["BREAKER OPEN", REASON] {
        browser.await_text(text);
    }
    assert!(!browser.text().contains("outrigger skip"));

    serve(&mut stream, ack, |_| topic.committed().iter().sum::<i64>() == 90);

    sidecar.await_metric("outrigger_breaker_open", &group, 0.0);
    sidecar.await_metric("outrigger_dead_letters_total", &group, 0.0);
    assert!(!sidecar.process.stderr().contains(REASON), "a client's reason is in the log");
}

#[test]
fn operator_turns_the_breaker_off_to_clear_a_flood_of_poison() {
    let (topic, dead) = (Topic::filled(2, 10), Topic::new(1));
    let sidecar = Sidecar::start();
    let operator = Operator::of(&topic.group, &[&sidecar]);
    let subscribe = topic.subscribe().batches_of(1).backoff_ms(10, 10).max_attempts(2).dead_letters_to(&dead.name);
    let mut stream = sidecar.attach(subscribe);
    fail_until_open(&mut stream);

    let mut runbook = Runbook::of("Clearing a flood of bad records").on(&topic);
    assert_mentions(&runbook.call([&sidecar]).run("breaker off"), &["OFF for another"]);
    stream.await_notice("BREAKER_OFF");
    serve(&mut stream, retry, |_| topic.committed() == [10, 10]);

    sidecar.await_metric("outrigger_dead_letters_total", &[("group", &topic.group)], 20.0);
    assert_mentions(&runbook.run("breaker on"), &["closed"]);
    operator.await_status(json!({"conditions": []}));
    assert_mentions(&operator.fail("breaker off --for 2d", 2), &["24h"]);
}
