//! An executor in a process, a cgroup and a temporary folder of its own, and the tools that it starts.

use std::{
    fs::{self, Permissions},
    os::{
        fd::OwnedFd,
        unix::{fs::PermissionsExt, net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe,
};
use warden_enforcer::{Error, Executor, Launch, Lease};
use warden_model::{Allowlist, Grant, Layers, Network, Sandbox};

pub const FIXTURE: &str = env!("CARGO_BIN_EXE_warden-enforcer-fixture");
pub const ROOT: u32 = 0;
pub const NOBODY: u32 = 65534;
/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Rig {
    pub executor: Option<Executor>,
    pub process: Child,
    folder: TempDir,
    cgroup: PathBuf,
}

pub struct Tool {
    stdin: pipe::Sender,
    stdout: BufReader<pipe::Receiver>,
    pub stderr: pipe::Receiver,
    pub layers: Layers,
    pub lease: Option<Lease>,
}

impl Rig {
    pub fn new(uid: u32) -> Self {
        Self::with_role(uid, &["executor"])
    }

    pub fn with_role(uid: u32, role: &[&str]) -> Self {
        assert!(rustix::process::geteuid().is_root(), "the executor's tests need root");
        let folder = open_folder();
        // An ordinary user may not reach the build folder. Copying in this process would race with other tests' forks.
        let fixture = folder.path().join("fixture");
        assert!(Command::new("install").arg(FIXTURE).arg(&fixture).status().unwrap().success());

        let (gateway, executor) = UnixStream::pair().unwrap();
        let mut command = Command::new(fixture);
        command.args(role).env("WARDEN_SCRATCH", folder.path()).stdin(OwnedFd::from(executor));
        let process = command.uid(uid).gid(uid).spawn().unwrap();

        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let hierarchy = mounts.lines().find(|mount| mount.contains(" cgroup2 ")).unwrap().split(' ').nth(1).unwrap();
        let cgroup = Path::new(hierarchy).join(folder.path().file_name().unwrap());
        fs::create_dir(&cgroup).unwrap();
        fs::write(cgroup.join("cgroup.procs"), process.id().to_string()).unwrap();
        Self { executor: Some(Executor::new(gateway).unwrap()), process, folder, cgroup }
    }

    pub fn executor(&self) -> &Executor {
        self.executor.as_ref().unwrap()
    }

    pub async fn tool(&self, sandbox: Sandbox) -> Tool {
        self.start(sandbox, None).await.unwrap()
    }

    pub async fn start(&self, sandbox: Sandbox, user: Option<u32>) -> Result<Tool, Error> {
        self.start_with(sandbox, user, &Grant::default()).await
    }

    pub async fn start_with(&self, sandbox: Sandbox, user: Option<u32>, grant: &Grant) -> Result<Tool, Error> {
        let name = serde_json::to_string(&(sandbox, user)).unwrap();
        let process = patiently(self.executor().start(&name, grant)).await?;
        Ok(Tool {
            stdin: process.stdin,
            stdout: BufReader::new(process.stdout),
            stderr: process.stderr,
            layers: process.layers,
            lease: Some(process.lease),
        })
    }

    /// A file that any user may read and write, so that only the sandbox can be what refuses.
    pub fn file(&self, name: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "content").unwrap();
        open_up(path.parent().unwrap());
        open_up(&path);
        path
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The cgroups and temporary folders that the executor has.
    pub fn holdings(&self) -> Vec<PathBuf> {
        let is_scratch = |folder: &PathBuf| folder.file_name().unwrap().to_str().unwrap().starts_with("warden-scratch");
        let scratch = subfolders(self.folder.path()).filter(is_scratch).flat_map(|root| subfolders(&root));
        subfolders(&self.cgroup).chain(scratch).collect()
    }

    /// Moves another rig's executor in, as if it were this one's successor.
    pub fn adopt(&self, successor: &Self) {
        fs::write(self.cgroup.join("cgroup.procs"), successor.process.id().to_string()).unwrap();
    }

    pub fn expect_clean_exit(&mut self) {
        eventually(|| self.process.try_wait().unwrap().is_some());
        assert!(self.process.wait().unwrap().success());
        assert_eq!(self.holdings(), [] as [PathBuf; 0]);
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        fs::write(self.cgroup.join("cgroup.kill"), "1").unwrap();
        let _ = self.process.kill();
        self.process.wait().unwrap();
        remove_cgroup(&self.cgroup);
    }
}

impl Tool {
    pub fn lease(&self) -> &Lease {
        self.lease.as_ref().unwrap()
    }

    /// The text that the attempt produced, or its error number.
    pub async fn attempt(&mut self, line: &str) -> Result<String, i32> {
        self.answer(line).await.unwrap_or_else(|| panic!("the tool ended on `{line}`"))
    }

    pub async fn answer(&mut self, line: &str) -> Option<Result<String, i32>> {
        self.stdin.write_all(format!("{line}\n").as_bytes()).await.ok()?;
        let mut answer = String::new();
        patiently(self.stdout.read_line(&mut answer)).await.unwrap();
        serde_json::from_str(&answer).ok()
    }

    /// Waits for its output to end.
    pub async fn ended(&mut self) {
        patiently(tokio::io::copy(&mut self.stdout, &mut tokio::io::sink())).await.unwrap();
    }

    pub async fn pid(&mut self, line: &str) -> u32 {
        self.attempt(line).await.unwrap().parse().unwrap()
    }

    /// Asserts the outcome for the tool and for a child of it.
    pub async fn expect(&mut self, line: &str, outcome: Result<(), i32>) {
        for line in [line, &format!("child {line}")] {
            assert_eq!(self.attempt(line).await.map(drop), outcome, "{line}");
        }
    }
}

pub fn confined(network: Network) -> Sandbox {
    Sandbox::Confined(Allowlist { network, ..Allowlist::default() })
}

pub fn launch(program: impl Into<PathBuf>, args: &[&str], allowlist: Allowlist) -> Launch {
    Launch {
        program: program.into(),
        args: args.iter().map(|&argument| argument.to_owned()).collect(),
        env: Default::default(),
        cwd: "/".into(),
        user: None,
        sandbox: Sandbox::Confined(allowlist),
        protected: Default::default(),
    }
}

pub fn open_folder() -> TempDir {
    let folder = TempDir::with_prefix("warden-test-").unwrap();
    open_up(folder.path());
    folder
}

pub fn open_up(path: &Path) {
    fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
}

/// One line of a process's `/proc/PID/status`, or `None` once it has been reaped.
pub fn status(pid: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

pub fn is_running(pid: u32) -> bool {
    status(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    const PAUSE: Duration = Duration::from_millis(10);
    for _ in 0..PATIENCE.as_millis() / PAUSE.as_millis() {
        if holds() {
            return;
        }
        thread::sleep(PAUSE);
    }
    panic!("the condition never held");
}

pub async fn patiently<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it never finished")
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir())
}

fn remove_cgroup(cgroup: &Path) {
    subfolders(cgroup).for_each(|inner| remove_cgroup(&inner));
    eventually(|| fs::remove_dir(cgroup).is_ok());
}
