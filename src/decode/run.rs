//! Decodes the records of one step. It blocks, and never waits for the registry.

use std::sync::Arc;

use foldhash::HashMap;

use super::{
    Raw, Settings,
    avro::TrailingBytes,
    format::Format,
    framing::{Frame, Framing, SchemaId, Side},
    json,
    local::Misfit,
    registry::{Registry, Verdict},
    source::{Lacking, Source},
};
use crate::model::{Chunk, ChunkBuilder, Decoded, Record, Rendering};

/// Why a record is not decoded.
pub enum Stop {
    Undecodable(String),
    /// The registry must be asked.
    Missing(Side, SchemaId),
    /// It is not the record's fault, as far as we can tell. The cause goes on from "the value".
    Waits {
        side: Side,
        lacking: Lacking,
        cause: String,
        is_unknown: bool,
    },
}

pub struct Run {
    pub source: Arc<Source>,
    pub raw: Raw,
    pub registry: Option<Arc<Registry>>,
    pub framing: Framing,
    trailing: TrailingBytes,
    /// Kept here, since the cache may drop one before it is used. Each comes with the label that clients see.
    pub schemas: HashMap<(Side, SchemaId), (Verdict, String)>,
}

/// The JSON of one side and its schema's label. With no label, the side goes out as it is.
#[derive(Default)]
struct Buffer {
    json: Vec<u8>,
    label: String,
    message: String,
}

impl Run {
    pub fn new(source: Arc<Source>, raw: Raw, registry: Option<Arc<Registry>>, settings: &Settings) -> Self {
        let framing = settings.registry.as_ref().map(|registry| registry.framing).unwrap_or_default();
        let trailing = if settings.avro_trailing_bytes { TrailingBytes::Ignore } else { TrailingBytes::Refuse };
        Self { source, raw, registry, framing, trailing, schemas: HashMap::default() }
    }

    pub fn learn(&mut self, side: Side, id: SchemaId, verdict: Verdict) {
        if verdict.is_ok() {
            self.source.note_known(side, id);
        }
        self.schemas.insert((side, id), (verdict, id.to_string()));
    }

    /// The id that each record names, from the one at `offset` on.
    pub fn ids_from(&self, side: Side, offset: i64) -> impl Iterator<Item = Option<SchemaId>> {
        let records = self.raw.records().skip_while(move |record| record.offset < offset);
        records.map(move |record| Some(Frame::read(self.framing, &record, side, side.of(&record)?).ok()?.id))
    }

    /// The error is what keeps the first record from being decoded.
    pub fn decode(&mut self, max_bytes: usize) -> Result<Chunk, Stop> {
        let (raw, source) = (self.raw.clone(), self.source.clone());
        let room = max_bytes.min(raw.footprint() * 4);
        let mut chunk = ChunkBuilder::new(raw.chunk.leader_epoch, raw.chunk.len() - raw.next, room);
        let [mut key, mut value]: [Buffer; 2] = Default::default();
        // What was put out and thrown away counts too, or a step could take as long as it liked.
        let (mut spent, mut decoded, mut stop) = (0, 0, None);
        for record in raw.records() {
            let result = (self.side(&source.formats.key, &record, Side::Key, &mut key, &mut decoded))
                .and_then(|()| self.side(&source.formats.value, &record, Side::Value, &mut value, &mut decoded));
            match result {
                Ok(()) => {
                    let [key, value] = [&key, &value].map(|Buffer { json, label, message }| {
                        (!label.is_empty()).then_some(Decoded { json, schema: label, message })
                    });
                    chunk.push_rendered(&record, Rendering::Decoded { key, value });
                    decoded += 1;
                }
                Err(Stop::Undecodable(cause)) => chunk.push_rendered(&record, Rendering::Undecodable(&cause)),
                Err(other) => {
                    stop = Some(other);
                    break;
                }
            }
            spent += record.size() + key.json.len() + value.json.len();
            if spent >= max_bytes {
                break;
            }
        }
        source.note_decoded(decoded);
        chunk.finish().ok_or_else(|| stop.expect("a raw chunk has a record left"))
    }

    /// `decoded` counts the good records that the source has not heard of yet.
    #[inline]
    fn side(
        &mut self,
        format: &Format,
        record: &Record<'_>,
        side: Side,
        out: &mut Buffer,
        decoded: &mut u64,
    ) -> Result<(), Stop> {
        out.json.clear();
        out.label.clear();
        out.message.clear();
        let Some(bytes) = side.of(record) else { return Ok(()) };
        let undecodable = |cause: String| Stop::Undecodable(format!("the {} {cause}", side.name()));
        let (lacking, cause, is_unknown) = match format {
            Format::Bytes => return Ok(()),
            Format::Text => return json::text(bytes).map(drop).map_err(|fault| undecodable(format!("is {fault}"))),
            Format::Json => return json::check(bytes).map_err(|fault| undecodable(format!("is {fault}"))),
            Format::Local(local) => match local.decode(bytes, self.trailing, &mut out.json) {
                Ok(file) => {
                    out.label.push_str(file);
                    return Ok(());
                }
                Err(Misfit::Fault(fault)) => {
                    return Err(undecodable(format!("does not fit the schema {:?}: {fault}", local.files[0].0)));
                }
                Err(Misfit::OtherVersion(fingerprint)) => {
                    let cause = format!("has the fingerprint {fingerprint:016x}, which none of the schema files has");
                    (Lacking::Fingerprint(fingerprint), cause, false)
                }
            },
            Format::Registry => {
                let frame = Frame::read(self.framing, record, side, bytes).map_err(undecodable)?;
                let id = frame.id;
                let (verdict, label) = match self.schemas.get(&(side, id)) {
                    Some(known) => known,
                    None => {
                        let registry = self.registry.as_ref().expect("the formats were checked");
                        let cached = registry.cached(&self.source.key(side, id), self.raw.fetched_at);
                        self.learn(side, id, cached.ok_or(Stop::Missing(side, id))?);
                        &self.schemas[&(side, id)]
                    }
                };
                match verdict {
                    Ok(schema) => {
                        out.label.push_str(label);
                        let result =
                            schema.decode(frame, self.trailing, &mut out.json).map(|name| out.message.push_str(name));
                        return result.map_err(|fault| undecodable(format!("does not fit the schema {id}: {fault}")));
                    }
                    Err(refusal) => {
                        (Lacking::Id(id), format!("names the schema {id}, {}", refusal.cause), refusal.is_unknown)
                    }
                }
            }
        };
        self.source.note_decoded(std::mem::take(decoded));
        let is_junk = |id| {
            let count = |(naming, all), named| (naming + u64::from(named == Some(id)), all + 1);
            self.raw.is_read_again && self.source.took_for_junk(side, id)
                || self.source.takes_for_junk(side, id, self.ids_from(side, record.offset).fold((0, 0), count))
        };
        let rejects = self.source.is_given_up((self.raw.partition, record.offset), lacking)
            || matches!(lacking, Lacking::Id(id) if is_unknown && is_junk(id));
        Err(if rejects { undecodable(cause) } else { Stop::Waits { side, lacking, cause, is_unknown } })
    }
}
