//! Reads the kernel's structures, at the offsets that the executor found in its type information.

use aya_ebpf::helpers::{bpf_probe_read_kernel, generated::bpf_get_current_task};

use crate::shared::Layout;

#[unsafe(no_mangle)]
// SAFETY: it holds only integers.
static LAYOUT: Layout = unsafe { core::mem::zeroed() };

macro_rules! offset {
    ($field:ident) => {
        // SAFETY: it is a static. The read is volatile because the loader replaces its value.
        u64::from(unsafe { (&raw const LAYOUT.$field).read_volatile() })
    };
}

/// A name in a mounted filesystem.
#[derive(Clone, Copy)]
pub struct Path {
    mount: u64,
    dentry: u64,
}

pub enum Above {
    Folder(Path),
    /// The same place, in the filesystem that this one is mounted on.
    MountPoint(Path),
    Nothing,
}

impl Path {
    #[inline(always)]
    pub fn at(path: u64) -> Option<Self> {
        Some(Self { mount: read(path + offset!(path_mount))?, dentry: read(path + offset!(path_dentry))? })
    }

    #[inline(always)]
    pub fn of_file(file: u64) -> Option<Self> {
        Self::at(file + offset!(file_path))
    }

    #[inline(always)]
    pub fn with(self, dentry: u64) -> Self {
        Self { dentry, ..self }
    }

    #[inline(always)]
    pub fn inode(self) -> Option<u64> {
        read(self.dentry + offset!(dentry_inode))
    }

    #[inline(always)]
    pub fn name(self) -> Option<u64> {
        read(self.dentry + offset!(dentry_name))
    }

    /// Whether its filesystem is laid over another, as overlayfs is.
    #[inline(always)]
    pub fn is_stacked(self) -> Option<bool> {
        let filesystem: u64 = read(self.dentry + offset!(dentry_filesystem))?;
        Some(read::<u32>(filesystem + offset!(filesystem_depth))? != 0)
    }

    #[inline(always)]
    pub fn above(self) -> Option<Above> {
        let root = read(self.mount + offset!(vfsmount_root))?;
        if self.dentry != root {
            let parent = read(self.dentry + offset!(dentry_parent))?;
            // A pipe has no folder, and one that was moved out of a bind mount never meets that mount's root.
            return Some(Above::Folder(self.with(if parent == self.dentry { root } else { parent })));
        }
        let mount = self.mount - offset!(mount_vfsmount);
        let parent: u64 = read(mount + offset!(mount_parent))?;
        if parent == mount {
            return Some(Above::Nothing);
        }
        let dentry = read(mount + offset!(mount_point))?;
        Some(Above::MountPoint(Self { mount: parent + offset!(mount_vfsmount), dentry }))
    }
}

#[inline(always)]
pub fn open_flags(file: u64) -> Option<u32> {
    read(file + offset!(file_flags))
}

/// Never true of a tool. It is true of the executor, and of overlayfs when it opens a lower file in a tool's thread.
#[inline(always)]
pub fn has_capabilities() -> Option<bool> {
    // SAFETY: the helper takes no arguments.
    let task = unsafe { bpf_get_current_task() };
    let credentials: u64 = read(task + offset!(task_credentials))?;
    Some(read::<u64>(credentials + offset!(credentials_capabilities))? != 0)
}

#[inline(always)]
fn read<T>(address: u64) -> Option<T> {
    // SAFETY: the helper fails on a bad address, and only integers are read.
    unsafe { bpf_probe_read_kernel(address as *const T) }.ok()
}
