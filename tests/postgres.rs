//! A real PostgreSQL stops and starts again behind a handler on the Python library, while order events keep coming.
//!
//! Each ordering runs on 1 and on 12 partitions, all side by side against one database. A poison event breaks one of
//! its constraints, so the handler fails on it with an ordinary exception, just as it does in the outage.

mod bulk;
mod database;
mod deploy;
mod figures;
mod shop;

use std::{env, thread, time::UNIX_EPOCH};

use self::{database::Database, figures::Figures, shop::Shop};
use crate::support::*;

const ORDERS: u64 = 200;
const EVENTS_A_SECOND: u64 = 20;
/// Long enough for the slowest probe, and then for all attempts at a poison event, on a very busy machine.
const DEADLINE: Duration = Duration::from_secs(150);

struct Trial {
    shops: Vec<Shop>,
    begun: Instant,
}

impl Trial {
    /// Writes events at a steady rate until `done`, or until `longest` has passed.
    fn flow(&mut self, longest: Duration, done: impl Fn(&Shop) -> bool) {
        let (end, mut finished) = (Instant::now() + longest, 0);
        while finished < self.shops.len() && Instant::now() < end {
            let due = (self.begun.elapsed().as_secs_f64() * EVENTS_A_SECOND as f64) as u64;
            for shop in &mut self.shops {
                shop.write_up_to(due);
            }
            finished += usize::from(done(&self.shops[finished]));
            thread::sleep(Duration::from_millis(200));
        }
    }

    fn flow_for(&mut self, period: Duration) {
        self.flow(period, |_| false);
    }

    fn plant_poison(&mut self) {
        for shop in &mut self.shops {
            shop.plant_poison();
        }
    }
}

fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// The outage lasts 40 s. Under `scripts/outage` it lasts as long as asked, and the recovery's speed is judged too.
#[test]
fn outage_dead_letters_only_poison_and_keeps_order() {
    let asked = env::var("OUTAGE_SECONDS").ok().map(|text| text.parse().expect("OUTAGE_SECONDS must be a number"));
    let length = Duration::from_secs(asked.unwrap_or(40));
    let mut database = Database::create();
    database.query("create table events (id bigserial, topic text, number bigint, cents int check (cents >= 0))");
    let cases = ["partition", "key", "none"].into_iter().flat_map(|ordering| [(ordering, 1), (ordering, 12)]);
    let shops = cases.map(|(ordering, partitions)| Shop::open(ordering, partitions, &database)).collect();
    let mut trial = Trial { shops, begun: Instant::now() };

    trial.flow(DEADLINE, |shop| shop.service.stdout().contains("stored"));
    trial.plant_poison();
    trial.flow(DEADLINE, Shop::poison_is_gone);
    trial.flow_for(Duration::from_secs(3));

    let stopped = now();
    database.stop();
    trial.flow_for(length / 2);
    trial.plant_poison();
    // A lone lane's breaker takes about 30 s to open. However late that is, it must be watched for a while.
    trial.flow(DEADLINE, |shop| shop.service.stderr().contains("BREAKER_OPEN"));
    trial.flow_for(Duration::from_secs_f64((stopped + length.as_secs_f64() - now()).max(8.0)));
    let outage = stopped..now();
    database.start();

    trial.plant_poison();
    trial.flow(DEADLINE, Shop::poison_is_gone);
    let (mut shops, deadline) = (trial.shops, Instant::now() + DEADLINE);
    for shop in &mut shops {
        while !shop.is_done() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(200));
        }
        shop.close();
    }

    let figures: Vec<_> = shops.iter().map(|shop| Figures::of(shop, &database, &outage)).collect();
    let seconds = (outage.end - outage.start) as usize;
    println!("\nPostgreSQL was stopped for {seconds} s.\n\n{}", figures::table(&shops, &figures));
    let minutes = trial.begun.elapsed().as_secs() / 60;
    for (shop, seen) in shops.iter().zip(figures) {
        let demand = |holds: bool, what: &str| assert!(holds, "{}: {what}", shop.name());
        // A lone lane cannot tell an outage from poison, and so may give up one record in 5 minutes.
        let allowed = if shop.has_one_lane() { 1 + seconds / 300 } else { 0 };
        demand(seen.healthy_dead <= allowed, "healthy events were dead-lettered");
        demand(seen.poison_dead == seen.poison, "poison was left");
        demand(seen.lost == 0, "events were neither stored nor dead-lettered");
        demand(seen.out_of_order == 0 || shop.ordering == "none", "events were stored out of order");
        demand(seen.open_after.is_finite(), "the breaker did not open");
        demand(seen.calls_a_second_while_open < 1.0, "the open breaker let through too many calls");
        demand(asked.is_none() || seen.full_speed_after <= 35.0, "full speed came back too late");
        // Five tracebacks at first, and then one traceback and six summaries a minute.
        demand(seen.log_lines as u64 <= 200 + 40 * minutes, "the service's log is too long");
    }
}
