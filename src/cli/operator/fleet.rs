//! Calls all the sidecars that were given, and finds out whether they are the whole group.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::join_all;
use tonic::{Code, Response, Status};

use crate::{
    cli::{
        Failure,
        client::{Connection, refused},
        table::warn,
    },
    proto,
    proto::admin_service_client::AdminServiceClient,
};

pub type Client = AdminServiceClient<Connection>;

/// A sidecar that is frozen takes a connection, and never answers.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// For the calls that a sidecar answers within seconds, also when no broker does.
pub const SHORT_PATIENCE: Duration = Duration::from_secs(10);

pub struct Fleet {
    /// With their addresses. It is never empty.
    pub clients: Vec<(String, Client)>,
    /// Why each of the others took no connection.
    pub unreached: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub group: &'a str,
    pub topic: Option<&'a str>,
    /// An empty list means all.
    pub partitions: &'a [i32],
}

pub struct Outcome<'a, T> {
    /// With the addresses.
    pub answers: Vec<(&'a str, T)>,
    pub failures: Vec<String>,
    /// The sidecars that have done what was asked, or had nothing to do.
    pub reached: BTreeSet<&'a str>,
}

/// Reports all but the last, which it returns.
pub fn failure(problems: &[String]) -> Failure {
    let (last, others) = problems.split_last().expect("something has failed");
    others.iter().for_each(|problem| warn(format!("error: {problem}")));
    Failure::Other(last.clone())
}

pub fn fail(problems: &[String]) -> Result<(), Failure> {
    if problems.is_empty() { Ok(()) } else { Err(failure(problems)) }
}

async fn patiently<T>(
    patience: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Status> {
    let late = format!("no answer came in {patience:?}; the sidecar may be frozen, and may still do what was asked");
    let answer = tokio::time::timeout(patience, call).await.unwrap_or_else(|_| Err(Status::deadline_exceeded(late)));
    answer.map(Response::into_inner)
}

impl Fleet {
    pub fn is_one(&self) -> bool {
        self.clients.len() + self.unreached.len() == 1
    }

    fn refusal(&self, address: &str, status: Status) -> String {
        let problem = refused(status).problems().concat();
        if self.is_one() { problem } else { format!("{address}: {problem}") }
    }

    async fn each<T>(
        &self,
        patience: Duration,
        rpc: impl AsyncFn(Client) -> Result<Response<T>, Status>,
    ) -> Vec<(&str, Result<T, Status>)> {
        let rpc = &rpc;
        let calls = self
            .clients
            .iter()
            .map(|(at, client)| async move { (&**at, patiently(patience, rpc(client.clone())).await) });
        join_all(calls).await
    }

    /// Asks them all at once.
    pub async fn ask<T>(&self, rpc: impl AsyncFn(Client) -> Result<Response<T>, Status>) -> Outcome<'_, T> {
        let mut outcome = Outcome { answers: Vec::new(), failures: Vec::new(), reached: BTreeSet::new() };
        for (address, answer) in self.each(SHORT_PATIENCE, &rpc).await {
            match answer {
                Ok(answer) => outcome.answers.push((address, answer)),
                Err(status) => outcome.failures.push(self.refusal(address, status)),
            }
        }
        outcome.reached = outcome.answers.iter().map(|(address, _)| *address).collect();
        outcome
    }

    /// For what any sidecar knows. They are asked in turn, until one answers.
    pub async fn ask_any<T>(
        &self,
        rpc: impl AsyncFn(Client) -> Result<Response<T>, Status>,
    ) -> Result<(&str, T), Vec<String>> {
        let mut failures = self.unreached.clone();
        for (address, client) in &self.clients {
            match patiently(PATIENCE, rpc(client.clone())).await {
                Ok(answer) => return Ok((address, answer)),
                Err(status) => {
                    // The others would say the same.
                    let is_general = matches!(status.code(), Code::NotFound | Code::InvalidArgument);
                    failures.push(self.refusal(address, status));
                    if is_general {
                        break;
                    }
                }
            }
        }
        Err(failures)
    }

    /// Calls each sidecar for each partition. That one has nothing to do is no failure if another has.
    pub async fn change<T>(
        &self,
        Selection { group, topic, partitions }: Selection<'_>,
        rpc: impl AsyncFn(Client, Option<proto::Selector>) -> Result<Response<T>, Status>,
    ) -> Outcome<'_, T> {
        let reached = self.clients.iter().map(|(address, _)| &**address).collect();
        let mut outcome = Outcome { answers: Vec::new(), failures: Vec::new(), reached };
        for partition in partitions.iter().copied().map(Some).chain(partitions.is_empty().then_some(None)) {
            let selector = proto::Selector { group: group.into(), topic: topic.unwrap_or_default().into(), partition };
            let results = self.each(PATIENCE, async |client| rpc(client, Some(selector.clone())).await).await;
            let is_done = results.iter().any(|(_, result)| result.is_ok());
            for (address, result) in results {
                let status = match result {
                    Ok(answer) => {
                        outcome.answers.push((address, answer));
                        continue;
                    }
                    Err(status) => status,
                };
                // Only one of them can have a partition.
                let is_elsewhere =
                    status.code() == Code::NotFound || partition.is_some() && status.code() == Code::FailedPrecondition;
                if !is_elsewhere {
                    outcome.reached.remove(address);
                }
                if !(is_elsewhere && is_done) {
                    outcome.failures.push(self.refusal(address, status));
                }
            }
        }
        outcome
    }

    /// Ends a change. It has succeeded if it reached every member that it is for, whatever else was out of reach.
    pub async fn conclude<T>(&self, selection: Selection<'_>, outcome: Outcome<'_, T>) -> Result<(), Failure> {
        let Outcome { answers, mut failures, reached } = outcome;
        let mut is_whole = true;
        if selection.partitions.is_empty() && !answers.is_empty() {
            match self.find_the_rest(&reached, &[selection.group], selection.topic).await {
                Ok(rest) => failures.extend(rest),
                Err(doubt) => {
                    warn(format!("warning: {doubt}"));
                    is_whole = false;
                }
            }
        }
        self.end(failures, is_whole)
    }

    /// With `is_whole`, the sidecars that took no connection are known not to matter.
    pub fn end(&self, failures: Vec<String>, is_whole: bool) -> Result<(), Failure> {
        if is_whole && failures.is_empty() {
            self.unreached.iter().for_each(|problem| warn(format!("warning: {problem}")));
            return Ok(());
        }
        fail(&[self.unreached.clone(), failures].concat())
    }

    /// For each group of which some members are none of the `reached` sidecars, a sentence that names them.
    pub async fn find_the_rest(
        &self,
        reached: &BTreeSet<&str>,
        groups: &[&str],
        topic: Option<&str>,
    ) -> Result<Vec<String>, String> {
        let clients: Vec<_> =
            self.clients.iter().filter(|(address, _)| reached.contains(&**address)).cloned().collect();
        if clients.is_empty() || groups.is_empty() {
            return Ok(Vec::new());
        }
        let request = proto::GroupsRequest { groups: groups.iter().map(|group| group.to_string()).collect() };
        let reached = Self { clients, unreached: Vec::new() };
        let Outcome { answers, mut failures, .. } = reached.ask(async |mut it| it.groups(request.clone()).await).await;
        let views = || answers.iter().flat_map(|(_, answer)| &answer.groups);
        failures.extend(views().map(|view| view.trouble.clone()).filter(|trouble| !trouble.is_empty()));
        if let Some(cause) = failures.first() {
            return Err(format!("it is not known whether these sidecars are the whole group: {cause}"));
        }
        let rest_of = |group: &&str| {
            let views: Vec<_> = views().filter(|view| view.name == *group).collect();
            let all_seen = || views.iter().flat_map(|view| &view.members);
            let is_reached = |member: &proto::Member| all_seen().any(|it| it.is_this_sidecar && it.id == member.id);
            // One that has no partitions may be about to get some.
            let matters = |member: &&proto::Member| {
                member.partitions.is_empty()
                    || member.partitions.iter().any(|it| topic.is_none_or(|topic| it.topic == topic))
            };
            let members: Vec<_> = views.first()?.members.iter().filter(matters).collect();
            let rest: Vec<_> = members.iter().filter(|it| !is_reached(it)).map(|it| super::show::member(it)).collect();
            (!rest.is_empty()).then(|| {
                format!(
                    "this reached only {} of the {} members of the group {group:?}, and not {}. Give --address for each \
                     of its sidecars, or a DNS name that has them all",
                    members.len() - rest.len(),
                    members.len(),
                    rest.join(", nor ")
                )
            })
        };
        Ok(groups.iter().filter_map(rest_of).collect())
    }
}
