//! What the conformance scenario leaves out.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::{
    install::Library,
    tap::Taps,
    worker::{Gate, Worker, order, settings},
};
use crate::support::{kafka::Tethered, stub_registry::StubRegistry, *};

pub fn example_runs_against_the_demo(library: Library) {
    let mut command = library.example();
    let demo = Sidecar::demo();
    let health = Port::reserve();
    let mut example =
        Process::spawn(command.env("OUTRIGGER_ADDRESS", demo.address()).env("HEALTH_ADDRESS", health.address()));
    example.await_stdout("stored order 10000 of customer-");
    assert_eq!(http::request("GET", &health.address(), "/").0, 200);

    example.signal(Signal::INT);

    assert_eq!(example.wait().code(), Some(0));
    assert!(example.stdout().to_lowercase().ends_with("committed: true\n"));
}

pub fn readme_program_runs_against_the_demo(library: Library) {
    let mut command = library.program("readme");
    let demo = Sidecar::demo();

    let program = Process::spawn(command.env("OUTRIGGER_ADDRESS", demo.address()));

    program.await_stdout("billed order 10000");
}

pub fn tests_that_use_the_kit_pass(library: Library) {
    Process::run(library.program("kit").env("OUTRIGGER_BINARY", env!("CARGO_BIN_EXE_outrigger")), 0);
}

pub fn example_guards_its_write_against_a_replay(library: Library) {
    let mut command = library.example();
    let demo = Sidecar::demo();
    let example = Process::spawn(command.env("OUTRIGGER_ADDRESS", demo.address()));
    example.await_stdout("stored order 10000 of customer-");

    let replay = ["seek", "--group", "billing", "--topic", "orders", "--to", "earliest", "--address", demo.address()];
    Process::run(&mut outrigger(&replay), 0);

    example.await_stdout("passed over order 10000 of customer-");
    assert_eq!(example.stdout().matches("stored order 10000 ").count(), 1);
}

pub fn named_subscription_keeps_partition_order_over_a_socket_with_a_token(library: Library) {
    library.worker();
    let topic = Topic::new(1);
    let large = Entry::of(json!({"do": "ack", "padding": "x".repeat(5 << 20)}).to_string());
    topic.write((0..200).map(|offset| order(if offset == 50 { "later" } else { "ack" }).key(offset.to_string())));
    topic.write([large]);
    let dir = tempfile::tempdir().unwrap();
    let path = |name| dir.path().join(name).display().to_string();
    let config = format!("[subscriptions.billing]\ngroup = {:?}\ntopics = [{:?}]\n", topic.group, topic.name);
    fs::write(path("config.toml"), config).unwrap();
    fs::write(path("token"), "first-token-of-the-case\n").unwrap();
    let socket = format!("unix:{}", path("grpc.sock"));
    let start =
        || Sidecar::with(&["--listen", &socket, "--config", &path("config.toml"), "--auth-token-file", &path("token")]);
    let mut sidecar = start();
    let terms = json!({"name": "billing", "concurrency": 8, "token_file": path("token"), "max_message_bytes": 6 << 20});

    let mut worker = Worker::start(library, &socket, &terms);
    topic.await_committed(&[201]);
    sidecar.stop();
    fs::write(path("token"), "second-token-of-the-case\n").unwrap();
    let _sidecar = start();
    topic.write([order("ack")]);

    topic.await_committed(&[202]);
    worker.stop();
    assert_eq!(worker.assert_lanes_kept(|_| 0), 1);
    assert_eq!(worker.said("done"), (0..202).map(|offset| (0, offset)).collect::<Vec<_>>());

    let mut refused = Worker::start(library, &socket, &json!({"name": "billing"}));
    assert_eq!(refused.process.wait().code(), Some(1));
    assert!(refused.process.stderr().to_lowercase().contains("unauthenticated"));
}

pub fn batch_handler_publishes_over_tls(library: Library) {
    library.worker();
    let (topic, copies) = (Topic::new(1), Topic::new(1));
    let mut original = Entry::of(json!({"do": "publish", "topic": copies.name}).to_string()).key("");
    original.headers = vec![("null", None), ("empty", Some(Vec::new())), ("binary", Some(vec![0xff]))];
    topic.write((0..40).map(|offset| order(if offset == 3 { "later" } else { "ack" })).chain([original]));
    let dir = tempfile::tempdir().unwrap();
    let path = |name| dir.path().join(name).display().to_string();
    let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost";
    for (name, how) in [("ca", ""), ("server", leaf)] {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let request = format!("req -x509 {key} -days 2 -subj /CN={name} -keyout {name}.key -out {name}.pem {how}");
        Process::run(Tethered::command("openssl").args(request.split_whitespace()).current_dir(&dir), 0);
    }
    let sidecar =
        Sidecar::with(&["--tls-cert", &path("server.pem"), "--tls-key", &path("server.key"), "--allow-publish", ".*"]);
    let terms = settings(&topic, json!({"ordering": "none", "batch_size": 10, "concurrency": 2, "ca": path("ca.pem")}));

    let mut worker = Worker::start(library, &sidecar.address().replace("127.0.0.1", "localhost"), &terms);

    topic.await_committed(&[41]);
    worker.stop();
    let printed = worker.process.stdout();
    assert!((2..=10).contains(worker.batches().iter().max().unwrap()));
    assert!(printed.contains("published 0 TOPIC_NOT_FOUND 1\n"));
    let contents = |record: &Stored| (record.key.clone(), record.value.clone(), record.headers.clone());
    let written: Vec<_> = copies.read(0).iter().map(contents).collect();
    assert_eq!(written, [contents(&topic.read(0)[40]), (None, None, Vec::new())]);
}

pub fn header_names_keep_their_bytes_from_a_handler_to_a_publish(library: Library) {
    library.worker();
    let (topic, copies) = (Topic::new(1), Topic::new(1));
    let headers: [(&[u8], &[u8]); 3] = [(b"caf\xe9", b"1"), (b"not\0cut", b"2"), ("\u{fffd}".as_bytes(), b"3")];
    raw::write_with_headers(&topic, json!({"do": "publish", "topic": copies.name}).to_string().as_bytes(), &headers);
    let sidecar = Sidecar::with(&["--allow-publish", ".*"]);

    let mut worker = Worker::start(library, sidecar.address(), &settings(&topic, json!({})));

    topic.await_committed(&[1]);
    worker.stop();
    for (name, value) in headers {
        assert!(raw::has_header(&copies, name, value), "the copy lacks the header {}", name.escape_ascii());
    }
}

pub fn lane_that_comes_again_waits_for_its_cancelled_handler(library: Library) {
    library.worker();
    let (topic, sidecar, taps) = (Topic::new(1), Sidecar::start(), Taps::default());
    let terms = settings(&topic, json!({"ordering": "key", "concurrency": 4, "ack_deadline_ms": 3000}));
    let mut worker = Worker::start(library, &taps.before(sidecar.address()), &terms);

    for (round, by_deadline) in [true, false].into_iter().enumerate() {
        let (gate, place) = (Gate::shut(), (0, round as i64));
        let starts = |worker: &Worker| worker.said("start").iter().filter(|&&started| started == place).count();
        topic.write([gate.then("linger").key("a")]);
        eventually_eq("the handler to start", 1, || starts(&worker));
        if by_deadline {
            worker.process.signal(Signal::STOP);
            eventually("the deadline to pass", || (taps.journal().withdrawals > 0).then_some(()));
            worker.process.signal(Signal::CONT);
        } else {
            taps.cut();
        }

        worker.await_count("cancelled", round + 1);
        let deliveries = || taps.journal().delivered.iter().filter(|&&delivered| delivered == place).count();
        eventually("the record to come again", || (deliveries() > 1).then_some(()));
        throughout(QUIET, || assert_eq!(starts(&worker), 1));
        gate.open();
        topic.await_committed(&[round as i64 + 1]);
    }

    worker.stop();
    worker.assert_lanes_kept(|_| 0);
    assert_eq!(taps.settled(Outcome::Ack), [(0, 0), (0, 1)], "a cancelled handler's success must not be acked");
}

pub fn keys_that_decode_alike_run_in_turn_and_none_is_left_behind(library: Library) {
    library.worker();
    let (topic, registry, taps) = (Topic::new(1), StubRegistry::start(), Taps::default());
    // The same Avro string, under two schema ids.
    let key = |id: u8| vec![0, 0, 0, 0, id, 2, b'k'];
    [1, 2].into_iter().for_each(|id| registry.add_avro(id, json!("string")));
    topic.write((0..100).map(|offset| order(if offset == 0 { "later" } else { "ack" }).key(key(1 + offset % 2))));
    let sidecar = Sidecar::with(&["--schema-registry", &registry.url()]);
    let terms = json!({"ordering": "key", "max_per_key": 50, "key_format": "registry", "concurrency": 4});

    let mut worker = Worker::start(library, &taps.before(sidecar.address()), &settings(&topic, terms));

    topic.await_committed(&[100]);
    worker.stop();
    assert_eq!(worker.assert_lanes_kept(|(_, offset)| offset as u64 % 2), 1);
    assert_eq!(worker.said("done").len(), 100);
}

pub fn handler_reads_by_a_schema_file_and_publishes_by_the_registrys(library: Library) {
    library.worker();
    let (topic, output, registry) = (Topic::new(1), Topic::new(1), StubRegistry::start());
    registry.add_avro(3, json!({"type": "record", "name": "Numbered", "fields": [{"name": "n", "type": "long"}]}));
    registry.answer(&format!("/subjects/{}-value/versions/latest", output.name), json!({"id": 3, "schema": ""}));
    topic.write([Entry::of([b"\x0a\x06encode\x12", &[output.name.len() as u8][..], output.name.as_bytes()].concat())]);
    let sidecar = Sidecar::with(&["--schema-registry", &registry.url(), "--allow-publish", ".*"]);
    let text = "syntax = 'proto3'; message Other {} message Order { string do = 1; string topic = 2; }";
    let terms = json!({"value_format": "protobuf", "value_schema": {"files": {"a.proto": text}, "message": "Order"}});

    let mut worker = Worker::start(library, sidecar.address(), &settings(&topic, terms));

    topic.await_committed(&[1]);
    worker.stop();
    let position = Some(tail_request::Position::Beginning(true));
    let written = sidecar.client().tail(TailRequest { position, ..output.tail() }).unwrap();
    assert_eq!(records(&written.batches)[0].value(), b"\0\0\0\0\x03\x0e");
}

pub fn awkward_failures_are_retries_like_any_other(library: Library) {
    library.worker();
    let (topic, sidecar, taps) = (Topic::new(1), Sidecar::start(), Taps::default());
    topic.write(["odd_delay", "odd_error", "unfinished"].map(order));

    let mut worker = Worker::start(library, &taps.before(sidecar.address()), &settings(&topic, json!({})));

    topic.await_committed(&[3]);
    worker.stop();
    assert_eq!(taps.settled(Outcome::Retry), [(0, 0), (0, 1), (0, 2)]);
    assert_eq!(worker.said("done"), [(0, 0), (0, 1), (0, 2)]);
}
