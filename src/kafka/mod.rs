//! librdkafka: fetching, lookups, dead letters and the demo's embedded broker.

mod cluster;
mod dead_letters;
pub mod embedded;
mod fetcher;
mod handle;
mod lookup;
#[allow(unsafe_code)]
mod native;

pub use cluster::{Cluster, GroupProtocol};
pub use dead_letters::{DeadLetterProducer, Letter};
pub use fetcher::{Fetcher, Read, Trouble};
pub use handle::{Event, Handle};
pub use lookup::{Edge, Layout, Topic, Topics};
pub use native::exit_now;
pub use rdkafka::types::RDKafkaErrorCode as ErrorCode;

use crate::model::{Code, Notice, TopicPartition};

/// An error of librdkafka or of a broker, with the most telling text that came with it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    pub code: ErrorCode,
    pub text: String,
}

impl From<ErrorCode> for Error {
    fn from(code: ErrorCode) -> Self {
        Self { code, text: code.to_string() }
    }
}

impl From<rdkafka::error::KafkaError> for Error {
    fn from(error: rdkafka::error::KafkaError) -> Self {
        match (error.rdkafka_error_code(), error) {
            (Some(code), _) => code.into(),
            // Its own text would show the property's value, which may be a secret.
            (None, rdkafka::error::KafkaError::ClientConfig(_, text, ..)) => {
                Self { code: ErrorCode::InvalidArgument, text }
            }
            (None, error) => Self { code: ErrorCode::Fail, text: error.to_string() },
        }
    }
}

pub fn cannot_read(name: &TopicPartition, error: &Error) -> Notice {
    let notice = match error.code {
        ErrorCode::TopicAuthorizationFailed => Notice::new(
            Code::TopicForbidden,
            format!("{name} is forbidden; grant this sidecar's principal Read on the topic"),
        ),
        _ => Notice::new(Code::FetchFailed, format!("{name} cannot be read, and is tried again: {error}")),
    };
    notice.partition(name)
}
