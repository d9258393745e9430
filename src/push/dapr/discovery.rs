//! Asks a Dapr application what it subscribes to.
//!
//! Each topic becomes a subscription of its own in the one group, since it may have its own dead-letter topic and bulk
//! size. So one topic's successes are also no evidence against the records of another, whose handler is down.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use reqwest::{Method, StatusCode};
use serde::Deserialize;

use super::{Routing, below, parse, rules::Rules};
use crate::{
    delivery::Ordering,
    model::{LEGAL_NAME, Selection, is_legal_name},
    push::{Batching, Plan, Settings, endpoint::Endpoint, verdict::reason},
    subscription::Spec,
};

const PATH: &str = "/dapr/subscribe";
/// Dapr's defaults.
const BULK: Batching = Batching { records: 100, wait: Duration::from_secs(1) };
/// An application that names a dead-letter topic expects records that keep failing to go there.
const ATTEMPTS_BEFORE_DEAD_LETTER: u32 = 3;

/// The names are in lower case, as `parse` leaves them.
#[derive(Deserialize)]
struct Wanted {
    pubsubname: Option<String>,
    topic: String,
    route: Option<String>,
    routes: Option<Routes>,
    deadlettertopic: Option<String>,
    metadata: Option<BTreeMap<String, serde_json::Value>>,
    bulksubscribe: Option<Bulk>,
}

#[derive(Default, Deserialize)]
struct Routes {
    rules: Option<Vec<Rule>>,
    default: Option<String>,
}

#[derive(Deserialize)]
struct Rule {
    r#match: Option<String>,
    path: String,
}

#[derive(Deserialize)]
struct Bulk {
    enabled: Option<bool>,
    maxmessagescount: Option<i64>,
    maxawaitdurationms: Option<i64>,
}

/// `base` has the settings of the file. If it has topics, only those of the application's are taken.
pub async fn discover(base: &Spec, endpoint: &Endpoint) -> Result<Vec<Plan>, String> {
    let url = below(&endpoint.target.url, PATH);
    let problem = |what: &str| format!("GET {} of {} {what}", url.path(), endpoint.target);
    let answer = endpoint.ask(Method::GET, url.clone()).await?;
    if answer.status != StatusCode::OK {
        return Err(problem(&format!("answers {}", reason(answer.status, &answer.body))));
    }
    let listed = parse::<Option<Vec<Wanted>>>(&answer.body);
    let listed = listed.map_err(|cause| problem(&format!("gives no list of subscriptions: {cause}")))?;
    let takes_all = matches!(&base.topics, Selection::Named(names) if names.is_empty());
    let mut plans = BTreeMap::<String, Plan>::new();
    for wanted in listed.into_iter().flatten().filter(|wanted| takes_all || base.topics.includes(&wanted.topic)) {
        let topic = wanted.topic.clone();
        let wrong = |cause: &str| problem(&format!("lists the topic {topic:?}, but {cause}"));
        let plan = plan(base, wanted).map_err(|cause| wrong(&cause))?;
        let pubsub = |plan: &Plan| plan.dapr.as_ref().map(|routing| routing.pubsub.clone());
        let name = pubsub(&plan);
        // Within one pub/sub the last counts, as in Dapr.
        if plans.insert(topic.clone(), plan).is_some_and(|earlier| pubsub(&earlier) != name) {
            return Err(wrong("for two pub/subs, and this sidecar has one cluster"));
        }
    }
    if plans.is_empty() {
        return Err(problem(if takes_all {
            "lists no subscription"
        } else {
            "lists none of the subscription's topics"
        }));
    }
    Ok(plans.into_values().collect())
}

fn plan(base: &Spec, wanted: Wanted) -> Result<Plan, String> {
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let topic = |name: String| -> Result<Arc<str>, String> {
        if is_legal_name(&name) {
            Ok(name.into())
        } else {
            Err(format!("{name:?} is no topic's name; give {LEGAL_NAME}"))
        }
    };
    let mut spec = Spec { topics: Selection::Named([topic(wanted.topic)?].into()), ..base.clone() };
    let retry = &mut spec.policy.retry;
    if let Some(name) = given(wanted.deadlettertopic) {
        (retry.dead_letter_topic, spec.given.retry) = (Some(topic(name)?), true);
        if retry.max_attempts == 0 {
            retry.max_attempts = ATTEMPTS_BEFORE_DEAD_LETTER;
        }
    }
    if retry.dead_letter_topic.as_ref().is_some_and(|name| spec.topics.includes(name)) {
        // The application handles the dead letters themselves here. One that fails must not go round for ever.
        retry.dead_letter_topic = None;
    }

    let Routes { rules, default } = wanted.routes.unwrap_or_default();
    let rules = rules.into_iter().flatten().map(|rule| (rule.r#match.unwrap_or_default(), rule.path));
    let rules = Rules::compile(rules.chain(given(default).or(given(wanted.route)).map(|path| (String::new(), path))))?;
    if rules.is_empty() {
        return Err("with no route".into());
    }
    let raw = wanted.metadata.unwrap_or_default().remove("rawpayload");
    let is_raw = match &*raw.map_or(String::new(), |it| it.to_string().trim_matches('"').to_lowercase()) {
        "true" | "t" | "1" => true,
        "false" | "f" | "0" | "" | "null" => false,
        other => return Err(format!("its rawPayload is {other:?}; give true or false")),
    };
    let batching = wanted.bulksubscribe.filter(|bulk| bulk.enabled == Some(true)).map(|bulk| {
        let positive = |number: Option<i64>| u32::try_from(number?).ok().filter(|&number| number > 0);
        Batching {
            records: positive(bulk.maxmessagescount).unwrap_or(BULK.records).min(Settings::MAX_BATCH_RECORDS),
            wait: positive(bulk.maxawaitdurationms).map_or(BULK.wait, |millis| Duration::from_millis(millis.into())),
        }
    });
    if batching.is_none() && matches!(spec.policy.ordering, Ordering::Key { .. }) {
        spec.policy.ordering = Ordering::Key { max_per_key: 1 };
    }
    let (pubsub, format) = (wanted.pubsubname.unwrap_or_default().into(), spec.formats.value.clone());
    Ok(Plan { spec, batching, dapr: Some(Routing { pubsub, is_raw, format, rules }) })
}
