//! What an answer means for a record. `docs/reference/push.md` has the same table for users.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use reqwest::{
    StatusCode,
    header::{HeaderMap, RETRY_AFTER},
};

use super::{endpoint::Answer, reply::Reply};

/// Of an error's body, this much becomes the reason.
pub const REASON_BYTES: usize = 512;
/// A wait of zero would be a busy loop, and a wrong date must not stop a subscription for years.
const MIN_WAIT: Duration = Duration::from_millis(100);
const MAX_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub enum Verdict {
    Done(Option<Box<Reply>>),
    Retry(Arc<str>),
    Reject(Arc<str>),
    /// A rejection by 400 or 415. Servers also answer so to a wrong scheme, host name or format, whatever the record.
    Refuse(Arc<str>),
    /// Dapr's: the record is rejected if there is a dead-letter topic, and else it is done.
    Drop(Arc<str>),
    NotNow(Duration, Arc<str>),
    Fault(Fault, Arc<str>),
}

/// What the endpoint said of the records of one request.
pub enum Said {
    All(Verdict),
    Each(Vec<Verdict>),
}

/// A failure that points at the endpoint. `blame` finds out when it is the record's own after all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A wrong path or secret, or an answer that makes no sense.
    Misnamed,
    /// Dapr's 404, which drops a record that is to blame.
    NotFound,
    /// What a restart looks like from outside.
    Down {
        is_overloaded: bool,
    },
    TimedOut,
    /// The endpoint asks for less work, perhaps for a given time. It never costs an attempt.
    Busy(Option<Duration>),
}

impl Fault {
    pub fn asks_for_less(self) -> bool {
        matches!(self, Self::Down { is_overloaded: true } | Self::TimedOut | Self::Busy(_))
    }
}

impl Verdict {
    /// Of an answer that is no success.
    pub fn of_failure(answer: &Answer) -> Self {
        Self::of_status(answer.status, retry_after(&answer.headers), &answer.body)
    }

    pub fn of_status(status: StatusCode, wait: Option<Duration>, said: &[u8]) -> Self {
        if status.is_success() {
            return Self::Done(None);
        }
        let (reason, wait) = (reason(status, said), wait.map(|wait| wait.clamp(MIN_WAIT, MAX_WAIT)));
        match (status.as_u16(), wait) {
            (100..400 | 401 | 403 | 404 | 405 | 407 | 410 | 421 | 501, _) => Self::Fault(Fault::Misnamed, reason),
            (429, _) | (502..=504, Some(_)) => Self::Fault(Fault::Busy(wait), reason),
            (502..=504, None) => Self::Fault(Fault::Down { is_overloaded: status != StatusCode::BAD_GATEWAY }, reason),
            (_, Some(wait)) => Self::NotNow(wait, reason),
            (400 | 415, None) => Self::Refuse(reason),
            (413 | 414 | 422 | 431, None) => Self::Reject(reason),
            (_, None) => Self::Retry(reason),
        }
    }

    /// Whether it is a failure that, said of a whole batch, may be meant for only one of its records.
    pub fn is_of_a_record(&self) -> bool {
        matches!(self, Self::Retry(_) | Self::Reject(_) | Self::Refuse(_) | Self::NotNow(..))
    }

    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done(_))
    }
}

/// The status, and the start of what the endpoint said, on one line.
pub fn reason(status: impl std::fmt::Display, said: &[u8]) -> Arc<str> {
    let said = String::from_utf8_lossy(&said[..said.len().min(REASON_BYTES)]);
    let words = said.split_whitespace().collect::<Vec<_>>().join(" ");
    if words.is_empty() { status.to_string().into() } else { format!("{status}: {words}").into() }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => wait_of(seconds),
        Err(_) => Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default()),
    }
}

pub fn wait_of(seconds: f64) -> Option<Duration> {
    (seconds >= 0.0).then(|| Duration::from_secs_f64(seconds.min(MAX_WAIT.as_secs_f64())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_capped() {
        let wait = |text: &str| retry_after(&HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]));
        assert_eq!(wait("2"), Some(Duration::from_secs(2)));
        assert_eq!(wait("99999999999999999999999"), Some(MAX_WAIT));
        assert_eq!(wait("Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
        let soon = wait(&httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(90))).unwrap();
        assert!((60..=90).contains(&soon.as_secs()));
        assert_eq!([wait("-1"), wait("NaN"), wait("soon")], [None; 3]);
    }
}
