//! Groups whose members, topics and offsets change.

use crate::support::*;

/// Makes a test for each protocol of functions that take a `Protocol`.
macro_rules! under_both_protocols {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            use crate::rebalance::Protocol;

            #[test]
            fn classic() {
                super::$case(Protocol::Classic);
            }

            #[test]
            fn kip_848() {
                super::$case(Protocol::Kip848);
            }
        }
    )+};
}

mod assignors;
mod churn;
mod deleted_topics;
mod discovery;
mod drain;
mod patterns;
mod pods;
mod resets;
mod slow_work;
mod stalls;
mod static_members;
mod wrong_assignments;

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Classic,
    Kip848,
}

impl Protocol {
    fn flag(self) -> &'static str {
        match self {
            Self::Classic => "--group-protocol=classic",
            Self::Kip848 => "--group-protocol=consumer",
        }
    }

    /// A member learns of a rebalance from its next heartbeat. Under KIP-848 the broker sets the interval.
    fn flags(self) -> Vec<&'static str> {
        match self {
            Self::Classic => vec![self.flag(), "-X", "heartbeat.interval.ms=200"],
            Self::Kip848 => vec![self.flag()],
        }
    }

    fn sidecar(self, flags: &[&str]) -> Sidecar {
        Sidecar::with(&[&self.flags(), flags].concat())
    }

    /// The group of `topic` gives this one up after 5 s of silence. Under KIP-848 that holds for all its members.
    fn short_lived_sidecar(self, topic: &Topic, flags: &[&str]) -> Sidecar {
        match self {
            Self::Classic => self.sidecar(&[&["-X", "session.timeout.ms=5000"], flags].concat()),
            Self::Kip848 => {
                raw::configure_group(topic, "consumer.session.timeout.ms", "5000");
                self.sidecar(flags)
            }
        }
    }
}

fn rebalances(sidecar: &Sidecar) -> f64 {
    sidecar.metric("outrigger_rebalances_total", &[]).unwrap()
}

#[track_caller]
fn batch_of(partition: i32, batches: &[Batch]) -> &Batch {
    batches.iter().find(|batch| batch.partition() == partition).expect("no batch is of that partition")
}

#[track_caller]
fn assert_says(notice: &Notice, text: &str) {
    assert!(notice.message.contains(text), "expected {text:?} in {notice:?}");
}

/// The notice has a line in the log and is counted, as is the mismatch behind it.
#[track_caller]
fn assert_mismatch_is_reported(sidecar: &Sidecar, notice: &Notice, cause: &str) {
    sidecar.process.await_stderr(&notice.message);
    assert!(sidecar.metric("outrigger_notices_total", &[("code", &notice.code)]) >= Some(1.0));
    let counted = || sidecar.metric("outrigger_assignment_mismatches_total", &[("cause", cause)]);
    assert!(eventually(&format!("a mismatch to be counted as {cause}"), counted) >= 1.0);
}
