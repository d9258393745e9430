//! The tutorial and the README's handler, with their commands as they are written. `scripts/check-deploy` runs those for Kubernetes.

use std::{env, fs, path::Path, process::Command};

use rustix::process::Signal;

use crate::{
    clients::install::project,
    support::{browser::Browser, kafka::Tethered, *},
};

const TUTORIAL: &str = include_str!("../docs/tutorial.md");

/// The code blocks under a heading.
fn blocks<const N: usize>(heading: &str) -> [&'static str; N] {
    let section = TUTORIAL.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let blocks = section.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1);
    blocks.collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn newcomer_writes_a_handler_makes_a_key_fail_and_frees_it() {
    let [build, path, start] = blocks("Start the demo");
    let [install, handler, run] = blocks("Write a handler");
    assert_eq!(build, "cargo build\n");
    let prepare = r#"mkdir -p clients target/debug; cp -R "$ROOT/clients/python" clients; ln -s "$OUTRIGGER_BINARY" target/debug"#;
    let clone = project(&format!("{prepare}\n{install}"));
    let terminal = |folder: &Path, line: &str| -> Command {
        let mut shell = Tethered::command("bash");
        shell
            .args(["-ec", &format!("{path}{line}")])
            .current_dir(folder)
            .env_clear()
            .env("PATH", env::var("PATH").unwrap());
        shell
    };
    let free_ports = [("OUTRIGGER_LISTEN", "127.0.0.1:0"), ("OUTRIGGER_HTTP_LISTEN", "127.0.0.1:0")];
    let demo = Sidecar::launch(terminal(clone.path(), start).envs(free_ports));
    let typed = |line: &str| Process::spawn(terminal(clone.path(), line).env("OUTRIGGER_ADDRESS", demo.address()));
    let succeed = |line: &str| {
        let mut process = typed(line);
        assert!(process.wait().success(), "{line}");
        process.stdout()
    };

    fs::write(clone.path().join("handler.py"), handler).unwrap();
    let mut first = typed(&format!("exec env --default-signal=INT {run}"));
    first.await_stdout("for order 10029");

    let readme = include_str!("../README.md").split("```python\n").nth(1).unwrap().split("```").next().unwrap();
    fs::write(clone.path().join("readme.py"), readme.replace("billing", "readme")).unwrap();
    let reader = typed(".venv/bin/python -u readme.py");
    reader.await_stdout("customer-");

    succeed(blocks::<1>("Make a key fail")[0]);
    let mut browser = Browser::start();
    browser.open(&format!("http://{}/", demo.http_address));
    ["Key: zoe", "TypeError"].into_iter().for_each(|text| browser.await_text(text));
    let status = || succeed(blocks::<1>("See it on the page")[0]);
    eventually("the parked record", || Some(status()).filter(|it| it.contains(r#"(parked): key "zoe""#)));
    assert!(status().contains("1 records wait behind it") && !first.stdout().contains("zoe"));

    first.signal(Signal::INT);
    first.wait();
    let [mended, run] = blocks("Restart the service");
    let lines = handler.lines().map(|line| if line.contains("euros =") { mended.trim_end() } else { line });
    fs::write(clone.path().join("handler.py"), lines.collect::<Vec<_>>().join("\n")).unwrap();
    let second = typed(run);
    second.await_stdout("billed");
    assert!(!second.stdout().contains("zoe"));

    succeed(blocks::<1>("Free the key")[0]);
    second.await_stdout("for order 2\n");
    let (before, after) = (first.stdout(), second.stdout());
    let zoe: Vec<_> = after.lines().filter(|line| line.contains("zoe")).collect();
    assert_eq!(zoe, ["billed zoe 12.50 for order 1", "billed zoe 8.00 for order 2"]);
    assert!(after.lines().all(|line| !before.contains(line)), "an order was billed twice");
    browser.await_text("Look at 1 of 3 groups");
}
