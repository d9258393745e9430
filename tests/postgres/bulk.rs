//! A bulk writer on the Python library, which knows nothing of bad rows: the database refuses the whole batch.

use std::path::Path;

use serde_json::json;

use super::database::Database;
use crate::support::{
    kafka::{Tethered, installed},
    *,
};

const ROWS: usize = 100_000;
const PARTITIONS: usize = 4;

fn is_bad(id: usize) -> bool {
    id % 10_000 == id / 10_000 + 4321
}

#[test]
fn exactly_the_bad_rows_of_a_bulk_writer_are_dead_letters() {
    let database = Database::create();
    for ordering in ["partition", "key"] {
        let (topic, dead, sidecar) = (Topic::new(PARTITIONS as i32), Topic::new(1), Sidecar::start());
        database.query(
            "DROP TABLE IF EXISTS payments; CREATE TABLE payments (id int PRIMARY KEY, cents int CHECK (cents >= 0))",
        );
        topic.write((0..ROWS).map(|id| {
            let row = json!({"id": id, "cents": if is_bad(id) { -1 } else { 100 }});
            Entry::of(row.to_string()).key((id % 5000).to_string()).partition((id % PARTITIONS) as i32)
        }));
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut python = Tethered::command(installed("python/bin/python"));
        python.arg(root.join("tests/postgres/bulk_writer.py"));
        python.args([&database.url(), &topic.group, &topic.name, &dead.name, ordering]);
        python.env("PYTHONPATH", root.join("clients/python/src")).env("OUTRIGGER_ADDRESS", sidecar.address());

        let writer = Process::spawn(&mut python);

        topic.await_committed(&[(ROWS / PARTITIONS) as i64; PARTITIONS]);
        let id =
            |letter: &Stored| serde_json::from_slice::<serde_json::Value>(letter.value.as_ref()?).ok()?["id"].as_u64();
        let mut dead_ids: Vec<_> = dead.read(0).iter().map(|letter| id(letter).unwrap() as usize).collect();
        dead_ids.sort_unstable();
        assert_eq!(dead_ids, (0..ROWS).filter(|&id| is_bad(id)).collect::<Vec<_>>());
        assert_eq!(database.query("SELECT count(*) FROM payments").trim(), (ROWS - 10).to_string());
        let sizes: Vec<usize> = writer.stdout().lines().map(|line| line.parse().unwrap()).collect();
        println!(
            "{ordering}: {} calls, {} of them with 500 rows",
            sizes.len(),
            sizes.iter().filter(|&&it| it == 500).count()
        );
        assert_eq!(sizes.iter().max(), Some(&500));
        assert!(sizes.len() < 1000, "{} calls", sizes.len());
    }
}
