//! Records that are done though an earlier record of their key may not be.
//!
//! A lane in a checkpoint, and a shelf, stand for all of a key's records from an offset on. These are the exceptions. They
//! come from acks out of order, skips, dead letters, and the ranges in the previous owner's checkpoint.

use std::{collections::BTreeMap, ops::Range};

pub struct Exceptions {
    /// By its start, each range's end. And the key for whose sake it is kept, unless that is several or unknown.
    ranges: Option<BTreeMap<i64, (i64, Option<u64>)>>,
}

impl Exceptions {
    /// Unless they are `kept`, the partition can have no shelves, and its checkpoint no lanes.
    pub fn new(kept: bool) -> Self {
        Self { ranges: kept.then(BTreeMap::new) }
    }

    #[inline]
    pub fn are_kept(&self) -> bool {
        self.ranges.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.as_ref().is_none_or(BTreeMap::is_empty)
    }

    /// A range is either added again as it is, or overlaps no other.
    pub fn add(&mut self, range: Range<i64>, key: Option<u64>) {
        if let Some(ranges) = &mut self.ranges {
            let (_, kept_for) = ranges.entry(range.start).or_insert((range.end, key));
            kept_for.take_if(|other| Some(*other) != key);
        }
    }

    pub fn contains(&self, offset: i64) -> bool {
        let before = self.ranges.as_ref().and_then(|ranges| ranges.range(..=offset).next_back());
        before.is_some_and(|(_, &(end, _))| offset < end)
    }

    /// Forgets those that no lane reaches. `lane_of` gives the offset at which a key's lane begins.
    pub fn prune(&mut self, commit_point: i64, lane_of: impl Fn(u64) -> Option<i64>) {
        if let Some(ranges) = &mut self.ranges {
            ranges.retain(|_, &mut (end, key)| key.map_or(Some(commit_point), &lane_of).is_some_and(|it| it + 1 < end));
        }
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<i64>> {
        self.ranges.iter().flatten().map(|(&start, &(end, _))| start..end)
    }
}
