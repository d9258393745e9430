//! Installs what the peers need into `.tools/`, and runs other programs.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::Result;

const MAVEN_COPY: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies";

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Installs a tool into `.tools`, unless it is there.
pub fn install(tool: &str) -> Result {
    complete(Command::new(in_repository("scripts/tools")).arg(tool))
}

/// Fetches the jars of `bench/java/NAME-pom.xml` into `.tools/NAME/libs`, unless they came from that same file.
pub fn install_jars(name: &str) -> Result {
    let pom = in_repository(&format!("bench/java/{name}-pom.xml"));
    let folder = in_repository(".tools").join(name);
    let stamp = folder.join(".stamp");
    if fs::read(&stamp).ok() != Some(fs::read(&pom)?) {
        eprintln!("Installing {name} into .tools/{name}");
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        let mut maven = Command::new("mvn");
        maven.args(["--batch-mode", "--quiet", "--file"]).arg(&pom).arg(MAVEN_COPY);
        complete(maven.arg(format!("-DoutputDirectory={}", folder.join("libs").display())))?;
        fs::copy(pom, stamp)?;
    }
    Ok(())
}

/// Has the kernel write the broker's logs to disk now, or it would do so during somebody's run.
pub fn write_back() -> Result {
    complete(&mut Command::new("sync"))
}

/// Runs a command to its end. Its output goes to stderr, which keeps stdout for the tables.
pub fn complete(command: &mut Command) -> Result {
    let program = command.get_program().display().to_string();
    let status =
        command.stdout(std::io::stderr()).status().map_err(|error| format!("cannot run {program}: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{program} ended with {status}").into()) }
}
