//! Turns what an endpoint has answered into an output for the reply topic.

use std::sync::Arc;

use bytes::Bytes;

use crate::{
    delivery::Outcome,
    model::{KeptRecord, NewRecord, Output},
};

#[derive(Clone)]
pub struct Reply {
    /// None leaves it the key of the record that it answers.
    pub key: Option<Bytes>,
    pub value: Bytes,
    pub headers: Vec<(Vec<u8>, Option<Bytes>)>,
}

impl Reply {
    pub fn into_ack(self, topic: &Arc<str>, answered: &KeptRecord) -> Outcome {
        let (Self { key, value, mut headers }, answered) = (self, answered.get());
        if let Some(parent) = super::attributes::traceparent(&answered)
            && headers.iter().all(|(name, _)| name != b"traceparent")
        {
            headers.push((b"traceparent".into(), Some(Bytes::copy_from_slice(parent.as_bytes()))));
        }
        let key = key.or_else(|| answered.key.map(Bytes::copy_from_slice));
        let record = NewRecord { key, value: Some(value), headers, ..NewRecord::default() };
        Outcome::AckWith { outputs: [Output { topic: topic.clone(), record }].into(), has_fixed_topic: true }
    }
}
