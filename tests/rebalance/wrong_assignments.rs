//! The group's leader hands out partitions that the subscription does not have. The broker checks none of it.

use std::fs;

use tempfile::TempDir;

use super::{Protocol, assert_mismatch_is_reported, assert_says};
use crate::support::{kafka::Tethered, *};

/// `WrongLeader.java`.
struct Leader {
    process: Process,
    dir: TempDir,
}

impl Leader {
    /// Returns once it leads the group, which it then does for as long as it lives.
    fn start(topic: &Topic, assignor: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let mut java = Tethered::command("java");
        java.args(kafka::QUICK_JVM).arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        java.arg("-cp").arg(kafka::classpath());
        java.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rebalance/WrongLeader.java"));
        java.args([&broker().address(), &topic.group, &topic.name, assignor]).arg(dir.path().join("plan"));
        let leader = Self { process: Process::spawn(&mut java), dir };
        leader.process.await_stdout("leading");
        leader
    }

    /// From the next rebalance on.
    fn hands_out(&self, partitions: &[(&Topic, i32)]) {
        let lines: Vec<_> = partitions.iter().map(|(topic, number)| format!("{} {number}", topic.name)).collect();
        let draft = self.dir.path().join("draft");
        fs::write(&draft, lines.join("\n")).unwrap();
        fs::rename(draft, self.dir.path().join("plan")).unwrap();
    }
}

fn wrong_partitions_are_reported_and_never_read_and_a_rejoin_mends_them(assignor: &str) {
    let topic = Topic::filled(2, 5);
    let [unasked, deleted] = [(); 2].map(|()| topic.companion().create(broker(), &[]));
    unasked.fill(5);
    deleted.delete();
    let leader = Leader::start(&topic, assignor);
    leader.hands_out(&[(&topic, 0), (&topic, 7), (&topic, -3), (&unasked, 0), (&deleted, 0)]);
    let sidecar = Protocol::Classic.sidecar(&["-X", &format!("partition.assignment.strategy={assignor}")]);
    let wanted = subscribe(&topic.group, &[&topic.name, &deleted.name]).endless_drain();

    let mut stream = sidecar.attach(wanted.clone());

    let mut batches = stream.consume(5);
    for (wrong, partition, why, cause) in [
        (&unasked, 0, "not subscribed", "not_subscribed"),
        (&topic, 7, "only 2 partitions", "no_such_partition"),
        (&topic, -3, "only 2 partitions", "no_such_partition"),
        (&deleted, 0, "deleted", "topic_deleted"),
    ] {
        let notice = stream.await_notice_about("ASSIGNMENT_MISMATCH", &wrong.name, partition);
        assert_says(&notice, why);
        assert_mismatch_is_reported(&sidecar, &notice, cause);
    }
    topic.fill(5);
    batches.extend(stream.consume(5));
    assert!(batches.iter().all(|batch| batch.topic == topic.name), "{batches:?}");
    assert_eq!(offsets_of(0, &batches), range(0..10));
    topic.await_committed(&[10, -1]);
    assert_eq!(stream.await_assigned(), [0]);

    // Nothing but the sidecar's own rejoin makes the leader look at this.
    leader.hands_out(&[(&topic, 0), (&topic, 1)]);
    assert_eq!(offsets_of(1, &stream.consume(10)), range(0..10));
    sidecar.process.await_stderr("joining the group again");
    topic.await_committed(&[10, 10]);
    assert_eq!(unasked.committed(), [-1]);
    let mut later = sidecar.attach(wanted);
    later.assert_no_batch();
    assert!(!later.has_notice("ASSIGNMENT_MISMATCH"), "{later:?}");
}

#[test]
fn cooperative_member_reads_no_wrong_partition_and_rejoins() {
    wrong_partitions_are_reported_and_never_read_and_a_rejoin_mends_them("cooperative-sticky");
}

#[test]
fn eager_member_reads_no_wrong_partition_and_rejoins() {
    wrong_partitions_are_reported_and_never_read_and_a_rejoin_mends_them("range");
}

#[test]
fn assignment_with_an_endless_name_and_a_repeat_leaves_the_rest_flowing() {
    let topic = Topic::filled(1, 5);
    let mut endless = topic.companion();
    endless.name = "x".repeat(600);
    let leader = Leader::start(&topic, "range");
    leader.hands_out(&[(&topic, 0), (&topic, 0), (&endless, 0)]);
    let sidecar = Protocol::Classic.sidecar(&["-X", "partition.assignment.strategy=range"]);

    let mut stream = sidecar.attach(topic.subscribe());

    assert_eq!(offsets(&stream.consume(5)), range(0..5));
    assert_says(&stream.await_notice("ASSIGNMENT_MISMATCH"), "not subscribed");
    topic.await_committed(&[5]);
}
