//! What a stored commit says is done, read as `docs/checkpoint.md` specifies and with none of the product's code.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use prost::encoding::decode_varint;

use super::{Topic, eventually_eq, range};

impl Topic {
    /// The offset and the metadata that are stored for partition 0.
    pub fn commit(&self) -> (i64, String) {
        self.offsets.commit_of(&self.name, 0).expect("nothing is committed")
    }

    /// The offsets of partition 0 that lie below the commit or in its checkpoint.
    pub fn done(&self) -> Vec<i64> {
        let Some((mut next, metadata)) = self.offsets.commit_of(&self.name, 0) else { return Vec::new() };
        let mut done = range(0..next);
        let bytes = STANDARD_NO_PAD.decode(metadata.strip_prefix("or1:").expect("there is no checkpoint")).unwrap();
        // Between the topic mark and the checksum.
        let mut runs = &bytes[4..bytes.len() - 4];
        let _leader_epoch = decode_varint(&mut runs).unwrap();
        while !runs.is_empty() {
            let start = next + decode_varint(&mut runs).unwrap() as i64;
            next = start + decode_varint(&mut runs).unwrap() as i64;
            done.extend(start..next);
        }
        done
    }

    #[track_caller]
    pub fn await_done(&self, expected: &[i64]) {
        eventually_eq("the offsets that are committed as done", expected.to_vec(), || self.done());
    }
}
