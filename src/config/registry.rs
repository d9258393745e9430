//! How to reach the schema registry, and how to read what it describes.

use std::{sync::Arc, time::Duration};

use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName};

use super::{
    kafka::{ForRegistry, Given, java, tokens},
    sources::{Setting, Sources},
    values::{choice, duration, login, path, token, url},
};
use crate::{
    decode::{self, Credentials, Framing, RegistrySettings},
    http_client::TlsFiles,
    identity::{Google, Proof, TokenSource, region_in},
    secret::Secret,
};

const URL: Setting =
    Setting::one("schema-registry", "URL", None, "The registry for FORMAT_REGISTRY; several with commas between");
const LOGIN: Setting = Setting::one("schema-registry-login", "USER:PASSWORD", None, "Basic credentials for it");
const LOGIN_FILE: Setting = Setting::one("schema-registry-login-file", "FILE", None, "The same, from a file");
const TOKEN: Setting = Setting::one("schema-registry-token", "TOKEN", None, "A bearer token for it");
const TOKEN_FILE: Setting = Setting::one("schema-registry-token-file", "FILE", None, "The same, from a file");
const TLS_CA: Setting =
    Setting::one("schema-registry-tls-ca", "FILE", None, "Trust this CA (PEM), and not the system's");
const TLS_CERT: Setting = Setting::one("schema-registry-tls-cert", "FILE", None, "A client certificate (PEM)");
const TLS_KEY: Setting = Setting::one("schema-registry-tls-key", "FILE", None, "Its key (PEM)");
const TIMEOUT: Setting =
    Setting::one("schema-registry-timeout", "DURATION", Some("10s"), "How long one request may take");
const CONTEXT: Setting = Setting::one("schema-registry-context", "NAME", None, "Look for schemas only in this context");
const FRAMING: Setting = Setting::one(
    "schema-registry-framing",
    "NAME",
    None,
    "Whose prefix records have: confluent (default), apicurio-2, apicurio-3 or glue",
);
const AS_STORED: Setting = Setting::switch(
    "schema-registry-as-stored",
    "Deliver fields that a schema's rules encrypt or change as they are stored",
);
pub const TRAILING_BYTES: Setting =
    Setting::switch("avro-trailing-bytes", "Allow bytes after an Avro value, for producers that pad");

pub const SETTINGS: &[Setting] =
    &[URL, LOGIN, LOGIN_FILE, TOKEN, TOKEN_FILE, TLS_CA, TLS_CERT, TLS_KEY, TIMEOUT, CONTEXT, FRAMING, AS_STORED];

pub fn decoding(sources: &mut Sources<'_>, properties: ForRegistry) -> decode::Settings {
    decode::Settings { registry: registry(sources, properties), avro_trailing_bytes: sources.switch(&TRAILING_BYTES) }
}

/// People write `eu`, `.eu` and `:.eu:`. The default context is `.`.
fn context(text: &str) -> Result<String, String> {
    let name = text.trim().trim_matches(':');
    if name.contains(':') {
        return Err("give a context's name, such as .eu, without a subject".into());
    }
    Ok(format!(":.{}:", name.strip_prefix('.').unwrap_or(name)))
}

/// The flags come first, and then the keys of Confluent's serializers among the Kafka properties.
fn registry(
    sources: &mut Sources<'_>,
    ForRegistry { mut given, token_source }: ForRegistry,
) -> Option<RegistrySettings> {
    // Those serializers take each key with this prefix too.
    let prefixed =
        given.keys().filter_map(|key| key.strip_prefix("schema.registry.")).filter(|key| key.contains(".auth."));
    for key in Vec::from_iter(prefixed.map(String::from)) {
        let value = given.take(&format!("schema.registry.{key}")).expect("it was just listed");
        given.or_set(&key, value);
    }
    let mut urls = match given.text("schema.registry.url") {
        _ if sources.is_given(&URL) => sources.many(&URL, url),
        Some(text) => {
            let urls: Result<_, _> = text.split(',').map(|text| url(text.trim())).collect();
            urls.map_err(|fix| sources.problems.push(format!("schema.registry.url: {fix}"))).ok()?
        }
        None => {
            sources.refuse(&SETTINGS[1..], "--schema-registry");
            return None;
        }
    };
    if urls.iter().any(|url| url.query().is_some()) {
        sources.problems.push("--schema-registry: give its URL with no query".into());
    }
    let mut in_url = None;
    for url in urls.iter_mut().filter(|url| !url.username().is_empty() || url.password().is_some()) {
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        in_url = Some(Secret::Given(percent_decode_str(&login).decode_utf8_lossy().into()));
        // URLs appear in notices.
        url.set_password(None).and(url.set_username("")).expect("it is an http URL");
    }
    let basic = sources.secret([&LOGIN, &LOGIN_FILE], login).or(in_url).map(Credentials::Basic);
    let bearer = sources.secret([&TOKEN, &TOKEN_FILE], token).map(Credentials::Bearer);
    if basic.is_some() && bearer.is_some() {
        sources.problems.push("the schema registry has both a login and a token; keep one".into());
    }
    let ca = sources.optional(&TLS_CA, path).map(Secret::File).or(java::trusted(&mut given, "schema.registry."));
    let identity = sources.pair([&TLS_CERT, &TLS_KEY]).map(|(chain, key)| (Secret::File(chain), Secret::File(key)));
    let tls =
        TlsFiles { ca, identity: identity.or(java::own_certificate(&mut given, "schema.registry.").map(Into::into)) };
    sources.problems.extend(tls.check().err().map(|problem| format!("--schema-registry-tls-*: {problem}")));
    let timeout = sources.one(&TIMEOUT, |text| duration(text, Duration::from_millis(1)))?;
    let framings = [
        ("confluent", Framing::Confluent),
        ("apicurio-2", Framing::Apicurio2),
        ("apicurio-3", Framing::Apicurio3),
        ("glue", Framing::Glue),
    ];
    let host = urls.first()?.host_str().unwrap_or_default();
    let usual = if host.starts_with("glue") && region_in(host).is_some() { Framing::Glue } else { Framing::default() };
    let framing = sources.optional(&FRAMING, choice(&framings)).unwrap_or(usual);
    let credentials = match basic.or(bearer) {
        Some(_) if framing == Framing::Glue => {
            Err("Glue's registry takes AWS credentials; leave its login and token out".into())
        }
        None if framing == Framing::Glue => tokens::aws(&given, host).map(|aws| Some(Credentials::Aws(Arc::new(aws)))),
        None => credentials(&given, token_source),
        flags => Ok(flags),
    };
    let credentials = credentials.map_err(|problem| sources.problems.push(problem)).ok()?;
    Some(RegistrySettings {
        headers: headers(&given).map_err(|problem| sources.problems.push(problem)).ok()?,
        urls,
        credentials,
        tls,
        timeout,
        context: sources.optional(&CONTEXT, context).filter(|context| context != ":.:"),
        framing,
        as_stored: sources.switch(&AS_STORED),
    })
}

fn credentials(given: &Given, kafkas_tokens: Option<Arc<TokenSource>>) -> Result<Option<Credentials>, String> {
    const BASIC: &str = "basic.auth.credentials.source";
    const BEARER: &str = "bearer.auth.credentials.source";
    const ISSUER: &str = "bearer.auth.issuer.endpoint.url";
    let needed = |key: &str| given.get(key).ok_or(format!("the registry's source of credentials needs {key}"));
    let checked = |key: &str, check: fn(&str) -> Result<(), String>| {
        needed(key).and_then(|secret| check(&secret.read()?).map(|()| secret).map_err(|fix| format!("{key}: {fix}")))
    };
    let [basic, bearer] = [BASIC, BEARER].map(|key| given.text(key).unwrap_or_default().to_uppercase());
    let is_googles = given
        .text("bearer.auth.custom.provider.class")
        .is_some_and(|it| it.ends_with(".GcpBearerAuthCredentialProvider"));
    Ok(Some(match (&*bearer, &*basic) {
        ("SASL_OAUTHBEARER_INHERIT", _) => match kafkas_tokens {
            // MSK's token is a signed URL, with which anyone could log in to the brokers.
            Some(source) if !matches!(*source, TokenSource::Aws(_)) => Credentials::Tokens(source),
            _ => return Err(format!("{BEARER}: the login to Kafka has no token that a registry takes")),
        },
        ("OAUTHBEARER", _) => {
            let (id, secret) = (needed("bearer.auth.client.id")?, needed("bearer.auth.client.secret")?);
            let proof = Proof::Secret { id, secret, is_form_encoded: false };
            let ca = given.text("https.ca.location").map(|path| Secret::File(path.into()));
            let scope = tokens::parameters(given, &[("scope", "bearer.auth.scope")]);
            let source = tokens::client(ISSUER, &needed(ISSUER)?.read()?, proof, scope, ca)?;
            Credentials::Tokens(Arc::new(source))
        }
        ("GOOGLE_CLOUD_OAUTH", _) => Credentials::Tokens(Arc::new(TokenSource::Google(Google { principal: None }))),
        ("CUSTOM", _) if is_googles => Credentials::Tokens(Arc::new(TokenSource::Google(Google { principal: None }))),
        ("STATIC_TOKEN" | "", _) if given.get("bearer.auth.token").is_some() => {
            Credentials::Bearer(checked("bearer.auth.token", token)?)
        }
        ("", "SASL_INHERIT") => {
            let (user, password) = (needed("sasl.username")?, needed("sasl.password")?);
            Credentials::Basic(user.map(move |user| Ok(format!("{user}:{}", password.read()?))))
        }
        ("", "USER_INFO") => Credentials::Basic(checked("basic.auth.user.info", login)?),
        ("", "") if given.get("basic.auth.user.info").is_some() => {
            Credentials::Basic(checked("basic.auth.user.info", login)?)
        }
        ("", "" | "URL") => return Ok(None),
        ("", _) => return Err(format!("{BASIC}: give USER_INFO, SASL_INHERIT or URL")),
        _ => {
            return Err(format!(
                "{BEARER}: give SASL_OAUTHBEARER_INHERIT, OAUTHBEARER, GOOGLE_CLOUD_OAUTH, or STATIC_TOKEN with \
                 bearer.auth.token"
            ));
        }
    }))
}

fn headers(given: &Given) -> Result<HeaderMap, String> {
    let has_token = given.get("bearer.auth.credentials.source").is_some();
    let inherited = given.text("extension_identityPoolId").or_else(|| {
        let listed = given.text("sasl.oauthbearer.extensions")?;
        listed.split(',').find_map(|pair| Some(pair.trim().strip_prefix("identityPoolId=")?.to_owned()))
    });
    let pool = given.text("bearer.auth.identity.pool.id").or(inherited.filter(|_| has_token));
    let header = |(name, value): (&'static str, Option<String>)| {
        let value = value?.parse().map_err(|_| format!("the registry's header {name} must be printable ASCII"));
        Some(value.map(|value| (HeaderName::from_static(name), value)))
    };
    let wanted =
        [("target-sr-cluster", given.text("bearer.auth.logical.cluster")), ("confluent-identity-pool-id", pool)];
    wanted.into_iter().filter_map(header).collect()
}
