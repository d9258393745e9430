//! Removes members that librdkafka leaves behind, for which the group would else wait until their sessions time out.
//!
//! Each is a member of ours that has already given up its partitions, or whose process has died.

use std::time::Duration;

use tokio::time::sleep;
use tracing::{debug, warn};

use crate::kafka::{Client, Cluster};

const RETRY: Duration = Duration::from_millis(250);

/// Tries until the coordinator answers, so the caller drops it when it no longer cares. With an empty `member_id`, it
/// removes whichever member has the cluster's instance id.
pub async fn evict(cluster: Cluster, group: String, member_id: String) {
    let client = Client::new(&cluster);
    loop {
        match client.remove_member(&group, &member_id, cluster.instance_id.as_deref()).await {
            Ok(()) => return,
            Err(error) if error.may_pass() => debug!(%error, "cannot remove a former member yet"),
            Err(error) => return warn!(%error, "the group keeps a former member until its session times out"),
        }
        sleep(RETRY).await;
    }
}
