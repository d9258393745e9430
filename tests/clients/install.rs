//! Builds each package, and installs it into an empty project outside the checkout, as `docs/guides/clients.md` says to.
//! Every case runs on these installs, so a file that a package leaves out fails them all.
//!
//! Each script in `install/` leaves these programs in `bin`:
//!
//! - `example`: the library's program in `examples/`.
//! - `readme`: the first program in the library's README.
//! - `kit`: the tests in `examples/` that use the library's test kit. It finds the sidecar by `OUTRIGGER_BINARY`.
//! - `worker`: as `worker.rs` describes.
//!
//! Python's has each again with `-asyncio`, and Java's also has `spring`.

use std::{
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
    Java,
}

static PYTHON: LazyLock<Scratch> = LazyLock::new(|| install("python"));
static GO: LazyLock<Scratch> = LazyLock::new(|| install("go"));
static NODE: LazyLock<Scratch> = LazyLock::new(|| install("node"));
static JAVA: LazyLock<Scratch> = LazyLock::new(|| install("java"));

fn install(language: &str) -> Scratch {
    project(&format!(r#"for part in common {language}; do source "$ROOT/tests/clients/install/$part.sh"; done"#))
}

/// Runs `script` in an empty folder, with `$ROOT` as the checkout and `$OUTRIGGER_BINARY` as the sidecar. It has no deadline, since it may have to download.
pub fn project(script: &str) -> Scratch {
    // Compilers side by side would starve the cases that are timing something.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let folder = Scratch::new();
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", script]).env("ROOT", env!("CARGO_MANIFEST_DIR"));
    bash.env("OUTRIGGER_BINARY", env!("CARGO_BIN_EXE_outrigger"));
    let output = bash.current_dir(folder.path()).output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "this failed:\n{script}\n{}", String::from_utf8_lossy(&printed));
    folder
}

impl Library {
    pub fn program(self, name: &str) -> Command {
        let (folder, suffix) = match self {
            Self::Threads => (PYTHON.path(), ""),
            Self::Asyncio => (PYTHON.path(), "-asyncio"),
            Self::Go => (GO.path(), ""),
            Self::Node => (NODE.path(), ""),
            Self::Java => (JAVA.path(), ""),
        };
        let mut command = Tethered::command(folder.join(format!("bin/{name}{suffix}")));
        command.current_dir(folder);
        for name in ["PYTHONPATH", "OUTRIGGER_AUTH_TOKEN", "OUTRIGGER_AUTH_TOKEN_FILE"] {
            command.env_remove(name);
        }
        command
    }

    pub fn example(self) -> Command {
        self.program("example")
    }

    pub fn worker(self) -> Command {
        self.program("worker")
    }
}
