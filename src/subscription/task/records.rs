//! An operator's retry, reject and skip: of one record, or of those that block a key or all keys.

use std::sync::Arc;

use tracing::info;

use super::{Task, operator::Confirmation};
use crate::{
    delivery::{Absent, BreakerReport, RecordReport, RecordState, Scope},
    error::Error,
    model::{AssignmentId, Code, Notice, TopicPartition},
};

/// The record that an operator means.
#[derive(Clone, Debug)]
pub struct Target {
    pub name: TopicPartition,
    pub offset: i64,
    /// Also if a client holds it.
    pub take_back: bool,
}

/// A record as it was before an operator changed it.
#[derive(Clone, Debug)]
pub struct Found {
    pub name: TopicPartition,
    pub record: RecordReport,
    pub holder: Option<String>,
}

impl Task {
    pub(super) fn undecoded(&self, name: &TopicPartition) -> Option<(AssignmentId, RecordReport)> {
        let id = self.flowing(name)?;
        Some((id, self.life.joined()?.feed.undecoded(id)?))
    }

    /// The damaged batch that the partition stands at, and the offset behind it.
    pub(super) fn damaged(&self, name: &TopicPartition) -> Option<(AssignmentId, RecordReport, i64)> {
        let id = self.flowing(name)?;
        let (record, resume_at) = self.life.joined()?.feed.damaged(id)?;
        Some((id, record, resume_at))
    }

    fn find(&self, Target { name, offset, take_back }: &Target) -> Result<(AssignmentId, Found), Error> {
        if self.damaged(name).is_some_and(|(_, record, _)| record.offset == *offset) {
            return Err(Error::Clash(format!(
                "the batch at offset {offset} of {name} is damaged, and is asked for again and again; only `outrigger \
                 skip` gives it up"
            )));
        }
        if self.undecoded(name).is_some_and(|(_, record)| record.offset == *offset) {
            return Err(Error::Clash(format!(
                "the record at offset {offset} of {name} waits for its schema, which is asked for again and again; \
                 `outrigger reject` gives it up, unless the registry cannot answer at all"
            )));
        }
        let elsewhere = || Error::Clash(format!("{name} is starting, stopped or moving away; see `outrigger status`"));
        let id =
            self.life.joined().and_then(|joined| joined.membership.assignment.started(name)).ok_or_else(elsewhere)?;
        let record = self.delivery.record(id, *offset, self.now).map_err(|absent| {
            Error::NotFound(match absent {
                Absent::Done => format!("offset {offset} of {name} is already done, or holds no record"),
                Absent::DoneOrShelved => format!(
                    "offset {offset} of {name} is not in memory: it is done, or shelved behind an earlier record of its \
                     key; deal with that one first, which `outrigger status` names"
                ),
                Absent::NotFetched { fetched_to } => format!(
                    "offset {offset} of {name} is not fetched yet, as the next to fetch is {fetched_to}; to pass over \
                     all up to it, use `outrigger seek`"
                ),
            })
        })?;
        if record.state == RecordState::Writing {
            return Err(Error::Clash(format!(
                "the record at offset {offset} of {name} is settled, and only waits for the brokers to confirm that"
            )));
        }
        match self.holder(&record) {
            Some(holder) if !take_back => Err(is_held(name, *offset, &holder)),
            // A drain waits for a held record, so there is still time to deal with one.
            None if self.flowing(name).is_none() => Err(elsewhere()),
            holder => Ok((id, Found { name: name.clone(), record, holder })),
        }
    }

    pub fn retry(&mut self, target: &Target) -> Result<Found, Error> {
        let ((id, found), Target { name, offset, .. }) = (self.find(target)?, target);
        info!(partition = %name, offset, "an operator has a record tried again");
        self.try_again(id, std::slice::from_ref(&found));
        Ok(found)
    }

    fn try_again(&mut self, id: AssignmentId, records: &[Found]) {
        for found in records.iter().filter(|found| !found.record.is_undecodable) {
            self.delivery.retry_now(id, found.record.offset, self.now);
        }
        if let Some(Found { name, .. }) = records.iter().find(|found| found.record.is_undecodable) {
            let (start, carried) = (self.delivery.restart_point(id, self.now), self.delivery.take_carried(id));
            self.restart_at(vec![start], "an operator has the partition decoded again");
            self.delivery.adopt(self.flowing(name).expect("it has just started"), carried);
        }
    }

    /// For each flowing partition in the scope, the records that block the key, or else all that block a lane.
    fn blocking(&self, scope: &Scope, key: Option<&str>) -> Result<Vec<(AssignmentId, Vec<Found>)>, Error> {
        let names = self.life.joined().map(|joined| joined.membership.assignment.names()).unwrap_or_default();
        let mut all = Vec::new();
        for name in names.into_iter().filter(|name| scope.includes(name)) {
            let Some(id) = self.flowing(&name) else { continue };
            let mut found = Vec::new();
            for record in self.delivery.blocking_records(id, key.map(str::as_bytes), self.now) {
                match (self.holder(&record), key) {
                    _ if record.state == RecordState::Writing => {}
                    (None, _) => found.push(Found { name: name.clone(), record, holder: None }),
                    (Some(_), None) => {}
                    (Some(holder), Some(_)) => return Err(is_held(&name, record.offset, &holder)),
                }
            }
            all.push((id, found));
        }
        Ok(all)
    }

    pub fn retry_blocked(&mut self, scope: &Scope, key: Option<&str>) -> Result<Vec<Found>, Error> {
        let mut all = Vec::new();
        for (id, found) in self.blocking(scope, key)? {
            if key.is_none() {
                self.delivery.end_inherited_holds(id, self.now);
            }
            self.try_again(id, &found);
            all.extend(found);
        }
        info!(records = all.len(), "an operator has blocked records tried again");
        Ok(all)
    }

    pub fn reject(&mut self, target: &Target, reason: Arc<str>, same_schema: bool) -> Result<Found, Error> {
        if let Some((id, record)) = self.undecoded(&target.name).filter(|(_, record)| record.offset == target.offset)
            && self.life.joined_mut().is_some_and(|joined| joined.feed.give_up_undecoded(id, same_schema))
        {
            info!(partition = %target.name, offset = target.offset, same_schema, "an operator has given up a schema");
            return Ok(Found { name: target.name.clone(), record, holder: None });
        }
        let ((id, found), Target { name, offset, .. }) = (self.find(target)?, target);
        if self.spec.policy.retry.dead_letter_topic.is_none() {
            return Err(Error::Clash(
                "the subscription has no dead-letter topic; to give the record up without one, use `outrigger skip`"
                    .into(),
            ));
        }
        if !self.delivery.reject(id, *offset, reason, self.now) {
            return Err(Error::Clash(format!(
                "the record at offset {offset} of {name} has not had its turn yet; wait for that, or use `outrigger skip`"
            )));
        }
        info!(partition = %name, offset, "an operator has rejected a record");
        Ok(found)
    }

    pub fn skip(&mut self, target: &Target, dry_run: bool) -> Result<(Found, Option<Confirmation>), Error> {
        if let Some((id, record, resume_at)) = self.damaged(&target.name).filter(|it| it.1.offset == target.offset) {
            let confirmation = (!dry_run).then(|| self.skip_batch(id, target, resume_at));
            return Ok((Found { name: target.name.clone(), record, holder: None }, confirmation));
        }
        let ((id, found), &Target { ref name, offset, .. }) = (self.find(target)?, target);
        self.check_skip(id, name, offset)?;
        let skipped = [(id, vec![found.clone()])];
        Ok((found, (!dry_run).then(|| self.give_up(&skipped))))
    }

    /// Without a key it leaves the records that have not failed: those that are put off, or are only too large.
    pub fn skip_blocked(
        &mut self,
        scope: &Scope,
        key: Option<&str>,
        dry_run: bool,
    ) -> Result<(Vec<Found>, Option<Confirmation>), Error> {
        if key.is_none() && matches!(self.delivery.gate_report(self.now).breaker, BreakerReport::Open { .. }) {
            return Err(Error::Clash(
                "nearly all records fail, which looks like an outage, so good ones would be skipped; if it is the \
                 records that are bad, use `outrigger breaker off` first"
                    .into(),
            ));
        }
        let mut blocking = self.blocking(scope, key)?;
        for (id, found) in &mut blocking {
            if key.is_some() {
                found.iter().try_for_each(|found| self.check_skip(*id, &found.name, found.record.offset))?;
            } else {
                found.retain(|Found { record, .. }| match record.state {
                    RecordState::PutOff { .. } | RecordState::TooLarge => false,
                    RecordState::Parked | RecordState::DeadLettering => true,
                    _ => record.attempts > 0,
                });
            }
        }
        let confirmation = (!dry_run).then(|| self.give_up(&blocking));
        Ok((blocking.into_iter().flat_map(|(_, found)| found).collect(), confirmation))
    }

    fn check_skip(&mut self, id: AssignmentId, name: &TopicPartition, offset: i64) -> Result<(), Error> {
        self.delivery.could_store(id, offset, self.now).map_err(|why| {
            Error::Clash(format!(
                "a restart would undo a skip of offset {offset} of {name}, since {why}; deal with offset {} first",
                self.delivery.reached(id)
            ))
        })
    }

    /// Each partition's records are in order.
    fn give_up(&mut self, records: &[(AssignmentId, Vec<Found>)]) -> Confirmation {
        let mut highest = Vec::new();
        for (id, found) in records {
            let Some(Found { name, .. }) = found.first() else { continue };
            let offsets: Vec<_> = found.iter().map(|found| found.record.offset).collect();
            for &offset in &offsets {
                self.delivery.skip(*id, offset, self.now);
            }
            let message = match offsets[..] {
                [offset] => {
                    format!("an operator skipped the record at offset {offset} of {name}; it will not be processed")
                }
                _ => {
                    info!(partition = %name, ?offsets, "an operator has skipped records");
                    let count = offsets.len();
                    format!(
                        "an operator skipped {count} records of {name}, which will not be processed; the log lists them"
                    )
                }
            };
            self.notices.announce(Notice::new(Code::RecordSkipped, message).record(name, offsets[0]));
            highest.push((*id, offsets.last().copied()));
        }
        let flush = self.delivery.flush_only(&highest, self.now);
        self.confirmation(flush)
    }

    /// A restart meets the batch again for as long as a record before it is not done, and the confirmation says so.
    fn skip_batch(
        &mut self,
        id: AssignmentId,
        &Target { ref name, offset, .. }: &Target,
        resume_at: i64,
    ) -> Confirmation {
        let feed = &mut self.life.joined_mut().expect("the partition flows").feed;
        feed.skip_damage(id, &mut self.delivery, &mut self.notices, self.now);
        let message = format!(
            "an operator skipped the damaged batch at offsets {offset} to {} of {name}; its records will not be processed",
            resume_at - 1
        );
        self.notices.announce(Notice::new(Code::RecordSkipped, message).record(name, offset));
        let flush = self.delivery.flush_only(&[(id, Some(offset))], self.now);
        self.confirmation(flush)
    }
}

fn is_held(name: &TopicPartition, offset: i64, holder: &str) -> Error {
    Error::Clash(format!(
        "the record at offset {offset} of {name} is held by the client {holder:?}, which may still finish it; to take it \
         from that client, name its offset and add --take-back"
    ))
}
