//! The keys of Kafka's Java client: which of them mean something here, and what they are in librdkafka's terms.

use super::{
    Given, jaas,
    stores::{Part, Source, Store},
};
use crate::{
    kafka::properties::{METHOD, TOKEN_URL, UNSECURED_TOKENS},
    secret::Secret,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// `translate` or the registry's settings take it.
    Taken,
    /// It tunes a part that we do not have.
    Ignored,
    /// To pass over it would change what is safe.
    Refused(&'static str),
}

/// In these lists, a name that ends in a dot stands for all that begin with it.
const TAKEN: &str = "sasl.jaas.config sasl.login.callback.handler.class sasl.client.callback.handler.class \
    sasl.oauthbearer.jwt.retriever.class sasl.oauthbearer.client.credentials.client.id \
    sasl.oauthbearer.client.credentials.client.secret ssl.truststore.location ssl.truststore.password \
    ssl.truststore.type ssl.truststore.certificates ssl.keystore.type ssl.keystore.key ssl.keystore.certificate.chain \
    fetch.max.wait.ms";
pub const OF_REGISTRY: &str = "schema.registry. basic.auth. bearer.auth.";
/// Those of them that are read. Each may also have `schema.registry.` before it.
const READ_OF_REGISTRY: &str = "url ssl.truststore.location ssl.truststore.password ssl.truststore.type \
    ssl.truststore.certificates ssl.keystore.location ssl.keystore.password ssl.keystore.type ssl.keystore.key \
    ssl.keystore.certificate.chain ssl.key.password basic.auth.credentials.source basic.auth.user.info \
    bearer.auth.credentials.source bearer.auth.token bearer.auth.issuer.endpoint.url bearer.auth.client.id \
    bearer.auth.client.secret bearer.auth.scope bearer.auth.logical.cluster bearer.auth.identity.pool.id \
    bearer.auth.custom.provider.class";
/// librdkafka has these too, but refuses values that Java takes. Without them we are as safe, or safer.
const TUNING: &str = "enable.idempotence max.in.flight.requests.per.connection request.timeout.ms fetch.max.bytes \
    client.dns.lookup";
const IGNORED: &str = "key.deserializer value.deserializer key.serializer value.serializer max.poll.records \
    bootstrap.controllers bootstrap.resolve.timeout.ms buffer.memory buffer.memory. compression.gzip. compression.lz4. \
    compression.zstd. default.api.timeout.ms exclude.internal.topics internal.throw. max.block.ms max.request.size \
    metadata.cluster.check.enable metadata.max.idle.ms metric.reporters metrics. auto.include.jmx.reporter \
    partitioner. receive.buffer.bytes send.buffer.bytes share.acquire.mode socket.connection.setup.timeout.max.ms \
    sasl.kerberos.ticket. sasl.login.connect. sasl.login.read. sasl.login.refresh. sasl.login.retry. \
    sasl.oauthbearer.allow. sasl.oauthbearer.clock. sasl.oauthbearer.expected. sasl.oauthbearer.jwks. \
    sasl.oauthbearer.jwt.validator.class sasl.oauthbearer.scope.claim.name sasl.oauthbearer.sub.claim.name \
    ssl.protocol ssl.enabled.protocols ssl.keymanager.algorithm ssl.trustmanager.algorithm \
    ssl.secure.random.implementation transaction.two.phase.commit.enable interceptor.classes config.providers \
    ssl.engine.factory.class ssl.provider security.providers sasl.login.class";
/// Subscriptions and flags set these. They are refused in `-X`, but a file that other programs share may have them.
const IGNORED_IN_A_FILE: &str = "group.id group.protocol group.instance.id auto.offset.reset";

pub fn is_among(list: &str, key: &str) -> bool {
    list.split(' ').any(|name| if name.ends_with('.') { key.starts_with(name) } else { key == name })
}

pub fn names() -> impl Iterator<Item = &'static str> {
    [TAKEN, IGNORED, IGNORED_IN_A_FILE, "schema.registry.url basic.auth.user.info"]
        .into_iter()
        .flat_map(|it| it.split(' '))
}

/// None if it is for librdkafka's rules to judge.
pub fn use_of(key: &str, value: &str) -> Option<Use> {
    let only = |known: &str| value.split(',').all(|class| class.trim().is_empty() || class.contains(known));
    Some(match key {
        "interceptor.classes" | "consumer.interceptor.classes" if !only("io.confluent.monitoring.") => {
            Use::Refused("an interceptor may change or decrypt records, and no Java class runs here")
        }
        "partitioner.class" if !only(".DefaultPartitioner") => Use::Refused(OTHER_PARTITIONS),
        "partitioner.ignore.keys" if value.eq_ignore_ascii_case("true") => Use::Refused(OTHER_PARTITIONS),
        "config.providers" if !value.is_empty() => {
            Use::Refused("its ${...} would be taken as they stand; give those values with --kafka-secret KEY=FILE")
        }
        "ssl.engine.factory.class" | "ssl.provider" | "security.providers" | "sasl.login.class"
            if !value.is_empty() =>
        {
            Use::Refused("it names Java code that secures the connection, and none runs here")
        }
        "ssl.enabled.protocols" if value.contains("TLSv1.3") && only("TLSv1.3") => Use::Refused(ONLY_TLS_1_3),
        "ssl.cipher.suites" if value.contains("TLS_") && !value.contains("_WITH_") => Use::Refused(ONLY_TLS_1_3),
        "ssl.cipher.suites" if value.contains("_WITH_") => Use::Taken,
        _ if is_among("sasl.oauthbearer.assertion.private. sasl.oauthbearer.assertion.claim.", key) => {
            Use::Refused("the sidecar signs no assertion itself; give one in sasl.oauthbearer.assertion.file")
        }
        "ssl.endpoint.identification.algorithm" if value.is_empty() => Use::Taken,
        "connections.max.idle.ms" if value == "-1" => Use::Taken,
        "max.poll.interval.ms" if value.parse().is_ok_and(|millis: u32| millis > MAX_POLL_INTERVAL_MS) => Use::Taken,
        _ if is_among(TAKEN, key) => Use::Taken,
        _ if is_among(OF_REGISTRY, key) && is_among(READ_OF_REGISTRY, key.trim_start_matches("schema.registry.")) => {
            Use::Taken
        }
        _ if is_among(IGNORED, key) || is_among(OF_REGISTRY, key) => Use::Ignored,
        _ => return None,
    })
}

const ONLY_TLS_1_3: &str = "TLS 1.3 is used where the broker has it, but 1.2 cannot be turned off here";
const OTHER_PARTITIONS: &str =
    "what the sidecar publishes goes by the key's hash, and so to other partitions than yours";
/// librdkafka's limit. Java's users write a larger number to mean none.
const MAX_POLL_INTERVAL_MS: u32 = 86_400_000;

pub fn use_in_a_file(key: &str, value: &str) -> Option<Use> {
    match key {
        "auto.offset.reset" if !["earliest", "latest", "smallest", "largest"].contains(&&*value.to_lowercase()) => {
            Some(Use::Refused(
                "a subscription's `start` decides that; to stop at a lost offset, give --on-out-of-range stop",
            ))
        }
        _ if is_among(IGNORED_IN_A_FILE, key) => Some(Use::Ignored),
        _ => use_of(key, value),
    }
}

/// For a key in a file that is Java's. One with no dot is `acks` or `retries`, or else the program's own, such as `debug`.
pub fn is_only_tuning(key: &str, value: &str) -> bool {
    // In Java this limits a handler. Here it could only cut a drain short.
    let is_short_poll = key == "max.poll.interval.ms" && value.parse().is_ok_and(|millis: u32| millis < 300_000);
    is_among(TUNING, key) || !key.contains('.') || is_short_poll
}

pub fn is_only_javas(key: &str, value: &str) -> bool {
    use_of(key, value).is_some() || key == "partition.assignment.strategy" && value.contains("Assignor")
}

/// Puts librdkafka's keys, and our own, in the place of Java's. One that was given itself is kept.
pub fn translate(given: &mut Given) -> Result<(), String> {
    for (javas, ours) in [
        ("fetch.max.wait.ms", "fetch.wait.max.ms"),
        ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
        ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
    ] {
        if let Some(value) = given.take(javas) {
            given.or_set(ours, value);
        }
    }
    let day = MAX_POLL_INTERVAL_MS.to_string();
    for (key, ours) in [
        ("ssl.endpoint.identification.algorithm", "none"),
        ("connections.max.idle.ms", "0"),
        ("max.poll.interval.ms", &day),
    ] {
        if given.text(key).is_some_and(|value| use_of(key, &value).is_some()) {
            given.set(key, ours);
        }
    }
    if let Some(classes) = given.text("partition.assignment.strategy").filter(|it| it.contains("Assignor")) {
        given.set("partition.assignment.strategy", &assignors(&classes)?);
    }
    if let Some(suites) = given.text("ssl.cipher.suites").filter(|it| it.contains("_WITH_")) {
        let names = suites.split(',').filter(|it| it.contains("_WITH_") && !it.contains('\0'));
        given.set("ssl.cipher.suites", &Vec::from_iter(names.map(|it| openssl::ssl::cipher_name(it.trim()))).join(":"));
    }
    login(given)?;
    if let Some(ca) = trusted(given, "") {
        given.or_set("ssl.ca.pem", ca);
    }
    if let Some([chain, key]) = own_certificate(given, "") {
        for replaced in ["ssl.certificate.location", "ssl.key.location", "ssl.certificate.pem", "ssl.key.pem"] {
            given.take(replaced);
        }
        given.or_set("ssl.certificate.pem", chain);
        given.or_set("ssl.key.pem", key);
    }
    Ok(())
}

/// librdkafka cannot offer eager and cooperative assignors together, so the first decides which kind it is.
fn assignors(classes: &str) -> Result<String, String> {
    let ours = |class: &str| match class.trim().strip_prefix("org.apache.kafka.clients.consumer.")? {
        "RangeAssignor" => Some("range"),
        "RoundRobinAssignor" => Some("roundrobin"),
        "CooperativeStickyAssignor" => Some("cooperative-sticky"),
        _ => None,
    };
    let mut names: Vec<_> = classes.split(',').filter_map(ours).collect();
    let is_cooperative = names.first() == Some(&"cooperative-sticky");
    names.retain(|name| (*name == "cooperative-sticky") == is_cooperative);
    if names.is_empty() {
        return Err(
            "partition.assignment.strategy: give RangeAssignor, RoundRobinAssignor or CooperativeStickyAssignor".into(),
        );
    }
    Ok(names.join(","))
}

/// The CAs of the trust store whose keys begin with `prefix`.
pub fn trusted(given: &mut Given, prefix: &str) -> Option<Secret> {
    let [location, certificates, password, _] = ["location", "certificates", "password", "type"]
        .map(|key| given.take(&format!("{prefix}ssl.truststore.{key}")));
    let (name, source) = source(&format!("{prefix}ssl.truststore"), location, Vec::from_iter(certificates))?;
    let [ca] = Store { name, source, password, key_password: None }.parts([Part::Trusted]);
    Some(ca)
}

/// The chain and the key of that key store.
pub fn own_certificate(given: &mut Given, prefix: &str) -> Option<[Secret; 2]> {
    let [location, key, chain, password, _] = ["location", "key", "certificate.chain", "password", "type"]
        .map(|key| given.take(&format!("{prefix}ssl.keystore.{key}")));
    let (name, source) = source(&format!("{prefix}ssl.keystore"), location, key.into_iter().chain(chain).collect())?;
    let key_password = given.take(&format!("{prefix}ssl.key.password"));
    Some(Store { name, source, password, key_password }.parts([Part::Chain, Part::Key]))
}

fn source(store: &str, location: Option<Secret>, inline: Vec<Secret>) -> Option<(String, Source)> {
    match location.and_then(|location| location.read().ok()) {
        Some(path) => Some((format!("{store}.location"), Source::File(path))),
        None => (!inline.is_empty()).then(|| (format!("{store}.*"), Source::Inline(inline))),
    }
}

/// The options of login modules, and the key that each stands for.
const OPTIONS: &[(&str, &str)] = &[
    ("username", "sasl.username"),
    ("password", "sasl.password"),
    ("clientId", "sasl.oauthbearer.client.id"),
    ("clientSecret", "sasl.oauthbearer.client.secret"),
    ("scope", "sasl.oauthbearer.scope"),
    ("ssl.truststore.location", "https.ssl.truststore.location"),
    ("ssl.truststore.password", "https.ssl.truststore.password"),
    ("ssl.truststore.certificates", "https.ssl.truststore.certificates"),
    ("oauth.client.id", "sasl.oauthbearer.client.id"),
    ("oauth.client.secret", "sasl.oauthbearer.client.secret"),
    ("oauth.scope", "sasl.oauthbearer.scope"),
    ("oauth.token.endpoint.uri", TOKEN_URL),
    ("oauth.audience", "sasl.oauthbearer.audience"),
    ("oauth.client.assertion.location", "sasl.oauthbearer.assertion.file"),
    ("oauth.ssl.truststore.location", "https.ssl.truststore.location"),
    ("oauth.ssl.truststore.password", "https.ssl.truststore.password"),
    ("oauth.ssl.truststore.certificates", "https.ssl.truststore.certificates"),
    ("awsProfileName", "aws.profile"),
    ("awsRoleArn", "aws.role.arn"),
    ("awsRoleSessionName", "aws.role.session.name"),
    ("awsRoleExternalId", "aws.role.external.id"),
    ("awsStsRegion", "aws.sts.region"),
];

/// These only tune Java's own retries, logs and parsing.
const IGNORED_OPTIONS: &str = "ssl.protocol ssl.truststore.type oauth.ssl.truststore.type oauth.username.claim \
    oauth.fallback. oauth.connect.timeout.seconds oauth.read.timeout.seconds oauth.http. oauth.access.token.is.jwt \
    oauth.max.token.expiry.seconds awsDebugCreds awsMaxRetries awsMaxBackOffTimeMs awsAddDefaultProviders serviceName";

fn login(given: &mut Given) -> Result<(), String> {
    let mut class = |key: &'static str| given.take_text(key).map(|class| (key, class));
    let classes = [
        "sasl.login.callback.handler.class",
        "sasl.client.callback.handler.class",
        "sasl.oauthbearer.jwt.retriever.class",
    ];
    let classes: Vec<_> = classes.into_iter().filter_map(&mut class).collect();
    for (key, class) in &classes {
        let is_kafkas = class.starts_with("org.apache.kafka.") || class.starts_with("io.strimzi.");
        match class.rsplit('.').next().unwrap_or_default() {
            "IAMClientCallbackHandler" | "IAMOAuthBearerLoginCallbackHandler" => {
                given.or_set_text(METHOD, "aws_msk_iam")
            }
            "GcpLoginCallbackHandler" => given.or_set_text(METHOD, "google"),
            "JwtBearerJwtRetriever" if is_kafkas => {
                given.or_set_text("sasl.oauthbearer.grant.type", super::tokens::JWT_GRANT)
            }
            _ if is_kafkas => {}
            _ => {
                return Err(format!(
                    "{key}: {class} is Java code, which cannot run here; choose a source of tokens with {METHOD}, or give \
                     --kafka-token-file"
                ));
            }
        }
    }
    // MSK takes the same signature under both mechanisms, on the same port.
    if given.text("sasl.mechanism").is_some_and(|it| it.eq_ignore_ascii_case("AWS_MSK_IAM")) {
        given.set("sasl.mechanism", "OAUTHBEARER");
        given.or_set_text(METHOD, "aws_msk_iam");
    }

    let Some(config) = given.take("sasl.jaas.config") else { return Ok(()) };
    let problem = |cause: String| format!("sasl.jaas.config: {cause}");
    let jaas::Jaas { module, options } = config.read().and_then(|text| jaas::parse(&text)).map_err(problem)?;
    if !["PlainLoginModule", "ScramLoginModule", "OAuthBearerLoginModule", "IAMLoginModule"].contains(&&*module) {
        return Err(problem("its login module is not that of PLAIN, SCRAM, OAUTHBEARER or MSK's IAM".into()));
    }
    let mut unsecured = Vec::new();
    for (option, value) in options {
        match (OPTIONS.iter().find(|(known, _)| *known == option), option.strip_prefix("unsecuredLogin")) {
            _ if is_among(IGNORED_OPTIONS, &option) => {}
            _ if option == "oauth.access.token.location" => given.or_set_text(TOKEN_URL, &format!("file://{value}")),
            // It is read from its source each time, so that a new password is taken up.
            (Some((_, key)), _) => given.or_set(
                key,
                config.map(move |text| jaas::parse(&text)?.options.remove(&option).ok_or(format!("{option} has gone"))),
            ),
            (_, Some("StringClaim_sub")) => unsecured.push(format!("principal={value}")),
            (_, Some("LifetimeSeconds")) => unsecured.push(format!("lifeSeconds={value}")),
            _ if option.starts_with("extension_") => given.or_set_text(&option, &value),
            // A broker's own file lists its users there.
            _ if option.starts_with("user_") || value == "false" => {}
            _ => {
                return Err(problem(format!(
                    "its option {option} has no counterpart here, and may change who logs in"
                )));
            }
        }
    }
    if !unsecured.is_empty() && classes.is_empty() {
        given.or_set_text(UNSECURED_TOKENS, "true");
        given.or_set_text("sasl.oauthbearer.config", &unsecured.join(" "));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn javas_assignors_become_librdkafkas() {
        let named = |names: &[&str]| {
            assignors(
                &Vec::from_iter(names.iter().map(|it| format!(" org.apache.kafka.clients.consumer.{it}Assignor")))
                    .join(","),
            )
        };
        assert_eq!(named(&["Range", "CooperativeSticky", "RoundRobin"]).unwrap(), "range,roundrobin");
        assert_eq!(named(&["Sticky", "CooperativeSticky", "Range"]).unwrap(), "cooperative-sticky");
        assert!(named(&["Sticky"]).is_err());
    }
}
