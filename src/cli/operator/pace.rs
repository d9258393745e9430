//! The commands that change how fast a subscription goes: its rate limits and its breaker.

use std::time::Duration;

use super::{
    Sidecars,
    fleet::{Client, Selection},
    show,
};
use crate::{
    cli::{Failure, table::say},
    config, proto,
    proto::breaker_request::Switch,
};

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
struct Subscriptions {
    #[command(flatten)]
    sidecars: Sidecars,
    /// The consumer group
    #[arg(long)]
    group: String,
    /// Only the subscription that reads this topic
    #[arg(long)]
    topic: Option<String>,
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
#[group(skip)]
#[command(group(clap::ArgGroup::new("change").required(true).multiple(true)))]
pub struct Limit {
    #[command(flatten)]
    subscriptions: Subscriptions,
    /// Records a second; 0 lifts the limit
    #[arg(long, value_name = "N", group = "change")]
    max_rate: Option<f64>,
    /// Records a second for each key; 0 lifts the limit
    #[arg(long, value_name = "N", group = "change")]
    max_rate_per_key: Option<f64>,
    /// Whether the rate is for each sidecar, or is shared by the whole group [default: as it is]
    #[arg(long, value_enum, ignore_case = true, group = "change")]
    rate_scope: Option<RateScope>,
    /// Go back to the limits that the clients gave
    #[arg(long, group = "change", conflicts_with_all = ["max_rate", "max_rate_per_key", "rate_scope"])]
    reset: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RateScope {
    Sidecar,
    Group,
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Breaker {
    /// While it is off, every failure counts, and an outage would reject good records
    #[arg(value_enum, ignore_case = true)]
    position: Position,
    #[command(flatten)]
    subscriptions: Subscriptions,
    /// How long it stays off
    #[arg(long = "for", value_name = "DURATION", default_value = "1h", value_parser = off_time)]
    time: prost_types::Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Position {
    On,
    Off,
}

fn off_time(text: &str) -> Result<prost_types::Duration, String> {
    Ok(config::duration(text, Duration::from_secs(1))?.try_into().expect("it is at most a day"))
}

impl Subscriptions {
    fn selection(&self) -> Selection<'_> {
        Selection { group: &self.group, topic: self.topic.as_deref(), partitions: &[] }
    }
}

pub async fn limit(wanted: Limit) -> Result<(), Failure> {
    let Limit { subscriptions, max_rate, max_rate_per_key, rate_scope, reset } = wanted;
    let rate_scope = match rate_scope {
        None => proto::RateScope::Unspecified,
        Some(RateScope::Sidecar) => proto::RateScope::Sidecar,
        Some(RateScope::Group) => proto::RateScope::Group,
    };
    let rpc = async |mut client: Client, selector| {
        let rate_scope = rate_scope.into();
        client.limit(proto::LimitRequest { selector, max_rate, max_rate_per_key, rate_scope, reset }).await
    };
    let fleet = subscriptions.sidecars.connect().await?;
    let outcome = fleet.change(subscriptions.selection(), rpc).await;
    subscriptions.sidecars.print("LimitResponse", &outcome.answers, || {
        for (address, answer) in &outcome.answers {
            answer.limits.iter().for_each(|it| say(format!("Rate limit at {address}: {}", show::limits(it))));
        }
    });
    fleet.conclude(subscriptions.selection(), outcome).await
}

pub async fn breaker(Breaker { position, subscriptions, time }: Breaker) -> Result<(), Failure> {
    let switch = Some(match position {
        Position::On => Switch::On(true),
        Position::Off => Switch::OffFor(time),
    });
    let rpc = async |mut client: Client, selector| client.breaker(proto::BreakerRequest { selector, switch }).await;
    let fleet = subscriptions.sidecars.connect().await?;
    let outcome = fleet.change(subscriptions.selection(), rpc).await;
    subscriptions.sidecars.print("BreakerResponse", &outcome.answers, || {
        for (address, answer) in &outcome.answers {
            answer.breakers.iter().for_each(|it| say(format!("Breaker at {address}: {}", show::breaker(it))));
        }
    });
    fleet.conclude(subscriptions.selection(), outcome).await
}
