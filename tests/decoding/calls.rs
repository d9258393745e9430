//! The formats in each call and command.

use super::{
    writers::{Case, assert_decoded, python},
    *,
};

/// Keys and values, all three kinds of schema, and many versions.
fn mixed() -> Vec<&'static Case> {
    ["change data capture", "protobuf references", "versions", "json schema"].map(python).concat()
}

fn json_lines(process: &Process) -> Vec<Value> {
    process.stdout().lines().map(|line| parse(line.as_bytes())).collect()
}

#[test]
fn consume_decodes_many_schemas_in_one_topic_in_order() {
    let cases = mixed();
    let (topic, sidecar) = (Topic::of_cases(&cases), Sidecar::asking(&registry().url()));

    let mut stream = sidecar.attach(topic.subscribe_decoded().keys_as(Format::Registry));

    assert_decoded(&stream.consume(cases.len()), &cases);
    topic.await_committed(&[cases.len() as i64]);
}

#[test]
fn pull_decodes_and_its_text_is_the_json() {
    let cases = mixed();
    let (topic, sidecar) = (Topic::of_cases(&cases), Sidecar::asking(&registry().url()));
    let subscription = topic.subscribe_decoded().keys_as(Format::Registry).subscription;
    let (client, request) = (sidecar.client(), PullRequest { subscription, text: true, ..topic.pull() });

    let mut batches = Vec::new();
    while records(&batches).len() < cases.len() {
        let pulled = client.pull(request.clone()).unwrap().batches;
        client.settle(pulled.iter().map(ack).collect::<Vec<_>>()).unwrap();
        assert!(!pulled.is_empty());
        batches.extend(pulled);
    }

    assert_decoded(&batches, &cases);
    for record in records(&batches) {
        assert_eq!((record.key_text.as_bytes(), record.value_text.as_bytes()), (record.key(), record.value()));
    }
}

#[test]
fn record_that_is_retried_comes_decoded_again() {
    let (stub, topic) = (StubRegistry::start().knowing([1]), Topic::holding([numbered(1, 7)]));
    let sidecar = Sidecar::asking(&stub.url());
    let mut stream = sidecar.attach(topic.subscribe_decoded());

    let first = stream.batch();
    stream.settle([retry(&first).delay_ms(0)]);

    let again = stream.batch();
    assert_eq!((numbers([&first, &again]), &*again.records[0].value_schema), (vec![7, 7], "1"));
}

#[test]
fn text_and_json_are_untouched_and_need_no_registry() {
    let entry = Entry::of(" {\"big\": 12345678901234567890123,\n\"e\": 1E400 } ").key("größe\0");
    let (topic, sidecar) = (Topic::holding([entry.clone(), Entry::of("0").key("")]), Sidecar::start());

    let batches = sidecar.attach(topic.subscribe().keys_as(Format::Text).values_as(Format::Json)).consume(2);

    let [first, second] = records(&batches)[..] else { unreachable!() };
    assert_eq!((first.key(), first.value(), &*first.value_schema), (&*entry.key.unwrap(), &*entry.value.unwrap(), ""));
    assert_eq!((second.key.as_deref(), second.value()), (Some(&b""[..]), &b"0"[..]));
}

#[test]
fn tombstone_with_headers_is_a_tombstone_under_every_format() {
    let headers = vec![("__value_schema_id", Some(framed(9, &[]))), ("trace", Some(b"abc".to_vec())), ("null", None)];
    let topic = Topic::holding([Entry { headers: headers.clone(), ..Entry::default() }]);
    let stub = StubRegistry::start();
    let sidecar = Sidecar::asking(&stub.url());

    for format in [Format::Bytes, Format::Text, Format::Json, Format::Registry] {
        let subscribe = subscribe(&format!("{}-{format:?}", topic.group), &[&topic.name]);
        let batch = sidecar.attach(subscribe.keys_as(format).values_as(format)).batch();

        let record = &batch.records[0];
        assert!(record.tombstone && record.key.is_none() && record.value.is_none(), "{format:?}: {record:?}");
        assert_eq!((&*record.key_schema, &*record.value_schema), ("", ""));
        let kept = record.headers.iter().map(|header| (&*header.name, header.value.as_deref().map(Vec::from)));
        assert_eq!(kept.collect::<Vec<_>>(), headers);
    }
    assert!(stub.requests().is_empty());
}

#[test]
fn lanes_go_by_the_original_bytes_of_a_key() {
    // All three keys decode to the same JSON.
    let topic = Topic::keyed([1, 2, 1].map(|id| framed(id, &long(5))));
    let stub = StubRegistry::start().knowing([1, 2]);
    let sidecar = Sidecar::asking(&stub.url());
    let mut stream = sidecar.attach(topic.subscribe().keys_as(Format::Registry).by_key());

    let held = stream.hold(2);
    assert_eq!(sorted_offsets(&held), [0, 1]);
    assert!(records(&held).iter().all(|record| parse(record.key()) == json!({"n": 5})));
    stream.assert_no_batch();

    held.iter().for_each(|batch| stream.ack(batch));
    assert_eq!(offsets(&stream.consume(1)), [2]);
}

#[test]
fn registry_format_is_refused_without_a_registry() {
    let (topic, sidecar) = (Topic::new(1), Sidecar::start());
    let client = sidecar.client();
    let pull = PullRequest { subscription: topic.subscribe().keys_as(Format::Registry).subscription, ..topic.pull() };

    assert_refused(client.attach(topic.subscribe_decoded()), Code::FailedPrecondition, "--schema-registry");
    assert_refused(client.pull(pull), Code::FailedPrecondition, "--schema-registry");
    assert_refused(client.tail(topic.tail_decoded()), Code::FailedPrecondition, "--schema-registry");
}

#[test]
fn clients_must_agree_on_formats_while_attached() {
    let (stub, topic) = (StubRegistry::start().knowing([1]), Topic::holding([numbered(1, 7)]));
    let sidecar = Sidecar::asking(&stub.url());
    let mut raw = sidecar.attach(topic.subscribe());
    assert_eq!(raw.batch().records[0].value(), framed(1, &long(7)));

    let client = sidecar.client();
    assert_refused(client.attach(topic.subscribe_decoded()), Code::FailedPrecondition, "value_format");
    assert_refused(client.attach(topic.subscribe().keys_as(Format::Text)), Code::FailedPrecondition, "key_format");

    raw.finish().unwrap();
    let mut decoded = eventually("the other format to be taken", || client.attach(topic.subscribe_decoded()).ok());
    assert_eq!(numbers(&decoded.consume(1)), [7]);
}

#[test]
fn commands_print_decoded_json_as_json() {
    let cases = python("change data capture");
    let (topic, sidecar) = (Topic::of_cases(&cases), Sidecar::asking(&registry().url()));
    let count = cases.len().to_string();

    for command in [&["tail", "--beginning"][..], &["consume", "--group", &topic.group]] {
        let mut command = outrigger(command);
        command.args(["--address", sidecar.address(), "--topic", &topic.name, "--max-records", &count]);
        let process = Process::run(command.args(["--key-format", "registry", "--value-format", "registry"]), 0);

        let lines = json_lines(&process);
        assert_eq!(lines.len(), cases.len());
        for (line, case) in lines.iter().zip(&cases) {
            assert_eq!(line["key"], parse(case.key.as_ref().unwrap().json.as_bytes()));
            assert_eq!(line["value"], parse(case.value.json.as_bytes()));
            assert_eq!(line["value_schema"], case.value.schema);
        }
    }
}

#[test]
fn tail_command_keeps_json_on_one_line_and_reports_what_is_not_json() {
    let values = ["{\n  \"id\": 123456789012345678901234567890\r\n}\n", "not JSON", "[]"];
    let (topic, sidecar) = (Topic::holding(values.map(|value| Entry::of(value).key("1"))), Sidecar::start());

    let mut tail = outrigger(&["tail", "--address", sidecar.address(), "--topic", &topic.name]);
    let process = Process::run(tail.args(["--key-format", "text", "--value-format", "json"]), 0);

    let [first, last] = &json_lines(&process)[..] else { panic!("expected two lines") };
    assert!(first["value"].is_object());
    assert_says(&process.stdout(), "123456789012345678901234567890");
    assert_eq!((&last["offset"], &last["key"], &last["value"]), (&json!(2), &json!("1"), &json!([])));
    assert_says(&process.stderr(), "not JSON");
}

#[test]
fn demo_has_an_avro_topic_whose_payments_match_its_orders() {
    let demo = Sidecar::demo();
    demo.process.await_stdout("--value-format registry");

    let mut consume = outrigger(&["consume", "--address", demo.address(), "--group", "look", "--topic", "payments"]);
    let process = Process::run(consume.args(["--value-format", "registry", "--max-records", "1"]), 0);

    let payment = &json_lines(&process)[0]["value"];
    let mut tail = outrigger(&["tail", "--address", demo.address(), "--topic", "orders", "--beginning"]);
    let orders = json_lines(&Process::run(tail.args(["--value-format", "json"]), 0));
    let order = orders.iter().find(|order| order["value"]["id"] == payment["order"]).expect("no such order");
    let cents = order["value"]["total_cents"].as_u64().unwrap();
    assert_eq!(payment["amount"], format!("{}.{:02}", cents / 100, cents % 100));
    assert!(["CARD", "TRANSFER", "VOUCHER"].contains(&payment["method"].as_str().unwrap()));
    humantime::parse_rfc3339(payment["paid_at"].as_str().unwrap()).unwrap();
}

#[test]
fn tail_finds_a_key_as_it_is_decoded() {
    let (stub, topic) = (StubRegistry::start().knowing([1]), Topic::new(1));
    let key = |number| numbered(1, number).value.unwrap();
    topic.write([7, 42, 8, 42].map(|number| Entry::of("order").key(key(number))));
    let sidecar = Sidecar::asking(&stub.url());
    let all = TailRequest { key_format: Format::Registry.into(), ..topic.tail() };
    let decoded = records(&sidecar.client().tail(all.clone()).unwrap().batches)[1].key.clone().unwrap();

    let found = sidecar.client().tail(TailRequest { key: String::from_utf8(decoded.into()).ok(), ..all }).unwrap();

    assert_eq!(offsets(&found.batches), [1, 3]);
}
