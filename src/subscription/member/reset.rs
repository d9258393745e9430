//! A partition that must start again at its earliest offset: what it keeps, and what people are told.

use crate::{
    checkpoint::Checkpoint,
    delivery::Start,
    kafka,
    model::{Code, Notice, TopicPartition},
};

pub enum Reset {
    /// `checkpoint` is the partition's state when that was found.
    OutOfRange {
        cause: kafka::Error,
        checkpoint: Box<Checkpoint>,
    },
    TopicRecreated,
}

impl Reset {
    /// `start` is at the earliest offset, and all below `reached` was done.
    pub fn apply(self, start: &mut Start, reached: i64) -> Notice {
        let (name, earliest) = (&start.log.name, start.position.offset);
        let (passed_over, cause) = match self {
            Self::OutOfRange { cause, checkpoint } if earliest > reached => {
                let (passed_over, described) = (earliest - reached, checkpoint.done.end().max(earliest) - reached);
                let lost = match described.saturating_sub_unsigned(checkpoint.counts.done).max(0) {
                    most if most < passed_over => format!(", and at most {most} of those were not done"),
                    _ => String::new(),
                };
                // Retention has taken the oldest records. What is done and blocked among the rest stays so.
                start.checkpoint = Checkpoint { first_partitions: start.checkpoint.first_partitions, ..*checkpoint };
                (passed_over, format!("its position is not in the log ({cause}){lost}"))
            }
            Self::OutOfRange { cause, .. } => (0, format!("its position is not in the log ({cause})")),
            Self::TopicRecreated => (0, "the topic was deleted and created again".into()),
        };
        let message = format!(
            "{name} starts again at its earliest offset, {earliest}, in place of {reached}, passing over {passed_over} \
             offsets: {cause}"
        );
        Notice::new(Code::OffsetReset, message).record(name, earliest)
    }
}

/// For `--on-out-of-range stop`.
pub fn stopped(name: &TopicPartition, reached: i64, earliest: i64, cause: &kafka::Error) -> Notice {
    let message = format!(
        "{name} has stopped at offset {reached}, since its position is not in the log ({cause}); going on at the \
         earliest offset, {earliest}, would pass over {} offsets; move it with `outrigger seek`, or restart with \
         --on-out-of-range earliest",
        (earliest - reached).max(0)
    );
    Notice::new(Code::OffsetOutOfRange, message).record(name, reached)
}
