//! The notices about what holds a subscription back: an operator, the breaker, a client's "not now", or work that hangs.
//! Also the warning that what is held back may be deleted.

use std::time::Duration;

use humantime::format_duration;

use super::Task;
use crate::{
    delivery::{BreakerReport, GateReport, RecordState},
    model::{Code, Notice, quoted},
    subscription::member::Oldest,
};

/// An API that asks for a second's rest again and again must not fill the log.
const NOTEWORTHY_PUT_OFF: Duration = Duration::from_secs(9);

fn rough(duration: Duration) -> humantime::FormattedDuration {
    format_duration(Duration::from_secs(duration.as_secs_f64().ceil() as u64))
}

impl Task {
    pub(super) fn show_holds(&mut self) {
        let (group, pauses) = (&self.spec.group, self.delivery.pauses());
        let which = if pauses.all() { "this sidecar's" } else { "some of this sidecar's" };
        self.notices.set(Code::Paused, self.delivery.is_any_paused(), || {
            format!("an operator has paused {which} partitions of the group {group:?}; `outrigger resume` ends that")
        });

        let GateReport { breaker, limits, put_off } = self.delivery.gate_report(self.now);
        self.notices.set(Code::Limited, limits.by_operator, || {
            format!(
                "an operator has changed the rate limits; `outrigger limit --group {} --reset` ends that",
                quoted(group)
            )
        });
        match &breaker {
            BreakerReport::Open { reason, .. } => {
                let message = format!(
                    "nearly all records fail, which looks like an outage, so no attempts are counted and only probes \
                     are sent until one succeeds; if it is the records that are bad, `outrigger breaker off --group {}` \
                     lets them be rejected",
                    quoted(group)
                );
                self.notices.raise(Notice::new(Code::BreakerOpen, message).private(because("the commonest", reason)));
            }
            _ => self.notices.clear(Code::BreakerOpen),
        }
        match breaker {
            BreakerReport::Off { left } => {
                let message = format!(
                    "an operator has turned the breaker off for another {}, so an outage would reject good records; \
                     `outrigger breaker on --group {}` ends that",
                    rough(left),
                    quoted(group)
                );
                self.notices.raise(Notice::new(Code::BreakerOff, message));
            }
            _ => self.notices.clear(Code::BreakerOff),
        }
        match put_off.filter(|(left, _)| *left >= NOTEWORTHY_PUT_OFF || self.notices.holds(Code::PutOff)) {
            Some((left, reason)) => {
                let message = format!(
                    "a client has put off the whole subscription for another {}; `outrigger resume` ends that",
                    rough(left)
                );
                self.notices.raise(Notice::new(Code::PutOff, message).private(because("its", &reason)));
            }
            None => self.notices.clear(Code::PutOff),
        }
    }

    pub(super) fn show_retention(&mut self) {
        let Some(joined) = self.life.joined_mut() else { return };
        let time = self.delivery.clock(self.now).unix_time;
        let oldest = joined.membership.assignment.states(&self.delivery).filter_map(|(name, _, id)| {
            let (id, (offset, timestamp_ms)) = (id?, self.delivery.oldest(id?)?);
            Some(Oldest {
                name: name.clone(),
                offset,
                age: u64::try_from(timestamp_ms)
                    .ok()
                    .map(|written| time.saturating_sub(Duration::from_millis(written))),
                has_shelves: self.delivery.has_shelves(id),
                is_short_of_room: self.delivery.is_checkpoint_short_of_room(id),
                bytes_per_offset: joined.feed.bytes_per_offset(id),
            })
        });
        let oldest: Vec<_> = oldest.collect();
        for Oldest { name, .. } in &oldest {
            let id = joined.membership.assignment.started(name).expect("it has a record");
            self.delivery.set_compacted(id, joined.membership.retention.may_be_compacted(name));
        }
        joined.membership.watch_retention(oldest, &mut self.notices, self.now);
    }

    /// The oldest stalled record speaks for its partition.
    pub(super) fn show_stalls(&mut self) {
        let Some(joined) = self.life.joined() else { return };
        let mut stalls = Vec::new();
        for (name, _, id) in joined.membership.assignment.states(&self.delivery) {
            let Some((id, offset)) = id.and_then(|id| Some((id, self.delivery.stalled(id, self.now).next()?))) else {
                continue;
            };
            let record = self.delivery.record(id, offset, self.now).expect("a client holds it");
            let RecordState::Held { by, since } = record.state else { unreachable!("a client holds it") };
            let message = format!(
                "the client {:?} has held the record at offset {offset} of {name} for {} without finishing it, which \
                 holds up its lane; restart that client, or give the record up with `outrigger skip --group {} --topic {} \
                 --partition {} --offset {offset} --take-back`",
                self.clients.name(by),
                rough(since),
                quoted(&self.spec.group),
                name.topic,
                name.partition
            );
            let notice = Notice::new(Code::RecordStalled, message).record(name, offset).subject(&offset.to_string());
            stalls.push(notice.private(because("its last", record.reason.as_deref().unwrap_or_default())));
        }
        self.notices.replace(|notice| notice.code == Code::RecordStalled, stalls);
    }
}

fn because(whose: &str, reason: &str) -> String {
    if reason.is_empty() { String::new() } else { format!("; {whose} reason is {reason:?}") }
}
