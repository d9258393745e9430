//! A running `outrigger monitor`.

use std::sync::LazyLock;

use serde_json::Value;

use super::{await_json, quickly};
use crate::support::{http::escaped, kafka::Scratch, *};

static STATE_HOME: LazyLock<Scratch> = LazyLock::new(Scratch::new);

pub struct Monitor {
    pub process: Process,
    pub address: String,
}

impl Monitor {
    /// On the shared broker, where it leaves the groups of other cases alone.
    pub fn of(topic: &Topic, flags: &[&str]) -> Self {
        Self::with(&[&["--group-allowlist", &format!("^{}", topic.group)], flags].concat())
    }

    pub fn with(flags: &[&str]) -> Self {
        Self::launch(&[&["--brokers", &broker().address()], flags].concat()).ready()
    }

    /// Returns once the port is bound.
    pub fn launch(flags: &[&str]) -> Self {
        let mut command = outrigger(&["monitor", "--http-listen", "127.0.0.1:0"]);
        let mut process = Process::spawn(command.args(quickly(flags)).env("XDG_STATE_HOME", STATE_HOME.path()));
        let address = eventually("the monitor to listen", || {
            assert!(process.is_running(), "the monitor exited at its start");
            Some(process.stderr().split_once("listening http=")?.1.split_whitespace().next()?.to_owned())
        });
        Self { process, address }
    }

    /// Returns once it has read what happened before it started.
    pub fn ready(self) -> Self {
        eventually_eq("readiness", (200, "READY".to_owned()), || self.get("/burrow/admin/ready"));
        self
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        http::request("GET", &self.address, path)
    }

    /// `path` is below `/v3/kafka`.
    pub fn call(&self, method: &str, path: &str) -> (u16, Value) {
        let (status, body) = http::request(method, &self.address, &format!("/v3/kafka{path}"));
        (status, serde_json::from_str(&body).unwrap_or_else(|_| panic!("{path} gave {status}: {body}")))
    }

    pub fn json(&self, path: &str) -> Value {
        self.call("GET", path).1
    }

    /// The group's status, with all its partitions.
    pub fn lag(&self, group: &str) -> Value {
        self.json(&format!("/local/consumer/{}/lag", escaped(group)))["status"].take()
    }

    #[track_caller]
    pub fn await_lag(&self, group: &str, expected: Value) -> Value {
        await_json(expected, || self.lag(group))
    }

    #[track_caller]
    pub fn await_ends(&self, topic: &Topic, ends: &[i64]) {
        await_json(serde_json::json!({"offsets": ends}), || self.json(&format!("/local/topic/{}", topic.name)));
    }

    /// The sum of the series of `name` that have all of `labels`, if there are any.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let matches = |series: &http::Series| {
            series.name == name
                && labels.iter().all(|(label, value)| series.labels.get(*label).is_some_and(|it| it == value))
        };
        http::scrape(&self.address).into_iter().filter(matches).map(|series| series.value).reduce(|a, b| a + b)
    }

    #[track_caller]
    pub fn await_metric(&self, name: &str, labels: &[(&str, &str)], expected: f64) {
        eventually_eq(name, Some(expected), || self.metric(name, labels));
    }
}
