//! Push to a Go endpoint, beside two load generators that send it the same request.

use std::{fs, path::Path, process::Command, time::Duration};

use crate::{
    Result,
    kafka::Tethered,
    keys::Keys,
    process::Process,
    report::{Bound, Report, cell, number},
    sidecar::Sidecar,
    stage::Stage,
    stats::Spread,
    tools::{complete, in_repository, install},
    topic::{Shape, Topic},
};

const VALUE_BYTES: usize = 100;
/// What the sidecar sends with a record of these topics.
const HEADERS: [(&str, &str); 14] = [
    ("content-type", "application/octet-stream"),
    ("ce-specversion", "1.0"),
    ("ce-id", "partition:0/offset:100000"),
    ("ce-source", "/outrigger#topic-1"),
    ("ce-type", "dev.knative.kafka.event"),
    ("ce-subject", "partition:0#100000"),
    ("ce-time", "2027-01-01T00:00:00.123Z"),
    ("ce-kafkatopic", "topic-1"),
    ("ce-kafkapartition", "0"),
    ("ce-kafkaoffset", "100000"),
    ("ce-kafkaattempt", "1"),
    ("ce-kafkakey", "00010000"),
    ("ce-key", "00010000"),
    ("ce-partitionkey", "00010000"),
];

#[derive(Clone, Copy, PartialEq)]
enum Sender {
    Outrigger,
    Hey,
    Wrk,
}

impl Sender {
    fn name(self) -> &'static str {
        ["Outrigger", "hey", "wrk"][self as usize]
    }
}

struct Workload {
    name: &'static str,
    partitions: u32,
    records: u64,
    concurrency: u32,
    work_ms: u32,
    batch_size: Option<u32>,
}

const SINGLE: Workload =
    Workload { name: "push-single", partitions: 12, records: 200_000, concurrency: 64, work_ms: 0, batch_size: None };
const BATCHES: Workload = Workload { name: "push-batches", records: 2_000_000, batch_size: Some(500), ..SINGLE };
const WORK: Workload = Workload { name: "push-10ms", partitions: 1, concurrency: 500, work_ms: 10, ..SINGLE };
pub const WORKLOADS: [&str; 3] = [SINGLE.name, BATCHES.name, WORK.name];

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    install("load-generators")?;
    let endpoint = stage.fresh_path("endpoint");
    let mut go = Command::new("go");
    go.args(["build", "-C"]).arg(in_repository("bench/go")).args(["-buildvcs=false", "-o"]);
    complete(go.arg(&endpoint).arg("./endpoint"))?;

    let mut rows = Vec::new();
    for workload in [SINGLE, BATCHES, WORK].iter().filter(|it| stage.options.wants_workload(it.name)) {
        let shape = Shape::new(workload.partitions, stage.options.scale(workload.records), VALUE_BYTES);
        let topic = Topic::load(stage, Shape { keys: Some(Keys::Uniform(100_000)), text_keys: true, ..shape })?;
        let all = [Sender::Outrigger, Sender::Hey, Sender::Wrk];
        let senders = if workload.batch_size.is_some() { &all[..1] } else { &all };
        let mut runs = vec![Vec::new(); senders.len()];
        for _ in 0..stage.options.runs() {
            for (&sender, runs) in senders.iter().zip(&mut runs) {
                runs.push(once(stage, &endpoint, workload, &topic, sender)?);
            }
        }
        let spread = |sender: usize, figure: usize| Spread::of(runs[sender].iter().map(|run| run[figure]).collect());
        let rate = |sender| spread(sender, 0).map(|it| it.median);
        for (index, sender) in senders.iter().enumerate() {
            let [sender_cpu, endpoint_cpu] = [1, 2].map(|figure| number(spread(index, figure).map(|it| it.median), 1));
            rows.push([workload.title(), sender.name().into(), cell(spread(index, 0), 0), sender_cpu, endpoint_cpu]);
        }
        if workload.batch_size.is_some() {
            report.target("Records/s in batches".into(), rate(0), Bound::AtLeast(300_000.0));
        } else if workload.work_ms > 0 {
            let ideal = f64::from(workload.concurrency * 1000) / f64::from(workload.work_ms);
            report.target(
                "Time with 10 ms of work, against the ideal".into(),
                rate(0).map(|it| ideal / it),
                Bound::AtMost(1.2),
            );
        } else {
            for (index, sender) in senders.iter().enumerate().skip(1) {
                let ratio = rate(0).zip(rate(index)).map(|(ours, theirs)| ours / theirs);
                report.target(format!("Single records, against {}", sender.name()), ratio, Bound::AtLeast(0.6));
            }
        }
        topic.delete(stage)?;
    }
    let header = ["Case", "Sender", "Records/s", "Sender's CPU, µs a record", "Endpoint's CPU, µs a record"];
    report.table("Values of 100 bytes, with 100,000 keys", header, rows);
    Ok(())
}

impl Workload {
    fn title(&self) -> String {
        match (self.batch_size, self.work_ms) {
            (Some(size), _) => format!("Batches of {size}, no work"),
            (None, 0) => format!("No work, {} at once", self.concurrency),
            (None, ms) => format!("{ms} ms of work, {} at once, 1 partition", self.concurrency),
        }
    }
}

/// The rate, and the microseconds of CPU that the sender and the endpoint have spent on a record.
fn once(stage: &Stage, endpoint: &Path, workload: &Workload, topic: &Topic, sender: Sender) -> Result<[f64; 3]> {
    let (records, Workload { concurrency, work_ms, .. }) = (topic.shape.records, workload);
    let mut command = Tethered::command(endpoint);
    command.args([format!("-records={records}"), format!("-work={work_ms}ms")]).env("GOGC", "400");
    let endpoint = Process::talking("the endpoint", &mut command);
    let (url, file) = (format!("http://{}/", endpoint.await_line("listening ")?), stage.fresh_path("push"));
    let measure = |sender: &Process| -> Result<_> {
        let seconds: f64 = endpoint.await_line_within("seconds ", Duration::from_secs(300))?.parse()?;
        let [sender, endpoint] = [sender.cpu()?, endpoint.cpu()?].map(|cpu| cpu.as_secs_f64() * 1e6 / records as f64);
        Ok([records as f64 / seconds, sender, endpoint])
    };
    let (body, connections) = ("x".repeat(VALUE_BYTES), concurrency.to_string());
    let mut generator = Tethered::command(sender.name());
    match sender {
        Sender::Outrigger => {
            let group = stage.fresh_name("group");
            let batches = workload.batch_size.map_or(String::new(), |size| format!("push-batch-size = {size}"));
            let settings = format!("topics = [{:?}]\npush-url = {url:?}\npush-concurrency = {concurrency}", topic.name);
            fs::write(&file, format!("[subscriptions.it]\ngroup = {group:?}\n{settings}\n{batches}"))?;
            let sidecar = Sidecar::start(stage, &["--config", &file.to_string_lossy()])?;
            let figures = measure(&sidecar.process)?;
            topic.check_committed(stage, &group)?;
            return sidecar.stop().map(|()| figures);
        }
        Sender::Hey => generator.args(["-z", "300s", "-c", &connections, "-m", "POST", "-d", &body]),
        Sender::Wrk => {
            fs::write(&file, format!("wrk.method = 'POST'\nwrk.body = '{body}'"))?;
            generator.args(["-d", "300s", "-t", "1", "-c", &connections, "-s"]).arg(&file)
        }
    };
    for (name, value) in HEADERS {
        generator.args(["-H", &format!("{name}: {value}")]);
    }
    measure(&Process::talking("the load generator", generator.arg(&url)))
}
