//! Each way to log in carries every kind of connection, with no more ACLs than docs/guides/security.md lists.

use serde_json::json;

use super::{cluster::*, mount::Mount, *};
use crate::operations::monitor::Monitor;

/// Publishes, consumes, writes a dead letter, tails, asks for the lag, monitors and redrives, with rights that grow.
fn tour(user: &str, login: Login) {
    let (topic, dead) = (cluster().topic(0), cluster().topic(0));
    assert_says(&login.run(&["serve", "--check"], 0), &["brokers: ok"]);
    let sidecar = login.sidecar();
    let client = sidecar.client();

    cluster().allow(user, &writing(&topic));
    assert_eq!(["good", "bad"].map(|value| client.publish_one(&topic, value)), [0, 1]);

    cluster().allow(user, &[&consuming(&topic)[..], &writing(&dead)].concat());
    let mut stream = sidecar.attach(topic.subscribe().batches_of(1).dead_letters_to(&dead.name));
    assert_eq!(values(&stream.consume(1)), ["good"]);
    let bad = stream.batch();
    stream.settle([reject(&bad)]);
    topic.await_committed(&[2]);
    assert_eq!(dead.dead_offsets(), [1]);

    let progress = format!("outrigger-redrive.{}", dead.name);
    let redriving = [(Operation::Read, Resource::Topic(&dead.name)), (Operation::Read, Resource::Group(&progress))];
    cluster().allow(user, &redriving);
    cluster().allow(user, &[(Operation::DescribeConfigs, Resource::Topic(&topic.name))]);
    assert_says(&login.run(&["redrive", "--topic", &dead.name, "--apply"], 0), &["Wrote 1 record"]);
    assert_eq!(values(&stream.hold(1)), ["bad"]);

    assert_eq!(values(&client.tail(topic.tail()).unwrap().batches), ["good", "bad", "bad"]);
    eventually_eq("the backlog", 1, || client.lag_of(&topic.group).unwrap().backlog);
    let monitor = Monitor::launch(&login.flags()).ready();
    monitor.await_ends(&topic, &[3]);

    login.assert_discreet(&sidecar);
    assert_hides(&(monitor.process.stderr() + &monitor.get("/").1), &login.secrets);
}

/// Kafka knows every such client as ANONYMOUS, which the broker's own connections make a super user.
#[test]
fn tls() {
    tour("ANONYMOUS", cluster().listener("TLS"));
}

#[test]
fn mutual_tls_with_an_encrypted_key() {
    let files = &cluster().files;
    let key = files.openssl("pkey -in client.key -aes256 -passout pass:key-hush");
    let mount = Mount::of(&[("key", &key), ("passphrase", "key-hush\n")]);
    let login = cluster().listener("MTLS").certificate(&files.path("client.pem"), &mount.path("key"));

    tour("CN=client", login.set_from("ssl.key.password", &mount.path("passphrase")).hiding("key-hush"));
}

#[test]
fn plain_with_both_halves_in_files() {
    let (user, password) = PLAIN_USER;
    let mount = Mount::of(&[("user", &format!("{user}\r\n")), ("password", &format!("{password}\n"))]);
    let login = cluster().listener("PLAIN").set("sasl.mechanism", "PLAIN").hiding(password);

    tour(user, login.set_from("sasl.username", &mount.path("user")).set_from("sasl.password", &mount.path("password")));
}

#[test]
fn scram_sha_256() {
    cluster().set_password("SCRAM-SHA-256", "scram-256", "scram-hush");

    tour("scram-256", cluster().listener("SCRAM").user("SCRAM-SHA-256", "scram-256").password("scram-hush"));
}

#[test]
fn scram_sha_512_from_a_properties_file() {
    let password = r"scram=hush#:\";
    cluster().set_password("SCRAM-SHA-512", "scram-512", password);
    let text = format!("sasl.mechanisms=SCRAM-SHA-512\nsasl.username=scram-512\nsasl.password={password}\n");
    let mount = Mount::of(&[("properties", &text)]);

    tour("scram-512", cluster().listener("SCRAM").flag("--kafka-config", &mount.path("properties")).hiding(password));
}

#[test]
fn oauthbearer_from_a_token_file() {
    let token = token("filed", 3600);
    let mount = Mount::of(&[("token", &format!("{token}\n"))]);

    tour("filed", cluster().listener("OAUTH").token_file(&mount.path("token")).hiding(&token));
}

/// Kafka's own validators pass over extensions, so they are looked for on the wire.
#[test]
fn oauthbearer_by_client_credentials_with_extensions() {
    let (issuer, token) = (Issuer::knowing("client-hush"), token("issued", 3600));
    issuer.hand_out(&token, 3600);
    let login = cluster().listener("BRIEF").tokens_from(&issuer).hiding("client-hush").hiding(&token);
    let login = login.set("sasl.oauthbearer.client.secret", "client-hush").set("sasl.oauthbearer.scope", "read write");

    tour("issued", login.set("sasl.oauthbearer.extensions", "logicalCluster=lkc-1, identityPoolId=pool-1"));

    let logins = cluster().brief.logins_with(&token);
    assert!(!logins.is_empty());
    logins
        .iter()
        .for_each(|login| assert_says(login, &["\x01logicalCluster=lkc-1\x01", "\x01identityPoolId=pool-1\x01"]));
    assert_eq!(issuer.0.requests()[0].body, "grant_type=client_credentials&scope=read+write");
}

#[test]
fn monitor_needs_only_describe_and_leaves_out_the_rest() {
    let (shown, hidden) = (cluster().topic(5), cluster().topic(5));
    [&shown, &hidden].iter().for_each(|topic| raw::commit(topic, 2, b""));
    for (user, follows_the_log) in [("polling", false), ("following", true)] {
        let resources = [Resource::Topic(&shown.name), Resource::Group(&shown.group)];
        cluster().allow(user, &resources.map(|resource| (Operation::Describe, resource)));
        if follows_the_log {
            cluster().allow(user, &[(Operation::Read, Resource::Topic("__consumer_offsets"))]);
        }
        let mount = Mount::of(&[("token", &token(user, 3600))]);

        let monitor = Monitor::launch(&cluster().listener("OAUTH").token_file(&mount.path("token")).flags()).ready();

        monitor.await_lag(&shown.group, json!({"partitions": [{"topic": shown.name, "end": {"offset": 2}}]}));
        monitor.await_ends(&shown, &[5]);
        assert_hides(&monitor.json("/local/topic").to_string(), &[&hidden.name]);
        if !follows_the_log {
            assert_eq!(monitor.json("/local/consumer")["consumers"], json!([shown.group]));
        }
    }
}

#[test]
fn migrate_offsets_logs_in() {
    let topic = cluster().topic(5);
    raw::commit(&topic, 3, b"");
    cluster().allow(PLAIN_USER.0, &consuming(&topic));
    let login = cluster().listener("PLAIN").user("PLAIN", PLAIN_USER.0).password(PLAIN_USER.1);

    let zookeeper = zookeeper().address();
    let report =
        login.run(&["migrate-offsets", "--zookeeper", &zookeeper, "--group", &topic.group, "--to", "zookeeper"], 0);

    assert_says(&report, &[&topic.name, " 3"]);
}
