//! Which source of tokens the properties ask for.

use std::{env, time::Duration};

use super::{Given, java};
use crate::{
    config::values::url,
    http_client::{TlsFiles, Web},
    identity::{Aws, Google, OAuthClient, Proof, Role, TokenSource, Unsecured, region_in},
    kafka::{
        is_true,
        properties::{METHOD, TOKEN_URL, UNSECURED_TOKENS},
    },
    secret::Secret,
};

pub const JWT_GRANT: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const ASSERTION_FILE: &str = "sasl.oauthbearer.assertion.file";
const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
const SCOPE: &str = "sasl.oauthbearer.scope";
const TOKEN_TIMEOUT: Duration = Duration::from_secs(10);

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// A cloud's method implies the rest of the login, so that it takes one property.
pub fn imply(given: &mut Given) {
    let method = given.text(METHOD).unwrap_or_default().to_lowercase();
    if ["aws_msk_iam", "azure", "google"].contains(&&*method) {
        given.or_set_text("security.protocol", "sasl_ssl");
        if given.text("sasl.mechanisms").is_none() {
            given.or_set_text("sasl.mechanism", "OAUTHBEARER");
        }
    }
    if method == "aws_msk_iam" && given.text("reconnect.backoff.max.ms").is_none() {
        // MSK limits how fast IAM's connections may come, and AWS advises this.
        given.or_set_text("reconnect.backoff.ms", "1000");
    }
}

/// `file` is that of `--kafka-token-file`, and `host` that of the first broker.
pub fn source(given: &mut Given, file: Option<Secret>, host: &str) -> Result<Option<TokenSource>, String> {
    let mechanism = given.text("sasl.mechanism").or(given.text("sasl.mechanisms"));
    let wants_token = mechanism.is_some_and(|mechanism| mechanism.eq_ignore_ascii_case("oauthbearer"));
    let source = match &*given.text(METHOD).unwrap_or_default().to_lowercase() {
        "aws_msk_iam" => Some(TokenSource::Aws(Box::new(aws(given, host)?))),
        "google" => Some(TokenSource::Google(Google { principal: given.text("google.principal") })),
        "azure" => {
            take_azure_identity(given, host)?;
            from_url(given)?
        }
        "" | "default" | "oidc" => from_url(given)?,
        _ => return Err(format!("{METHOD}: give oidc, aws_msk_iam, azure or google")),
    };
    let source = match (source, file) {
        (Some(_), Some(_)) => {
            return Err(format!("--kafka-token-file is set beside {TOKEN_URL} or {METHOD}; keep one"));
        }
        (None, None) if wants_token && given.text(UNSECURED_TOKENS).is_some_and(|value| is_true(&value)) => {
            Some(TokenSource::Unsecured(Unsecured::parse(&given.text("sasl.oauthbearer.config").unwrap_or_default())?))
        }
        (source, file) => source.or(file.map(TokenSource::File)),
    };
    match source {
        Some(_) if !wants_token => Err("a token has no effect without sasl.mechanism=OAUTHBEARER".into()),
        None if wants_token => Err(format!(
            "OAUTHBEARER needs a token; give --kafka-token-file, or {TOKEN_URL} with a client's id and secret, or a \
             cloud's {METHOD}"
        )),
        source => Ok(source),
    }
}

/// For the service at `host`.
pub fn aws(given: &Given, host: &str) -> Result<Aws, String> {
    let region = given.text("aws.region").or(region_in(host).map(Into::into));
    let region = region.or_else(|| variable("AWS_REGION")).or_else(|| variable("AWS_DEFAULT_REGION"));
    let region = region.filter(|it| it.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'));
    let region =
        region.ok_or(format!("{host} does not tell its AWS region; give -X aws.region=REGION, or set AWS_REGION"))?;
    let role = given.text("aws.role.arn").map(|arn| Role {
        arn,
        session_name: given.text("aws.role.session.name"),
        external_id: given.text("aws.role.external.id"),
    });
    Ok(Aws::new(region, given.text("aws.sts.region"), given.text("aws.profile"), role))
}

/// Azure's workload identity puts these variables into a pod.
fn take_azure_identity(given: &mut Given, host: &str) -> Result<(), String> {
    let needed = |name: &str| {
        variable(name).ok_or(format!("{METHOD}=azure needs {name}; label the pod azure.workload.identity/use=true"))
    };
    if given.text(TOKEN_URL).is_none() {
        let authority = variable("AZURE_AUTHORITY_HOST").unwrap_or("https://login.microsoftonline.com".into());
        let url = format!("{}/{}/oauth2/v2.0/token", authority.trim_end_matches('/'), needed("AZURE_TENANT_ID")?);
        given.set(TOKEN_URL, &url);
    }
    for (key, name) in [(CLIENT_ID, "AZURE_CLIENT_ID"), (ASSERTION_FILE, "AZURE_FEDERATED_TOKEN_FILE")] {
        if given.text(key).is_none() {
            given.set(key, &needed(name)?);
        }
    }
    given.or_set_text(SCOPE, &format!("https://{host}/.default"));
    Ok(())
}

fn from_url(given: &mut Given) -> Result<Option<TokenSource>, String> {
    let Some(text) = given.text(TOKEN_URL) else { return Ok(None) };
    if let Some(path) = text.parse::<reqwest::Url>().ok().filter(|url| url.scheme() == "file") {
        let path = path.to_file_path().map_err(|()| format!("{TOKEN_URL}: give a file as file:///PATH"))?;
        return Ok(Some(TokenSource::File(Secret::File(path))));
    }
    let needed = |key: &str| given.get(key).ok_or_else(|| format!("{TOKEN_URL} needs {key}"));
    let assertion = given.text(ASSERTION_FILE).map(|path| Secret::File(path.into()));
    assertion
        .iter()
        .try_for_each(|file| file.read().map(drop))
        .map_err(|cause| format!("{ASSERTION_FILE}: {cause}"))?;
    let proof = match (given.text("sasl.oauthbearer.grant.type").as_deref(), assertion) {
        (Some(JWT_GRANT), assertion) => {
            Proof::Grant { assertion: assertion.ok_or(format!("that grant needs {ASSERTION_FILE}"))? }
        }
        (None | Some("client_credentials"), Some(assertion)) => {
            Proof::ClientAssertion { id: given.get(CLIENT_ID), assertion }
        }
        (None | Some("client_credentials"), None) => Proof::Secret {
            id: needed(CLIENT_ID)?,
            secret: needed("sasl.oauthbearer.client.secret")?,
            is_form_encoded: given.text("sasl.oauthbearer.header.urlencode").is_some_and(|value| is_true(&value)),
        },
        _ => return Err(format!("sasl.oauthbearer.grant.type: give client_credentials or {JWT_GRANT}")),
    };
    let ca = given.text("https.ca.location").map(|path| Secret::File(path.into())).or(java::trusted(given, "https."));
    let parameters = parameters(given, &[("scope", SCOPE), ("audience", "sasl.oauthbearer.audience")]);
    client(TOKEN_URL, &text, proof, parameters, ca).map(Some)
}

/// Takes pairs of a form's field and the key that fills it.
pub fn parameters(given: &Given, keys: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
    keys.iter().filter_map(|&(field, key)| Some((field, given.text(key)?))).collect()
}

/// `key` is the one that gave the URL.
pub fn client(
    key: &str,
    text: &str,
    proof: Proof,
    parameters: Vec<(&'static str, String)>,
    ca: Option<Secret>,
) -> Result<TokenSource, String> {
    let (url, tls) = (url(text).map_err(|fix| format!("{key}: {fix}"))?, TlsFiles { ca, identity: None });
    tls.check().map_err(|problem| format!("https.ca.location: {problem}"))?;
    // A redirect would carry an assertion to wherever it leads.
    let web = Web::new(std::slice::from_ref(&url), tls, TOKEN_TIMEOUT).without_redirects();
    Ok(TokenSource::Url(Box::new(OAuthClient { url, web, proof, parameters })))
}

/// Keys and values in turn, by the rules of a broker's `OAuthBearerClientInitialResponse`.
pub fn extensions(given: &Given, source: Option<&TokenSource>) -> Result<Vec<String>, String> {
    const KEY: &str = "sasl.oauthbearer.extensions";
    let mut all = match source {
        Some(TokenSource::Unsecured(unsecured)) => unsecured.extensions.clone(),
        _ => Vec::new(),
    };
    for pair in given.text(KEY).unwrap_or_default().split(',').filter(|text| !text.trim().is_empty()) {
        let (key, value) = pair.split_once('=').ok_or(format!("{KEY}: give key=value, with commas between"))?;
        all.extend([key.trim().into(), value.trim().into()]);
    }
    for (key, name) in given.keys().filter_map(|key| Some((key, key.strip_prefix("extension_")?))) {
        all.extend([name.into(), given.text(key).unwrap_or_default()]);
    }
    for pair in all.chunks(2) {
        let (key, value) = (&pair[0], &pair[1]);
        if key.is_empty() || key == "auth" || !key.chars().all(|c| c.is_ascii_alphabetic()) {
            return Err(format!("{KEY}: a broker refuses the key {key:?}; give letters alone, and not `auth`"));
        }
        if value.is_empty() || !value.chars().all(|c| c.is_ascii_graphic() || " \t\r\n".contains(c)) {
            return Err(format!("{KEY}: a broker refuses the value of {key}; give printable ASCII, and not nothing"));
        }
    }
    Ok(all)
}
