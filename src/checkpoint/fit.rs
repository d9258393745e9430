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

#[derive(Clone, Copy)]
pub struct Terms<'a> {
    /// In characters.
    pub max_len: usize,
    /// What the store has as done now.
    pub stored: &'a Done,
    /// So many of the first troubles are of records that block their lanes. The others matter least.
    pub lanes_with_troubles: usize,
    /// Anchors are then likely to leave the log, and a lane with no hash would repeat all that is done above it.
    pub may_be_compacted: bool,
}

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

#[derive(Clone, Copy)]
enum Extra {
    Troubles,
    OwnHashes,
    /// All of the hashes that are not the lanes' own, or none.
    Pool,
    Counts,
}

/// How many of each `Extra` a checkpoint has.
type Extras = [usize; 4];

fn with_extras(whole: &Checkpoint, mut done: Done, [troubles, hashes, pool, counts]: Extras) -> Checkpoint {
    let (inherited_pool, mut pooled) = (std::mem::take(&mut done.pooled_hashes), Vec::new());
    let mut is_any_unknown = false;
    for (index, lane) in done.lanes.iter_mut().filter(|lane| lane.anchor != Anchor::Gone).enumerate() {
        is_any_unknown |= lane.hash.is_none();
        pooled.extend(lane.hash.take_if(|_| index >= hashes || is_any_unknown));
        lane.records.take_if(|_| index >= counts);
    }
    if pool > 0 && !(is_any_unknown && inherited_pool.is_empty()) {
        pooled.extend(inherited_pool.into_iter().filter(|_| is_any_unknown));
        pooled.sort_unstable();
        pooled.dedup();
        done.pooled_hashes = pooled;
    }
    let mut troubles: Vec<_> = whole.troubles.iter().take(troubles).copied().collect();
    troubles.sort_by_key(|trouble| trouble.offset);
    Checkpoint { done, troubles, ..*whole }
}

/// None if not even what is stored as done fits.
pub fn fit(offset: i64, whole: &Checkpoint, terms: Terms<'_>) -> Option<Fitted> {
    let Terms { max_len, stored, lanes_with_troubles, may_be_compacted } = terms;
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

    let fits = |cut, room| len(below(cut), [0; 4]) <= room;
    // Lanes can take less room than the stored ranges that they make needless, so a higher cut may be shorter.
    let lowest = [stored.horizon, stored.end()].map(|cut| cut.clamp(offset, end));
    let lowest = lowest.into_iter().find(|&cut| fits(cut, max_len))?;
    let cut = highest(lowest, last, |cut| fits(cut, max_len - max_len / RESERVE));

    let done = below(cut);
    let all = [whole.troubles.len().min(most), done.lanes.len(), 1, done.lanes.len()];
    let mut extras = if len(done.clone(), all) <= max_len { all } else { [0; 4] };
    for (extra, limit) in [
        (Extra::Troubles, FAVOURED_LANES.min(lanes_with_troubles)),
        (Extra::OwnHashes, FAVOURED_LANES),
        (Extra::Counts, FAVOURED_LANES),
        (Extra::Pool, may_be_compacted.into()),
        (Extra::Troubles, lanes_with_troubles),
        (Extra::Pool, 1),
        (Extra::OwnHashes, most),
        (Extra::Counts, most),
        (Extra::Troubles, most),
    ] {
        let index = extra as usize;
        extras[index] = highest(extras[index] as i64, all[index].min(limit) as i64, |count| {
            let mut more = extras;
            more[index] = count as usize;
            len(done.clone(), more) <= max_len
        }) as usize;
    }
    Some(Fitted { checkpoint: with_extras(whole, done, extras), complete_to: if cut < end { cut } else { i64::MAX } })
}
