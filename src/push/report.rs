//! What status, the page and metrics say of an endpoint.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use reqwest::StatusCode;
use tracing::{info, warn};

use super::{
    Settings,
    endpoint::{Answer, NoAnswer},
};
use crate::{
    model::{Histogram, printable},
    subscription::Spec,
};

/// The median and the 99th percentile are those of this many requests.
const RECENT_REQUESTS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Status(StatusCode),
    Unreachable,
    Broken,
    TimedOut,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Status(status) => status.as_str(),
            Self::Unreachable => "unreachable",
            Self::Broken => "broken",
            Self::TimedOut => "timeout",
        })
    }
}

#[derive(Clone, Debug)]
pub struct Report {
    pub name: Arc<str>,
    pub group: Arc<str>,
    pub url: String,
    /// Since when nothing can be pushed, and why.
    pub trouble: Option<(SystemTime, String)>,
    pub in_flight: usize,
    pub ceiling: usize,
    /// What each pump allows itself now.
    limits: usize,
    pub endings: BTreeMap<Ending, u64>,
    pub latency: Histogram,
    recent: VecDeque<Duration>,
}

impl Report {
    pub fn limit(&self) -> usize {
        self.limits.min(self.ceiling)
    }

    /// The median and the 99th percentile.
    pub fn recent_latency(&self) -> Option<[Duration; 2]> {
        let mut sorted = Vec::from(self.recent.clone());
        sorted.sort_unstable();
        (!sorted.is_empty()).then(|| [50, 99].map(|percent| sorted[sorted.len() * percent / 100]))
    }
}

#[derive(Clone)]
pub struct Reporter(Arc<Mutex<Report>>);

impl Reporter {
    pub(super) fn new(spec: &Spec, settings: &Settings) -> Self {
        Self(Arc::new(Mutex::new(Report {
            name: spec.name.clone().unwrap_or_default(),
            group: spec.group.clone(),
            url: settings.target.to_string(),
            trouble: None,
            in_flight: 0,
            ceiling: settings.concurrency as usize,
            limits: 0,
            endings: BTreeMap::new(),
            latency: Histogram::default(),
            recent: VecDeque::new(),
        })))
    }

    fn lock(&self) -> MutexGuard<'_, Report> {
        self.0.lock().expect("a panic ends the process")
    }

    pub fn report(&self) -> Report {
        self.lock().clone()
    }

    /// Only a change is logged.
    pub(super) fn set_trouble(&self, trouble: Option<String>) {
        let mut report = self.lock();
        let before = report.trouble.take();
        match (&before, &trouble) {
            (Some(_), None) => info!(url = report.url, "the endpoint is there"),
            (Some((_, old)), Some(new)) if old == new => {}
            (_, Some(new)) => warn!("waiting for the endpoint: {}", printable(new)),
            (None, None) => {}
        }
        report.trouble = trouble.map(|trouble| (before.map_or_else(SystemTime::now, |(since, _)| since), trouble));
    }

    pub(super) fn change_limit(&self, from: usize, to: usize) {
        let mut report = self.lock();
        report.limits = report.limits + to - from;
    }

    pub(super) fn began(&self) {
        self.lock().in_flight += 1;
    }

    pub(super) fn ended(&self, result: &Result<Answer, NoAnswer>, took: Duration) {
        let ending = match result {
            Ok(answer) => Ending::Status(answer.status),
            Err(NoAnswer::Unreachable(_)) => Ending::Unreachable,
            Err(NoAnswer::Broken(_)) => Ending::Broken,
            Err(NoAnswer::TimedOut) => Ending::TimedOut,
        };
        let mut report = self.lock();
        report.in_flight -= 1;
        *report.endings.entry(ending).or_default() += 1;
        if ending != Ending::Unreachable {
            report.latency.observe(took.as_secs_f64() * 1000.0, 1);
            if report.recent.len() == RECENT_REQUESTS {
                report.recent.pop_front();
            }
            report.recent.push_back(took);
        }
    }
}
