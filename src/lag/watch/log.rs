//! Reads `__consumer_offsets` from its start, without a group. Commits of aborted transactions do not come.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{task::yield_now, time::sleep};
use tracing::info;

use super::{OffsetSource, RETRY, Watch};
use crate::{
    budget::Budget,
    fetch::{Problem, Reader},
    kafka,
    kafka::{Edge, ErrorCode},
    lag::{
        Dropped, now_ms,
        observer::outline,
        offsets_topic,
        offsets_topic::{TOPIC, Unreadable},
        store::Commit,
        window::Order,
    },
    model::{Position, Record, TopicPartition},
};

/// Its records are small, and in no hurry.
const MEMORY_BUDGET: usize = 16 << 20;

struct Cursor {
    /// The next offset to read.
    position: i64,
    /// Where the log ended when we first looked.
    history_end: i64,
}

/// How far the log has been read. It outlives each reader, so that the next goes on from there.
#[derive(Default)]
struct Progress {
    cluster_id: String,
    cursors: BTreeMap<i32, Cursor>,
}

impl Watch {
    pub(super) async fn follow_log(&self) -> ! {
        while !self.has_ends.load(Relaxed) {
            sleep(Duration::from_millis(20)).await;
        }
        let mut progress = Progress::default();
        loop {
            let Err(error) = progress.read(self).await;
            if self.source() != OffsetSource::Polling {
                info!(cluster = self.name, "polling the groups' offsets, since {TOPIC} cannot be read: {error}");
            }
            self.set_source(OffsetSource::Polling);

            let rules = self.rules();
            sleep(if error.code == ErrorCode::TopicAuthorizationFailed {
                rules.topic_refresh
            } else {
                rules.offset_refresh
            })
            .await;
        }
    }
}

impl Progress {
    /// Reads until that fails.
    async fn read(&mut self, watch: &Watch) -> Result<Infallible, kafka::Error> {
        let mut reader = self.open(watch).await?;
        loop {
            let Some((name, read)) = reader.next(RETRY).await else { continue };
            let cursor = self.cursors.get_mut(&name.partition).expect("`open` made one for each partition");
            match read.problem {
                None => {}
                Some(Problem::Truncated(parting)) => reader.start(name.partition, parting),
                Some(Problem::Failed(error) | Problem::OutOfRange(error)) => return Err(error),
                Some(damaged @ Problem::Damaged(_)) => {
                    return Err(kafka::Error { code: ErrorCode::InvalidMessage, text: damaged.notice(&name).message });
                }
            }
            if let Some(chunk) = &read.chunk {
                let (mut store, now) = (watch.observer.store(), now_ms());
                for record in (0..chunk.len()).map(|index| chunk.get(index)) {
                    match interpret(record, cursor.history_end, &self.cluster_id) {
                        Ok(Entry::Commit(commit)) => {
                            if store.add_or_defer(commit, now) {
                                watch.new_topic.notify_one();
                            }
                        }
                        Ok(Entry::Deletion { group, name }) => store.forget_partition(&group, &name),
                        Ok(Entry::Other) => {}
                        Err(Unreadable) => store.count_drop(Dropped::Unreadable),
                    }
                }
            }
            cursor.position = read.position.offset;
            // An open transaction may keep the end that we saw out of reach.
            if read.at_end {
                cursor.history_end = cursor.history_end.min(cursor.position);
            }
            if self.cursors.values().all(|cursor| cursor.position >= cursor.history_end) {
                watch.set_source(OffsetSource::Log);
            } else if watch.source() == OffsetSource::Unknown {
                watch.set_source(OffsetSource::History);
            }
            yield_now().await;
        }
    }

    async fn open(&mut self, watch: &Watch) -> Result<Reader, kafka::Error> {
        let cluster = watch.observer.cluster.isolated("read_committed");
        let mut reader = Reader::new(&cluster, Arc::new(Budget::new(MEMORY_BUDGET)), TOPIC.into());
        let partitions: Vec<_> = (0..reader.partition_count().await?).collect();
        let starts = reader.offsets(&partitions, Edge::Earliest).await?;
        let ends = reader.offsets(&partitions, Edge::Latest).await?;
        self.cluster_id = reader.cluster_id().await;
        for ((partition, start), end) in partitions.into_iter().zip(starts).zip(ends) {
            let position = match self.cursors.get(&partition) {
                Some(cursor) if (start..=end).contains(&cursor.position) => cursor.position,
                _ => start,
            };
            reader.start(partition, Position::at(position));
            self.cursors.insert(partition, Cursor { position, history_end: end });
        }
        Ok(reader)
    }
}

/// What a record of the log says.
enum Entry {
    Commit(Commit),
    Deletion { group: Arc<str>, name: TopicPartition },
    Other,
}

fn interpret(record: Record<'_>, history_end: i64, cluster_id: &str) -> Result<Entry, Unreadable> {
    let Some((group, name)) = offsets_topic::key(record.key.unwrap_or_default())? else { return Ok(Entry::Other) };
    let Some(value) = record.value else { return Ok(Entry::Deletion { group, name }) };
    let value = offsets_topic::value(value)?;
    Ok(Entry::Commit(Commit {
        outline: outline(cluster_id, &name, value.offset, value.metadata),
        group,
        name,
        offset: value.offset,
        time_ms: value.time_ms,
        order: Order::Log(record.offset),
        is_history: record.offset < history_end,
    }))
}
