//! Logins by a workload's identity. Every source of credentials is a mock on loopback, and the broker checks each token
//! with `CloudLogins.java`.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU32, Ordering},
    time::SystemTime,
};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use serde_json::json;

use super::{cluster::*, mount::Mount, rotation::Running, *};
use crate::support::{
    endpoint::{App, Reply, Seen},
    kafka::installed,
};

const ROLE: &str = "arn:aws:iam::123456789012:role/billing";

fn in_seconds(seconds: u64) -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + seconds
}

pub fn origin(app: &App) -> String {
    app.url().replace("/in", "")
}

/// Of its query and its body together.
pub fn form(seen: &Seen) -> BTreeMap<String, String> {
    let query = seen.path.split_once('?').unwrap_or_default().1;
    form_urlencoded::parse(query.as_bytes())
        .chain(form_urlencoded::parse(&seen.body))
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

fn msk(listener: &str) -> Login {
    cluster()
        .listener(listener)
        .set("sasl.mechanism", "OAUTHBEARER")
        .set("sasl.oauthbearer.method", "aws_msk_iam")
        .env("AWS_REGION", "eu-west-1")
        .hiding("hush")
}

/// Temporary credentials, with which the broker knows us as `principal`.
fn session(principal: &str, seconds: u64) -> Value {
    let expiry = in_seconds(seconds);
    json!({
        "Code": "Success", "AccessKeyId": "TEMPORARYKEY0001", "SecretAccessKey": "hush-TEMPORARYKEY0001",
        "Token": format!("{principal}:{expiry}:hush/+="),
        "Expiration": jiff::Timestamp::from_second(expiry as i64).unwrap().to_string(),
    })
}

/// The principal is the name of the session that is asked for.
fn sts() -> App {
    App::start(|seen| {
        let (asked, mut fields) = (form(seen), String::new());
        for (name, value) in session(&asked["RoleSessionName"], 3600).as_object().unwrap() {
            let name = if name == "Token" { "SessionToken" } else { name };
            fields += &format!("<{name}>{}</{name}>", value.as_str().unwrap());
        }
        let action = &asked["Action"];
        let result = format!("<{action}Result><Credentials>{fields}</Credentials></{action}Result>");
        Reply::new(200, &[], &format!("<{action}Response>{result}</{action}Response>"))
    })
}

/// Only `principal` may use the topics, so this shows whose credentials were taken.
#[track_caller]
fn assert_logs_in_as(principal: &str, login: Login) {
    let running = Running::start(&[principal], login);
    running.login.assert_discreet(&running.sidecar);
}

#[test]
fn no_program_of_the_tests_can_reach_a_default_metadata_address() {
    let mut shell = Tethered::command("env");
    shell.env_clear().env("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/role").env("PATH", env::var_os("PATH").unwrap());

    let variables = Process::run(&mut shell, 0).stdout();

    let nowhere = ["AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:0\n", "GCE_METADATA_HOST=127.0.0.1:0\n"];
    assert_says(&variables, &nowhere);
    assert_hides(&variables, &["RELATIVE_URI"]);
}

#[test]
fn msk_token_is_that_of_awss_own_signer() {
    let pairs = |token: &str| {
        let url = String::from_utf8(URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
        let mut parts: Vec<_> =
            url.split(['?', '&']).filter(|it| !it.starts_with("User-Agent=")).map(String::from).collect();
        parts.sort();
        parts
    };
    for (key, session_token) in [("COMPARED", String::new()), ("WITHSESSION", format!("it:{}:a/b+c=", in_seconds(900)))]
    {
        let secret = format!("hush-{key}");
        let keys =
            [("AWS_ACCESS_KEY_ID", key), ("AWS_SECRET_ACCESS_KEY", &secret), ("AWS_SESSION_TOKEN", &session_token)];
        keys.iter().fold(msk("CLOUD"), |login, (name, value)| login.env(name, value)).run(&["serve", "--check"], 0);
        let logins = cluster().cloud.logins_with("auth=Bearer aHR0");
        let tokens = logins.iter().filter_map(|login| login.split("auth=Bearer ").nth(1)?.split('\x01').next());
        let ours = tokens.map(pairs).find(|parts| parts.iter().any(|part| part.contains(key))).unwrap();

        let time = ours.iter().find_map(|part| part.strip_prefix("X-Amz-Date=")).unwrap();
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/production/cloud/sign.py");
        let mut python = Tethered::command(installed("python/bin/python"));
        let theirs = Process::run(python.args(["-B", script, "eu-west-1", time]).envs(keys), 0).stdout();
        assert_eq!(ours, pairs(theirs.trim()));
    }
}

#[test]
fn msk_refuses_a_wrong_secret_or_region() {
    let login = msk("CLOUD").env("AWS_ACCESS_KEY_ID", "KEY").env("AWS_SECRET_ACCESS_KEY", "hush-KEY");

    for wrong in [login.clone().env("AWS_SECRET_ACCESS_KEY", "hush"), login.set("aws.region", "us-east-1")] {
        assert_says(&wrong.run(&["serve", "--check"], 1), &["at the step \"login\""]);
    }
}

#[test]
fn msk_by_a_profile_that_assumes_a_role() {
    let (sts, mount) =
        (sts(), Mount::of(&[("keys", "[shop]\naws_access_key_id = FILED\naws_secret_access_key = hush-FILED\n")]));
    let login =
        msk("CLOUDTLS").env("AWS_SHARED_CREDENTIALS_FILE", &mount.path("keys")).env("AWS_ENDPOINT_URL", &origin(&sts));

    assert_logs_in_as("FILED", login.clone().env("AWS_PROFILE", "shop"));
    let login = login.set("aws.profile", "shop").set("aws.role.arn", ROLE).set("aws.role.external.id", "shop-7");
    assert_logs_in_as("assumed", login.set("aws.role.session.name", "assumed"));

    let asked = &sts.seen()[0];
    assert_eq!([&form(asked)["RoleArn"], &form(asked)["ExternalId"]], [ROLE, "shop-7"]);
    assert_says(asked.header("authorization").unwrap(), &["Credential=FILED/", "/eu-west-1/sts/"]);
}

fn instance() -> App {
    App::start(|seen| match (&*seen.path, seen.header("x-aws-ec2-metadata-token")) {
        ("/latest/api/token", _) => Reply::new(200, &[], "version-2"),
        ("/latest/meta-data/iam/security-credentials/", Some("version-2")) => Reply::new(200, &[], "node"),
        ("/latest/meta-data/iam/security-credentials/node", Some("version-2")) => Reply::json(session("node", 3600)),
        _ => Reply::status(401),
    })
}

#[test]
fn msk_by_irsa_and_never_by_the_node_in_its_place() {
    let (sts, node, mount) = (sts(), instance(), Mount::of(&[("token", "hush-of-the-pod")]));
    let of_node = msk("CLOUD").env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &origin(&node));
    let login = of_node.clone().env("AWS_WEB_IDENTITY_TOKEN_FILE", &mount.path("token")).env("AWS_ROLE_ARN", ROLE);

    assert_logs_in_as("outrigger", login.clone().env("AWS_ENDPOINT_URL", &origin(&sts)));
    assert_eq!(form(&sts.seen()[0])["WebIdentityToken"], "hush-of-the-pod");
    assert_says(&login.run(&["serve", "--check"], 1), &["AWS_WEB_IDENTITY_TOKEN_FILE"]);
    assert_eq!(node.seen().len(), 0);

    assert_logs_in_as("node", of_node);
}

#[test]
fn profile_gives_its_own_identity_or_none() {
    let (sts, node) = (sts(), instance());
    let profiles = format!(
        "[default]\ncredential_process = false\n\
         [across]\nrole_arn = {ROLE}\nrole_session_name = across\ncredential_source = Ec2InstanceMetadata\n"
    );
    let mount = Mount::of(&[("profiles", &profiles), ("token", "hush")]);
    let login = msk("CLOUD").env("AWS_SHARED_CREDENTIALS_FILE", &mount.path("profiles"));
    let login = login.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &origin(&node)).env("AWS_ENDPOINT_URL", &origin(&sts));
    let misspelt = login.clone().env("AWS_PROFILE", "acros").env("AWS_WEB_IDENTITY_TOKEN_FILE", &mount.path("token"));

    assert_says(&login.run(&["serve", "--check"], 1), &["the default profile"]);
    assert_says(&misspelt.env("AWS_ROLE_ARN", ROLE).run(&["serve", "--check"], 1), &["the profile \"acros\""]);
    assert_eq!(node.seen().len() + sts.seen().len(), 0);

    assert_logs_in_as("across", login.env("AWS_PROFILE", "across"));
}

#[test]
fn agent_that_repeats_our_token_does_not_get_it_into_the_log() {
    let agent = App::start(|seen| Reply::new(400, &[], seen.header("authorization").unwrap()));
    let login = msk("CLOUD").env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent.url());

    assert_says(&login.env("AWS_CONTAINER_AUTHORIZATION_TOKEN", "hush").run(&["serve", "--check"], 1), &["400"]);
}

/// Pod Identity and ECS have the same protocol. Pod Identity names each session anew, and so each principal.
#[test]
fn msk_by_pod_identity_outlasts_its_credentials_and_their_session_names() {
    let (sessions, mount) = (AtomicU32::new(0), Mount::of(&[("token", "hush-of-the-pod")]));
    let agent = App::start(move |seen| match seen.header("authorization") {
        Some("hush-of-the-pod") => {
            Reply::json(session(&format!("pod-{}", sessions.fetch_add(1, Ordering::Relaxed) % 3), 10))
        }
        _ => Reply::status(401),
    });
    let login = msk("CLOUD").env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent.url());
    let mut running = Running::start(
        &["pod-0", "pod-1", "pod-2"],
        login.env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &mount.path("token")),
    );

    while agent.seen().len() < 4 {
        running.go_round();
        throughout(QUIET, || running.stream.assert_no_batch());
    }

    running.outlast_the_sessions();
    assert_hides(&running.sidecar.process.stderr(), &["BROKERS_UNREACHABLE"]);
}

pub fn granted(subject: &str) -> String {
    let parts = [json!({"alg": "RS256"}), json!({"sub": subject, "exp": in_seconds(3600), "scope": "kafka"})];
    [parts[0].to_string(), parts[1].to_string(), "granted".into()].map(|part| URL_SAFE_NO_PAD.encode(part)).join(".")
}

pub fn issuer(token: &str, expires_in: u32) -> App {
    let answer = json!({"access_token": token, "token_type": "Bearer", "expires_in": expires_in});
    App::start(move |_| Reply::json(answer.clone()))
}

#[test]
fn azure_by_workload_identity_with_the_latest_assertion() {
    let (token, mount) = (granted("azure"), Mount::of(&[("assertion", "hush-first\n")]));
    let entra = issuer(&token, 10);
    let login = cluster().listener("CLOUDTLS").set("sasl.oauthbearer.method", "azure").hiding("hush").hiding(&token);
    let login = login.env("AZURE_AUTHORITY_HOST", &format!("{}/", origin(&entra))).env("AZURE_TENANT_ID", "tenant");
    let login = login.env("AZURE_CLIENT_ID", "app").env("AZURE_FEDERATED_TOKEN_FILE", &mount.path("assertion"));
    let mut running = Running::start(&["azure"], login);

    mount.swap(&[("assertion", "hush-second")]);

    eventually("a renewal", || {
        entra.seen().iter().any(|seen| form(seen)["client_assertion"] == "hush-second").then_some(())
    });
    running.outlast_the_sessions();
    let first = &entra.seen()[0];
    assert_eq!(first.path, "/tenant/oauth2/v2.0/token");
    assert_eq!(
        json!(form(first)),
        json!({
            "grant_type": "client_credentials", "client_id": "app", "scope": "https://127.0.0.1/.default",
            "client_assertion": "hush-first", "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        })
    );
}

#[test]
fn google_by_the_metadata_server() {
    let metadata = App::start(|seen| match (seen.path.split('?').next().unwrap(), seen.header("metadata-flavor")) {
        (path, Some("Google")) if path.ends_with("/default/email") => Reply::new(200, &[], "app@shop.example"),
        (path, Some("Google")) if path.ends_with("/default/token") => {
            Reply::json(json!({"access_token": "granted.hush", "expires_in": 3599, "token_type": "Bearer"}))
        }
        _ => Reply::status(404),
    });
    let login = cluster().listener("CLOUDTLS").set("sasl.oauthbearer.method", "google").hiding("hush");

    assert_logs_in_as("app@shop.example", login.env("GCE_METADATA_HOST", &origin(&metadata).replace("http://", "")));
}

pub fn by_secret(issuer: &App, secret: &str) -> Login {
    let login = cluster().listener("CLOUD").set("sasl.mechanism", "OAUTHBEARER").set("sasl.oauthbearer.method", "oidc");
    let login =
        login.set("sasl.oauthbearer.token.endpoint.url", &issuer.url()).set("sasl.oauthbearer.client.id", "app");
    login.set("sasl.oauthbearer.client.secret", secret).hiding("hush")
}

#[test]
fn what_a_broker_would_refuse_is_named() {
    let issuer = issuer("hush with spaces", 3600);
    let login = by_secret(&issuer, "hush");

    assert_says(&login.run(&["serve", "--check"], 1), &["a broker would refuse the token"]);
    for (extensions, cause) in
        [("pool_id=1", "letters alone"), ("auth=1", "letters alone"), ("pool=", "not nothing"), ("pool=é", "ASCII")]
    {
        assert_says(
            &login.clone().set("sasl.oauthbearer.extensions", extensions).run(&["serve", "--check"], 2),
            &[cause],
        );
    }
}

#[test]
fn registry_takes_the_token_of_kafka_with_confluents_headers() {
    let (token, registry) = (granted("shared"), App::start(|_| Reply::json(json!({"schema": "\"int\""}))));
    let issuer = issuer(&token, 3600);
    let login = by_secret(&issuer, "hush").hiding(&token).set("sasl.oauthbearer.extensions", "identityPoolId=pool-1");
    let login = login.set("schema.registry.url", &origin(&registry)).set("bearer.auth.logical.cluster", "lsrc-1");

    login.set("bearer.auth.credentials.source", "SASL_OAUTHBEARER_INHERIT").run(&["serve", "--check"], 0);

    let asked = &registry.seen()[0];
    let headers = ["authorization", "target-sr-cluster", "confluent-identity-pool-id"].map(|name| asked.header(name));
    assert_eq!(headers, [&format!("Bearer {token}"), "lsrc-1", "pool-1"].map(Some));
    assert_eq!(issuer.seen()[0].header("authorization"), Some(&*format!("Basic {}", STANDARD.encode("app:hush"))));
}

#[test]
fn connections_are_closed_before_a_load_balancer_forgets_them() {
    let login = cluster().listener("OPEN").set("client.id", "idling").set("connections.max.idle.ms", "1000");
    cluster().open.forget_idle("idling", Duration::from_secs(5));
    let mut running = Running::start(&[], login);

    throughout(Duration::from_secs(7), || running.stream.assert_no_batch());

    running.go_round();
    assert_eq!(cluster().open.swallowed("idling"), 0);
    assert!(!running.stream.has_given_up_any(), "there was a rebalance");
}

#[test]
fn connection_that_a_load_balancer_has_forgotten_is_replaced() {
    let login = cluster().listener("OPEN").set("client.id", "forgotten").set("socket.timeout.ms", "3000");
    cluster().open.forget_idle("forgotten", Duration::from_secs(5));
    let mut running = Running::start(&[], login);

    throughout(Duration::from_secs(7), || running.stream.assert_no_batch());

    eventually("the lag", || running.sidecar.client().lag_of(&running.topic.group).ok());
    running.go_round();
    assert!(cluster().open.swallowed("forgotten") > 0);
    assert!(!running.stream.has_given_up_any(), "there was a rebalance");
}
