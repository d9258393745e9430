//! One life of one sidecar, with its two clients.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use fastrand::Rng;

use super::{app::App, client};
use crate::{
    faults::fleet::timers,
    history::Owner,
    support::{Port, Sidecar, StatusRequest, admin_service_client::AdminServiceClient, serve_command},
};

const CLIENTS: usize = 2;

/// When it is dropped, its sidecar is killed and its log is saved.
pub struct Pod {
    pub number: Owner,
    pub sidecar: Sidecar,
    log: PathBuf,
    /// The clients reconnect for as long as this exists.
    _port: Arc<Port>,
}

impl Pod {
    pub fn start(number: Owner, brokers: &str, protocol: &str, app: &Arc<App>, folder: &Path, rng: &mut Rng) -> Self {
        let (mut command, port) = (serve_command(brokers), Arc::new(Port::reserve()));
        command.env_remove("OUTRIGGER_COMMIT_INTERVAL").args(["--listen", &port.address()]);
        command.args(["--group-protocol", protocol, "--allow-publish", &app.output_topic, "--memory-budget", "1MiB"]);
        for (name, value) in timers(protocol) {
            command.args(["-X", &format!("{name}={value}")]);
        }
        let sidecar = Sidecar::launch(&mut command);
        for _ in 0..CLIENTS {
            client::spawn(app.clone(), number, Arc::downgrade(&port), rng.fork());
        }
        Self { number, sidecar, log: folder.join(format!("sidecar-{number}.log")), _port: port }
    }

    /// Whether a `CHECKPOINT_FULL` notice holds that is about acks, and not only about attempts and waits.
    pub fn lacks_room_for_acks(&self) -> bool {
        let client = self.sidecar.client();
        let status = client.wait(AdminServiceClient::new(client.channel.clone()).status(StatusRequest::default()));
        let subscriptions = status.unwrap().into_inner().subscriptions;
        let mut notices = subscriptions.iter().flat_map(|subscription| &subscription.conditions);
        notices.any(|notice| notice.code == "CHECKPOINT_FULL" && notice.message.contains("the acks from offset"))
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        fs::write(&self.log, self.sidecar.process.stderr()).unwrap();
    }
}
