//! Tokens from an OAuth issuer's token URL. Our librdkafka has no HTTP of its own.

use std::time::Duration;

use reqwest::{Url, header::ACCEPT};
use serde_json::Value;

use super::Token;
use crate::{
    http_client::{self, Web},
    model::printable,
    secret::Secret,
};

const MAX_ANSWER_BYTES: usize = 1 << 20;

/// How the client shows who it is. An assertion is read anew for each request, since the platform replaces its file.
pub enum Proof {
    /// RFC 6749 asks that the id and the secret be form-encoded. Kafka's clients do that only when they are told to.
    Secret { id: Secret, secret: Secret, is_form_encoded: bool },
    /// RFC 7523, section 2.2.
    ClientAssertion { id: Option<Secret>, assertion: Secret },
    /// RFC 7523, section 2.1.
    Grant { assertion: Secret },
}

pub struct OAuthClient {
    pub url: Url,
    pub web: Web,
    pub proof: Proof,
    /// The scope, and whatever else the request's form has.
    pub parameters: Vec<(&'static str, String)>,
}

impl OAuthClient {
    pub(super) async fn fetch(&self) -> Result<Token, String> {
        let mut request = self.web.client().await?.post(self.url.clone()).header(ACCEPT, "application/json");
        let mut form = vec![("grant_type", "client_credentials".to_owned())];
        let fix = match &self.proof {
            Proof::Secret { id, secret, is_form_encoded } => {
                let encode = |text: String| {
                    if *is_form_encoded { form_urlencoded::byte_serialize(text.as_bytes()).collect() } else { text }
                };
                request = request.basic_auth(encode(id.load().await?), Some(encode(secret.load().await?)));
                "check the client's id, secret and scope"
            }
            Proof::ClientAssertion { id, assertion } => {
                form.push(("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer".into()));
                form.push(("client_assertion", assertion.load().await?.trim().into()));
                if let Some(id) = id {
                    form.push(("client_id", id.load().await?));
                }
                "check the client's id and scope, and that the issuer trusts the assertion's issuer, subject and audience"
            }
            Proof::Grant { assertion } => {
                form[0].1 = "urn:ietf:params:oauth:grant-type:jwt-bearer".into();
                form.push(("assertion", assertion.load().await?.trim().into()));
                "check the scope, and that the issuer trusts the assertion"
            }
        };
        form.extend(self.parameters.clone());

        let failed = |cause| format!("the token URL on {} {cause}", self.url.host_str().unwrap_or_default());
        let response = request.form(&form).send().await;
        let response = response.map_err(|error| failed(format!("did not answer: {}", http_client::explain(error))))?;
        let status = response.status();
        let answer: Value =
            serde_json::from_slice(&http_client::body(response, MAX_ANSWER_BYTES).await?).unwrap_or_default();
        let Some(token) = answer["access_token"].as_str().filter(|_| status.is_success()) else {
            // Only the codes: a description may repeat what was sent. Microsoft's number says far more than the word.
            let word = answer["error"].as_str().filter(|code| code.len() <= 32).map(printable);
            let number = answer["error_codes"][0].as_u64().map(|number| format!("AADSTS{number}"));
            let codes: String = word.into_iter().chain(number).map(|code| format!(" ({code})")).collect();
            let fix = if status.is_server_error() { "it seems to be down" } else { fix };
            return Err(failed(format!("answered {status}{codes} and gave no token; {fix}")));
        };
        let seconds = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        Token::new(token, seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
    }
}
