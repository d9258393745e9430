//! `outrigger wait`: for a test or a script that must know when a group has done and committed all that is in its topics.

use std::time::{Duration, Instant};

use super::{Sidecars, patiently, show};
use crate::{cli::Failure, config, proto};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Wait {
    #[command(flatten)]
    sidecars: Sidecars,
    /// The consumer group
    #[arg(long)]
    group: String,
    /// Fail if it is not done by then
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = |text: &str| config::duration(text, Duration::ZERO))]
    timeout: Duration,
}

pub async fn run(Wait { sidecars, group, timeout }: Wait) -> Result<(), Failure> {
    let (started, mut clients) = (Instant::now(), Vec::new());
    for address in sidecars.addresses() {
        clients.push((address, sidecars.connect(address).await?));
    }
    loop {
        let (mut subscriptions, mut ends_are_old) = (Vec::new(), false);
        for (address, client) in &mut clients {
            let request = proto::StatusRequest { group: group.clone(), ..Default::default() };
            let status = patiently(client.status(request)).await.map_err(|status| sidecars.refusal(address, status))?;
            ends_are_old |= status.get_ref().ends_are_old;
            subscriptions.extend(status.into_inner().subscriptions);
        }
        let mut left = what_is_left(&subscriptions);
        if ends_are_old {
            left.push("the brokers do not tell where its partitions end".into());
        }
        if left.is_empty() {
            return Ok(());
        }
        // Only an operator frees a parked record, so there is no point in waiting for it.
        let mut rejected = subscriptions.iter().flat_map(|each| &each.partitions).flat_map(|each| &each.parked_records);
        let is_parked = rejected.any(|record| record.state() == proto::RecordState::Parked);
        if is_parked || started.elapsed() >= timeout {
            let notices = subscriptions.iter().flat_map(|each| &each.conditions);
            left.extend(notices.map(|notice| format!("{}: {}", notice.code, notice.message)));
            let why = if is_parked {
                "has parked a record".into()
            } else {
                format!("is not done after {}", humantime::format_duration(timeout))
            };
            return Err(Failure::Other(format!("the group {group:?} {why}: {}", left.join("; "))));
        }
        // A long wait need not end promptly, and each question asks the brokers too.
        tokio::time::sleep((started.elapsed() / 10).clamp(POLL_INTERVAL, POLL_INTERVAL * 40)).await;
    }
}

fn what_is_left(subscriptions: &[proto::SubscriptionStatus]) -> Vec<String> {
    if subscriptions.is_empty() {
        return vec!["no client has subscribed with it".into()];
    }
    let partitions = || subscriptions.iter().flat_map(|each| &each.partitions);
    let mut left = Vec::new();
    let topics = subscriptions.iter().flat_map(|each| &each.subscription).flat_map(|each| &each.topics);
    for topic in topics.filter(|topic| partitions().all(|partition| partition.topic != **topic)) {
        left.push(format!("it has no partition of {topic}"));
    }
    if left.is_empty() && partitions().next().is_none() {
        left.push("it has no partitions".into());
    }
    for partition in partitions() {
        let name = format!("{}[{}]", partition.topic, partition.partition());
        let first = partition.blocking.as_ref().map(|record| format!(", the first at {}", show::record(record)));
        match partition.backlog {
            Some(0) if partition.committed_offset >= partition.end_offset => {}
            Some(0) => left.push(format!("{name} is done, and not yet committed")),
            Some(records) => left.push(format!("{name} has {records} records left{}", first.unwrap_or_default())),
            None => left.push(format!("{name} has not started")),
        }
    }
    left
}
