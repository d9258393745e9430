//! Where tokens come from, for the brokers and the schema registry alike.

mod aws;
mod context;
mod google;
mod oauth;
mod unsecured;

use std::time::{Duration, Instant, SystemTime};

pub use aws::{Aws, Role, region_in};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
pub use google::Google;
pub use oauth::{OAuthClient, Proof};
use serde_json::Value;
use tokio::sync::Mutex;
pub use unsecured::Unsecured;

use crate::secret::Secret;

/// For a token that does not say. A file is read again far sooner.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);
/// The share of its life after which a token is renewed. librdkafka logs in again when a session is nine tenths over.
pub const RENEWED_AT: f64 = 0.7;

#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    pub value: String,
    pub expires: SystemTime,
}

impl Token {
    /// Any JWT in it is not verified: that is for the server.
    fn new(value: &str, lifetime: Option<Duration>) -> Result<Self, String> {
        let (value, now) = (value.trim(), SystemTime::now());
        let claims = value.split('.').nth(1).and_then(|part| URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).ok());
        let claimed = claims.and_then(|claims| serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64());
        let claimed =
            claimed.and_then(|exp| SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(exp).ok()?));
        let given = lifetime.map(|lifetime| now + lifetime.min(MAX_LIFETIME));
        let expires = claimed.into_iter().chain(given).min().unwrap_or(now + ASSUMED_LIFETIME).min(now + MAX_LIFETIME);
        if expires <= now {
            return Err(format!("the token expired at {}", humantime::format_rfc3339_seconds(expires)));
        }
        // RFC 6750's form. A broker holds a token to it, and does not say so when it refuses one.
        let body = value.trim_end_matches('=');
        if body.is_empty() || !body.chars().all(|c| c.is_ascii_alphanumeric() || "-._~+/".contains(c)) {
            return Err(
                "a broker would refuse the token: it must be one word of letters, digits and -._~+/, with = only at \
                 its end and no `Bearer` before it"
                    .into(),
            );
        }
        Ok(Self { value: value.into(), expires })
    }
}

pub fn left_until(expiry: SystemTime) -> Duration {
    expiry.duration_since(SystemTime::now()).unwrap_or_default()
}

pub enum TokenSource {
    File(Secret),
    Url(Box<OAuthClient>),
    Unsecured(Unsecured),
    /// Amazon MSK's.
    Aws(Box<Aws>),
    Google(Google),
}

impl TokenSource {
    /// A new one, as a broker takes it. No error holds a secret.
    pub async fn for_kafka(&self) -> Result<Token, String> {
        match self {
            Self::File(file) => {
                let token = file.load().await.and_then(|text| Token::new(&text, None));
                token.map_err(|cause| format!("the token's file: {cause}"))
            }
            Self::Url(client) => client.fetch().await,
            Self::Unsecured(unsecured) => unsecured.make(),
            Self::Aws(aws) => aws.kafka_token().await,
            Self::Google(google) => google.kafka_token().await,
        }
    }

    /// A new one, as a registry takes it.
    pub async fn for_http(&self) -> Result<Token, String> {
        match self {
            Self::Google(google) => google.access_token().await,
            other => other.for_kafka().await,
        }
    }
}

/// Keeps a token or a credential until it is time to renew it, for a user who needs one only now and then.
pub struct Kept<T>(Mutex<Option<(T, Instant, SystemTime)>>);

impl<T> Default for Kept<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Kept<T> {
    /// `fetch` also gives the time at which the value expires. Callers that come together share one fetch. While that
    /// fails, the old value serves until it expires.
    pub async fn get(&self, fetch: impl Future<Output = Result<(T, SystemTime), String>>) -> Result<T, String> {
        let mut kept = self.0.lock().await;
        if kept.as_ref().is_none_or(|(_, renew_at, _)| Instant::now() >= *renew_at) {
            match fetch.await {
                Ok((value, expires)) => {
                    *kept = Some((value, Instant::now() + left_until(expires).mul_f64(RENEWED_AT), expires));
                }
                Err(_) if kept.as_ref().is_some_and(|(.., expires)| SystemTime::now() < *expires) => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(kept.as_ref().expect("it was there, or has just come").0.clone())
    }

    /// The server has refused it.
    pub async fn forget(&self) {
        *self.0.lock().await = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_lasts_until_the_earlier_of_what_it_and_its_issuer_say() {
        let jwt = |exp: &str| format!("e30.{}.", URL_SAFE_NO_PAD.encode(format!(r#"{{"exp":{exp}}}"#)));
        let minutes = |text: &str, lifetime| {
            Token::new(text, lifetime).map(|token| (left_until(token.expires).as_secs() + 30) / 60)
        };
        assert_eq!(minutes("opaque\n", None), Ok(60));
        assert_eq!(minutes(&jwt("1e18"), Some(Duration::from_secs(120))), Ok(2));
        assert_eq!(minutes(&jwt("60.5"), None), Err("the token expired at 1970-01-01T00:01:00Z".into()));
    }

    #[tokio::test]
    async fn a_value_that_cannot_be_renewed_serves_until_it_expires() {
        let hour = Duration::from_secs(3600);
        for (expires, expected) in [(SystemTime::now() + hour, Ok(1)), (SystemTime::now() - hour, Err("down".into()))] {
            let kept = Kept(Mutex::new(Some((1, Instant::now(), expires))));
            assert_eq!(kept.get(async { Err("down".into()) }).await, expected);
        }
    }

    #[test]
    fn a_token_that_a_broker_would_refuse_is_refused_here() {
        assert!(Token::new("aZ9-._~+/==", None).is_ok());
        for wrong in ["", "=", "a=b", "Bearer a", "a:b", "\"a\"", "é", "a\u{1}b"] {
            assert!(Token::new(wrong, None).is_err(), "{wrong}");
        }
    }
}
