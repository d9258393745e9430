//! What is logged, and how.

use std::{io, io::IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

use super::{
    sources::{Setting, Sources},
    values::choice,
};
use crate::log_queue;

const LEVEL: Setting = Setting::one("log-level", "LEVEL", Some("info"), "error, warn, info, debug or trace");
const FORMAT: Setting = Setting::one("log-format", "FORMAT", Some("text"), "text, or json for one object a line");

pub const SETTINGS: &[Setting] = &[LEVEL, FORMAT];

#[derive(Clone, Copy, Debug)]
pub struct Logging {
    level: LevelFilter,
    as_json: bool,
}

pub fn read(sources: &mut Sources<'_>) -> Option<Logging> {
    let level = sources.one(&LEVEL, |text| text.parse().map_err(|_| "give error, warn, info, debug or trace".into()));
    let as_json = sources.one(&FORMAT, choice(&[("text", false), ("json", true)]));
    Some(Logging { level: level?, as_json: as_json? })
}

impl Logging {
    pub fn start(self) {
        let ours = Targets::new().with_target("outrigger", self.level).with_target("librdkafka", self.level);
        // These warn of what we report ourselves, or of what does not concern us.
        let quiet =
            ["zookeeper_client", "reqsign", "rustls_platform_verifier"].map(|target| (target, LevelFilter::OFF));
        let filter = ours.with_targets(quiet).with_default(self.level.min(LevelFilter::WARN));
        // The layer would report its own errors straight to stderr, which can block.
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(log_queue::start())
            .with_target(false)
            .log_internal_errors(false);
        let lines = if self.as_json {
            lines.json().flatten_event(true).with_span_list(false).boxed()
        } else {
            lines.with_ansi(io::stderr().is_terminal()).boxed()
        };
        tracing_subscriber::registry().with(lines).with(filter).init();
    }
}
