"""Puts the sidecar into the wheel as a script: the one that $OUTRIGGER_BINARY names, or else one that cargo builds."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SidecarHook(BuildHookInterface):  # type: ignore[type-arg]  # Its parameters differ between versions of hatchling.
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binary = Path(os.getenv("OUTRIGGER_BINARY") or _build(Path(self.root).parent.parent))
        if not (binary.is_file() and os.access(binary, os.X_OK)):
            raise RuntimeError(f"{binary} is no program: OUTRIGGER_BINARY must be the absolute path of a built sidecar")
        build_data["shared_scripts"] = {str(binary.resolve()): "outrigger"}
        # It suits any Python, but only this kind of machine.
        build_data["tag"] = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())
        build_data["pure_python"] = False


def _build(checkout: Path) -> str:
    """Returns the executable's path, which depends on cargo's settings."""
    if not shutil.which("cargo"):
        raise RuntimeError("cargo is missing: install Rust (https://rustup.rs), or set OUTRIGGER_BINARY")
    command = ["cargo", "build", "--release", "--locked", "--bin=outrigger", "--message-format=json-render-diagnostics"]
    output = subprocess.run(command, cwd=checkout, stdout=subprocess.PIPE, check=True).stdout
    messages = (json.loads(line) for line in output.splitlines() if line.startswith(b"{"))
    return str(next(message["executable"] for message in messages if message.get("executable")))
