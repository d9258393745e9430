//! `outrigger demo`: the sidecar on an embedded broker, with a steady trickle of made-up orders.

use std::{
    io::{self, Write},
    time::{Duration, SystemTime},
};

use clap::ArgMatches;
use serde_json::json;

use super::{
    Failure,
    serve::{self, Bound},
};
use crate::{
    config::{Address, Config, DEFAULT_LISTEN},
    kafka::{self, embedded::Embedded},
};

const TOPIC: &str = "orders";
const PARTITIONS: i32 = 3;
/// There from the start, so that the first command has something to show.
const BACKLOG: u64 = 30;
/// Slow enough to read.
const PACE: Duration = Duration::from_millis(500);

const CITIES: &[&str] = &["Lisbon", "Osaka", "Nairobi", "Montréal", "Kraków", "Auckland", "São Paulo"];
const GOODS: &[(&str, u32)] = &[
    ("paddle", 8900),
    ("dry-bag", 2450),
    ("life-vest", 6400),
    ("bailer", 790),
    ("mooring-line", 1850),
    ("compass", 3275),
];

pub async fn run(flags: &ArgMatches) -> Result<(), Failure> {
    let broker = Embedded::start(TOPIC, PARTITIONS)?;
    let config = Config::for_demo(flags, broker.cluster()).map_err(Failure::Settings)?;
    let result = tokio::select! {
        biased;
        Err(error) = take_orders(&broker) => Err(error.into()),
        result = serve::run(config, welcome) => result,
    };
    // It would wait for its last orders to be confirmed.
    std::mem::forget(broker);
    result
}

async fn take_orders(broker: &Embedded) -> Result<(), kafka::Error> {
    let rng = &mut fastrand::Rng::new();
    for number in 0.. {
        if number >= BACKLOG {
            tokio::time::sleep(PACE).await;
        }
        let customer = rng.usize(1..=40);
        let goods = rng.usize(1..=3);
        let lines: Vec<_> =
            rng.choose_multiple(GOODS, goods).into_iter().map(|&(sku, cents)| (sku, rng.u32(1..=2), cents)).collect();
        let key = format!("customer-{customer:02}");
        let order = json!({
            "id": 10_000 + number,
            "customer": key,
            "city": CITIES[customer % CITIES.len()],
            "items": lines.iter().map(|(sku, quantity, _)| json!({"sku": sku, "quantity": quantity})).collect::<Vec<_>>(),
            "total_cents": lines.iter().map(|(_, quantity, cents)| quantity * cents).sum::<u32>(),
            "placed_at": humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
        });
        broker.produce(TOPIC, &key, &order.to_string())?;
    }
    Ok(())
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
This is a demo. The broker is embedded and keeps nothing, and the orders on the topic "{TOPIC}" are made up.
For a real cluster, run: outrigger serve --brokers HOSTS

Try these in another terminal:

  {program} consume{flag} --group demo --topic {TOPIC}

  grpcurl -plaintext -d '{{"topic": "{TOPIC}", "last": 1, "text": true}}' {target} outrigger.v1.ConsumerService/Tail

  curl http://{http}/metrics

Ctrl-C stops the demo.
"#
    );
}
