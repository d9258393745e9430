//! Keeps the token for OAUTHBEARER fresh, for every handle and connection.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant, SystemTime},
};

use tokio::time::sleep;
use tracing::{info, warn};

use super::{INTERVAL, Login};
use crate::identity::{RENEWED_AT, Token, TokenSource, left_until};

/// Between requests for a token, after a failure or a broker's refusal.
const RETRY: Duration = Duration::from_secs(3);

pub async fn keep_fresh(login: Arc<Login>, source: Arc<TokenSource>) {
    let (mut current, mut complaint) = (None::<Token>, None);
    // When to ask at the latest, and when at the earliest.
    let (mut due, mut allowed) = (Instant::now(), Instant::now());
    loop {
        let now = Instant::now();
        let fresh = if let TokenSource::File(_) = &*source {
            let token = source.for_kafka().await;
            let is_same = token.as_ref().is_ok_and(|new| current.as_ref().is_some_and(|old| old.value == new.value));
            (now >= due || !is_same).then_some(token)
        } else if now >= allowed && (login.refused.swap(false, Relaxed) || now >= due) {
            // After a refusal too, since the issuer may have been mended, or may have changed its keys.
            allowed = now + RETRY;
            Some(source.for_kafka().await)
        } else {
            None
        };
        match fresh {
            Some(Ok(token)) => {
                let lifetime = left_until(token.expires);
                (due, allowed) = (now + lifetime.mul_f64(RENEWED_AT), allowed.min(now + lifetime / 2));
                if complaint.take().is_some() {
                    info!("there is a token for Kafka again");
                }
                login.set_token(Ok(current.insert(token).clone()));
            }
            Some(Err(cause)) => {
                if complaint.replace(cause.clone()).as_ref() != Some(&cause) {
                    warn!("no new token for Kafka: {cause}");
                }
                if current.as_ref().is_none_or(|token| token.expires <= SystemTime::now()) {
                    login.set_token(Err(cause));
                }
            }
            None => {}
        }
        // A token that lives for seconds must not be late by a whole interval.
        sleep(INTERVAL.min(due.max(allowed).saturating_duration_since(Instant::now())).max(INTERVAL / 4)).await;
    }
}
