//! The records that are not done and not in memory. A *shelf* stands for all of one key's records between two offsets.
//!
//! A second reader goes over the log again for them. It has one position, and serves every shelf that it comes by. It
//! goes on while any shelf at its position is hungry, and otherwise moves to the lowest one that is.

use std::collections::BTreeMap;

use crate::model::Position;

pub struct Shelf {
    /// Of a record that has its key and is not on it. A checkpoint can name the key by that record.
    pub previous: Position,
    /// As `checkpoint::key_hash`.
    pub hash: u16,
    pub from: i64,
    /// The lanes' cursor has passed this.
    pub until: i64,
    /// It lacks those of a stretch that was never read, until the previous owner's count is added.
    records: u64,
    /// Its lane is free and runs low.
    hungry: bool,
    /// The read that is on its way has all of its records from `from` on.
    boarded: bool,
    /// Rises each time that it is boarded.
    served: u64,
}

impl Shelf {
    pub fn records(&self) -> u64 {
        self.records
    }

    pub fn is_hungry(&self) -> bool {
        self.hungry
    }
}

#[derive(Default)]
pub struct Shelves {
    /// By `Lanes::hash`.
    all: BTreeMap<u64, Shelf>,
    hungry: usize,
    records: u64,
    /// The offset that the second reader reads next.
    reader: Option<i64>,
    reads: u64,
}

impl Shelves {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u64, &Shelf)> {
        self.all.iter().map(|(&key, shelf)| (key, shelf))
    }

    pub fn get(&self, key: u64) -> Option<&Shelf> {
        self.all.get(&key)
    }

    pub fn any_hungry(&self) -> bool {
        self.hungry > 0
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    /// Puts the key's records at these offsets on its shelf. `previous` is its last record before them.
    pub fn put(&mut self, key: u64, (previous, hash): (Position, u16), (from, until): (i64, i64)) {
        let new = Shelf { previous, hash, from, until, records: 0, hungry: false, boarded: false, served: 0 };
        let shelf = self.all.entry(key).or_insert(new);
        if from < shelf.from {
            (shelf.previous, shelf.from, shelf.boarded) = (previous, from, false);
        }
        shelf.until = shelf.until.max(until);
    }

    /// The cursor has come to a record of a key that has a shelf.
    pub fn take_in(&mut self, key: u64, offset: i64) {
        let shelf = self.all.get_mut(&key).expect("the caller looked");
        (shelf.until, shelf.records, self.records) = (offset + 1, shelf.records + 1, self.records + 1);
    }

    /// Adds to the count of the key's shelf, if it has one.
    pub fn count(&mut self, key: u64, records: u64) {
        if let Some(shelf) = self.all.get_mut(&key) {
            shelf.records += records;
            self.records += records;
        }
    }

    pub fn set_hungry(&mut self, key: u64, hungry: bool) {
        if let Some(shelf) = self.all.get_mut(&key) {
            self.hungry = self.hungry + usize::from(hungry) - usize::from(std::mem::replace(&mut shelf.hungry, hungry));
        }
    }

    pub fn reader(&self) -> Option<i64> {
        self.reader
    }

    pub fn move_reader(&mut self, offset: i64) {
        self.reader = Some(offset);
    }

    /// Moves the reader to the hungry shelf that has been left out for longest, among those that `starve`.
    pub fn give_turn(&mut self, starves: impl Fn(u64) -> bool) {
        let left_out = self.iter().filter(|&(key, it)| it.hungry && Some(it.from) != self.reader && starves(key));
        if let Some((_, shelf)) = left_out.min_by_key(|(_, shelf)| (shelf.served, shelf.from)) {
            self.reader = Some(shelf.from);
        }
    }

    /// The reader has read up to `end`. The shelves that begin in that stretch get its records, if they are `willing`.
    pub fn board(&mut self, end: i64, willing: impl Fn(u64) -> bool) {
        let start = self.reader.replace(end).expect("the reader was sent somewhere");
        self.reads += 1;
        for (&key, shelf) in &mut self.all {
            shelf.boarded = (start..end).contains(&shelf.from) && willing(key);
            if shelf.boarded {
                shelf.served = self.reads;
            }
        }
    }

    /// A shelf can grow before the read arrives, so this does not look at its end.
    pub fn expects(&self, key: u64, offset: i64) -> bool {
        self.all.get(&key).is_some_and(|shelf| shelf.boarded && shelf.from <= offset)
    }

    /// None unless the record was on a shelf that has boarded. Otherwise whether that shelf had counted it.
    pub fn take_out(&mut self, key: u64, record: Position) -> Option<bool> {
        let shelf = self.all.get_mut(&key).filter(|it| it.boarded && (it.from..it.until).contains(&record.offset))?;
        let counted = shelf.records.min(1);
        (shelf.previous, shelf.records, self.records) = (record, shelf.records - counted, self.records - counted);
        Some(counted > 0)
    }

    /// Those that have boarded have all their records below `offset` in memory. The empty ones go, and their keys get
    /// their records from the cursor again.
    pub fn arrive(&mut self, offset: i64) {
        self.all.retain(|_, shelf| {
            if shelf.boarded {
                shelf.from = shelf.from.max(offset);
            }
            let stays = shelf.from < shelf.until;
            if !stays {
                self.hungry -= usize::from(shelf.hungry);
                self.records -= shelf.records;
            }
            stays
        });
        self.reader.take_if(|_| self.all.is_empty());
    }
}
