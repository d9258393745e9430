//! Reads the file of `--kafka-config`, which may be librdkafka's or that of Kafka's Java client.
//!
//! The two differ in what a backslash means, so we must tell which it is. A file that librdkafka's rules accept is read
//! by them, and so is one that has librdkafka's own keys for a login. Any other is Java's.
//!
//! The crate `java-properties` is not used, since it refuses a comment with a Windows path in it, and escaped emoji.

use std::path::Path;

use super::java;
use crate::{kafka::properties, secret::read_bytes};

/// A key and its value, or else what is wrong with the line.
pub type Entry = Result<(String, String), String>;

const LIBRDKAFKA_LOGINS: [&str; 3] = ["sasl.username", "sasl.password", "sasl.oauthbearer.client.secret"];

pub struct File {
    pub entries: Vec<Entry>,
    /// It has a key that only Java's clients know.
    pub has_java_keys: bool,
}

/// It blocks.
pub fn read(path: &Path) -> Result<File, String> {
    read_bytes(path).map(|bytes| parse(&bytes))
}

fn parse(bytes: &[u8]) -> File {
    let native = of_librdkafka(&String::from_utf8_lossy(bytes));
    let has = |wanted: &str| native.iter().flatten().any(|(key, _)| key == wanted);
    let has_own_login = LIBRDKAFKA_LOGINS.into_iter().any(has) && !has("sasl.jaas.config");
    let is_accepted = |entry: &Entry| {
        entry.as_ref().is_ok_and(|(key, value)| match &**key {
            "bootstrap.servers" | "metadata.broker.list" => !value.contains('\\'),
            _ => properties::check(key, value).is_ok() && !java::is_only_javas(key, value),
        })
    };
    if has_own_login || native.iter().all(is_accepted) {
        return File { entries: native, has_java_keys: false };
    }
    let entries = of_java(&bytes.iter().map(|&byte| char::from(byte)).collect::<String>());
    let has_java_keys = entries.iter().flatten().any(|(key, value)| java::is_only_javas(key, value));
    File { entries, has_java_keys }
}

/// There are no escapes, so a password may end in a backslash.
fn of_librdkafka(text: &str) -> Vec<Entry> {
    let (mut entries, mut in_pem) = (Vec::new(), false);
    let wrong = |number: usize| Err(format!("line {number} is not key=value"));
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\r', '\n']).map(str::trim)) {
        if in_pem {
            // Its Base64 may end in `=`, and must not be shown as a key. It is one error, at its last line.
            in_pem = !line.contains("-----END");
            entries.extend((!in_pem).then(|| wrong(number)));
        } else if !line.is_empty() && !line.starts_with(['#', '!']) {
            in_pem = line.contains("-----BEGIN") && !line.contains("-----END");
            entries.push(match line.split_once(['=', ':']).map(|(key, value)| (key.trim_end(), value.trim_start())) {
                _ if line.contains(char::REPLACEMENT_CHARACTER) => Err(format!("line {number} is not UTF-8")),
                Some((key, value)) if is_key(key) => Ok((key.into(), value.into())),
                _ => wrong(number),
            });
        }
    }
    entries.extend(in_pem.then(|| wrong(text.lines().count())));
    entries
}

fn is_key(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// By the rules of `java.util.Properties`, whose files are in Latin-1. Kafka then trims each value.
fn of_java(text: &str) -> Vec<Entry> {
    const BLANKS: [char; 3] = [' ', '\t', '\x0c'];
    let text = text.replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\r', '\n']).map(|line| line.trim_start_matches(BLANKS)));
    let mut entries = Vec::new();
    while let Some((number, first)) = lines.find(|(_, line)| !line.is_empty() && !line.starts_with(['#', '!'])) {
        let (mut line, mut last) = (first.to_owned(), first);
        while (last.len() - last.trim_end_matches('\\').len()) % 2 == 1 {
            line.pop();
            last = lines.next().map_or("", |(_, next)| next);
            line.push_str(last);
        }
        let (key, rest) = line.split_at(line.find(|c| "=:".contains(c) || BLANKS.contains(&c)).unwrap_or(line.len()));
        let rest = rest.trim_start_matches(BLANKS);
        let value = unescape(rest.strip_prefix(['=', ':']).unwrap_or(rest));
        if value.as_ref().is_some_and(|value| value.matches("-----BEGIN").count() > value.matches("-----END").count()) {
            // The lines that follow are those of a key, and must not be shown.
            entries.push(Err(format!("the PEM that begins in line {number} needs a \\ at the end of each line")));
            break;
        }
        entries.push(match value {
            // A stray line may be the rest of a secret, so it is named only if it looks like a property.
            Some(value) if value.trim().trim_matches('=').is_empty() && !is_known(key) => {
                Ok((format!("line {number}"), String::new()))
            }
            Some(value) if is_key(key) && (key.contains('.') || rest.starts_with(['=', ':']) && !is_secret(key)) => {
                Ok((key.into(), value.trim().into()))
            }
            Some(_) => {
                Err(format!("line {number} is not key=value; if it goes on from the one before, end that with \\"))
            }
            None => Err(format!("line {number} has a \\u without four hexadecimal digits; write a backslash as \\\\")),
        });
    }
    entries
}

fn is_known(key: &str) -> bool {
    properties::is_known(key) || java::names().any(|name| name == key)
}

/// These are options of `sasl.jaas.config`, on a line that was meant to continue it.
fn is_secret(key: &str) -> bool {
    ["username", "password", "clientId", "clientSecret"].contains(&key)
}

fn unescape(text: &str) -> Option<String> {
    let (mut units, mut chars) = (Vec::new(), text.chars());
    while let Some(c) = chars.next() {
        units.push(match if c == '\\' { chars.next().map(|next| (true, next)) } else { Some((false, c)) } {
            Some((true, 'u')) => {
                let digits: String = chars.by_ref().take(4).filter(char::is_ascii_hexdigit).collect();
                u16::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 4)?
            }
            Some((true, 't')) => 9,
            Some((true, 'n')) => 10,
            Some((true, 'f')) => 12,
            Some((true, 'r')) => 13,
            Some((_, c)) => c as u16,
            None => break,
        });
    }
    Some(String::from_utf16_lossy(&units))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(key: &str, value: &str) -> Entry {
        Ok((key.into(), value.into()))
    }

    #[test]
    fn librdkafkas_file_has_no_escapes() {
        let entries =
            parse(b"# caf\xe9\r\n client.id = x=y:z \r\n\r\nssl.key.password: a\\nb\\\nclient.rack=\xc3\xa9").entries;
        assert_eq!(
            entries,
            [entry("client.id", "x=y:z"), entry("ssl.key.password", "a\\nb\\"), entry("client.rack", "é")]
        );
        assert_eq!(
            parse(b"client.id=a\rsasl.password=b\r").entries,
            [entry("client.id", "a"), entry("sasl.password", "b")]
        );
        let beside_javas = parse(b"sasl.password=a\\b\nschema.registry.url=http://r").entries;
        assert_eq!(beside_javas[0], entry("sasl.password", "a\\b"));
    }

    #[test]
    fn javas_file_is_read_as_java_reads_it() {
        let text = b"# C:\\users \\\nkey.deserializer X \r\na.b : caf\xe9\\ud83d\\ude00\\:\\\\\rc.d=one \\\n   # two\\\n\n e.f\ng.h=\\";
        let expected =
            [("key.deserializer", "X"), ("a.b", "café😀:\\"), ("c.d", "one # two"), ("line 7", ""), ("line 8", "")];
        assert_eq!(parse(text).entries, expected.map(|(key, value)| entry(key, value)));
        assert_eq!(parse(b"bootstrap.servers=k\\:9092").entries, [entry("bootstrap.servers", "k:9092")]);
    }

    #[test]
    fn no_stray_line_of_a_secret_is_taken_for_a_property() {
        for text in [
            "ssl.key.pem=-----BEGIN PRIVATE KEY-----\nhush\nhush==\n-----END PRIVATE KEY-----\n",
            "sasl.username=a\nssl.key.pem=-----BEGIN PRIVATE KEY-----\nhush\nhush==\n-----END PRIVATE KEY-----\n",
            "sasl.jaas.config=M required\n password=\"hush\";\nhush",
            "key.deserializer=X\nhushBase64==\nSG.hush.abc\n",
        ] {
            let entries = parse(text.as_bytes()).entries;
            assert!(!format!("{entries:?}").contains("hush"), "{entries:?}");
        }
    }
}
