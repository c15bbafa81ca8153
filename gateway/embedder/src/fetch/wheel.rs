//! Takes ONNX Runtime out of Microsoft's wheel. pip or uv downloads it, as they know the site's index and credentials.

use std::{env::consts::ARCH, io, path::Path, process::Stdio, time::Duration};

use indicatif::{ProgressBar, ProgressFinish};
use tokio::{fs, process::Command, time::timeout};

use crate::pinned::{RUNTIME_REQUIREMENT, WHEEL_PYTHON, Wheel};

const TIME_LIMIT: Duration = Duration::from_secs(10 * 60);
const REQUIREMENTS: &str = "requirements.txt";
const TARGET: &str = "unpacked";

#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("ONNX Runtime is fetched with pip or uv, and neither is installed")]
    NoInstaller,
    #[error("{0} could not fetch {RUNTIME_REQUIREMENT}: {1:?}")]
    Failed(&'static str, String),
    #[error("{0} was still fetching {RUNTIME_REQUIREMENT} after {TIME_LIMIT:?}")]
    TimedOut(&'static str),
    #[error("{RUNTIME_REQUIREMENT} could not be unpacked: {0}")]
    Io(#[from] io::Error),
}

/// The library's content. The installer checks the wheel's hash, and runs none of its code.
pub async fn download(wheel: Wheel, staging: &Path) -> Result<Vec<u8>, Obstacle> {
    fs::write(staging.join(REQUIREMENTS), format!("{RUNTIME_REQUIREMENT} --hash=sha256:{}\n", wheel.sha256)).await?;
    let progress =
        ProgressBar::new_spinner().with_message("Fetching ONNX Runtime").with_finish(ProgressFinish::AndClear);
    progress.enable_steady_tick(Duration::from_millis(100));

    let pip = format!("install --no-compile --implementation=cp --platform=manylinux_2_28_{ARCH}");
    let installers = [
        ("uv", format!("pip install --python-platform={ARCH}-manylinux_2_28")),
        ("pip3", pip.clone()),
        ("pip", pip.clone()),
        ("python3", format!("-m pip {pip}")),
    ];
    let mut first_failure = None;
    for (program, args) in installers {
        match install(program, &args, staging).await {
            Ok(()) => return Ok(fs::read(staging.join(TARGET).join(wheel.library.origin)).await?),
            Err(Obstacle::NoInstaller) => {}
            Err(stalled @ Obstacle::TimedOut(_)) => return Err(stalled),
            Err(failure) => first_failure = first_failure.or(Some(failure)),
        }
    }
    Err(first_failure.unwrap_or(Obstacle::NoInstaller))
}

async fn install(program: &'static str, args: &str, staging: &Path) -> Result<(), Obstacle> {
    let output = Command::new(program)
        .args(args.split(' '))
        .args(["--quiet", "--no-deps", "--only-binary=:all:", "--require-hashes", "--python-version", WHEEL_PYTHON])
        .args(["--target", TARGET, "-r", REQUIREMENTS])
        .envs([("PIP_REQUIRE_VIRTUALENV", "0"), ("PIP_USER", "0"), ("PIP_DISABLE_PIP_VERSION_CHECK", "1")])
        .current_dir(staging)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output();
    match timeout(TIME_LIMIT, output).await.map_err(|_| Obstacle::TimedOut(program))? {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(Obstacle::Failed(program, String::from_utf8_lossy(&output.stderr).trim().to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Obstacle::NoInstaller),
        Err(error) => Err(error.into()),
    }
}
