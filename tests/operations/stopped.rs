//! Steering a group that has no members.

use std::fs;

use serde_json::json;

use super::{assert_includes, assert_mentions, operator::Operator, park, sidecar_under, stock, stock::commit};
use crate::support::{kafka::Tethered, *};

fn seek_is_refused_while_the_group_has_a_member(protocol: &str) {
    let (topic, member, outsider) = (Topic::filled(1, 5), sidecar_under(protocol), Sidecar::start());
    let operator = Operator::of(&topic.group, &[&outsider]);
    let mut stream = member.attach(topic.subscribe());
    stream.consume_to(&topic, 5);

    for line in ["seek --to earliest", "seek --to earliest --dry-run", "pause"] {
        assert_mentions(&operator.fail(line, 1), &["is not stopped", "127.0.0.1"]);
    }
    assert_mentions(&operator.run("status"), &["runs elsewhere"]);
    assert_eq!(topic.committed(), [5]);

    drop(stream);
    { member }.stop();
    assert_includes(&operator.answer("seek --to 2"), json!({"stopped": true, "moves": [{"from": 5, "to": 2}]}));
    assert_eq!(offsets(&sidecar_under(protocol).attach(topic.subscribe()).consume(3)), [2, 3, 4]);
}

under_both_protocols!(seek_is_refused_while_the_group_has_a_member);

#[test]
fn stop_rewind_start_on_one_sidecar_forgets_acks_and_attempts_and_keeps_a_pause() {
    let topic = Topic::keyed(["ann", "joe", "sue"]);
    let sidecar = Sidecar::with(&["--linger", "0s"]);
    let operator = Operator::of(&topic.group, &[&sidecar]);
    let mut stream = sidecar.attach(topic.subscribe().by_key());
    park(&mut stream, 3, 1, "malformed");
    stream.finish().unwrap();
    sidecar.await_metric("outrigger_subscriptions", &[], 0.0);

    assert_mentions(&operator.run("pause"), &["in the stopped group"]);
    operator.await_lag(json!({"backlog": 1, "partitions": [{"paused": true, "held_back_by": 1}]}));
    operator.run("seek --to earliest");
    operator.await_lag(json!({"backlog": 3, "partitions": [{"paused": true}]}));
    operator.run("resume");

    let again = sidecar.attach(topic.subscribe().by_key()).consume(3);
    assert_eq!(sorted_offsets(&again), [0, 1, 2]);
    assert!(records(&again).iter().all(|record| record.failed_attempts == 0));
}

#[test]
fn pause_of_a_stopped_group_holds_when_it_starts_and_keeps_its_acks() {
    let (topic, mut first) = (Topic::keyed(["ann", "joe", "sue"]), Sidecar::start());
    let mut stream = first.attach(topic.subscribe().by_key());
    let held = stream.hold(3);
    stream.settle(each_where(&held, ack, |offset| offset > 0));
    stream.settle(each_where(&held, release, |offset| offset == 0));
    stream.finish().unwrap();
    first.stop();
    let second = Sidecar::start();
    let operator = Operator::of(&topic.group, &[&second]);

    operator.run("pause");

    let mut stream = second.attach(topic.subscribe().by_key());
    stream.await_assigned();
    stream.assert_no_batch();
    operator.run("resume");
    assert_eq!(offsets(&stream.consume(1)), [0]);
    topic.await_committed(&[3]);
}

#[test]
fn wrong_names_and_offsets_move_nothing() {
    let (topic, other, sidecar) = (Topic::filled(2, 5), Topic::new(1), Sidecar::start());
    commit(&topic, &[3, 3]);
    let operator = Operator::of(&topic.group, &[&sidecar]);

    let misspelt = Operator::of(&format!("{}x", topic.group), &[&sidecar]);
    assert_mentions(&misspelt.fail(&format!("seek --to 0 --topic {}", topic.name), 1), &["check the names"]);
    assert_mentions(&operator.fail(&format!("seek --to 0 --topic {}", other.name), 1), &["check the names"]);
    assert_mentions(&operator.fail("seek --to 0 --partition 0,2", 1), &["nothing has moved"]);
    assert_mentions(&operator.fail("seek --to 6", 1), &["outside the log"]);
    assert_eq!(topic.committed(), [3, 3]);

    operator.run("seek --to latest --partition 1");
    assert_eq!(topic.committed(), [3, 5]);
    assert_eq!(topic.offsets.commit_of(&topic.name, 1), Some((5, String::new())));
    let mut consumer = stock::Stock::join(&topic, "classic");
    consumer.read(2);
}

#[test]
fn named_subscription_gets_its_start_before_its_first_client() {
    let (topic, file) = (Topic::filled(1, 5), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, format!("[subscriptions.a]\ngroup = {:?}\ntopics = [{:?}]", topic.group, topic.name)).unwrap();
    let sidecar = Sidecar::with(&["--config", file.path().to_str().unwrap(), "--only-named"]);
    let operator = Operator::of(&topic.group, &[&sidecar]);
    assert_mentions(&operator.fail("pause", 1), &["has committed no offset"]);

    operator.run("seek --to 4");

    assert_eq!(topic.committed(), [4]);
}

#[test]
fn person_at_a_terminal_sees_the_moves_and_is_asked() {
    const AT_A_TERMINAL: &str = "import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[2], sys.argv[2:])
seen = b''
while b'[y/N]' not in seen:
    seen += os.read(terminal, 4096)
print(seen.decode())
os.write(terminal, sys.argv[1].encode() + b'\\n')
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))";
    let (topic, sidecar) = (Topic::filled(1, 5), Sidecar::start());
    commit(&topic, &[5]);

    for (answer, code, offset) in [("", 1, 5), ("y", 0, 0)] {
        let mut python = Tethered::command("python3");
        python.args(["-c", AT_A_TERMINAL, answer, env!("CARGO_BIN_EXE_outrigger"), "seek", "--to", "earliest"]);
        let shown = Process::run(python.args(["--group", &topic.group, "--address", sidecar.address()]), code).stdout();

        assert_mentions(&shown, &["repeats 5"]);
        assert_eq!(topic.committed(), [offset]);
    }
}

#[test]
fn seek_sets_each_store_that_a_group_in_zookeeper_uses() {
    for (storage, in_zookeeper, in_kafka) in [("zookeeper", Some(2), -1), ("dual", Some(2), 2), ("kafka", None, 2)] {
        let topic = Topic::filled(1, 5);
        let ensemble = ["--group-protocol", "zookeeper", "--zookeeper", &zookeeper().address()];
        let sidecar = Sidecar::with(&[&ensemble[..], &["--offset-storage", storage, "--linger", "0s"]].concat());
        let mut stream = sidecar.attach(topic.subscribe());
        stream.consume(5);
        stream.finish().unwrap();
        sidecar.await_metric("outrigger_subscriptions", &[], 0.0);

        Operator::of(&topic.group, &[&sidecar]).run("seek --to 2");

        assert_eq!(zookeeper().session().offsets(&topic.group, &topic.name, 1), [in_zookeeper]);
        assert_eq!(topic.committed(), [in_kafka]);
        assert_eq!(offsets(&sidecar.attach(topic.subscribe()).consume(3)), [2, 3, 4]);
    }
}

#[test]
fn resume_is_not_undone_by_a_sidecar_that_was_idle_meanwhile() {
    let topic = Topic::new(2);
    let sidecars = [(); 2].map(|()| Sidecar::with(&["--linger", "0s", "-X", "heartbeat.interval.ms=200"]));
    let mut streams = sidecars.each_ref().map(|sidecar| sidecar.attach(topic.subscribe()));
    streams.iter_mut().for_each(|stream| drop(stream.await_owning(1)));
    Operator::of(&topic.group, &sidecars.each_ref()).run("pause --partition 0,1");
    for (stream, sidecar) in streams.iter_mut().zip(&sidecars) {
        stream.finish().unwrap();
        sidecar.await_metric("outrigger_subscriptions", &[], 0.0);
    }
    let follower = Operator::of(&topic.group, &[&sidecars[0]]);
    follower.await_lag(json!({"partitions": [{"paused": true}, {"paused": true}]}));

    Operator::of(&topic.group, &[&sidecars[1]]).run("resume");

    follower.await_lag(json!({"partitions": [{"paused": false}, {"paused": false}]}));
    topic.fill(1);
    sidecars[0].attach(topic.subscribe()).consume(2);
}

#[test]
fn group_that_has_started_since_the_dry_run_is_not_moved() {
    let (topic, sidecar) = (Topic::filled(1, 5), Sidecar::start());
    let (mut stream, client) = (sidecar.attach(topic.subscribe()), sidecar.client());
    stream.consume_to(&topic, 5);

    let selector = Some(Selector { group: topic.group.clone(), ..Default::default() });
    let request =
        SeekRequest { selector, to: Some(seek_request::To::Offset(0)), dry_run: false, only_if_stopped: true };

    assert_refused(client.wait(client.admin().seek(request)), Code::FailedPrecondition, "not stopped");
    assert_eq!(topic.committed(), [5]);
}

#[test]
fn group_of_other_consumers_is_not_paused_and_its_unread_partition_is_not_ok() {
    let (topic, sidecar) = (Topic::filled(2, 5), Sidecar::with(&super::quickly(&[])));
    commit(&topic, &[5]);
    let operator = Operator::of(&topic.group, &[&sidecar]);

    assert_mentions(&operator.fail("pause", 1), &["cannot be paused"]);

    assert_eq!(topic.offsets.commit_of(&topic.name, 0), Some((5, String::new())));
    operator.await_lag(json!({"verdict": "VERDICT_OK", "partitions": [{}, {"verdict": "VERDICT_UNSPECIFIED"}]}));
    let printed = operator.run("lag");
    assert!(printed.contains("NO OFFSET") && !printed.contains("It keeps up"), "{printed}");
}
