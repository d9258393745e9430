//! A producer that writes Kafka's protocol itself, for loads in which the shape of each request matters.
//!
//! librdkafka sends a request for each partition. With small batches the broker then spends both cores on requests,
//! where Java's producer, like this one, puts a batch for every partition into one.

use std::{
    io::{BufReader, Read, Write},
    net::TcpStream,
    time::{Duration, SystemTime},
};

use bytes::{Buf, BufMut};

use crate::Result;

const PRODUCE: i16 = 0;
/// The oldest that Kafka 4 takes, and the simplest.
const VERSION: i16 = 3;
/// As in Java's producer. The broker takes a connection's requests in turn and none is retried, so order is kept.
const MAX_IN_FLIGHT: usize = 5;
/// Only a broken broker takes this long.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct WireProducer {
    socket: BufReader<TcpStream>,
    topic: String,
    /// For each partition, what the next request is to carry.
    batches: Vec<Batch>,
    in_flight: usize,
}

#[derive(Clone, Default)]
struct Batch {
    count: i32,
    records: Vec<u8>,
}

impl WireProducer {
    pub fn connect(broker: &str, topic: &str, partitions: u32) -> Result<Self> {
        let socket = TcpStream::connect(broker)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        let batches = vec![Batch::default(); partitions as usize];
        Ok(Self { socket: BufReader::new(socket), topic: topic.to_owned(), batches, in_flight: 0 })
    }

    /// Adds a record without key or headers to the next request.
    pub fn add(&mut self, partition: i32, value: &[u8]) {
        let batch = &mut self.batches[partition as usize];
        // No attributes, and the batch's timestamp.
        let mut head = vec![0, 0];
        put_varint(&mut head, batch.count);
        put_varint(&mut head, -1);
        put_varint(&mut head, value.len() as i32);
        put_varint(&mut batch.records, (head.len() + value.len() + 1) as i32);
        batch.records.extend(head);
        batch.records.extend(value);
        put_varint(&mut batch.records, 0);
        batch.count += 1;
    }

    /// Sends what was added, as one batch for each partition.
    pub fn send(&mut self) -> Result {
        if self.in_flight == MAX_IN_FLIGHT {
            self.receive()?;
        }
        let mut request = vec![0; 4];
        request.put_i16(PRODUCE);
        request.put_i16(VERSION);
        request.put_i32(0); // Correlation id.
        request.put_i16(0); // Client id.
        request.put_i16(-1); // Transactional id.
        request.put_i16(1); // Acks.
        request.put_i32(TIMEOUT.as_millis() as i32);
        request.put_i32(1);
        request.put_i16(self.topic.len() as i16);
        request.put_slice(self.topic.as_bytes());
        request.put_i32(self.batches.iter().filter(|batch| batch.count > 0).count() as i32);
        let now_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64;
        for (batch, partition) in self.batches.iter_mut().zip(0..).filter(|(batch, _)| batch.count > 0) {
            request.put_i32(partition);
            batch.move_into(&mut request, now_ms);
        }
        let length = request.len() as i32 - 4;
        request[..4].copy_from_slice(&length.to_be_bytes());
        self.socket.get_mut().write_all(&request)?;
        self.in_flight += 1;
        Ok(())
    }

    /// Returns once the broker has taken all that was sent.
    pub fn flush(&mut self) -> Result {
        (0..self.in_flight).try_for_each(|_| self.receive())
    }

    fn receive(&mut self) -> Result {
        let mut length = [0; 4];
        self.socket.read_exact(&mut length)?;
        let mut response = vec![0; u32::from_be_bytes(length) as usize];
        self.socket.read_exact(&mut response)?;
        self.in_flight -= 1;
        // Past the correlation id, the count of topics and the topic's name.
        let mut rest = response.get(10 + self.topic.len()..).ok_or("the broker's answer is too short")?;
        for _ in 0..rest.try_get_i32()? {
            let (partition, error) = (rest.try_get_i32()?, rest.try_get_i16()?);
            let (_offset, _time) = (rest.try_get_i64()?, rest.try_get_i64()?);
            if error != 0 {
                return Err(format!("the broker refused a batch for partition {partition} with error {error}").into());
            }
        }
        Ok(())
    }
}

impl Batch {
    /// See <https://kafka.apache.org/documentation/#recordbatch>.
    fn move_into(&mut self, request: &mut Vec<u8>, now_ms: i64) {
        let mut checked = Vec::with_capacity(40 + self.records.len());
        checked.put_i16(0); // Attributes.
        checked.put_i32(self.count - 1);
        checked.put_i64(now_ms);
        checked.put_i64(now_ms);
        checked.put_bytes(0xff, 14); // No producer id, epoch or sequence.
        checked.put_i32(self.count);
        checked.append(&mut self.records);
        self.count = 0;

        let length = 9 + checked.len() as i32;
        request.put_i32(12 + length);
        request.put_i64(0); // Base offset.
        request.put_i32(length);
        request.put_i32(-1); // Leader epoch.
        request.put_i8(2); // Format.
        request.put_u32(crc32c(&checked));
        request.extend(checked);
    }
}

fn put_varint(buffer: &mut Vec<u8>, value: i32) {
    prost::encoding::encode_varint(u64::from(((value << 1) ^ (value >> 31)) as u32), buffer);
}

fn crc32c(bytes: &[u8]) -> u32 {
    static TABLE: [u32; 256] = {
        let mut table = [0; 256];
        let mut step = 0;
        while step < 256 * 8 {
            let crc = if step % 8 == 0 { step as u32 / 8 } else { table[step / 8] };
            table[step / 8] = (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
            step += 1;
        }
        table
    };
    !bytes.iter().fold(!0, |crc, &byte| TABLE[usize::from(crc as u8 ^ byte)] ^ (crc >> 8))
}
