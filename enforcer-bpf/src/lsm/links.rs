//! Keeps the programs attached for as long as any tool that they narrow lives.
//!
//! The kernel detaches a program when the last hold on its link goes. If that were the executor's, killing it would
//! hand every tool its ceiling. So each tool gets a mount namespace in which the links are pinned. It cannot leave or
//! change that namespace, and the kernel clears it away after the tree's last process.

use std::{
    ffi::CStr,
    io::{self, Write},
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
};

use rustix::{
    mount::{self, MountFlags, MountPropagationFlags},
    thread::{self, UnshareFlags},
};

use crate::error::checked;

const BPF_OBJ_PIN: u32 = 6;
const BPF_RAW_TRACEPOINT_OPEN: u32 = 17;

/// Removing a mount point undoes its mounts in other namespaces, and this one cannot be removed.
const FOLDER: &str = "/sys/fs/bpf";

#[derive(Default)]
pub struct Links(Vec<OwnedFd>);

impl Links {
    /// aya would keep the link's descriptor to itself.
    pub(super) fn attach(&mut self, program: BorrowedFd) -> io::Result<()> {
        let link = bpf(BPF_RAW_TRACEPOINT_OPEN, None, program.as_raw_fd())?;
        // SAFETY: the descriptor is new, and has no other owner.
        self.0.push(unsafe { OwnedFd::from_raw_fd(link as RawFd) });
        Ok(())
    }

    /// Moves the calling process into such a namespace. Does not allocate.
    pub fn pin(&self) -> io::Result<()> {
        // SAFETY: only unsharing the descriptor table is unsafe, and this unshares mounts.
        unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
        mount::mount_change(c"/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)?;
        mount::mount(c"warden", FOLDER, c"bpf", MountFlags::empty(), c"mode=700")?;
        for link in self.0.iter().map(AsRawFd::as_raw_fd) {
            let mut path = [0; 32];
            write!(&mut path[..], "{FOLDER}/{link}")?;
            bpf(BPF_OBJ_PIN, CStr::from_bytes_until_nul(&path).ok(), link)?;
        }
        Ok(mount::mount_remount(FOLDER, MountFlags::BIND | MountFlags::RDONLY, c"")?)
    }
}

/// Both commands take a name and a descriptor.
fn bpf(command: u32, name: Option<&CStr>, descriptor: RawFd) -> io::Result<i64> {
    let request = [name.map_or(0, |name| name.as_ptr() as u64), descriptor as u64];
    // SAFETY: on a little-endian machine `request` is the start of `bpf_attr`, and the name outlives the call.
    checked(unsafe { libc::syscall(libc::SYS_bpf, command, request.as_ptr(), size_of_val(&request)) })
}
