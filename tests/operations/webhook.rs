//! `outrigger monitor --webhook`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
    mpsc::{self, Receiver},
};

use axum::{Json, Router, http::StatusCode, routing::post};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

use super::{assert_includes, monitor::Monitor, stock::commit};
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
        let receive = move |Json(body): Json<Value>| async move {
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
