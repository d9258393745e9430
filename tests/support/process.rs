//! A child process whose output is kept, and shown if the case fails.

use std::{
    fs,
    process::{Command, ExitStatus},
    thread,
};

use rustix::process::Signal;
use tempfile::NamedTempFile;

use super::{eventually, kafka::Tethered};

pub struct Process {
    running: Tethered,
    // Files rather than pipes, which would block a process that nobody reads.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// `command` must come from `Tethered::command`.
    pub fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { running: Tethered::spawn(command), stdout, stderr }
    }

    /// Runs to the end, which must be the exit status `code`.
    #[track_caller]
    pub fn run(command: &mut Command, code: i32) -> Self {
        let mut process = Self::spawn(command);
        assert_eq!(process.wait().code(), Some(code), "exit status of {command:?}");
        process
    }

    pub fn stdout(&self) -> String {
        whole_lines(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        whole_lines(&self.stderr)
    }

    #[track_caller]
    pub fn await_stdout(&self, text: &str) {
        eventually(&format!("{text:?} on stdout"), || self.stdout().contains(text).then_some(()));
    }

    #[track_caller]
    pub fn await_stderr(&self, text: &str) {
        eventually(&format!("{text:?} on stderr"), || self.stderr().contains(text).then_some(()));
    }

    pub fn signal(&mut self, signal: Signal) {
        self.running.signal(signal);
    }

    pub fn is_running(&mut self) -> bool {
        self.running.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process to exit", || self.running.child.try_wait().unwrap())
    }

    pub fn resident_bytes(&self) -> u64 {
        let ps = Command::new("ps").args(["-o", "rss=", "-p", &self.running.child.id().to_string()]).output();
        let kib = String::from_utf8(ps.expect("ps is missing: install procps").stdout).unwrap();
        kib.trim().parse::<u64>().unwrap() * 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() {
            for (name, text) in [("stdout", self.stdout()), ("stderr", self.stderr())] {
                let lines: Vec<_> = text.lines().collect();
                if !lines.is_empty() {
                    let last = lines[lines.len().saturating_sub(30)..].join("\n");
                    eprintln!("--- end of {name} of process {}\n{last}", self.running.child.id());
                }
            }
        }
    }
}

/// Leaves out a last line that is still being written.
fn whole_lines(file: &NamedTempFile) -> String {
    let mut text = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
    text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
    text
}
