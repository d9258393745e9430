//! `serve --check`, settings as people write them, and shell completions.

use super::{cluster::*, mount::Mount, *};
use crate::support::stub_registry::StubRegistry;

/// Of each line, the server and the verdict.
#[track_caller]
fn check(flags: &[&str], code: i32) -> Vec<String> {
    let report = Process::run(outrigger(&["serve", "--check"]).args(flags), code).stdout();
    report
        .lines()
        .filter(|line| !line.starts_with(' '))
        .map(|line| line.split(": ").take(2).collect::<Vec<_>>().join(": "))
        .collect()
}

fn check_all(brokers: &str, registry: &str, zookeeper: &str, code: i32) -> Vec<String> {
    let servers = ["--brokers", brokers, "--schema-registry", registry, "--zookeeper", zookeeper];
    check(&[&servers[..], &["--group-protocol", "zookeeper", "--zookeeper-session-timeout", "2s"]].concat(), code)
}

#[test]
fn check_has_a_line_for_each_server() {
    let (brokers, registry) = (broker().address(), registry().url());

    assert_eq!(
        check_all(&brokers, &registry, &zookeeper().address(), 0),
        ["settings: ok", "brokers: ok", "schema registry: ok", "zookeeper: ok"]
    );
    assert_eq!(
        check(&["--brokers", &brokers], 0),
        ["settings: ok", "brokers: ok", "schema registry: not configured", "zookeeper: not configured"]
    );
}

#[test]
fn check_tries_every_server_though_one_fails() {
    let (nobody, registry) = (Port::reserve(), StubRegistry::start());
    registry.require("Bearer unknown");

    assert_eq!(
        check_all(&nobody.address(), &registry.url(), &nobody.address(), 1),
        ["settings: ok", "brokers: FAILED", "schema registry: FAILED", "zookeeper: FAILED"]
    );
}

#[test]
fn unknown_keys_suggest_the_nearest() {
    let mount = Mount::of(&[("toml", "allow-pubilsh = 'a'\n"), ("properties", "sasl.usernme=app\n")]);

    let complaint =
        refused_start(&["--check", "--config", &mount.path("toml"), "--kafka-config", &mount.path("properties")]);

    assert_says(&complaint, &["allow-pubilsh", "allow-publish", "sasl.usernme", "sasl.username"]);
}

#[test]
fn check_names_the_first_step_that_fails() {
    let (nobody, plain) = (Port::reserve(), cluster().listener("PLAIN").user("PLAIN", PLAIN_USER.0));
    for (login, step, fix) in [
        (cluster().listener("OPEN").at(&nobody.address()), "connection", "check the port"),
        (cluster().listener("OPEN").set("security.protocol", "ssl"), "TLS", "no TLS"),
        (cluster().listener_without_ca("TLS"), "TLS", "ssl.ca.location"),
        (cluster().listener("OPEN").at(cluster().address("TLS")), "protocol", "security.protocol"),
        (cluster().listener("OPEN").at(cluster().address("BRIEF")), "login", "sasl.mechanism"),
        (plain.password("mistyped-hush"), "login", "uthentication"),
        (cluster().listener("MISNAMED"), "advertised addresses", "advertised.listeners"),
    ] {
        assert_says(&login.run(&["serve", "--check"], 1), &[&format!("at the step \"{step}\""), fix]);
    }
}

#[test]
fn check_names_the_rights_that_a_subscription_lacks() {
    let (topic, dead) = (cluster().topic(0), cluster().topic(0));
    let text = format!(
        "[subscriptions.it]\ngroup = {:?}\ntopics = [{:?}]\ndead-letter-topic = {:?}",
        topic.group, topic.name, dead.name
    );
    let mount = Mount::of(&[("toml", &text)]);
    let login = cluster()
        .listener("PLAIN")
        .user("PLAIN", PLAIN_USER.0)
        .password(PLAIN_USER.1)
        .flag("--config", &mount.path("toml"));
    cluster().allow(PLAIN_USER.0, &[&topic, &dead].map(|it| (Operation::Describe, Resource::Topic(&it.name))));

    assert_says(
        &login.run(&["serve", "--check"], 1),
        &["Read on the topic", "Write on the topic", "Read on the group"],
    );

    cluster().allow(PLAIN_USER.0, &[&consuming(&topic)[..], &writing(&dead)].concat());
    assert_says(&login.run(&["serve", "--check"], 0), &["  login: ok: PLAIN is accepted", "has the rights"]);
}

#[test]
fn login_that_would_be_ignored_stops_the_start() {
    let mount = Mount::of(&[("secret", "hush")]);

    for (flags, naming) in [
        (&["--kafka-secret", &format!("sasl.password={}", mount.path("secret"))][..], "security.protocol"),
        (&["--kafka-secret", &format!("sasl.password={}", mount.path("missing"))], "missing"),
        (&["--kafka-token-file", &mount.path("secret")], "OAUTHBEARER"),
        (&["-X", "security.protocol=sasl_ssl", "-X", "sasl.mechanism=OAUTHBEARER"], "--kafka-token-file"),
    ] {
        assert_says(&refused_start(flags), &[naming]);
    }
}

#[test]
fn toml_file_is_read_as_people_write_it() {
    let (topic, brokers) = (Topic::filled(1, 1), broker().address());
    for (budget, bytes) in [("64MiB", 64 << 20), ("64M", 64_000_000), ("64 mib", 64 << 20)] {
        let text = format!(
            "\u{feff}# From Windows\r\nbrokers = \"PLAINTEXT://{brokers} , {brokers},\"\r\nmemory-budget = {budget:?}\r\n\
             group-protocol = \"Classic\"\r\nlog-level = \"INFO\"\r\non-out-of-range = \"STOP\"\r\n\
             listen = \"127.0.0.1:0\"\r\nhttp-listen = \"127.0.0.1:0\"\r\n"
        );
        let mount = Mount::of(&[("toml", &text)]);

        let sidecar = Sidecar::launch(&mut outrigger(&["serve", "--config", &mount.path("toml")]));

        let client = sidecar.client();
        let status = client.wait(client.operator().status(StatusRequest::default())).unwrap().into_inner();
        assert_eq!((status.brokers, status.memory_budget_bytes), (format!("{brokers},{brokers}"), bytes));
        assert_eq!(offsets(&client.tail(topic.tail()).unwrap().batches), [0]);
    }
}

/// In lower case, with spaces, CRLF and a byte-order mark.
fn properties_with(password: &str) -> String {
    format!(
        "\u{feff}bootstrap.servers = {}\r\n# A comment\r\n\r\nsecurity.protocol=sasl_ssl\r\nsasl.mechanism = plain \r\n\
         ssl.ca.location={}\r\nsasl.username={}\r\nsasl.password={password}\r\n",
        cluster().listener("PLAIN").flags()[1],
        cluster().files.path("ca.pem"),
        PLAIN_USER.0,
    )
}

#[test]
fn properties_file_is_read_as_people_write_it() {
    let mount = Mount::of(&[("properties", &properties_with(PLAIN_USER.1))]);

    assert_eq!(check(&["--kafka-config", &mount.path("properties")], 0)[1], "brokers: ok");
}

#[test]
fn secret_file_beats_a_property_which_beats_the_properties_file() {
    let mount = Mount::of(&[("properties", &properties_with("stale")), ("password", PLAIN_USER.1)]);
    let file = ["--kafka-config", &mount.path("properties"), "-X", "sasl.mechanism=PLAIN"];
    let (given, kept) =
        (format!("sasl.password={}", PLAIN_USER.1), format!("sasl.password={}", mount.path("password")));

    for flags in [&["-X", &given][..], &["--kafka-secret", &kept, "-X", "sasl.password=stale"]] {
        assert_eq!(check(&[&file, flags].concat(), 0)[1], "brokers: ok");
    }
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Process::run(&mut outrigger(&["completions", shell]), 0).stdout();
        assert_says(&script, &["redrive", "progress-group", "allow-publish"]);
    }
}

#[test]
fn check_looks_for_the_topics_of_named_subscriptions() {
    let (topic, dead) = (Topic::new(1), Topic::new(1));
    let section = |name: &str, topic: &str, dead: &str| {
        format!("[subscriptions.{name}]\ngroup = 'g'\ntopics = [{topic:?}]\ndead-letter-topic = {dead:?}\n")
    };
    let [misspelt, misspelt_dead] = [&topic, &dead].map(|it| format!("{}s", it.name));
    let text = section("good", &topic.name, &dead.name)
        + &section("misspelt", &misspelt, &misspelt_dead)
        + "[subscriptions.pattern]\ngroup = 'g'\ntopic-pattern = 'no-such-.*'";
    let mount = Mount::of(&[("toml", &text)]);

    let mut command =
        outrigger(&["serve", "--check", "--brokers", &broker().address(), "--config", &mount.path("toml")]);
    let report = Process::run(&mut command, 1).stdout();

    let hint = format!("the topic {misspelt} does not exist, or an ACL hides it (there is one named {})", topic.name);
    let dead = format!("the dead-letter topic {misspelt_dead} does not exist");
    assert_says(&report, &["subscription good: ok", &hint, &dead, "subscription pattern: FAILED"]);
}
