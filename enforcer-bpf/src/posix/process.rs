//! An unconfined tool, in a process group that ends with it, with its lease, or with the gateway.

use std::{
    collections::BTreeMap,
    fs::Permissions,
    io::{self, PipeWriter, Write},
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe;
use warden_model::{Grant, Layers, Violation};

use crate::{Error, Launch, Withdrawn, program::program};

/// Leads the group. A line of input kills the group at once, and the end of its input does so gently.
const KEEPER: &str = "trap '' TERM; read -r line || { sleep 1; kill -s TERM 0; sleep 2; }; kill -s KILL 0";

/// A [`Launch`] that asks for no confinement.
#[derive(Serialize, Deserialize)]
pub struct Recipe {
    program: PathBuf,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: PathBuf,
    user: Option<(u32, u32)>,
}

#[derive(Debug)]
pub struct Process {
    pub stdin: pipe::Sender,
    pub stdout: pipe::Receiver,
    pub stderr: pipe::Receiver,
    pub layers: Layers,
    pub lease: Lease,
}

/// The keeper's input. With no layers, there are no grants or violations.
#[derive(Debug)]
pub struct Lease(PipeWriter);

/// Dropping it kills the group.
struct Keeper(Child);

impl Recipe {
    pub fn of(launch: Launch) -> Result<Self, Error> {
        super::check(&launch)?;
        Ok(Self {
            program: program(&launch)?,
            env: launch.env.into_iter().map(|(name, value)| (name, value.expose().to_owned())).collect(),
            user: launch.user.filter(|_| geteuid().is_root()).map(|user| (user.uid, user.gid)),
            args: launch.args,
            cwd: launch.cwd,
        })
    }

    pub fn start(self) -> Result<Process, Error> {
        self.spawn().map_err(|cause| Error::Start { program: self.program, step: "execute it", cause })
    }

    fn spawn(&self) -> io::Result<Process> {
        let (keeper, lease) = Keeper::start()?;
        let home = tempfile::Builder::new().prefix("warden-").permissions(Permissions::from_mode(0o700)).tempdir()?;
        let ((input, stdin), (stdout, output), (stderr, errors)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let mut command = Command::new(&self.program);
        command.args(&self.args).current_dir(&self.cwd).process_group(keeper.0.id().cast_signed());
        command.env_clear().envs([("HOME", home.path()), ("TMPDIR", home.path())]).envs(&self.env);
        if let Some((uid, gid)) = self.user {
            chown(&home, Some(uid), Some(gid))?;
            command.uid(uid).gid(gid);
        }
        let mut tool = command.stdin(input).stdout(output).stderr(errors).spawn()?;
        thread::Builder::new().spawn(move || drop((tool.wait(), keeper, home)))?;
        Ok(Process {
            stdin: pipe::Sender::from_owned_fd(stdin.into())?,
            stdout: pipe::Receiver::from_owned_fd(stdout.into())?,
            stderr: pipe::Receiver::from_owned_fd(stderr.into())?,
            layers: Layers::default(),
            lease,
        })
    }
}

impl Lease {
    pub async fn grant(&self, _: &Grant) -> Result<(), Error> {
        Ok(())
    }

    pub async fn withdraw(&self) -> Result<Withdrawn, Error> {
        Ok(Withdrawn::Survived)
    }

    pub async fn violations(&self) -> Vec<Violation> {
        Vec::new()
    }

    pub async fn last_violations(&self) -> Vec<Violation> {
        Vec::new()
    }

    pub fn kill(&self) {
        // It fails only if the group has ended.
        let _ = writeln!(&self.0);
    }

    pub fn has_lapsed(&self) -> bool {
        false
    }
}

impl Keeper {
    fn start() -> io::Result<(Self, Lease)> {
        let (input, lifeline) = io::pipe()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", KEEPER]).env_clear().process_group(0);
        Ok((Self(shell.stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?), Lease(lifeline)))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // Until it is reaped, its id cannot name another group.
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}
