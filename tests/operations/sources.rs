//! Where the monitor finds offsets, which of them it leaves out, and when it forgets them.

use std::{fs, sync::Mutex};

use rdkafka::{
    consumer::Consumer,
    producer::{BaseProducer, Producer},
};
use serde_json::json;
use tempfile::NamedTempFile;

use super::{
    assert_includes, await_json,
    monitor::Monitor,
    operator::Operator,
    quickly,
    stock::{Stock, commit, commit_as, outsider, positions},
};
use crate::support::*;

/// Commits behind an open transaction are out of a monitor's sight, so one that starts then takes them for new ones.
static TRANSACTION: Mutex<()> = Mutex::new(());

fn login() -> [(&'static str, &'static str); 4] {
    let (username, password) = (("sasl.username", SASL_USER.0), ("sasl.password", SASL_USER.1));
    [("security.protocol", "SASL_PLAINTEXT"), ("sasl.mechanism", "PLAIN"), username, password]
}

/// Each entry of the window of partition 0, as `[offset, lag]`.
fn window(monitor: &Monitor, topic: &Topic) -> serde_json::Value {
    let table = monitor.json(&format!("/local/consumer/{}", topic.group));
    let entries = table["topics"][&topic.name][0]["offsets"].as_array().into_iter().flatten();
    entries.filter(|entry| !entry.is_null()).map(|entry| json!([entry["offset"], entry["lag"]])).collect()
}

#[test]
fn commits_from_before_the_start_are_replayed_with_no_lag_of_their_own() {
    let topic = Topic::filled(1, 10);
    let _none_is_open = TRANSACTION.lock();
    commit(&topic, &[2]);
    commit(&topic, &[4]);
    let monitor = Monitor::of(&topic, &[]);

    commit(&topic, &[7]);

    await_json(json!([[2, null], [4, null], [7, 3]]), || window(&monitor, &topic));
}

#[test]
fn commits_closer_than_the_minimum_distance_share_an_entry() {
    let topic = Topic::filled(1, 10);
    let monitor = Monitor::of(&topic, &["--min-distance", "1h"]);

    (1..=3).for_each(|offset| commit(&topic, &[offset]));

    await_json(json!([[3, 7]]), || window(&monitor, &topic));
}

#[test]
fn commit_of_an_aborted_transaction_does_not_count() {
    let topic = Topic::filled(1, 10);
    let monitor = Monitor::of(&topic, &[]);
    let producer: BaseProducer = topic.config.clone().set("transactional.id", &topic.name).create().unwrap();
    let group = outsider(&topic, &topic.group).group_metadata().unwrap();
    producer.init_transactions(PATIENCE).unwrap();

    let _open = TRANSACTION.lock();
    for (offset, aborts) in [(2, false), (9, true), (4, false)] {
        producer.begin_transaction().unwrap();
        producer.send_offsets_to_transaction(&positions(&topic.name, &[offset]), &group, PATIENCE).unwrap();
        if aborts { producer.abort_transaction(PATIENCE) } else { producer.commit_transaction(PATIENCE) }.unwrap();
    }

    await_json(json!([[2, 8], [4, 6]]), || window(&monitor, &topic));
}

#[test]
fn commit_with_long_metadata_that_is_no_text_is_read() {
    let topic = Topic::filled(1, 10);
    let monitor = Monitor::of(&topic, &[]);

    // From 127 bytes on, its length takes two bytes.
    raw::commit(&topic, 6, &[0xff; 300]);

    let status = monitor.await_lag(&topic.group, json!({"totallag": 4}));
    let committed_ms = status["partitions"][0]["end"]["timestamp"].as_i64().unwrap();
    assert!((super::now_ms() - committed_ms).abs() < 600_000, "{status}");
}

#[test]
fn topics_and_partitions_that_come_later_are_followed() {
    let first = Topic::filled(1, 10);
    let monitor = Monitor::of(&first, &[]);
    let mut later = first.companion().create(broker(), &[]);
    later.fill(5);

    commit(&later, &[1]);
    monitor.await_lag(&first.group, json!({"partition_count": 1, "totallag": 4}));

    later.grow_to(2);
    later.fill(5);
    commit(&later, &[1, 2]);
    monitor.await_lag(&first.group, json!({"partition_count": 2, "totallag": 12}));
}

#[test]
fn deleted_topic_and_deleted_group_go_with_their_metrics() {
    let kept = Topic::filled(1, 10);
    let doomed = kept.companion().create(broker(), &[]);
    commit(&kept, &[1]);
    commit(&doomed, &[0]);
    let monitor = Monitor::of(&kept, &["--topic-refresh", "1"]);
    monitor.await_lag(&kept.group, json!({"partition_count": 2}));

    doomed.delete();
    monitor.await_lag(&kept.group, json!({"partitions": [{"topic": kept.name}]}));
    eventually_eq("the topic's route", 404, || monitor.call("GET", &format!("/local/topic/{}", doomed.name)).0);
    assert_eq!(monitor.metric("burrow_kafka_topic_partition_offset", &[("topic", &doomed.name)]), None);

    kept.delete_group().unwrap();
    monitor.await_lag(&kept.group, json!({"status": "NOTFOUND"}));
    assert_eq!(monitor.metric("burrow_kafka_consumer_lag_total", &[]), None);
}

#[test]
fn group_expires_and_its_next_commit_brings_it_back() {
    let topic = Topic::filled(1, 10);
    let monitor = Monitor::of(&topic, &["--expire-group", "2"]);
    let revive = || {
        await_json(json!({"totallag": 9}), || {
            commit(&topic, &[1]);
            monitor.lag(&topic.group)
        })
    };
    revive();

    eventually_eq("the group's gauge", None, || monitor.metric("burrow_kafka_consumer_lag_total", &[]));

    assert_includes(&monitor.lag(&topic.group), json!({"status": "NOTFOUND"}));
    revive();
}

#[test]
fn group_must_pass_the_allowlist_and_escape_the_denylist() {
    let topic = Topic::filled(1, 10);
    let [wanted, denied] = ["live", "scratch-1"].map(|suffix| format!("{}-{suffix}", topic.group));
    let monitor = Monitor::of(&topic, &["--group-denylist", "scratch"]);

    for group in [&format!("other-{}", topic.group), &denied, &wanted] {
        commit_as(group, &topic, &[1]);
    }

    await_json(json!({"consumers": [wanted]}), || monitor.json("/local/consumer"));
    let filtered = [("cluster", "local"), ("reason", "filtered")];
    assert!(monitor.metric("outrigger_monitor_dropped_commits_total", &filtered) >= Some(2.0));
}

#[test]
fn offsets_are_polled_where_an_acl_hides_their_topic() {
    let (classic, modern, hidden) = (Topic::filled(1, 10), Topic::filled(1, 10), Topic::filled(1, 10));
    let principal = format!("User:{}", SASL_USER.0);
    let resources = [&classic, &modern].map(|topic| ["--topic", &topic.name, "--group", &topic.group]).concat();
    let grant = ["--add", "--allow-principal", &principal, "--operation", "Describe"];
    broker().tool("AclCommand", &[&grant, &resources[..]].concat());
    commit(&hidden, &[1]);
    let (brokers, properties) = (broker().sasl_address(), login().map(|(key, value)| format!("{key}={value}")));
    let properties = properties.each_ref().map(|property| ["-X", property]).concat();
    let monitor = Monitor::launch(&[&["--brokers", &brokers, "--stop-floor", "2"], &properties[..]].concat()).ready();

    for (topic, protocol) in [(&classic, "classic"), (&modern, "consumer")] {
        let mut consumer = Stock::join(topic, protocol);
        consumer.read(3).commit();
        monitor.await_lag(&topic.group, json!({"totallag": 7, "partitions": [{"status": "STALL"}]}));
    }

    monitor.await_lag(&classic.group, json!({"partitions": [{"status": "STOP", "owner": ""}]}));
    assert_includes(&monitor.lag(&hidden.group), json!({"status": "NOTFOUND"}));
    classic.delete_group().unwrap();
    monitor.await_lag(&classic.group, json!({"status": "NOTFOUND"}));
    monitor.process.await_stderr("polling");
    assert!(!monitor.process.stderr().contains(SASL_USER.1), "the password is in the log");
}

#[test]
fn group_in_zookeeper_is_judged_by_the_monitor_and_by_lag() {
    let (topic, nodes, hosts) = (Topic::filled(1, 10), zookeeper().session(), zookeeper().address());
    let node = format!("/consumers/{}/offsets/{}/0", topic.group, topic.name);
    nodes.put(&node, "3");
    let monitor = Monitor::of(&topic, &["--zookeeper", &hosts]);
    let sidecar = Sidecar::with(&quickly(&["--group-protocol", "zookeeper", "--zookeeper", &hosts]));
    let operator = Operator::of(&topic.group, &[&sidecar]);

    // The old consumer's timer writes the same offset again and again.
    await_json(json!({"totallag": 7, "partitions": [{"status": "STALL"}]}), || {
        nodes.put(&node, "3");
        monitor.lag(&topic.group)
    });
    await_json(json!({"lag": 7, "partitions": [{"verdict": "VERDICT_STALL"}]}), || {
        nodes.put(&node, "3");
        operator.lag()
    });

    nodes.delete(&node);
    monitor.await_lag(&topic.group, json!({"status": "NOTFOUND"}));
}

#[test]
fn sidecar_in_zookeeper_that_is_stuck_on_a_record_stalls_and_is_freed_by_a_skip() {
    let (topic, hosts) = (Topic::filled(1, 1), zookeeper().address());
    let flags = ["--group-protocol", "zookeeper", "--zookeeper", &hosts, "--instance-id", "pod-a"];
    let sidecar = Sidecar::with(&quickly(&flags));
    let (mut stream, operator) = (sidecar.attach(topic.subscribe()), Operator::of(&topic.group, &[&sidecar]));
    super::park(&mut stream, 1, 0, "malformed");

    let member = format!("{}_pod-a", topic.group);
    operator.await_lag(json!({"lag": 1, "partitions": [{"verdict": "VERDICT_STALL", "member": member}]}));

    operator.run("skip --partition 0 --offset 0");
    assert_eq!(zookeeper().session().offsets(&topic.group, &topic.name, 1), [Some(1)]);
    operator.await_lag(json!({"lag": 0}));
}

#[test]
fn clusters_of_a_file_are_kept_apart_and_one_that_is_down_stops_no_other() {
    let (topic, nobody, file) = (Topic::filled(1, 10), Port::reserve(), NamedTempFile::new().unwrap());
    commit(&topic, &[4]);
    let (plain, sasl, down) = (broker().address(), broker().sasl_address(), nobody.address());
    let login = login().map(|(key, value)| format!("{key:?} = {value:?}")).join("\n");
    let guarded = format!("[clusters.guarded]\nbrokers = [{sasl:?}]\n[clusters.guarded.kafka-property]\n{login}");
    fs::write(&file, format!("{guarded}\n[clusters.down]\nbrokers = {down:?}\n")).unwrap();

    let (config, own) = (file.path().to_str().unwrap(), &topic.group);
    let monitor =
        Monitor::launch(&["--config", config, "--brokers", &plain, "--cluster", "open", "--group-allowlist", own]);

    let mut clusters: Vec<String> = serde_json::from_value(monitor.json("")["clusters"].take()).unwrap();
    clusters.sort();
    assert_eq!(clusters, ["down", "guarded", "open"]);
    let lag_in = |cluster| monitor.json(&format!("/{cluster}/consumer/{own}/lag"))["status"].take();
    await_json(json!({"cluster": "open", "totallag": 6}), || lag_in("open"));
    for (cluster, up) in [("open", 1.0), ("guarded", 1.0), ("down", 0.0)] {
        monitor.await_metric("outrigger_monitor_up", &[("cluster", cluster)], up);
    }
    assert_includes(&lag_in("guarded"), json!({"status": "NOTFOUND"}));
    assert!(!monitor.json("/guarded").to_string().contains(SASL_USER.1), "the password is served");
}

#[test]
fn wrong_settings_of_the_monitor_are_named() {
    for flag in [["--intervals", "0"], ["--group-allowlist", "("], ["--webhook", "nonsense"], ["--stop-floor", "soon"]]
    {
        let mut monitor = outrigger(&["monitor", "--http-listen", "127.0.0.1:0", "--brokers", &broker().address()]);
        super::assert_mentions(&Process::run(monitor.args(flag), 2).stderr(), &[&flag[0][2..]]);
    }
    super::assert_mentions(
        &Process::run(&mut outrigger(&["monitor", "--http-listen", "127.0.0.1:0"]), 2).stderr(),
        &["brokers"],
    );
}
