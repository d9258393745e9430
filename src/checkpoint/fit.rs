//! Chooses what a checkpoint keeps when not all of it fits in a commit's metadata.
//!
//! What is stored as done stays so, since clients were told that it will not come again. Then come the lowest of the
//! other done records, and then what is known of the lowest failures and lanes. To leave something out can only
//! repeat records.

use super::{Anchor, Checkpoint, Done, encoded_len};

/// New acks leave one part in this many of the room to attempts and waits, and to figures that grow.
const RESERVE: usize = 16;
/// Status shows the oldest lanes, and retention takes their first records first. So this many get their hashes and
/// counts before all the failures have their turn.
const FAVOURED_LANES: usize = 20;

pub struct Fitted {
    pub checkpoint: Checkpoint,
    /// No done offset below this was left out. It is `i64::MAX` if none was.
    pub complete_to: i64,
}

/// No more ranges, lanes or troubles than this fit in `max_len` characters.
pub fn max_entries(max_len: usize) -> usize {
    max_len * 3 / 4
}

/// The highest number from `fitting` to `most` that fits, if all below one that fits do too.
fn highest(mut fitting: i64, most: i64, fits: impl Fn(i64) -> bool) -> i64 {
    if most <= fitting || fits(most) {
        return most.max(fitting);
    }
    let mut too_high = most;
    while fitting + 1 < too_high {
        let middle = fitting.midpoint(too_high);
        *if fits(middle) { &mut fitting } else { &mut too_high } = middle;
    }
    fitting
}

/// How many troubles, hashes and counts of lanes a checkpoint has.
type Extras = [usize; 3];

fn with_extras(whole: &Checkpoint, mut done: Done, [troubles, hashes, counts]: Extras) -> Checkpoint {
    for (index, lane) in done.lanes.iter_mut().filter(|lane| lane.anchor != Anchor::Gone).enumerate() {
        lane.hash.take_if(|_| index >= hashes);
        lane.records.take_if(|_| index >= counts);
    }
    Checkpoint { done, troubles: whole.troubles.iter().take(troubles).copied().collect(), ..*whole }
}

/// None if not even what is `stored` as done fits in `max_len` characters.
pub fn fit(offset: i64, whole: &Checkpoint, stored: &Done, max_len: usize) -> Option<Fitted> {
    let below = |end: i64| {
        let mut done = whole.done.below(end);
        done.add(stored.ranges.iter().map(|range| range.start.max(end)..range.end));
        done
    };
    let len = |done: Done, extras| encoded_len(offset, &with_extras(whole, done, extras));
    let (end, most) = (whole.done.end().max(offset), max_entries(max_len));
    // This spares the search a look at a million lanes.
    let beyond_room = [whole.done.lanes.get(most).map(|it| it.offset), whole.done.ranges.get(most).map(|it| it.start)];
    let last = beyond_room.into_iter().flatten().fold(end, i64::min);

    let fits = |cut, room| len(below(cut), [0; 3]) <= room;
    // Lanes can take less room than the stored ranges that they make needless, so a higher cut may be shorter.
    let lowest = [stored.horizon, stored.end()].map(|cut| cut.clamp(offset, end));
    let lowest = lowest.into_iter().find(|&cut| fits(cut, max_len))?;
    let cut = highest(lowest, last, |cut| fits(cut, max_len - max_len / RESERVE));

    let (done, mut extras) = (below(cut), [0; 3]);
    for limit in [FAVOURED_LANES, most] {
        for kind in 0..extras.len() {
            let there = if kind == 0 { whole.troubles.len() } else { done.lanes.len() };
            let count = highest(extras[kind] as i64, there.min(limit) as i64, |count| {
                let mut more = extras;
                more[kind] = count as usize;
                len(done.clone(), more) <= max_len
            });
            extras[kind] = count as usize;
        }
    }
    Some(Fitted { checkpoint: with_extras(whole, done, extras), complete_to: if cut < end { cut } else { i64::MAX } })
}
