//! Starts and stops `outrigger serve`.

use std::{env, path::Path, process::Command};

use crate::{
    Result,
    consumers::proto::{
        RetryRequest, RetryResponse, StatusRequest, StatusResponse, admin_service_client::AdminServiceClient,
    },
    kafka::Tethered,
    process::Process,
    stage::Stage,
};

pub struct Sidecar {
    pub process: Process,
    pub address: String,
    pub http_address: String,
}

/// `serve` or `monitor`.
pub fn outrigger(brokers: &str, binary: &Path, subcommand: &str) -> Command {
    let mut command = Tethered::command(binary);
    command.args([subcommand, "--brokers", brokers, "--http-listen", "127.0.0.1:0"]);
    // A setting left in the shell would change the figures without showing in the report.
    for (name, _) in env::vars_os() {
        if ["OUTRIGGER_", "MIMALLOC_", "RUST_LOG"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

/// Waits until the process listens, and returns the addresses that it logs under `names`.
pub fn await_addresses<const N: usize>(process: &Process, names: [&str; N]) -> Result<[String; N]> {
    let line = process.await_line("listening ")?;
    let address = |name| line.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    let addresses: Vec<_> = names.into_iter().filter_map(address).map(str::to_owned).collect();
    addresses.try_into().map_err(|_| format!("an address is missing in the log: {line}").into())
}

impl Sidecar {
    pub fn start(stage: &Stage, args: &[&str]) -> Result<Self> {
        Self::start_build(stage, &stage.options.sidecar, &stage.kafka.address(), args)
    }

    pub fn start_build(stage: &Stage, binary: &Path, brokers: &str, args: &[&str]) -> Result<Self> {
        let mut command = outrigger(brokers, binary, "serve");
        command.args(["--listen", "127.0.0.1:0"]).args(args).args(&stage.options.sidecar_args);
        let process = Process::logging("the sidecar", &mut command);
        let [address, http_address] = await_addresses(&process, ["grpc", "http"])?;
        Ok(Self { process, address, http_address })
    }

    /// Over a new connection, which is closed again.
    pub fn status(&self) -> Result<StatusResponse> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let mut admin = AdminServiceClient::connect(format!("http://{}", self.address)).await?;
            Ok(admin.status(StatusRequest::default()).await?.into_inner())
        })
    }

    /// As `status`. A refusal is a `tonic::Status`.
    pub fn retry(&self, request: RetryRequest) -> Result<RetryResponse> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let mut admin = AdminServiceClient::connect(format!("http://{}", self.address)).await?;
            Ok(admin.retry(request).await?.into_inner())
        })
    }

    pub fn stop(mut self) -> Result {
        self.process.terminate()
    }
}
