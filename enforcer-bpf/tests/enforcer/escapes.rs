//! Calls that lead out of the sandbox: refused, reported, and fatal unless they are harmless.

use std::{
    net::{TcpListener, UdpSocket},
    os::unix::net::UnixListener,
};

use libc::*;
use rustix::process::Signal;
use warden_model::{Allowlist, Attempt, Network, Sandbox, Violation};

use crate::rig::{NOBODY, ROOT, Rig, Tool, confined, eventually, is_running, open_up, signal, status};

pub async fn reported(tool: &Tool) -> Vec<(Attempt, String, bool)> {
    let violations = tool.lease.as_ref().unwrap().violations().await;
    violations.into_iter().map(|violation| (violation.attempt, violation.target, violation.killed)).collect()
}

fn forgiving(network: Network, targets: &[&str]) -> Sandbox {
    let harmless = targets.iter().map(|&target| target.to_owned()).collect();
    Sandbox::Confined(Allowlist { network, harmless, ..Allowlist::default() })
}

#[tokio::test]
async fn each_way_out_is_refused_and_named() {
    let rig = Rig::new(ROOT);
    let mut free = rig.tool(Sandbox::None).await;
    let outsider = free.pid("pid").await;
    // Unconfined, each of these succeeds or gets as far as the kernel's complaint about its empty arguments.
    let ways = [
        ("raw_socket", SYS_socket, format!("{AF_INET} {SOCK_RAW} {IPPROTO_UDP}"), Ok(())),
        ("packet_socket", SYS_socket, format!("{AF_PACKET} {SOCK_DGRAM}"), Ok(())),
        ("netlink_socket", SYS_socket, format!("{AF_NETLINK} {SOCK_RAW} {NETLINK_GENERIC}"), Ok(())),
        ("unshare", SYS_unshare, format!("{CLONE_NEWUTS}"), Ok(())),
        ("clone", SYS_clone, format!("{}", CLONE_NEWUSER | CLONE_FS), Err(EINVAL)),
        ("ptrace", SYS_ptrace, format!("{PTRACE_CONT} {outsider}"), Err(ESRCH)),
        ("io_uring_enter", SYS_io_uring_enter, "-1".to_owned(), Err(EBADF)),
        ("mount", SYS_mount, String::new(), Err(EFAULT)),
        ("bpf", SYS_bpf, "-1".to_owned(), Err(EINVAL)),
        ("keyctl", SYS_keyctl, "-1".to_owned(), Err(EOPNOTSUPP)),
        ("shmctl", SYS_shmctl, "-1".to_owned(), Err(EINVAL)),
        ("terminal_input", SYS_ioctl, format!("0 {TIOCSTI}"), Err(ENOTTY)),
        ("terminal_input", SYS_ioctl, format!("0 {}", TIOCSTI | 1 << 32), Err(ENOTTY)),
        ("signal", SYS_kill, format!("{outsider} {SIGCONT}"), Ok(())),
        ("signal", SYS_kill, format!("-{outsider} {SIGCONT}"), Ok(())),
    ];
    let mut held = rig.tool(forgiving(Network::Any, &ways.each_ref().map(|way| way.0))).await;
    for (target, call, arguments, unconfined) in ways {
        let line = format!("syscall {call} {arguments}");
        held.expect(&line, Err(EPERM)).await;
        assert_eq!(reported(&held).await, [(Attempt::Escape, target.to_owned(), false)]);
        free.expect(&line, unconfined).await;
    }
}

#[tokio::test]
async fn probes_fail_quietly() {
    let rig = Rig::new(ROOT);
    let (mut held, mut free) = (rig.tool(confined(Network::Any)).await, rig.tool(Sandbox::None).await);
    for (call, arguments, denial, unconfined) in [
        (SYS_socket, format!("{AF_NETLINK} {SOCK_RAW}"), EPERM, Ok(())),
        (SYS_socketpair, format!("{AF_UNIX} {SOCK_RAW}"), EPERM, Err(EFAULT)),
        (SYS_clone3, String::new(), ENOSYS, Err(EINVAL)),
        (SYS_io_uring_setup, "1".to_owned(), ENOSYS, Err(EFAULT)),
        (SYS_seccomp, format!("{SECCOMP_SET_MODE_FILTER} {SECCOMP_FILTER_FLAG_NEW_LISTENER}"), EPERM, Err(EFAULT)),
        (SYS_ioctl, format!("0 {FS_IOC_SETFLAGS}"), EOPNOTSUPP, Err(EFAULT)),
        // `BTRFS_IOC_SUBVOL_CREATE`, `BTRFS_IOC_SNAP_DESTROY_V2` and `FS_IOC_SET_ENCRYPTION_POLICY`, on a pipe.
        (SYS_ioctl, format!("0 {}", 0x5000_940E), EOPNOTSUPP, Err(ENOTTY)),
        (SYS_ioctl, format!("0 {}", 0x5000_943F), EOPNOTSUPP, Err(ENOTTY)),
        (SYS_ioctl, format!("0 {}", 0x800C_6613_u32), EOPNOTSUPP, Err(ENOTTY)),
        (SYS_getxattr, String::new(), EOPNOTSUPP, Err(EFAULT)),
    ] {
        let line = format!("syscall {call} {arguments}");
        held.expect(&line, Err(denial)).await;
        free.expect(&line, unconfined).await;
    }
    assert_eq!(reported(&held).await, []);
}

#[tokio::test]
async fn only_its_own_processes_can_be_signalled_or_slowed() {
    for executor in [ROOT, NOBODY] {
        let rig = Rig::new(executor);
        let (mut held, mut free) = (rig.tool(confined(Network::None)).await, rig.tool(Sandbox::None).await);
        let mut neighbour = rig.tool(confined(Network::None)).await;
        let (own, outsider) = (held.pid("pid").await, neighbour.pid("pid").await);
        let keeper: u32 = status(own, "PPid").unwrap().parse().unwrap();
        let lines = |pid: u32| {
            [
                format!("syscall {SYS_kill} {pid} 0"),
                format!("syscall {SYS_kill} -{pid} 0"),
                format!("syscall {SYS_tgkill} {pid} {pid} 0"),
                format!("syscall {SYS_tkill} {pid} 0"),
                format!("syscall {SYS_prlimit64} {pid}"),
                format!("syscall {SYS_setpriority} {PRIO_PROCESS} {pid} 19"),
            ]
        };
        for line in lines(own) {
            held.expect(&line, Ok(())).await;
        }
        for line in lines(outsider).into_iter().chain(lines(keeper)) {
            held.expect(&line, Err(EPERM)).await;
            free.expect(&line, Ok(())).await;
        }
        held.expect(&format!("syscall {SYS_kill} {} {SIGCONT}", i32::MAX), Err(ESRCH)).await;
        assert_eq!(reported(&held).await, []);
    }
}

#[tokio::test]
async fn an_escape_ends_the_whole_tree_and_names_the_process() {
    for (executor, user) in [(ROOT, None), (ROOT, Some(NOBODY)), (NOBODY, None)] {
        let rig = Rig::new(executor);
        let socket = rig.path("socket");
        let _listener = UnixListener::bind(&socket).unwrap();
        open_up(&socket);
        let line = format!("unix {}", socket.display());
        rig.start(Sandbox::None, user).await.unwrap().expect(&line, Ok(())).await;

        let mut tool = rig.start(confined(Network::Any), user).await.unwrap();
        let (leader, daemon) = (tool.pid("pid").await, tool.pid("daemonise").await);
        assert_eq!(tool.answer(&line).await, None);
        let lease = tool.lease.unwrap();
        let [Violation { attempt, target, process: Some(culprit), killed: true, .. }] = &lease.violations().await[..]
        else {
            panic!("not one fatal violation with its process")
        };
        assert_eq!(
            (*attempt, &**target, culprit.pid, &*culprit.name),
            (Attempt::Escape, "unix_socket", daemon, "fixture")
        );
        eventually(|| !is_running(leader) && !is_running(daemon));
    }
}

#[tokio::test]
async fn without_ebpf_a_refused_connection_is_reported_with_its_peer() {
    let rig = Rig::new(NOBODY);
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("[::1]:0").unwrap());
    for (action, peer) in [("tcp", tcp.local_addr().unwrap()), ("udp-unbound", udp.local_addr().unwrap())] {
        let line = format!("{action} {peer}");
        rig.tool(Sandbox::None).await.expect(&line, Ok(())).await;
        let mut tool = rig.tool(confined(Network::None)).await;
        assert_eq!(tool.answer(&line).await, None);
        assert_eq!(reported(&tool).await, [(Attempt::Connect, peer.to_string(), true)]);
    }
}

#[tokio::test]
async fn with_the_supervisor_gone_everything_stays_refused() {
    let mut rig = Rig::new(NOBODY);
    let file = rig.file("work/file");
    std::os::unix::fs::chown(&file, Some(NOBODY), None).unwrap();
    let mut tool = rig.tool(Sandbox::Confined(Allowlist { write: vec![file.clone()], ..Allowlist::default() })).await;
    let (leader, _daemon) = (tool.pid("pid").await, tool.pid("daemonise").await);
    let chmod = format!("chmod {}", file.display());
    tool.expect(&chmod, Ok(())).await;
    // The keeper would end the tree on seeing the executor die.
    let keeper = status(leader, "PPid").unwrap().parse().unwrap();
    signal(keeper, Signal::STOP);
    eventually(|| status(keeper, "State").unwrap().starts_with('T'));
    rig.process.kill().unwrap();
    rig.process.wait().unwrap();

    let calls = [format!("{SYS_socket} {AF_UNIX} {SOCK_STREAM}"), format!("{SYS_unshare} {CLONE_NEWUSER}")];
    for line in calls.map(|call| format!("syscall {call}")).into_iter().chain([chmod]) {
        tool.expect(&line, Err(ENOSYS)).await;
    }
}

#[tokio::test]
async fn what_real_runtimes_probe_is_no_violation() {
    let python = "import os, pwd, shutil, socket, subprocess, sys, syslog, tempfile
try: pwd.getpwnam('no such user')
except KeyError: pass
socket.getaddrinfo('localhost', 80, flags=socket.AI_ADDRCONFIG); syslog.syslog('probe')
try: socket.socket(socket.AF_INET6).bind(('::1', 0))
except OSError: pass
shutil.copy2('/etc/passwd', tempfile.mkdtemp(), follow_symlinks=False)
child = subprocess.Popen([sys.executable, '-c', 'input()'], stdin=subprocess.PIPE, start_new_session=True)
os.killpg(child.pid, 15)
assert child.wait() == -15";
    let node = "const fs = require('fs'), copy = process.env.HOME + '/copy';
try { require('os').networkInterfaces() } catch {}
fs.copyFileSync('/etc/passwd', copy); fs.chmodSync(copy, 0o600); fs.utimesSync(copy, 1, 1); fs.watch(copy).close();
require('dns').lookup('localhost', {all: true}, () => fs.promises.readFile(copy).then(() =>
    require('child_process').spawn(process.execPath).kill()))";
    let git = "git init -q $HOME/a 2>&1 >/dev/null | :; cd $HOME/a; echo text > file; git add file
git -c user.name=test -c user.email=test@example.com commit -qm text; git gc -q
[ $(git config core.filemode) = true ]";
    for (executor, user) in [(ROOT, None), (ROOT, Some(NOBODY)), (NOBODY, None)] {
        let rig = Rig::new(executor);
        let allowlist = Allowlist { exec: vec!["/usr/bin".into()], ..Allowlist::default() };
        let mut tool = rig.start(Sandbox::Confined(allowlist), user).await.unwrap();
        for command in [["python3", "-c", python], ["node", "-e", node], ["sh", "-ec", git]] {
            let outcome = tool.answer(&format!("succeed {}", serde_json::to_string(&command).unwrap())).await;
            assert_eq!((outcome, reported(&tool).await), (Some(Ok(String::new())), Vec::new()), "{}", command[0]);
        }
    }
}
