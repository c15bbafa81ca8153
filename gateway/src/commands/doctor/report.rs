//! What `doctor` found, for people and as JSON.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use serde::Serialize;
use warden_enforcer::{Examination, FenceRules, Finding, Holder, Holders, Outcome, Survey};

use crate::terminal::printable;

const LANDLOCK: Guide = Guide {
    name: "landlock",
    required: true,
    trial: "refused a trial process a file",
    without: "only servers with `sandbox: none` start",
    remedy: "use Linux 5.19 or later with `landlock` in its `lsm=` boot option, and let a container make the landlock_* calls",
};
const SECCOMP: Guide = Guide {
    name: "seccomp",
    trial: "refused a trial process a socket",
    remedy: "use a kernel with CONFIG_SECCOMP_FILTER, and run Warden outside any program that supervises system calls",
    ..LANDLOCK
};
const CGROUP_BPF: Guide = Guide {
    name: "cgroup-bpf",
    required: false,
    trial: "refused a trial process a packet and a connection",
    without: "a server can have no network or `network: any`, but no list of hosts and no `network_ceiling`",
    remedy: "run the executor as root with writable cgroup v2: `sudo warden serve`, or set `executor.socket` and run \
             `sudo warden executor`",
};
const BPF_LSM: Guide = Guide {
    name: "bpf-lsm",
    required: false,
    trial: "refused a trial process a file",
    without: "a server with a ceiling of files needs `isolation: per_call`, which starts a process for each call",
    remedy: "it needs what cgroup-bpf does, CAP_SYS_ADMIN, and Linux 6.2 or later with CONFIG_BPF_LSM, \
             CONFIG_DEBUG_INFO_BTF and `bpf` in its `lsm=` boot option, as Debian's has",
};

#[derive(Default, Serialize)]
pub struct Report {
    pub ok: bool,
    config: Option<String>,
    #[serde(rename = "executor_socket")]
    pub sidecar: Option<PathBuf>,
    layers: Vec<Layer>,
    limits: Option<Holders>,
    fence: Option<Vec<Finding>>,
    pub servers: Vec<Server>,
    /// What cut the examination short.
    problem: Option<String>,
}

#[derive(Serialize)]
pub struct Server {
    name: String,
    confined: bool,
    problem: Option<String>,
}

#[derive(Serialize)]
struct Layer {
    #[serde(flatten)]
    guide: Guide,
    proven: bool,
    problem: Option<String>,
}

#[derive(Serialize)]
struct Guide {
    name: &'static str,
    required: bool,
    #[serde(skip)]
    trial: &'static str,
    without: &'static str,
    remedy: &'static str,
}

impl Report {
    pub fn new(config: Option<&Path>) -> Self {
        Self { config: config.map(|file| file.display().to_string()), ..Self::default() }
    }

    pub fn set_layers(&mut self, Survey { landlock, seccomp, cgroup_bpf, bpf_lsm, limits, .. }: Survey) {
        self.limits = limits;
        let found = [(LANDLOCK, landlock), (SECCOMP, seccomp), (CGROUP_BPF, cgroup_bpf), (BPF_LSM, bpf_lsm)];
        self.layers = found.map(|(guide, proof)| Layer { guide, proven: proof.is_ok(), problem: proof.err() }).into();
    }

    pub fn set_fence(&mut self, configured: Option<FenceRules>, examined: Option<Examination>) {
        let (standing, mut findings) = examined.map(|examined| (examined.rules, examined.findings)).unzip();
        if standing != configured {
            let detail = "the executor started with another `fence` than the config has now: restart it".to_owned();
            findings.get_or_insert_default().push(Finding {
                name: "rules".to_owned(),
                outcome: Outcome::Failed,
                detail,
            });
        }
        self.fence = findings;
    }

    pub fn conclude(&mut self, problem: Option<miette::Report>) {
        self.problem = problem.as_ref().map(explain);
        self.ok = self.problem.is_none()
            && self.layers.iter().all(|layer| layer.proven || !layer.guide.required)
            && self.fence.iter().flatten().all(|finding| finding.outcome != Outcome::Failed)
            && self.servers.iter().all(|server| server.problem.is_none());
    }
}

impl Server {
    pub fn new(name: &str, confined: bool, checked: miette::Result<()>) -> Self {
        Self { name: name.to_owned(), confined, problem: checked.as_ref().err().map(explain) }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sidecar {
            Some(socket) => writeln!(f, "Kernel layers, in the executor at {socket:?}")?,
            None => writeln!(f, "Kernel layers, for this user")?,
        }
        for Layer { guide, problem, .. } in &self.layers {
            let Some(problem) = problem else {
                row(f, "ok", guide.name, guide.trial)?;
                continue;
            };
            row(f, if guide.required { "FAIL" } else { "off" }, guide.name, problem)?;
            row(f, "", "", &format!("Without it, {}.", guide.without))?;
            row(f, "", "", &format!("To get it: {}.", guide.remedy))?;
        }
        if let Some(Holders { memory, processes }) = self.limits {
            writeln!(f, "\nLimits")?;
            limit_row(f, "memory", memory)?;
            limit_row(f, "processes", processes)?;
        }
        if let Some(findings) = &self.fence {
            writeln!(f, "\nThe fence, tried as the agent")?;
            findings.iter().try_for_each(|finding| fence_row(f, finding))?;
        }
        match &self.config {
            Some(file) if !self.servers.is_empty() => writeln!(f, "\nServers that {file:?} starts")?,
            Some(file) if self.problem.is_none() => writeln!(f, "\n{file:?} starts no servers.")?,
            Some(_) => {}
            None => writeln!(f, "\nThere is no config here, so no servers were checked.")?,
        }
        for Server { name, confined, problem } in &self.servers {
            match problem {
                Some(problem) => row(f, "FAIL", name, problem)?,
                None if *confined => row(f, "ok", name, "its sandbox can be enforced")?,
                None => row(f, "off", name, "it has `sandbox: none`, and runs unconfined")?,
            }
        }
        self.problem.iter().try_for_each(|problem| writeln!(f, "\nFAIL: {}", printable(problem)))
    }
}

fn fence_row(f: &mut fmt::Formatter<'_>, Finding { name, outcome, detail }: &Finding) -> fmt::Result {
    let status = match outcome {
        Outcome::Ok => "ok",
        Outcome::Weak => "weak",
        Outcome::Unseen => "?",
        Outcome::Failed => "FAIL",
    };
    row(f, status, name, detail)
}

fn limit_row(f: &mut fmt::Formatter<'_>, name: &str, holder: Holder) -> fmt::Result {
    match holder {
        Holder::CgroupV2 => row(f, "ok", name, "held by a cgroup v2 controller"),
        Holder::CgroupV1 => row(f, "ok", name, "held by a cgroup v1 controller"),
        Holder::Polling => {
            row(f, "weak", name, "held by polling, as the executor has no cgroup controller: a server can overshoot")
        }
    }
}

fn row(f: &mut fmt::Formatter<'_>, status: &str, name: &str, text: &str) -> fmt::Result {
    writeln!(f, "  {status:<5} {:<11} {}", printable(name), printable(text))
}

/// An error's causes and its advice, in one line.
fn explain(error: &miette::Report) -> String {
    let causes = error.chain().map(ToString::to_string);
    causes.chain(error.help().map(|help| help.to_string())).collect::<Vec<_>>().join(": ")
}
