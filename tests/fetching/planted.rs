//! A broker whose files the cases may change, with logs that `Logs.java` has put on its disk.
//!
//! Kafka 4 still serves the message formats 0 and 1 but no longer takes them from a producer. Writing the segments
//! directly also lets a seed decide where transactions end and what compaction has left.

use std::{env, fs, sync::LazyLock};

use rdkafka::{Offset, TopicPartitionList, admin::AdminOptions};

use crate::support::{
    kafka::{Tethered, block_on},
    *,
};

/// `Logs.java` writes a partition of each topic for each of its kinds of batch.
const KINDS: i32 = 17;

/// librdkafka writes one more partition of `MIXED` with each of these.
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

/// Topics, with their numbers of partitions. Each partition of the first has the offsets 0 to 19 in its first batch.
pub const MIXED: (&str, i32) = ("mixed", KINDS + CODECS.len() as i32);
pub const LARGE: (&str, i32) = ("large", KINDS);

/// Set `OUTRIGGER_LOG_SEED` to try other logs.
pub fn seed() -> u64 {
    env::var("OUTRIGGER_LOG_SEED").map_or(1, |seed| seed.parse().expect("OUTRIGGER_LOG_SEED is no number"))
}

pub fn planted() -> &'static Kafka {
    static BROKER: LazyLock<Kafka> = LazyLock::new(start);
    &BROKER
}

/// Runs `Logs.java`, and returns what it printed.
pub fn run_logs(args: &[&str]) -> String {
    let mut java = Tethered::command("java");
    java.args(kafka::QUICK_JVM).arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    java.arg("-cp").arg(kafka::classpath()).arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fetching/Logs.java"));
    let mut process = Process::spawn(java.args(args));
    kafka::retry("run Logs.java", || if process.is_running() { Err("it still runs") } else { Ok(()) });
    assert!(process.wait().success(), "Logs.java failed");
    process.stdout()
}

/// One of the planted topics, with a group of its own.
pub fn topic_on(kafka: &Kafka, (name, partitions): (&str, i32)) -> Topic {
    Topic { name: name.to_owned(), ..Topic::planned(kafka, partitions) }
}

fn start() -> Kafka {
    let mut kafka = Kafka::start(&kafka::Options { jvm_flags: kafka::QUICK_JVM, ..Default::default() });
    for (name, partitions) in [MIXED, LARGE] {
        kafka.create_topic(name, partitions, &[]);
    }
    kafka.stop();
    let data = kafka.data_dir();
    let written = run_logs(&["write", data.to_str().unwrap(), &seed().to_string(), MIXED.0, LARGE.0]);
    // Without this file the broker goes through every segment, and so learns of the transactions.
    fs::remove_file(data.join(".kafka_cleanshutdown")).unwrap();
    kafka.restart();

    let written: Vec<i64> = written.lines().map(|end| end.parse().unwrap()).collect();
    let served = [MIXED, LARGE].map(|(name, _)| kafka.end_offsets(name, KINDS)).concat();
    assert_eq!(served, written, "the broker has cut off what it could not read");
    write_with_librdkafka(&topic_on(&kafka, MIXED));
    delete_heads(&kafka);
    kafka
}

fn write_with_librdkafka(topic: &Topic) {
    let mut random = fastrand::Rng::with_seed(seed());
    let mut field = || (random.u8(..6) > 0).then(|| random.u8(..).to_string().repeat(random.usize(..40)).into_bytes());
    for (partition, codec) in (KINDS..).zip(CODECS) {
        let entry = |_| Entry {
            partition,
            key: field(),
            value: field(),
            headers: vec![("trace", field()), ("trace", field())],
            timestamp_ms: None,
        };
        let properties = [("compression.type", codec), ("batch.num.messages", "20"), ("linger.ms", "10000")];
        topic.writer(&properties).write((0..400).map(entry));
    }
}

/// Every other partition then begins within its first batch.
fn delete_heads(kafka: &Kafka) {
    let mut below = TopicPartitionList::new();
    for partition in (1..MIXED.1).step_by(2) {
        below.add_partition_offset(MIXED.0, partition, Offset::Offset(3)).unwrap();
    }
    let options = AdminOptions::new().request_timeout(Some(PATIENCE));
    let starts = block_on(kafka.admin().delete_records(&below, &options)).unwrap();
    assert!(starts.elements().iter().all(|start| start.offset() == Offset::Offset(3)), "{starts:?}");
}
