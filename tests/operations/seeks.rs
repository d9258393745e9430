//! `outrigger seek`.

use std::time::SystemTime;

use serde_json::json;

use super::{assert_includes, assert_mentions, now_ms, operator::Operator, park, sidecar_under, trial::Trial};
use crate::support::*;

under_both_protocols!(group_of_three_sidecars_replays_from_a_time_while_it_runs);

#[test]
fn seek_takes_each_kind_of_position_and_has_committed_it_when_it_returns() {
    const FIRST_OF_MARCH_2024: i64 = 1_709_251_200_000;
    const MINUTE: i64 = 60_000;
    let topic = Topic::new(1);
    let around_midnight = [-MINUTE, -1, 0, 90 * MINUTE].map(|ms| FIRST_OF_MARCH_2024 + ms);
    let lately = [now_ms() - 30 * MINUTE, now_ms() - MINUTE];
    topic.write(around_midnight.into_iter().chain(lately).map(|time| Entry::of("v").at(time)));
    topic.delete_records_below(1);
    let sidecar = Sidecar::with(&["--commit-interval", "1h"]);
    let (_stream, operator) = (sidecar.attach(topic.subscribe().holding(0)), Operator::of(&topic.group, &[&sidecar]));
    operator.await_partition(json!({"committed_offset": 1}));

    let mut from = 1;
    for (position, to) in [
        ("latest", 6),
        ("earliest", 1),
        ("4", 4),
        ("2024-03-01", 2),
        ("2024-03-01T03:00:00+02:00", 3),
        ("15m", 5),
        ("0s", 6),
    ] {
        let moved = json!({"moves": [{"topic": topic.name, "partition": 0, "from": from, "to": to}], "elsewhere": []});
        assert_includes(&operator.answer(&format!("seek --to {position}")), moved);
        assert_eq!(topic.committed(), [to], "{position}");
        from = to;
    }
    sidecar.await_metric("outrigger_seeks_total", &[("group", &topic.group)], 7.0);
    assert_mentions(&operator.fail("seek --to 2100-01-01", 2), &["has not come yet"]);
}

#[test]
fn seek_withdraws_what_is_out_and_forgets_acks_and_parked_records() {
    let topic = Topic::filled(1, 10);
    let sidecar = Sidecar::start();
    let (mut stream, operator) =
        (sidecar.attach(topic.subscribe().unordered()), Operator::of(&topic.group, &[&sidecar]));
    park(&mut stream, 10, 4, "malformed");
    topic.await_done(&[0, 1, 2, 3, 5, 6, 7, 8, 9]);
    topic.fill(1);
    let held = stream.batch();

    assert_mentions(&operator.run("seek --to 2"), &[&topic.name]);

    stream.await_withdrawn(&held);
    assert_eq!(stream.await_notice_about("OFFSET_RESET", &topic.name, 0).offset, Some(2));
    let again = stream.hold(9);
    assert_eq!(sorted_offsets(&again), range(2..11));
    assert!(records(&again).iter().all(|record| record.failed_attempts == 0));
    stream.ack(&held);
    stream.await_stale(&held.id);
    operator.await_partition(json!({"parked": 0, "held": 9, "backlog": 9}));
    assert_eq!(topic.done(), [0, 1]);
}

#[test]
fn dry_run_and_an_offset_outside_one_log_move_nothing() {
    let topic = Topic::filled(2, 3);
    topic.write(vec![Entry::of("more"); 5]);
    let sidecar = Sidecar::start();
    let (mut stream, operator) = (sidecar.attach(topic.subscribe()), Operator::of(&topic.group, &[&sidecar]));
    stream.consume(11);
    topic.await_committed(&[8, 3]);

    let moves = json!([{"partition": 0, "from": 8, "to": 0}, {"partition": 1, "from": 3, "to": 0}]);
    assert_includes(&operator.answer("seek --to earliest --dry-run"), json!({"moves": moves}));
    assert_mentions(&operator.run("seek --to earliest --dry-run").to_lowercase(), &["would"]);
    assert_mentions(&operator.fail("seek --to 5", 1), &[&topic.name]);

    stream.assert_no_batch();
    assert_eq!(topic.committed(), [8, 3]);
    operator.run("seek --to 5 --partition 0");
    assert_eq!(offsets_of(0, &stream.consume(3)), range(5..8));
}

#[test]
fn offset_that_one_sidecar_refuses_moves_no_other() {
    let topic = Topic::new(2);
    let sidecars = [(); 2].map(|()| sidecar_under("classic"));
    let mut streams = sidecars.each_ref().map(|sidecar| sidecar.attach(topic.subscribe().holding(0)));
    let [first, _] = streams.each_mut().map(|stream| stream.await_owning(1)[0]);
    topic.await_committed(&[0, 0]);
    topic.write(vec![Entry::of("v").partition(first); 5]);

    let complaint = Operator::of(&topic.group, &sidecars.each_ref()).fail("seek --to 3", 1);

    assert_mentions(&complaint, &[sidecars[1].address()]);
    assert_eq!(topic.committed(), [0, 0]);
}

#[test]
fn seek_leaves_a_pause_in_place_and_outlives_a_restart() {
    let topic = Topic::filled(1, 10);
    let mut sidecar = Sidecar::start();
    let (mut stream, operator) = (sidecar.attach(topic.subscribe()), Operator::of(&topic.group, &[&sidecar]));
    stream.consume_to(&topic, 10);
    operator.run("pause");

    operator.run("seek --to 7");

    stream.assert_no_batch();
    operator.run("resume");
    assert_eq!(offsets([&stream.batch()])[0], 7);
    stream.finish().unwrap();
    sidecar.stop();
    assert_eq!(offsets(&Sidecar::start().attach(topic.subscribe()).consume(3)), range(7..10));
}

#[test]
fn seek_starts_a_partition_that_stopped_outside_its_log() {
    let topic = Topic::filled(1, 10);
    raw::commit(&topic, 2, b"");
    topic.delete_records_below(6);
    let sidecar = Sidecar::with(&["--on-out-of-range", "stop"]);
    let (mut stream, operator) = (sidecar.attach(topic.subscribe()), Operator::of(&topic.group, &[&sidecar]));
    operator.await_partition(json!({"state": "PARTITION_STATE_STOPPED"}));

    operator.run("seek --to earliest");

    assert_eq!(offsets(&stream.consume_to(&topic, 10)), range(6..10));
    operator.await_status(json!({"conditions": []}));
}

#[test]
fn seek_goes_back_in_zookeeper_too() {
    let (topic, nodes) = (Topic::filled(1, 10), zookeeper().session());
    let sidecar = Sidecar::with(&["--group-protocol", "zookeeper", "--zookeeper", &zookeeper().address()]);
    let mut stream = sidecar.attach(topic.subscribe());
    let stored = || nodes.offsets(&topic.group, &topic.name, 1)[0];
    stream.consume(10);
    eventually_eq("the offset", Some(10), stored);

    Operator::of(&topic.group, &[&sidecar]).run("seek --to 7");

    assert_eq!(stored(), Some(7));
    assert_eq!(offsets(&stream.consume(3)), range(7..10));
    eventually_eq("the offset", Some(10), stored);
}

fn group_of_three_sidecars_replays_from_a_time_while_it_runs(protocol: &str) {
    let topic = Topic::new(6);
    let mut trial = Trial::on(&topic);
    let sidecars = [(); 3].map(|()| sidecar_under(protocol));
    sidecars.iter().for_each(|sidecar| trial.join(sidecar));
    trial.await_shares(&[2, 2, 2]);
    trial.await_flow();
    let (offset, time_ms) = trial.next_record();
    trial.await_commits_beyond(offset + 5);
    trial.await_work_out();

    let time = humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_millis(time_ms as u64));
    let answers = Operator::of(&topic.group, &sidecars.each_ref()).answers(&format!("seek --to {time}"));
    trial.has_moved_to(offset);

    answers.iter().for_each(|answer| assert_includes(answer, json!({"moves": [{"to": offset}, {"to": offset}]})));
    assert_eq!(topic.committed(), [offset; 6]);
    trial.await_flow();
    let verdict = trial.judge();
    assert!(verdict.repeats.is_empty(), "{verdict:?}");
}
