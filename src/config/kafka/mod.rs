//! How to reach Kafka, and how to log in.

mod file;
mod jaas;
pub mod java;
mod stores;
pub mod tokens;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use self::java::Use;
use super::{
    sources::{Setting, Sources},
    values::path,
};
use crate::{
    address::is_server,
    identity::TokenSource,
    kafka::{Cluster, GroupProtocol, Server, login::Login, properties},
    secret::Secret,
};

pub const BROKERS: Setting =
    Setting::one("brokers", "HOSTS", None, "Kafka brokers to start from: host:port, with commas between");
const PROPERTY: Setting = Setting::table(
    "kafka-property",
    Some('X'),
    "KEY=VALUE",
    "A librdkafka property, for every handle that it applies to",
);
pub const CONFIG: Setting =
    Setting::one("kafka-config", "FILE", None, "A file of librdkafka's properties, or a Java client.properties");
const SECRET: Setting =
    Setting::table("kafka-secret", None, "KEY=FILE", "A property whose value is in a file, such as sasl.password=FILE");
const TOKEN_FILE: Setting = Setting::one("kafka-token-file", "FILE", None, "A token for OAUTHBEARER");

pub const SETTINGS: &[Setting] = &[BROKERS, PROPERTY, CONFIG, SECRET, TOKEN_FILE];

/// These are read again from --kafka-config while we run.
const REREAD: &str = "sasl.username sasl.password sasl.jaas.config sasl.oauthbearer.client. ssl.key.password \
    ssl.keystore.password ssl.keystore.key ssl.keystore.certificate.chain ssl.truststore.password \
    ssl.truststore.certificates basic.auth.user.info bearer.auth.token bearer.auth.client.";

type Properties = BTreeMap<String, String>;

/// The properties from all sources. A value that is kept in a file is read from there at each use.
pub struct Given(BTreeMap<String, Secret>);

impl Given {
    pub fn get(&self, key: &str) -> Option<Secret> {
        self.0.get(key).cloned()
    }

    /// As it is now.
    pub fn text(&self, key: &str) -> Option<String> {
        self.0.get(key)?.read().ok()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(|key| &**key)
    }

    pub fn take(&mut self, key: &str) -> Option<Secret> {
        self.0.remove(key)
    }

    pub fn take_text(&mut self, key: &str) -> Option<String> {
        self.take(key)?.read().ok()
    }

    fn set(&mut self, key: &str, value: &str) {
        self.0.insert(key.into(), Secret::Given(value.into()));
    }

    /// Sets it unless it is set.
    pub fn or_set(&mut self, key: &str, value: Secret) {
        self.0.entry(key.into()).or_insert(value);
    }

    fn or_set_text(&mut self, key: &str, value: &str) {
        self.or_set(key, Secret::Given(value.into()));
    }
}

/// What the properties hold for the schema registry.
pub struct ForRegistry {
    /// With Kafka's own login among them, since a registry may share it.
    pub given: Given,
    pub token_source: Option<Arc<TokenSource>>,
}

pub fn cluster(
    sources: &mut Sources<'_>,
    protocol: GroupProtocol,
    instance_id: Option<String>,
) -> (Cluster, ForRegistry) {
    let (mut given, mut unused) = (Given(BTreeMap::new()), Vec::new());
    if let Some(file) = sources.optional(&CONFIG, path) {
        let problems = read_file(&file, &mut given, &mut unused);
        sources.problems.extend(problems.into_iter().map(|problem| format!("{}: {problem}", file.display())));
    }
    let brokers = match given.take_text("bootstrap.servers").filter(|_| !sources.is_given(&BROKERS)) {
        Some(in_file) => brokers(&without_scheme(&in_file, given.text("security.protocol")))
            .map_err(|fix| sources.problems.push(format!("bootstrap.servers in --kafka-config: {fix}")))
            .ok(),
        None => sources.one(&BROKERS, brokers),
    };
    let brokers = brokers.unwrap_or_default();
    for (key, value) in sources.table(&PROPERTY, |key, value| check(key, value, java::use_of(key, value))) {
        given.set(&key, &value);
    }
    let check_secret = |key: &str, file: &str| {
        if !file.contains('/') && !Path::new(file).exists() {
            return Err("there is no such file; give the file that holds the value, not the value".into());
        }
        let value = Secret::File(path(file)?).read()?;
        check(key, &value, java::use_of(key, &value))
    };
    for (key, file) in sources.table(&SECRET, check_secret) {
        given.0.insert(key, Secret::File(file.into()));
    }
    let is_ignored =
        |key: &String, value: &mut Secret| java::use_of(key, &value.read().unwrap_or_default()) == Some(Use::Ignored);
    unused.extend(given.0.extract_if(.., is_ignored).map(|(key, _)| key));

    let token_file = sources.optional(&TOKEN_FILE, path).map(Secret::File);
    let host = Server::parse(brokers.split(',').next().unwrap_or_default()).host;
    let stores = ["ssl.truststore.location", "ssl.truststore.certificates", "ssl.keystore.key"];
    if let Some(key) =
        stores.into_iter().find(|key| given.get(key).is_some() && given.get("security.protocol").is_none())
    {
        sources.problems.push(format!("{key} has no effect without security.protocol; set that to SSL or SASL_SSL"));
    }
    let login = java::translate(&mut given).and_then(|()| {
        tokens::imply(&mut given);
        let source = tokens::source(&mut given, token_file, &host)?;
        Ok((tokens::extensions(&given, source.as_ref())?, source.map(Arc::new)))
    });
    let is_whole = login.is_ok();
    let (extensions, token_source) = login.map_err(|problem| sources.problems.push(problem)).unwrap_or_default();
    if host.contains(".servicebus.") && given.get("compression.codec").is_none() {
        // Event Hubs refuses LZ4, which we would use, and its Standard tier refuses all compression.
        given.or_set_text("compression.type", "none");
    }

    let (mut properties, mut kept) = (Properties::new(), BTreeMap::new());
    let is_librdkafkas = |key: &str| {
        !properties::OURS.contains(&key)
            && !java::is_among(java::OF_REGISTRY, key)
            && !key.starts_with("extension_")
            && !key.starts_with("https.ssl.")
    };
    for (key, secret) in given.0.iter().filter(|(key, _)| is_whole && is_librdkafkas(key)) {
        match secret.read() {
            Ok(value) => {
                properties.insert(key.clone(), value);
            }
            Err(problem) if sources.problems.contains(&problem) => {}
            Err(problem) => sources.problems.push(problem),
        }
        if !matches!(secret, Secret::Given(_)) {
            kept.insert(key.clone(), secret.clone());
        }
    }
    let login = Arc::new(Login::new(kept, token_source.clone(), extensions, unused));
    let cluster = Cluster { brokers, protocol, instance_id, pod_id: None, properties, login, embedded: false };
    sources
        .problems
        .extend(cluster.check().err().map(|error| format!("the Kafka properties (-X or --kafka-config): {error}")));
    sources.problems.extend(unused_login(&cluster.properties));
    (cluster, ForRegistry { given, token_source })
}

fn check(key: &str, value: &str, as_javas: Option<Use>) -> Result<(), String> {
    match as_javas {
        Some(Use::Refused(cause)) => Err(format!("cannot be set; {cause}")),
        Some(Use::Taken | Use::Ignored) => Ok(()),
        None => properties::check_among(key, value, java::names()),
    }
}

/// Returns the problems. `unused` gets the keys that mean nothing here.
fn read_file(path: &Path, given: &mut Given, unused: &mut Vec<String>) -> Vec<String> {
    let file::File { entries, has_java_keys } = match file::read(path) {
        Ok(file) => file,
        Err(problem) => return vec![problem],
    };
    let mut problems = Vec::from_iter(entries.is_empty().then(|| "it has no key=value line".to_owned()));
    for entry in entries {
        let (key, value) = match entry {
            Ok((key, value)) if key == "metadata.broker.list" => ("bootstrap.servers".into(), value),
            Ok(entry) => entry,
            Err(problem) => {
                problems.push(problem);
                continue;
            }
        };
        let is_tuning = has_java_keys && java::is_only_tuning(&key, &value);
        let as_javas = java::use_in_a_file(&key, &value);
        // Java passes over what it does not know, so programs keep their own settings in the same file.
        let is_foreign = has_java_keys && as_javas.is_none() && properties::is_foreign(&key, java::names());
        let is_unset = has_java_keys && value.is_empty() && key != "ssl.endpoint.identification.algorithm";
        if as_javas == Some(Use::Ignored) || is_foreign || is_unset || is_tuning {
            unused.push(key);
        } else if key != "bootstrap.servers"
            && let Err(problem) = check(&key, &value, as_javas)
        {
            problems.push(format!("{key}: {problem}"));
        } else if java::is_among(REREAD, &key) {
            let (path, wanted) = (path.to_owned(), key.clone());
            let read = move || {
                let found = file::read(&path)?.entries.into_iter().flatten().rfind(|(name, _)| *name == wanted);
                found.map(|(_, value)| value).ok_or_else(|| format!("{} has no {wanted}", path.display()))
            };
            given.0.insert(key, Secret::computed(read));
        } else {
            given.set(&key, &value);
        }
    }
    if let Some(key) = unused.iter().find(|key| key.ends_with(".security.protocol"))
        && given.get("security.protocol").is_none()
    {
        problems.push(format!(
            "{key}: keys with a prefix are not read, so there would be no login or TLS; drop the prefix"
        ));
    }
    problems
}

/// Java passes over a scheme before a broker. We do if it says no more than `security.protocol` does.
fn without_scheme(brokers: &str, protocol: Option<String>) -> String {
    let scheme = format!("{}://", protocol.unwrap_or("plaintext".into()));
    brokers.replace(&scheme.to_uppercase(), "").replace(&scheme.to_lowercase(), "")
}

/// librdkafka would go on without the login or the encryption that the user takes for granted.
fn unused_login(properties: &Properties) -> Option<String> {
    let protocol = properties.get("security.protocol");
    if let Some(protocol) = protocol.filter(|protocol| !protocol.to_lowercase().starts_with("sasl_"))
        && properties.contains_key("sasl.password")
    {
        return Some(format!(
            "sasl.password has no effect under security.protocol={protocol}; set sasl_ssl or sasl_plaintext"
        ));
    }
    if protocol.is_some_and(|protocol| protocol.to_lowercase().starts_with("sasl_"))
        && !properties.keys().any(|key| key.starts_with("sasl.mechanism"))
    {
        return Some(
            "SASL needs sasl.mechanism, since its default is Kerberos; give PLAIN, SCRAM-SHA-512 or another".into(),
        );
    }
    let secure = ["sasl.password", "sasl.mechanism", "sasl.mechanisms", "ssl.ca.location", "ssl.key.location"];
    let key = secure.into_iter().find(|key| properties.contains_key(*key)).filter(|_| protocol.is_none())?;
    Some(format!("{key} has no effect without security.protocol; set that to ssl, sasl_ssl or sasl_plaintext"))
}

fn brokers(text: &str) -> Result<String, String> {
    let mut hosts = Vec::new();
    for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        // As in a broker's own `listeners`. Any other scheme would be a wish for security that we must not drop.
        let host = match entry.split_once("://") {
            Some((scheme, host)) if scheme.eq_ignore_ascii_case("plaintext") => host,
            Some(_) => {
                return Err("give host:port with no scheme, and choose TLS or SASL with -X security.protocol".into());
            }
            None => entry,
        };
        if !is_server(host) {
            // A line that was continued by mistake may have brought a secret along.
            let host = host.split('=').next().unwrap_or_default();
            return Err(format!("{host:?} is not a broker's address; give host:port, with commas between"));
        }
        hosts.push(host);
    }
    if hosts.is_empty() { Err("give at least one host:port".into()) } else { Ok(hosts.join(",")) }
}
