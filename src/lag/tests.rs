use std::{sync::Arc, time::Duration};

use super::{
    offsets_topic,
    offsets_topic::Value,
    store::Commit,
    window::{Order, Outline},
    *,
};
use crate::{checkpoint::Counts, model::TopicPartition};

const DAY_MS: i64 = 86_400_000;

fn rules() -> Rules {
    let seconds = Duration::from_secs;
    Rules {
        intervals: 4,
        min_distance: seconds(6),
        expire_group: seconds(7 * 86_400),
        offset_refresh: seconds(1),
        topic_refresh: seconds(60),
        allowed_lag: 0,
        minimum_complete: 1.0,
        stop_floor: Duration::ZERO,
        allow: None,
        deny: None,
    }
}

/// With entries 10 s apart, from time 0.
fn verdict(rules: &Rules, offsets: &[i64], lags: &[Option<i64>], ends: &[i64], now: i64) -> Status {
    let entry = |(index, (&offset, &lag))| Entry { offset, done: 0, time_ms: index * 10_000, observed_ms: 0, lag };
    let entries = (0i64..).zip(offsets.iter().zip(lags)).map(entry).collect();
    let lag = (ends[ends.len() - 1] - offsets[offsets.len() - 1]).max(0);
    verdict::judge(&entries, ends[0], lag, now * 1000, rules)
}

#[test]
fn each_kind_of_window_gets_its_verdict() {
    for (offsets, lags, ends, now, expected) in [
        ([100, 150, 200, 250], [10, 20, 20, 45], &[295][..], 35, Status::Warn),
        ([100, 150, 200, 250], [10, 30, 25, 45], &[295], 35, Status::Ok),
        ([100, 150, 200, 250], [20, 20, 20, 20], &[270], 35, Status::Ok),
        ([70, 70, 70, 70], [5, 5, 9, 9], &[79], 35, Status::Stall),
        ([10, 20, 30, 40], [0, 0, 0, 0], &[41, 44], 61, Status::Stop),
        ([10, 20, 30, 40], [0, 0, 0, 0], &[41, 44], 60, Status::Ok),
        ([10, 20, 30, 40], [0, 0, 0, 0], &[40, 44], 61, Status::Ok),
        ([500, 600, 580, 640], [9, 8, 40, 6], &[646], 35, Status::Ok),
        ([500, 490, 520, 100], [9, 25, 5, 430], &[530], 35, Status::Rewind),
    ] {
        assert_eq!(verdict(&rules(), &offsets, &lags.map(Some), ends, now), expected, "{offsets:?} {lags:?} at {now}");
    }
}

#[test]
fn the_settings_hold_verdicts_back() {
    let stuck = |rules, entries, now| verdict(&rules, &[70; 4][..entries], &[Some(1); 4], &[71], now);
    assert_eq!(stuck(Rules { allowed_lag: 1, ..rules() }, 4, 35), Status::Ok);
    assert_eq!(stuck(rules(), 3, 25), Status::Ok);
    assert_eq!(stuck(Rules { minimum_complete: 0.75, ..rules() }, 3, 25), Status::Stall);
    let floored = Rules { stop_floor: Duration::from_secs(60), ..rules() };
    assert_eq!([60, 61].map(|now| stuck(floored.clone(), 1, now)), [Status::Ok, Status::Stop]);
    assert_eq!(verdict(&rules(), &[1, 2, 3, 4], &[None; 4], &[9], 35), Status::Ok);
}

fn store(rules: Rules, ends: &[i64]) -> Store {
    let mut store = Store::new(rules);
    store.set_partitions(&"orders".into(), ends.len());
    (0..).zip(ends).for_each(|(partition, &end)| store.add_end(&TopicPartition::new("orders", partition), end, 0));
    store
}

fn commit(partition: i32, offset: i64, seconds: i64) -> Commit {
    let name = TopicPartition::new("orders", partition);
    Commit {
        group: "g".into(),
        name,
        offset,
        time_ms: seconds * 1000,
        order: Order::Log(seconds),
        is_history: false,
        outline: Outline::default(),
    }
}

#[test]
fn a_fast_committer_overwrites_its_newest_entry_and_still_fills_the_window() {
    let mut store = store(rules(), &[100]);
    (0..=25).for_each(|second| store.add(&commit(0, second, second), 0));
    store.add(&commit(0, 3, 3), 0);

    let report = store.report("g", 25_000).unwrap();
    let entries: Vec<_> =
        report.partitions[0].entries.iter().map(|entry| (entry.time_ms / 1000, entry.offset)).collect();
    assert_eq!(entries, [(6, 11), (12, 17), (18, 23), (24, 25)]);
    assert_eq!(store.dropped, [(Dropped::OutOfOrder, 1)].into());
}

#[test]
fn commits_are_dropped_by_reason_and_groups_expire() {
    let filters = Rules { allow: Regex::new("g").ok(), deny: Regex::new("^ignored").ok(), ..rules() };
    let mut store = store(filters, &[100]);
    for group in ["other", "ignored-g"] {
        store.add(&Commit { group: group.into(), ..commit(0, 1, 0) }, 0);
    }
    store.add(&commit(0, 1, 0), 7 * DAY_MS + 1);
    [commit(-1, 1, 0), commit(0, -1, 0), commit(1, 1, 0), commit(0, 1, 0)]
        .iter()
        .for_each(|commit| store.add(commit, 0));

    let expected = [(Dropped::Filtered, 2), (Dropped::Expired, 1), (Dropped::Negative, 2), (Dropped::NoEndOffset, 1)];
    assert_eq!(store.dropped, expected.into());
    assert!(store.report("g", 7 * DAY_MS).is_some() && store.report("g", 7 * DAY_MS + 1).is_none());
}

#[test]
fn a_report_covers_partitions_added_later_and_names_the_first_that_is_furthest_behind() {
    let mut store = store(rules(), &[10, 50, 50]);
    for second in [0, 10, 20, 30] {
        store.add(
            &Commit {
                outline: Outline { counts: Counts { done: 39, ..Counts::default() }, ..Outline::default() },
                ..commit(1, 10, second)
            },
            0,
        );
    }
    store.add(&commit(2, 10, 30), 0);
    store.set_partitions(&"orders".into(), 4);
    (0..).zip([10, 50, 50]).for_each(|(index, end)| store.add_end(&TopicPartition::new("orders", index), end, 30_000));
    store.note_sampled("g", 30_000);

    let report = store.report("g", 30_000).unwrap();
    let Summary { status, complete, partitions, lag, backlog, .. } = report.summary;
    assert_eq!((status, complete, partitions, lag, backlog), (Status::Err, 0.25, 4, 80, 41));
    assert!(
        report
            .furthest_behind()
            .unwrap()
            .explanation()
            .starts_with("held back by one record, at offset 10; the true backlog is 1")
    );
    assert_eq!(report.partitions[2].explanation(), "no verdict yet");
}

#[test]
fn a_group_goes_with_its_last_offset_or_topic() {
    let mut store = store(rules(), &[10, 10]);
    [0, 1].into_iter().for_each(|partition| store.add(&commit(partition, 1, 0), 0));
    store.forget_partition("g", &TopicPartition::new("orders", 0));
    assert_eq!(store.report("g", 0).unwrap().summary.lag, 9);
    store.forget_partition("g", &TopicPartition::new("orders", 1));
    assert!(store.report("g", 0).is_none());
    store.add(&commit(0, 1, 0), 0);
    store.retain_topics(|_| false);
    assert!(store.report("g", 0).is_none());
}

#[test]
fn every_version_of_an_offset_record_is_read() {
    let metadata = [b'm'; 200];
    for version in 0..=5i16 {
        let epoch = if version >= 3 { &[0; 4][..] } else { &[] };
        let len = if version >= 4 { [0xc9, 0x01] } else { 200i16.to_be_bytes() };
        let bytes =
            [&version.to_be_bytes()[..], &7i64.to_be_bytes(), epoch, &len, &metadata, &9i64.to_be_bytes()].concat();
        assert_eq!(offsets_topic::value(&bytes), Ok(Value { offset: 7, metadata: &metadata, time_ms: 9 }));
        assert!((0..bytes.len()).all(|len| offsets_topic::value(&bytes[..len]).is_err()));
    }
    let read = offsets_topic::key(b"\0\x01\0\x01g\0\x01t\0\0\0\x03");
    assert_eq!(read, Ok(Some((Arc::from("g"), TopicPartition::new("t", 3)))));
    assert_eq!([b"\0\x02\0\x01g", b"\0\x63..."].map(|key| offsets_topic::key(&key[..])), [Ok(None), Ok(None)]);
}

/// The age that a search finds for `offset`, in a log with these ages, and how many questions it asks.
fn search(ages_ms: &[i64], offset: i64) -> (Option<i64>, usize) {
    let now = 1000 * DAY_MS;
    let (mut search, mut questions) = (ages::Search::new(offset, None, now), 0);
    while let Some(time) = search.question() {
        search.learn(time, (0..).zip(ages_ms.iter().map(|age| now - age)).find(|(_, written)| *written >= time));
        questions += 1;
    }
    (search.result().at_ms.map(|written| now - written), questions)
}

#[test]
fn search_finds_any_age_closely_with_few_questions() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..2000 {
        let span = 10i64.pow(rng.u32(2..11));
        let mut ages: Vec<_> = (0..rng.usize(1..200)).map(|_| rng.i64(0..span)).collect();
        ages.sort_by_key(|age| -age);
        let offset = rng.usize(..ages.len());

        let (found, questions) = search(&ages, offset as i64);

        let (found, age) = (found.unwrap(), ages[offset]);
        assert!(
            found >= age && found - age <= 1000.max(found / 50) && questions <= 14,
            "{found} for {age} in {questions}"
        );
    }
}

#[test]
fn search_gives_no_age_behind_a_wrong_clock_or_without_timestamps() {
    assert_eq!(search(&[9000, -DAY_MS, 7000], 2).0, None);
    assert_eq!(search(&[1000 * DAY_MS + 1; 3], 1).0, None);
    // The log has lost the offset.
    assert_eq!(search(&[9000, 7000], -5).0, Some(9000));
}

#[test]
fn time_to_catch_up_follows_from_the_rates() {
    let seconds = Duration::from_secs;
    let estimate = |age, backlog, (written, done), is_stuck| {
        Delay::estimate(Some(seconds(age)), backlog, Some(delay::Rates { written, done }), is_stuck).catch_up
    };

    assert_eq!(estimate(2400, 240_000, (100.0, 500.0), false), CatchUp::In(seconds(600)));
    assert_eq!(estimate(2400, 240_000, (100.0, 100.0), false), CatchUp::Never);
    assert_eq!(estimate(2400, 240_000, (100.0, 500.0), true), CatchUp::Never);
    assert_eq!(estimate(5, 500, (100.0, 99.0), false), CatchUp::In(Duration::ZERO));
    assert_eq!(estimate(5, 1_000_000, (0.0, 10.0), false), CatchUp::In(seconds(100_000)));
    assert_eq!(estimate(1, 1, (0.1, 0.0), false), CatchUp::Unknown);
    let old = Delay { oldest_age: Some(seconds(60)), catch_up: CatchUp::Never };
    assert_eq!(Delay::worst([Delay::NONE, Delay::default()]), Delay::default());
    assert_eq!(Delay::worst([Delay::default(), old, Delay::NONE]), old);
}

#[test]
fn group_has_work_ready_when_a_retry_is_due_a_partition_is_new_or_its_offsets_grow_old() {
    use crate::checkpoint::{Checkpoint, Hold, Suspicion, Trouble};
    let ready = |holds: &[Option<Hold>], ends: &[i64], now_ms| {
        let trouble = |(offset, &hold)| Trouble { offset, attempts: 1, suspicion: Suspicion::None, hold };
        let counts = Counts { blocked: 1, blocks_all: true, ..Counts::default() };
        let troubles = (10..).zip(holds).map(trouble).collect();
        let mut store = store(rules(), ends);
        store.add(
            &Commit {
                outline: Outline::of(&Checkpoint { troubles, counts, ..Checkpoint::default() }),
                ..commit(0, 10, 0)
            },
            0,
        );
        store.report("g", now_ms).unwrap().summary.ready
    };
    let (parked, hour) = (Some(Hold::Parked), Some(Hold::Backoff { seconds: 3600 }));

    assert_eq!(ready(&[parked, None], &[5000, 0], 3_600_000), 0);
    assert_eq!([3_599_999, 3_600_000].map(|now_ms| ready(&[hour], &[5000], now_ms)), [0, 1]);
    assert_eq!(ready(&[], &[5000], 0), 1);
    assert_eq!(ready(&[parked], &[5000, 3], 0), 1);
    assert_eq!(ready(&[parked], &[5000], DAY_MS), 1);
}

#[test]
fn operators_commit_to_a_stopped_group_is_no_recovery() {
    let mut store = store(Rules { stop_floor: Duration::from_secs(60), ..rules() }, &[10]);
    [0, 10, 20, 30].into_iter().for_each(|second| store.add(&commit(0, 10, second), second * 1000));
    let mut verdict_at = |second: i64, commits: bool| {
        (0..4).for_each(|back| store.add_end(&TopicPartition::new("orders", 0), 500, (second - 3 + back) * 1000));
        if commits {
            store.add(&commit(0, 10, second), second * 1000);
        }
        store.note_sampled("g", second * 1000);
        let summary = store.report("g", second * 1000).unwrap().summary;
        (summary.status, summary.undecided)
    };

    assert_eq!(verdict_at(20_000, false), (Status::Err, false));
    assert_eq!(verdict_at(20_010, true), (Status::Ok, true));
    assert_eq!(verdict_at(20_080, false), (Status::Err, false));
}
