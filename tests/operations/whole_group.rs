//! Commands for a group of three sidecars behind one DNS name, of which one may be out of reach.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{assert_includes, assert_mentions, named, operator::Operator};
use crate::support::*;

const NAME: &str = "billing.test";
const HOSTS: [&str; 3] = ["127.0.0.11", "127.0.0.12", "127.0.0.13"];

/// Each sidecar has one partition, and listens on the same port of its own address.
struct Pods {
    streams: Vec<Stream>,
    sidecars: Vec<Sidecar>,
    topic: Topic,
    hosts_file: NamedTempFile,
    port: String,
    _reserved: Port,
}

impl Pods {
    /// With `third_is_open` false, the third listens on another port, so its address refuses connections.
    fn start(protocol: &str, third_is_open: bool) -> Self {
        let (topic, reserved) = (Topic::new(3), Port::reserve());
        let port = reserved.address().rsplit(':').next().unwrap().to_owned();
        let start = |(index, host): (usize, &str)| {
            let listen = format!("{host}:{}", if index < 2 || third_is_open { &port } else { "0" });
            let zookeeper = (protocol == "zookeeper").then(|| zookeeper().address());
            let more = match (&zookeeper, protocol) {
                (Some(address), _) => vec!["--zookeeper", address],
                (_, "classic") => vec!["-X", "heartbeat.interval.ms=200"],
                _ => Vec::new(),
            };
            Sidecar::with(&[&["--group-protocol", protocol, "--listen", &listen], &more[..]].concat())
        };
        let sidecars: Vec<_> = HOSTS.into_iter().enumerate().map(start).collect();
        let attach =
            |(index, it): (usize, &Sidecar)| it.attach(named(&format!("pod-{index}"), topic.subscribe().by_key()));
        let mut streams: Vec<_> = sidecars.iter().enumerate().map(attach).collect();
        eventually("a partition for each", || {
            streams.iter_mut().for_each(|stream| drop(stream.read_within(Duration::from_millis(20))));
            streams.iter().all(|stream| stream.owned().len() == 1 && stream.draining().is_empty()).then_some(())
        });
        let hosts_file = NamedTempFile::new().unwrap();
        fs::write(hosts_file.path(), HOSTS.map(|host| format!("{host} {NAME}\n")).concat()).unwrap();
        Self { streams, sidecars, topic, hosts_file, port, _reserved: reserved }
    }

    /// nss_wrapper makes the system's resolver read another hosts file.
    fn command(&self, line: &str) -> Command {
        let mut command = outrigger(&line.split(' ').collect::<Vec<_>>());
        command.args(["--group", &self.topic.group, "--address", &format!("{NAME}:{}", self.port)]);
        command.env("LD_PRELOAD", "libnss_wrapper.so").env("NSS_WRAPPER_HOSTS", self.hosts_file.path());
        command
    }

    #[track_caller]
    fn run(&self, line: &str, code: i32) -> (String, String) {
        let process = Process::run(&mut self.command(line), code);
        (process.stdout(), process.stderr())
    }

    fn partition_of(&self, pod: usize) -> String {
        format!("{}[{}]", self.topic.name, self.streams[pod].owned()[0])
    }
}

fn one_name_reaches_all_with_one_answer(protocol: &str) {
    let mut pods = Pods::start(protocol, true);

    let (paused, _) = pods.run("pause", 0);
    assert_eq!(paused.lines().count(), 1);
    assert_mentions(&paused, &[HOSTS[0], HOSTS[1], HOSTS[2], &format!("{}[0-2]", pods.topic.name)]);
    pods.topic.fill(1);
    pods.streams.iter_mut().for_each(Stream::assert_no_batch);

    let (status, warnings) = pods.run("status", 0);
    assert_eq!((status.matches("Group ").count(), status.matches("BACKLOG").count(), &*warnings), (1, 1, ""));
    assert_eq!(
        status.lines().filter(|line| line.contains(" paused ") && line.starts_with(&pods.topic.name)).count(),
        3
    );
    assert_mentions(&status, &["pod-0", "pod-1", "pod-2"]);
    assert_eq!(pods.run("status --json", 0).0.lines().count(), 3);

    assert_eq!(pods.run("resume", 0).1, "");
    pods.streams.iter_mut().for_each(|stream| drop(stream.consume(1)));
    assert_eq!(pods.run("wait", 0).1, "");
}

under_both_protocols!(one_name_reaches_all_with_one_answer, command_that_misses_a_member_names_it);

#[test]
fn one_name_reaches_all_in_zookeeper() {
    one_name_reaches_all_with_one_answer("zookeeper");
}

fn command_that_misses_a_member_names_it(protocol: &str) {
    let mut pods = Pods::start(protocol, false);
    let third = pods.partition_of(2);
    let missed =
        ["2 of the 3 members", &third, "on the host \"127.0.0.1\"", &format!("no sidecar answers at {}", HOSTS[2])];

    let (paused, complaint) = pods.run("pause", 1);
    assert_mentions(&paused, &[HOSTS[0], HOSTS[1]]);
    assert_mentions(&complaint, &missed);
    pods.topic.fill(1);
    pods.streams[2].consume(1);
    pods.streams.iter_mut().for_each(Stream::assert_no_batch);

    for line in ["status", "limit --max-rate 5", "breaker off", "retry --all", "retry --key nobody", "resume"] {
        assert_mentions(&pods.run(line, 1).1, &missed);
    }
    pods.streams[..2].iter_mut().for_each(|stream| drop(stream.consume(1)));
    pods.topic.await_committed(&[1; 3]);
    assert_mentions(&pods.run("seek --to earliest", 1).1, &[&format!("does not move {third}"), "nothing has moved"]);
    assert_eq!(pods.topic.committed(), [1; 3]);
    assert_mentions(&pods.run("lag", 0).0, &["lag 0"]);

    // Once it has left the group, its address no longer matters.
    pods.streams.pop();
    pods.sidecars[2].stop();
    eventually("the two to share all", || {
        pods.streams.iter_mut().for_each(|stream| drop(stream.read_within(Duration::from_millis(20))));
        (pods.streams.iter().map(|stream| stream.owned().len()).sum::<usize>() == 3).then_some(())
    });
    assert_mentions(&pods.run("pause", 0).1, &["warning: no sidecar answers"]);
}

#[test]
fn sidecars_that_were_not_given_or_are_frozen_are_named() {
    let mut pods = Pods::start("classic", true);
    let first = Operator::of(&pods.topic.group, &[&pods.sidecars[0]]);
    let others = [pods.partition_of(1), pods.partition_of(2)];

    assert_mentions(&first.fail("pause", 1), &["1 of the 3 members", &others[0], &others[1]]);
    assert_mentions(&first.fail("status", 0), &["warning: this reached only 1 of the 3"]);
    assert_mentions(&first.fail("seek --to earliest", 1), &[&others[0], &others[1]]);
    assert_eq!(first.fail(&format!("resume --partition {}", pods.streams[0].owned()[0]), 0), "");

    pods.sidecars[2].freeze();
    let (status, complaint) = pods.run("status", 1);
    assert_mentions(&status, &["pod-0", "pod-1"]);
    assert_mentions(&complaint, &[HOSTS[2], "may be frozen", &others[1]]);
}

#[test]
fn sidecar_that_is_named_twice_is_called_once() {
    let pods = Pods::start("classic", true);

    let (answers, _) = pods.run(&format!("status --json --address {}", pods.sidecars[1].address()), 0);

    assert_eq!(answers.lines().count(), 3);
}

#[test]
fn groups_and_topics_are_listed() {
    let (topic, sidecar) = (Topic::filled(2, 5), Sidecar::start());
    let mut stream = sidecar.attach(topic.subscribe());
    stream.await_assigned();
    let run = |args: &[&str]| Process::run(outrigger(args).args(["--address", sidecar.address()]), 0).stdout();
    let row = |table: String, name: &str| {
        let line = table.lines().find(|line| line.split(' ').next() == Some(name)).unwrap();
        Vec::from_iter(line.split_whitespace().skip(1).map(str::to_owned))
    };

    assert_eq!(row(run(&["topics"]), &topic.name), ["2", "10"]);
    assert_eq!(row(run(&["groups"]), &topic.group), ["1", &topic.name]);
    assert_mentions(&run(&["groups", "--group", &topic.group]), &[" 127.0.0.1 ", &format!("{}[0-1]", topic.name)]);
    let answer: Value = run(&["groups", "--group", &topic.group, "--json"]).parse().unwrap();
    assert_includes(&answer, json!({"groups": [{"members": [{"is_this_sidecar": true}]}]}));
    assert_mentions(&run(&["groups", "--group", "no-such-group"]), &["no members"]);
}
