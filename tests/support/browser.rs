//! Headless Chromium with one tab, driven by the DevTools protocol over a pair of pipes.

use std::{
    env,
    fs::File,
    io::{BufRead, BufReader, Write},
    process::Command,
    sync::mpsc::{self, Receiver},
    thread,
};

use serde_json::{Value, json};

use super::{
    PATIENCE, Process, eventually,
    kafka::{Scratch, Tethered},
};

/// Chromium reads commands from descriptor 3, and answers on 4.
const LAUNCH: &str = r#"dir=$1; shift; exec "$@" 3<"$dir/commands" 4>"$dir/answers""#;

const FLAGS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    // It is to call nobody but the page's server.
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub struct Browser {
    // Fields drop in order: the browser, then its folder.
    _process: Process,
    _dir: Scratch,
    commands: File,
    messages: Receiver<Value>,
    session: Option<Value>,
    calls: u64,
    /// Every URL that the tab has asked for.
    pub requested: Vec<String>,
}

impl Browser {
    pub fn start() -> Self {
        let dir = Scratch::new();
        let [commands, answers] = ["commands", "answers"].map(|name| dir.path().join(name));
        assert!(Command::new("mkfifo").args([&commands, &answers]).status().unwrap().success());
        let mut launch = Tethered::command("sh");
        launch.args(["-c", LAUNCH, "sh"]).arg(dir.path()).arg(env::var("CHROMIUM").unwrap_or("chromium".into()));
        launch.args(FLAGS).arg(format!("--user-data-dir={}", dir.path().join("profile").display()));
        // It refuses to run as root with its sandbox.
        launch.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let process = Process::spawn(launch.env("TMPDIR", dir.path()));

        let commands = File::options().write(true).open(commands).unwrap();
        let (answers, (sender, messages)) = (BufReader::new(File::open(answers).unwrap()), mpsc::channel());
        thread::spawn(move || {
            let mut parsed = answers.split(0).map_while(|bytes| serde_json::from_slice(&bytes.ok()?).ok());
            parsed.try_for_each(|message| sender.send(message))
        });
        let mut browser =
            Self { _process: process, _dir: dir, commands, messages, session: None, calls: 0, requested: Vec::new() };
        let mut tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        tab["flatten"] = true.into();
        browser.session = Some(browser.call("Target.attachToTarget", tab)["sessionId"].take());
        browser.call("Network.enable", json!({}));
        browser
    }

    /// The result, which is null for a call that failed, as one may while the page reloads.
    fn call(&mut self, method: &str, params: Value) -> Value {
        const NO_BROWSER: &str = "Chromium does not answer: run scripts/tools chromium, or set CHROMIUM";
        self.calls += 1;
        let mut command = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        self.commands.write_all(format!("{command}\0").as_bytes()).expect(NO_BROWSER);
        loop {
            let mut message = self.messages.recv_timeout(PATIENCE).expect(NO_BROWSER);
            if message["id"] == self.calls {
                return message["result"].take();
            }
            if message["method"] == "Network.requestWillBeSent" {
                self.requested.push(message["params"]["request"]["url"].as_str().unwrap().to_owned());
            }
        }
    }

    pub fn open(&mut self, url: &str) {
        let result = self.call("Page.navigate", json!({"url": url}));
        assert!(result.is_object() && result["errorText"].is_null(), "{url} did not open: {result}");
    }

    /// The value of a JavaScript expression, once it has one other than null.
    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true});
        eventually(expression, || {
            Some(self.call("Runtime.evaluate", params.clone())["result"]["value"].take()).filter(|it| !it.is_null())
        })
    }

    /// What a person can read.
    pub fn text(&mut self) -> String {
        self.evaluate("document.body?.innerText").as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn await_text(&mut self, text: &str) {
        eventually(&format!("{text:?} on the page"), || self.text().contains(text).then_some(()));
    }

    /// `light` or `dark`.
    pub fn prefer(&mut self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        assert!(self.call("Emulation.setEmulatedMedia", features).is_object());
    }
}
