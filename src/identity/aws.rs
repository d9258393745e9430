//! AWS credentials, and what is signed with them: Amazon MSK's token, and requests to the Glue registry.

use std::time::{Duration, SystemTime};

use axum::http::{Request, request::Parts};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, EnvCredentialProvider, IMDSv2CredentialProvider, PayloadChecksumMode, PayloadHash,
    ProcessCredentialProvider, RequestSigner, SharedConfig, StaticCredentialProvider,
};
use reqsign_core::{Error, ProvideCredential, SignRequest, Signer};

use super::{
    ASSUMED_LIFETIME, Kept, Token,
    context::{CONTEXT, explain},
    left_until,
};

/// What AWS's own signers ask for.
const TOKEN_LIFETIME: Duration = Duration::from_secs(900);
/// A session's name is part of the principal, and a broker lets no connection change that. So it is always the same.
const SESSION_NAME: &str = "outrigger";

pub struct Role {
    pub arn: String,
    pub session_name: Option<String>,
    pub external_id: Option<String>,
}

pub struct Aws {
    region: String,
    sts_region: String,
    profile: Option<String>,
    role: Option<Role>,
    kept: Kept<Credential>,
}

/// Of a host such as `b-1.name.c2.kafka.eu-west-1.amazonaws.com` or `glue.eu-west-1.amazonaws.com`.
pub fn region_in(host: &str) -> Option<&str> {
    let (before, _) = host.split_once(".amazonaws.com")?;
    before.rsplit('.').find(|label| label.contains('-') && label.ends_with(|c: char| c.is_ascii_digit()))
}

fn variable(name: &str) -> Option<String> {
    CONTEXT.env_var(name).filter(|value| !value.is_empty())
}

/// None if there is no such profile, or it names no source of credentials.
async fn from_profile(name: &str) -> Result<Option<Credential>, Error> {
    let profile = SharedConfig::new().with_profile(name).load(&CONTEXT).await?;
    let has = |keys: &[&str]| keys.iter().any(|key| profile.get(key).is_some());
    let chain = DefaultCredentialProvider::builder().with_profile(name);
    let found = if has(&["source_profile", "credential_source"]) {
        let chain = if profile.get("credential_source") == Some("Environment") { chain } else { chain.no_env() };
        chain.build().provide_credential(&CONTEXT).await?
    } else if has(&["web_identity_token_file"]) {
        chain.no_env().no_process().no_ecs().no_imds().build().provide_credential(&CONTEXT).await?
    } else if has(&["aws_access_key_id", "sso_account_id"]) {
        chain.no_env().no_web_identity().no_process().no_ecs().no_imds().build().provide_credential(&CONTEXT).await?
    } else if has(&["credential_process"]) {
        ProcessCredentialProvider::new().with_profile(name).provide_credential(&CONTEXT).await?
    } else {
        return Ok(None);
    };
    found.map(Some).ok_or_else(|| Error::config_invalid("its source gave none"))
}

impl Aws {
    pub fn new(region: String, sts_region: Option<String>, profile: Option<String>, role: Option<Role>) -> Self {
        Self { sts_region: sts_region.unwrap_or(region.clone()), region, profile, role, kept: Kept::default() }
    }

    /// Only one source is tried. In a chain, its failure would be passed over, and the sidecar would go on with another
    /// identity, such as the node's.
    async fn own_credential(&self) -> Result<Credential, String> {
        let is_set = |names: &[&str]| names.iter().any(|name| variable(name).is_some());
        let (source, found) = if self.profile.is_none() && is_set(&["AWS_ACCESS_KEY_ID"]) {
            ("the environment".into(), EnvCredentialProvider::new().provide_credential(&CONTEXT).await)
        } else if let Some(name) = self.profile.clone().or(variable("AWS_PROFILE")) {
            (format!("the profile {name:?}"), from_profile(&name).await)
        } else if is_set(&["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"]) {
            let provider = AssumeRoleWithWebIdentityCredentialProvider::new()
                .with_role_session_name(variable("AWS_ROLE_SESSION_NAME").unwrap_or(SESSION_NAME.into()))
                .with_region(self.sts_region.clone())
                .with_regional_sts_endpoint();
            ("AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN".into(), provider.provide_credential(&CONTEXT).await)
        } else if is_set(&["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"]) {
            ("the container's endpoint".into(), ECSCredentialProvider::new().provide_credential(&CONTEXT).await)
        } else if let Some(found) = from_profile("default").await.transpose() {
            ("the default profile".into(), found.map(Some))
        } else {
            ("the instance".into(), IMDSv2CredentialProvider::new().provide_credential(&CONTEXT).await)
        };
        let failed = |cause: &str| format!("no AWS credentials came from {source}: {cause}");
        found.map_err(|error| failed(&explain(error)))?.ok_or_else(|| failed("it has none; give the pod a role"))
    }

    /// With the time at which it expires.
    async fn credential(&self) -> Result<(Credential, SystemTime), String> {
        let mut credential = self.own_credential().await?;
        if let Some(Role { arn, session_name, external_id }) = &self.role {
            let mut own = StaticCredentialProvider::new(&credential.access_key_id, &credential.secret_access_key);
            if let Some(token) = &credential.session_token {
                own = own.with_session_token(token);
            }
            let signer = Signer::new(CONTEXT.clone(), own, RequestSigner::new("sts", &self.sts_region));
            let mut provider = AssumeRoleCredentialProvider::new(arn.clone(), signer)
                .with_role_session_name(session_name.clone().unwrap_or(SESSION_NAME.into()))
                .with_region(self.sts_region.clone())
                .with_regional_sts_endpoint();
            if let Some(id) = external_id {
                provider = provider.with_external_id(id.clone());
            }
            let assumed = provider.provide_credential(&CONTEXT).await.map_err(explain);
            let assumed = assumed.and_then(|found| found.ok_or("STS gave no credentials".into()));
            credential = assumed.map_err(|cause| format!("the role {arn} cannot be assumed: {cause}"))?;
        }
        credential.session_token.take_if(|token| token.is_empty());
        // The signer would refuse one that expires before the signature does, as an instance's often will.
        let expires =
            credential.expires_in.take().map_or(SystemTime::now() + ASSUMED_LIFETIME, |time| time.as_system_time());
        Ok((credential, expires))
    }

    async fn sign_as(
        &self,
        credential: &Credential,
        service: &str,
        (request, body): (&mut Parts, &[u8]),
        in_query_for: Option<Duration>,
    ) -> Result<(), String> {
        let hash: String = openssl::sha::sha256(body).iter().map(|byte| format!("{byte:02x}")).collect();
        request.extensions.insert(PayloadHash::new(hash).expect("it is hexadecimal"));
        let signer =
            RequestSigner::new(service, &self.region).with_payload_checksum_mode(PayloadChecksumMode::NoHeader);
        signer.sign_request(&CONTEXT, request, Some(credential), in_query_for).await.map_err(explain)
    }

    /// Adds the signature to the request's headers.
    pub async fn sign(&self, service: &str, request: &mut Parts, body: &[u8]) -> Result<(), String> {
        self.sign_as(&self.kept.get(self.credential()).await?, service, (request, body), None).await
    }

    /// A service has refused what `sign` signed.
    pub async fn forget(&self) {
        self.kept.forget().await;
    }

    /// A signed URL that nobody calls. The broker checks the signature.
    pub(super) async fn kafka_token(&self) -> Result<Token, String> {
        let (credential, expires) = self.credential().await?;
        let url = format!("https://kafka.{}.amazonaws.com/?Action=kafka-cluster%3AConnect", self.region);
        let (mut request, ()) = Request::get(url).body(()).map_err(|error| error.to_string())?.into_parts();
        self.sign_as(&credential, "kafka-cluster", (&mut request, b""), Some(TOKEN_LIFETIME)).await?;
        let signed = format!("{}&User-Agent=outrigger%2F{}", request.uri, env!("CARGO_PKG_VERSION"));
        // The signature is void once the credential is.
        Token::new(&URL_SAFE_NO_PAD.encode(signed), Some(TOKEN_LIFETIME.min(left_until(expires))))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_region_is_found_in_every_kind_of_host() {
        for (host, region) in [
            ("b-1.shop-2.a1b2c3.c2.kafka.eu-west-1.amazonaws.com:9098", Some("eu-west-1")),
            ("boot-abc.c1.kafka-serverless.us-gov-west-1.amazonaws.com", Some("us-gov-west-1")),
            ("b-1.x.c2.kafka.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("vpce-1.glue.us-east-2.vpce.amazonaws.com", Some("us-east-2")),
            ("kafka-1.example.com", None),
        ] {
            assert_eq!(super::region_in(host), region);
        }
    }
}
