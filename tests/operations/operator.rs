//! A person at a shell, who looks after one group.

use std::process::Command;

use serde_json::Value;

use super::await_json;
use crate::support::{admin_service_client::AdminServiceClient, *};

pub struct Operator {
    addresses: Vec<String>,
    group: String,
}

impl Operator {
    pub fn of(group: &str, sidecars: &[&Sidecar]) -> Self {
        Self { addresses: sidecars.iter().map(|it| it.address().to_owned()).collect(), group: group.to_owned() }
    }

    /// `line` is a command and its flags, with spaces between them.
    fn command(&self, line: &str) -> Command {
        let mut command = outrigger(&line.split(' ').collect::<Vec<_>>());
        command.args(["--group", &self.group]).args(self.addresses.iter().flat_map(|address| ["--address", address]));
        command
    }

    /// Returns what it printed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        Process::run(&mut self.command(line), 0).stdout()
    }

    /// It must end with the exit status `code`. Returns what it complained of.
    #[track_caller]
    pub fn fail(&self, line: &str, code: i32) -> String {
        Process::run(&mut self.command(line), code).stderr()
    }

    /// One for each sidecar.
    #[track_caller]
    pub fn answers(&self, line: &str) -> Vec<Value> {
        let output = self.run(&format!("{line} --json"));
        let answers: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(answers.iter().map(|it| it["address"].as_str().unwrap()).collect::<Vec<_>>(), self.addresses);
        answers
    }

    #[track_caller]
    pub fn answer(&self, line: &str) -> Value {
        self.answers(line).remove(0)
    }

    /// The answer of `lag`, or its complaint, as for a group that has yet to commit.
    pub fn lag(&self) -> Value {
        let mut process = Process::spawn(&mut self.command("lag --json"));
        if process.wait().success() {
            serde_json::from_str(&process.stdout()).unwrap()
        } else {
            process.stderr().into()
        }
    }

    #[track_caller]
    pub fn await_lag(&self, expected: Value) -> Value {
        await_json(expected, || self.lag())
    }

    /// Waits until what `status` says of the group's first subscription includes `expected`, and returns that.
    #[track_caller]
    pub fn await_status(&self, expected: Value) -> Value {
        await_json(expected, || self.answer("status")["subscriptions"][0].clone())
    }

    /// As `await_status`, for the only partition.
    #[track_caller]
    pub fn await_partition(&self, expected: Value) -> Value {
        self.await_status(serde_json::json!({"partitions": [expected]}))["partitions"][0].take()
    }
}

impl Client {
    pub fn admin(&self) -> AdminServiceClient<tonic::transport::Channel> {
        AdminServiceClient::new(self.channel.clone())
    }
}
