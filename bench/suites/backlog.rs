//! A workload's topic, and a shorter one of the same shape, so that a slow contestant's run takes seconds too.

use std::fmt;

use crate::{
    Result,
    report::number,
    stage::Stage,
    topic::{Shape, Topic},
};

pub struct Backlog {
    long: Topic,
    short: Option<Topic>,
}

impl Backlog {
    /// Cuts both down for `--quick`.
    pub fn load(stage: &Stage, shape: Shape, short_records: Option<u64>) -> Result<Self> {
        let load = |records| Topic::load(stage, Shape { records: stage.options.scale(records), ..shape });
        Ok(Self { long: load(shape.records)?, short: short_records.map(load).transpose()? })
    }

    pub fn long(&self) -> &Topic {
        &self.long
    }

    /// The long one, if there is no other.
    pub fn short(&self) -> &Topic {
        self.short.as_ref().unwrap_or(&self.long)
    }

    pub fn delete(self, stage: &Stage) -> Result {
        self.short.into_iter().chain([self.long]).try_for_each(|topic| topic.delete(stage))
    }
}

impl fmt::Display for Backlog {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.long.shape)?;
        let Some(short) = &self.short else { return Ok(()) };
        write!(f, " ({} in the shorter topic)", number(Some(short.shape.records as f64), 0))
    }
}
