//! What the docs tell a user to copy: the Python example and the grpcurl recipes.

use std::{env, path::Path};

use tempfile::TempDir;

use crate::support::{
    kafka::{Tethered, installed},
    *,
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The example, and the folder of its generated stubs.
fn python_example(address: &str, topic: &Topic) -> (Process, TempDir) {
    let stubs = tempfile::tempdir().unwrap();
    Process::run(Tethered::command(Path::new(ROOT).join("scripts/python-stubs")).arg(stubs.path()), 0);
    let mut python = Tethered::command(installed("python/bin/python"));
    python.arg(Path::new(ROOT).join("examples/python/consumer.py")).args([address, &topic.group, &topic.name]);
    (Process::spawn(python.env("PYTHONPATH", stubs.path()).env("PYTHONUNBUFFERED", "1")), stubs)
}

fn order(id: u32) -> Entry {
    Entry::of(format!(r#"{{"id": {id}}}"#))
}

fn printed(ids: std::ops::Range<u32>) -> String {
    ids.map(|id| format!("{id} {{'id': {id}}}\n")).collect()
}

#[test]
fn python_example_acks_its_work_and_reconnects_to_a_new_sidecar() {
    let topic = Topic::new(1);
    topic.write((0..50).map(order));
    let port = Port::reserve();
    let mut sidecar = Sidecar::with(&["--listen", &port.address()]);
    let (example, _stubs) = python_example(&port.address(), &topic);
    topic.await_committed(&[50]);

    sidecar.stop();
    topic.write((50..60).map(order));
    let _sidecar = Sidecar::with(&["--listen", &port.address()]);

    topic.await_committed(&[60]);
    assert_eq!(example.stdout(), printed(0..60));
}

#[test]
fn python_example_retries_an_exception_and_starts_nothing_behind_it() {
    let topic = Topic::new(1);
    topic.write((0..20).map(|id| if id == 9 { Entry::of("not JSON") } else { order(id) }));
    let dir = tempfile::tempdir().unwrap();
    let socket = format!("unix:{}", dir.path().join("outrigger.sock").display());
    let sidecar = Sidecar::with(&["--listen", &socket]);

    let (example, _stubs) = python_example(&socket, &topic);

    let retries = || sidecar.metric("outrigger_records_settled_total", &[("outcome", "retry")]);
    eventually("a second failed attempt", || retries().filter(|&count| count >= 2.0));
    topic.await_committed(&[9]);
    assert_eq!(example.stdout(), printed(0..9));
}

#[test]
fn grpcurl_recipes_work_against_the_demo() {
    let expected = [
        ("List the calls", "rpc Pull"),
        ("Check health", r#""status": "SERVING""#),
        ("Look at a topic", "valueText"),
        ("Pull and ack", "{}"),
        ("Watch a stream", r#""subscribed""#),
    ];
    let (_, section) = include_str!("../docs/clients.md").split_once("\n## grpcurl recipes\n").unwrap();
    let recipes: Vec<_> = section.split("\n### ").skip(1).map(|recipe| recipe.split_once('\n').unwrap()).collect();
    assert_eq!(recipes.iter().map(|recipe| recipe.0).collect::<Vec<_>>(), expected.map(|recipe| recipe.0));
    let path = format!("{}:{}", installed("grpcurl").display(), env::var("PATH").unwrap());
    let demo = Sidecar::demo();
    // The recipes assume that the demo has written something.
    let first = TailRequest { topic: "orders".into(), follow: true, max_records: 1, ..Default::default() };
    demo.client().tail(first).unwrap();

    for ((title, text), (_, output)) in recipes.into_iter().zip(expected) {
        let script = text.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
        assert!(script.contains("127.0.0.1:9470"), "{title} must use the default address");
        let script = script.replace("127.0.0.1:9470", demo.address());
        let shell =
            Process::run(Tethered::command("bash").args(["-euo", "pipefail", "-c", &script]).env("PATH", &path), 0);
        assert!(shell.stdout().contains(output), "{title} did not print {output}");
    }

    let acks = demo.metric("outrigger_records_settled_total", &[("group", "shell"), ("outcome", "ack")]);
    assert_eq!(acks, Some(1.0));
}
