//! The commands that pause, resume and move partitions.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    time::SystemTime,
};

use super::{
    Sidecars,
    fleet::{Client, Fleet, Outcome, Selection},
    show,
};
use crate::{
    cli::{
        Failure,
        table::{or_dash, print_table, say, warn},
        time,
    },
    jobs::blocking,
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

impl Partitions {
    fn selection(&self) -> Selection<'_> {
        Selection { group: &self.group, topic: self.topic.as_deref(), partitions: &self.partition }
    }
}

/// Each answer has an address, whether the group is stopped, and the partitions.
fn say_changed<'a>(verb: &str, answers: impl Iterator<Item = (&'a str, bool, &'a [proto::TopicPartition])>) {
    let (mut places, mut names) = (Vec::new(), Vec::new());
    for (address, stopped, partitions) in answers {
        let place = if stopped { "in the stopped group".into() } else { format!("at {address}") };
        places.extend((!places.contains(&place)).then_some(place));
        names.extend_from_slice(partitions);
    }
    let names = if names.is_empty() { "there are no such partitions now".into() } else { show::partitions(&names) };
    say(format!("{verb} {}: {names}", places.join(", ")));
}

pub async fn pause(wanted: Partitions) -> Result<(), Failure> {
    let fleet = wanted.sidecars.connect().await?;
    let rpc = async |mut client: Client, selector| client.pause(proto::PauseRequest { selector }).await;
    let mut outcome = fleet.change(wanted.selection(), rpc).await;
    wanted.sidecars.print("PauseResponse", &outcome.answers, || {
        say_changed("Paused", outcome.answers.iter().map(|(address, it)| (*address, it.stopped, &*it.partitions)))
    });
    let not_stored: Vec<_> = outcome.answers.iter().flat_map(|(_, it)| it.not_stored.clone()).collect();
    if !not_stored.is_empty() {
        let names = show::partitions(&not_stored);
        if outcome.answers.iter().any(|(_, answer)| answer.stopped) {
            outcome.failures.push(format!(
                "{names} cannot be paused while the group is stopped, since Outrigger has committed no offset there"
            ));
        } else {
            warn(format!(
                "warning: the pause of {names} cannot be stored, and ends with a restart or a rebalance; see `outrigger status`"
            ));
        }
    }
    fleet.conclude(wanted.selection(), outcome).await
}

pub async fn resume(wanted: Partitions) -> Result<(), Failure> {
    let fleet = wanted.sidecars.connect().await?;
    let rpc = async |mut client: Client, selector| client.resume(proto::ResumeRequest { selector }).await;
    let outcome = fleet.change(wanted.selection(), rpc).await;
    wanted.sidecars.print("ResumeResponse", &outcome.answers, || {
        say_changed("Resumed", outcome.answers.iter().map(|(address, it)| (*address, it.stopped, &*it.partitions)))
    });
    fleet.conclude(wanted.selection(), outcome).await
}

type Answers<'a> = [(&'a str, proto::SeekResponse)];

pub async fn seek(Seek { partitions: wanted, to, dry_run }: Seek) -> Result<(), Failure> {
    let rpc = |dry_run, only_if_stopped| {
        async move |mut client: Client, selector| {
            client.seek(proto::SeekRequest { selector, to: Some(to), dry_run, only_if_stopped }).await
        }
    };
    let (fleet, selection) = (wanted.sidecars.connect().await?, wanted.selection());
    // A trial first, so that what one sidecar refuses is not done by the others.
    let Outcome { answers: mut trial, mut failures, .. } = fleet.change(selection, rpc(true, false)).await;
    // Every sidecar can move a stopped group, and one is enough.
    let stopped_at = trial.iter().find(|(_, answer)| answer.stopped).map(|(address, _)| *address);
    let is_used = |address: &str| stopped_at.is_none_or(|only| only == address);
    trial.retain(|(address, _)| is_used(address));

    let left = not_moving(&trial);
    let lacks_a_sidecar = !left.is_empty() && !fleet.unreached.is_empty();
    if dry_run {
        wanted
            .sidecars
            .print("SeekResponse", &trial, || say(format!("Dry run: {} partitions would move.", print_moves(&trial))));
        return fleet.end([failures, left].concat(), true);
    }
    if lacks_a_sidecar || !failures.is_empty() {
        failures.extend(left);
        failures.extend((!trial.is_empty()).then(|| "nothing has moved".into()));
        return fleet.end(failures, true);
    }
    let is_shown_first = stopped_at.is_some() && !wanted.sidecars.json;
    if is_shown_first {
        say(format!("The group is stopped. These {} partitions will move.", print_moves(&trial)));
        confirm().await?;
    }

    let clients = fleet.clients.iter().filter(|(address, _)| is_used(address)).cloned().collect();
    let used = Fleet { clients, unreached: fleet.unreached.clone() };
    let Outcome { answers, failures, .. } = used.change(selection, rpc(false, stopped_at.is_some())).await;
    wanted.sidecars.print("SeekResponse", &answers, || {
        let is_as_shown = is_shown_first && answers == trial;
        let count = if is_as_shown { moves(&answers).len() } else { print_moves(&answers) };
        say(format!("Moved and committed {count} partitions."));
    });
    fleet.end([failures, not_moving(&answers)].concat(), true)
}

/// Only a person at a terminal is asked.
async fn confirm() -> Result<(), Failure> {
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Ok(());
    }
    say("Go on? [y/N]");
    let answer = blocking(|| io::stdin().lines().next()).await.transpose()?.unwrap_or_default();
    if matches!(&*answer.trim().to_lowercase(), "y" | "yes") {
        Ok(())
    } else {
        Err(Failure::Other("nothing has moved".into()))
    }
}

fn moves<'a>(answers: &'a Answers<'_>) -> BTreeMap<(&'a str, i32), (&'a str, &'a proto::Move)> {
    let each = answers.iter().flat_map(|(address, answer)| answer.moves.iter().map(move |moved| (*address, moved)));
    each.map(|(address, moved)| ((&*moved.topic, moved.partition()), (address, moved))).collect()
}

/// Returns how many there are.
fn print_moves(answers: &Answers<'_>) -> usize {
    let row = |&(address, moved): &(&str, &proto::Move)| {
        let effect = match moved.from.map(|from| moved.to() - from) {
            Some(0) | None => "-".into(),
            Some(back @ ..0) => format!("repeats {}", -back),
            Some(forward) => format!("passes over {forward}"),
        };
        let [partition, to] = [moved.partition().into(), moved.to()].map(|number| number.to_string());
        [moved.topic.clone(), partition, or_dash(moved.from), to, effect, address.into()]
    };
    let moves = moves(answers);
    print_table(["TOPIC", "PARTITION", "FROM", "TO", "EFFECT", "SIDECAR"], moves.values().map(row));
    moves.len()
}

/// A sentence for each owner of selected partitions that is none of these sidecars.
fn not_moving(answers: &Answers<'_>) -> Vec<String> {
    let (moves, mut left) = (moves(answers), BTreeMap::new());
    for owner in answers.iter().flat_map(|(_, answer)| &answer.elsewhere) {
        let name = (&*owner.topic, owner.partition());
        left.extend((!moves.contains_key(&name)).then_some((name, owner)));
    }
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    for proto::Owner { topic, partition, member, host } in left.into_values() {
        by_owner
            .entry((member, host))
            .or_default()
            .push(proto::TopicPartition { topic: topic.clone(), partition: *partition });
    }
    let sentence = |((member, host), names): ((&String, &String), Vec<_>)| {
        let whose = match &**member {
            "" => "none of these sidecars is the owner; call again if the group was rebalancing".into(),
            _ => format!("the owner is the member {member:?} on the host {host:?}; give its sidecar's --address too"),
        };
        format!("this does not move {}: {whose}", show::partitions(&names))
    };
    by_owner.into_iter().map(sentence).collect()
}
