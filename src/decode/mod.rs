//! Turns keys and values into what a client asked for, and JSON into records for `Publish`.
//!
//! There are two kinds of failure, and they never mix. A record that can never be decoded stays in its chunk, marked
//! with the cause. A `Wait` says nothing against the record: the registry cannot answer, lacks a schema that it should
//! have, or has one that we cannot use.

mod avro;
mod document;
mod encode;
mod format;
mod framing;
mod json;
mod json_schema;
pub mod local;
mod protobuf;
mod registry;
mod run;
mod schema;
mod source;
#[cfg(test)]
mod tests;
mod time;

use std::{
    num::NonZero,
    sync::{Arc, Mutex, Weak},
    thread,
    time::{Duration, Instant},
};

pub use encode::{Encoder, Encoding, Version};
pub use format::{Format, Formats};
pub use framing::{Framing, SchemaId, Side};
pub use json_schema::on_stack;
pub use registry::{Credentials, RegistrySettings, Subject};
pub use source::{Lacking, Source};
use tokio::{sync::Semaphore, time::sleep};

use self::{
    local::Local,
    registry::{Outage, Registry},
    run::{Run, Stop},
};
use crate::{
    error::Error,
    jobs::blocking,
    model::{Chunk, Code, Notice, Record, TopicPartition},
};

/// What one step may put out, so that the partitions take turns and the result stays in the CPU's cache.
const STEP_BYTES: usize = 512 << 10;
/// Between two looks at a schema that a record waits for.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub registry: Option<RegistrySettings>,
    pub avro_trailing_bytes: bool,
}

/// Why the next record is not decoded yet.
#[derive(Clone, Debug)]
pub struct Wait {
    cause: String,
    /// None while the registry cannot answer.
    pub lacking: Option<Lacking>,
}

impl From<Outage> for Wait {
    fn from(cause: Outage) -> Self {
        Self { cause, lacking: None }
    }
}

impl Wait {
    pub fn notice(&self, name: &TopicPartition, offset: i64) -> Notice {
        let (code, cause) =
            (if self.lacking.is_some() { Code::SchemaUnavailable } else { Code::RegistryUnavailable }, &self.cause);
        Notice::new(code, format!("the record at offset {offset} of {name} waits for its schema: {cause}"))
            .record(name, offset)
    }
}

/// A fetched chunk, of which some records are still to be decoded.
#[derive(Clone)]
pub struct Raw {
    chunk: Arc<Chunk>,
    next: usize,
    partition: i32,
    fetched_at: Instant,
    /// Its records are only those of a few keys, so their share of any schema id says nothing of the topic.
    pub is_read_again: bool,
}

impl Raw {
    pub fn new(chunk: Chunk, partition: i32, fetched_at: Instant) -> Self {
        Self { chunk: Arc::new(chunk), next: 0, partition, fetched_at, is_read_again: false }
    }

    /// None once all are decoded.
    pub fn next_offset(&self) -> Option<i64> {
        (self.next < self.chunk.len()).then(|| self.chunk.offset(self.next))
    }

    /// Takes note of what `Decoder::step` returned.
    pub fn pass(&mut self, decoded: &Chunk) {
        self.next += decoded.len();
    }

    pub fn footprint(&self) -> usize {
        self.chunk.footprint()
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        (self.next..self.chunk.len()).map(|index| self.chunk.get(index))
    }
}

pub struct Decoder {
    settings: Settings,
    registry: Option<Arc<Registry>>,
    /// Those in use, so that all clients with the same files share one.
    local_schemas: Mutex<Vec<Weak<Local>>>,
    /// More threads than cores would only take memory.
    threads: Arc<Semaphore>,
    /// Apart from those, since a JSON Schema can take very long to check a value, and records must go on.
    encoding_threads: Arc<Semaphore>,
}

impl Decoder {
    pub fn new(settings: Settings) -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            registry: settings.registry.clone().map(Registry::new).map(Arc::new),
            settings,
            local_schemas: Mutex::default(),
            threads: Arc::new(Semaphore::new(cores)),
            encoding_threads: Arc::new(Semaphore::new(cores)),
        }
    }

    /// Whether the registry answers as one does. None if there is none.
    pub async fn check(&self) -> Option<Result<String, String>> {
        Some(self.registry.as_ref()?.check().await)
    }

    /// Runs the work of `Encoder`s.
    pub async fn encode<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        compute(&self.encoding_threads, work).await
    }

    /// Checks that these formats can be given. It must come before any `step` with them.
    pub async fn prepare(&self, formats: &mut Formats) -> Result<(), Error> {
        let (has_registry, mut has_files) = (self.registry.is_some(), false);
        for format in [&mut formats.key, &mut formats.value] {
            let Format::Local(local) = format else { continue };
            let mut in_use = self.local_schemas.lock().expect("a panic ends the process");
            in_use.retain(|other| other.strong_count() > 0);
            match in_use.iter().filter_map(Weak::upgrade).find(|other| other == local) {
                Some(same) => *local = same,
                None => in_use.push(Arc::downgrade(local)),
            }
            has_files = true;
        }
        let formats = formats.clone();
        if has_files {
            compute(&self.threads, move || formats.check(has_registry)).await
        } else {
            formats.check(has_registry)
        }
    }

    /// Decodes the next records on another thread: at least one, and then until they take `max_bytes`. A call that ends
    /// in a `Wait` has taken its time, so it may be repeated at once.
    pub async fn step(&self, source: &Arc<Source>, raw: &Raw, max_bytes: usize) -> Result<Chunk, Wait> {
        let mut run = Run::new(source.clone(), raw.clone(), self.registry.clone(), &self.settings);
        loop {
            let decoded;
            (decoded, run) = compute(&self.threads, move || (run.decode(max_bytes.min(STEP_BYTES)), run)).await;
            match decoded {
                Ok(chunk) => return Ok(chunk),
                Err(Stop::Missing(side, id)) => {
                    self.ask_ahead(&run);
                    run.learn(side, id, self.registry().await_verdict(&source.key(side, id), raw.fetched_at).await?);
                }
                Err(Stop::Waits { side, lacking, cause, is_unknown }) => {
                    if is_unknown && !source.is_proven(side) && self.registry_knows_topic(&run, side).await? {
                        source.note_proven(side);
                        continue;
                    }
                    sleep(LOOK_AGAIN).await;
                    if let Lacking::Id(id) = lacking
                        && let found @ Ok(_) =
                            self.registry().await_verdict(&source.key(side, id), Instant::now()).await?
                    {
                        run.learn(side, id, found);
                        continue;
                    }
                    let doubt = match (is_unknown, source.is_proven(side)) {
                        (false, _) => "",
                        (true, true) => ", and too many records name it for them to be junk",
                        (true, false) => {
                            ", and it knows no other schema of this topic; check --schema-registry and its rights"
                        }
                    };
                    return Err(Wait { cause: format!("its {} {cause}{doubt}", side.name()), lacking: Some(lacking) });
                }
                Err(Stop::Undecodable(_)) => unreachable!("such a record is in the chunk"),
            }
        }
    }

    fn registry(&self) -> &Arc<Registry> {
        self.registry.as_ref().expect("the formats were checked")
    }

    /// Each unknown id takes some seconds to be sure of, so those that follow are asked about meanwhile.
    fn ask_ahead(&self, run: &Run) {
        for side in Side::BOTH.into_iter().filter(|&side| *run.source.formats.of(side) == Format::Registry) {
            for id in run.ids_from(side, 0).flatten() {
                self.registry().ask(&run.source.key(side, id), run.raw.fetched_at);
            }
        }
    }

    /// Whether it has, right now, a schema that this topic's records use, or else the topic's subject.
    async fn registry_knows_topic(&self, run: &Run, side: Side) -> Result<bool, Outage> {
        let (registry, source) = (self.registry(), &run.source);
        self.ask_ahead(run);
        let mut known = source.known(side);
        for id in run.ids_from(side, 0).flatten().collect::<Vec<_>>() {
            if known.is_none() && registry.await_verdict(&source.key(side, id), run.raw.fetched_at).await?.is_ok() {
                known = Some(id);
            }
        }
        match known {
            Some(id) => registry.has(&source.key(side, id)).await,
            // A registry may refuse to tell of subjects, and that is no outage.
            None => Ok(registry.id_of(source.subject(side), None).await.is_ok_and(|found| found.is_ok())),
        }
    }
}

async fn compute<T: Send + 'static>(threads: &Arc<Semaphore>, work: impl FnOnce() -> T + Send + 'static) -> T {
    let thread = threads.clone().acquire_owned().await.expect("it is never closed");
    blocking(move || {
        let _thread = thread;
        work()
    })
    .await
}
