//! Writes about 200 records a second, of every shape, a part of them in transactions that commit or abort.
//!
//! Which writes succeed does not matter, since the history takes its records from the log.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use fastrand::Rng;
use rdkafka::{
    ClientConfig,
    error::KafkaResult,
    message::Header,
    producer::{BaseProducer, BaseRecord, Producer},
};

use crate::support::{PATIENCE, eventually};

/// The value of each partition's last record. Only its transaction's marker follows.
pub const LAST: &[u8] = b"the last record";

/// One record in 30 has this key, and is large. Clients keep it blocked for half of the time, so it must be shelved.
pub const HOT_KEY: &[u8] = b"hot";

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Load {
    writer: Arc<Writer>,
    threads: Vec<JoinHandle<()>>,
}

struct Writer {
    config: ClientConfig,
    topic: String,
    stopped: AtomicBool,
}

impl Load {
    pub fn start(mut config: ClientConfig, topic: &str, rng: &mut Rng) -> Self {
        config.set("enable.idempotence", "true").set("sticky.partitioning.linger.ms", "0");
        let writer = Arc::new(Writer { config, topic: topic.to_owned(), stopped: AtomicBool::new(false) });
        let threads = [Writer::write_plainly, Writer::write_transactions].map(|write| {
            let (writer, mut rng) = (writer.clone(), rng.fork());
            thread::spawn(move || write(&writer, &mut rng))
        });
        Self { writer, threads: threads.into() }
    }

    pub fn finish(&mut self, partitions: i32) {
        self.writer.stopped.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        eventually("the last records to be written", || {
            let producer = self.writer.transactional("none").ok()?;
            producer.begin_transaction().ok()?;
            for partition in 0..partitions {
                producer.send(BaseRecord::<[u8], _>::to(&self.writer.topic).partition(partition).payload(LAST)).ok()?;
            }
            producer.commit_transaction(PATIENCE).ok()
        });
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.writer.stopped.store(true, Relaxed);
    }
}

impl Writer {
    fn write_plainly(&self, rng: &mut Rng) {
        let producer = |codec| self.config.clone().set("compression.type", codec).create().unwrap();
        let producers: [BaseProducer; 5] = CODECS.map(producer);
        while !self.stopped.load(Relaxed) {
            self.send(&producers[rng.usize(..producers.len())], 16, rng);
            thread::sleep(Duration::from_millis(100));
        }
        producers.iter().for_each(|producer| producer.flush(PATIENCE).unwrap());
    }

    fn write_transactions(&self, rng: &mut Rng) {
        while !self.stopped.load(Relaxed) {
            // After a failure, the next producer aborts whatever this one left open.
            if let Err(error) = self.transact(rng) {
                println!("  the transactional producer starts again: {error}");
            }
        }
    }

    fn transact(&self, rng: &mut Rng) -> KafkaResult<()> {
        let producer = self.transactional(rng.choice(CODECS).unwrap())?;
        while !self.stopped.load(Relaxed) {
            producer.begin_transaction()?;
            self.send(&producer, 20, rng);
            // While it is open it holds back all later records, which then come in a rush.
            thread::sleep(Duration::from_millis(if rng.u8(..20) == 0 { 1500 } else { 50 }));
            producer.flush(TRANSACTION_TIMEOUT)?;
            match rng.u8(..3) {
                0 => producer.abort_transaction(TRANSACTION_TIMEOUT)?,
                _ => producer.commit_transaction(TRANSACTION_TIMEOUT)?,
            }
            thread::sleep(Duration::from_millis(400));
        }
        Ok(())
    }

    fn transactional(&self, codec: &str) -> KafkaResult<BaseProducer> {
        let producer: BaseProducer =
            self.config.clone().set("transactional.id", &self.topic).set("compression.type", codec).create()?;
        producer.init_transactions(TRANSACTION_TIMEOUT)?;
        Ok(producer)
    }

    fn send(&self, producer: &BaseProducer, count: usize, rng: &mut Rng) {
        for _ in 0..count {
            let (key, value) = match rng.u8(..30) {
                0 => (Some(HOT_KEY.to_vec()), Some(rng.u32(..).to_le_bytes().repeat(6000))),
                _ => (nullable(rng, |rng| vec![0xff, rng.u8(..60)]), nullable(rng, noise)),
            };
            let mut record = BaseRecord::<[u8], [u8]>::to(&self.topic);
            (record.key, record.payload) = (key.as_deref(), value.as_deref());
            for _ in 0..rng.u8(..4) {
                let (key, value) = (rng.choice(["a", "b"]).unwrap(), nullable(rng, noise));
                let headers = record.headers.take().unwrap_or_default();
                record.headers = Some(headers.insert(Header { key, value: value.as_deref() }));
            }
            let _ = producer.send(record);
        }
        // A poll takes one delivery report, and there is at most one for each record.
        (0..count).for_each(|_| producer.poll(Duration::ZERO));
    }
}

fn nullable(rng: &mut Rng, usual: impl Fn(&mut Rng) -> Vec<u8>) -> Option<Vec<u8>> {
    match rng.u8(..20) {
        0 => None,
        1 => Some(Vec::new()),
        _ => Some(usual(rng)),
    }
}

/// Repetitive, since a producer sends uncompressed what does not shrink.
fn noise(rng: &mut Rng) -> Vec<u8> {
    rng.u32(..).to_le_bytes().repeat(rng.usize(1..30))
}
