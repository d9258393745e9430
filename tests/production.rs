//! What a pod on a secured cluster needs: logins, the sidecar's own door, publishing, redrive, and `--check`.

mod cluster;
mod mount;
mod tap;

mod check;
mod cloud;
mod door;
mod fetching;
mod java_files;
mod logins;
mod named;
mod publishing;
pub mod redrive;
mod redriven;
mod refusals;
mod rotation;

use std::{env, fs, process::Command};

use serde_json::Value;
use tempfile::NamedTempFile;
use tonic::Status;

use crate::support::{
    admin_service_client::AdminServiceClient,
    kafka::Tethered,
    new_record::{KeyForm, ValueForm},
    producer_service_client::ProducerServiceClient,
    *,
};

const PUBLISH_ANYWHERE: [&str; 2] = ["--allow-publish", ".*"];

fn new_record(value: &str) -> NewRecord {
    NewRecord { value_form: Some(ValueForm::ValueText(value.into())), ..Default::default() }
}

impl NewRecord {
    fn keyed(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key_form: Some(KeyForm::Key(key.into().into())), ..self }
    }

    fn to(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }
}

impl Client {
    fn operator(&self) -> AdminServiceClient<tonic::transport::Channel> {
        AdminServiceClient::new(self.channel.clone())
    }

    #[track_caller]
    fn publish(&self, topic: &str, records: impl IntoIterator<Item = NewRecord>) -> Result<Vec<PublishResult>, Status> {
        let request =
            PublishRequest { topic: topic.into(), records: records.into_iter().collect(), ..Default::default() };
        Ok(self.wait(ProducerServiceClient::new(self.channel.clone()).publish(request))?.into_inner().results)
    }

    /// Publishes one record, which must be confirmed, and returns its offset.
    #[track_caller]
    fn publish_one(&self, topic: &Topic, value: &str) -> i64 {
        let result = self.publish(&topic.name, [new_record(value)]).unwrap().remove(0);
        result.offset.unwrap_or_else(|| panic!("{result:?}"))
    }

    #[track_caller]
    fn lag_of(&self, group: &str) -> Result<LagResponse, Status> {
        Ok(self.wait(self.operator().lag(LagRequest { group: group.into() }))?.into_inner())
    }
}

/// A command of the binary that calls this sidecar.
fn calling(sidecar: &Sidecar, args: &[&str]) -> Command {
    outrigger(&[args, &["--address", sidecar.address()]].concat())
}

/// Runs a program with `input` on its stdin, to an end that must be the exit status `code`.
#[track_caller]
pub fn run_fed(input: impl AsRef<[u8]>, program_and_args: &[&str], code: i32) -> Process {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    let mut shell = Tethered::command("sh");
    shell.env_clear().env("PATH", env::var_os("PATH").unwrap());
    Process::run(shell.args(["-c", r#"exec "$@" <"$0""#]).arg(file.path()).args(program_and_args), code)
}

/// The sidecar must not start with these flags. Returns what it complained of.
#[track_caller]
fn refused_start(flags: &[&str]) -> String {
    let nobody = Port::reserve();
    let mut serve = outrigger(&["serve", "--brokers", &nobody.address()]);
    serve.envs([("OUTRIGGER_LISTEN", "127.0.0.1:0"), ("OUTRIGGER_HTTP_LISTEN", "127.0.0.1:0")]);
    Process::run(serve.args(flags), 2).stderr()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn stored_values(topic: &Topic, partition: i32) -> Vec<String> {
    topic.read(partition).into_iter().map(|record| String::from_utf8(record.value.unwrap()).unwrap()).collect()
}

fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[track_caller]
fn assert_hides(text: &str, secrets: &[impl AsRef<str>]) {
    for secret in secrets.iter().map(AsRef::as_ref) {
        assert_eq!(text.lines().find(|line| line.contains(secret)), None, "this shows {secret:?}");
    }
}
