use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "a sandbox needs Linux: run Warden there, or install the server yourself and set `sandbox: none` to run it \
         unconfined"
    )]
    NoSandbox,
    #[error("{0} needs Linux")]
    NeedsLinux(&'static str),
    #[error(
        "this kernel has no usable Landlock: use Linux 5.19 or later with `landlock` in its `lsm=` list, \
         or set `sandbox: none` to run the server unconfined"
    )]
    NoLandlock,
    #[error("{layer} did not stop a trial process, so tools cannot be confined here; `sandbox: none` runs them anyway")]
    Unproven { layer: &'static str },
    #[error(
        "a list of hosts in `network` or `network_ceiling` needs cgroup eBPF, but {reason}: set `executor.socket` and run \
         `sudo warden executor` where cgroup v2 and BPF are available, or set `network: any`"
    )]
    NoFirewall { reason: String },
    #[error(
        "granting files call by call to a running process needs BPF LSM, but {reason}: add `isolation: per_call` to \
         the sandbox, which gives each call a fresh process, or run `warden doctor` to see how to get BPF LSM"
    )]
    NoLsm { reason: String },
    #[error("cannot set up the agent's fence: {0}")]
    NoFence(String),
    #[error("{0:?} is not an executable file: install it, or give its full path")]
    NoProgram(PathBuf),
    #[error("the sandbox grants {path:?}, which cannot be opened ({cause}): create it, or remove it from the sandbox")]
    MissingGrant { path: PathBuf, cause: io::Error },
    #[error(
        "the sandbox grants {path:?} through the link {link:?}, which a server could point elsewhere: \
         grant the link's target instead"
    )]
    WritableLink { path: PathBuf, link: PathBuf },
    #[error("the sandbox grants {grant:?}, which exposes {secret:?}: grant less, or move that out of the tool's reach")]
    ExposesSecret { grant: PathBuf, secret: PathBuf },
    #[error("every tool can read {grant:?}, which exposes {secret:?}: move that out of the system's folders")]
    SecretInSystem { grant: PathBuf, secret: PathBuf },
    #[error(
        "the sandbox lets the tool write {grant:?}, so it could change or replace {protected:?}: \
         grant a folder that does not hold it, or move it"
    )]
    Replaceable { grant: PathBuf, protected: PathBuf },
    #[error(
        "the sandbox lets the tool run {exec:?} and write {write:?}, so before Linux 6.10 a hard link could keep a \
         call's files for later calls: keep programs out of the folders that it writes"
    )]
    Inseparable { exec: PathBuf, write: PathBuf },
    #[error("there is no place for servers' private folders ({0}): set WARDEN_SCRATCH to a folder that can hold them")]
    NoScratch(String),
    #[error("{target:?} is beyond the server's `{list}_ceiling`")]
    BeyondCeiling { target: String, list: String },
    #[error("{target:?} leads out of the server's `{list}_ceiling` by a link: add the link's target to that list")]
    LinkBeyondCeiling { target: String, list: String },
    #[error("a call can be granted at most {limit} paths and hosts: split it into smaller calls")]
    LargeGrant { limit: usize },
    #[error("the process still holds a grant")]
    AlreadyGranted,
    #[error("with `isolation: per_call`, files are granted only when a process starts")]
    NoFileGrants,
    #[error("cannot start {program:?}: cannot {step}: {cause}")]
    Start { program: PathBuf, step: &'static str, cause: io::Error },
    /// The executor's own reason for not starting a server.
    #[error("{0}")]
    Refused(String),
    #[error("the executor has gone: restart Warden")]
    Gone,
    #[error("cannot {action}: {cause}")]
    System { action: String, cause: io::Error },
}

impl Error {
    /// Why a layer is missing, without the advice that goes with it.
    pub(crate) fn into_reason(self) -> String {
        match self {
            Self::NoSandbox => "this system is not Linux".to_owned(),
            Self::NoLandlock => "this kernel has no usable Landlock".to_owned(),
            Self::Unproven { layer } => format!("{layer} did not stop a trial process"),
            Self::NoFirewall { reason } | Self::NoLsm { reason } => reason,
            other => other.to_string(),
        }
    }
}

/// Names the action that a system call was part of.
pub(crate) trait During<T> {
    fn during(self, action: &str) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &str) -> Result<T, Error> {
        self.map_err(|cause| Error::System { action: action.to_owned(), cause: cause.into() })
    }
}
