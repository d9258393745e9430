//! `outrigger demo`: the sidecar on an embedded broker, with a steady trickle of made-up orders.

mod registry;
mod shop;

use std::io::{self, Write};

use clap::ArgMatches;

use self::shop::{ORDERS, PAYMENTS, take_orders};
use super::{
    Failure,
    serve::{self, Bound},
};
use crate::{
    config::{Address, Config, DEFAULT_LISTEN},
    kafka::embedded::Embedded,
};

const PARTITIONS: i32 = 3;

pub async fn run(flags: &ArgMatches) -> Result<(), Failure> {
    let broker = Embedded::start(&[ORDERS, PAYMENTS], PARTITIONS)?;
    let config = Config::for_demo(flags, broker.cluster(), registry::start().await?).map_err(Failure::Settings)?;
    let result = tokio::select! {
        biased;
        Err(error) = take_orders(&broker) => Err(error.into()),
        result = serve::run(config, welcome) => result,
    };
    // It would wait for its last orders to be confirmed.
    std::mem::forget(broker);
    result
}

fn quoted(word: &str) -> String {
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:".contains(c)) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

fn welcome(bound: &Bound) {
    // As it was started, so that the commands work whether or not it is on the PATH.
    let program = quoted(&std::env::args().next().unwrap_or_default());
    let address = quoted(&bound.grpc[0].to_string());
    let flag = if address == DEFAULT_LISTEN { String::new() } else { format!(" --address {address}") };
    let target = match &bound.grpc[0] {
        Address::Tcp(_) => address,
        Address::Unix(path) => quoted(&format!("unix://{}", std::path::absolute(path).unwrap_or_default().display())),
    };
    let http = bound.http;
    let _ = writeln!(
        io::stdout(),
        r#"
This is a demo. The broker is embedded and keeps nothing, and its records are made up: JSON on the topic
"{ORDERS}", and Avro on "{PAYMENTS}".
For a real cluster, run: outrigger serve --brokers HOSTS

Try these in another terminal:

  {program} consume{flag} --group demo --topic {ORDERS}

  {program} tail{flag} --topic {PAYMENTS} --value-format registry --last 1

  grpcurl -plaintext -d '{{"topic": "{ORDERS}", "last": 1, "text": true}}' {target} outrigger.v1.ConsumerService/Tail

  curl http://{http}/metrics

Ctrl-C stops the demo.
"#
    );
}
