//! Google's application default credentials, and the token that its managed Kafka makes of them.

use std::time::SystemTime;

use axum::http::Request;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use reqsign_core::{Error, ProvideCredential};
use reqsign_google::{
    Credential, EnvCredentialProvider, ServiceAccountTokenCredentialProvider, VmMetadataCredentialProvider,
    WellKnownCredentialProvider,
};
use serde_json::json;

use super::{
    Token,
    context::{CONTEXT, explain},
    left_until,
};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

pub struct Google {
    /// The account's address, for credentials that do not tell it.
    pub principal: Option<String>,
}

/// The credentials in a file, if there is one. Its failure must not lead to the node's identity instead.
async fn from_file() -> Result<Option<Credential>, Error> {
    let found = match EnvCredentialProvider::new().with_scope(SCOPE).provide_credential(&CONTEXT).await? {
        None => WellKnownCredentialProvider::new().with_scope(SCOPE).provide_credential(&CONTEXT).await?,
        found => found,
    };
    let Some(account) = found.as_ref().and_then(Credential::service_account) else { return Ok(found) };
    let mut exchange = ServiceAccountTokenCredentialProvider::new(account.clone()).with_scope(SCOPE);
    if let Some(url) = account.token_uri() {
        exchange = exchange.with_token_uri(url)?;
    }
    exchange.provide_credential(&CONTEXT).await
}

async fn from_metadata_server() -> Result<Option<Credential>, Error> {
    let host = CONTEXT.env_var("GCE_METADATA_HOST").unwrap_or("metadata.google.internal".into());
    let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/email");
    let answer =
        CONTEXT.http_send_as_string(Request::get(url).header("Metadata-Flavor", "Google").body(Bytes::new())?).await;
    let answer = answer.map_err(|error| Error::unexpected("the metadata server does not answer").with_source(error))?;
    if !answer.status().is_success() {
        return Err(Error::unexpected(format!("the metadata server answered {}", answer.status())));
    }
    let found = VmMetadataCredentialProvider::new().with_scope(SCOPE).provide_credential(&CONTEXT).await?;
    Ok(found.map(|credential| credential.with_signer_email(answer.body().trim())))
}

/// With the account's address, if that is known.
async fn access_token() -> Result<(Token, Option<String>), String> {
    let found = match from_file().await {
        Ok(None) => from_metadata_server().await,
        found => found,
    };
    let fix = "give the pod a workload identity, or set GOOGLE_APPLICATION_CREDENTIALS";
    let found = found.map_err(|error| format!("no Google credentials were found ({}); {fix}", explain(error)))?;
    let token = found.as_ref().and_then(Credential::token).ok_or(format!("Google gave no access token; {fix}"))?;
    let lifetime = token.expires_at().map(|time| left_until(time.as_system_time()));
    Ok((Token::new(token.access_token(), lifetime)?, found.as_ref().and_then(Credential::signer_email).map(Into::into)))
}

impl Google {
    pub(super) async fn access_token(&self) -> Result<Token, String> {
        access_token().await.map(|(token, _)| token)
    }

    /// It has the shape of a JWT, with the access token where the signature would be.
    pub(super) async fn kafka_token(&self) -> Result<Token, String> {
        let (Token { value, expires }, account) = access_token().await?;
        let subject = self.principal.clone().or(account);
        let subject = subject.ok_or("these Google credentials do not name their account; set -X google.principal")?;
        let [exp, iat] = [expires, SystemTime::now()]
            .map(|time| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs());
        let header = json!({"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"});
        let claims = json!({"exp": exp, "iat": iat, "scope": "kafka", "sub": subject});
        Token::new(
            &[header.to_string(), claims.to_string(), value].map(|it| URL_SAFE_NO_PAD.encode(it)).join("."),
            None,
        )
    }
}
