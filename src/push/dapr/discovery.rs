//! Asks a Dapr application what it subscribes to.
//!
//! Each topic becomes a subscription of its own in the one group, since it may have its own dead-letter topic and bulk
//! size.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use reqwest::{Method, StatusCode};
use serde::Deserialize;
use tokio::time::{sleep, timeout};

use super::{Routing, below, parse, rules::Rules};
use crate::{
    delivery::Ordering,
    model::{LEGAL_NAME, Selection, is_legal_name},
    push::{Batching, Plan, Settings, endpoint::Endpoint, verdict::reason},
    subscription::Spec,
};

const PATH: &str = "/dapr/subscribe";
/// The least and the most time until the list is asked for again.
const ASK_AGAIN: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];
/// Dapr's defaults.
const BULK: Batching = Batching { records: 100, wait: Duration::from_secs(1) };
/// An application that names a dead-letter topic expects records that keep failing to go there.
const ATTEMPTS_BEFORE_DEAD_LETTER: u32 = 3;

/// The names are in lower case, as `parse` leaves them.
#[derive(Clone, PartialEq, Deserialize)]
struct Wanted {
    pubsubname: Option<String>,
    topic: String,
    route: Option<String>,
    routes: Option<Routes>,
    deadlettertopic: Option<String>,
    metadata: Option<BTreeMap<String, serde_json::Value>>,
    bulksubscribe: Option<Bulk>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
struct Routes {
    rules: Option<Vec<Rule>>,
    default: Option<String>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Rule {
    r#match: Option<String>,
    path: String,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Bulk {
    enabled: Option<bool>,
    maxmessagescount: Option<i64>,
    maxawaitdurationms: Option<i64>,
}

/// The application's answer, by topic, since some SDKs list them in no fixed order.
#[derive(PartialEq)]
pub struct Listing(Vec<Wanted>);

fn problem(endpoint: &Endpoint, what: &str) -> String {
    format!("GET {} of {} {what}", below(&endpoint.target.url, PATH).path(), endpoint.target)
}

impl Listing {
    pub async fn ask(endpoint: &Endpoint) -> Result<Self, String> {
        let answer = endpoint.ask(Method::GET, below(&endpoint.target.url, PATH)).await?;
        if answer.status != StatusCode::OK {
            return Err(problem(endpoint, &format!("answers {}", reason(answer.status, &answer.body))));
        }
        let listed = parse::<Option<Vec<Wanted>>>(&answer.body);
        let listed = listed.map_err(|cause| problem(endpoint, &format!("gives no list of subscriptions: {cause}")))?;
        let mut listed = listed.unwrap_or_default();
        listed.sort_by(|one, other| (&one.topic, &one.pubsubname).cmp(&(&other.topic, &other.pubsubname)));
        Ok(Self(listed))
    }

    /// Ends when the application lists something else. It may be replaced without one request failing.
    pub async fn outdated(&self, endpoint: &Endpoint) {
        let [least, most] = ASK_AGAIN;
        loop {
            sleep(least).await;
            let _ = timeout(most, endpoint.may_have_changed.notified()).await;
            if Self::ask(endpoint).await.is_ok_and(|now| now != *self) {
                return;
            }
        }
    }

    /// `base` has the settings of the file. If it has topics, only those of the application's are taken.
    pub fn plans(&self, base: &Spec, endpoint: &Endpoint) -> Result<Vec<Plan>, String> {
        let problem = |what: &str| problem(endpoint, what);
        let takes_all = matches!(&base.topics, Selection::Named(names) if names.is_empty());
        let mut plans = BTreeMap::<String, Plan>::new();
        for wanted in self.0.iter().filter(|wanted| takes_all || base.topics.includes(&wanted.topic)) {
            let topic = wanted.topic.clone();
            let wrong = |cause: &str| problem(&format!("lists the topic {topic:?}, but {cause}"));
            let plan = plan(base, wanted.clone()).map_err(|cause| wrong(&cause))?;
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
