//! Applications that know nothing of Outrigger, on the SDKs and frameworks that people use. Each prints a line for an event.

use std::{path::Path, process::Command};

use serde_json::{Value, json};

use super::{dapr::envelope, events::*, *};
use crate::support::kafka::{Tethered, installed};

fn python(args: &[&str]) -> Command {
    let mut command = Tethered::command(installed("endpoints/python/bin/python"));
    command
        .args(["-B", "-u", "-m"])
        .args(args)
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/push/apps"));
    command
}

fn printed(process: &Process, count: usize) -> Vec<Value> {
    eventually("the application's lines", || {
        let lines: Vec<_> = process.stdout().lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        (lines.len() >= count).then_some(lines)
    })
}

/// `start` gets the port. The sidecar starts first, as it does in a pod.
fn takes_every_kind_of_record(start: impl FnOnce(&str) -> Command) {
    let (topic, port) = (Topic::new(1), Port::reserve());
    let plain = with(Entry::of(r#"{"n": 1}"#).key("ann"), &[("x-request-id", "r1"), ("traceparent", TRACE)]);
    topic.write([plain, binary_event(), structured_event(), Entry::default().key([0xff])]);
    let file =
        PushFile::new(&topic, &format!("http://{}/", port.address()), "value-format = 'json'\nordering = 'partition'");
    let _sidecar = file.serve(&[]);

    let app = Process::spawn(&mut start(port.address().rsplit_once(':').unwrap().1));

    topic.await_committed(&[4]);
    let events = printed(&app, 4);
    assert_eq!(
        Vec::from_iter(events.iter().map(|it| &it["id"])),
        ["partition:0/offset:0", "order-7", "order-8", "partition:0/offset:3"]
    );
    assert_eq!(
        [&events[0]["kafkakey"], &events[0]["kafkaheaderxrequestid"], &events[1]["tenant"]],
        ["ann", "r1", "acme"]
    );
    assert_eq!([&events[0]["data"]["n"], &events[1]["data"]["n"]], [1, 7]);
    assert_eq!([&events[3]["kafkatombstone"], &events[3]["kafkakeybase64"]], ["true", "/w=="]);
}

#[test]
fn python_sdk() {
    takes_every_kind_of_record(|port| python(&["flask", "--app", "sdk", "run", "--host", "127.0.0.1", "--port", port]));
}

#[test]
fn functions_framework() {
    takes_every_kind_of_record(|port| {
        python(&["functions_framework", "--source=function.py", "--target=handle", "--host=127.0.0.1", "--port", port])
    });
}

#[test]
fn node_sdk() {
    takes_every_kind_of_record(|port| {
        let mut command = Tethered::command("node");
        command.arg(installed("endpoints/app.mjs")).env("PORT", port);
        command
    });
}

#[test]
fn go_sdk() {
    takes_every_kind_of_record(|port| {
        let mut command = Tethered::command(installed("endpoints/go-app"));
        command.env("PORT", port);
        command
    });
}

#[test]
fn node_sdk_reads_a_batch() {
    let (topic, port) = (Topic::new(1), Port::reserve());
    topic.write([Entry::of("{}").key("ann"), binary_event(), structured_event(), Entry::default()]);
    let number = port.address().rsplit_once(':').unwrap().1.to_owned();
    let app = Process::spawn(Tethered::command("node").arg(installed("endpoints/app.mjs")).env("PORT", number));

    let _sidecar = PushFile::new(&topic, &format!("http://{}/", port.address()), "push-batch-size = 4").serve(&[]);

    topic.await_committed(&[4]);
    assert_eq!(printed(&app, 4)[1]["data"]["n"], 7);
}

#[test]
fn dapr_ext_fastapi() {
    let (orders, raw, port) = (Topic::new(1), Topic::keyed(["ann"]), Port::reserve());
    let dead = Topic::new(1);
    orders.write(["SUCCESS", "DROP", "raise", "SUCCESS"].map(|wish| envelope("order", json!(wish))));
    let more = "push-dialect = 'dapr'\ninitial-backoff = '10ms'\nordering = 'partition'";
    let _sidecar = PushFile::of_group(&orders.group, &format!("http://{}", port.address()), more).serve(&[]);

    let mut command = python(&["uvicorn", "dapr_app:app", "--port", port.address().rsplit_once(':').unwrap().1]);
    let app = Process::spawn(command.envs([("ORDERS", &orders.name), ("RAW", &raw.name), ("DEAD", &dead.name)]));

    orders.await_committed(&[4]);
    raw.read_by(&orders.group).await_committed(&[1]);
    assert_eq!(dead.dead_offsets(), [1, 2]);
    assert!(printed(&app, 7).iter().any(|event| event["data_base64"] == "MA=="));
}
