//! How far behind a partition or a group is, in time.

use std::{fmt, time::Duration};

use crate::model::rough;

/// Commits and samples come seconds apart, so a consumer that keeps up still seems to be up to this far behind.
const KEEPING_UP: Duration = Duration::from_secs(30);
/// An estimate beyond this rests on noise.
const NEVER: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delay {
    /// Of the oldest record that is not done. Zero if all are done, and None if it is not known.
    pub oldest_age: Option<Duration>,
    pub catch_up: CatchUp,
}

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CatchUp {
    /// Zero if it keeps up.
    In(Duration),
    #[default]
    Unknown,
    Never,
}

/// Offsets a second.
#[derive(Clone, Copy)]
pub struct Rates {
    pub written: f64,
    pub done: f64,
}

impl Delay {
    pub const NONE: Self = Self { oldest_age: Some(Duration::ZERO), catch_up: CatchUp::In(Duration::ZERO) };

    /// Of a partition that has a backlog. With `is_stuck`, some of that waits for more than its turn.
    pub fn estimate(oldest_age: Option<Duration>, backlog: i64, rates: Option<Rates>, is_stuck: bool) -> Self {
        let is_young = oldest_age.is_some_and(|age| age < KEEPING_UP);
        let time_at = |rate: f64| Duration::try_from_secs_f64(backlog as f64 / rate).ok().filter(|time| *time < NEVER);
        let catch_up = match rates {
            _ if is_stuck && !is_young => CatchUp::Never,
            None => CatchUp::Unknown,
            Some(Rates { done, .. })
                if (is_young || oldest_age.is_none()) && time_at(done).is_some_and(|time| time < KEEPING_UP) =>
            {
                CatchUp::In(Duration::ZERO)
            }
            Some(Rates { written, done }) => match time_at(done - written) {
                Some(time) => CatchUp::In(time.max(Duration::from_secs(1))),
                // A topic that has only just woken has had nothing to do.
                None if is_young => CatchUp::Unknown,
                None => CatchUp::Never,
            },
        };
        Self { oldest_age, catch_up }
    }

    /// Of several partitions together. A small age says nothing while another is not known.
    pub fn worst(delays: impl IntoIterator<Item = Self>) -> Self {
        delays.into_iter().fold(Self::NONE, |one, other| {
            let all_known = one.oldest_age.is_some() && other.oldest_age.is_some();
            Self {
                oldest_age: one.oldest_age.max(other.oldest_age).filter(|age| all_known || *age >= KEEPING_UP),
                catch_up: one.catch_up.max(other.catch_up),
            }
        })
    }

    /// Fills in what is not known from an earlier estimate. That it kept up then says nothing if it is behind now.
    pub fn or(self, earlier: Self) -> Self {
        let is_outdated = self.behind_by().is_some() && earlier.catch_up == CatchUp::In(Duration::ZERO);
        Self {
            oldest_age: self.oldest_age.or(earlier.oldest_age.filter(|age| !age.is_zero())),
            catch_up: if is_outdated { self.catch_up } else { earlier.catch_up },
        }
    }

    /// The age of the oldest record, if that is more than keeping up explains.
    pub fn behind_by(self) -> Option<Duration> {
        self.oldest_age.filter(|age| *age >= KEEPING_UP)
    }
}

impl CatchUp {
    /// For a gauge.
    pub fn seconds(self) -> Option<f64> {
        match self {
            Self::In(time) => Some(time.as_secs() as f64),
            Self::Unknown => None,
            Self::Never => Some(f64::INFINITY),
        }
    }
}

/// For a cell of a table.
impl fmt::Display for CatchUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::In(Duration::ZERO) => f.write_str("keeps up"),
            Self::In(time) => write!(f, "in {}", rough(*time)),
            Self::Unknown => f.write_str("-"),
            Self::Never => f.write_str("never"),
        }
    }
}

/// One or two sentences, or none if nothing is known.
impl fmt::Display for Delay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let age = self.oldest_age.filter(|age| !age.is_zero());
        let age = age.map(|age| format!("The oldest record that is not done is {} old.", rough(age)));
        let outlook = match self.catch_up {
            CatchUp::In(Duration::ZERO) => Some("It keeps up.".into()),
            CatchUp::In(time) => Some(format!("It will have caught up in about {}.", rough(time))),
            CatchUp::Unknown => None,
            CatchUp::Never => Some("It is not catching up.".into()),
        };
        f.write_str(&age.into_iter().chain(outlook).collect::<Vec<_>>().join(" "))
    }
}
