"""Where the sidecar is, and how to call it."""

import os
from pathlib import Path

StrPath = str | os.PathLike[str]

DEFAULT_MESSAGE_BYTES = 4 << 20


class Endpoint:
    def __init__(self, address: str | None, token: str | None, token_file: StrPath | None, max_bytes: int) -> None:
        if token and token_file:
            raise ValueError("give token or token_file, not both")
        if not token and not token_file:
            token, token_file = os.getenv("OUTRIGGER_AUTH_TOKEN"), os.getenv("OUTRIGGER_AUTH_TOKEN_FILE")
        self._token, self._token_file = token, token_file
        self.address = address or os.getenv("OUTRIGGER_ADDRESS") or "127.0.0.1:9470"
        self.max_message_bytes = max_bytes
        self.options: list[tuple[str, int | str]] = [
            # The answer to a publish is not bound by max_message_bytes.
            ("grpc.max_receive_message_length", max(max_bytes, DEFAULT_MESSAGE_BYTES)),
            # gRPC's own back-off grows to two minutes, far longer than a sidecar takes to restart.
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            ("grpc.keepalive_time_ms", 30_000),
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.enable_http_proxy", 0),
        ]
        if self.address.startswith("unix:"):
            # Otherwise the path is sent as the authority, and the sidecar resets the stream.
            self.options.append(("grpc.default_authority", "localhost"))

    def metadata(self) -> tuple[tuple[str, str], ...]:
        """For one call. The file is read each time, since a mounted secret is replaced in place."""
        token = self._token
        if self._token_file:
            token = Path(self._token_file).read_text().strip().partition("\n")[0].strip()
        return (("authorization", f"Bearer {token}"),) if token else ()
