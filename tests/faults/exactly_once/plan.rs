//! The faults, and which of them a round applies in what order.

use fastrand::Rng;

use crate::faults::audit::hash;

/// For `--group-protocol`, by side.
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
        (Self::StopBroker, "Broker: clean restart"),
        (Self::KillBroker, "Broker: SIGKILL and restart"),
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

    /// Each of these takes over 10 s, and is much like its partner. A short run gives one of a pair to each protocol.
    const PAIRS: [[Self; 2]; 4] = [
        [Self::Kill, Self::KillBeforeCommit],
        [Self::Freeze, Self::FreezeBeforeCommit],
        [Self::StopBroker, Self::KillBroker],
        [Self::DelayEndPastTimeout, Self::DelayReplyPastTimeout],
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
    pub fn short(seed: u64, side: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let left_out = Fault::PAIRS.map(|pair| pair[(rng.usize(..2) + side) % 2]);
        let faults = Fault::ALL.iter().map(|&(fault, _)| fault).filter(|fault| !left_out.contains(fault));
        Self::new(seed, side, 0, faults.collect())
    }

    pub fn endless(seed: u64, side: usize) -> impl Iterator<Item = Self> {
        (0..).map(move |number| Self::new(seed, side, number, Fault::ALL.map(|(fault, _)| fault).into()))
    }

    /// Its fault is sure to repeat records whose outputs were written.
    pub fn without_the_mode(seed: u64, side: usize) -> Self {
        Self { exactly_once: false, ..Self::new(seed, side, 0, vec![Fault::KillBeforeCommit]) }
    }

    pub fn name(&self) -> String {
        if self.exactly_once { format!("{}-{}", self.protocol, self.number) } else { format!("{}-off", self.protocol) }
    }

    fn new(seed: u64, side: usize, number: usize, mut faults: Vec<Fault>) -> Self {
        let mut rng = Rng::with_seed(hash((seed, side, number)));
        rng.shuffle(&mut faults);
        let steps = faults.into_iter().zip(Mishap::ALL.iter().map(|&(mishap, _)| mishap).cycle()).collect();
        let max_per_key = [1, 4][(seed as usize % 2 + side + number) % 2];
        Self { number, seed: rng.u64(..), protocol: PROTOCOLS[side], exactly_once: true, max_per_key, steps }
    }
}
