//! What only `exactly_once` promises, and where it is refused.

use super::*;
use crate::{
    access::{allow, allow_reading, sidecar_with},
    operations::operator::Operator,
    support::endpoint::{App, PushFile, Reply},
};

fn sorted(mut values: Vec<String>) -> Vec<String> {
    values.sort_by_key(|value| value.parse::<i64>().unwrap());
    values
}

#[test]
fn slow_record_delays_no_other_output_and_a_crash_repeats_none() {
    let (topic, out) = (Topic::filled(1, 20), Topic::new(1));
    let flags = [&ANY_TOPIC[..], &["--instance-id", "pod"]].concat();
    let mut sidecar = Sidecar::with(&flags);
    let mut stream = sidecar.attach(once(topic.subscribe().unordered(), true));
    let held = stream.hold(20);

    stream.settle(Vec::from_iter(held.iter().flat_map(|batch| copies(batch, &out)).filter(|it| it.offsets != [0])));
    eventually_eq("the outputs", numbers(1..20), || sorted(written(&out)));
    sidecar.sigkill();

    let sidecar = Sidecar::with(&flags);
    let mut stream = sidecar.attach(once(topic.subscribe().unordered(), true));
    work_until(&mut stream, &topic, 20, |batch| copies(batch, &out));
    eventually_eq("the outputs", numbers(0..20), || sorted(written(&out)));
}

#[test]
fn frozen_former_owner_writes_nothing() {
    let (topic, out) = (Topic::filled(1, 5), Topic::new(1));
    let flags = [&ANY_TOPIC[..], &["-X", "session.timeout.ms=6000"]].concat();
    let (mut former, next) = (Sidecar::with(&flags), Sidecar::with(&flags));
    let mut frozen = former.attach(once(topic.subscribe().unordered(), true));
    let held = frozen.hold(5);

    former.freeze();
    held.iter().for_each(|batch| frozen.settle(copies(batch, &out)));
    let mut stream = next.attach(once(topic.subscribe().unordered(), true));
    work_until(&mut stream, &topic, 5, |batch| copies(batch, &out));
    former.thaw();

    frozen.await_revoked();
    former.stop();
    assert_eq!(sorted(written(&out)), numbers(0..5));
}

#[test]
fn transactions_go_on_after_every_broker_was_down() {
    let mut kafka = Kafka::start(&kafka::Options { jvm_flags: kafka::QUICK_JVM, ..Default::default() });
    let [topic, out] = [(); 2].map(|()| Topic::planned(&kafka, 1).create(&kafka, &[]));
    let sidecar = Sidecar::launch(serve_command(&kafka.address()).args(ANY_TOPIC));
    let mut stream = sidecar.attach(once(topic.subscribe().unordered(), true));
    topic.fill(5);
    work_until(&mut stream, &topic, 5, |batch| copies(batch, &out));
    topic.fill(5);
    let held = stream.hold(5);

    kafka.stop();
    held.iter().for_each(|batch| stream.settle(copies(batch, &out)));
    kafka.restart();

    work_until(&mut stream, &topic, 10, |batch| copies(batch, &out));
    eventually_eq("the outputs", numbers(0..10), || sorted(written(&out)));
}

#[test]
fn acks_that_the_checkpoint_cannot_hold_wait_with_their_outputs() {
    const RECORDS: i64 = 12_000;
    let (topic, out, mut sidecar) = (Topic::filled(1, RECORDS as usize), Topic::new(1), Sidecar::with(&ANY_TOPIC));
    let mut stream = sidecar.attach(once(topic.subscribe().unordered().holding(RECORDS as u32), true));
    let (held, mut rng) = (stream.hold(RECORDS as usize), fastrand::Rng::with_seed(1));
    let acks: Vec<_> = held.iter().flat_map(|batch| copies(batch, &out)).filter(|_| rng.bool()).collect();
    let acked = acks.len();

    stream.settle(acks);
    assert!(stream.await_notice("CHECKPOINT_FULL").message.contains("the outputs of those acks wait"));
    assert_refused(stream.finish(), Code::Aborted, "checkpoint");
    sidecar.stop();

    let fitted = eventually("some outputs", || Some(written(&out).len()).filter(|&it| it > 0));
    assert!(fitted < acked, "{fitted} outputs fitted");
    let sidecar = Sidecar::with(&ANY_TOPIC);
    let mut stream = sidecar.attach(once(topic.subscribe().unordered(), true));
    work_until(&mut stream, &topic, RECORDS, |batch| copies(batch, &out));
    eventually("every output once", || (sorted(written(&out)) == numbers(0..RECORDS)).then_some(()));
}

#[test]
fn push_replies_and_an_operators_changes_go_by_transactions() {
    let (topic, out) = (Topic::keyed(["a", "b", "a"]), Topic::new(1));
    let app = App::start(|seen| match seen.method.as_str() {
        "POST" => Reply::new(if seen.offset() == 0 { 422 } else { 200 }, &[], &seen.offset().to_string()),
        _ => Reply::status(200),
    });
    let file = PushFile::new(&topic, &app.url(), &format!("exactly-once = true\npush-reply-topic = {:?}", out.name));
    let check = Process::run(serve_command(&broker().address()).args(["--config", &file.path(), "--check"]), 0);
    assert!(check.stdout().contains("transactions of it: ok"));
    let sidecar = file.serve(&[]);
    let operator = Operator::of(&topic.group, &[&sidecar]);
    sidecar.await_metric("outrigger_parked_records", &[], 1.0);
    assert!(operator.run("status").contains("exactly once"));

    operator.run("skip --partition 0 --offset 0");

    topic.await_committed(&[3]);
    eventually_eq("the replies", numbers(1..3), || written(&out));
    assert!(broker().tool("TransactionsCommand", &["list"]).contains(&format!("{}-outrigger-", topic.group)));
}

#[test]
fn it_is_refused_where_it_cannot_hold() {
    let (topic, servers) = (Topic::filled(1, 1), zookeeper().address());
    let pull = || PullRequest { subscription: once(topic.subscribe(), true).subscription, ..Default::default() };
    for (flags, cause) in [
        (&["-X", "isolation.level=read_uncommitted"][..], "read_uncommitted"),
        (&["--group-protocol", "zookeeper", "--zookeeper", &servers], "ZooKeeper"),
    ] {
        assert_refused(Sidecar::with(flags).client().pull(pull()), Code::FailedPrecondition, cause);
    }

    let sidecar = Sidecar::start();
    let mut ordinary = sidecar.attach(topic.subscribe());
    ordinary.batch();
    assert_refused(sidecar.client().pull(pull()), Code::FailedPrecondition, "subscription.exactly_once differs");
}

#[test]
fn missing_rights_are_named_and_a_forbidden_topic_holds_up_only_its_own_record() {
    let (topic, out, forbidden) = (Topic::filled(1, 2), Topic::new(1), Topic::new(1));
    allow_reading(&["--topic", &topic.name, "--topic", &forbidden.name, "--group", &topic.group]);
    let sidecar = sidecar_with(SASL_USER.1, &ANY_TOPIC);
    let subscribe = || once(topic.subscribe().unordered().backoff_ms(500, 500), true);
    let mut refused = sidecar.attach(subscribe());
    assert_refused(refused.await_end(), Code::PermissionDenied, "Write on the transactional ids");

    allow("Write", &["--transactional-id", &topic.group, "--topic", &out.name, "--resource-pattern-type", "prefixed"]);
    let mut stream = eventually("the right to count", || {
        let mut stream = sidecar.attach(subscribe());
        while stream.batches.is_empty() {
            stream.read().ok()?;
        }
        Some(stream)
    });
    let settle = |batch: &Batch| {
        let to = |offset| if offset == 0 { &forbidden } else { &out };
        Vec::from_iter(offsets([batch]).into_iter().map(|it| ack_with(batch, it, [output(to(it), &it.to_string())])))
    };
    let held = stream.hold(2);
    stream.settle(Vec::from_iter(held.iter().flat_map(settle)));

    assert!(stream.await_notice("OUTPUT_FAILED").message.contains(&format!("{} is forbidden", forbidden.name)));
    eventually_eq("the outputs", numbers(1..2), || written(&out));
    allow("Write", &["--topic", &forbidden.name]);
    work_until(&mut stream, &topic, 2, settle);
    eventually_eq("the outputs", (numbers(0..1), numbers(1..2)), || (written(&forbidden), written(&out)));
}
