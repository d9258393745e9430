//! The settings of `outrigger monitor`.

use std::{env, net::SocketAddr, path::PathBuf};

use clap::{Arg, ArgMatches};

use super::{
    HTTP_LISTEN, Logging, SERVE, kafka, lag, logging, sources,
    sources::{FILE, Setting, SettingGroups, Sources},
    values::url,
    zookeeper,
};
use crate::{
    address, http_client,
    kafka::GroupProtocol,
    lag::{Observer, Rules, Watch},
    model::{LEGAL_NAME, is_legal_name},
    secret::read_text,
    webhook::{Template, Webhook},
};

const CLUSTER: Setting = Setting::one("cluster", "NAME", Some("local"), "The name of the cluster at --brokers");
const CLUSTERS: Setting = Setting::sections("clusters");
const WEBHOOK: Setting = Setting::one("webhook", "URL", None, "Where to post when a group's verdict changes");
const WEBHOOK_FILE: Setting = Setting::one("webhook-file", "FILE", None, "The same, from a file");
const HEADERS: Setting = Setting::one("webhook-headers", "TEXT", None, "Its headers, one `Name: value` on each line");
const HEADERS_FILE: Setting = Setting::one("webhook-headers-file", "FILE", None, "The same, from a file");
const TEMPLATE: Setting = Setting::one("webhook-template", "FILE", None, "A Jinja template of its JSON body");
const STATE_DIR: Setting = Setting::one(
    "state-dir",
    "DIR",
    None,
    "Where it notes what the webhook was told [default: ~/.local/state/outrigger]",
);
const OF_THE_WEBHOOK: &[Setting] = &[HEADERS, HEADERS_FILE, TEMPLATE];

const OF_A_CLUSTER: SettingGroups = &[kafka::SETTINGS, zookeeper::ENSEMBLE];
const MONITOR: SettingGroups = &[
    kafka::SETTINGS,
    &[FILE, CLUSTER, CLUSTERS, HTTP_LISTEN, WEBHOOK, WEBHOOK_FILE, STATE_DIR],
    OF_THE_WEBHOOK,
    logging::SETTINGS,
    lag::VERDICTS,
    lag::ALL_GROUPS,
    zookeeper::ENSEMBLE,
];

pub struct Monitor {
    pub clusters: Vec<Watch>,
    pub http_listen: SocketAddr,
    pub webhook: Option<Webhook>,
    pub logging: Logging,
}

impl Monitor {
    pub fn args() -> Vec<Arg> {
        sources::args(MONITOR)
    }

    pub fn new(flags: &ArgMatches) -> Result<Self, Vec<String>> {
        let mut sources = Sources::new(flags, MONITOR, SERVE);
        let rules = lag::rules(&mut sources);
        let mut clusters =
            sources.sections(&CLUSTERS, OF_A_CLUSTER, |name, section| watch(name, section, rules.clone()));
        if clusters.is_empty() || sources.is_given(&kafka::BROKERS) || sources.is_given(&kafka::CONFIG) {
            let name = sources.one(&CLUSTER, |name| Ok(name.to_owned())).unwrap_or_default();
            if clusters.iter().flatten().any(|watch| watch.name == name) {
                sources.problems.push(format!("two clusters are named {name:?}; change --cluster"));
            }
            clusters.push(watch(&name, &mut sources, rules));
        } else {
            OF_A_CLUSTER
                .iter()
                .for_each(|settings| sources.refuse(settings, "--brokers; each of `clusters` has its own"));
        }
        let webhook = webhook(&mut sources);
        let (http_listen, logging) = (sources.one(&HTTP_LISTEN, address::tcp), logging::read(&mut sources));
        let monitor = || {
            Some(Self {
                clusters: clusters.into_iter().collect::<Option<_>>()?,
                http_listen: http_listen?,
                webhook,
                logging: logging?,
            })
        };
        sources.conclude(monitor())
    }
}

fn webhook(sources: &mut Sources<'_>) -> Option<Webhook> {
    let Some(url) = sources.secret([&WEBHOOK, &WEBHOOK_FILE], |text| url(text).map(drop)) else {
        sources.refuse(OF_THE_WEBHOOK, "--webhook");
        return None;
    };
    let headers = sources.secret([&HEADERS, &HEADERS_FILE], |text| http_client::headers(text).map(drop));
    let template = sources.optional(&TEMPLATE, |file| Template::parse(read_text(file.as_ref())?));
    let usual = env::var_os("XDG_STATE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let usual = usual.or(env::home_dir().map(|home| home.join(".local/state"))).map(|folder| folder.join("outrigger"));
    Some(Webhook::new(url, headers, template, sources.optional(&STATE_DIR, |text| Ok(text.into())).or(usual)))
}

fn watch(name: &str, sources: &mut Sources<'_>, rules: Option<Rules>) -> Option<Watch> {
    if !is_legal_name(name) {
        sources.problems.push(format!("{name:?} will not do as a cluster's name; give {LEGAL_NAME}"));
    }
    let (cluster, _) = kafka::cluster(sources, GroupProtocol::Classic, None);
    let ensemble = if sources.is_given(&zookeeper::HOSTS) {
        Some(zookeeper::ensemble(sources)?)
    } else {
        sources.refuse(&zookeeper::ENSEMBLE[1..], "--zookeeper");
        None
    };
    Some(Watch::new(name.into(), Observer::new(cluster, ensemble, rules?)))
}
