//! Starts and stops `outrigger serve`.

use std::env;

use crate::{Result, kafka::Tethered, process::Process, stage::Stage};

pub struct Sidecar {
    pub process: Process,
    pub address: String,
}

impl Sidecar {
    pub fn start(stage: &Stage, args: &[&str]) -> Result<Self> {
        let mut command = Tethered::command(&stage.options.sidecar);
        command.args([
            "serve",
            "--brokers",
            &stage.kafka.address(),
            "--listen",
            "127.0.0.1:0",
            "--http-listen",
            "127.0.0.1:0",
        ]);
        command.args(args).args(&stage.options.sidecar_args);
        // A setting left in the shell would change the figures without showing in the report.
        for (name, _) in env::vars_os() {
            if name.to_string_lossy().starts_with("OUTRIGGER_") || name == "RUST_LOG" {
                command.env_remove(name);
            }
        }
        let process = Process::logging("the sidecar", &mut command);
        let listening = process.await_line("listening grpc=")?;
        let address = listening.split_whitespace().next().ok_or("the sidecar logged no address")?.to_owned();
        Ok(Self { process, address })
    }

    pub fn stop(mut self) -> Result {
        self.process.terminate()
    }
}
