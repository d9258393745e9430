//! The commands that pause, resume and move partitions.

use std::{collections::BTreeMap, time::SystemTime};

use tonic::{Code, Response, Status};

use super::{Client, Sidecars, conclude, patiently};
use crate::{
    cli::{
        Failure,
        table::{or_dash, print_table, say, warn},
        time,
    },
    proto,
    proto::seek_request::To,
};

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Partitions {
    #[command(flatten)]
    sidecars: Sidecars,
    /// The consumer group
    #[arg(long)]
    group: String,
    /// Only this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only this partition; may be repeated
    #[arg(long, value_delimiter = ',')]
    partition: Vec<i32>,
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Seek {
    #[command(flatten)]
    partitions: Partitions,
    /// earliest, latest, an offset, an RFC 3339 time, a date (UTC), or how long ago, such as 15m
    #[arg(long, value_name = "POSITION", value_parser = position, allow_hyphen_values = true)]
    to: To,
    /// Say what it would do, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// A time is worked out here, once, so that all sidecars get the same.
fn position(text: &str) -> Result<To, String> {
    match (&*text.trim().to_lowercase(), text.trim().parse::<i64>()) {
        ("earliest", _) => Ok(To::Earliest(true)),
        ("latest", _) => Ok(To::Latest(true)),
        (_, Ok(offset @ 0..)) => Ok(To::Offset(offset)),
        _ => match time::parse(text) {
            Ok(time) if SystemTime::try_from(time).is_ok_and(|time| time > SystemTime::now()) => {
                Err("that time has not come yet; to pass over everything, give `latest`".into())
            }
            Ok(time) => Ok(To::Time(time)),
            Err(_) => Err(format!("give earliest, latest, an offset, {}", time::FORMS)),
        },
    }
}

/// Calls each sidecar for each partition, and returns the answers and the failures. It changes nothing unless it can
/// reach them all. A refusal for which `is_elsewhere` holds is no failure if another sidecar has answered.
pub(super) async fn call<'a, T>(
    sidecars: &'a Sidecars,
    (group, topic, partitions): (&str, Option<&str>, &[i32]),
    is_elsewhere: impl Fn(&Status) -> bool,
    rpc: impl AsyncFn(&mut Client, Option<proto::Selector>) -> Result<Response<T>, Status>,
) -> Result<(Vec<(&'a str, T)>, Vec<Failure>), Failure> {
    let mut clients = Vec::new();
    for address in sidecars.addresses() {
        clients.push((address, sidecars.connect(address).await?));
    }
    let (mut answers, mut failures) = (Vec::new(), Vec::new());
    for partition in partitions.iter().copied().map(Some).chain(partitions.is_empty().then_some(None)) {
        let selector = proto::Selector { group: group.into(), topic: topic.unwrap_or_default().into(), partition };
        let (before, mut refusals) = (answers.len(), Vec::new());
        for (address, client) in &mut clients {
            match patiently(rpc(client, Some(selector.clone()))).await {
                Ok(answer) => answers.push((*address, answer.into_inner())),
                Err(status) => refusals.push((*address, status)),
            }
        }
        // Only one of them can have the partition.
        let is_anothers = |status: &Status| matches!(status.code(), Code::FailedPrecondition | Code::NotFound);
        refusals.retain(|(_, status)| {
            answers.len() == before || !(partition.is_some() && is_anothers(status) || is_elsewhere(status))
        });
        failures.extend(refusals.into_iter().map(|(address, status)| sidecars.refusal(address, status)));
    }
    Ok((answers, failures))
}

impl Partitions {
    fn selection(&self) -> (&str, Option<&str>, &[i32]) {
        (&self.group, self.topic.as_deref(), &self.partition)
    }

    fn say(&self, verb: &str, address: &str, partitions: &[proto::TopicPartition]) {
        let names: Vec<_> = partitions.iter().map(|name| format!("{}[{}]", name.topic, name.partition())).collect();
        let names = if names.is_empty() { "it has no such partitions now".into() } else { names.join(" ") };
        say(format!("{verb} at {address}: {names}"));
    }
}

pub async fn pause(wanted: Partitions) -> Result<(), Failure> {
    let rpc = async |client: &mut Client, selector| client.pause(proto::PauseRequest { selector }).await;
    let (answers, failures) = call(&wanted.sidecars, wanted.selection(), |_| false, rpc).await?;
    for (address, answer) in answers {
        wanted
            .sidecars
            .print(address, "PauseResponse", &answer, |answer| wanted.say("Paused", address, &answer.partitions));
        for name in &answer.not_stored {
            warn(format!(
                "warning: the pause of {}[{}] cannot be stored, and ends with a restart or a rebalance; see `outrigger status`",
                name.topic,
                name.partition()
            ));
        }
    }
    conclude(failures)
}

pub async fn resume(wanted: Partitions) -> Result<(), Failure> {
    let rpc = async |client: &mut Client, selector| client.resume(proto::ResumeRequest { selector }).await;
    let (answers, failures) = call(&wanted.sidecars, wanted.selection(), |_| false, rpc).await?;
    for (address, answer) in answers {
        wanted
            .sidecars
            .print(address, "ResumeResponse", &answer, |answer| wanted.say("Resumed", address, &answer.partitions));
    }
    conclude(failures)
}

pub async fn seek(Seek { partitions: wanted, to, dry_run }: Seek) -> Result<(), Failure> {
    let rpc = |dry_run| {
        async move |client: &mut Client, selector| {
            client.seek(proto::SeekRequest { selector, to: Some(to), dry_run }).await
        }
    };
    // A trial first, so that what one sidecar refuses is not done by the others.
    let (mut answers, mut failures) = call(&wanted.sidecars, wanted.selection(), |_| false, rpc(true)).await?;
    if !dry_run {
        conclude(failures)?;
        (answers, failures) = call(&wanted.sidecars, wanted.selection(), |_| false, rpc(false)).await?;
    }
    let mut left = BTreeMap::new();
    let mut rows = BTreeMap::new();
    for (address, answer) in &answers {
        wanted.sidecars.print(address, "SeekResponse", answer, |_| {});
        left.extend(answer.elsewhere.iter().map(|owner| ((&owner.topic, owner.partition()), owner)));
        rows.extend(answer.moves.iter().map(|moved| ((&moved.topic, moved.partition()), (address, moved))));
    }
    if !wanted.sidecars.json && !answers.is_empty() {
        let row = |(address, moved): &(&&str, &proto::Move)| {
            let effect = match moved.from.map(|from| moved.to() - from) {
                Some(0) | None => String::new(),
                Some(back @ ..0) => format!("repeats {}", -back),
                Some(forward) => format!("passes over {forward}"),
            };
            [
                moved.topic.clone(),
                moved.partition().to_string(),
                or_dash(moved.from),
                moved.to().to_string(),
                effect,
                address.to_string(),
            ]
        };
        print_table(["TOPIC", "PARTITION", "FROM", "TO", "EFFECT", "SIDECAR"], rows.values().map(row));
        let count = rows.len();
        say(if dry_run {
            format!("Dry run: {count} partitions would move.")
        } else {
            format!("Moved and committed {count} partitions.")
        });
    }
    for ((topic, partition), owner) in left.into_iter().filter(|(name, _)| !rows.contains_key(name)) {
        let whose = match &*owner.member {
            "" => "none of these sidecars has it".into(),
            member => format!("the member {member:?} on the host {:?} has it", owner.host),
        };
        warn(format!("warning: {topic}[{partition}] does not move: {whose}"));
    }
    conclude(failures)
}
