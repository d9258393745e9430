//! `outrigger sandbox` and `outrigger wait`, which the libraries' test kits are built on.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use serde_json::Value;

use crate::support::*;

/// As a service's own file would be.
const CONFIG: &str = r#"
brokers = "kafka.example:9092"
listen = "0.0.0.0:9470"
auth-token-file = "/run/secrets/missing"
only-named = true

[subscriptions.billing]
group = "billing"
topics = ["orders"]
value-format = "registry"
dead-letter-topic = "orders.dead"
"#;

struct Sandbox {
    child: Child,
    address: String,
    brokers: String,
}

impl Sandbox {
    fn start(flags: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_outrigger"));
        let mut child =
            command.arg("sandbox").args(flags).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let ready: Value = serde_json::from_str(&line).unwrap();
        let [address, brokers] = ["address", "brokers"].map(|name| ready[name].as_str().unwrap().into());
        Self { child, address, brokers }
    }

    fn run(&self, args: &[&str], code: i32) -> Process {
        Process::run(outrigger(args).args(["--address", &self.address]), code)
    }
}

#[test]
fn sandbox_has_the_files_subscriptions_and_topics_and_ends_with_its_input() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, CONFIG).unwrap();
    let mut sandbox = Sandbox::start(&["--config", file.path().to_str().unwrap(), "--topic", "orders:3"]);
    for value in [r#"{"id": 1}"#, "not JSON"] {
        sandbox.run(&["publish", "--topic", "orders", "--value", value], 0);
    }

    let consumer =
        Process::spawn(&mut outrigger(&["consume", "--subscription", "billing", "--address", &sandbox.address]));
    sandbox.run(&["wait", "--group", "billing"], 0);

    consumer.await_stdout("id");
    assert!(sandbox.run(&["status"], 0).stdout().contains("billing"));
    assert!(sandbox.run(&["tail", "--topic", "orders.dead"], 0).stdout().contains("not JSON"));
    drop(sandbox.child.stdin.take());
    assert!(sandbox.child.wait().unwrap().success());
}

#[test]
fn sandbox_refuses_a_bad_topic() {
    for (topic, cause) in [("a b", "a topic has a name of"), ("orders:0", "1 to 1000"), ("orders:many", "1 to 1000")] {
        assert!(Process::run(&mut outrigger(&["sandbox", "--topic", topic]), 2).stderr().contains(cause));
    }
}

#[test]
fn wait_says_what_is_left_and_ends_once_it_is_done() {
    let (topic, sidecar) = (Topic::filled(1, 1), Sidecar::start());
    let wait = |timeout, code| {
        let args = ["wait", "--group", &topic.group, "--timeout", timeout, "--address", sidecar.address()];
        Process::run(&mut outrigger(&args), code).stderr()
    };
    assert!(wait("100ms", 1).contains("no client has subscribed"));

    let mut stream = sidecar.attach(topic.subscribe());
    let held = stream.batch();
    assert!(wait("100ms", 1).contains("has 1 records left, the first at offset 0 (held by"));
    stream.ack(&held);
    wait("30s", 0);

    // It asks the broker for the end, and does not go by what the sidecar has fetched.
    topic.fill(1);
    wait("0s", 1);
    let bad = stream.batch();
    stream.settle([Settlement { reason: "no such customer".into(), ..reject(&bad) }]);
    let said = wait("1h", 1);
    assert!(said.contains("has parked a record") && said.contains("no such customer"), "{said}");
}

#[test]
fn sandbox_refuses_records_that_would_push_older_ones_out() {
    let sandbox = Sandbox::start(&["--topic", "orders"]);
    let publish = ["publish", "--topic", "orders", "--value", &"x".repeat(120_000)];
    for _ in 0..34 {
        sandbox.run(&publish, 0);
    }
    assert!(sandbox.run(&publish, 1).stderr().contains("orders is full"));
}

#[test]
fn wait_does_not_go_by_old_ends_while_the_broker_is_silent() {
    let mut sandbox = Sandbox::start(&["--topic", "orders"]);
    let sidecar = Sidecar::on(&sandbox.brokers, &["--group-protocol", "consumer"]);
    let _stream = sidecar.attach(subscribe("billing", &["orders"]));
    let wait = |timeout, code| {
        let args = ["wait", "--group", "billing", "--timeout", timeout, "--address", sidecar.address()];
        Process::run(&mut outrigger(&args), code).stderr()
    };
    wait("30s", 0);

    sandbox.child.kill().unwrap();
    sandbox.child.wait().unwrap();

    assert!(wait("0s", 1).contains("do not tell where its partitions end"));
}
