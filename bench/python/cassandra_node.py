"""One Cassandra node on loopback, in which Prosody keeps its state."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

HOST = "127.0.0.1"
# Several times what a start takes, and less than the harness waits for the first record.
PATIENCE_SECONDS = 90

# Cassandra reaches into these packages of the JDK.
OPENED = [
    "java.base/java.io",
    "java.base/java.lang",
    "java.base/java.lang.reflect",
    "java.base/java.nio",
    "java.base/java.util",
    "java.base/java.util.concurrent",
    "java.base/java.util.concurrent.atomic",
    "java.base/jdk.internal.misc",
    "java.base/jdk.internal.ref",
    "java.base/sun.nio.ch",
    "java.rmi/sun.rmi.registry",
    "java.rmi/sun.rmi.server",
    "java.management.rmi/com.sun.jmx.remote.internal.rmi",
]

# Without a configuration, Logback prints every debug line.
LOGGING = """<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender"><encoder><pattern>%m%n</pattern></encoder></appender>
  <root level="WARN"><appender-ref ref="out"/></root>
</configuration>"""


def start(jars: Path, folder: Path) -> str:
    """Returns the node's address once it listens. It ends with our process group, which the harness kills."""
    with socket.create_server((HOST, 0)) as one, socket.create_server((HOST, 0)) as other:
        client_port, storage_port = one.getsockname()[1], other.getsockname()[1]
    seeds = [{"seeds": f"{HOST}:{storage_port}"}]
    settings = {
        "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
        "endpoint_snitch": "SimpleSnitch",
        "commitlog_sync": "periodic",
        "commitlog_sync_period": "10000ms",
        "seed_provider": [{"class_name": "org.apache.cassandra.locator.SimpleSeedProvider", "parameters": seeds}],
        "listen_address": HOST,
        "rpc_address": HOST,
        "storage_port": storage_port,
        "native_transport_port": client_port,
    }
    folder.mkdir()
    config, logging, log = folder / "cassandra.yaml", folder / "logback.xml", folder / "log"
    # JSON is YAML too.
    config.write_text(json.dumps(settings))
    logging.write_text(LOGGING)
    command = [
        *("java", "-Xms1g", "-Xmx1g", "-XX:+UseSerialGC", f"-javaagent:{next(jars.glob('jamm-*.jar'))}"),
        *(f"--add-opens={package}=ALL-UNNAMED" for package in OPENED),
        f"-Dcassandra.config={config.as_uri()}",
        f"-Dcassandra.storagedir={folder}",
        f"-Dlogback.configurationFile={logging}",
        "-Dcassandra-foreground=yes",
        "-Dcassandra.skip_wait_for_gossip_to_settle=0",
        *("-cp", f"{jars}/*", "org.apache.cassandra.service.CassandraDaemon"),
    ]
    with log.open("w") as output:
        node = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while node.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, client_port)) == 0:
                return f"{HOST}:{client_port}"
        time.sleep(0.1)
    node.kill()
    sys.exit(f"Cassandra did not start:\n{log.read_text()}")
