//! The faults, and which of them a round applies in what order.

use fastrand::Rng;

use crate::faults::audit::hash;

/// For `--group-protocol`.
pub const PROTOCOLS: [&str; 2] = ["classic", "consumer"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill,
    KillBeforeCommit,
    FreezeBriefly,
    Freeze,
    FreezeBeforeCommit,
    Restart,
    Guest,
    StopBroker,
    KillBroker,
    Overflow,
    DelayEnd,
    DelayEndInShutdown,
    DelayEndPastTimeout,
    LoseEnd,
    DelayReply,
    DelayReplyPastTimeout,
    LoseReply,
    LateEnd,
    LateEndAndKill,
}

impl Fault {
    pub const ALL: [(Self, &str); 19] = [
        (Self::Kill, "Sidecar: SIGKILL"),
        (Self::KillBeforeCommit, "Sidecar: SIGKILL between its outputs and their commit"),
        (Self::FreezeBriefly, "Sidecar: SIGSTOP for less than the session timeout"),
        (Self::Freeze, "Sidecar: SIGSTOP until it is replaced"),
        (Self::FreezeBeforeCommit, "Sidecar: SIGSTOP between its outputs and their commit, until it is replaced"),
        (Self::Restart, "Group: a sidecar shuts down, and another starts"),
        (Self::Guest, "Group: a fourth sidecar joins, and leaves"),
        (Self::StopBroker, "Broker: clean restart of the group's coordinator"),
        (Self::KillBroker, "Broker: SIGKILL of the transactions' coordinator, and a restart"),
        (Self::Overflow, "Checkpoint: it has no room for some acks, and its sidecar shuts down"),
        (Self::DelayEnd, "EndTxn: delayed"),
        (Self::DelayEndInShutdown, "EndTxn: delayed during a shutdown"),
        (Self::DelayEndPastTimeout, "EndTxn: delayed past the transaction's timeout, during a rebalance"),
        (Self::LoseEnd, "EndTxn: dropped"),
        (Self::DelayReply, "EndTxn: its answer delayed"),
        (Self::DelayReplyPastTimeout, "EndTxn: its answer delayed past the transaction's timeout, during a rebalance"),
        (Self::LoseReply, "EndTxn: its answer dropped"),
        (Self::LateEnd, "EndTxn: delivered during a later transaction"),
        (Self::LateEndAndKill, "EndTxn: delivered during a later transaction, whose sidecar is then killed"),
    ];
}

/// What befalls a client that holds records. One begins with each `Fault`, and overlaps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Kill,
    FreezeBriefly,
    Freeze,
}

impl Mishap {
    pub const ALL: [(Self, &str); 3] = [
        (Self::Kill, "Client: killed"),
        (Self::FreezeBriefly, "Client: frozen for less than its ack deadline"),
        (Self::Freeze, "Client: frozen past its ack deadline and the session timeout"),
    ];
}

pub struct Plan {
    pub number: usize,
    pub seed: u64,
    pub protocol: &'static str,
    pub exactly_once: bool,
    pub max_per_key: u32,
    pub steps: Vec<(Fault, Mishap)>,
}

impl Plan {
    /// Each protocol gets half of the faults.
    pub fn short(seed: u64) -> [Self; 2] {
        let mut faults = Fault::ALL.map(|(fault, _)| fault);
        Rng::with_seed(seed).shuffle(&mut faults);
        let (first, second) = faults.split_at(faults.len() / 2);
        [Self::new(seed, 0, first.into()), Self::new(seed, 1, second.into())]
    }

    pub fn endless(seed: u64) -> impl Iterator<Item = Self> {
        (0..).map(move |number| Self::new(seed, number, Fault::ALL.map(|(fault, _)| fault).into()))
    }

    /// Their fault is sure to repeat records whose outputs were written.
    pub fn without_the_mode(seed: u64) -> [Self; 2] {
        [0, 1].map(|number| Self { exactly_once: false, ..Self::new(seed, number, vec![Fault::KillBeforeCommit]) })
    }

    pub fn name(&self) -> String {
        if self.exactly_once { format!("{}-{}", self.protocol, self.number) } else { format!("{}-off", self.protocol) }
    }

    fn new(seed: u64, number: usize, mut faults: Vec<Fault>) -> Self {
        let mut rng = Rng::with_seed(hash((seed, number)));
        rng.shuffle(&mut faults);
        let steps = faults.into_iter().zip(Mishap::ALL.iter().map(|&(mishap, _)| mishap).cycle()).collect();
        let max_per_key = [1, 4][(seed as usize % 2 + number + number / 2) % 2];
        Self { number, seed: rng.u64(..), protocol: PROTOCOLS[number % 2], exactly_once: true, max_per_key, steps }
    }
}
