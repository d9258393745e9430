//! The unsigned tokens of `enable.sasl.oauthbearer.unsecure.jwt`, which development brokers take.

use std::time::{Duration, SystemTime};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::Token;

pub struct Unsecured {
    claims: Value,
    lifetime: Duration,
    /// Keys and values in turn.
    pub extensions: Vec<String>,
}

impl Unsecured {
    /// `config` is the value of `sasl.oauthbearer.config`.
    pub fn parse(config: &str) -> Result<Self, String> {
        let entries = || config.split_whitespace().filter_map(|entry| entry.split_once('='));
        let get = |key| entries().find(|entry| entry.0 == key).map(|entry| entry.1);
        let principal = get("principal").ok_or("sasl.oauthbearer.config: give principal=NAME")?;
        let mut claims = json!({get("principalClaimName").unwrap_or("sub"): principal});
        if let Some(scope) = get("scope") {
            claims[get("scopeClaimName").unwrap_or("scope")] = scope.split(',').collect();
        }
        let seconds = get("lifeSeconds").map_or(Some(3600), |text| text.parse::<u32>().ok().filter(|&it| it > 0));
        let seconds = seconds.ok_or("sasl.oauthbearer.config: give lifeSeconds as a number above zero")?;
        let extensions =
            entries().filter_map(|(key, value)| Some([key.strip_prefix("extension_")?.into(), value.into()]));
        Ok(Self { claims, lifetime: Duration::from_secs(seconds.into()), extensions: extensions.flatten().collect() })
    }

    pub(super) fn make(&self) -> Result<Token, String> {
        let (mut claims, now) = (self.claims.clone(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        (claims["iat"], claims["exp"]) = (now.as_secs_f64().into(), (now + self.lifetime).as_secs_f64().into());
        let [header, claims] = [json!({"alg": "none"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
        Token::new(&format!("{header}.{claims}."), None)
    }
}
