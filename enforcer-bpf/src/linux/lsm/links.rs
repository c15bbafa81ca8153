//! Keeps the programs attached for as long as any tool that they narrow lives.
//!
//! The kernel detaches a program when the last hold on its link goes. If that were the executor's, killing it would
//! hand every tool its ceiling. So each tool gets a mount namespace in which the links are pinned. It cannot leave or
//! change that namespace, and the kernel clears it away after the tree's last process.

use std::{
    ffi::CStr,
    io::{self, Write},
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
};

use rustix::{
    mount::{self, MountFlags, MountPropagationFlags},
    thread::{self, UnshareFlags},
};

use crate::linux::bpf;

/// Removing a mount point undoes its mounts in other namespaces, and this one cannot be removed.
const FOLDER: &str = "/sys/fs/bpf";

#[derive(Default)]
pub struct Links(Vec<OwnedFd>);

impl Links {
    pub(super) fn attach(&mut self, program: BorrowedFd) -> io::Result<()> {
        self.0.push(bpf::link_lsm(program)?);
        Ok(())
    }

    /// Moves the calling process into such a namespace. Does not allocate.
    pub fn pin(&self) -> io::Result<()> {
        // SAFETY: only unsharing the descriptor table is unsafe, and this unshares mounts.
        unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
        mount::mount_change(c"/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)?;
        mount::mount(c"warden", FOLDER, c"bpf", MountFlags::empty(), c"mode=700")?;
        for link in &self.0 {
            let mut path = [0; 32];
            write!(&mut path[..], "{FOLDER}/{}", link.as_raw_fd())?;
            bpf::pin(link, CStr::from_bytes_until_nul(&path).map_err(|_| io::ErrorKind::InvalidInput)?)?;
        }
        Ok(mount::mount_remount(FOLDER, MountFlags::BIND | MountFlags::RDONLY, c"")?)
    }
}
