//! Turns status and lag into the messages of `admin.proto`.

use std::time::{Duration, SystemTime};

use super::events::{duration, rate_scope, subscription};
use crate::{
    admin,
    admin::{GroupListing, Sought, TopicListing},
    delivery::{BreakerReport, LimitReport, RecordReport, RecordState},
    lag::{CatchUp, Delay, GroupReport, PartitionReport, Status, Store, now_ms},
    model::GroupMember,
    proto, push,
    subscription::{Found, Idle, PartitionSnapshot, PartitionState, Snapshot, age},
};

/// Of the records that one retry or skip has dealt with.
const LISTED_RECORDS: usize = 100;

pub fn sidecar(mut status: admin::Status, lags: &Store) -> proto::StatusResponse {
    let idle = |Idle { spec, since }: &Idle| proto::IdleSubscription {
        subscription: Some(subscription(spec)),
        no_client_since: Some((*since).into()),
        lag: lags.report_on(&spec.group, |topic| spec.topics.includes(topic), now_ms()).as_ref().map(lag),
    };
    let subscriptions = std::mem::take(&mut status.subscriptions);
    proto::StatusResponse {
        version: env!("CARGO_PKG_VERSION").into(),
        ends_are_old: status.ends_are_old,
        brokers_reachable: status.brokers_reachable,
        buffered_bytes: status.buffered_bytes as u64,
        memory_budget_bytes: status.memory_budget as u64,
        subscriptions: subscriptions.into_iter().map(|each| snapshot(each, &status)).collect(),
        idle_subscriptions: status.idle.iter().map(idle).collect(),
        endpoints: status.endpoints.iter().map(endpoint).collect(),
        brokers: status.brokers,
    }
}

fn endpoint(report: &push::Report) -> proto::EndpointStatus {
    let (since, trouble) = report.trouble.clone().unzip();
    let [median_latency, p99_latency] = report.recent_latency().map_or([None; 2], |times| times.map(duration));
    proto::EndpointStatus {
        subscription: report.name.to_string(),
        group: report.group.to_string(),
        url: report.url.clone(),
        trouble: trouble.unwrap_or_default(),
        trouble_since: since.map(Into::into),
        in_flight: report.in_flight as u32,
        limit: report.limit() as u32,
        ceiling: report.ceiling as u32,
        answers: report.endings.iter().map(|(ending, &requests)| (ending.to_string(), requests)).collect(),
        median_latency,
        p99_latency,
    }
}

impl From<Delay> for proto::Delay {
    fn from(Delay { oldest_age, catch_up }: Delay) -> Self {
        Self {
            oldest_age: oldest_age.and_then(duration),
            catch_up_in: if let CatchUp::In(time) = catch_up {
                duration(Duration::from_secs(time.as_secs()))
            } else {
                None
            },
            not_catching_up: catch_up == CatchUp::Never,
        }
    }
}

impl From<proto::Delay> for Delay {
    fn from(proto::Delay { oldest_age, catch_up_in, not_catching_up }: proto::Delay) -> Self {
        let [oldest_age, time] = [oldest_age, catch_up_in].map(|time| time?.try_into().ok());
        Self {
            oldest_age,
            catch_up: if not_catching_up { CatchUp::Never } else { time.map_or(CatchUp::Unknown, CatchUp::In) },
        }
    }
}

fn snapshot(snapshot: Snapshot, status: &admin::Status) -> proto::SubscriptionStatus {
    let Snapshot { spec, paused, gate, clients, no_client_since, partitions, conditions, recent, .. } = snapshot;
    let clients = clients.into_iter().map(|c| proto::ClientStatus {
        name: c.name,
        attached: c.attached,
        held_records: c.held as u64,
    });
    let recent = recent
        .into_iter()
        .map(|(time, notice)| proto::PastNotice { time: Some(time.into()), notice: Some(notice.into()) });
    let delays: Vec<_> = partitions.iter().map(|partition| status.delay(&spec.group, partition)).collect();
    proto::SubscriptionStatus {
        no_client_since: no_client_since.map(Into::into),
        delay: Some(Delay::worst(delays.iter().copied()).into()),
        subscription: Some(subscription(&spec)),
        paused,
        clients: clients.collect(),
        partitions: partitions.into_iter().zip(delays).map(partition).collect(),
        conditions: conditions.into_iter().map(Into::into).collect(),
        recent_notices: recent.collect(),
        breaker: Some(breaker(gate.breaker)),
        limits: gate.limits.matters().then(|| limits(gate.limits)),
        put_off_for: gate.put_off.as_ref().and_then(|(left, _)| duration(*left)),
        put_off_reason: gate.put_off.map(|(_, reason)| reason.to_string()).unwrap_or_default(),
    }
}

pub fn breaker(report: BreakerReport) -> proto::BreakerStatus {
    let status = |state: proto::BreakerState| proto::BreakerStatus { state: state.into(), ..Default::default() };
    match report {
        BreakerReport::Closed => status(proto::BreakerState::Closed),
        BreakerReport::Open { since, reason } => proto::BreakerStatus {
            open_for: duration(since),
            reason: reason.to_string(),
            ..status(proto::BreakerState::Open)
        },
        BreakerReport::Recovering => status(proto::BreakerState::Recovering),
        BreakerReport::Off { left } => {
            proto::BreakerStatus { off_for: duration(left), ..status(proto::BreakerState::Off) }
        }
    }
}

pub fn limits(LimitReport { in_force, share, by_operator, reached }: LimitReport) -> proto::LimitStatus {
    proto::LimitStatus {
        max_rate: in_force.rate.unwrap_or(0.0),
        max_rate_per_key: in_force.per_key.unwrap_or(0.0),
        rate_scope: rate_scope(in_force).into(),
        sidecar_rate: share.unwrap_or(0.0),
        by_operator,
        reached,
    }
}

fn partition((partition, delay): (PartitionSnapshot, Delay)) -> proto::PartitionStatus {
    let state = match partition.state {
        PartitionState::Starting => proto::PartitionState::Starting,
        PartitionState::Flowing => proto::PartitionState::Flowing,
        PartitionState::Paused => proto::PartitionState::Paused,
        PartitionState::Suspended => proto::PartitionState::Suspended,
        PartitionState::Draining => proto::PartitionState::Draining,
        PartitionState::Stopped => proto::PartitionState::Stopped,
        PartitionState::Stalled => proto::PartitionState::Stalled,
        PartitionState::Blocked => proto::PartitionState::Blocked,
    };
    let (backlog, blocked) = (partition.backlog(), partition.blocked().unwrap_or(0));
    let report = partition.report.unwrap_or_default();
    let shown = |shown: RecordReport| {
        let holder = partition.holders.get(&shown.offset).cloned();
        record(shown, holder)
    };
    proto::PartitionStatus {
        topic: partition.name.topic.to_string(),
        partition: Some(partition.name.partition),
        state: state.into(),
        committed_offset: report.committed,
        end_offset: partition.end,
        backlog,
        held: report.held as u64,
        waiting: report.waiting as u64,
        parked: report.rejected as u64,
        blocking: report.blocking.map(shown),
        parked_records: report.oldest_rejected.into_iter().map(shown).collect(),
        stalled_records: report.oldest_stalled.into_iter().map(shown).collect(),
        shelved: report.shelved as u64,
        blocked_keys: report.blocked_lanes as u64,
        blocked,
        blocked_records: report.oldest_blocked.into_iter().map(shown).collect(),
        paused_since: report.paused_at_ms.map(|ms| (SystemTime::UNIX_EPOCH + Duration::from_millis(ms)).into()),
        retention_left: partition.retention_left.and_then(duration),
        delay: Some(delay.into()),
    }
}

/// What a retry answers, and a skip too.
pub fn freed(found: Vec<Found>) -> proto::RetryResponse {
    let count = found.len() as u64;
    let place = |found: Found| proto::PlacedRecord {
        topic: found.name.topic.to_string(),
        partition: Some(found.name.partition),
        record: Some(record(found.record, found.holder)),
    };
    let records: Vec<_> = found.into_iter().take(LISTED_RECORDS).map(place).collect();
    let proto::PlacedRecord { topic, record, .. } = records.first().cloned().unwrap_or_default();
    proto::RetryResponse { topic, record, count, records }
}

/// The record's topic, and its status.
pub fn found(found: Found) -> (String, Option<proto::RecordStatus>) {
    (found.name.topic.to_string(), Some(record(found.record, found.holder)))
}

fn record(record: RecordReport, holder: Option<String>) -> proto::RecordStatus {
    let (state, held_for, retry_in) = match record.state {
        RecordState::Waiting => (proto::RecordState::Waiting, None, None),
        RecordState::Held { since, .. } => (proto::RecordState::Held, duration(since), None),
        RecordState::Retrying { due_in } => (proto::RecordState::Retrying, None, duration(due_in)),
        RecordState::PutOff { due_in } => (proto::RecordState::PutOff, None, duration(due_in)),
        RecordState::Limited { due_in } => (proto::RecordState::Limited, None, duration(due_in)),
        RecordState::Undecoded => (proto::RecordState::Undecoded, None, None),
        RecordState::Damaged => (proto::RecordState::Damaged, None, None),
        RecordState::TooLarge => (proto::RecordState::TooLarge, None, None),
        RecordState::Parked => (proto::RecordState::Parked, None, None),
        RecordState::Writing => (proto::RecordState::Writing, None, None),
        RecordState::DeadLettering => (proto::RecordState::DeadLettering, None, None),
    };
    proto::RecordStatus {
        offset: Some(record.offset),
        age: age(&record).and_then(duration),
        key: record.key,
        key_is_cut: record.key_is_cut,
        state: state.into(),
        attempts: record.attempts,
        last_reason: record.reason.as_deref().unwrap_or_default().into(),
        holder: holder.unwrap_or_default(),
        held_for,
        retry_in,
        waiting_behind: record.waiting_behind,
    }
}

/// The contract numbers its verdicts as Burrow does.
fn verdict(status: Status, undecided: bool) -> i32 {
    if undecided { proto::Verdict::Unspecified.into() } else { status as i32 }
}

pub fn lag(report: &GroupReport<'_>) -> proto::LagResponse {
    let partition = |partition: &PartitionReport<'_>| proto::PartitionLag {
        topic: partition.topic.to_string(),
        partition: Some(partition.partition),
        verdict: verdict(partition.status, partition.undecided || partition.is_unread),
        explanation: partition.explanation(),
        committed_offset: partition.committed(),
        end_offset: partition.end(),
        lag: partition.lag as u64,
        backlog: partition.backlog as u64,
        held_back_by: partition.held_back_by,
        member: partition.owner.map(|owner| owner.id.clone()).unwrap_or_default(),
        host: partition.owner.map(|owner| owner.address().into()).unwrap_or_default(),
        samples: partition.entries.len() as u32,
        blocked: partition.blocked as u64,
        paused: partition.paused,
        delay: Some(partition.delay.into()),
        old_for: partition.old_for.and_then(duration),
    };
    proto::LagResponse {
        group: report.group.to_string(),
        verdict: verdict(report.summary.status, report.summary.undecided),
        lag: report.summary.lag as u64,
        backlog: report.summary.backlog as u64,
        blocked: report.summary.blocked as u64,
        partitions: report.partitions.iter().map(partition).collect(),
        delay: Some(report.summary.delay.into()),
        old_for: report.summary.old_for.and_then(duration),
        trouble: String::new(),
    }
}

pub fn sought(Sought { moves, elsewhere, stopped }: Sought) -> proto::SeekResponse {
    let moves = moves.into_iter().map(|moved| proto::Move {
        topic: moved.name.topic.to_string(),
        partition: Some(moved.name.partition),
        from: moved.from,
        to: Some(moved.to),
    });
    let elsewhere = elsewhere.into_iter().map(|(name, owner)| {
        let owner = owner.unwrap_or_default();
        proto::Owner {
            topic: name.topic.to_string(),
            partition: Some(name.partition),
            host: owner.address().into(),
            member: owner.id,
        }
    });
    proto::SeekResponse { moves: moves.collect(), elsewhere: elsewhere.collect(), stopped }
}

pub fn group(GroupListing { name, members }: GroupListing) -> proto::Group {
    let member = |(member, is_this_sidecar): (GroupMember, bool)| proto::Member {
        host: member.address().into(),
        id: member.id,
        client_id: member.client_id,
        partitions: member.partitions.iter().map(Into::into).collect(),
        is_this_sidecar,
    };
    proto::Group {
        name: name.to_string(),
        trouble: members.as_ref().err().map(ToString::to_string).unwrap_or_default(),
        members: members.into_iter().flatten().map(member).collect(),
    }
}

pub fn topic(TopicListing { name, partitions, offsets }: TopicListing) -> proto::Topic {
    proto::Topic { name: name.to_string(), partitions: partitions as u32, offsets: offsets.map(|it| it.max(0) as u64) }
}
