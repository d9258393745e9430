//! What has happened to a record that came back. Records that go through at the first try have no entry.

use std::collections::BTreeMap;

use crate::model::Tries;

/// One break or missed deadline may be a deploy or a pause. After this many, the record may be the cause.
const SUSPICIOUS: u8 = 2;

/// By offset.
pub type AttemptLog = BTreeMap<i64, Attempts>;

#[derive(Clone, Debug, Default)]
pub struct Attempts {
    pub tries: Tries,
    /// Streams that broke, and deadlines that passed, while it was held, since a client last gave a verdict on it.
    pub breaks: u8,
    pub timeouts: u8,
}

/// How a record must travel so that the next mishap can be blamed on it, or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    #[default]
    None,
    /// A deadline belongs to one batch.
    OwnBatch,
    /// A crash takes all that the client holds.
    OwnStream,
}

impl Attempts {
    pub fn isolation(&self) -> Isolation {
        match (self.breaks, self.timeouts) {
            (breaks, timeouts) if breaks.saturating_add(timeouts) < SUSPICIOUS => Isolation::None,
            (0, _) => Isolation::OwnBatch,
            _ => Isolation::OwnStream,
        }
    }
}
