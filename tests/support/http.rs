//! Plain HTTP on loopback, and the Prometheus text that comes over it.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    net::TcpStream,
};

use super::PATIENCE;

/// The status and the body.
pub fn request(method: &str, address: &str, path: &str) -> (u16, String) {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(format!("{method} {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

/// Makes any text one segment of a path, or one value of a query.
pub fn escaped(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

#[derive(Debug)]
pub struct Series {
    pub name: String,
    /// The values are still escaped.
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

/// Fails on a line that Prometheus would refuse.
pub fn scrape(address: &str) -> Vec<Series> {
    let (status, text) = request("GET", address, "/metrics");
    assert_eq!(status, 200);
    let samples = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    samples.map(|line| series(line).unwrap_or_else(|| panic!("this is no sample: {line:?}"))).collect()
}

fn series(line: &str) -> Option<Series> {
    let (head, value) = line.rsplit_once(' ')?;
    let (name, mut rest) = head.split_once('{').unwrap_or((head, "}"));
    let mut labels = BTreeMap::new();
    while rest != "}" {
        let (label, quoted) = rest.split_once("=\"")?;
        let mut after_backslash = false;
        let end = quoted.find(|c| {
            let closes = c == '"' && !after_backslash;
            after_backslash = c == '\\' && !after_backslash;
            closes
        })?;
        labels.insert(label.to_owned(), quoted[..end].to_owned());
        rest = quoted[end + 1..].trim_start_matches(',');
    }
    Some(Series { name: name.to_owned(), labels, value: value.parse().ok()? })
}
