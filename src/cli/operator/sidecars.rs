//! The flags that name the sidecars, and the connections to them.

use std::{collections::BTreeSet, net::SocketAddr};

use futures_util::future::join_all;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde_json::Value;

use super::fleet::{Client, Fleet, failure};
use crate::{
    cli::{
        Failure,
        client::{Credentials, MAX_MESSAGE_BYTES},
        table::say,
    },
    config::DEFAULT_LISTEN,
    grpc::DESCRIPTORS,
    model::is_unprintable,
};

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Sidecars {
    /// host:port or unix:PATH; may be repeated. A DNS name stands for a sidecar at each of its addresses
    #[arg(long, env = "OUTRIGGER_ADDRESS", default_value = DEFAULT_LISTEN, value_delimiter = ',')]
    address: Vec<String>,
    /// Print each sidecar's answer as a line of JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    credentials: Credentials,
}

/// A sidecar's address as it is shown, and its connection.
type Attempt = (String, Result<Client, Failure>);

impl Sidecars {
    /// Fails only if none answers.
    pub async fn connect(&self) -> Result<Fleet, Failure> {
        let (mut given, mut seen, mut attempts) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for address in self.address.iter().map(|address| address.trim()).filter(|address| given.insert(*address)) {
            let found = self.credentials.resolve(address).await;
            // A sidecar that is named twice would skip two records.
            let new: Vec<_> = found.iter().copied().filter(|at| seen.insert(*at)).collect();
            let is_one = found.len() < 2 || found.len() == 2 && found[0].is_ipv4() != found[1].is_ipv4();
            if !is_one || new == found {
                attempts.push(self.connect_to_name(address, (!is_one).then_some(new)));
            }
        }
        let (mut clients, mut unreached) = (Vec::new(), Vec::new());
        for (address, attempt) in join_all(attempts).await.into_iter().flatten() {
            match attempt {
                Ok(client) => clients.push((address, client)),
                Err(wrong @ Failure::Settings(_)) => return Err(wrong),
                Err(failure) => unreached.extend(failure.problems()),
            }
        }
        if clients.is_empty() {
            return Err(failure(&unreached));
        }
        Ok(Fleet { clients, unreached })
    }

    /// A pod may have an address of each family, so only one family is used: IPv4, unless none of those answers.
    async fn connect_to_name(&self, name: &str, several: Option<Vec<SocketAddr>>) -> Vec<Attempt> {
        let Some(all) = several else { return vec![self.connect_to(name, None).await] };
        let (four, six): (Vec<_>, Vec<_>) = all.into_iter().partition(SocketAddr::is_ipv4);
        let each = |family: Vec<_>| join_all(family.into_iter().map(|at| self.connect_to(name, Some(at))));
        let attempts = each(four).await;
        if six.is_empty() || attempts.iter().any(|(_, attempt)| attempt.is_ok()) { attempts } else { each(six).await }
    }

    async fn connect_to(&self, name: &str, at: Option<SocketAddr>) -> Attempt {
        let connection = self.credentials.connect(name, at).await;
        let client = connection.map(|it| Client::new(it).max_decoding_message_size(MAX_MESSAGE_BYTES as usize));
        (at.map_or(name.into(), |at| at.to_string()), client)
    }

    /// Each answer as JSON, or else all of them by `for_people`. `kind` is the message's name.
    pub fn print<M: Message>(&self, kind: &str, answers: &[(&str, M)], for_people: impl FnOnce()) {
        if self.json {
            answers.iter().for_each(|(address, answer)| say(json(address, kind, answer)));
        } else if !answers.is_empty() {
            for_people();
        }
    }
}

fn json(address: &str, kind: &str, answer: &impl Message) -> String {
    let pool = DescriptorPool::decode(DESCRIPTORS).expect("the build checked the descriptors");
    let mut message =
        DynamicMessage::new(pool.get_message_by_name(&format!("outrigger.v1.{kind}")).expect("it is one of ours"));
    message.transcode_from(answer).expect("it is of that kind");
    let options =
        SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false).stringify_64_bit_integers(false);
    let mut json = message.serialize_with_options(serde_json::value::Serializer, &options).unwrap_or_default();
    json["address"] = Value::from(address);
    // Beyond what JSON must escape, a terminal minds these.
    let escape = |c: char| if is_unprintable(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    json.to_string().chars().map(escape).collect()
}
