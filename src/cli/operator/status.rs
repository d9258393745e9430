//! `outrigger status`. It shows each subscription once, with the partitions of all the sidecars.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use bytesize::ByteSize;

use super::{
    Sidecars,
    fleet::{Fleet, Outcome, fail},
    show::{self, record, rough, word},
};
use crate::{
    cli::{
        Failure,
        table::{or_dash, print_table, say, warn},
    },
    lag::Delay,
    model, proto,
    proto::BreakerState,
};

const SHOWN_NOTICES: usize = 5;
/// Of each partition, unless there is only one.
const SHOWN_BLOCKED: usize = 10;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Options {
    #[command(flatten)]
    sidecars: Sidecars,
    /// Only this group. It may be stopped
    #[arg(long)]
    group: Option<String>,
    /// Only this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only this partition
    #[arg(long)]
    partition: Option<i32>,
}

/// One subscription, as each sidecar has it. The sidecar's address is empty if there is no other.
#[derive(Default)]
struct Merged<'a> {
    running: Vec<(&'a str, &'a proto::SubscriptionStatus)>,
    idle: Vec<(&'a str, &'a proto::IdleSubscription)>,
}

pub async fn run(Options { sidecars, group, topic, partition }: Options) -> Result<(), Failure> {
    let fleet = sidecars.connect().await?;
    let request = proto::StatusRequest {
        group: group.clone().unwrap_or_default(),
        topic: topic.clone().unwrap_or_default(),
        partition,
    };
    let Outcome { answers, failures, reached } = fleet.ask(async |mut it| it.status(request.clone()).await).await;
    let merged = merge(&answers, fleet.is_one());
    let runs_nowhere = merged.values().all(|subscription| subscription.running.is_empty());
    let has_brokers = answers.iter().all(|(_, status)| status.brokers_reachable != Some(false));
    let outside = match &group {
        Some(group) if runs_nowhere && has_brokers && !sidecars.json => look_from_outside(&fleet, group).await,
        _ => None,
    };
    sidecars.print("StatusResponse", &answers, || {
        answers.iter().for_each(|(address, status)| sidecar(address, status));
        merged.iter().for_each(|((group, topics), subscription)| subscription.print(group, topics));
        if let Some((members, lag)) = &outside {
            say("");
            say(if *members == 0 { "The group is stopped: it has no members." } else { "The group runs elsewhere." });
            show::lag(lag);
        } else if merged.is_empty() && group.is_some() {
            let cause =
                if has_brokers { "no offsets of it were found; check its name" } else { "the brokers do not answer" };
            say(format!("No subscription of that group runs here, and {cause}."));
        } else if merged.is_empty() && answers.iter().all(|(_, status)| status.endpoints.is_empty()) {
            say("No subscription to show. One starts when a client attaches.");
        }
    });
    if has_brokers && partition.is_none() {
        let groups: BTreeSet<_> = merged.keys().map(|(group, _)| *group).chain(group.as_deref()).collect();
        let rest = fleet.find_the_rest(&reached, &Vec::from_iter(groups), topic.as_deref()).await;
        rest.unwrap_or_else(|doubt| vec![doubt]).iter().for_each(|sentence| warn(format!("warning: {sentence}")));
    }
    fail(&[fleet.unreached.clone(), failures].concat())
}

/// How many members the group has, and its lag.
async fn look_from_outside(fleet: &Fleet, group: &str) -> Option<(usize, proto::LagResponse)> {
    let request = proto::GroupsRequest { groups: vec![group.into()] };
    let described =
        fleet.ask_any(async |mut client| client.groups(request.clone()).await).await.ok()?.1.groups.pop()?;
    let request = proto::LagRequest { group: Some(described.name).filter(|_| described.trouble.is_empty())? };
    let (_, lag) = fleet.ask_any(async |mut client| client.lag(request.clone()).await).await.ok()?;
    Some((described.members.len(), lag))
}

/// By group and topics.
fn merge<'a>(answers: &'a [(&str, proto::StatusResponse)], is_one: bool) -> BTreeMap<(&'a str, String), Merged<'a>> {
    let key = |spec: &'a Option<proto::Subscription>| {
        let Some(spec) = spec else { return Default::default() };
        (
            &*spec.group,
            if spec.topics.is_empty() { format!("/{}/", spec.topic_pattern) } else { spec.topics.join(", ") },
        )
    };
    let mut merged = BTreeMap::<_, Merged<'_>>::new();
    for (address, status) in answers {
        let address = if is_one { "" } else { *address };
        for running in &status.subscriptions {
            merged.entry(key(&running.subscription)).or_default().running.push((address, running));
        }
        for idle in &status.idle_subscriptions {
            merged.entry(key(&idle.subscription)).or_default().idle.push((address, idle));
        }
    }
    merged
}

fn sidecar(address: &str, status: &proto::StatusResponse) {
    let reach =
        status.brokers_reachable.map_or("not in use", |reachable| if reachable { "reachable" } else { "UNREACHABLE" });
    let (buffered, budget) = (ByteSize(status.buffered_bytes), ByteSize(status.memory_budget_bytes));
    say(format!(
        "Sidecar {address}, version {}: brokers {} {reach}; {buffered} of {budget} buffered",
        status.version, status.brokers
    ));
    if status.ends_are_old {
        say("The brokers did not tell where every partition ends, so some backlogs may be larger than shown.");
    }
    status.endpoints.iter().for_each(endpoint);
}

fn endpoint(status: &proto::EndpointStatus) {
    let proto::EndpointStatus { subscription, url, in_flight, limit, ceiling, .. } = status;
    say(format!("Subscription {subscription} pushes to {url}: {in_flight} requests out; limit {limit} of {ceiling}"));
    if let Some(since) = time(status.trouble_since) {
        say(format!("  WAITING for {}: {}", model::rough(since.elapsed().unwrap_or_default()), status.trouble));
    }
    let answers: BTreeSet<_> =
        status.answers.iter().map(|(ending, requests)| format!("{ending}: {requests}")).collect();
    if !answers.is_empty() {
        say(format!("  Answers: {}", Vec::from_iter(answers).join(", ")));
    }
    if let [Some(median), Some(slow)] = [status.median_latency, status.p99_latency].map(|it| it?.try_into().ok()) {
        say(format!("  Latency: median {}, 99th percentile {}", model::brief(median), model::brief(slow)));
    }
}

fn at(address: &str) -> String {
    if address.is_empty() { String::new() } else { format!(" at {address}") }
}

fn time(time: Option<prost_types::Timestamp>) -> Option<SystemTime> {
    time?.try_into().ok()
}

fn say_no_client(address: &str, since: SystemTime) {
    let ago = model::rough(since.elapsed().unwrap_or_default());
    say(format!("No client{} since {} ({ago} ago).", at(address), humantime::format_rfc3339_seconds(since)));
}

impl Merged<'_> {
    fn print(&self, group: &str, topics: &str) {
        let specs =
            self.running.iter().map(|(_, it)| &it.subscription).chain(self.idle.iter().map(|(_, it)| &it.subscription));
        let ordering = specs.flatten().next().map(|spec| {
            word(spec.ordering().as_str_name()).to_lowercase() + if spec.exactly_once { "; exactly once" } else { "" }
        });
        let paused = if self.running.iter().any(|(_, status)| status.paused) { "; PAUSED" } else { "" };
        say("");
        say(format!("Group {group} reads {topics}; ordering: {}{paused}", ordering.unwrap_or_default()));
        for (address, since) in self.idle.iter().filter_map(|(at, idle)| Some((at, time(idle.no_client_since)?))) {
            say_no_client(address, since);
        }
        if !self.running.is_empty() {
            self.running.iter().for_each(|(address, status)| clients_and_gate(address, status));
            self.print_partitions();
            self.print_notices();
        } else if let Some(lag) = self.idle.iter().find_map(|(_, idle)| idle.lag.as_ref()) {
            let old = lag.old_for.map(|time| format!(" That figure is {} OLD.", rough(time))).unwrap_or_default();
            say(format!("The backlog is {}.{old}", lag.backlog));
            show::say_delay(lag.delay.unwrap_or_default().into());
        }
    }

    fn print_partitions(&self) {
        let each =
            self.running.iter().flat_map(|(address, status)| status.partitions.iter().map(move |p| (*address, p)));
        let mut rows: Vec<_> = each.collect();
        rows.sort_by_key(|(_, p)| (&p.topic, p.partition));
        if !rows.is_empty() {
            show::say_delay(Delay::worst(rows.iter().map(|(_, p)| p.delay.unwrap_or_default().into())));
        }
        let row = |&(address, p): &(&str, &proto::PartitionStatus)| {
            let [held, waiting, parked, blocked, shelved] =
                [p.held, p.waiting, p.parked, p.blocked, p.shelved].map(|count| count.to_string());
            let [committed, end] = [p.committed_offset, p.end_offset].map(or_dash);
            let (topic, partition) = (p.topic.clone(), p.partition().to_string());
            let (state, backlog) = (word(p.state().as_str_name()).to_lowercase(), or_dash(p.backlog));
            let ([age, catches_up], at) = (show::delay_cells(p.delay), address.into());
            [
                topic, partition, state, committed, end, backlog, held, waiting, parked, blocked, shelved, age,
                catches_up, at,
            ]
        };
        say("");
        print_table(COLUMNS, rows.iter().map(row));

        let partitions = || rows.iter().map(|(_, partition)| *partition);
        let placed =
            |(p, found): (&proto::PartitionStatus, _)| format!("{}[{}] {}", p.topic, p.partition(), record(found));
        section("Blocking", partitions().filter_map(|p| Some((p, p.blocking.as_ref()?))).map(placed));
        let most = if rows.len() == 1 { usize::MAX } else { SHOWN_BLOCKED };
        section("Also blocked", partitions().flat_map(|p| also_blocked(p, most)));
        let paused = partitions().filter_map(|p| Some((p, humantime::format_rfc3339_seconds(time(p.paused_since)?))));
        section("Paused", paused.map(|(p, time)| format!("{}[{}] since {time}", p.topic, p.partition())));
        section(
            "Stalled",
            partitions().flat_map(|p| p.stalled_records.iter().map(move |found| (p, found))).map(placed),
        );
    }

    fn print_notices(&self) {
        let line =
            |address: &str, notice: &proto::Notice| format!("{}{}: {}", notice.code, at(address), notice.message);
        let (mut conditions, mut recent) = (Vec::new(), Vec::new());
        for (address, status) in &self.running {
            conditions.extend(status.conditions.iter().map(|notice| line(address, notice)));
            let past = status.recent_notices.iter();
            recent.extend(past.filter_map(|past| Some((time(past.time)?, line(address, past.notice.as_ref()?)))));
        }
        section("Conditions", conditions.into_iter());
        recent.sort_by_key(|(time, _)| *time);
        let latest = recent.iter().skip(recent.len().saturating_sub(SHOWN_NOTICES));
        section(
            "Recent notices",
            latest.map(|(time, line)| format!("{} {line}", humantime::format_rfc3339_seconds(*time))),
        );
    }
}

const COLUMNS: [&str; 14] = [
    "TOPIC",
    "PARTITION",
    "STATE",
    "COMMITTED",
    "END",
    "BACKLOG",
    "HELD",
    "WAITING",
    "PARKED",
    "BLOCKED",
    "SHELVED",
    "OLDEST",
    "CAUGHT UP",
    "SIDECAR",
];

fn clients_and_gate(address: &str, status: &proto::SubscriptionStatus) {
    let client = |client: &proto::ClientStatus| {
        format!("{} holds {}{}", client.name, client.held_records, if client.attached { "" } else { " (not attached)" })
    };
    let (clients, at): (Vec<_>, _) = (status.clients.iter().map(client).collect(), at(address));
    match time(status.no_client_since) {
        Some(since) => say_no_client(address, since),
        None => say(format!("Clients{at}: {}", if clients.is_empty() { "none".into() } else { clients.join("; ") })),
    }
    if let Some(found) = status.breaker.as_ref().filter(|found| found.state() != BreakerState::Closed) {
        say(format!("Breaker{at}: {}", show::breaker(found)));
    }
    if let Some(found) = &status.limits {
        say(format!("Rate limit{at}: {}", show::limits(found)));
    }
    if let Some(left) = status.put_off_for {
        say(format!("Put off by a client{at} for another {}; reason {:?}", rough(left), status.put_off_reason));
    }
}

/// The partition's blocked keys, but for the one that is shown as blocking.
fn also_blocked(p: &proto::PartitionStatus, most: usize) -> Vec<String> {
    let (name, shown) =
        (format!("{}[{}]", p.topic, p.partition()), &p.blocked_records[..p.blocked_records.len().min(most)]);
    let others =
        shown.iter().filter(|found| p.blocking.as_ref().is_none_or(|blocking| blocking.offset != found.offset));
    let more = p.blocked_keys.saturating_sub(shown.len() as u64);
    let lines = others.map(|found| format!("{name} {}", record(found)));
    lines.chain((more > 0).then(|| format!("{name} and {more} more keys"))).collect()
}

fn section(title: &str, lines: impl Iterator<Item = String>) {
    for (index, line) in lines.enumerate() {
        if index == 0 {
            say("");
            say(format!("{title}:"));
        }
        say(format!("  {line}"));
    }
}
