//! One topic, as one subscription or tail decodes it. It decides whether a record whose schema the registry lacks is
//! junk, or shows that something is wrong with the registry.
//!
//! It is junk only if the registry has just shown that it knows the topic, and if few records name that id. A real
//! schema is named by many, and junk by chance.

use std::{
    collections::HashSet,
    num::NonZero,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use lru::LruCache;

use super::{
    format::Formats,
    framing::{SchemaId, Side},
    registry::{Key, Subject},
    schema::Purpose,
};

/// One unknown id may be named by this many records in a row, and beyond that by one record in `SHARE`.
const IN_A_ROW: u64 = 3;
const SHARE: u64 = 20;
/// For how long the registry's proof that it knows the topic is trusted. It may lose its schemas at any time.
const TRUSTED_FOR: Duration = Duration::from_secs(30);
const REMEMBERED_IDS: NonZero<usize> = NonZero::new(256).unwrap();

/// The schema that a record waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lacking {
    Id(SchemaId),
    Fingerprint(u64),
}

pub struct Source {
    pub formats: Formats,
    subjects: [Subject; 2],
    /// A tail commits nothing, so it may pass over whatever it cannot decode.
    is_patient: bool,
    state: Mutex<State>,
}

struct State {
    /// For each side: an id that the registry has had, and when it last proved to know the topic.
    known: [Option<SchemaId>; 2],
    proven_at: [Option<Instant>; 2],
    decoded: u64,
    /// For each unknown id: the value of `decoded` at which its rejects so far are forgiven.
    forgiven_at: LruCache<SchemaId, u64>,
    /// What an operator has given up: records by partition and offset, and whole schemas.
    records: HashSet<(i32, i64)>,
    schemas: HashSet<Lacking>,
}

impl Source {
    pub fn new(formats: Formats, cluster_id: &str, topic: &Arc<str>, is_patient: bool) -> Arc<Self> {
        let subjects = Side::BOTH.map(|side| Subject::Of { cluster_id: cluster_id.into(), topic: topic.clone(), side });
        let state = State {
            known: [None; 2],
            proven_at: [None; 2],
            decoded: 0,
            forgiven_at: LruCache::sparse(REMEMBERED_IDS),
            records: HashSet::new(),
            schemas: HashSet::new(),
        };
        Arc::new(Self { formats, subjects, is_patient, state: Mutex::new(state) })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    pub(super) fn subject(&self, side: Side) -> &Subject {
        &self.subjects[side as usize]
    }

    pub(super) fn key(&self, side: Side, id: SchemaId) -> Key {
        Key { subject: self.subject(side).clone(), id, purpose: Purpose::Decoding }
    }

    pub(super) fn note_known(&self, side: Side, id: SchemaId) {
        self.state().known[side as usize] = Some(id);
    }

    pub(super) fn known(&self, side: Side) -> Option<SchemaId> {
        self.state().known[side as usize]
    }

    pub(super) fn note_decoded(&self, records: u64) {
        self.state().decoded += records;
    }

    pub(super) fn is_proven(&self, side: Side) -> bool {
        self.state().proven_at[side as usize].is_some_and(|at| at.elapsed() < TRUSTED_FOR)
    }

    pub(super) fn note_proven(&self, side: Side) {
        self.state().proven_at[side as usize] = Some(Instant::now());
    }

    /// An operator has the record rejected, or all that lack the same schema.
    pub fn give_up(&self, record: (i32, i64), all_lacking: Option<Lacking>) {
        let mut state = self.state();
        state.records.insert(record);
        state.schemas.extend(all_lacking);
    }

    pub(super) fn is_given_up(&self, record: (i32, i64), lacking: Lacking) -> bool {
        let state = self.state();
        !self.is_patient || state.records.contains(&record) || state.schemas.contains(&lacking)
    }

    /// Whether records with this unknown id have been taken for junk before.
    pub(super) fn took_for_junk(&self, side: Side, id: SchemaId) -> bool {
        self.is_proven(side) && self.state().forgiven_at.contains(&id)
    }

    /// Whether one more record with this unknown id may be rejected. Of the `ahead` records from it on that have been
    /// fetched, `naming` name the id.
    pub(super) fn takes_for_junk(&self, side: Side, id: SchemaId, (naming, ahead): (u64, u64)) -> bool {
        if !self.is_proven(side) || naming > IN_A_ROW + ahead / SHARE {
            return false;
        }
        let mut state = self.state();
        let decoded = state.decoded;
        let forgiven_at = state.forgiven_at.get_or_insert_mut(id, || 0);
        let is_junk = *forgiven_at <= decoded + (IN_A_ROW - 1) * SHARE;
        if is_junk {
            *forgiven_at = decoded.max(*forgiven_at) + SHARE;
        }
        is_junk
    }
}
