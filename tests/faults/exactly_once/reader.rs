//! Runs Java's consumer on a round's three topics, and keeps what it reads.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::Stdio,
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use super::{
    judge::Logs,
    progress::Progress,
    records::{Input, Output},
};
use crate::support::{
    Entry, Topic, eventually_eq,
    kafka::{QUICK_JVM, Tethered, classpath},
};

/// The key of each partition's last record.
const LAST: &str = "last";

pub struct Topics {
    pub inputs: Topic,
    pub outputs: Topic,
    pub dead_letters: Topic,
}

impl Topics {
    pub fn all(&self) -> [&Topic; 3] {
        [&self.inputs, &self.outputs, &self.dead_letters]
    }
}

#[derive(Default)]
pub struct Seen {
    pub logs: Logs,
    /// By the attempts whose outputs have become visible.
    pub progress: Progress,
    ended_partitions: i32,
}

pub struct Reader {
    seen: Arc<Mutex<Seen>>,
    _java: Tethered,
}

impl Reader {
    /// It copies what it reads into `folder`.
    pub fn start(brokers: &str, topics: &Topics, folder: &Path) -> Self {
        let names = topics.all().map(|topic| topic.name.clone());
        let mut java = Tethered::command("java");
        java.args(QUICK_JVM).arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn").arg("-cp").arg(classpath());
        java.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faults/exactly_once/Reader.java"));
        java.arg(brokers).args(&names).stdout(Stdio::piped()).stderr(File::create(folder.join("reader.log")).unwrap());
        let mut java = Tethered::spawn(&mut java);

        let (lines, seen) = (BufReader::new(java.child.stdout.take().unwrap()).lines(), Arc::<Mutex<Seen>>::default());
        let (mut copy, shared) = (File::create(folder.join("read.tsv")).unwrap(), seen.clone());
        thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                copy.write_all(format!("{line}\n").as_bytes()).unwrap();
                shared.lock().unwrap().note(&line, &names);
            }
        });
        Self { seen, _java: java }
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap()
    }

    /// Appends a last record to each partition. Java gives it only when every transaction before it has ended.
    pub fn read_to_the_end(&self, topics: &Topics) {
        for topic in topics.all() {
            topic.write((0..topic.partitions).map(|partition| Entry::of("").key(LAST).partition(partition)));
        }
        let partitions = topics.all().iter().map(|topic| topic.partitions).sum();
        eventually_eq("the partitions that Java has read to their end", partitions, || self.seen().ended_partitions);
    }
}

impl Seen {
    fn note(&mut self, line: &str, [inputs, outputs, _]: &[String; 3]) {
        let fields: Vec<_> = line.split('\t').collect();
        let [topic, partition, offset, key, value, source_partition, source_offset] = fields[..] else {
            panic!("Java printed {line:?}")
        };
        let place = |partition: &str, offset: &str| (partition.parse().unwrap(), offset.parse().unwrap());
        if key == LAST {
            self.ended_partitions += 1;
        } else if topic == inputs {
            self.logs.inputs.insert(place(partition, offset), (key.to_owned(), Input::parse(value.as_bytes())));
        } else if topic == outputs {
            let output = Output::parse(value);
            self.progress.note(output.sidecar, output.input.0, output.attempt);
            self.logs.outputs.push((key.to_owned(), output));
        } else {
            self.logs.dead_letters.push(place(source_partition, source_offset));
        }
    }
}
