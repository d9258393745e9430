//! Secrets that are replaced under a running sidecar.

use super::{cluster::*, mount::Mount, *};

/// A sidecar with a client that has used every kind of connection.
pub struct Running {
    pub topic: Topic,
    dead: Topic,
    pub login: Login,
    pub sidecar: Sidecar,
    pub stream: Stream,
    rounds: i64,
}

impl Running {
    pub fn start(users: &[&str], login: Login) -> Self {
        let (topic, dead) = (cluster().topic(0), cluster().topic(0));
        for user in users {
            cluster().allow(user, &[&consuming(&topic)[..], &writing(&topic), &writing(&dead)].concat());
        }
        let sidecar = login.sidecar();
        let stream = sidecar.attach(topic.subscribe().batches_of(1).dead_letters_to(&dead.name).endless_drain());
        let mut running = Self { topic, dead, login, sidecar, stream, rounds: 0 };
        running.go_round();
        running
    }

    /// One record is published, delivered once, rejected, committed, tailed and counted.
    #[track_caller]
    pub fn go_round(&mut self) {
        let (client, offset) = (self.sidecar.client(), self.topic.read(0).len() as i64);
        assert_eq!(client.publish_one(&self.topic, "round"), offset);
        let batch = self.stream.batch();
        assert_eq!(offsets([&batch]), [offset]);
        self.stream.settle([reject(&batch)]);
        self.topic.await_committed(&[offset + 1]);
        self.rounds += 1;
        assert_eq!(self.dead.read(0).len() as i64, self.rounds);
        assert_eq!(offsets(&client.tail(self.topic.tail()).unwrap().batches).last(), Some(&offset));
        let committed = || client.lag_of(&self.topic.group).unwrap().partitions[0].committed_offset;
        eventually_eq("the offset in the lag report", Some(offset + 1), committed);
    }

    /// Goes round until every connection to the listener `BRIEF` has had to log in again.
    #[track_caller]
    pub fn outlast_the_sessions(&mut self) {
        throughout(SESSION + QUIET, || self.stream.assert_no_batch());
        self.go_round();
        assert!(!self.stream.has_given_up_any(), "there was a rebalance");
        self.login.assert_discreet(&self.sidecar);
    }
}

fn password_is_replaced(user: &str, file_with: fn(&str) -> String, reading: fn(Login, &str) -> Login) {
    cluster().set_password("SCRAM-SHA-512", user, "old-hush");
    let mount = Mount::of(&[("secret", &file_with("old-hush"))]);
    let login = cluster().listener("BRIEF").user("SCRAM-SHA-512", user).hiding("old-hush").hiding("new-hush");
    let mut running = Running::start(&[user], reading(login, &mount.path("secret")));

    cluster().set_password("SCRAM-SHA-512", user, "new-hush");
    mount.swap(&[("secret", &file_with("new-hush"))]);

    running.sidecar.process.await_stderr("the Kafka password has changed");
    running.outlast_the_sessions();
}

#[test]
fn password_in_its_own_file_is_replaced_without_a_rebalance() {
    password_is_replaced("alone", |word| format!("{word}\n"), |login, file| login.set_from("sasl.password", file));
}

#[test]
fn password_among_the_properties_is_replaced_without_a_rebalance() {
    password_is_replaced(
        "among",
        |word| format!("sasl.password={word}\n"),
        |login, file| login.flag("--kafka-config", file),
    );
}

/// Waits until `new` is in use, and then sees that no connection comes back with `old`.
#[track_caller]
fn assert_token_is_replaced(mut running: Running, old: &str, new: &str) {
    eventually("a login with the new token", || cluster().brief.logins_with(new).pop());
    running.go_round();
    let old_logins = cluster().brief.logins_with(old).len();
    running.outlast_the_sessions();
    assert_eq!(cluster().brief.logins_with(old).len(), old_logins);
}

#[test]
fn token_file_is_replaced_without_a_rebalance_and_a_bad_one_is_passed_over() {
    let [old, new] = [(); 2].map(|()| token("swapped", 3600));
    let mount = Mount::of(&[("token", &old)]);
    let login = cluster().listener("BRIEF").token_file(&mount.path("token")).hiding(&old).hiding(&new);
    let mut running = Running::start(&["swapped"], login);

    mount.swap(&[("token", &token("swapped", -60))]);
    running.sidecar.process.await_stderr("the token expired");
    running.go_round();

    mount.swap(&[("token", &new)]);
    assert_token_is_replaced(running, &old, &new);
}

#[test]
fn token_from_a_url_is_renewed_in_time_with_the_latest_client_secret() {
    let [old, new] = [(); 2].map(|()| token("renewed", 3600));
    let (issuer, mount) = (Issuer::knowing("old-hush"), Mount::of(&[("secret", "old-hush\n")]));
    issuer.hand_out(&old, 10);
    let login = cluster().listener("BRIEF").tokens_from(&issuer).hiding("-hush").hiding(&old).hiding(&new);
    let running = Running::start(&["renewed"], login.set_from("sasl.oauthbearer.client.secret", &mount.path("secret")));

    mount.swap(&[("secret", "new-hush\n")]);
    issuer.require("new-hush");
    issuer.hand_out(&new, 3600);

    assert_token_is_replaced(running, &old, &new);
}

fn swap_in(mount: &Mount, certificate: &str, key: &str) {
    let files = &cluster().files;
    mount.swap(&[("tls.crt", &files.text(certificate)), ("tls.key", &files.text(key))]);
}

fn running_as_client(protocol: &str) -> (Mount, Running) {
    let mount = Mount::of(&[("tls.crt", ""), ("tls.key", "")]);
    swap_in(&mount, "client.pem", "client.key");
    let login = cluster().listener("MTLS").certificate(&mount.path("tls.crt"), &mount.path("tls.key"));
    (mount, Running::start(&["CN=client", "CN=renewed"], login.flag("--group-protocol", protocol)))
}

fn new_certificate_drains_commits_and_joins_again_on_the_same_stream(protocol: &str) {
    let (mount, mut running) = running_as_client(protocol);
    running.topic.fill(1);
    let held = running.stream.batch();

    swap_in(&mount, "renewed.pem", "renewed.key");

    running.stream.await_revoking();
    running.stream.ack(&held);
    running.stream.await_revoked();
    running.stream.await_owning(1);
    assert_eq!(running.topic.committed(), [2]);
    let (topic, dead) = (&running.topic, &running.dead);
    cluster().deny("CN=client", &[&consuming(topic)[..], &writing(topic), &writing(dead)].concat());
    running.go_round();
}

#[test]
fn new_certificate_is_taken_up_in_a_classic_group() {
    new_certificate_drains_commits_and_joins_again_on_the_same_stream("classic");
}

#[test]
fn new_certificate_is_taken_up_under_kip_848() {
    new_certificate_drains_commits_and_joins_again_on_the_same_stream("consumer");
}

#[test]
fn certificate_without_its_key_is_passed_over_until_the_key_comes() {
    let (mount, mut running) = running_as_client("classic");

    swap_in(&mount, "renewed.pem", "client.key");

    running.sidecar.process.await_stderr("the old one stays");
    // This opens new handles, while the files on disk do not fit together.
    running.go_round();
    assert!(!running.stream.has_given_up_any());

    swap_in(&mount, "renewed.pem", "renewed.key");
    running.stream.await_revoked();
    running.go_round();
}
