//! What the docs tell a user to copy: the examples on bare stubs and the grpcurl recipes. `clients` runs those of the
//! libraries.

use std::{env, path::Path};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{
    clients::install::Library,
    support::{
        kafka::{Tethered, installed},
        *,
    },
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The example, and the folder of its generated stubs.
fn python_example(file: &str, address: &str, topic: &Topic) -> (Process, TempDir) {
    let file = Path::new(ROOT).join("examples/python-stubs").join(file);
    python_on_stubs(&[file.to_str().unwrap(), address, &topic.group, &topic.name])
}

/// Python with the examples and their stubs on its path.
fn python_on_stubs(args: &[&str]) -> (Process, TempDir) {
    let stubs = tempfile::tempdir().unwrap();
    Process::run(Tethered::command(Path::new(ROOT).join("scripts/python-stubs")).arg(stubs.path()), 0);
    let mut python = Tethered::command(installed("python/bin/python"));
    let path = format!("{}:{ROOT}/examples/python-stubs", stubs.path().display());
    (Process::spawn(python.args(["-u", "-B"]).args(args).env("PYTHONPATH", path)), stubs)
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
    let (example, _stubs) = python_example("consumer.py", &port.address(), &topic);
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

    let (example, _stubs) = python_example("consumer.py", &socket, &topic);

    let retries = || sidecar.metric("outrigger_records_settled_total", &[("outcome", "retry")]);
    eventually("a second failed attempt", || retries().filter(|&count| count >= 2.0));
    topic.await_committed(&[9]);
    assert_eq!(example.stdout(), printed(0..9));
}

#[test]
fn python_example_releases_what_it_has_not_started_when_its_partitions_move() {
    let program = "import consumer, grpc, sys, time
consumer.handle = lambda record: (print('working'), time.sleep(1))
consumer.consume(grpc.insecure_channel(sys.argv[1]), consumer.pb.Subscription(group=sys.argv[2], topics=sys.argv[3:]))";
    let (topic, sidecar) = (Topic::filled(24, 100), Sidecar::start());
    let (example, _stubs) = python_on_stubs(&["-c", program, sidecar.address(), &topic.group, &topic.name]);
    example.await_stdout("working");

    let other = Sidecar::start();
    let _stream = other.attach(topic.subscribe());

    let releases = || sidecar.metric("outrigger_records_settled_total", &[("outcome", "release")]);
    eventually("a release", || releases().filter(|&count| count > 0.0));
}

#[test]
fn asyncio_example_reports_a_call_that_outlasts_its_timeout_and_keeps_the_record() {
    let program = "import asyncio, parallel, sys
async def handle(record):
    try:
        await asyncio.sleep(3600)
    finally:
        await asyncio.sleep(3600)
parallel.TIMEOUT_SECONDS = 0.1
asyncio.run(parallel.consume(sys.argv[1], sys.argv[2], sys.argv[3:], handle, 10))";
    let (topic, sidecar) = (Topic::keyed(["a"]), Sidecar::start());

    let (example, _stubs) = python_on_stubs(&["-c", program, sidecar.address(), &topic.group, &topic.name]);

    example.await_stderr("RECORD_STALLED");
    sidecar.attach(topic.subscribe().by_key()).assert_no_batch();
}

/// The offsets that the asyncio example has printed for each of the keys `0..keys`.
fn printed_by_key(example: &Process, keys: i64) -> Vec<Vec<i64>> {
    let mut by_key = vec![Vec::new(); keys as usize];
    for line in example.stdout().lines() {
        let words: Vec<_> = line.split(' ').collect();
        by_key[words[0].parse::<usize>().unwrap()].push(words[1].parse().unwrap());
    }
    by_key
}

fn dealt(count: i64, keys: i64) -> Vec<Vec<i64>> {
    (0..keys).map(|key| (key..count).step_by(keys as usize).collect()).collect()
}

#[test]
fn asyncio_example_keeps_each_key_in_order_across_a_restart_of_the_sidecar() {
    let topic = Topic::keyed((0..600).map(|offset| (offset % 30).to_string()));
    let port = Port::reserve();
    let mut sidecar = Sidecar::with(&["--listen", &port.address()]);
    let (example, _stubs) = python_example("parallel.py", &port.address(), &topic);
    eventually("work to be under way", || (topic.committed()[0] > 0).then_some(()));

    sidecar.stop();
    topic.write((600..630).map(|offset| Entry::of("late").key((offset % 30).to_string())));
    let _sidecar = Sidecar::with(&["--listen", &port.address()]);

    topic.await_committed(&[630]);
    assert_eq!(printed_by_key(&example, 30), dealt(630, 30));
}

#[test]
fn asyncio_example_retries_an_exception_and_holds_up_that_key_only() {
    let topic = Topic::new(1);
    // The handler decodes each value as UTF-8.
    let value = |offset| if offset == 4 { vec![0xff] } else { b"fine".to_vec() };
    topic.write((0..12).map(|offset| Entry::of(value(offset)).key((offset % 3).to_string())));
    let sidecar = Sidecar::start();

    let (example, _stubs) = python_example("parallel.py", sidecar.address(), &topic);

    let retries = || sidecar.metric("outrigger_records_settled_total", &[("outcome", "retry")]);
    eventually("a second failed attempt", || retries().filter(|&count| count >= 2.0));
    topic.await_done(&[0, 1, 2, 3, 5, 6, 8, 9, 11]);
    assert_eq!(printed_by_key(&example, 3), [vec![0, 3, 6, 9], vec![1], vec![2, 5, 8, 11]]);
    example.await_stderr("UnicodeDecodeError");
}

#[test]
fn spring_boot_example_runs_against_the_demo_and_drains_at_sigterm() {
    let mut command = Library::Java.program("spring");
    let demo = Sidecar::demo();
    let mut example = Process::spawn(command.env("OUTRIGGER_ADDRESS", demo.address()));
    example.await_stdout("stored order 10000 of customer-");

    example.signal(Signal::TERM);

    example.wait();
    demo.process.await_stderr("a stream finished");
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
    let (_, section) = include_str!("../docs/guides/clients.md").split_once("\n## grpcurl recipes\n").unwrap();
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
