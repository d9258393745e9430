//! `outrigger serve --check`: tries each server that the settings name, and looks for the named subscriptions' topics.

use super::{Failure, table::say};
use crate::{
    api::Named,
    config::Config,
    decode::Decoder,
    group::{Coordination, zookeeper::Directory},
    kafka::{Client, Cluster, unreachable},
    model::{PartitionCounts, Selection},
    push::{self, Dialect},
    subscription::{Settings, Spec},
};

pub async fn run(config: Config) -> Result<(), Failure> {
    let Settings { cluster, coordination, decoding, .. } = config.subscriptions;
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
    let (brokers, registry, zookeeper) = tokio::join!(brokers(&cluster), decoder.check(), zookeeper);
    let shown = |topics: &PartitionCounts| format!("{} answers, and shows {} topics", cluster.brokers, topics.len());
    let mut results = vec![
        ("settings".to_owned(), Some(Ok("they are valid".into()))),
        ("brokers".into(), Some(brokers.as_ref().map(shown).map_err(String::clone))),
        ("schema registry".into(), registry),
        ("zookeeper".into(), zookeeper),
    ];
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
            results.push((format!("subscription {name}"), Some(subscription(&specs, reply_topic, topics))));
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

async fn brokers(cluster: &Cluster) -> Result<PartitionCounts, String> {
    let client = Client::new(cluster);
    let mut answer = client.partition_counts().await;
    // A first TLS handshake with a busy broker can outlast one try.
    if answer.as_ref().is_err_and(|error| !error.is_refusal()) {
        answer = client.partition_counts().await;
    }
    answer.map_err(|error| unreachable(cluster, &error).message)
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
