//! Finds schemas: one lookup at a time for each, however many records wait, and a bounded cache of the results.

mod apicurio;
mod confluent;
mod glue;
mod http;
mod references;
mod rules;

use std::{
    collections::HashMap,
    num::NonZero,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

pub use http::{Credentials, RegistrySettings};
use lru::LruCache;
use tokio::{sync::watch, time::sleep};
use tracing::debug;

use self::http::{Http, Miss};
use super::{
    framing::{Framing, SchemaId, Side},
    schema::{Purpose, Schema, SchemaText},
};
use crate::{backoff::Backoff, jobs::blocking, model::printable};

/// A replica may not yet have a schema that was just registered, so an unknown one is asked for again at these
/// intervals.
const REPLICA_LAG: [Duration; 3] = [Duration::from_millis(500), Duration::from_millis(1500), Duration::from_secs(3)];
/// Between later questions about an id that is known to be missing.
const RECHECK: Duration = Duration::from_millis(100);
const BACKOFF: Backoff = Backoff { initial: Duration::from_millis(250), max: Duration::from_secs(5) };
/// A part takes about 150 bytes, so the cache holds about 15 MB: a thousand schemas of a hundred fields.
const MAX_CACHED_PARTS: usize = 100_000;
/// What an entry counts for beside its schema's parts.
const PARTS_PER_ENTRY: usize = 4;

/// For how long we go by what the registry has said of a subject: which one a topic has, and its latest version.
const SUBJECT_LIFE: Duration = Duration::from_secs(30);
const MAX_SUBJECTS: NonZero<usize> = NonZero::new(4096).unwrap();

/// Why the registry cannot tell yet.
pub type Outage = String;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// That of a topic's keys or values.
    Of {
        cluster_id: Arc<str>,
        topic: Arc<str>,
        side: Side,
    },
    Named(Arc<str>),
}

/// One id can be different schemas for two subjects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub subject: Subject,
    pub id: SchemaId,
    pub purpose: Purpose,
}

#[derive(Clone)]
pub struct Refusal {
    /// It goes on from "the schema 7,".
    pub cause: Arc<str>,
    /// The registry does not have it. Otherwise it does, and we cannot use it.
    pub is_unknown: bool,
}

pub type Verdict = Result<Arc<Schema>, Refusal>;

#[derive(Clone)]
struct Cached {
    verdict: Verdict,
    /// When it was refused. The registry may have gained what it lacked since, and a record that was fetched later may
    /// be of that.
    missing_at: Option<Instant>,
}

impl Cached {
    fn verdict_for(&self, fetched_at: Instant) -> Option<Verdict> {
        self.missing_at.is_none_or(|asked| fetched_at <= asked).then(|| self.verdict.clone())
    }

    fn parts(&self) -> usize {
        PARTS_PER_ENTRY + self.verdict.as_ref().map_or(0, |schema| schema.parts())
    }
}

/// The outcome of a lookup's last try.
type Progress = Option<Result<Cached, Outage>>;

struct State {
    cache: LruCache<Key, Cached>,
    parts: usize,
    lookups: HashMap<Key, watch::Sender<Progress>>,
    /// Each with the time of the answer. A version is None for the latest.
    names: LruCache<Subject, (String, Instant)>,
    versions: LruCache<(Subject, Option<u32>), (SchemaId, Instant)>,
}

pub struct Registry {
    http: Http,
    state: Mutex<State>,
}

fn outage(miss: Miss) -> Outage {
    match miss {
        Miss::Outage { cause, .. } | Miss::Unknown(cause) | Miss::Incomplete(cause) | Miss::Unusable(cause) => cause,
    }
}

impl Registry {
    pub fn new(settings: RegistrySettings) -> Self {
        Self { http: Http::new(settings), state: Mutex::new(State::new()) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    pub async fn check(&self) -> Result<String, String> {
        let answers = match self.http.glue() {
            Some(aws) => match self.http.glue_schema(aws, uuid::Uuid::nil()).await {
                Ok(_) | Err(Miss::Unknown(_)) => Ok(()),
                Err(miss) => Err(miss),
            },
            None => self.http.answers().await,
        };
        answers.map(|()| "it answers".into()).map_err(outage)
    }

    async fn subject_name(&self, subject: &Subject) -> Result<String, Miss> {
        if let Some((name, _)) = self.state().names.get(subject).filter(|(_, at)| at.elapsed() < SUBJECT_LIFE) {
            return Ok(name.clone());
        }
        let name = self.http.subject_name(subject).await?;
        self.state().names.put(subject.clone(), (name.clone(), Instant::now()));
        Ok(name)
    }

    /// The id of a version of the subject, or of its latest. The inner error says that there is none. In an outage, the
    /// last answer stands.
    pub async fn id_of(&self, subject: &Subject, version: Option<u32>) -> Result<Result<SchemaId, String>, Outage> {
        if self.http.glue().is_some() {
            return Ok(Err("Glue's registry has no subjects".into()));
        }
        let key = (subject.clone(), version);
        let last = self.state().versions.get(&key).copied();
        if let Some((id, _)) = last.filter(|(_, at)| at.elapsed() < SUBJECT_LIFE) {
            return Ok(Ok(id));
        }
        let ask = async {
            let name = self.subject_name(subject).await?;
            let which = version.map(|version| format!("version {version} of the ")).unwrap_or_default();
            Ok(self.http.id_of(&name, version).await?.ok_or(format!("the registry has no {which}subject {name:?}")))
        };
        let found = ask.await.or_else(|miss| last.map(|(id, _)| Ok(id)).ok_or(outage(miss)))?;
        match found {
            Ok(id) => self.state().versions.put(key, (id, Instant::now())),
            Err(_) => self.state().versions.pop(&key),
        };
        Ok(found)
    }

    /// Asks anew whether the registry has the schema.
    pub async fn has(&self, key: &Key) -> Result<bool, Outage> {
        match self.fetch(key, false).await {
            Err(Miss::Outage { cause, .. }) => Err(cause),
            found => Ok(found.is_ok()),
        }
    }

    /// Whether the key's id is that of another schema if it is asked for under `subject`.
    pub async fn differs_under(&self, key: &Key, subject: Subject) -> Result<bool, Outage> {
        match (self.fetch(key, false).await, self.fetch(&Key { subject, ..key.clone() }, false).await) {
            (Err(Miss::Outage { cause, .. }), _) | (_, Err(Miss::Outage { cause, .. })) => Err(cause),
            (Ok(one), Ok(other)) => Ok((one.text, one.references) != (other.text, other.references)),
            (_, other) => Ok(!matches!(other, Err(Miss::Unknown(_)))),
        }
    }

    pub fn cached(&self, key: &Key, fetched_at: Instant) -> Option<Verdict> {
        self.state().cache.get(key)?.verdict_for(fetched_at)
    }

    /// Starts a lookup if one is needed.
    pub fn ask(self: &Arc<Self>, key: &Key, fetched_at: Instant) {
        if self.cached(key, fetched_at).is_none() {
            self.lookup(key);
        }
    }

    /// Waits for the verdict, or for the next try that fails.
    pub async fn await_verdict(self: &Arc<Self>, key: &Key, fetched_at: Instant) -> Result<Verdict, Outage> {
        let mut verdict = self.cached(key, fetched_at);
        loop {
            if let Some(verdict) = verdict {
                return Ok(verdict);
            }
            let mut progress = self.lookup(key);
            let _ = progress.changed().await;
            let outcome = progress.borrow().clone().transpose()?;
            verdict = outcome.and_then(|cached| cached.verdict_for(fetched_at));
        }
    }

    fn lookup(self: &Arc<Self>, key: &Key) -> watch::Receiver<Progress> {
        let start = || {
            let progress = watch::Sender::new(None);
            tokio::spawn(self.clone().look_up(key.clone(), progress.clone()));
            progress
        };
        self.state().lookups.entry(key.clone()).or_insert_with(start).subscribe()
    }

    async fn fetch(&self, Key { subject, id, purpose }: &Key, as_descriptors: bool) -> Result<SchemaText, Miss> {
        if let (Some(aws), SchemaId::Guid(version)) = (self.http.glue(), id) {
            return self.http.glue_schema(aws, *version).await;
        }
        if let SchemaId::Global(id) = *id
            && self.http.is_apicurio()
        {
            return self.http.global_schema(id, *purpose).await;
        }
        let (source, rules) =
            self.http.schema(*id, &self.subject_name(subject).await?, *purpose, as_descriptors).await?;
        rules.check(*purpose, self.http.settings.as_stored).map_err(Miss::Unusable)?;
        Ok(source)
    }

    async fn load(&self, key: &Key) -> Result<Schema, Miss> {
        let purpose = key.purpose;
        let compile = |source| blocking(move || Schema::compile(&source, purpose));
        let source = self.fetch(key, false).await?;
        let is_protobuf = source.kind == "PROTOBUF";
        match compile(source).await {
            Ok(schema) => Ok(schema),
            // Our parser lacks some of the language, such as editions, and the registry has one of its own.
            Err(cause) => match if is_protobuf { self.fetch(key, true).await.ok() } else { None } {
                Some(source) => compile(source).await.map_err(|_| Miss::Unusable(cause)),
                None => Err(Miss::Unusable(cause)),
            },
        }
    }

    async fn look_up(self: Arc<Self>, key: Key, progress: watch::Sender<Progress>) {
        let missing_at = self.state().cache.peek(&key).and_then(|cached| cached.missing_at);
        sleep(missing_at.map_or(Duration::ZERO, |at| RECHECK.saturating_sub(at.elapsed()))).await;
        let mut lag = REPLICA_LAG.iter().filter(|_| missing_at.is_none());
        let mut failures = 0;
        let cached = loop {
            let missing_at = Some(Instant::now());
            let refuse = |cause: String, is_unknown| {
                let cause = printable(&cause[..cause.floor_char_boundary(500)]).into();
                Cached { verdict: Err(Refusal { cause, is_unknown }), missing_at }
            };
            match self.load(&key).await {
                Ok(schema) => break Cached { verdict: Ok(Arc::new(schema)), missing_at: None },
                Err(Miss::Unusable(cause)) => break refuse(format!("which cannot be used: {cause}"), false),
                Err(Miss::Incomplete(cause)) => break refuse(cause, false),
                Err(Miss::Unknown(cause)) => match lag.next() {
                    Some(&pause) => sleep(pause).await,
                    // An id of 8 bytes begins with four zeros.
                    None if key.id == SchemaId::Number(0) && self.http.settings.framing == Framing::Confluent => {
                        break refuse(
                            format!(
                                "{cause} (if Apicurio's serializer wrote it, give --schema-registry-framing apicurio-2)"
                            ),
                            true,
                        );
                    }
                    None => break refuse(cause, true),
                },
                Err(Miss::Outage { cause, retry_after, .. }) => {
                    debug!(id = %key.id, cause, "the registry cannot tell");
                    progress.send_replace(Some(Err(cause)));
                    failures += 1;
                    sleep(BACKOFF.after(failures, &mut fastrand::Rng::new()).max(retry_after)).await;
                    let mut state = self.state();
                    if progress.receiver_count() == 0 {
                        state.lookups.remove(&key);
                        return;
                    }
                }
            }
        };
        self.state().conclude(key, cached.clone());
        progress.send_replace(Some(Ok(cached)));
    }
}

impl State {
    fn new() -> Self {
        let (names, versions) = (LruCache::sparse(MAX_SUBJECTS), LruCache::sparse(MAX_SUBJECTS));
        Self { cache: LruCache::unbounded(), parts: 0, lookups: HashMap::new(), names, versions }
    }

    fn conclude(&mut self, key: Key, cached: Cached) {
        self.lookups.remove(&key);
        self.parts += cached.parts();
        self.parts -= self.cache.put(key, cached).map_or(0, |old| old.parts());
        while self.parts > MAX_CACHED_PARTS && self.cache.len() > 1 {
            self.parts -= self.cache.pop_lru().map_or(0, |(_, old)| old.parts());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_keeps_the_newest_within_its_bound() {
        let key =
            |id| Key { subject: Subject::Named("s".into()), id: SchemaId::Number(id), purpose: Purpose::Decoding };
        let (mut state, refusal) = (State::new(), Refusal { cause: "unknown".into(), is_unknown: true });
        for id in 0..100_000 {
            state.conclude(key(id), Cached { verdict: Err(refusal.clone()), missing_at: None });
        }
        assert_eq!((state.cache.len(), state.parts), (MAX_CACHED_PARTS / PARTS_PER_ENTRY, MAX_CACHED_PARTS));
        assert!(state.cache.contains(&key(99_999)) && !state.cache.contains(&key(0)));
    }
}
