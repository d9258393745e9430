//! How to reach Kafka, and how to log in.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use super::{
    sources::{Setting, Sources},
    values::{path, url},
};
use crate::{
    address::is_server,
    http_client::{TlsFiles, Web},
    kafka::{
        Cluster, GroupProtocol, is_true,
        login::{ClientCredentials, Kept, Login, TokenSource, Unsecured},
        properties,
        properties::{OURS, TOKEN_URL, UNSECURED_TOKENS},
    },
    secret::{Secret, read_file},
};

pub const BROKERS: Setting =
    Setting::one("brokers", "HOSTS", None, "Kafka brokers to start from: host:port, with commas between");
const PROPERTY: Setting = Setting::table(
    "kafka-property",
    Some('X'),
    "KEY=VALUE",
    "A librdkafka property, for every handle that it applies to",
);
pub const CONFIG: Setting = Setting::one("kafka-config", "FILE", None, "A file of librdkafka properties");
const SECRET: Setting =
    Setting::table("kafka-secret", None, "KEY=FILE", "A property whose value is in a file, such as sasl.password=FILE");
const TOKEN_FILE: Setting = Setting::one("kafka-token-file", "FILE", None, "A token for OAUTHBEARER");

pub const SETTINGS: &[Setting] = &[BROKERS, PROPERTY, CONFIG, SECRET, TOKEN_FILE];

/// These are read again from --kafka-config while we run.
const REREAD: [&str; 6] = [
    "sasl.username",
    "sasl.password",
    "ssl.key.password",
    "ssl.keystore.password",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
];
const TOKEN_TIMEOUT: Duration = Duration::from_secs(10);

type Properties = BTreeMap<String, String>;

pub fn cluster(sources: &mut Sources<'_>, protocol: GroupProtocol, instance_id: Option<String>) -> Cluster {
    let (mut properties, mut kept) = (Properties::new(), BTreeMap::new());
    if let Some(file) = sources.optional(&CONFIG, path) {
        properties = read_properties(&file, &mut sources.problems);
        kept.extend(
            REREAD
                .into_iter()
                .filter(|key| properties.contains_key(*key))
                .map(|key| (key.to_owned(), Kept::Among(file.clone()))),
        );
    }
    let brokers = match properties.remove("bootstrap.servers").filter(|_| !sources.is_given(&BROKERS)) {
        Some(in_file) => brokers(&in_file)
            .map_err(|fix| sources.problems.push(format!("bootstrap.servers in --kafka-config: {fix}")))
            .ok(),
        None => sources.one(&BROKERS, brokers),
    };
    for (key, value) in sources.table(&PROPERTY, properties::check) {
        kept.remove(&key);
        properties.insert(key, value);
    }
    let in_file = |file: &str| Secret::File(file.into());
    let check = |key: &str, file: &str| {
        if !file.contains('/') && !Path::new(file).exists() {
            return Err("there is no such file; give the file that holds the value, not the value".into());
        }
        properties::check(key, &Secret::File(path(file)?).read()?)
    };
    for (key, file) in sources.table(&SECRET, check) {
        properties.insert(key.clone(), in_file(&file).read().unwrap_or_default());
        kept.insert(key, Kept::Alone(in_file(&file)));
    }

    let ours: Properties = properties.extract_if(.., |key, _| OURS.contains(&&**key)).collect();
    let token_file = sources.optional(&TOKEN_FILE, path).map(|file| TokenSource::File(Secret::File(file)));
    let token = token_source(token_file, &ours, &kept, &properties).map_err(|problem| sources.problems.push(problem));
    let extensions = match &token {
        Ok(Some(TokenSource::Unsecured(unsecured))) => Ok(unsecured.extensions.clone()),
        _ => extensions(&ours).map_err(|problem| sources.problems.push(problem)),
    };
    kept.retain(|key, _| !OURS.contains(&&**key));
    let login = Arc::new(Login::new(kept, token.unwrap_or_default(), extensions.unwrap_or_default()));
    let cluster = Cluster {
        brokers: brokers.unwrap_or_default(),
        protocol,
        instance_id,
        pod_id: None,
        properties,
        login,
        embedded: false,
    };
    sources.problems.extend(cluster.check().err().map(|error| format!("the Kafka properties (-X): {error}")));
    sources.problems.extend(unused_login(&cluster.properties));
    cluster
}

fn read_properties(file: &Path, problems: &mut Vec<String>) -> Properties {
    let mut found = Properties::new();
    for entry in properties::parse(&read_file(file).unwrap_or_default()) {
        let checked =
            entry.map_err(|line| format!("line {line} is not key=value")).and_then(|(key, value)| match &*key {
                "bootstrap.servers" | "metadata.broker.list" => Ok(("bootstrap.servers".into(), value)),
                _ => properties::check(&key, &value)
                    .map_err(|problem| format!("{key}: {problem}"))
                    .map(|()| (key, value)),
            });
        match checked {
            Ok((key, value)) => {
                found.insert(key, value);
            }
            Err(problem) => problems.push(format!("{}: {problem}", file.display())),
        }
    }
    if found.is_empty() && problems.is_empty() {
        problems.push(format!("{}: it has no key=value line", file.display()));
    }
    found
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
    let secure = ["sasl.password", "sasl.mechanism", "sasl.mechanisms", "ssl.ca.location", "ssl.key.location"];
    let key = secure.into_iter().find(|key| properties.contains_key(*key)).filter(|_| protocol.is_none())?;
    Some(format!("{key} has no effect without security.protocol; set that to ssl, sasl_ssl or sasl_plaintext"))
}

fn token_source(
    file: Option<TokenSource>,
    ours: &Properties,
    kept: &BTreeMap<String, Kept>,
    others: &Properties,
) -> Result<Option<TokenSource>, String> {
    let mechanism = others.get("sasl.mechanism").or(others.get("sasl.mechanisms"));
    let wants_token = mechanism.is_some_and(|mechanism| mechanism.eq_ignore_ascii_case("oauthbearer"));
    let source = match (file, ours.get(TOKEN_URL)) {
        (Some(_), Some(_)) => return Err(format!("--kafka-token-file and {TOKEN_URL} are both set; keep one")),
        (None, None) if wants_token && ours.get(UNSECURED_TOKENS).is_some_and(|value| is_true(value)) => {
            Some(TokenSource::Unsecured(Unsecured::parse(ours.get("sasl.oauthbearer.config").map_or("", |it| it))?))
        }
        (file, None) => file,
        (None, Some(text)) => {
            let url = url(text).map_err(|fix| format!("{TOKEN_URL}: {fix}"))?;
            let [id, secret] = ["sasl.oauthbearer.client.id", "sasl.oauthbearer.client.secret"].map(|key| {
                let given = ours.get(key).map(|value| Kept::Alone(Secret::Given(value.clone())));
                kept.get(key).cloned().or(given).ok_or_else(|| format!("{TOKEN_URL} needs {key}"))
            });
            let tls = TlsFiles { ca: ours.get("https.ca.location").map(Into::into), identity: None };
            tls.check().map_err(|problem| format!("https.ca.location: {problem}"))?;
            let (web, scope) =
                (Web::new(std::slice::from_ref(&url), tls, TOKEN_TIMEOUT), ours.get("sasl.oauthbearer.scope").cloned());
            Some(TokenSource::Url(Box::new(ClientCredentials { url, web, id: id?, secret: secret?, scope })))
        }
    };
    match source {
        Some(_) if !wants_token => Err("a token has no effect without sasl.mechanism=OAUTHBEARER".into()),
        None if wants_token => Err(format!(
            "OAUTHBEARER needs a token; give --kafka-token-file, or {TOKEN_URL} with a client's id and secret"
        )),
        source => Ok(source),
    }
}

/// Keys and values in turn.
fn extensions(ours: &Properties) -> Result<Vec<String>, String> {
    let listed = ours.get("sasl.oauthbearer.extensions").into_iter().flat_map(|text| text.split(','));
    let pair = |text: &str| {
        let (key, value) = text.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
        (!key.is_empty() && key != "auth" && key.chars().all(|c| c.is_ascii_alphabetic()))
            .then(|| [key.to_owned(), value.to_owned()])
    };
    let pairs: Option<Vec<_>> = listed.filter(|text| !text.trim().is_empty()).map(pair).collect();
    Ok(pairs
        .ok_or("sasl.oauthbearer.extensions: give key=value with commas between, each key of letters alone")?
        .concat())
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
            return Err(format!("{host:?} is not a broker's address; give host:port, with commas between"));
        }
        hosts.push(host);
    }
    if hosts.is_empty() { Err("give at least one host:port".into()) } else { Ok(hosts.join(",")) }
}
