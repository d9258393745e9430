//! One broker, and a link to it for each sidecar. The suite's own clients connect directly.

use std::{path::Path, process::Command};

use tokio::runtime::{Builder, Runtime};

use crate::{
    faults::{cluster::group_timers, proxy::Link},
    support::{
        Kafka,
        kafka::{Options, QUICK_JVM},
    },
};

pub struct Broker {
    pub kafka: Kafka,
    /// The last is for a guest.
    pub links: [Link; 4],
    _proxies: Runtime,
}

impl Broker {
    pub fn start() -> Self {
        let proxies = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let links = [(); 4].map(|()| Link::open(&proxies, 1));
        let properties = &[
            &group_timers(),
            // A checkpoint then has room for about 30 blocked keys.
            "offset.metadata.max.bytes=100",
            // By default, a dead sidecar's transaction would stay open for up to 10 s beyond its timeout.
            "transaction.abort.timed.out.transaction.cleanup.interval.ms=500",
            "num.network.threads=1",
        ];
        let listeners: Vec<_> = links.iter().enumerate().map(|(index, link)| link.detour(0).listener(index)).collect();
        let options = Options { jvm_flags: QUICK_JVM, properties, sasl_users: &[] };
        Self { kafka: Kafka::start_with_listeners(&options, &listeners), links, _proxies: proxies }
    }

    /// Ends the broker, and copies its log and its data. They show the markers and the aborted records that no reader sees.
    pub fn save(mut self, folder: &Path) {
        self.kafka.kill();
        let copied = Command::new("cp").arg("-R").arg(self.kafka.data_dir().parent().unwrap()).arg(folder).status();
        assert!(copied.unwrap().success(), "the broker's files could not be copied");
    }
}
