//! A record that a client holds and never finishes.

use serde_json::json;

use super::{assert_mentions, named, operator::Operator};
use crate::support::{browser::Browser, *};

fn hung(batch: &Batch, offset: i64) -> Settlement {
    Settlement { hung: true, ..extend(batch).only([offset]).because("timed out after 10m") }
}

#[test]
fn record_that_is_only_extended_is_named_everywhere_and_the_notices_command_frees_it() {
    let topic = Topic::keyed(["stuck", "stuck"]);
    let sidecar = Sidecar::start();
    let operator = Operator::of(&topic.group, &[&sidecar]);
    let mut stream = sidecar.attach(named("pod-7", topic.subscribe().by_key().deadline_ms(3000)));
    let batch = stream.batch();
    stream.settle([extend(&batch).delay_ms(3_600_000)]);

    let notice = stream.await_notice("RECORD_STALLED");

    assert_mentions(&notice.message, &["pod-7", "offset 0"]);
    operator.await_partition(json!({
        "state": "PARTITION_STATE_STALLED",
        "stalled_records": [{"offset": 0, "key": "stuck", "holder": "pod-7#1"}],
    }));
    assert_mentions(&operator.run("status"), &["stalled", "Stalled:", "held by \"pod-7#1\" for"]);
    sidecar.await_metric("outrigger_stalled_records", &[], 1.0);
    let mut browser = Browser::start();
    browser.open(&format!("http://{}/", sidecar.http_address));
    for text in ["STALLED", "held by pod-7#1", "--take-back"] {
        browser.await_text(text);
    }
    assert_mentions(&operator.fail("skip --partition 0 --offset 0", 1), &["pod-7", "--take-back"]);

    let advice: Vec<_> = notice.message.split('`').nth(1).unwrap().split(' ').skip(1).collect();
    Process::run(outrigger(&advice).args(["--address", sidecar.address()]), 0);

    stream.await_withdrawn(&batch);
    assert_eq!(offsets(&stream.consume(1)), [1]);
    topic.await_committed(&[2]);
    operator.await_status(json!({"conditions": [], "partitions": [{"state": "PARTITION_STATE_FLOWING"}]}));
}

#[test]
fn hung_record_is_reported_at_once_and_alone_is_charged_when_its_stream_breaks() {
    let topic = Topic::keyed(["ann", "joe", "sue"]);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().by_key().backoff_ms(1, 1));
    let held = stream.hold(3);
    let batch = held.iter().find(|batch| offsets([*batch]).contains(&1)).unwrap();

    stream.settle([hung(batch, 1)]);
    let notice = stream.await_notice("RECORD_STALLED");
    assert_eq!(notice.offset, Some(1));
    assert_mentions(&notice.message, &["timed out after 10m"]);
    let mut next = sidecar.attach(topic.subscribe().by_key());
    next.assert_no_batch();
    drop(stream);

    let again = next.consume(3);
    let mut attempts: Vec<_> = records(&again).iter().map(|record| (record.offset(), record.failed_attempts)).collect();
    attempts.sort_unstable();
    assert_eq!(attempts, [(0, 0), (1, 1), (2, 0)]);
}

#[test]
fn operator_dead_letters_a_held_record_also_while_its_partition_drains() {
    let (topic, dead) = (Topic::filled(1, 2), Topic::new(1));
    let mut sidecar = Sidecar::start();
    let operator = Operator::of(&topic.group, &[&sidecar]);
    let mut stream = sidecar.attach(topic.subscribe().batches_of(1).dead_letters_to(&dead.name));
    let batch = stream.batch();
    assert_mentions(&operator.fail("reject --partition 0 --offset 1", 1), &["not had its turn"]);
    operator.run("retry --partition 0 --offset 0 --take-back");
    stream.await_withdrawn(&batch);
    assert_eq!(offsets([&stream.batch()]), [0]);
    sidecar.sigterm();
    stream.await_revoking();

    operator.run("reject --partition 0 --offset 0 --take-back --reason hangs");

    sidecar.await_clean_exit();
    assert_eq!(dead.read(0)[0].header("outrigger.reason"), "hangs");
    assert_eq!(topic.committed(), [1]);
}

#[test]
fn runbooks_commands_work_as_written() {
    let (topic, dead) = (Topic::filled(2, 1), Topic::new(1));
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe().dead_letters_to(&dead.name));
    let held = stream.hold(2);
    stream.settle([hung(&held[0], 0), hung(&held[1], 0)]);
    sidecar.await_metric("outrigger_stalled_records", &[], 2.0);

    let mut runbook = Runbook::of("A handler that hangs").on(&topic);
    assert_mentions(&runbook.call([&sidecar]).run("status"), &["Stalled:"]);
    runbook.run("reject");
    runbook.run("skip");

    topic.await_committed(&[1, 1]);
    assert_eq!(dead.dead_offsets(), [0]);
}

#[test]
fn reject_needs_a_dead_letter_topic() {
    let topic = Topic::filled(1, 1);
    let sidecar = Sidecar::start();
    let mut stream = sidecar.attach(topic.subscribe());
    let batch = stream.batch();

    let refusal = Operator::of(&topic.group, &[&sidecar]).fail("reject --partition 0 --offset 0 --take-back", 1);

    assert_mentions(&refusal, &["no dead-letter topic", "skip"]);
    assert_eq!(sidecar.client().settle([ack(&batch)]).unwrap(), []);
}

#[test]
fn ack_deadline_that_passes_on_a_live_stream_is_abandoned_work() {
    let (topic, sidecar) = (Topic::filled(1, 1), Sidecar::start());
    let mut stream = sidecar.attach(topic.subscribe().deadline_ms(1000));

    stream.batch();

    assert!(stream.await_notice("WORK_ABANDONED").message.contains("the ack deadline passed"));
}
