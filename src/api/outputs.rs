//! Turns settlements into ours together with their outputs, which it checks and encodes.
//!
//! A malformed or forbidden output is the client's fault, and fails the request. One that does not fit its schema, or
//! whose schema cannot be had, fails only the records that it was acked with.

use std::{collections::BTreeMap, sync::Arc};

use prost::Message;

use super::{
    Access,
    request::{self, invalid},
    writing::{self, Encoders, MAX_ENCODED_BYTES},
};
use crate::{
    decode::Decoder,
    delivery::Outcome,
    error::Error,
    model::{Output, Unwritten, UnwrittenKind},
    proto,
    publish::Publisher,
    subscription::BatchSettlement,
};

/// An output, and what it is still to be encoded with.
type Checked = (Output, Option<Arc<Encoders>>);

/// The outputs of the settlement at `index`.
struct Draft {
    index: usize,
    outputs: Result<Vec<Checked>, Unwritten>,
}

#[derive(Clone)]
pub struct Settlements {
    pub access: Arc<Access>,
    pub decoder: Arc<Decoder>,
    pub publisher: Arc<Publisher>,
}

/// What one request has looked up, by the topic and the encodings' bytes. A registry that is down is asked only once.
type Known = BTreeMap<(Arc<str>, [Option<Vec<u8>>; 2]), Result<Arc<Encoders>, Unwritten>>;

impl Settlements {
    pub async fn convert(&self, mut sent: Vec<proto::Settlement>) -> Result<Vec<BatchSettlement>, Error> {
        let with_outputs = sent.iter_mut().enumerate().filter(|(_, settlement)| !settlement.outputs.is_empty());
        let wanted: Vec<_> = with_outputs.map(|(index, it)| (index, std::mem::take(&mut it.outputs))).collect();
        let mut settlements = request::settlements(sent)?;

        let (mut drafts, mut known, mut last_topic) = (Vec::with_capacity(wanted.len()), Known::new(), None);
        for (index, outputs) in wanted {
            if !matches!(settlements[index].settlement.outcome, Outcome::Ack) {
                return invalid(
                    &format!("settlements[{index}].outputs"),
                    "they need OUTCOME_ACK; set that, or leave them out",
                );
            }
            let mut checked = Vec::with_capacity(outputs.len());
            for (place, output) in outputs.into_iter().enumerate() {
                checked.push(self.check(output, &mut last_topic, &mut known).await.map_err(|error| match error {
                    Error::Invalid(text) => Error::Invalid(format!("settlements[{index}].outputs[{place}].{text}")),
                    other => other,
                })?);
            }
            drafts.push(Draft { index, outputs: checked.into_iter().collect() });
        }
        if !known.is_empty() {
            drafts = self.decoder.encode(move || encode(drafts)).await;
        }
        for Draft { index, outputs } in drafts {
            settlements[index].settlement.outcome =
                outputs.map_or_else(Outcome::AckInVain, |outputs| Outcome::AckWith {
                    outputs: outputs.into_iter().map(|(output, _)| output).collect(),
                    has_fixed_topic: false,
                });
        }
        Ok(settlements)
    }

    /// Most outputs have the topic of the one before, which then needs no second look.
    async fn check(
        &self,
        proto::Output { topic, record, key_encoding, value_encoding }: proto::Output,
        last_topic: &mut Option<Arc<str>>,
        known: &mut Known,
    ) -> Result<Result<Checked, Unwritten>, Error> {
        let topic = match last_topic {
            Some(last) if **last == *topic => last.clone(),
            _ => {
                let topic = request::topic("topic", &topic)?;
                self.access.publishing(&topic)?;
                last_topic.insert(topic).clone()
            }
        };
        let Some(record) = record else { return invalid("record", "it is missing; give the record to write") };
        let record = writing::record(record).map_err(|error| Error::Invalid(format!("record.{error}")))?;
        self.publisher.check_log_has_room(&topic, std::slice::from_ref(&record)).await?;
        let wanted = [key_encoding, value_encoding];
        if wanted == [None, None] {
            return Ok(Ok((Output { topic, record }, None)));
        }
        let key = (topic.clone(), wanted.each_ref().map(|it| it.as_ref().map(Message::encode_to_vec)));
        if !known.contains_key(&key) {
            let unwritten =
                |kind, error: Error| Err(Unwritten { kind, cause: format!("cannot be encoded: {error}").into() });
            let found = match writing::encoders(&self.decoder, &self.publisher, &topic, wanted).await {
                Ok(encoders) => Ok(Arc::new(encoders)),
                Err(error @ Error::Invalid(_)) => return Err(error),
                Err(error @ Error::Unreachable(_)) => unwritten(UnwrittenKind::Unconfirmed, error),
                Err(error) => unwritten(UnwrittenKind::Missing, error),
            };
            known.insert(key.clone(), found);
        }
        Ok(known[&key].clone().map(|encoders| (Output { topic, record }, Some(encoders))))
    }
}

/// Blocks. Once the request has grown too large, the rest of its records are only sent again.
fn encode(mut drafts: Vec<Draft>) -> Vec<Draft> {
    let mut total = 0;
    for Draft { outputs, .. } in &mut drafts {
        let Ok(list) = outputs else { continue };
        let (before, unwritten) = (total, |kind, cause: String| Unwritten { kind, cause: cause.into() });
        let encoded = list.iter_mut().try_for_each(|(output, encoders)| {
            let Some(encoders) = encoders else { return Ok(()) };
            if total <= MAX_ENCODED_BYTES {
                let misfit = |(side, cause): (crate::decode::Side, _)| {
                    unwritten(UnwrittenKind::Never, format!("{} {cause}", side.name()))
                };
                total += writing::encode(&mut output.record, encoders).map_err(misfit)?;
            }
            if total <= MAX_ENCODED_BYTES {
                return Ok(());
            }
            let kind = if before == 0 { UnwrittenKind::Never } else { UnwrittenKind::InRefusedBatch };
            Err(unwritten(
                kind,
                format!("passes {} MiB once it is encoded, with those beside it", MAX_ENCODED_BYTES >> 20),
            ))
        });
        if let Err(unwritten) = encoded {
            *outputs = Err(unwritten);
        }
    }
    drafts
}
