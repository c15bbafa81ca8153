//! What a tool starts with, and the system calls that it is refused.

use std::{
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    process::ExitStatus,
};

use warden_enforcer::{Launch, spawn};
use warden_model::{Allowlist, Network, Sandbox, Secret};

use crate::rig::{FIXTURE, NOBODY, ROOT, Rig, confined, launch, open_folder, open_up, status};

const NO_CAPABILITIES: &str = "0000000000000000";

fn run(launch: &Launch) -> (ExitStatus, String, String) {
    let mut child = spawn(launch).unwrap();
    let status = child.wait().unwrap();
    assert_eq!(child.violations(), []);
    let [stdout, stderr] =
        [child.stdout.take(), child.stderr.take()].map(|pipe| io::read_to_string(File::from(pipe.unwrap())).unwrap());
    (status, stdout, stderr)
}

#[track_caller]
fn output(launch: &Launch) -> String {
    let (status, stdout, stderr) = run(launch);
    assert!(status.success() && stderr.is_empty(), "{status}: {stderr}");
    stdout
}

#[test]
fn the_environment_is_only_what_was_given() {
    let mut launch = launch("env", &[], Allowlist::default());
    launch.env =
        [("TOKEN", "hunter2"), ("HOME", "/given")].map(|(name, value)| (name.into(), Secret::new(value))).into();
    for sandbox in [confined(Network::None), Sandbox::None] {
        let printed = output(&Launch { sandbox, ..launch.clone() });
        let given: Vec<_> = printed.lines().filter(|line| !line.starts_with("TMPDIR=")).collect();
        assert_eq!(given, ["HOME=/given", "TOKEN=hunter2"]);
    }
}

#[test]
fn no_descriptor_is_inherited() {
    let inheritable = rustix::io::dup(File::open("/dev/null").unwrap()).unwrap();
    let link = format!("/proc/self/fd/{}", inheritable.as_raw_fd());
    assert_eq!(std::process::Command::new("readlink").arg(&link).output().unwrap().stdout, b"/dev/null\n");
    assert_eq!(run(&launch("readlink", &[&link], Allowlist::default())).1, "");
}

#[test]
fn a_script_runs_with_its_interpreter_and_reports_its_status() {
    let folder = open_folder();
    let script = folder.path().join("script");
    // Written by another process: a file that this one has open for writing could not be executed after a fork.
    let write = format!("printf '#!/usr/bin/env sh\\necho \"$1\"; exit 7' > {}", script.display());
    assert!(std::process::Command::new("sh").args(["-c", &write]).status().unwrap().success());
    open_up(&script);
    let (status, stdout, _) =
        run(&Launch { cwd: folder.path().into(), ..launch("./script", &["$(a b)"], Allowlist::default()) });
    assert_eq!((status.code(), stdout.as_str()), (Some(7), "$(a b)\n"));
}

#[test]
fn a_failed_start_says_why() {
    let launch = Launch { cwd: "/no/such/folder".into(), ..launch(FIXTURE, &[], Allowlist::default()) };
    assert!(spawn(&launch).err().unwrap().to_string().contains("working folder"));

    let user = Some(warden_enforcer::User { uid: u32::MAX, gid: 0 });
    let error = spawn(&Launch { cwd: "/".into(), user, ..launch }).err().unwrap();
    assert!(error.to_string().contains("cannot switch user"), "{error}");
}

#[test]
fn python_node_and_git_do_ordinary_work() {
    let python = "import asyncio, mimetypes, ssl, tempfile
mimetypes.init(); ssl.create_default_context(); tempfile.TemporaryFile()
print(asyncio.run(asyncio.to_thread(str, 'done')))";
    assert_eq!(output(&launch("python3", &["-c", python], Allowlist::default())), "done\n");

    let node = "process.memoryUsage(); require('os').userInfo();
        console.log(String(require('child_process').execFileSync(process.execPath, ['-p', '`done`'])).trim())";
    assert_eq!(output(&launch("node", &["-e", node], Allowlist::default())), "done\n");

    let folder = open_folder();
    fs::write(folder.path().join("file"), "content").unwrap();
    let git = |args| {
        let allowlist = Allowlist { write: vec![folder.path().into()], ..Allowlist::default() };
        output(&Launch { cwd: folder.path().into(), ..launch("git", args, allowlist) })
    };
    git(&["init", "--quiet", "--initial-branch=main"]);
    git(&["add", "file"]);
    git(&["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message=done"]);
    assert_eq!(git(&["log", "--format=%s"]), "done\n");
}

#[tokio::test]
async fn a_confined_tool_has_no_capabilities_even_as_root() {
    let rig = Rig::new(ROOT);
    let (mut held, mut free) = (rig.tool(confined(Network::None)).await, rig.tool(Sandbox::None).await);
    let (held, free) = (held.pid("pid").await, free.pid("pid").await);
    for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
        assert_eq!(status(held, set).unwrap(), NO_CAPABILITIES, "{set}");
    }
    assert_ne!(status(free, "CapEff").unwrap(), NO_CAPABILITIES);
}

#[tokio::test]
async fn only_a_root_executor_switches_user() {
    for (executor, expected) in [(ROOT, 4242), (NOBODY, NOBODY)] {
        let rig = Rig::new(executor);
        for sandbox in [confined(Network::None), Sandbox::None] {
            let mut tool = rig.start(sandbox, Some(4242)).await.unwrap();
            let pid = tool.pid("pid").await;
            let ids = vec![expected.to_string(); 4].join("\t");
            assert_eq!(["Uid", "Gid", "Groups"].map(|field| status(pid, field).unwrap()), [&ids, &ids, ""]);
            tool.expect("write /dev/stderr", Ok(())).await;
        }
    }
}

#[tokio::test]
async fn dropping_capabilities_works_for_root_and_for_others() {
    for uid in [ROOT, NOBODY] {
        let rig = Rig::new(uid);
        let mut gateway = rig.tool(Sandbox::None).await;
        assert_eq!(gateway.attempt("drop-capabilities").await.unwrap(), "NotDumpable");
        let pid = gateway.pid("pid").await;
        assert_eq!(status(pid, "NoNewPrivs").unwrap(), "1");
        assert_eq!(status(pid, "CapPrm").unwrap(), NO_CAPABILITIES);
        assert!(uid != ROOT || status(pid, "CapBnd").unwrap() == NO_CAPABILITIES);
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_call_through_another_abi_never_returns() {
    use std::os::unix::process::ExitStatusExt;

    use libc::{SIGSEGV, SIGSYS};

    let held = launch(FIXTURE, &["once", "i386"], Allowlist::default());
    let signal = run(&held).0.signal();
    match run(&Launch { sandbox: Sandbox::None, ..held }).0.signal() {
        None => assert_eq!(signal, Some(SIGSYS)),
        // A kernel built without that ABI faults before seccomp is asked.
        unconfined => assert_eq!((signal, unconfined), (Some(SIGSEGV), Some(SIGSEGV))),
    }
}

#[tokio::test]
async fn a_root_executor_can_supervise_another_users_tool() {
    let rig = Rig::new(ROOT);
    let mut tool = rig.start(confined(Network::None), Some(NOBODY)).await.unwrap();
    let file = tool.attempt("env HOME").await.unwrap() + "/file";
    for action in ["write", "chmod"] {
        tool.expect(&format!("{action} {file}"), Ok(())).await;
    }
}
