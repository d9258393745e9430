//! The commands that any one sidecar can answer: lag, groups and topics.

use std::collections::BTreeSet;

use super::{Sidecars, fleet::failure, show};
use crate::{
    cli::{
        Failure,
        table::{or_dash, print_table, say},
    },
    proto,
};

pub async fn lag(sidecars: &Sidecars, group: String) -> Result<(), Failure> {
    let (fleet, request) = (sidecars.connect().await?, proto::LagRequest { group });
    let answers = [fleet
        .ask_any(async |mut client| client.lag(request.clone()).await)
        .await
        .map_err(|failures| failure(&failures))?];
    let [(_, lag)] = &answers;
    sidecars.print("LagResponse", &answers, || show::lag(lag));
    if lag.trouble.is_empty() { Ok(()) } else { Err(Failure::Other(format!("the figures are old: {}", lag.trouble))) }
}

pub async fn groups(sidecars: &Sidecars, group: Option<String>) -> Result<(), Failure> {
    let (fleet, request) =
        (sidecars.connect().await?, proto::GroupsRequest { groups: group.iter().cloned().collect() });
    let answers = [fleet
        .ask_any(async |mut client| client.groups(request.clone()).await)
        .await
        .map_err(|failures| failure(&failures))?];
    let groups = &answers[0].1.groups;
    sidecars.print("GroupsResponse", &answers, || match (&group, groups.first()) {
        (Some(_), Some(only)) => print_members(only),
        _ => print_table(["GROUP", "MEMBERS", "READING"], groups.iter().map(summary)),
    });
    let mut troubles = groups.iter().filter(|group| !group.trouble.is_empty());
    troubles.next().map_or(Ok(()), |group| {
        Err(Failure::Other(format!("the members of {:?} are not known: {}", group.name, group.trouble)))
    })
}

fn summary(group: &proto::Group) -> [String; 3] {
    let partitions = group.members.iter().flat_map(|member| &member.partitions);
    let topics: BTreeSet<_> = partitions.map(|name| &*name.topic).collect();
    let members = or_dash(group.trouble.is_empty().then_some(group.members.len()));
    [group.name.clone(), members, Vec::from_iter(topics).join(", ")]
}

fn print_members(group: &proto::Group) {
    let row =
        |it: &proto::Member| [it.id.clone(), it.host.clone(), it.client_id.clone(), show::partitions(&it.partitions)];
    if !group.members.is_empty() {
        print_table(["MEMBER", "HOST", "CLIENT", "PARTITIONS"], group.members.iter().map(row));
    } else if group.trouble.is_empty() {
        say(format!("The group {:?} has no members, or does not exist.", group.name));
    }
}

pub async fn topics(sidecars: &Sidecars) -> Result<(), Failure> {
    let fleet = sidecars.connect().await?;
    let answers = [fleet
        .ask_any(async |mut client| client.topics(proto::TopicsRequest {}).await)
        .await
        .map_err(|failures| failure(&failures))?];
    let row = |topic: &proto::Topic| [topic.name.clone(), topic.partitions.to_string(), or_dash(topic.offsets)];
    sidecars.print("TopicsResponse", &answers, || {
        print_table(["TOPIC", "PARTITIONS", "OFFSETS"], answers[0].1.topics.iter().map(row))
    });
    Ok(())
}
