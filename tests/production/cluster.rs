//! One broker with a listener for each way to log in, and what its administrator does.
//!
//! ACLs and passwords are set over the wire, since each run of Kafka's tools would cost seconds of CPU.

use std::{collections::BTreeMap, sync::LazyLock, time::SystemTime};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use bytes::BufMut;
use rdkafka::{
    ClientConfig,
    consumer::{BaseConsumer, Consumer},
};
use serde_json::json;

use super::{PUBLISH_ANYWHERE, assert_hides, tap::Tap};
use crate::support::{
    certificates::Certificates,
    raw::{Api, call_at, put_string},
    stub_registry::StubRegistry,
    *,
};

const DESCRIBE_ACLS: Api = (29, 1);
const CREATE_ACLS: Api = (30, 1);
const ALTER_USER_SCRAM_CREDENTIALS: Api = (51, 0);

/// How long a login to the listener `BRIEF` lasts.
pub const SESSION: Duration = Duration::from_secs(3);

/// The one login of the mechanism PLAIN.
pub const PLAIN_USER: (&str, &str) = ("plain", "plain-hush");

/// Names, protocols and mechanisms.
const LISTENERS: [(&str, &str, &[&str]); 10] = [
    ("TLS", "SSL", &[]),
    ("MTLS", "SSL", &[]),
    // It is reached at 127.0.0.1, and then calls itself `localhost`, which its certificate does not.
    ("MISNAMED", "SSL", &[]),
    ("PLAIN", "SASL_SSL", &["PLAIN"]),
    ("SCRAM", "SASL_SSL", &["SCRAM-SHA-256", "SCRAM-SHA-512"]),
    ("OAUTH", "SASL_SSL", &["OAUTHBEARER"]),
    ("BRIEF", "SASL_PLAINTEXT", &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]),
    ("OPEN", "PLAINTEXT", &[]),
    // `CloudLogins.java` checks these. A login lasts as long as its token.
    ("CLOUD", "SASL_PLAINTEXT", &["OAUTHBEARER"]),
    ("CLOUDTLS", "SASL_SSL", &["OAUTHBEARER", "AWS_MSK_IAM"]),
];

pub struct Cluster {
    kafka: Kafka,
    pub files: Certificates,
    /// Before the listener `BRIEF`, where a connection must log in again after each `SESSION`.
    pub brief: Tap,
    /// Before the listener `OPEN`, which needs no login and may do everything.
    pub open: Tap,
    pub cloud: Tap,
    /// Where a client begins, by listener.
    addresses: BTreeMap<&'static str, String>,
    _ports: Vec<Port>,
}

pub fn cluster() -> &'static Cluster {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(Cluster::start);
    &CLUSTER
}

fn protocol_of(listener: &str) -> &'static str {
    LISTENERS.iter().find(|(name, ..)| *name == listener).unwrap().1
}

fn login_module(mechanism: &str) -> String {
    let module = match mechanism {
        "PLAIN" => format!("plain.PlainLoginModule required user_{}={:?}", PLAIN_USER.0, PLAIN_USER.1),
        // It takes any unsigned JWT that has not expired.
        "OAUTHBEARER" => "oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"broker\"".into(),
        _ => "scram.ScramLoginModule required".into(),
    };
    format!("org.apache.kafka.common.security.{module};")
}

impl Cluster {
    fn start() -> Self {
        let files = Certificates::issue();
        let ports: BTreeMap<_, _> = LISTENERS.iter().map(|(name, ..)| (*name, Port::reserve())).collect();
        let [brief, open, cloud] = ["BRIEF", "OPEN", "CLOUD"].map(|name| Tap::before(ports[name].address()));
        let mut addresses: BTreeMap<_, _> = ports.iter().map(|(name, port)| (*name, port.address())).collect();
        addresses.extend([
            ("BRIEF", brief.address.clone()),
            ("OPEN", open.address.clone()),
            ("CLOUD", cloud.address.clone()),
        ]);

        let mut lines = vec![
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer".to_owned(),
            "super.users=User:ANONYMOUS".into(),
            format!("ssl.keystore.type=PEM\nssl.keystore.location={}", files.path("store.pem")),
            format!("ssl.truststore.type=PEM\nssl.truststore.location={}", files.path("ca.pem")),
            "listener.name.mtls.ssl.client.auth=required".into(),
            "num.network.threads=1".into(),
        ];
        for (name, _, mechanisms) in LISTENERS.iter().filter(|(.., mechanisms)| !mechanisms.is_empty()) {
            let prefix = format!("listener.name.{}", name.to_lowercase());
            lines.push(format!("{prefix}.sasl.enabled.mechanisms={}", mechanisms.join(",")));
            for mechanism in *mechanisms {
                let prefix = format!("{prefix}.{}", mechanism.to_lowercase());
                lines.push(format!("{prefix}.sasl.jaas.config={}", login_module(mechanism)));
                lines.extend(
                    (*name == "BRIEF").then(|| format!("{prefix}.connections.max.reauth.ms={}", SESSION.as_millis())),
                );
                if name.starts_with("CLOUD") {
                    lines.push(format!("{prefix}.sasl.server.callback.handler.class=CloudLogins"));
                    lines.push(format!("{prefix}.connections.max.reauth.ms=3600000"));
                }
            }
        }
        let listeners = LISTENERS.map(|(name, protocol, _)| kafka::Listener {
            name: name.into(),
            protocol,
            listens: ports[name].address(),
            advertises: match name {
                "MISNAMED" => addresses[name].replace("127.0.0.1", "localhost"),
                _ => addresses[name].clone(),
            },
        });
        let properties: Vec<_> = lines.iter().map(String::as_str).collect();
        let jars = format!("{}:{}", kafka::classpath().display(), files.path(""));
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/production/cloud/CloudLogins.java");
        let mut javac = kafka::Tethered::command("javac");
        Process::run(
            javac.args(["-Xlint:all,-path", "-Werror", "-proc:none", "-cp", &jars, "-d", &files.path(""), source]),
            0,
        );
        let jvm_flags = &[kafka::QUICK_JVM, &["-cp", &jars]].concat();
        let options = kafka::Options { jvm_flags, properties: &properties, sasl_users: &[] };
        let kafka = Kafka::start_with_listeners(&options, &listeners);
        let cluster = Self { kafka, files, brief, open, cloud, addresses, _ports: ports.into_values().collect() };
        // A JVM's first handshake takes seconds on a busy machine, which `--check` would count against the broker.
        cluster.await_login("PLAIN", "PLAIN", PLAIN_USER);
        cluster
    }

    /// Of one partition.
    pub fn topic(&self, records: usize) -> Topic {
        let topic = Topic::planned(&self.kafka, 1).create(&self.kafka, &[]);
        topic.fill(records);
        topic
    }

    pub fn end_of(&self, topic: &Topic) -> i64 {
        self.kafka.end_offsets(&topic.name, 1)[0]
    }

    pub fn address(&self, listener: &str) -> &str {
        &self.addresses[listener]
    }

    /// With nothing yet to log in by.
    pub fn listener(&self, name: &str) -> Login {
        let login = self.listener_without_ca(name);
        if protocol_of(name).ends_with("SSL") {
            login.set("ssl.ca.location", &self.files.path("ca.pem"))
        } else {
            login
        }
    }

    pub fn listener_without_ca(&self, name: &str) -> Login {
        let login = Login { brokers: self.addresses[name].clone(), ..Login::default() };
        // Google's credentials are also looked for there.
        let login = login.env("HOME", &self.files.path("")).env("XDG_CONFIG_HOME", &self.files.path(""));
        login.set("security.protocol", protocol_of(name))
    }

    /// For `SCRAM-SHA-256` or `SCRAM-SHA-512`. Returns once the password works.
    pub fn set_password(&self, mechanism: &str, user: &str, password: &str) {
        const SALT: &str = "salt";
        const ITERATIONS: i32 = 4096;
        let (id, bits) = if mechanism.ends_with("256") { (1, 256) } else { (2, 512) };
        let salted = self.files.openssl(&format!(
            "kdf -keylen {} -kdfopt digest:SHA{bits} -kdfopt pass:{password} -kdfopt salt:{SALT} \
             -kdfopt iter:{ITERATIONS} PBKDF2",
            bits / 8
        ));
        let salted: Vec<_> = salted.trim().split(':').map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
        let compact = |bytes: &[u8]| [&[bytes.len() as u8 + 1], bytes].concat();
        let mut request = vec![0, 1, 2]; // no tags, no deletions, one upsertion
        request.extend(compact(user.as_bytes()));
        request.put_i8(id);
        request.put_i32(ITERATIONS);
        request.extend([compact(SALT.as_bytes()), compact(&salted), vec![0, 0]].concat());
        call_at(&self.kafka.address(), ALTER_USER_SCRAM_CREDENTIALS, &request);
        self.await_login("SCRAM", mechanism, (user, password));
    }

    fn await_login(&self, listener: &str, mechanism: &str, (user, password): (&str, &str)) {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.addresses[listener]).set("security.protocol", "sasl_ssl");
        config.set("ssl.ca.location", self.files.path("ca.pem")).set("sasl.mechanism", mechanism);
        let client: BaseConsumer = config.set("sasl.username", user).set("sasl.password", password).create().unwrap();
        kafka::retry("log in", || client.fetch_metadata(None, PATIENCE));
    }

    pub fn allow(&self, user: &str, rights: &[(Operation, Resource)]) {
        rights.iter().for_each(|right| self.add_acl(user, *right, true));
    }

    pub fn deny(&self, user: &str, rights: &[(Operation, Resource)]) {
        rights.iter().for_each(|right| self.add_acl(user, *right, false));
    }

    /// Returns once the broker goes by it.
    fn add_acl(&self, user: &str, (operation, resource): (Operation, Resource), allows: bool) {
        let (kind, name) = match resource {
            Resource::Topic(name) => (2, name),
            Resource::Group(name) => (3, name),
        };
        let mut acl = vec![kind];
        put_string(&mut acl, name.as_bytes());
        acl.put_i8(3); // the name is literal
        put_string(&mut acl, format!("User:{user}").as_bytes());
        put_string(&mut acl, b"*"); // any host
        acl.extend([operation as u8, if allows { 3 } else { 2 }]);
        call_at(&self.kafka.address(), CREATE_ACLS, &[&1i32.to_be_bytes(), &acl[..]].concat());
        // A filter has the same form, and the answer ends with what matches.
        eventually("the ACL", || {
            call_at(&self.kafka.address(), DESCRIBE_ACLS, &acl).ends_with(&acl[acl.len() - 5..]).then_some(())
        });
    }
}

/// With Kafka's numbers.
#[derive(Clone, Copy)]
pub enum Operation {
    Read = 3,
    Write = 4,
    Describe = 8,
    DescribeConfigs = 10,
}

#[derive(Clone, Copy)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
}

/// The least that the group needs to read the topic.
pub fn consuming(topic: &Topic) -> [(Operation, Resource<'_>); 2] {
    [(Operation::Read, Resource::Topic(&topic.name)), (Operation::Read, Resource::Group(&topic.group))]
}

pub fn writing(topic: &Topic) -> [(Operation, Resource<'_>); 1] {
    [(Operation::Write, Resource::Topic(&topic.name))]
}

/// An unsigned JWT, like no other.
pub fn token(user: &str, valid_for_seconds: i64) -> String {
    let expiry = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + valid_for_seconds;
    let claims = json!({"sub": user, "exp": expiry, "jti": fastrand::u64(..).to_string()});
    format!("{}.{}.", URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#), URL_SAFE_NO_PAD.encode(claims.to_string()))
}

/// A token URL, behind TLS, that knows one client.
pub struct Issuer(pub StubRegistry);

impl Issuer {
    pub fn knowing(secret: &str) -> Self {
        let issuer = Self(StubRegistry::start_tls(cluster().files.server_config(false)));
        issuer.require(secret);
        issuer
    }

    pub fn require(&self, secret: &str) {
        self.0.require(&format!("Basic {}", STANDARD.encode(format!("sidecar:{secret}"))));
    }

    pub fn hand_out(&self, token: &str, expires_in_seconds: u32) {
        self.0
            .answer("/token", json!({"access_token": token, "token_type": "Bearer", "expires_in": expires_in_seconds}));
    }
}

/// The flags by which any command reaches one listener.
#[derive(Clone, Default)]
pub struct Login {
    brokers: String,
    flags: Vec<String>,
    variables: BTreeMap<String, String>,
    /// What no output may show.
    pub secrets: Vec<String>,
}

impl Login {
    pub fn flag(mut self, name: &str, value: &str) -> Self {
        self.flags.extend([name.into(), value.into()]);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    pub fn at(self, brokers: &str) -> Self {
        Self { brokers: brokers.into(), ..self }
    }

    pub fn set(self, key: &str, value: &str) -> Self {
        self.flag("-X", &format!("{key}={value}"))
    }

    pub fn set_from(self, key: &str, file: &str) -> Self {
        self.flag("--kafka-secret", &format!("{key}={file}"))
    }

    pub fn hiding(mut self, secret: &str) -> Self {
        self.secrets.push(secret.into());
        self
    }

    pub fn user(self, mechanism: &str, name: &str) -> Self {
        self.set("sasl.mechanism", mechanism).set("sasl.username", name)
    }

    pub fn password(self, password: &str) -> Self {
        self.set("sasl.password", password).hiding(password)
    }

    pub fn certificate(self, certificate: &str, key: &str) -> Self {
        self.set("ssl.certificate.location", certificate).set("ssl.key.location", key)
    }

    pub fn token_file(self, file: &str) -> Self {
        self.set("sasl.mechanism", "OAUTHBEARER").flag("--kafka-token-file", file)
    }

    /// All but the client's secret.
    pub fn tokens_from(self, issuer: &Issuer) -> Self {
        self.set("sasl.mechanism", "OAUTHBEARER")
            .set("sasl.oauthbearer.method", "oidc")
            .set("sasl.oauthbearer.token.endpoint.url", &format!("{}/token", issuer.0.url()))
            .set("sasl.oauthbearer.client.id", "sidecar")
            .set("https.ca.location", &cluster().files.path("ca.pem"))
    }

    /// With `--brokers` first.
    pub fn flags(&self) -> Vec<&str> {
        ["--brokers", &self.brokers].into_iter().chain(self.flags.iter().map(String::as_str)).collect()
    }

    /// It may publish, and logs all that it can.
    pub fn sidecar(&self) -> Sidecar {
        let flags = [&self.flags()[2..], &PUBLISH_ANYWHERE, &["--log-level", "trace"]].concat();
        Sidecar::launch(serve_command(&self.brokers).args(flags).envs(&self.variables))
    }

    /// Runs a command to an end that must be the exit status `code`, and returns all that it printed.
    #[track_caller]
    pub fn run(&self, args: &[&str], code: i32) -> String {
        let process = Process::run(outrigger(args).args(self.flags()).envs(&self.variables), code);
        let output = process.stdout() + &process.stderr();
        assert_hides(&output, &self.secrets);
        output
    }

    #[track_caller]
    pub fn assert_discreet(&self, sidecar: &Sidecar) {
        let client = sidecar.client();
        let status = format!("{:?}", client.wait(client.operator().status(StatusRequest::default())).unwrap());
        for text in [status, sidecar.get("/").1, sidecar.get("/metrics").1, sidecar.process.stderr()] {
            assert_hides(&text, &self.secrets);
        }
    }
}
