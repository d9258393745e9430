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
    /// What the console has shown as errors.
    pub errors: Vec<String>,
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
        let mut browser = Self {
            _process: process,
            _dir: dir,
            commands,
            messages,
            session: None,
            calls: 0,
            requested: Vec::new(),
            errors: Vec::new(),
        };
        let mut tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        tab["flatten"] = true.into();
        browser.session = Some(browser.call("Target.attachToTarget", tab)["sessionId"].take());
        for domain in ["Network", "Log", "Runtime"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    /// Runs `check` with the window of a desktop, and then with that of a phone.
    pub fn at_each_size(&mut self, mut check: impl FnMut(&mut Self)) {
        for (width, height, mobile) in [(1280, 800, false), (375, 667, true)] {
            let metrics = json!({"width": width, "height": height, "screenWidth": width, "screenHeight": height, "deviceScaleFactor": 1, "mobile": mobile});
            assert!(self.call("Emulation.setDeviceMetricsOverride", metrics).is_object());
            check(self);
        }
    }

    /// Returns once the page has fetched itself twice, so that one answer at least has been put in place.
    pub fn await_refresh(&mut self) {
        self.evaluate("true");
        let before = self.requested.len();
        eventually("a refresh", || self.evaluate("true").as_bool().filter(|_| self.requested.len() >= before + 2));
    }

    /// Whether some element's own text has `text`, and all of that element is on the screen and not covered.
    pub fn shows(&mut self, text: &str) -> bool {
        let script = format!(
            "[...document.querySelectorAll('body *')].some((it) => {{
               if (![...it.childNodes].some((node) => node.data?.includes({}))) return false;
               const [box, first] = [it.getBoundingClientRect(), it.getClientRects()[0]];
               const isWithin = box.top >= 0 && box.left >= 0 && box.bottom <= innerHeight && box.right <= screen.width;
               return !!first && isWithin && it.contains(document.elementFromPoint(first.left + 2, (first.top + first.bottom) / 2));
             }})",
            json!(text)
        );
        self.evaluate(&script) == true
    }

    #[track_caller]
    pub fn await_shown(&mut self, text: &str) {
        eventually(&format!("{text:?} on the screen"), || self.shows(text).then_some(()));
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
            if message["params"]["entry"]["level"] == "error" || message["method"] == "Runtime.exceptionThrown" {
                self.errors.push(message["params"].to_string());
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
