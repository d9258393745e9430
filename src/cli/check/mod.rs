//! `outrigger serve --check`: tries each server that the settings name, and what the named subscriptions need of them.

mod brokers;

use super::{Failure, table::say};
use crate::{
    api::Named,
    config::Config,
    decode::Decoder,
    group::{Coordination, zookeeper::Directory},
    kafka::{Client, Cluster, Right, Setback, Transactions},
    model::{PartitionCounts, Selection},
    push::{self, Dialect},
    subscription::{Settings, Spec},
};

pub async fn run(config: Config) -> Result<(), Failure> {
    let Settings { cluster, coordination, decoding, .. } = config.subscriptions.clone();
    cluster.keep_logged_in();
    let zookeeper = async {
        let Coordination::Zookeeper(settings) = &coordination else { return None };
        let count = async { Directory::open(&settings.ensemble).await?.groups().await }.await;
        Some(
            count
                .map(|groups| format!("{} answers, and has {} groups", settings.ensemble.hosts, groups.len()))
                .map_err(|notice| notice.message),
        )
    };
    let decoder = Decoder::new(decoding);
    let client = Client::new(&cluster);
    let (brokers::Steps { passed, topics: brokers }, registry, zookeeper) =
        tokio::join!(brokers::check(&cluster, &client), decoder.check(), zookeeper);
    let shown = |topics: &PartitionCounts| format!("{} answers, and shows {} topics", cluster.brokers, topics.len());
    let valid = match &cluster.login.unused[..] {
        [] => "they are valid".into(),
        unused => format!("they are valid; these Kafka properties mean nothing here: {}", unused.join(", ")),
    };
    let mut results = vec![
        ("settings".to_owned(), Some(Ok(valid))),
        ("brokers".into(), Some(brokers.as_ref().map(shown).map_err(String::clone))),
    ];
    results.extend(passed.into_iter().map(|(step, found)| (format!("  {step}"), Some(Ok(found)))));
    results.extend([("schema registry".into(), registry), ("zookeeper".into(), zookeeper)]);
    for (name, Named { spec, push }) in &config.access.named {
        let mut specs = vec![spec.clone()];
        if let Some(push) = push {
            let tried = push::check(spec, push).await;
            if push.dialect == Dialect::Dapr {
                specs = tried.as_ref().map(|(_, listed)| listed.clone()).unwrap_or_default();
            }
            results.push((format!("endpoint of {name}"), Some(tried.map(|(found, _)| found))));
        }
        if let Some(topics) = brokers.as_ref().ok().filter(|_| !specs.is_empty()) {
            let reply_topic = push.as_ref().and_then(|push| push.reply_topic.as_deref());
            let mut result = subscription(&specs, reply_topic, topics);
            if let Ok(found) = &result {
                let rights = rights(&client, &specs, reply_topic, topics, &coordination).await;
                result = rights.map(|rights| format!("{found}, and {rights}"));
            }
            results.push((format!("subscription {name}"), Some(result)));
            if spec.policy.exactly_once {
                results
                    .push((format!("transactions of {name}"), Some(transactions(spec, &config.subscriptions).await)));
            }
        }
    }
    for (what, result) in &results {
        say(match result {
            None => format!("{what}: not configured"),
            Some(Ok(found)) => format!("{what}: ok: {found}"),
            Some(Err(problem)) => format!("{what}: FAILED: {problem}"),
        });
    }
    match results.iter().filter(|(_, result)| matches!(result, Some(Err(_)))).count() {
        0 => Ok(()),
        failed => Err(Failure::Other(format!("{failed} of the checks failed"))),
    }
}

async fn transactions(spec: &Spec, settings: &Settings) -> Result<String, String> {
    spec.check_against(settings).map_err(|error| error.to_string())?;
    // With the id of a sidecar that is running, it would abort that one's transaction.
    let cluster = Cluster { instance_id: None, ..settings.cluster.clone() };
    match Transactions::new(&cluster, &spec.group).prepare().await {
        Err(Setback::Unusable(error)) => Err(error.to_string()),
        Err(Setback::Aborted(error)) => Err(error.with_advice()),
        _ => Ok("this principal may begin one".into()),
    }
}

async fn rights(
    client: &Client,
    specs: &[Spec],
    reply_topic: Option<&str>,
    topics: &PartitionCounts,
    coordination: &Coordination,
) -> Result<&'static str, String> {
    let read = topics.keys().filter(|topic| specs.iter().any(|spec| spec.topics.includes(topic)));
    let written = specs.iter().filter_map(|spec| spec.policy.retry.dead_letter_topic.as_deref()).chain(reply_topic);
    let mut answers = Vec::new();
    for (topic, right) in read.map(|topic| (&**topic, Right::Read)).chain(written.map(|topic| (topic, Right::Write))) {
        answers.push((format!("{right:?} on the topic {topic}"), client.may_use_topic(topic, right).await));
    }
    if matches!(coordination, Coordination::Brokers) {
        let group = &specs[0].group;
        answers.push((format!("Read on the group {group:?}"), client.may_join(group).await));
    }
    let (mut lacking, mut is_told) = (Vec::new(), true);
    for (right, answer) in answers {
        match answer.map_err(|error| format!("cannot ask about {right}: {}", error.with_advice()))? {
            Some(false) => lacking.push(right),
            answer => is_told &= answer.is_some(),
        }
    }
    match (&lacking[..], is_told) {
        ([], true) => Ok("this principal has the rights for them and for the group"),
        ([], false) => Ok("the brokers do not tell whether this principal has the rights for them"),
        _ => Err(format!("grant this sidecar's principal {}", lacking.join(", and "))),
    }
}

fn subscription(specs: &[Spec], reply_topic: Option<&str>, topics: &PartitionCounts) -> Result<String, String> {
    let missing = |what: &str, name: &str| {
        let nearest = topics.keys().min_by_key(|known| strsim::damerau_levenshtein(known, name));
        let is_near = |known: &&_| strsim::damerau_levenshtein(known, name) <= 2;
        let hint = nearest.map(|it| &**it).filter(is_near).map(|it| format!(" (there is one named {it})"));
        let problem = format!("the {what} {name} does not exist, or an ACL hides it{}", hint.unwrap_or_default());
        (!topics.contains_key(name)).then_some(problem)
    };
    let read = topics.keys().filter(|topic| specs.iter().any(|spec| spec.topics.includes(topic))).count();
    let mut problems = Vec::new();
    for spec in specs {
        match &spec.topics {
            Selection::Named(names) => problems.extend(names.iter().filter_map(|name| missing("topic", name))),
            Selection::Pattern { text, .. } if read == 0 => {
                problems.push(format!("no topic has a whole name that matches {text:?}"));
            }
            Selection::Pattern { .. } => {}
        }
        problems
            .extend(spec.policy.retry.dead_letter_topic.iter().filter_map(|name| missing("dead-letter topic", name)));
    }
    problems.extend(reply_topic.and_then(|name| missing("reply topic", name)));
    if problems.is_empty() { Ok(format!("its topics exist ({read} to read)")) } else { Err(problems.join("; ")) }
}
