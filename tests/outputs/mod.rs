//! Acks that carry outputs, with and without transactions. Outputs are read with `read_committed`.

mod pressure;
mod transactions;

use serde_json::json;

use crate::support::{stub_registry::StubRegistry, *};

const ANY_TOPIC: [&str; 2] = ["--allow-publish", ".*"];

fn output(topic: &Topic, value: &str) -> Output {
    let record = NewRecord { value_form: Some(new_record::ValueForm::ValueText(value.into())), ..Default::default() };
    Output { topic: topic.name.clone(), record: Some(record), ..Default::default() }
}

fn ack_with(batch: &Batch, offset: i64, outputs: impl Into<Vec<Output>>) -> Settlement {
    Settlement { outputs: outputs.into(), ..ack(batch).only([offset]) }
}

/// Acks each record with its offset as the output's value.
fn copies(batch: &Batch, to: &Topic) -> Vec<Settlement> {
    offsets([batch]).into_iter().map(|offset| ack_with(batch, offset, [output(to, &offset.to_string())])).collect()
}

fn written(topic: &Topic) -> Vec<String> {
    topic.read(0).into_iter().map(|it| String::from_utf8(it.value.unwrap()).unwrap()).collect()
}

fn numbers(offsets: std::ops::Range<i64>) -> Vec<String> {
    offsets.map(|offset| offset.to_string()).collect()
}

fn once(subscribe: Subscribe, exactly_once: bool) -> Subscribe {
    subscribe.with(|it| it.exactly_once = exactly_once)
}

/// Settles all that comes, until the topic is committed up to `end`.
fn work_until(stream: &mut Stream, topic: &Topic, end: i64, mut settle: impl FnMut(&Batch) -> Vec<Settlement>) {
    eventually_eq("the commit", vec![end], || {
        if let Some(batch) = stream.batch_within(Duration::from_millis(100)) {
            stream.settle(settle(&batch));
        }
        topic.committed()
    });
}

fn noise(len: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(len).collect()
}

fn in_both_modes(case: impl Fn(bool)) {
    [false, true].into_iter().for_each(case);
}

#[test]
fn outputs_of_a_key_keep_their_order_and_are_there_when_the_stream_has_finished() {
    in_both_modes(|exactly_once| {
        let (topic, out, sidecar) = (Topic::keyed(["one"; 50]), Topic::new(1), Sidecar::with(&ANY_TOPIC));
        let mut stream = sidecar.attach(once(topic.subscribe().by_key(), exactly_once));

        for _ in 0..50 {
            let batch = stream.batch();
            stream.settle(copies(&batch, &out));
        }
        stream.finish().unwrap();

        assert_eq!(topic.committed(), [50]);
        eventually_eq("the outputs", numbers(0..50), || written(&out));
        sidecar.await_metric("outrigger_outputs_total", &[("topic", &topic.name)], 50.0);
    });
}

#[test]
fn output_that_the_broker_never_takes_fails_its_own_record_and_no_other() {
    in_both_modes(|exactly_once| {
        let (topic, dead) = (Topic::keyed(["a", "b", "a", "c", "b", "a", "c", "a"]), Topic::new(1));
        let out = Topic::planned(broker(), 1).create(broker(), &[("max.message.bytes", "2000")]);
        let compacted = Topic::planned(broker(), 1).create(broker(), &[("cleanup.policy", "compact")]);
        let sidecar = Sidecar::with(&ANY_TOPIC);
        let mut stream = sidecar.attach(once(topic.subscribe().by_key().dead_letters_to(&dead.name), exactly_once));

        work_until(&mut stream, &topic, 8, |batch| {
            let outputs = |offset: i64| match offset {
                1 => output(&compacted, "it has no key"),
                2 => output(&out, &noise(3000)),
                _ => output(&out, &offset.to_string()),
            };
            offsets([batch]).into_iter().map(|offset| ack_with(batch, offset, [outputs(offset)])).collect()
        });

        let of = |offsets: &str| String::from_iter(written(&out).into_iter().filter(|it| offsets.contains(it)));
        eventually_eq("the outputs", 6, || written(&out).len());
        assert_eq!([of("057"), of("4"), of("36")], ["057", "4", "36"]);
        let mut letters = eventually("the dead letters", || Some(dead.read(0)).filter(|all| all.len() == 2));
        letters.sort_by_key(|letter| letter.header("outrigger.offset").to_owned());
        assert!(letters[0].header("outrigger.reason").contains("takes none without a key"));
        assert!(letters[1].header("outrigger.reason").contains("raise its max.message.bytes"));
    });
}

#[test]
fn invalid_outputs_are_found_among_many_that_share_their_batches() {
    in_both_modes(|exactly_once| {
        let (topic, dead, sidecar) = (Topic::filled(1, 200), Topic::new(1), Sidecar::with(&ANY_TOPIC));
        let compacted = Topic::planned(broker(), 1).create(broker(), &[("cleanup.policy", "compact")]);
        let mut stream = sidecar.attach(once(topic.subscribe().unordered().dead_letters_to(&dead.name), exactly_once));

        work_until(&mut stream, &topic, 200, |batch| {
            let mut acks = copies(batch, &compacted);
            for ack in acks.iter_mut().filter(|ack| ![70, 150].contains(&ack.offsets[0])) {
                let key = new_record::KeyForm::KeyText(ack.offsets[0].to_string());
                ack.outputs[0].record.as_mut().unwrap().key_form = Some(key);
            }
            acks
        });

        eventually_eq("the outputs", 198, || written(&compacted).len());
        eventually("two dead letters", || matches!(dead.dead_offsets()[..], [70, 150] | [150, 70]).then_some(()));
    });
}

#[test]
fn records_that_were_acked_together_with_a_bad_output_come_alone_and_only_one_is_rejected() {
    in_both_modes(|exactly_once| {
        let (topic, dead) = (Topic::filled(1, 4), Topic::new(1));
        let out = Topic::planned(broker(), 1).create(broker(), &[("max.message.bytes", "20000")]);
        let sidecar = Sidecar::with(&ANY_TOPIC);
        let mut stream =
            sidecar.attach(once(topic.subscribe().batches_of(4).dead_letters_to(&dead.name), exactly_once));

        work_until(&mut stream, &topic, 4, |batch| {
            let value = |offset: i64| if offset == 2 { noise(30_000) } else { offset.to_string() };
            let outputs = offsets([batch]).into_iter().map(|offset| output(&out, &value(offset))).collect();
            vec![Settlement { outputs, ..ack(batch) }]
        });

        eventually_eq("the dead letters", vec![2], || dead.dead_offsets());
        // Without transactions, the last may have been written before the refusal was known, and again after it.
        eventually("the last output", || written(&out).concat().trim_end_matches('3').ends_with("01").then_some(()));
        eventually_eq("the last output", Some("3".into()), || written(&out).pop());
        assert!(!exactly_once || written(&out).len() == 3);
    });
}

#[test]
fn record_waits_for_a_topic_that_is_missing_and_its_caller_is_told() {
    in_both_modes(|exactly_once| {
        let (topic, out, sidecar) = (Topic::filled(1, 1), Topic::planned(broker(), 1), Sidecar::with(&ANY_TOPIC));
        let mut stream = sidecar.attach(once(topic.subscribe().backoff_ms(100, 100), exactly_once));
        let batch = stream.batch();

        assert_refused(sidecar.client().settle_and_commit(copies(&batch, &out)), Code::Aborted, "does not exist");

        assert!(stream.await_notice("OUTPUT_FAILED").message.contains(&out.name));
        let again = stream.batch();
        assert_eq!((again.records[0].failed_attempts, topic.committed()), (1, vec![0]));
        stream.settle(copies(&again, &out));
        assert_eq!(stream.await_stale(&again.id).offsets, [0]);

        let out = out.create(broker(), &[]);
        work_until(&mut stream, &topic, 1, |batch| copies(batch, &out));
        eventually_eq("the outputs", numbers(0..1), || written(&out));
    });
}

#[test]
fn later_records_of_a_lane_come_again_behind_one_whose_output_was_refused() {
    in_both_modes(|exactly_once| {
        let (topic, out, late) = (Topic::filled(1, 8), Topic::new(1), Topic::planned(broker(), 1));
        let sidecar = Sidecar::with(&ANY_TOPIC);
        let subscribe = topic.subscribe().backoff_ms(100, 100).with(|it| it.exactly_once = exactly_once);
        let mut stream = sidecar.attach(subscribe);
        let settle = |batch: &Batch| {
            let mut acks = copies(batch, &out);
            acks.iter_mut().filter(|ack| ack.offsets == [3]).for_each(|ack| ack.outputs.push(output(&late, "3")));
            acks
        };
        eventually("the refusal", || {
            if let Some(batch) = stream.batch_within(Duration::from_millis(100)) {
                stream.settle(settle(&batch));
            }
            stream.has_notice("OUTPUT_FAILED").then_some(())
        });

        assert_refused(stream.finish(), Code::Aborted, "was undone");
        broker().create_topic(&late.name, 1, &[]);
        let mut stream = sidecar.attach(once(topic.subscribe(), exactly_once));
        work_until(&mut stream, &topic, 8, settle);
        eventually("the last outputs to be in order", || written(&out).ends_with(&numbers(3..8)).then_some(()));
    });
}

#[test]
fn output_is_encoded_and_one_that_does_not_fit_rejects_its_record() {
    let (topic, out, dead, registry) = (Topic::filled(1, 2), Topic::new(1), Topic::new(1), StubRegistry::start());
    registry.add_avro(1, json!("long"));
    registry.know_every_subject();
    let sidecar = Sidecar::with(&[&ANY_TOPIC[..], &["--schema-registry", &registry.url()]].concat());
    let mut stream = sidecar.attach(topic.subscribe().dead_letters_to(&dead.name));

    work_until(&mut stream, &topic, 2, |batch| {
        let encoded = |json| Output { value_encoding: Some(Encoding::default()), ..output(&out, json) };
        offsets([batch]).into_iter().map(|it| ack_with(batch, it, [encoded(["[]", "3"][it as usize])])).collect()
    });

    assert_eq!(Vec::from_iter(out.read(0).into_iter().map(|it| it.value.unwrap())), [[0, 0, 0, 0, 1, 6]]);
    assert!(dead.read(0)[0].header("outrigger.reason").starts_with("the output value does not fit the schema 1"));
}

#[test]
fn malformed_or_forbidden_output_refuses_the_whole_request() {
    let (topic, out) = (Topic::filled(1, 1), Topic::new(1));
    let sidecar = Sidecar::with(&["--allow-publish", &out.name]);
    let mut stream = sidecar.attach(topic.subscribe());
    let (batch, good) = (stream.batch(), output(&out, "fine"));
    let with = |output: Output| ack_with(&batch, 0, [good.clone(), output]);

    for (settlement, code, text) in [
        (with(output(&topic, "")), Code::PermissionDenied, "--allow-publish"),
        (with(Output { topic: "no name".into(), ..good.clone() }), Code::InvalidArgument, "outputs[1].topic"),
        (with(Output { record: None, ..good.clone() }), Code::InvalidArgument, "outputs[1].record"),
        (with(Output { record: Some(NewRecord::default()), ..good.clone() }), Code::InvalidArgument, "record.value"),
        (Settlement { outputs: vec![good.clone()], ..retry(&batch) }, Code::InvalidArgument, "OUTCOME_ACK"),
        (ack_with(&batch, 0, vec![good.clone(); 10_001]), Code::ResourceExhausted, "outputs"),
    ] {
        assert_refused(sidecar.client().settle([settlement]), code, text);
    }

    stream.ack(&batch);
    stream.finish().unwrap();
    assert_eq!((topic.committed(), written(&out)), (vec![1], Vec::new()));
}
