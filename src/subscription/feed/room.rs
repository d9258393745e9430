//! Whether a reader may read now, from where, and how much.

use std::time::Instant;

use super::{Feed, Pass};
use crate::{
    delivery::{Delivery, Shortage},
    model::{AssignmentId, Position},
};

/// A partition that has run out of budget waits for this much, rather than being read a record at a time.
const RESUME_BYTES: usize = 4 << 10;

/// Of the room that a partition has, what the second reader leaves to the first. `taken` is what it has brought back.
fn left_for_new_records(taken: usize, bytes: usize) -> usize {
    if taken == 0 { 0 } else { taken.min(bytes / 4) + RESUME_BYTES }
}

impl Feed {
    /// Brings the partition's use of memory up to date, and returns how much more it may take.
    pub(super) fn charge(&mut self, id: AssignmentId, delivery: &Delivery) -> usize {
        self.account.charge(id, delivery.bytes(id) + self.decoding.bytes(id));
        self.account.room(id, !delivery.is_paused(id))
    }

    /// As `charge`. If memory is short, it first has delivery free some. That begins a little before a reader must stop.
    fn make_room(&mut self, id: AssignmentId, delivery: &mut Delivery, now: Instant) -> usize {
        let (room, bytes) = (self.charge(id, delivery), delivery.bytes(id));
        let is_short = |kept: usize| bytes > 0 && room < kept + RESUME_BYTES.max(bytes / 8);
        let shortage = match delivery.catch_up_demand(id) {
            Some(taken) if is_short(left_for_new_records(taken, bytes)) => Some(Shortage::CatchingUp),
            _ => is_short(0).then_some(Shortage::NewRecords),
        };
        if delivery.make_room(id, shortage, now) { self.charge(id, delivery) } else { room }
    }

    /// A reader reads through this many offsets rather than ask the broker anew further on.
    fn near(&self, id: AssignmentId) -> i64 {
        (self.near_bytes / self.bytes_per_offset(id).max(1)) as i64
    }

    /// How many bytes the reader may read now, if any.
    pub(super) fn allowance(
        &mut self,
        (id, pass): (AssignmentId, Pass),
        delivery: &mut Delivery,
        now: Instant,
    ) -> Option<usize> {
        let least = if delivery.must_read(id) { RESUME_BYTES } else { 0 };
        let room = self.make_room(id, delivery, now).max(least);
        let (bytes, reserved) = (delivery.bytes(id), self.decoding.reserved((id, pass)));
        // If all that it has is blocked, no more room will come, so it must use the little that there is.
        let is_at_work = delivery.is_at_work(id);
        let catch_up_room =
            |taken| room.saturating_sub(if is_at_work { left_for_new_records(taken, bytes) } else { 0 });
        let room = match pass {
            Pass::First => {
                let is_wanted = delivery.wants_records(id);
                let is_starved =
                    is_wanted && room < if is_at_work { RESUME_BYTES } else { 1 } && reserved == 0 && bytes > 0;
                let cannot_catch_up = delivery.catch_up_demand(id).is_some_and(|taken| catch_up_room(taken) == 0);
                delivery.set_starved(id, is_starved || cannot_catch_up, now);
                let is_crowded_out = is_wanted && room == 0 && bytes + self.decoding.bytes(id) == 0;
                if is_crowded_out && !delivery.is_paused(id) {
                    self.crowded_out.insert(self.place(id));
                }
                (is_wanted && !is_starved && !is_crowded_out).then_some(room)?
            }
            // What it has selected must get through, whether or not a shelf is still hungry.
            Pass::Again if self.decoding.is_busy((id, pass)) => room,
            Pass::Again => delivery.catch_up_demand(id).map(catch_up_room).filter(|&room| room > 0)?,
        };
        // Decoding may wait for as long as the registry is down.
        if self.decoding.go_on((id, pass), (room + reserved).max(RESUME_BYTES)) {
            return None;
        }
        match pass {
            Pass::First if delivery.could_leap(id) > self.near(id) => {
                self.move_reader((id, pass), delivery.leap(id)?, now)
            }
            Pass::First => {}
            Pass::Again => {
                let offset = delivery.place_second_reader(id, self.near(id))?;
                if self.flowing[&id].second_reader != Some(offset) {
                    self.move_reader((id, pass), Position::at(offset), now);
                }
            }
        }
        Some(self.decoding.fetchable(room))
    }
}
