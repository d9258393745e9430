//! What a record's value holds, so that any consumer can check it knowing nothing else about the load.
//!
//! The value starts with the fields of `Payload`, in order and big-endian; the rest is filler. The consumers in other
//! languages read the same layout.

use bytes::{Buf, BufMut};
use rustix::time::{ClockId, clock_gettime};

#[derive(Clone, Copy, Default)]
pub struct Payload {
    /// Records of one lane must arrive in order. It numbers a partition or a key.
    pub lane: u32,
    /// Counts the lane's records from 0.
    pub sequence: u32,
    /// When the record was meant to be sent, by `now_ns`; 0 if its latency is not measured.
    pub due_ns: u64,
    /// How long the consumer is to sleep, in place of work.
    pub work_us: u32,
}

impl Payload {
    pub const BYTES: usize = 20;

    pub fn write(self, mut value: &mut [u8]) {
        value.put_u32(self.lane);
        value.put_u32(self.sequence);
        value.put_u64(self.due_ns);
        value.put_u32(self.work_us);
    }

    /// For a consumer that reads only JSON: `[lane, sequence, work_us, "filler"]`, of the length that `value` has.
    pub fn write_json(self, value: &mut Vec<u8>) {
        let length = value.len();
        value.clear();
        value.extend_from_slice(format!("[{},{},{},\"", self.lane, self.sequence, self.work_us).as_bytes());
        value.resize(length - 2, b'x');
        value.extend_from_slice(b"\"]");
    }

    pub fn read(value: &[u8]) -> Option<Self> {
        let mut head = value.get(..Self::BYTES)?;
        Some(Self { lane: head.get_u32(), sequence: head.get_u32(), due_ns: head.get_u64(), work_us: head.get_u32() })
    }
}

/// The monotonic clock as a number, which unlike an `Instant` can be compared between processes.
pub fn now_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
