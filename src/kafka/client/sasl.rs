//! The SASL exchanges: PLAIN (RFC 4616), SCRAM (RFC 5802) and OAUTHBEARER (RFC 7628).
//!
//! SCRAM is written out here because the crates for it normalise a password, as the RFC asks. Kafka's brokers, its Java
//! client and librdkafka all take a password's bytes as they are.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use openssl::{
    error::ErrorStack,
    hash::{MessageDigest, hash},
    pkcs5::pbkdf2_hmac,
    pkey::PKey,
    sign::Signer,
};
use subtle::ConstantTimeEq;

use super::{connection::Connection, text};
use crate::{
    jobs::blocking,
    kafka::{Cluster, Error, ErrorCode},
    model::printable,
};

/// librdkafka's limit. A broker allows 16,384.
const MAX_SCRAM_ITERATIONS: usize = 1_000_000;

fn refused(cause: impl std::fmt::Display) -> Error {
    Error { code: ErrorCode::Authentication, text: format!("SASL authentication error: {cause}") }
}

/// Returns how long the login lasts, if the broker limits that (KIP-368).
pub async fn log_in(
    connection: &mut Connection,
    cluster: &Cluster,
    mechanism: &str,
) -> Result<Option<Duration>, Error> {
    let request = SaslHandshakeRequest::default().with_mechanism(text(mechanism));
    let offer = connection.call(1..=1, |_| request).await?;
    if offer.error_code != 0 {
        let offered: Vec<_> = offer.mechanisms.iter().map(|name| printable(name)).collect();
        if offered.is_empty() {
            return Err(refused("this port takes no SASL; check the port and security.protocol"));
        }
        return Err(refused(format!("the broker does not take {mechanism}; it takes {}", offered.join(", "))));
    }
    let mut exchange = Exchange { connection, lifetime_ms: 0 };
    let config = cluster.connection_config();
    let [user, password] = ["sasl.username", "sasl.password"].map(|key| config.get(key).unwrap_or_default());
    match mechanism {
        "SCRAM-SHA-256" => exchange.scram(MessageDigest::sha256(), user, password).await?,
        "SCRAM-SHA-512" => exchange.scram(MessageDigest::sha512(), user, password).await?,
        "OAUTHBEARER" => {
            exchange.bearer(&cluster.login.token().await.map_err(refused)?.value, cluster.login.extensions()).await?;
        }
        "PLAIN" => drop(exchange.send(format!("\0{user}\0{password}")).await?),
        _ => return Err(refused(format!("{mechanism} is not supported"))),
    }
    Ok(u64::try_from(exchange.lifetime_ms).ok().filter(|&millis| millis > 0).map(Duration::from_millis))
}

struct Exchange<'a> {
    connection: &'a mut Connection,
    lifetime_ms: i64,
}

impl Exchange<'_> {
    async fn send(&mut self, message: String) -> Result<String, Error> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let answer = self.connection.call(0..=2, |_| request).await?;
        if answer.error_code != 0 {
            let cause = answer.error_message.filter(|message| !message.is_empty());
            return Err(refused(cause.map_or_else(|| Error::numbered(answer.error_code).text, |it| printable(&it))));
        }
        self.lifetime_ms = answer.session_lifetime_ms;
        Ok(String::from_utf8_lossy(&answer.auth_bytes).into_owned())
    }

    /// `extensions` are keys and values in turn.
    async fn bearer(&mut self, token: &str, extensions: &[String]) -> Result<(), Error> {
        let extensions: String = extensions.chunks(2).map(|pair| pair.join("=") + "\x01").collect();
        // A broker answers a good token with nothing, and any other with its reason.
        match self.send(format!("n,,\x01auth=Bearer {token}\x01{extensions}\x01")).await? {
            reason if reason.is_empty() => Ok(()),
            reason => Err(refused(printable(&reason))),
        }
    }

    async fn scram(&mut self, digest: MessageDigest, user: &str, password: &str) -> Result<(), Error> {
        let nonce = uuid::Uuid::new_v4().simple().to_string();
        let ours = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        let theirs = self.send(format!("n,,{ours}")).await?;
        let challenge = || {
            let joint_nonce = attribute(&theirs, "r=").filter(|joint| joint.starts_with(&nonce))?;
            let iterations =
                attribute(&theirs, "i=")?.parse().ok().filter(|it| (1..=MAX_SCRAM_ITERATIONS).contains(it))?;
            Some((joint_nonce, STANDARD.decode(attribute(&theirs, "s=")?).ok()?, iterations))
        };
        let (joint_nonce, salt, iterations) =
            challenge().ok_or_else(|| refused("the broker's challenge is malformed"))?;
        let reply = format!("c=biws,r={joint_nonce}");
        let (password, transcript) = (password.to_owned(), format!("{ours},{theirs},{reply}"));
        let signing = blocking(move || scram_signatures(digest, &password, &salt, iterations, &transcript));
        let (proof, expected) = signing.await.map_err(refused)?;
        let last = self.send(format!("{reply},p={}", STANDARD.encode(proof))).await?;
        let signature = attribute(&last, "v=").and_then(|signature| STANDARD.decode(signature).ok());
        if !signature.is_some_and(|signature| signature.ct_eq(&expected).into()) {
            return Err(refused("the broker did not prove that it knows the password"));
        }
        Ok(())
    }
}

fn attribute<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    message.split(',').find_map(|attribute| attribute.strip_prefix(name))
}

/// Our proof, and the signature that the broker must answer with.
fn scram_signatures(
    digest: MessageDigest,
    password: &str,
    salt: &[u8],
    iterations: usize,
    transcript: &str,
) -> Result<(Vec<u8>, Vec<u8>), ErrorStack> {
    let hmac = |key: &[u8], data: &str| Signer::new(digest, &*PKey::hmac(key)?)?.sign_oneshot_to_vec(data.as_bytes());
    let mut salted = vec![0; digest.size()];
    pbkdf2_hmac(password.as_bytes(), salt, iterations, digest, &mut salted)?;
    let client_key = hmac(&salted, "Client Key")?;
    let signature = hmac(&hash(digest, &client_key)?, transcript)?;
    let proof = client_key.iter().zip(signature).map(|(key, signature)| key ^ signature).collect();
    Ok((proof, hmac(&hmac(&salted, "Server Key")?, transcript)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The exchange is that of RFC 7677, section 3.
    #[test]
    fn scram_signs_as_its_rfc_does() {
        let nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let salt = "W22ZaJ0SNY7soEsUEjb6gQ==";
        let transcript = format!("n=user,r=rOprNGfwEbeRWgbNEkqO,r={nonce},s={salt},i=4096,c=biws,r={nonce}");

        let signed =
            scram_signatures(MessageDigest::sha256(), "pencil", &STANDARD.decode(salt).unwrap(), 4096, &transcript);

        let (proof, signature) = signed.unwrap();
        assert_eq!(STANDARD.encode(proof), "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        assert_eq!(STANDARD.encode(signature), "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    }
}
