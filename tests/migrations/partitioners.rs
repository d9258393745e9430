//! `publish` can send each key to the partition that another library's producer chose for it.

use crate::support::*;

/// Not a power of two, so that every bit of a hash counts.
const PARTITIONS: i32 = 3;

fn assert_keys_go_by(partitioner: &str, hash: fn(&[u8]) -> u32) {
    let topic = Topic::new(PARTITIONS);
    let sidecar = Sidecar::with(&["--allow-publish", ".*", "-X", &format!("partitioner={partitioner}")]);
    let keys: Vec<_> = (0..12).map(|number| format!("customer-{number}")).collect();

    for key in &keys {
        let args = ["publish", "--address", sidecar.address(), "--topic", &topic.name, "--key", key, "--value", "x"];
        Process::run(&mut outrigger(&args), 0);
    }

    for partition in 0..PARTITIONS {
        let found: Vec<_> = topic.read(partition).into_iter().map(|record| record.key.unwrap()).collect();
        let belongs = |key: &&[u8]| hash(key) % PARTITIONS as u32 == partition as u32;
        assert_eq!(found, keys.iter().map(String::as_bytes).filter(belongs).collect::<Vec<_>>());
    }
}

#[test]
fn consistent_random_hashes_with_crc_32() {
    assert_keys_go_by("consistent_random", crc32fast::hash);
}

/// Sarama reads the hash as a signed number, and drops the sign.
#[test]
fn fnv1a_random_hashes_as_sarama_does() {
    assert_keys_go_by("fnv1a_random", |key| {
        let step = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        (key.iter().fold(0x811c_9dc5, step) as i32).unsigned_abs()
    });
}
