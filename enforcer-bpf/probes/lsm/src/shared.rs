//! What the programs and the executor exchange. The executor compiles this file too, so the two cannot disagree.

/// The bits of a rule. Those for writing and executing always come with the one for reading.
pub const READ: u8 = 1;
pub const WRITE: u8 = 2;
pub const EXECUTE: u8 = 4;
/// What lies beneath is closed, unless another rule opens it.
pub const CEILING: u8 = 8;

/// How much of a path a [`Denial`] holds.
pub const NAMES: usize = 24;
pub const NAME_BYTES: usize = 128;

/// The key of a rule: a process tree, and an inode's address in the kernel.
///
/// Device and inode numbers would not do. On btrfs and overlayfs, those that `stat` gives are not the inode's own.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Place {
    pub cgroup: u64,
    pub inode: u64,
}

/// The answer to a question about one of the executor's descriptors.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Identity {
    pub question: u64,
    pub file: u64,
    pub inode: u64,
}

#[repr(C)]
pub struct Denial {
    pub cgroup: u64,
    pub pid: u32,
    pub need: u8,
    /// Whether `names` reach the root.
    pub is_whole: u8,
    pub process: [u8; 16],
    /// From the file upwards, each ended by a zero. An empty one is no part of the path.
    pub names: [[u8; NAME_BYTES]; NAMES],
}

/// Where the running kernel keeps each field, in bytes from the start of its structure.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Layout {
    pub file_path: u32,
    pub file_flags: u32,
    pub path_mount: u32,
    pub path_dentry: u32,
    pub dentry_parent: u32,
    pub dentry_inode: u32,
    pub dentry_name: u32,
    pub dentry_filesystem: u32,
    pub filesystem_depth: u32,
    pub vfsmount_root: u32,
    pub mount_vfsmount: u32,
    pub mount_parent: u32,
    pub mount_point: u32,
    pub task_credentials: u32,
    pub credentials_capabilities: u32,
}
