//! Builds each package, and installs it into an empty project outside the checkout, as `docs/clients.md` says to.
//! Every case runs on these installs, so a file that a package leaves out fails them all.

use std::{
    path::Path,
    process::Command,
    sync::{LazyLock, Mutex, PoisonError},
};

use crate::support::kafka::{Scratch, Tethered};

#[derive(Clone, Copy)]
pub enum Library {
    Threads,
    Asyncio,
    Go,
    Node,
}

static PYTHON: LazyLock<Scratch> = LazyLock::new(|| {
    project(
        r#"python3 -m venv .
        bin/pip wheel --quiet --no-deps "$ROOT/clients/python"
        bin/pip install --quiet --no-compile --constraint <(grep -E '^(grpcio|protobuf)==' "$ROOT/scripts/requirements.txt") ./*.whl
        test -f lib/python*/site-packages/outrigger/py.typed
        cp "$ROOT"/examples/python/*.py "$ROOT/tests/clients/worker.py" ."#,
    )
});

static GO: LazyLock<Scratch> = LazyLock::new(|| {
    project(
        r#"mkdir example worker bin
        cp "$ROOT/examples/go/main.go" example
        cp "$ROOT/tests/clients/worker.go" worker
        go mod init billing
        go mod edit -require outrigger.example/outrigger@v0.0.0 -replace "outrigger.example/outrigger=$ROOT/clients/go"
        go mod tidy
        go build -race -o bin ./..."#,
    )
});

static NODE: LazyLock<Scratch> = LazyLock::new(|| {
    project(
        r#"echo '{}' >package.json
        npm install --prefer-offline --no-audit --no-fund "./$(npm pack --silent "$ROOT/clients/node")"
        cp "$ROOT/examples/node/consumer.mjs" "$ROOT/tests/clients/worker.mts" .
        "$ROOT/clients/node/node_modules/.bin/tsc" --strict --target es2022 --module nodenext --types node worker.mts"#,
    )
});

/// Runs `script` in an empty folder, with `$ROOT` as the checkout. It has no deadline, since it may have to download.
pub fn project(script: &str) -> Scratch {
    // Compilers side by side would starve the cases that are timing something.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let folder = Scratch::new();
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", script]).env("ROOT", env!("CARGO_MANIFEST_DIR"));
    let output = bash.current_dir(folder.path()).output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "this failed:\n{script}\n{}", String::from_utf8_lossy(&printed));
    folder
}

fn command(folder: &Path, words: &[&str]) -> Command {
    let mut command = Tethered::command(words[0]);
    command.args(&words[1..]).current_dir(folder);
    for name in ["PYTHONPATH", "OUTRIGGER_AUTH_TOKEN", "OUTRIGGER_AUTH_TOKEN_FILE"] {
        command.env_remove(name);
    }
    command
}

impl Library {
    pub fn example(self) -> Command {
        match self {
            Self::Threads => command(PYTHON.path(), &["bin/python", "threads.py"]),
            Self::Asyncio => command(PYTHON.path(), &["bin/python", "tasks.py"]),
            Self::Go => command(GO.path(), &["bin/example"]),
            Self::Node => command(NODE.path(), &["node", "consumer.mjs"]),
        }
    }

    pub fn worker(self) -> Command {
        match self {
            Self::Threads => command(PYTHON.path(), &["bin/python", "worker.py", "threads"]),
            Self::Asyncio => command(PYTHON.path(), &["bin/python", "worker.py", "asyncio"]),
            Self::Go => command(GO.path(), &["bin/worker"]),
            Self::Node => command(NODE.path(), &["node", "worker.mjs"]),
        }
    }
}
