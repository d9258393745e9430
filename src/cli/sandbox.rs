//! `outrigger sandbox`: the sidecar on an embedded broker with the user's own topics, for a service's tests.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    sync::Arc,
};

use clap::{Arg, ArgAction, ArgMatches};
use serde_json::json;
use tokio::sync::oneshot;

use super::{Failure, serve, serve::Bound};
use crate::{
    api::Named,
    config::Config,
    kafka::embedded::Embedded,
    model::{LEGAL_NAME, Selection, is_legal_name},
};

/// The broker keeps up to 5 MiB of each in memory.
const MAX_PARTITIONS: i32 = 1000;

pub fn topic_arg() -> Arg {
    let help = "A topic to create, with one partition unless it says more; may be repeated";
    Arg::new("topic")
        .long("topic")
        .value_name("NAME[:PARTITIONS]")
        .action(ArgAction::Append)
        .value_parser(topic)
        .help(help)
}

fn topic(text: &str) -> Result<(Arc<str>, i32), String> {
    let (name, partitions) = text.split_once(':').unwrap_or((text, "1"));
    if !is_legal_name(name) {
        return Err(format!("a topic has a name of {LEGAL_NAME}"));
    }
    let partitions = partitions.parse().ok().filter(|count| (1..=MAX_PARTITIONS).contains(count));
    Ok((name.into(), partitions.ok_or(format!("give 1 to {MAX_PARTITIONS} partitions"))?))
}

pub async fn run(flags: &ArgMatches) -> Result<(), Failure> {
    let broker = Embedded::start()?;
    let config = Config::for_sandbox(flags, broker.cluster()).map_err(Failure::Settings)?;
    let mut topics = BTreeMap::new();
    for Named { spec, push } in config.access.named.values() {
        if let Selection::Named(names) = &spec.topics {
            topics.extend(names.iter().map(|name| (name.clone(), 1)));
        }
        topics.extend(spec.policy.retry.dead_letter_topic.clone().map(|name| (name, 1)));
        topics.extend(push.as_ref().and_then(|push| push.reply_topic.clone()).map(|name| (name, 1)));
    }
    topics.extend(flags.get_many::<(Arc<str>, i32)>("topic").into_iter().flatten().cloned());
    for (name, partitions) in topics {
        broker.create_topic(&name, partitions)?;
    }

    let brokers = config.subscriptions.cluster.brokers.clone();
    let ready = |bound: &Bound| {
        let line = json!({"address": bound.grpc[0].to_string(), "http": bound.http.to_string(), "brokers": brokers});
        let _ = writeln!(io::stdout(), "{line}");
    };
    // A test that is killed cannot stop us, but its end of the pipe closes.
    let (closed, stdin_closed) = oneshot::channel();
    std::thread::spawn(move || closed.send(io::copy(&mut io::stdin(), &mut io::sink())));
    let result = tokio::select! {
        result = serve::run(config, ready) => result,
        _ = stdin_closed => Ok(()),
    };
    // The sidecar's threads may still be talking to it.
    std::mem::forget(broker);
    result
}
