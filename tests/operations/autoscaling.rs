//! KEDA's query, as a real Prometheus answers it from the monitor. `scripts/check-deploy` holds Helm's query to this one.

use std::fs;

use serde_json::{Value, json};

use super::{monitor::Monitor, operator::Operator, park, stock::commit};
use crate::support::{
    kafka::{Scratch, Tethered, installed},
    *,
};

const SCALED_OBJECT: &str = include_str!("../../deploy/kustomize/example/scaled-object.yaml");

struct Scaler {
    _prometheus: Process,
    _folder: Scratch,
    port: Port,
    query: String,
    monitor: Monitor,
}

impl Scaler {
    fn of(topic: &Topic) -> Self {
        let (monitor, folder, port) = (Monitor::of(topic, &[]), Scratch::new(), Port::reserve());
        let job =
            json!({"job_name": "monitor", "scrape_interval": "1s", "static_configs": [{"targets": [monitor.address]}]});
        fs::write(folder.path().join("prometheus.yml"), json!({"scrape_configs": [job]}).to_string()).unwrap();
        let mut command = Tethered::command(installed("prometheus/prometheus"));
        command.args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address",
            &port.address(),
        ]);
        let prometheus = Process::spawn(command.current_dir(folder.path()));
        prometheus.await_stderr("Server is ready");
        let query = SCALED_OBJECT.split_once("query: |-").unwrap().1.replace("billing", &topic.group);
        Self { _prometheus: prometheus, _folder: folder, port, query, monitor }
    }

    fn value(&self) -> Option<i64> {
        let path = format!("/api/v1/query?query={}", http::escaped(&self.query));
        let answer: Value = http::request("GET", &self.port.address(), &path).1.parse().unwrap();
        assert_eq!(answer["status"], "success", "{answer}");
        answer["data"]["result"][0]["value"][1].as_str().map(|value| value.parse().unwrap())
    }

    #[track_caller]
    fn await_value(&self, expected: Option<i64>) {
        eventually_eq("the query's value", expected, || self.value());
    }
}

#[test]
fn query_gives_the_backlog_less_blocked_and_paused_records_up_to_a_replica_for_each_partition() {
    let topic = Topic::keyed(["ann"].into_iter().chain(["joe"; 5]).chain(["ann"; 2000]));
    let (mut scaler, mut sidecar) = (Scaler::of(&topic), Sidecar::start());
    assert_eq!(scaler.value(), None);
    commit(&topic, &[0]);
    scaler.await_value(Some(1000));

    let mut stream = sidecar.attach(topic.subscribe().by_key());
    park(&mut stream, 2, 0, "malformed");
    stream.consume(4);
    scaler.await_value(Some(0));
    assert_eq!(scaler.monitor.lag(&topic.group)["totallag"], 2006);

    stream.finish().unwrap();
    sidecar.stop();
    topic.write(["sue", "max", "eve"].map(|key| Entry::of("order").key(key)));
    scaler.await_value(Some(3));

    let outsider = Sidecar::start();
    Operator::of(&topic.group, &[&outsider]).run("pause");
    scaler.await_value(Some(0));

    scaler.monitor.process.signal(rustix::process::Signal::KILL);
    scaler.await_value(None);
}

#[test]
fn retry_that_is_due_wakes_a_group_with_no_members() {
    let topic = Topic::filled(1, 500);
    let (scaler, mut sidecar) = (Scaler::of(&topic), Sidecar::start());
    commit(&topic, &[0]);
    scaler.await_value(Some(500));
    let mut stream = sidecar.attach(topic.subscribe().batches_of(1));
    let batch = stream.batch();

    stream.settle([retry(&batch).delay_ms(20_000)]);
    stream.finish().unwrap();
    sidecar.stop();

    scaler.await_value(Some(0));
    scaler.await_value(Some(1));
}

#[test]
fn group_is_woken_when_retention_deletes_the_record_that_blocked_it() {
    let topic = Topic::filled(1, 50);
    let (scaler, mut sidecar) = (Scaler::of(&topic), Sidecar::start());
    let mut stream = sidecar.attach(topic.subscribe().batches_of(1));
    let batch = stream.batch();
    stream.settle([reject(&batch)]);
    stream.finish().unwrap();
    sidecar.stop();
    scaler.await_value(Some(0));

    topic.delete_records_below(10);

    scaler.await_value(Some(1));
}
