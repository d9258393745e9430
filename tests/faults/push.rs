//! Two sidecars push to applications that are killed, hang, and answer slowly or with garbage, while the sidecars and a
//! broker come and go too. The applications' own record of their work is the judge.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    thread::sleep,
};

use fastrand::Rng;

use super::setting;
use crate::support::{endpoint::*, *};

const KEYS: i64 = 40;
const PARTITIONS: i64 = 4;
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    KillApp,
    StopApp,
    /// Beyond the timeout, and within the rest that a key has after it.
    Hang,
    Slow,
    Garbage,
    /// The work is done, and its answer is lost.
    CutAnswer,
    BadGateway,
    Busy,
    RestartSidecar,
    KillSidecar,
    RestartBroker,
}

const FAULTS: [Fault; 11] = {
    use Fault::*;
    [KillApp, StopApp, Hang, Slow, Garbage, CutAnswer, BadGateway, Busy, RestartSidecar, KillSidecar, RestartBroker]
};

/// The records are numbered, and a record's key is its number modulo `KEYS`.
#[derive(Default)]
struct Work {
    /// By pod.
    moods: [Option<Fault>; 2],
    lives: [u32; 2],
    /// By key: the pod and the life of each handler that is running.
    running: BTreeMap<i64, Vec<(usize, u32)>>,
    done: BTreeSet<i64>,
    repeats: usize,
    /// The records up to this one may come again behind later ones, since their acks may have gone down with a sidecar.
    excused_to: i64,
    written: i64,
    wrongs: Vec<String>,
}

fn numbers(seen: &Seen) -> Vec<i64> {
    match seen.json() {
        serde_json::Value::Array(events) => events.iter().map(|event| event["data"].as_i64().unwrap()).collect(),
        number => vec![number.as_i64().unwrap()],
    }
}

fn handle(work: &Mutex<Work>, pod: usize, seen: &Seen) -> Reply {
    let numbers = numbers(seen);
    let keys: BTreeSet<_> = numbers.iter().map(|number| number % KEYS).collect();
    let (mood, life) = {
        let Work { moods, lives, running, wrongs, .. } = &mut *work.lock().unwrap();
        for &key in &keys {
            let handlers = running.entry(key).or_default();
            // One whose pod has been killed since would be dead.
            if handlers.iter().any(|&(pod, life)| lives[pod] == life) {
                wrongs.push(format!("{numbers:?} came while key {key} was being handled"));
            }
            handlers.push((pod, lives[pod]));
        }
        (moods[pod], lives[pod])
    };
    sleep(match mood {
        Some(Fault::Hang) => TIMEOUT + Duration::from_millis(300),
        Some(Fault::Slow) => Duration::from_millis(fastrand::u64(..800)),
        _ => Duration::from_millis(fastrand::u64(..20)),
    });
    let mut work = work.lock().unwrap();
    for key in &keys {
        let handlers = work.running.get_mut(key).unwrap();
        handlers.remove(handlers.iter().position(|&it| it == (pod, life)).unwrap());
    }
    match mood {
        _ if work.lives[pod] != life => return Reply(Vec::new()),
        Some(Fault::Garbage) => return Reply(std::iter::repeat_with(|| fastrand::u8(..)).take(50).collect()),
        Some(Fault::BadGateway) => return Reply::status(502),
        Some(Fault::Busy) => return Reply::new(429, &["retry-after: 1"], ""),
        _ => {}
    }
    for &number in &numbers {
        let is_early = number >= KEYS && !work.done.contains(&(number - KEYS));
        // A batch whose answer was lost comes again whole or in parts, so only single records must never go back.
        let is_late =
            seen.header("ce-id").is_some() && work.done.contains(&(number + KEYS)) && number > work.excused_to;
        if is_early || is_late {
            work.wrongs.push(format!("{number} was handled out of its key's order"));
        }
        work.repeats += usize::from(!work.done.insert(number));
    }
    if mood == Some(Fault::CutAnswer) { Reply(b"HTT".into()) } else { Reply::status(204) }
}

fn round(kafka: &mut Kafka, rng: &mut Rng, flags: &[&str], more: &str) {
    let topic = Topic::planned(kafka, PARTITIONS as i32).create(kafka, &[]);
    let dead = Topic::planned(kafka, 1).create(kafka, &[]);
    let work = Arc::new(Mutex::new(Work { excused_to: -1, ..Work::default() }));
    let state = || work.lock().unwrap();
    let apps = [0, 1].map(|pod| {
        let work = work.clone();
        App::start(move |seen| handle(&work, pod, seen))
    });
    let more = format!(
        "value-format = 'json'\npush-timeout = '2s'\nmax-attempts = 2\ndead-letter-topic = {:?}\n{more}",
        dead.name
    );
    let files = apps.each_ref().map(|app| PushFile::new(&topic, &app.url(), &more));
    let brokers = kafka.address();
    let serve = |pod: usize| {
        let own = ["--config", &files[pod].path(), "--pod-id", &format!("pod-{pod}"), "--linger", "1s"];
        Sidecar::on(&brokers, &[&own, flags].concat())
    };
    let (mut sidecars, mut faults, writer) =
        ([0, 1].map(serve), FAULTS, topic.writer(&[("enable.idempotence", "true")]));
    let write = |count: i64| {
        let from = state().written;
        state().written += count;
        let entry = |n: i64| Entry::of(n.to_string()).key((n % KEYS).to_string()).partition((n % PARTITIONS) as i32);
        writer.write((from..from + count).map(entry));
    };
    let load = |time: Duration| {
        let until = Instant::now() + time;
        while Instant::now() < until {
            write(10);
            sleep(Duration::from_millis(50));
        }
    };
    let catch_up = || eventually_eq("the records that are not done", 0, || not_done(&work));
    rng.shuffle(&mut faults);
    for fault in faults {
        let pod = rng.usize(..2);
        let posts = apps.each_ref().map(|app| app.posts().len());
        eventually("both pods to get records", || {
            load(Duration::from_millis(200));
            (0..2).all(|pod| apps[pod].posts().len() > posts[pod]).then_some(())
        });
        println!("  {fault:?} (pod {pod})");
        write(200);
        match fault {
            Fault::KillApp => {
                state().lives[pod] += 1;
                apps[pod].kill();
                // What began between those two lines is dead too.
                state().lives[pod] += 1;
            }
            Fault::StopApp => apps[pod].stop_listening(),
            Fault::RestartSidecar => sidecars[pod].stop(),
            Fault::KillSidecar => {
                sidecars[pod].sigkill();
                sleep(Duration::from_millis(100));
                let mut work = state();
                (work.excused_to, work.lives[pod]) = (work.written, work.lives[pod] + 1);
            }
            Fault::RestartBroker => {
                kafka.kill();
                kafka.restart();
            }
            mood => state().moods[pod] = Some(mood),
        }
        load(Duration::from_millis(rng.u64(500..3000)));
        match fault {
            Fault::KillApp | Fault::StopApp => apps[pod].listen(),
            Fault::RestartSidecar | Fault::KillSidecar => sidecars[pod] = serve(pod),
            _ => state().moods[pod] = None,
        }
        catch_up();
    }

    let written = state().written;
    topic.await_committed(&Vec::from_iter((0..PARTITIONS).map(|it| (written - it + PARTITIONS - 1) / PARTITIONS)));
    println!("  {written} records, {} repeats", state().repeats);
    assert_eq!(state().wrongs, Vec::<String>::new());
    assert_eq!(dead.read(0), []);
}

fn not_done(work: &Mutex<Work>) -> i64 {
    let work = work.lock().unwrap();
    work.written - work.done.len() as i64
}

/// One round with single records and one with batches, or under `scripts/faults` as many as fit the time.
#[test]
fn pushed_records_are_neither_lost_nor_reordered_nor_handled_twice_at_once() {
    let seed = setting("FAULTS_SEED").unwrap_or(1);
    let until = Instant::now() + Duration::from_secs(60 * setting("FAULTS_MINUTES").unwrap_or(0));
    let mut kafka = Kafka::start(&kafka::Options { jvm_flags: kafka::QUICK_JVM, ..Default::default() });
    let mut rng = Rng::with_seed(seed);
    for number in (0..).take_while(|&number| number < 2 || Instant::now() < until) {
        let protocol = ["classic", "consumer"][(number + number / 2) % 2];
        let more = ["", "push-batch-size = 20\npush-batch-wait = '20ms'\nmax-per-key = 3"][number % 2];
        println!("seed {seed}, round {number} of push, under {protocol}: {more:?}");
        round(&mut kafka, &mut rng, &["--group-protocol", protocol], more);
    }
}
