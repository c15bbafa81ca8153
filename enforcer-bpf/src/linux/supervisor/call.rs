//! A system call that waits for the supervisor, and the thread that made it.

use std::{
    ffi::OsString,
    fs::{self, File},
    io, mem,
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd},
        unix::{ffi::OsStringExt, fs::FileExt},
    },
    path::{Path, PathBuf},
    thread,
};

use libc::{c_int, c_long, seccomp_data, seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp};
use rustix::{
    fs::{Mode, OFlags, ResolveFlags},
    io::Errno,
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
    thread::{CapabilitySet, capabilities, set_capabilities, set_thread_groups},
};
use warden_model::{Attempt, Culprit};

use crate::{
    User,
    linux::{
        files::{HANDLE, name_of},
        lineage::Status,
        syscalls::checked,
    },
};

pub struct Call<'a> {
    listener: BorrowedFd<'a>,
    notice: seccomp_notif,
    user: Option<User>,
}

pub enum Answer {
    /// The kernel carries the call out, under every other layer.
    Proceed,
    Done,
    Number(c_int),
    Fail(Errno),
    /// Fails with `EPERM`, once it has been reported.
    Violation(Attempt, String),
    Socket {
        socket: OwnedFd,
        close_on_exec: bool,
    },
}

/// The calling thread's memory and descriptors.
pub struct Caller {
    thread: u32,
    memory: File,
}

impl<'a> Call<'a> {
    /// `None` if the caller was interrupted or killed first.
    pub fn receive(listener: BorrowedFd<'a>, user: Option<User>) -> io::Result<Option<Self>> {
        // SAFETY: the structure holds only integers, and the kernel wants them zeroed.
        let mut notice: seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: this request writes one such structure.
        match checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notice) }) {
            Ok(_) => Ok(Some(Self { listener, notice, user })),
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn data(&self) -> &seccomp_data {
        &self.notice.data
    }

    pub fn number(&self) -> c_long {
        self.notice.data.nr.into()
    }

    pub fn pointer(&self, index: usize) -> u64 {
        self.notice.data.args[index]
    }

    pub fn int(&self, index: usize) -> c_int {
        self.pointer(index) as c_int
    }

    pub fn culprit(&self) -> Option<Culprit> {
        let pid = Status::of(self.notice.pid as i32)?.number("Tgid")?;
        let name = Status::of(pid as i32)?.field("Name")?.to_owned();
        Some(Culprit { pid: pid as u32, name })
    }

    /// Runs `work` in a thread that has the tool's rights to files, and no more.
    pub fn as_caller<T: Send>(&self, work: impl FnOnce(&Caller) -> Result<T, Errno> + Send) -> Result<T, Errno> {
        let impersonated = || {
            assume(self.user)?;
            let memory = File::open(format!("/proc/{}/mem", self.notice.pid)).map_err(|_| Errno::PERM)?;
            work(&Caller { thread: self.notice.pid, memory })
        };
        thread::scope(|scope| {
            let worker = thread::Builder::new().spawn_scoped(scope, impersonated).map_err(|_| Errno::NOMEM)?;
            worker.join().unwrap_or(Err(Errno::PERM))
        })
    }

    /// While it waits, its id cannot have passed to another thread, so what was read under that id was its own.
    pub fn still_waits(&self) -> bool {
        let id = self.notice.id;
        // SAFETY: this request reads one id.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) == 0 }
    }

    pub fn answer(&self, answer: &Answer) {
        let (error, flags) = match answer {
            Answer::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Done | Answer::Number(_) => (0, 0),
            Answer::Fail(errno) => (errno.raw_os_error(), 0),
            Answer::Violation(..) => (libc::EPERM, 0),
            Answer::Socket { socket, close_on_exec } => match self.give(socket, *close_on_exec) {
                Ok(()) => return,
                Err(error) => (error.raw_os_error().unwrap_or(libc::EPERM), 0),
            },
        };
        let val = if let Answer::Number(number) = answer { (*number).into() } else { 0 };
        let response = seccomp_notif_resp { id: self.notice.id, val, error: -error, flags };
        // SAFETY: this request reads one such structure. It fails only if the caller has been killed.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
    }

    fn give(&self, descriptor: &OwnedFd, close_on_exec: bool) -> io::Result<()> {
        let gift = seccomp_notif_addfd {
            id: self.notice.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: descriptor.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: this request reads one such structure.
        checked(unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const gift) })?;
        Ok(())
    }
}

impl Caller {
    /// Up to `limit` bytes: fewer where the mapping ends.
    pub fn bytes(&self, address: u64, limit: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; limit];
        let length = self.memory.read_at(&mut bytes, address).map_err(|_| Errno::FAULT)?;
        bytes.truncate(length);
        Ok(bytes)
    }

    pub fn words<const N: usize>(&self, address: u64) -> Result<[i64; N], Errno> {
        let bytes = self.bytes(address, N * size_of::<i64>())?;
        let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(i64::from_ne_bytes).collect();
        words.try_into().map_err(|_| Errno::FAULT)
    }

    pub fn path(&self, address: u64) -> Result<PathBuf, Errno> {
        let mut bytes = self.bytes(address, libc::PATH_MAX as usize)?;
        bytes.truncate(bytes.iter().position(|byte| *byte == 0).ok_or(Errno::NAMETOOLONG)?);
        Ok(OsString::from_vec(bytes).into())
    }

    /// What one of its descriptors refers to. `AT_FDCWD` is its working folder.
    pub fn descriptor(&self, number: c_int) -> Result<OwnedFd, Errno> {
        let link = match number {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread),
            _ => format!("/proc/{}/fd/{number}", self.thread),
        };
        rustix::fs::open(link, HANDLE, Mode::empty())
            .map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })
    }

    /// The open file itself, where [`Self::descriptor`] only names it.
    pub fn share(&self, number: c_int) -> Result<OwnedFd, Errno> {
        let process = Status::of(self.thread as i32).and_then(|status| Pid::from_raw(status.number("Tgid")? as i32));
        pidfd_getfd(pidfd_open(process.ok_or(Errno::SRCH)?, PidfdFlags::empty())?, number, PidfdGetfdFlags::empty())
    }

    /// Where a path leads for it, from one of its descriptors.
    pub fn open(&self, folder: c_int, path: &Path, follows: bool) -> Result<OwnedFd, Errno> {
        if follows && let Some(number) = own_descriptor(path) {
            return self.descriptor(number);
        }
        let start = self.descriptor(if path.is_absolute() { libc::AT_FDCWD } else { folder })?;
        let flags = if follows { HANDLE } else { HANDLE | OFlags::NOFOLLOW };
        // Here the links in `/proc/self` would be the executor's.
        rustix::fs::openat2(start, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS)
    }
}

/// Where the kernel says that the file is now.
pub fn place_of(handle: &OwnedFd) -> Result<PathBuf, Errno> {
    fs::read_link(name_of(handle)).map_err(|_| Errno::NAMETOOLONG)
}

/// The C library spells `lchmod` this way.
fn own_descriptor(path: &Path) -> Option<c_int> {
    path.to_str()?.strip_prefix("/proc/self/fd/")?.parse().ok().filter(|number| *number >= 0)
}

/// Changes only the ids that files are checked against: with the others, that user could signal this thread.
fn assume(user: Option<User>) -> Result<(), Errno> {
    if let Some(User { uid, gid }) = user {
        set_thread_groups(&[])?;
        // SAFETY: these take only numbers, and change only this thread. Each returns the id that it found.
        let now = unsafe {
            libc::setfsgid(gid);
            libc::setfsuid(uid);
            (libc::setfsuid(uid) as u32, libc::setfsgid(gid) as u32)
        };
        if now != (uid, gid) {
            return Err(Errno::PERM);
        }
    }
    let mut sets = capabilities(None)?;
    // Yama can demand it for reading another process. It gives no right to a file.
    sets.effective &= CapabilitySet::SYS_PTRACE;
    set_capabilities(None, sets)
}
