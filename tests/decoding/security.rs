//! Credentials, a private CA and client certificates for the registry.

use std::{fs, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tempfile::TempDir;

use super::*;
use crate::support::kafka::Tethered;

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

/// `NAME.pem` and `NAME.key`: `ca` has issued `server` and `client`, and `other-ca` has issued `stranger`.
struct Certificates(TempDir);

impl Certificates {
    fn issue() -> Self {
        let dir = TempDir::new().unwrap();
        let by = |ca| {
            format!(
                "-CA {ca}.pem -CAkey {ca}.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
            )
        };
        let roots = ["ca", "other-ca"].map(|name| (name, String::new()));
        let leaves = [("server", by("ca")), ("client", by("ca")), ("stranger", by("other-ca"))];
        for (name, how) in roots.into_iter().chain(leaves) {
            let request = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
                 -keyout {name}.key -out {name}.pem {how}"
            );
            Process::run(Tethered::command("openssl").args(request.split_whitespace()).current_dir(&dir), 0);
        }
        Self(dir)
    }

    fn flag(&self, kind: &str, file: &str) -> String {
        format!("--schema-registry-tls-{kind}={}", self.0.path().join(file).display())
    }

    fn registry(&self, wants_client_certificate: bool) -> StubRegistry {
        let certificate = |file| CertificateDer::from_pem_file(self.0.path().join(file)).unwrap();
        let key = PrivateKeyDer::from_pem_file(self.0.path().join("server.key")).unwrap();
        let provider = Arc::new(aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(certificate("ca.pem")).unwrap();
        let clients = if wants_client_certificate {
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let config = config.with_client_cert_verifier(clients).with_single_cert(vec![certificate("server.pem")], key);
        StubRegistry::start_tls(config.unwrap()).knowing([1])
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
        let [new, old] = ["client", "stranger"].map(|name| files.0.path().join(name).with_extension(ending));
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
