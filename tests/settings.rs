//! Settings by flag, environment and file, and what wrong ones do.

use std::{fs, net::TcpListener};

use tempfile::NamedTempFile;

use crate::support::*;

const ANY_PORTS: [&str; 4] = ["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"];

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

#[track_caller]
fn assert_rejected(command: &mut std::process::Command, naming: &[&str]) {
    let stderr = Process::run(command, 2).stderr();
    for name in naming {
        assert!(stderr.contains(name), "{name} is not mentioned in:\n{stderr}");
    }
    assert!(!stderr.contains("listening grpc="), "a port was bound");
}

#[test]
fn wrong_settings_from_all_sources_are_reported_together() {
    let config = file("linger = \"soon\"\nmemory-bugdet = \"1MiB\"\n");
    let mut serve = outrigger(&["serve", "--listen", "nowhere", "--http-listen", "127.0.0.1:0"]);
    serve.args(["--group-protocol", "smoke", "--memory-budget", "lots", "-X", "no.such.property=1", "--config"]);
    serve.arg(config.path()).env("OUTRIGGER_COMMIT_INTERVAL", "often");

    let naming = ["brokers", "nowhere", "smoke", "lots", "no.such.property", "often", "linger", "memory-bugdet"];
    assert_rejected(&mut serve, &naming);
}

#[test]
fn properties_that_would_break_the_promises_are_refused() {
    let nobody = Port::reserve();
    let mut serve = outrigger(&["serve", "--brokers", &nobody.address()]);
    serve.args(ANY_PORTS).args(["-X", "enable.auto.commit=true", "-X", "auto.offset.reset=latest", "-X", "novalue"]);

    assert_rejected(&mut serve, &["enable.auto.commit", "auto.offset.reset", "key=value"]);
}

#[test]
fn file_that_is_missing_or_not_toml_is_named() {
    let (nobody, broken) = (Port::reserve(), file("brokers = [unclosed"));
    let broken = broken.path().to_str().unwrap();

    for path in [broken, &format!("{broken}.missing")] {
        assert_rejected(
            outrigger(&["serve", "--brokers", &nobody.address(), "--config", path]).args(ANY_PORTS),
            &[path],
        );
    }
}

#[test]
fn flag_beats_environment_which_beats_the_file() {
    let topic = Topic::filled(1, 1);
    let [by_flag, by_environment, overridden] = [(); 3].map(|()| Port::reserve());
    let config = file(&format!(
        "brokers = {:?}\nlisten = {overridden:?}\nhttp-listen = {overridden:?}\nmemory-budget = \"32MiB\"\n\
         [kafka-property]\n\"max.poll.interval.ms\" = \"60000\"\n",
        broker().address(),
        overridden = overridden.address(),
    ));
    let mut serve = outrigger(&["serve", "--listen", &by_flag.address(), "--config"]);
    serve.arg(config.path()).env("OUTRIGGER_LISTEN", overridden.address());
    serve.env("OUTRIGGER_HTTP_LISTEN", by_environment.address());

    let sidecar = Sidecar::launch(&mut serve);

    assert_eq!(sidecar.addresses, [by_flag.address()]);
    assert_eq!(sidecar.http_address, by_environment.address());
    assert_eq!(offsets(&sidecar.attach(topic.subscribe()).consume(1)), [0]);
    let past_the_files_limit = topic.subscribe().with(|s| s.drain_timeout = millis(61_000));
    assert_refused(sidecar.client().attach(past_the_files_limit), Code::FailedPrecondition, "max.poll.interval.ms");
}

#[test]
fn variables_of_a_kubernetes_service_named_outrigger_do_no_harm() {
    let nobody = Port::reserve();
    let mut serve = outrigger(&["serve", "--brokers", &nobody.address()]);
    serve.args(ANY_PORTS).env("OUTRIGGER_PORT", format!("tcp://{}", nobody.address()));
    serve.env("OUTRIGGER_SERVICE_HOST", "127.0.0.1");

    assert_eq!(Sidecar::launch(&mut serve).get("/readyz").0, 200);
}

#[test]
fn port_in_use_is_named() {
    let (nobody, taken) = (Port::reserve(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    let mut serve = outrigger(&["serve", "--brokers", &nobody.address()]);

    let mut process = Process::spawn(serve.args(["--listen", &address, "--http-listen", "127.0.0.1:0"]));

    assert!(!process.wait().success());
    assert!(process.stderr().contains(&address));
}
