//! The rules for lag verdicts, under Burrow's names.

use std::time::Duration;

use regex::Regex;

use super::sources::{Setting, Sources};
use crate::lag::Rules;

const INTERVALS: Setting = Setting::one("intervals", "N", Some("10"), "How many commits a lag verdict rests on");
const MIN_DISTANCE: Setting =
    Setting::one("min-distance", "DURATION", Some("6s"), "The least time between two of them");
const OFFSET_REFRESH: Setting =
    Setting::one("offset-refresh", "DURATION", Some("10s"), "How often offsets are sampled");
const ALLOWED_LAG: Setting = Setting::one("allowed-lag", "N", Some("0"), "A lag that is always OK");
const MINIMUM_COMPLETE: Setting =
    Setting::one("minimum-complete", "SHARE", Some("1"), "How much of the intervals STALL and WARN need, from 0 to 1");
const STOP_FLOOR: Setting = Setting::one("stop-floor", "DURATION", Some("60s"), "The least silence that is a STOP");

const EXPIRE_GROUP: Setting = Setting::one("expire-group", "DURATION", Some("7d"), "When a silent group is forgotten");
const TOPIC_REFRESH: Setting = Setting::one("topic-refresh", "DURATION", Some("60s"), "How often topics are listed");
const ALLOW: Setting = Setting::one("group-allowlist", "REGEX", None, "Follow only groups that have a match");
const DENY: Setting = Setting::one("group-denylist", "REGEX", None, "Follow no group that has a match");

pub const VERDICTS: &[Setting] = &[INTERVALS, MIN_DISTANCE, OFFSET_REFRESH, ALLOWED_LAG, MINIMUM_COMPLETE, STOP_FLOOR];
pub const ALL_GROUPS: &[Setting] = &[EXPIRE_GROUP, TOPIC_REFRESH, ALLOW, DENY];

const MAX_DURATION: Duration = Duration::from_secs(3650 * 24 * 3600);
const MIN_REFRESH: Duration = Duration::from_millis(50);

pub fn rules(sources: &mut Sources<'_>) -> Option<Rules> {
    let intervals = sources
        .one(&INTERVALS, |text| text.parse().ok().filter(|n| (2..=1000).contains(n)).ok_or("give 2 to 1000".into()));
    let allowed_lag =
        sources.one(&ALLOWED_LAG, |text| text.parse().ok().filter(|lag| *lag >= 0).ok_or("give 0 or more".into()));
    let minimum_complete = sources.one(&MINIMUM_COMPLETE, |text| {
        text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("give 0 to 1".into())
    });
    let [min_distance, stop_floor] =
        [&MIN_DISTANCE, &STOP_FLOOR].map(|setting| sources.one(setting, seconds(Duration::ZERO)));
    let [offset_refresh, topic_refresh, expire_group] =
        [&OFFSET_REFRESH, &TOPIC_REFRESH, &EXPIRE_GROUP].map(|setting| sources.one(setting, seconds(MIN_REFRESH)));
    let [allow, deny] = [&ALLOW, &DENY].map(|setting| sources.optional(setting, filter));
    Some(Rules {
        intervals: intervals?,
        min_distance: min_distance?,
        expire_group: expire_group?,
        offset_refresh: offset_refresh?,
        topic_refresh: topic_refresh?,
        allowed_lag: allowed_lag?,
        minimum_complete: minimum_complete?,
        stop_floor: stop_floor?,
        allow,
        deny,
    })
}

/// A bare number counts seconds, as in Burrow's files.
fn seconds(min: Duration) -> impl Fn(&str) -> Result<Duration, String> {
    move |text| {
        let duration = text.parse().map(Duration::from_secs).ok().or_else(|| humantime::parse_duration(text).ok());
        let fix = || format!("give a duration such as 10s, of {} to 3650d", humantime::format_duration(min));
        duration.filter(|duration| (min..=MAX_DURATION).contains(duration)).ok_or_else(fix)
    }
}

fn filter(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|_| "give a regular expression, such as ^console-consumer-".into())
}
