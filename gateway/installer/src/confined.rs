use std::{
    fs::File,
    io::{self, Read},
    os::fd::OwnedFd,
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use warden_enforcer::Launch;
use warden_model::{Sandbox, Secret};

use crate::{Step, StepOutput};

const TIME_LIMIT: Duration = Duration::from_secs(20 * 60);
const OUTPUT_BYTES: u64 = 8 * 1024 * 1024;

/// Runs a step under its allowlist, as the calling user. Whatever it leaves running is killed.
pub fn run_confined(step: Step) -> Result<StepOutput, String> {
    let launch = Launch {
        program: step.program,
        args: step.args,
        env: step.env.into_iter().map(|(name, value)| (name, Secret::new(value))).collect(),
        cwd: step.cwd,
        user: None,
        sandbox: Sandbox::Confined(step.allowlist),
        protected: Default::default(),
    };
    let mut child = warden_enforcer::spawn(&launch).map_err(|error| error.to_string())?;
    child.stdin = None;
    let deadline = Instant::now() + TIME_LIMIT;
    let [stdout, stderr] = [child.stdout.take(), child.stderr.take()].map(collect).map(|stream| {
        stream
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            .map_err(|_| format!("it had not finished after {TIME_LIMIT:?}"))?
            .map_err(|error| error.to_string())
    });
    let (stdout, stderr) = (stdout?, stderr?);
    Ok(StepOutput { success: child.wait().map_err(|error| error.to_string())?.success(), stdout, stderr })
}

fn collect(pipe: Option<OwnedFd>) -> Receiver<io::Result<String>> {
    let (sender, receiver) = mpsc::channel();
    let read = || {
        let (mut pipe, mut kept) = (File::from(pipe.ok_or(io::ErrorKind::BrokenPipe)?), Vec::new());
        (&mut pipe).take(OUTPUT_BYTES).read_to_end(&mut kept)?;
        io::copy(&mut pipe, &mut io::sink())?;
        Ok(String::from_utf8_lossy(&kept).into_owned())
    };
    thread::spawn(move || sender.send(read()));
    receiver
}
