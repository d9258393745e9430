//! `outrigger demo`: the sidecar on an embedded broker, with a steady trickle of made-up orders.

mod registry;
mod shipping;
mod shop;

use std::{io, io::Write, time::Duration};

use clap::ArgMatches;

use self::shop::{ORDERS, PAYMENTS, take_orders};
use super::{Failure, serve, serve::Bound};
use crate::{
    address::Address,
    config::{Config, DEFAULT_LISTEN},
    kafka::embedded::Embedded,
    model::quoted,
};

const PARTITIONS: i32 = 3;

pub async fn run(flags: &ArgMatches) -> Result<(), Failure> {
    let broker = Embedded::start()?;
    broker.create_topic(ORDERS, PARTITIONS)?;
    broker.create_topic(PAYMENTS, PARTITIONS)?;
    let mut config = Config::for_demo(flags, broker.cluster(), registry::start().await?).map_err(Failure::Settings)?;
    // A verdict within seconds, where a real sidecar takes its time.
    (config.lag.offset_refresh, config.lag.min_distance) = (Duration::from_secs(1), Duration::from_millis(500));
    let pushed_to = config.access.named.values().find_map(|named| Some(named.push.as_ref()?.target.to_string()));
    let ready = |bound: &Bound| {
        tokio::spawn(shipping::run(bound.grpc[0].to_string()));
        welcome(bound, pushed_to);
    };
    let result = tokio::select! {
        biased;
        Err(error) = take_orders(&broker) => Err(error.into()),
        result = serve::run(config, ready) => result,
    };
    // It would wait for its last orders to be confirmed.
    std::mem::forget(broker);
    result
}

fn welcome(bound: &Bound, pushed_to: Option<String>) {
    // As it was started, so that the commands work whether or not it is on the PATH.
    let program = quoted(&std::env::args().next().unwrap_or_default());
    let address = quoted(&bound.grpc[0].to_string());
    let flag = if address == DEFAULT_LISTEN { String::new() } else { format!(" --address {address}") };
    let target = match &bound.grpc[0] {
        Address::Tcp(_) => address,
        Address::Unix(path) => quoted(&format!("unix://{}", std::path::absolute(path).unwrap_or_default().display())),
    };
    let (http, shipping) = (bound.http, shipping::GROUP);
    let push = pushed_to.map_or(String::new(), |url| {
        format!("\nThe group \"push\" posts each order to {url} as soon as that takes connections. The page shows its answers.\n")
    });
    let text = format!(
        r#"
This is a demo. The broker is embedded and keeps nothing, and its records are made up: JSON on the topic
"{ORDERS}", and Avro on "{PAYMENTS}".
For a real cluster, run: outrigger serve --brokers HOSTS

Try these in another terminal:

  {program} consume{flag} --group demo --topic {ORDERS}

  {program} tail{flag} --topic {PAYMENTS} --value-format registry --last 1

  grpcurl -plaintext -d '{{"topic": "{ORDERS}", "last": 1, "text": true}}' {target} outrigger.v1.ConsumerService/Tail

  {program} status{flag}

The group "{shipping}" cannot ship one order. See it at http://{http}/ and free it with the command shown there.
{push}
Ctrl-C stops the demo.
"#
    );
    // Stdout may be a full pipe, which must not hold up the main thread.
    std::thread::spawn(move || writeln!(io::stdout(), "{text}"));
}
