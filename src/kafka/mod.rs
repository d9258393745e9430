//! Reaches Kafka. librdkafka is the group's member, the producer and the demo's broker. `client` has our own connections,
//! for fetching and for all questions. Both take the same properties and the same login.

mod client;
mod cluster;
mod dead_letters;
pub mod embedded;
mod handle;
pub mod login;
#[allow(unsafe_code)]
mod native;
mod notices;
mod outputs;
mod producer;
pub mod properties;
mod transactions;

pub use client::{
    Client, Connection, Edge, Layout, Right, Server, Settings, Step, Topic, Topics, is_true, text, topic_name,
};
pub use cluster::{Cluster, GroupProtocol};
pub use dead_letters::{Letter, Returned};
pub use handle::{Event, Handle, JoinStep};
pub use native::exit_now;
pub use notices::{cannot_read, dead_letter_trouble, topic_trouble, unreachable};
pub use outputs::OutputWriter;
pub use producer::{Cause, Failure, Outgoing, Producer};
pub use rdkafka::types::RDKafkaErrorCode as ErrorCode;
use rdkafka::types::RDKafkaRespErr;
pub use transactions::{Membership, Setback, Transactions};

/// An error of a client or of a broker, with the most telling text that came with it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    pub code: ErrorCode,
    pub text: String,
}

impl Error {
    /// By its number in Kafka's protocol.
    pub fn numbered(code: i16) -> Self {
        match RDKafkaRespErr::try_from(i32::from(code)) {
            Ok(known) if code >= -1 => ErrorCode::from(known).into(),
            _ => Self { code: ErrorCode::Unknown, text: format!("the broker's error {code}") },
        }
    }

    /// Takes the error code of an answer, which is zero if all is well.
    pub fn check(code: i16) -> Result<(), Self> {
        if code == 0 { Ok(()) } else { Err(Self::numbered(code)) }
    }

    /// Names the broker that it came from.
    pub fn at(self, server: &Server) -> Self {
        Self { text: format!("{server}: {}", self.text), ..self }
    }

    /// A login or a certificate was refused.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code, ErrorCode::Authentication | ErrorCode::SSL)
    }

    /// librdkafka logs in again on the same connection, and a broker refuses that if the principal has changed, as it does
    /// when AWS names a new session. librdkafka then connects anew, and all is well.
    pub fn is_change_of_principal(&self) -> bool {
        self.code == ErrorCode::Authentication && self.text.contains("Cannot change principals")
    }

    /// Whether asking again may bring another answer, with nothing changed by a person.
    pub fn may_pass(&self) -> bool {
        use ErrorCode::*;
        let is_final = matches!(
            self.code,
            TopicAuthorizationFailed
                | GroupAuthorizationFailed
                | ClusterAuthorizationFailed
                | InvalidTopic
                | InvalidGroupId
                | UnsupportedFeature
                | UnsupportedVersion
                | UnsupportedCompressionType
                | UnknownMemberId
                | OffsetMetadataTooLarge
                | InvalidCommitOffsetSize
        );
        !is_final && !self.is_refusal()
    }

    /// Of a connection's errors, those of a login or a certificate tell most. Others follow from them.
    pub fn keep_if_telling(self, last: &mut Option<Self>) {
        let weight = |error: &Self| match error.code {
            ErrorCode::AllBrokersDown | ErrorCode::GroupAuthorizationFailed => 0,
            _ if error.is_refusal() => 2,
            _ => 1,
        };
        if weight(&self) >= last.as_ref().map_or(1, weight) {
            *last = Some(self);
        }
    }

    /// For an error of a connection.
    pub fn with_advice(&self) -> String {
        let says = |words: &[&str]| words.iter().any(|word| self.text.contains(word));
        let advice = match self.code {
            _ if says(&["certificate verify failed"]) => {
                "the broker's certificate is not of a root CA in ssl.ca.location or the trust store, or not for its name"
            }
            _ if says(&["certificate required", "bad certificate", "unknown ca", "certificate unknown"]) => {
                "the broker refused this client's certificate; check ssl.certificate.location and ssl.key.location, or the key store"
            }
            _ if says(&["the token URL on", "no AWS credentials", "no Google credentials", "cannot be assumed"]) => {
                "the login failed, since no token could be had"
            }
            ErrorCode::Authentication => {
                "the login failed; check the user name and password or the token, and sasl.mechanism"
            }
            _ => return self.text.clone(),
        };
        format!("{advice} ({})", self.text)
    }
}

impl From<ErrorCode> for Error {
    fn from(code: ErrorCode) -> Self {
        Self { code, text: code.to_string() }
    }
}

impl From<rdkafka::error::KafkaError> for Error {
    fn from(error: rdkafka::error::KafkaError) -> Self {
        match (error.rdkafka_error_code(), error) {
            (_, rdkafka::error::KafkaError::Transaction(error)) => Self { code: error.code(), text: error.string() },
            (Some(code), _) => code.into(),
            // Its own text would show the property's value, which may be a secret.
            (None, rdkafka::error::KafkaError::ClientConfig(_, text, ..)) => {
                Self { code: ErrorCode::InvalidArgument, text }
            }
            (None, error) => Self { code: ErrorCode::Fail, text: error.to_string() },
        }
    }
}
