//! Credentials, a private CA and client certificates for the registry.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};
use tempfile::TempDir;

use super::*;
use crate::support::certificates::Certificates;

fn basic(login: &str) -> String {
    format!("Basic {}", STANDARD.encode(login))
}

/// The topic's one record needs the schema 1.
fn attach(url: &str, flags: &[&str]) -> (Topic, Sidecar, Stream) {
    let topic = Topic::holding([numbered(1, 7)]);
    let sidecar = Sidecar::with(&[&["--schema-registry", url], flags].concat());
    let stream = sidecar.attach(topic.subscribe_decoded());
    (topic, sidecar, stream)
}

#[track_caller]
fn assert_let_in(url: &str, flags: &[&str]) {
    let (_topic, _sidecar, mut stream) = attach(url, flags);
    assert_eq!(numbers(&stream.consume(1)), [7]);
}

/// Returns the notice's message and the log.
#[track_caller]
fn assert_kept_out(url: &str, flags: &[&str]) -> (String, String) {
    let (_topic, sidecar, mut stream) = attach(url, flags);
    let notice = stream.await_notice(UNAVAILABLE);
    stream.assert_no_batch();
    (notice.message, sidecar.process.stderr())
}

#[test]
fn login_comes_from_a_flag_or_from_the_url_and_a_token_from_a_flag() {
    let stub = StubRegistry::start().knowing([1]);

    stub.require(&basic("app:p@ss:w/rd"));
    assert_let_in(&stub.url(), &["--schema-registry-login", "app:p@ss:w/rd"]);
    assert_let_in(&stub.url().replace("://", "://app:p%40ss%3Aw%2Frd@"), &[]);

    stub.require("Bearer t0ken");
    assert_let_in(&stub.url(), &["--schema-registry-token", "t0ken"]);
}

#[test]
fn secret_that_is_refused_shows_in_neither_notice_nor_log() {
    let stub = StubRegistry::start().knowing([1]);
    stub.require(&basic("app:right"));

    for (url, flags) in [
        (stub.url().replace("://", "://app:hush-hush@"), &[][..]),
        (stub.url(), &["--schema-registry-token", "hush-hush"]),
    ] {
        let (message, log) = assert_kept_out(&url, flags);
        assert_says(&message, "401");
        assert!(!(message + &log).contains("hush-hush"));
    }
}

fn file_is_read_again(flag: &str, secrets: [&str; 2], authorization: fn(&str) -> String) {
    let (stub, dir) = (StubRegistry::start().knowing([1, 2]), TempDir::new().unwrap());
    let file = dir.path().join("secret");
    stub.require(&authorization(secrets[0]));
    fs::write(&file, format!("{}\n", secrets[0])).unwrap();
    let (topic, _sidecar, mut stream) = attach(&stub.url(), &[flag, file.to_str().unwrap()]);
    assert_eq!(numbers(&stream.consume(1)), [7]);

    stub.require(&authorization(secrets[1]));
    topic.write([numbered(2, 8)]);
    stream.await_notice(UNAVAILABLE);
    fs::write(&file, secrets[1]).unwrap();

    assert_eq!(numbers(&stream.consume(1)), [8]);
}

#[test]
fn login_file_may_be_rotated() {
    file_is_read_again("--schema-registry-login-file", ["app:old", "app:new"], basic);
}

#[test]
fn token_file_may_be_rotated() {
    file_is_read_again("--schema-registry-token-file", ["old", "new"], |token| format!("Bearer {token}"));
}

impl Certificates {
    fn flag(&self, kind: &str, file: &str) -> String {
        format!("--schema-registry-tls-{kind}={}", self.path(file))
    }

    fn registry(&self, wants_client_certificate: bool) -> StubRegistry {
        StubRegistry::start_tls(self.server_config(wants_client_certificate)).knowing([1])
    }
}

#[test]
fn server_is_trusted_only_under_its_own_ca_and_name() {
    let files = Certificates::issue();
    let (stub, ca) = (files.registry(false), files.flag("ca", "ca.pem"));

    assert_says(&assert_kept_out(&stub.url(), &[&files.flag("ca", "other-ca.pem")]).0, "certificate");
    assert_says(&assert_kept_out(&stub.url().replace("127.0.0.1", "localhost"), &[&ca]).0, "certificate");
    assert_kept_out(&stub.url(), &[]);
    assert!(stub.requests().is_empty());

    assert_let_in(&stub.url(), &[&ca]);
}

#[test]
fn client_certificate_is_presented_and_may_be_rotated() {
    let files = Certificates::issue();
    let (stub, ca) = (files.registry(true), files.flag("ca", "ca.pem"));
    assert_kept_out(&stub.url(), &[&ca]);
    let flags = [&*ca, &files.flag("cert", "stranger.pem"), &files.flag("key", "stranger.key")];
    let (_topic, _sidecar, mut stream) = attach(&stub.url(), &flags);
    stream.await_notice(UNAVAILABLE);
    assert!(stub.requests().is_empty());

    for ending in ["pem", "key"] {
        let [new, old] = ["client", "stranger"].map(|name| files.path(&format!("{name}.{ending}")));
        fs::rename(new, old).unwrap();
    }

    assert_eq!(numbers(&stream.consume(1)), [7]);
}

#[test]
fn settings_that_cannot_work_stop_the_start() {
    let (nobody, dir) = (Port::reserve(), TempDir::new().unwrap());
    let (url, junk) = (format!("--schema-registry=https://{}", nobody.address()), dir.path().join("junk"));
    fs::write(&junk, "not PEM").unwrap();
    let junk = junk.to_str().unwrap();

    for (flags, naming) in [
        (&["--schema-registry", &nobody.address()][..], "--schema-registry"),
        (&["--schema-registry-token", "t"], "--schema-registry"),
        (&[&url, "--schema-registry-login", "no-colon"], "--schema-registry-login"),
        (&[&url, "--schema-registry-login", "a:b", "--schema-registry-token", "t"], "both"),
        (&[&url, "--schema-registry-tls-ca", junk], "no certificate"),
        (&[&url, "--schema-registry-tls-cert", junk], "--schema-registry-tls-key"),
    ] {
        let mut serve = outrigger(&["serve", "--brokers", &nobody.address()]);
        serve.args(["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]);
        assert_says(&Process::run(serve.args(flags), 2).stderr(), naming);
    }
}
