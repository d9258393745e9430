//! What a wrong password, an unknown CA and a missing ACL say, and that mending them needs no restart.

use super::{cluster::*, mount::Mount, *};

/// A subscription to a topic of three records, which `user` may read.
struct ShutOut {
    topic: Topic,
    login: Login,
    sidecar: Sidecar,
    stream: Stream,
}

impl ShutOut {
    /// Returns once a notice has named `cause`.
    #[track_caller]
    fn by(cause: &str, user: &str, login: Login) -> Self {
        let (topic, sidecar) = (cluster().topic(3), login.sidecar());
        cluster().allow(user, &consuming(&topic));
        let mut stream = sidecar.attach(topic.subscribe());
        let names_it = |notice: &Notice| notice.code == "BROKERS_UNREACHABLE" && notice.message.contains(cause);
        stream.await_event(cause, |event| matches!(event, Event::Notice(notice) if names_it(notice)).then_some(()));
        login.assert_discreet(&sidecar);
        Self { topic, login, sidecar, stream }
    }

    #[track_caller]
    fn assert_recovers(mut self) {
        assert_eq!(offsets(&self.stream.consume(3)), [0, 1, 2]);
        self.topic.await_committed(&[3]);
        assert_hides(&format!("{:?}", self.stream.events), &self.login.secrets);
        self.login.assert_discreet(&self.sidecar);
    }
}

#[test]
fn wrong_password_is_named_until_the_broker_takes_it() {
    cluster().set_password("SCRAM-SHA-512", "early", "old-hush");
    let login = cluster().listener("SCRAM").user("SCRAM-SHA-512", "early").password("new-hush");
    let shut_out = ShutOut::by("uthentication", "early", login);

    cluster().set_password("SCRAM-SHA-512", "early", "new-hush");

    shut_out.assert_recovers();
}

#[test]
fn unknown_ca_is_named_until_its_file_is_replaced() {
    let mount = Mount::of(&[("ca.crt", &cluster().files.text("other-ca.pem"))]);
    let login = cluster().listener("TLS").set("ssl.ca.location", &mount.path("ca.crt"));
    let shut_out = ShutOut::by("certificate verify failed", "ANONYMOUS", login);

    mount.swap(&[("ca.crt", &cluster().files.text("ca.pem"))]);

    shut_out.assert_recovers();
}

#[test]
fn missing_client_certificate_is_named() {
    ShutOut::by("certificate", "CN=client", cluster().listener("MTLS")).stream.assert_no_batch();
}

#[test]
fn client_secret_that_the_issuer_refuses_is_named_until_it_takes_it() {
    let (issuer, token) = (Issuer::knowing("other"), token("unknown", 3600));
    issuer.hand_out(&token, 3600);
    let login = cluster().listener("OAUTH").tokens_from(&issuer).set("sasl.oauthbearer.client.secret", "client-hush");
    let shut_out = ShutOut::by("401", "unknown", login.hiding("client-hush").hiding(&token));

    issuer.require("client-hush");

    shut_out.assert_recovers();
}

#[test]
fn token_that_the_broker_refuses_is_fetched_anew_long_before_it_expires() {
    let (issuer, nameless) = (Issuer::knowing("client-hush"), token("", 3600));
    issuer.hand_out(&nameless, 3600);
    let login = cluster().listener("OAUTH").tokens_from(&issuer).set("sasl.oauthbearer.client.secret", "client-hush");
    let shut_out = ShutOut::by("uthentication", "named", login.hiding(&nameless));

    issuer.hand_out(&token("named", 3600), 3600);

    shut_out.assert_recovers();
}

/// librdkafka frees such a request twice, if it is the one to time it out.
#[test]
fn lag_request_that_times_out_before_the_coordinator_is_found_does_no_harm() {
    let (topic, sidecar) = (cluster().topic(3), cluster().listener("OPEN").sidecar());
    raw::commit(&topic, 1, b"");
    // Longer than the sidecar waits.
    cluster().open.delay_searches(&topic.group, Duration::from_secs(6));

    let lag = sidecar.client().lag_of(&topic.group);

    assert_refused(lag, Code::Unavailable, "");
    throughout(Duration::from_secs(3), || assert_eq!(sidecar.get("/healthz").0, 200));
}

fn plain() -> Login {
    cluster().listener("PLAIN").user("PLAIN", PLAIN_USER.0).password(PLAIN_USER.1)
}

#[test]
fn missing_acls_are_named_until_they_are_granted() {
    let (topic, sidecar) = (cluster().topic(3), plain().sidecar());
    let [on_topic, on_group] = consuming(&topic);
    let mut stream = sidecar.attach(topic.subscribe());

    assert_says(&stream.await_notice("TOPIC_FORBIDDEN").message, &[&topic.name, "Read"]);
    cluster().allow(PLAIN_USER.0, &[on_topic]);
    assert_says(&stream.await_notice("GROUP_FORBIDDEN").message, &[&topic.group, "Read"]);
    cluster().allow(PLAIN_USER.0, &[on_group]);

    assert_eq!(offsets(&stream.consume(3)), [0, 1, 2]);
    topic.await_committed(&[3]);
}

#[test]
fn publishing_without_write_is_forbidden_until_it_is_granted() {
    let (topic, sidecar) = (cluster().topic(0), plain().sidecar());
    let publish = || sidecar.client().publish(&topic.name, [new_record("once")]).unwrap().remove(0);

    let error = publish().error.unwrap();
    assert_eq!(error.code, "TOPIC_FORBIDDEN");
    assert_says(&error.message, &[&topic.name, "Write"]);

    cluster().allow(PLAIN_USER.0, &writing(&topic));
    assert_eq!(eventually("a write", || publish().offset), 0);
}

#[test]
fn redrive_names_the_acl_on_its_progress_group() {
    let dead = cluster().topic(1);
    cluster().allow(PLAIN_USER.0, &[(Operation::Read, Resource::Topic(&dead.name))]);

    let complaint = plain().run(&["redrive", "--topic", &dead.name, "--apply"], 1);

    assert_says(&complaint, &[&format!("outrigger-redrive.{}", dead.name), "grant Read", "--progress-group"]);
}

#[test]
fn redrive_writes_nothing_to_a_topic_whose_settings_it_may_not_see() {
    let (topic, dead) = (cluster().topic(0), cluster().topic(0));
    dead.write([super::redrive::letter("old", &topic, "billing", "")]);
    cluster().allow(PLAIN_USER.0, &[&consuming(&dead)[..], &writing(&topic)].concat());

    let complaint = plain().run(&["redrive", "--topic", &dead.name, "--progress-group", &dead.group, "--apply"], 1);

    assert_says(&complaint, &[&topic.name, "compacted", "grant DescribeConfigs"]);
    assert_eq!(cluster().end_of(&topic), 0);
}

#[test]
fn librdkafkas_own_debug_log_shows_no_secret() {
    let token = token("debugged", 3600);
    let mount = Mount::of(&[("token", &token)]);
    let bearer = cluster().listener("OAUTH").token_file(&mount.path("token")).hiding(&token);

    for login in [plain(), bearer] {
        let log = login.set("debug", "all").run(&["serve", "--check", "--log-level", "trace"], 0);
        assert_says(&log, &["brokers: ok"]);
    }
}

#[test]
fn help_and_complaints_about_settings_show_no_secret() {
    let secrets = [
        ("OUTRIGGER_AUTH_TOKEN", "hush"),
        ("OUTRIGGER_KAFKA_PROPERTY", "sasl.password=hush"),
        ("OUTRIGGER_SCHEMA_REGISTRY_TOKEN", "hush"),
        ("OUTRIGGER_ZOOKEEPER_LOGIN", "app:hush"),
    ];
    for command in ["serve", "monitor", "redrive", "migrate-offsets", "consume", "publish", "status"] {
        let help = Process::run(outrigger(&[command, "--help"]).envs(secrets), 0).stdout();
        assert_says(&help, &["env: OUTRIGGER_"]);
        assert_hides(&help, &["hush"]);
    }

    let mount = Mount::of(&[
        ("toml", "auth-token = \"hush\n"),
        ("properties", "sasl.password hush\nsasl.pasword=hush\nsasl.jaas.config=M required \\\n password=\"hush\";\n"),
    ]);
    for flags in [
        &["--config", &mount.path("toml")][..],
        &["--kafka-config", &mount.path("properties")],
        &["-X", "sasl.password:hush"],
        &["-X", "sasl.password=hush"],
        &["--auth-token", "hush hüsh"],
        &["-X", "sasl.oauthbearer.token.endpoint.url=ftp://app:hush@127.0.0.1"],
    ] {
        assert_hides(&refused_start(flags), &["hush"]);
    }
}
