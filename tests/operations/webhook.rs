//! `outrigger monitor --webhook`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
    mpsc::{self, Receiver},
};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

use super::{
    assert_includes, assert_mentions,
    monitor::Monitor,
    stock::{commit, commit_as},
};
use crate::support::*;

struct Hook {
    url: String,
    posts: Receiver<Value>,
    _runtime: Runtime,
}

impl Hook {
    fn start(fails_once: bool) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let ((sender, posts), failing) = (mpsc::channel(), Arc::new(AtomicBool::new(fails_once)));
        let receive = move |headers: HeaderMap, Json(mut body): Json<Value>| async move {
            body["authorization"] = headers.get("authorization").map(|value| value.to_str().unwrap()).into();
            sender.send(body).unwrap();
            if failing.swap(false, SeqCst) { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::NO_CONTENT }
        };
        runtime.spawn(axum::serve(listener, Router::new().route("/hook", post(receive))).into_future());
        Self { url, posts, _runtime: runtime }
    }

    #[track_caller]
    fn next(&self) -> Value {
        self.posts.recv_timeout(PATIENCE).expect("nothing was posted")
    }

    #[track_caller]
    fn assert_quiet(&self) {
        assert_eq!(self.posts.recv_timeout(QUIET).ok(), None);
    }
}

fn rewound_group() -> Topic {
    let topic = Topic::filled(1, 10);
    [6, 7, 8, 2].into_iter().for_each(|offset| commit(&topic, &[offset]));
    topic
}

#[test]
fn each_change_of_a_verdict_is_posted_once() {
    let (topic, hook) = (rewound_group(), Hook::start(false));

    let _monitor = Monitor::of(&topic, &["--webhook", &hook.url]);

    let rewound = json!([{"topic": topic.name, "partition": 0, "status": "REWIND"}]);
    let whole = json!({"cluster": "local", "group": topic.group, "totallag": 8, "partitions": rewound});
    let first = hook.next();
    assert_includes(&first, whole);
    assert_includes(&first, json!({"status": "ERR", "previous": null}));
    hook.assert_quiet();

    commit(&topic, &[10]);
    assert_includes(&hook.next(), json!({"status": "OK", "previous": "ERR", "totallag": 0, "partitions": []}));
    commit(&topic, &[5]);
    assert_includes(&hook.next(), json!({"status": "ERR", "previous": "OK", "totallag": 5}));
    topic.delete_group().unwrap();
    assert_includes(&hook.next(), json!({"status": "NOTFOUND", "previous": "ERR"}));
}

#[test]
fn post_that_fails_is_repeated() {
    let (topic, hook) = (rewound_group(), Hook::start(true));

    let _monitor = Monitor::of(&topic, &["--webhook", &hook.url]);

    for _attempt in 0..2 {
        assert_includes(&hook.next(), json!({"group": topic.group, "status": "ERR", "previous": null}));
    }
    hook.assert_quiet();
}

#[test]
fn group_that_is_fine_from_the_start_is_not_posted() {
    let (topic, hook) = (Topic::filled(1, 10), Hook::start(false));
    (0..4).for_each(|_| commit(&topic, &[10]));

    let monitor = Monitor::of(&topic, &["--webhook", &hook.url]);

    monitor.await_lag(&topic.group, json!({"status": "OK", "complete": 1}));
    hook.assert_quiet();
}

#[test]
fn recovery_while_the_monitor_is_away_is_posted_once() {
    let (topic, hook) = (rewound_group(), Hook::start(false));
    let first = Monitor::of(&topic, &["--webhook", &hook.url]);
    assert_includes(&hook.next(), json!({"status": "ERR"}));

    drop(first);
    commit(&topic, &[10]);
    let second = Monitor::of(&topic, &["--webhook", &hook.url]);

    assert_includes(&hook.next(), json!({"group": topic.group, "status": "OK", "previous": "ERR"}));
    hook.assert_quiet();
    drop(second);
    let _third = Monitor::of(&topic, &["--webhook", &hook.url]);
    hook.assert_quiet();
}

#[test]
fn monitor_that_can_keep_no_state_posts_each_first_verdict() {
    let (topic, hook) = (Topic::filled(1, 10), Hook::start(false));
    (0..4).for_each(|_| commit(&topic, &[10]));

    let monitor = Monitor::of(&topic, &["--webhook", &hook.url, "--state-dir", "/dev/null/state"]);

    assert_includes(&hook.next(), json!({"status": "OK", "previous": null}));
    monitor.process.await_stderr("give --state-dir");
}

#[test]
fn ok_for_want_of_samples_is_no_recovery() {
    let (topic, hook) = (rewound_group(), Hook::start(false));
    let monitor = Monitor::of(&topic, &["--webhook", &hook.url]);
    hook.next();
    drop(monitor);

    (0..10).for_each(|_| commit(&topic, &[9]));
    let monitor = Monitor::of(&topic, &["--webhook", &hook.url, "--intervals", "100"]);

    monitor.await_lag(&topic.group, json!({"status": "OK", "undecided": true}));
    hook.assert_quiet();
}

#[test]
fn templates_for_slack_and_pagerduty_take_any_name_and_headers_come_from_a_file() {
    let (topic, hook, headers) = (Topic::filled(1, 10), Hook::start(false), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&headers, "\u{feff}# For the receiver\r\nAuthorization: Token secret\r\n").unwrap();
    let group = format!("{} \"\\<!channel>", topic.group);
    let start = |receiver: &str| {
        let template = format!("{}/deploy/webhooks/{receiver}.json", env!("CARGO_MANIFEST_DIR"));
        let files = ["--webhook-template", &template, "--webhook-headers-file", headers.path().to_str().unwrap()];
        Monitor::of(&topic, &[&["--webhook", &hook.url], &files[..]].concat())
    };
    [6, 7, 8, 2].into_iter().for_each(|offset| commit_as(&group, &topic, &[offset]));

    let slack = start("slack");
    let message = hook.next();
    assert_eq!(message["authorization"], "Token secret");
    assert_mentions(message["text"].as_str().unwrap(), &["\"\\&lt;!channel&gt;", "ERR", "REWIND"]);
    drop(slack);

    let _pagerduty = start("pagerduty");
    let trigger = hook.next();
    assert_includes(&trigger, json!({"event_action": "trigger", "payload": {"severity": "critical"}}));
    commit_as(&group, &topic, &[10]);
    assert_includes(&hook.next(), json!({"event_action": "resolve", "dedup_key": trigger["dedup_key"]}));
}

#[test]
fn wrong_template_or_header_is_refused_at_the_start_and_not_repeated() {
    for (flag, text, cause) in [
        ("--webhook-template", r#"{"key": "secret", "text": "{{ gruop }}"}"#, "undefined"),
        ("--webhook-template", r#"{"key": "secret", "text": {{ group }}}"#, "not JSON"),
        ("--webhook-template", r#"{"key": "secret", "text": "{% if %}"}"#, "syntax error"),
        ("--webhook-headers-file", "Authorization secret", "Name: value"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let nobody = Port::reserve().address();
        let mut command = outrigger(&["monitor", "--brokers", &nobody, "--webhook", &format!("http://{nobody}/")]);

        let complaint = Process::run(command.arg(flag).arg(file.path()), 2).stderr();

        assert!(complaint.contains(flag) && complaint.contains(cause) && !complaint.contains("secret"), "{complaint}");
    }
}
