//! What dashboards and exporters that were written for Burrow ask of the monitor.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    assert_includes, await_json,
    monitor::Monitor,
    stock::{commit, commit_as},
};
use crate::support::{http::escaped, *};

/// Burrow's fields, beside which there may be ours.
#[track_caller]
fn assert_fields(object: &Value, names: &str) {
    let mut fields: Vec<_> = object.as_object().unwrap().keys().map(String::as_str).collect();
    const OURS: &str = "backlog blocked paused held_back_by undecided figures_old_seconds oldest_age_seconds \
                        catch_up_seconds not_catching_up";
    fields.retain(|name| !OURS.split(' ').any(|ours| ours == *name));
    fields.sort();
    assert_eq!(fields.join(" "), names);
}

/// Of three partitions with 10 records, the first is read, the second stalls at 4, and the third has no commit.
fn stalled_group() -> (Topic, Monitor) {
    let topic = Topic::filled(3, 10);
    let monitor = Monitor::of(&topic, &[]);
    (0..4).for_each(|_| commit(&topic, &[10, 4]));
    monitor.await_lag(&topic.group, json!({"status": "ERR", "partitions": [{}, {"complete": 1}, {}]}));
    (topic, monitor)
}

#[test]
fn status_lists_the_troubled_partitions_and_lag_lists_all() {
    let (topic, monitor) = stalled_group();

    let [short, long] = ["status", "lag"]
        .map(|route| monitor.json(&format!("/local/consumer/{}/{route}", topic.group))["status"].take());

    let entry = json!({"offset": 4, "lag": 6});
    let stalled = json!({"topic": topic.name, "partition": 1, "status": "STALL", "current_lag": 6, "complete": 1,
                         "start": entry, "end": entry, "owner": "", "client_id": ""});
    for status in [&short, &long] {
        assert_fields(status, "cluster complete group maxlag partition_count partitions status totallag");
        let totals = json!({"cluster": "local", "group": topic.group, "partition_count": 3, "totallag": 6});
        assert_includes(status, totals);
        assert_includes(&status["maxlag"], stalled.clone());
        assert!((status["complete"].as_f64().unwrap() - 2.0 / 3.0).abs() < 1e-6, "{status}");
    }
    assert_includes(&short["partitions"], json!([stalled]));
    let unread = json!({"partition": 2, "status": "OK", "start": null, "end": null, "current_lag": 0, "complete": 0});
    assert_includes(&long["partitions"], json!([{"status": "OK", "current_lag": 0}, stalled, unread]));
    assert_fields(&short["maxlag"], "client_id complete current_lag end owner partition start status topic");
    assert_fields(&short["maxlag"]["end"], "lag observedAt offset timestamp");
}

#[test]
fn gauges_have_burrows_names_and_labels() {
    let (topic, monitor) = stalled_group();
    let of_group = [("cluster", "local"), ("consumer_group", &*topic.group)];
    let of = |partition| [of_group[0], of_group[1], ("topic", &*topic.name), ("partition", partition)];

    assert_eq!(monitor.metric("burrow_kafka_consumer_lag_total", &of_group), Some(6.0));
    assert_eq!(monitor.metric("burrow_kafka_consumer_status", &of_group), Some(3.0));
    for (name, expected) in [
        ("burrow_kafka_consumer_partition_lag", [Some(0.0), Some(6.0), Some(0.0)]),
        ("burrow_kafka_consumer_current_offset", [Some(10.0), Some(4.0), None]),
        ("burrow_kafka_topic_partition_status", [Some(1.0), Some(5.0), None]),
    ] {
        assert_eq!(["0", "1", "2"].map(|partition| monitor.metric(name, &of(partition))), expected, "{name}");
    }
    let end = [("cluster", "local"), ("topic", &*topic.name), ("partition", "2")];
    assert_eq!(monitor.metric("burrow_kafka_topic_partition_offset", &end), Some(10.0));
}

#[test]
fn routes_list_clusters_topics_groups_and_windows() {
    let topic = Topic::filled(2, 10);
    let mut monitor = Monitor::of(&topic, &[]);
    commit(&topic, &[3]);
    monitor.await_lag(&topic.group, json!({"totallag": 7}));
    let (name, group) = (&topic.name, &topic.group);
    let seen =
        json!({"offsets": [null, null, null, {"offset": 3, "lag": 7}], "current-lag": 7, "owner": "", "client_id": ""});

    for (path, expected) in [
        (String::new(), json!({"clusters": ["local"]})),
        (
            "/local".into(),
            json!({"module": {"class-name": "kafka", "servers": [broker().address()], "topic-refresh": 60}}),
        ),
        (format!("/local/topic/{name}"), json!({"offsets": [10, 10]})),
        (format!("/local/topic/{name}/consumers"), json!({"consumers": [group]})),
        ("/local/topic/no-such-topic/consumers".into(), json!({"consumers": []})),
        ("/local/consumer".into(), json!({"consumers": [group]})),
        (format!("/local/consumer/{group}"), json!({"topics": {name: [seen, {"offsets": [], "current-lag": 0}]}})),
    ] {
        let (status, answer) = monitor.call("GET", &path);
        assert!(status == 200 && answer["message"].is_string() && answer["request"]["host"].is_string(), "{answer}");
        assert_includes(&answer, json!({"error": false, "request": {"url": format!("/v3/kafka{path}")}}));
        assert_includes(&answer, expected);
    }
    assert_fields(&monitor.json("/local")["module"], "class-name client-profile offset-refresh servers topic-refresh");
    assert!(monitor.json("/local/topic")["topics"].as_array().unwrap().contains(&json!(name)));
    assert_eq!(monitor.get("/burrow/admin"), (200, "GOOD".to_owned()));

    for (path, message) in [
        ("/other", "cluster module not found"),
        ("/other/topic", "cluster not found"),
        ("/other/topic/orders", "cluster or topic not found"),
        ("/other/topic/orders/consumers", "cluster not found"),
        ("/other/consumer", "cluster not found"),
        ("/other/consumer/billing", "cluster or consumer not found"),
        ("/local/topic/no-such-topic", "cluster or topic not found"),
        ("/local/consumer/nobody", "cluster or consumer not found"),
        ("/local/nothing", "invalid request type"),
    ] {
        let (status, answer) = monitor.call("GET", path);
        assert_eq!((status, &answer["error"], &answer["message"]), (404, &json!(true), &json!(message)), "{path}");
    }
    for (cluster, route) in [("local", "status"), ("local", "lag"), ("other", "status"), ("other", "lag")] {
        let (status, answer) = monitor.call("GET", &format!("/{cluster}/consumer/no%20body/{route}"));
        assert_eq!(status, 404);
        let absent =
            json!({"cluster": cluster, "group": "no body", "status": "NOTFOUND", "complete": 1, "partitions": []});
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let request = json!({"url": format!("/v3/kafka/{cluster}/consumer/no body/{route}"), "host": host});
        assert_includes(&answer, json!({"error": false, "status": absent, "request": request}));
    }
    monitor.process.signal(Signal::TERM);
    assert!(monitor.process.wait().success());
}

#[test]
fn delete_forgets_the_history_and_leaves_kafka_alone() {
    let first = Topic::filled(1, 10);
    let second = first.companion().create(broker(), &[]);
    commit(&first, &[1]);
    commit(&second, &[0]);
    let (monitor, route) = (Monitor::of(&first, &[]), format!("/local/consumer/{}", first.group));
    monitor.await_lag(&first.group, json!({"partition_count": 2}));

    assert_eq!(monitor.call("DELETE", &format!("{route}/topic/{}", second.name)).0, 200);
    assert_includes(&monitor.lag(&first.group), json!({"partitions": [{"topic": first.name}]}));
    assert_eq!([(); 2].map(|()| monitor.call("DELETE", &route).0), [200, 200]);
    assert_includes(&monitor.lag(&first.group), json!({"status": "NOTFOUND"}));

    assert_eq!(first.committed(), [1]);
    commit(&first, &[2]);
    monitor.await_lag(&first.group, json!({"totallag": 8, "partitions": [{"complete": 0.25}]}));
}

#[test]
fn monitor_without_a_broker_is_alive_and_not_ready() {
    let nobody = Port::reserve();

    let monitor = Monitor::launch(&["--brokers", &nobody.address()]);

    assert_eq!(monitor.get("/burrow/admin"), (200, "GOOD".to_owned()));
    assert_eq!(monitor.get("/burrow/admin/ready"), (503, "STARTING".to_owned()));
    monitor.await_metric("outrigger_monitor_up", &[("cluster", "local")], 0.0);
}

#[test]
fn group_with_an_odd_name_has_a_route_and_a_gauge() {
    let topic = Topic::filled(1, 10);
    let (monitor, group) = (Monitor::of(&topic, &[]), format!("{}/é \"\\\n", topic.group));

    commit_as(&group, &topic, &[4]);

    let route = format!("/local/consumer/{}/status", escaped(&group));
    await_json(json!({"status": {"group": group, "totallag": 6}}), || monitor.json(&route));
    let label = format!(r#"{}/é \"\\\n"#, topic.group);
    assert_eq!(monitor.metric("burrow_kafka_consumer_lag_total", &[("consumer_group", &label)]), Some(6.0));
}
