//! The keeper: a small process between the executor and each tool, which the tool's tree cannot outlive.
//!
//! As a subreaper it inherits every orphan, so daemonising escapes nothing, with or without a cgroup. It ends the
//! tree when the tool exits or when its lifeline to the executor closes, as it does if the executor is killed.
//!
//! It is a fork of a threaded process and never calls `exec`, so nothing here may allocate or take a lock.

use std::{
    ffi::CString,
    io::{self, Write},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{Mode, OFlags},
    io::{read, write},
    process::{self, Pid, Signal, WaitOptions},
    stdio,
};

use crate::linux::syscalls::{checked, close_all_but, exit, fork};

/// Splits the calling process in two, and returns only in the half that is to become the tool.
///
/// A byte on `lifeline` asks for `SIGTERM`. Once the tree has ended, the keeper writes the tool's wait status there,
/// or, if the executor has gone, removes the folders in `leftovers`.
///
/// # Safety
/// The caller is a freshly forked child, and its standard streams are none of these descriptors.
pub unsafe fn split(lifeline: BorrowedFd, cgroup_kill: Option<BorrowedFd>, leftovers: &[CString]) -> io::Result<()> {
    let keeper = process::getpid();
    process::setsid()?;
    process::set_child_subreaper(Some(keeper))?;
    let exits = block_signals()?;
    // SAFETY: the caller has one thread, and both halves keep to system calls.
    let Some(tool) = (unsafe { fork() })? else {
        process::setsid()?;
        return set_signal_mask(&signal_set(libc::sigemptyset));
    };

    let _ = rustix::thread::set_name(c"warden-keeper");
    // Any other descriptor held here would hide an end of file from another tool, keeper or executor.
    let kept = stdio::dup2_stdin(lifeline)
        .and_then(|()| stdio::dup2_stdout(cgroup_kill.unwrap_or(lifeline)))
        .and_then(|()| stdio::dup2_stderr(&exits));
    // SAFETY: this process never returns to the code that owns them.
    if kept.is_err() || unsafe { close_all_but([]) }.is_err() {
        let _ = process::kill_process(tool, Signal::KILL);
        exit(1);
    }
    let status = keep(tool, stdio::stdin(), cgroup_kill.map(|_| stdio::stdout()), stdio::stderr());
    if write(stdio::stdin(), &status.to_ne_bytes()).is_err() {
        leftovers.iter().for_each(|folder| _ = rustix::fs::rmdir(folder.as_c_str()));
    }
    exit(0)
}

/// Returns the tool's wait status, once the tree has ended.
fn keep(tool: Pid, lifeline: BorrowedFd, cgroup_kill: Option<BorrowedFd>, exits: BorrowedFd) -> i32 {
    let _pinned = pin_proc_folder(tool);
    let mut status = None;
    let mut buffer = [0; size_of::<libc::signalfd_siginfo>()];
    while status.is_none() {
        let mut watched = [PollFd::new(&lifeline, PollFlags::IN), PollFd::new(&exits, PollFlags::IN)];
        let _ = poll(&mut watched, None);
        if !watched[0].revents().is_empty() {
            let Ok(1..) = read(lifeline, &mut buffer) else { break };
            let _ = process::kill_process_group(tool, Signal::TERM);
        }
        let _ = read(exits, &mut buffer);
        reap(tool, &mut status, WaitOptions::NOHANG);
    }

    if let Some(cgroup_kill) = cgroup_kill {
        let _ = write(cgroup_kill, b"1");
    }
    // A group's id is not given to another process while the group has members.
    let _ = process::kill_process_group(tool, Signal::KILL);
    if status.is_none() {
        let _ = process::kill_process(tool, Signal::KILL);
    }
    // Each round of deaths hands the next generation to the keeper.
    loop {
        let _ = kill_children();
        if !reap(tool, &mut status, WaitOptions::empty()) {
            break;
        }
    }
    status.unwrap_or(libc::SIGKILL)
}

/// Reaps every child that has ended, waiting for the first as `first` says. Returns whether any is left.
fn reap(tool: Pid, status: &mut Option<i32>, first: WaitOptions) -> bool {
    let mut options = first;
    loop {
        match process::wait(options) {
            Ok(Some((pid, ended))) if pid == tool => *status = status.or(Some(ended.as_raw())),
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
        options = WaitOptions::NOHANG;
    }
}

/// A child's id stays its own until it is reaped, so this cannot hit a stranger.
fn kill_children() -> io::Result<()> {
    let list = rustix::fs::open(c"/proc/thread-self/children", OFlags::RDONLY, Mode::empty())?;
    let mut buffer = [0; 4096];
    let length = read(list.as_fd(), &mut buffer)?;
    // A space ends each id. One that the buffer cut short waits for the next round.
    for word in buffer[..length].split_inclusive(|byte| *byte == b' ').filter_map(|word| word.strip_suffix(b" ")) {
        if let Some(child) = str::from_utf8(word).ok().and_then(|word| word.parse().ok()).and_then(Pid::from_raw) {
            let _ = process::kill_process(child, Signal::KILL);
        }
    }
    Ok(())
}

/// Landlock's rule for the tool's `/proc/self` names an inode, which the kernel replaces once nothing has it open.
fn pin_proc_folder(tool: Pid) -> io::Result<OwnedFd> {
    let mut path = [0; 32];
    write!(&mut path[..], "/proc/{}", tool.as_raw_nonzero())?;
    let path = std::ffi::CStr::from_bytes_until_nul(&path).map_err(|_| io::ErrorKind::InvalidInput)?;
    Ok(rustix::fs::open(path, OFlags::PATH, Mode::empty())?)
}

/// Keeps the executor's handlers from running here. Returns a descriptor that is readable when a child ends.
fn block_signals() -> io::Result<OwnedFd> {
    set_signal_mask(&signal_set(libc::sigfillset))?;
    let mut exits = signal_set(libc::sigemptyset);
    // SAFETY: `exits` is an initialised set, and the new descriptor has no other owner.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::sigaddset(&raw mut exits, libc::SIGCHLD);
        let descriptor = checked(libc::signalfd(-1, &raw const exits, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
        Ok(OwnedFd::from_raw_fd(descriptor as i32))
    }
}

fn set_signal_mask(blocked: &libc::sigset_t) -> io::Result<()> {
    // SAFETY: `blocked` is an initialised set, and the old mask is not asked for.
    checked(unsafe { libc::sigprocmask(libc::SIG_SETMASK, blocked, ptr::null_mut()) }).map(drop)
}

fn signal_set(initialise: unsafe extern "C" fn(*mut libc::sigset_t) -> libc::c_int) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: a set is an array of integers, so zeroes are valid, and `initialise` writes only within it.
    unsafe {
        initialise(set.as_mut_ptr());
        set.assume_init()
    }
}
