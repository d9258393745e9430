//! `outrigger wait`: for a test or a script that must know when a group has done and committed all that is in its topics.

use std::time::{Duration, Instant};

use super::{Sidecars, fleet::fail, show};
use crate::{
    cli::{Failure, table::warn},
    config, proto,
};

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
    let (started, fleet) = (Instant::now(), sidecars.connect().await?);
    let request = proto::StatusRequest { group: group.clone(), ..Default::default() };
    fail(&fleet.unreached)?;
    loop {
        let outcome = fleet.ask(async |mut client| client.status(request.clone()).await).await;
        fail(&outcome.failures)?;
        let ends_are_old = outcome.answers.iter().any(|(_, status)| status.ends_are_old);
        let subscriptions: Vec<_> = outcome.answers.into_iter().flat_map(|(_, status)| status.subscriptions).collect();
        let mut left = what_is_left(&subscriptions);
        if ends_are_old {
            left.push("the brokers do not tell where its partitions end".into());
        }
        if left.is_empty() {
            let rest = fleet.find_the_rest(&outcome.reached, &[&group], None).await.unwrap_or_else(|doubt| vec![doubt]);
            rest.iter().for_each(|sentence| warn(format!("warning: {sentence}")));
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
