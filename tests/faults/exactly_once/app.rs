//! What the clients of a round share: their settings, the round's orders to them, and their notes of what they did.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    sync::{Mutex, MutexGuard},
    time::SystemTime,
};

use super::{plan::Mishap, progress::Progress};
use crate::{faults::audit::Place, support::Subscribe};

pub struct App {
    pub subscribe: Subscribe,
    pub output_topic: String,
    notes: Mutex<Notes>,
}

pub struct Notes {
    /// The round adds to these, and the next client that holds a record takes one.
    pub orders: Vec<Mishap>,
    /// While the round sets this, a third of the keys are put off.
    pub blocks_many_keys: bool,
    pub mishaps: Vec<Mishap>,
    pub deliveries: Progress,
    pub acks: BTreeMap<Place, usize>,
    pub retries: usize,
    pub complaints: Vec<String>,
    ticks: u64,
    log: BufWriter<File>,
}

impl App {
    pub fn new(subscribe: Subscribe, output_topic: &str, log: &Path) -> Self {
        let notes = Notes {
            orders: Vec::new(),
            blocks_many_keys: false,
            mishaps: Vec::new(),
            deliveries: Progress::default(),
            acks: BTreeMap::new(),
            retries: 0,
            complaints: Vec::new(),
            ticks: 0,
            log: BufWriter::new(File::create(log).unwrap()),
        };
        Self { subscribe, output_topic: output_topic.to_owned(), notes: Mutex::new(notes) }
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap()
    }
}

impl Notes {
    /// A number that is higher than all before it.
    pub fn tick(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks
    }

    /// With the time as the sidecars' logs give it.
    pub fn log(&mut self, news: &str) {
        writeln!(self.log, "{} {news}", humantime::format_rfc3339_micros(SystemTime::now())).unwrap();
    }

    pub fn flush_log(&mut self) {
        self.log.flush().unwrap();
    }
}
