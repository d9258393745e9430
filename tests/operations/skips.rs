//! `outrigger retry` and `skip`.

use serde_json::json;

use super::{assert_includes, assert_mentions, operator::Operator, park, quickly, sidecar_under};
use crate::support::*;

#[test]
fn parked_record_is_named_and_skipped_and_stays_skipped_after_a_restart() {
    let topic = Topic::keyed(["ann", "bob", "eve", "joe", "eve"]);
    let mut sidecar = Sidecar::with(&quickly(&[]));
    let (mut stream, operator) = (sidecar.attach(topic.subscribe().by_key()), Operator::of(&topic.group, &[&sidecar]));
    park(&mut stream, 4, 2, "no such customer");

    let record = json!({"offset": 2, "key": "eve", "state": "RECORD_STATE_PARKED", "last_reason": "no such customer"});
    operator.await_partition(
        json!({"parked": 1, "waiting": 1, "backlog": 2, "blocking": record, "parked_records": [record]}),
    );
    assert_mentions(&operator.run("status"), &["eve", "no such customer"]);
    operator.await_lag(json!({"verdict": "VERDICT_ERR", "lag": 3, "backlog": 2}));
    sidecar.await_metric("outrigger_parked_records", &[("topic", &topic.name)], 1.0);

    assert_mentions(&operator.run("skip --partition 0 --offset 2"), &[&topic.name, "eve"]);

    assert_eq!(topic.committed(), [4]);
    assert_eq!(offsets(&stream.consume(1)), [4]);
    assert_eq!(stream.await_notice_about("RECORD_SKIPPED", &topic.name, 0).offset, Some(2));
    operator.await_lag(json!({"verdict": "VERDICT_OK", "lag": 0}));
    sidecar.await_metric("outrigger_parked_records", &[], 0.0);
    sidecar.await_metric("outrigger_records_skipped_total", &[("group", &topic.group), ("topic", &topic.name)], 1.0);
    sidecar.process.await_stderr("RECORD_SKIPPED");

    sidecar.stop();
    topic.fill(1);
    assert_eq!(offsets(&Sidecar::start().attach(topic.subscribe()).consume(1)), [5]);
}

#[test]
fn skip_above_the_blocking_record_outlives_a_crash() {
    let topic = Topic::filled(1, 4);
    let flags = ["--commit-interval", "1h", "-X", "session.timeout.ms=5000", "-X", "heartbeat.interval.ms=200"];
    let mut sidecar = Sidecar::with(&flags);
    let mut stream = sidecar.attach(topic.subscribe().unordered());
    let held = stream.hold(4);
    stream.settle(each_where(&held, reject, |offset| offset == 2));
    stream.await_notice("RECORD_PARKED");

    Operator::of(&topic.group, &[&sidecar]).run("skip --partition 0 --offset 2");
    sidecar.sigkill();

    assert_eq!(topic.done(), [2]);
    let next = Sidecar::start();
    assert_eq!(sorted_offsets(&next.attach(topic.subscribe().unordered()).consume_to(&topic, 4)), [0, 1, 3]);
}

#[test]
fn dry_run_of_a_skip_names_the_record_and_leaves_it() {
    let topic = Topic::keyed(["eve"]);
    let sidecar = Sidecar::start();
    let (mut stream, operator) = (sidecar.attach(topic.subscribe()), Operator::of(&topic.group, &[&sidecar]));
    park(&mut stream, 1, 0, "malformed");

    let answer = operator.answer("skip --partition 0 --offset 0 --dry-run");

    assert_includes(&answer, json!({"topic": topic.name, "record": {"offset": 0, "key": "eve"}}));
    assert_mentions(&operator.run("skip --partition 0 --offset 0 --dry-run").to_lowercase(), &["would", "eve"]);
    throughout(QUIET, || assert_eq!(topic.committed(), [0]));
    operator.await_partition(json!({"parked": 1}));
}

#[test]
fn record_that_waits_for_its_retry_is_sent_at_once_or_skipped_without_a_dead_letter() {
    let (topic, dead) = (Topic::filled(1, 2), Topic::new(1));
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().batches_of(1).endless_backoff().dead_letters_to(&dead.name));
    let operator = Operator::of(&topic.group, &[&sidecar]);
    let fail = |stream: &Stream, batch, attempts| {
        stream.settle([retry(&batch).because("timed out")]);
        let blocking = json!({"state": "RECORD_STATE_RETRYING", "attempts": attempts, "last_reason": "timed out"});
        operator.await_partition(json!({"blocking": blocking}));
    };
    let first = stream.batch();
    fail(&stream, first, 1);

    operator.run("retry --partition 0 --offset 0");
    let again = stream.batch();
    assert_eq!((again.records[0].offset, again.records[0].failed_attempts), (Some(0), 1));
    fail(&stream, again, 2);
    operator.run("skip --partition 0 --offset 0");

    assert_eq!(offsets(&stream.consume_to(&topic, 2)), [1]);
    assert_eq!(dead.read(0), []);
}

#[test]
fn retried_record_that_fails_is_parked_again_and_one_that_succeeds_frees_its_lane() {
    let topic = Topic::filled(1, 2);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().batches_of(1).max_attempts(1));
    let operator = Operator::of(&topic.group, &[&sidecar]);

    for attempts in [1, 2] {
        let batch = stream.batch();
        assert_eq!(offsets([&batch]), [0]);
        stream.settle([retry(&batch)]);
        operator.await_partition(json!({"parked": 1, "blocking": {"attempts": attempts}}));
        let answer = operator.answer("retry --partition 0 --offset 0");
        assert_includes(&answer, json!({"record": {"offset": 0, "state": "RECORD_STATE_PARKED"}}));
    }

    assert_eq!(offsets(&stream.consume_to(&topic, 2)), [0, 1]);
    operator.await_status(json!({"conditions": [], "partitions": [{"parked": 0}]}));
}

#[test]
fn undecodable_record_is_parked_again_by_a_retry_and_passed_by_a_skip() {
    let topic = Topic::new(1);
    topic.write([Entry::of("{"), Entry::of("{}")]);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().with(|it| it.set_value_format(Format::Json)));
    let operator = Operator::of(&topic.group, &[&sidecar]);
    let parked = json!({"parked": 1, "blocking": {"offset": 0}});
    operator.await_partition(parked.clone());

    operator.run("retry --partition 0 --offset 0");
    sidecar.await_metric("outrigger_records_undecodable_total", &[], 2.0);
    operator.await_partition(parked);
    operator.run("skip --partition 0 --offset 0");

    assert_eq!(values(&stream.consume_to(&topic, 2)), ["{}"]);
}

#[test]
fn record_that_is_held_done_or_unknown_is_refused() {
    let topic = Topic::filled(1, 2);
    let sidecar = Sidecar::start();
    let (mut stream, client) =
        (sidecar.attach(super::named("billing", topic.subscribe().batches_of(1))), sidecar.client());
    stream.consume(1);
    let held = stream.batch();

    for (offset, code, naming) in
        [(0, Code::NotFound, &*topic.name), (1, Code::FailedPrecondition, "billing"), (99, Code::NotFound, "99")]
    {
        let selector = Some(Selector { group: topic.group.clone(), topic: String::new(), partition: Some(0) });
        let retry = RetryRequest { selector: selector.clone(), offset: Some(offset), ..Default::default() };
        assert_refused(client.wait(client.admin().retry(retry)), code, naming);
        let skip = SkipRequest { selector, offset: Some(offset), ..Default::default() };
        assert_refused(client.wait(client.admin().skip(skip)), code, naming);
    }

    client.settle_and_commit([ack(&held)]).unwrap();
    assert_eq!(topic.committed(), [2]);
}

#[test]
fn partition_of_another_sidecar_is_refused_with_its_owner_and_found_among_several_addresses() {
    let topic = Topic::new(2);
    let (here, there) = (sidecar_under("classic"), sidecar_under("classic"));
    let mut ours = here.attach(topic.subscribe());
    ours.await_owning(2);
    let mut theirs = there.attach(topic.subscribe());
    let partition = theirs.await_owning(1)[0];
    ours.await_owning(1);
    topic.write([Entry::of("poison").partition(partition)]);
    park(&mut theirs, 1, 0, "malformed");
    let operator = Operator::of(&topic.group, &[&here]);
    topic.await_committed(&[0, 0]);
    let member = &*eventually("the owner", || {
        let lag = operator.lag();
        lag["partitions"][partition as usize]["member"].as_str().filter(|id| !id.is_empty()).map(str::to_owned)
    });

    for command in ["skip --offset 0", "retry --offset 0", "seek --to latest", "pause"] {
        assert_mentions(&operator.fail(&format!("{command} --partition {partition}"), 1), &[member, "127.0.0.1"]);
    }
    let elsewhere = json!([{"partition": partition, "member": member}]);
    let mut trial = outrigger(&["seek", "--to", "latest", "--dry-run", "--json", "--group", &topic.group]);
    let answer = Process::run(trial.args(["--address", here.address()]), 1).stdout().parse().unwrap();
    assert_includes(&answer, json!({"moves": [{}], "elsewhere": elsewhere}));

    Operator::of(&topic.group, &[&here, &there]).run(&format!("skip --partition {partition} --offset 0"));
    assert_eq!(topic.committed()[partition as usize], 1);
}

#[test]
fn demo_has_an_order_to_see_and_to_skip() {
    let demo = Sidecar::demo();
    let operator = Operator::of("shipping", &[&demo]);
    let stuck = eventually("a parked order", || {
        let status = operator.answer("status");
        status["subscriptions"][0]["partitions"].as_array()?.iter().find(|it| it["parked"] == 1).cloned()
    });
    let (partition, record) = (&stuck["partition"], &stuck["parked_records"][0]);
    assert_mentions(&demo.get("/").1, &["shipping", record["key"].as_str().unwrap()]);
    assert!(operator.answer("lag")["lag"].as_u64() > Some(0));

    let mut runbook = Runbook::of("Operations").with("2", partition).with("3", &record["offset"]);
    assert_mentions(&runbook.call([&demo]).run("status"), &["Blocking:", "(parked)"]);
    runbook.run("skip");

    demo.await_metric("outrigger_parked_records", &[("group", "shipping")], 0.0);
    let after = operator.answer(&format!("status --partition {partition}"))["subscriptions"][0]["partitions"][0].take();
    assert!(after["committed_offset"].as_i64() > record["offset"].as_i64(), "{after}");
}

#[test]
fn retry_of_an_undecodable_record_keeps_the_attempts_of_the_others() {
    let topic = Topic::new(1);
    topic.write([Entry::of("{}"), Entry::of("{")]);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().unordered().with(|it| it.set_value_format(Format::Json)));
    let operator = Operator::of(&topic.group, &[&sidecar]);
    let first = stream.hold(1);
    stream.settle(each_where(&first, retry, |_| true));
    assert_eq!(stream.batch().records[0].failed_attempts, 1);

    operator.run("retry --partition 0 --offset 1");

    assert_eq!(stream.batch().records[0].failed_attempts, 1);
}

#[test]
fn demo_refuses_a_time_since_its_broker_would_answer_with_the_end() {
    let demo = Sidecar::demo();
    let mut tail = outrigger(&["tail", "--address", demo.address(), "--topic", "orders", "--time", "15m"]);

    for complaint in [Operator::of("shipping", &[&demo]).fail("seek --to 2h", 1), Process::run(&mut tail, 1).stderr()] {
        assert_mentions(&complaint, &["the embedded broker cannot look up a time"]);
    }
}
