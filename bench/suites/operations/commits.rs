//! Commits for any number of groups over one connection. A client library would need a consumer for each.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use bytes::BufMut;

use super::PATIENCE;
use crate::{Result, topic::Topic};

const OFFSET_COMMIT: i16 = 8;
/// The oldest that Kafka 4 takes, and the simplest.
const VERSION: i16 = 2;

pub struct Committer(TcpStream);

impl Committer {
    pub fn connect(broker: &str) -> Result<Self> {
        let socket = TcpStream::connect(broker)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(socket))
    }

    /// Commits `offset` for every partition, from outside the group.
    pub fn commit(&mut self, group: &str, topic: &Topic, offset: i64) -> Result {
        let partitions = topic.shape.partitions as i32;
        let mut request = Vec::new();
        request.put_i16(OFFSET_COMMIT);
        request.put_i16(VERSION);
        request.put_i32(1); // correlation id
        put_string(&mut request, ""); // client id
        put_string(&mut request, group);
        request.put_i32(-1); // no generation
        put_string(&mut request, ""); // no member id
        request.put_i64(-1); // the broker's own retention
        request.put_i32(1); // topics
        put_string(&mut request, &topic.name);
        request.put_i32(partitions);
        for partition in 0..partitions {
            request.put_i32(partition);
            request.put_i64(offset);
            put_string(&mut request, ""); // metadata
        }
        self.0.write_all(&[&(request.len() as u32).to_be_bytes(), &request[..]].concat())?;

        let mut size = [0; 4];
        self.0.read_exact(&mut size)?;
        let mut response = vec![0; u32::from_be_bytes(size) as usize];
        self.0.read_exact(&mut response)?;
        // It ends with a number and an error code for each partition.
        let mut codes = response.rchunks(6).take(partitions as usize).map(|it| i16::from_be_bytes([it[4], it[5]]));
        codes.find(|&code| code != 0).map_or(Ok(()), |code| Err(format!("a commit got the error code {code}").into()))
    }
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}
