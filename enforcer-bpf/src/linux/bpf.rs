//! The commands of `bpf(2)` for which aya would keep the descriptor to itself, or allocate. None of these allocates.

use std::{
    ffi::CStr,
    io,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
};

pub use aya_obj::generated::bpf_attach_type as Hook;
use aya_obj::generated::{BPF_F_ALLOW_OVERRIDE, bpf_cmd};

use crate::linux::syscalls::checked;

/// The start of `bpf_link_info`, for a link to a cgroup.
#[repr(C)]
#[derive(Default)]
pub struct LinkInfo {
    _kind: u32,
    pub id: u32,
    _program: u32,
    /// Zero once the cgroup has gone.
    pub cgroup: u64,
}

/// Lasts as long as the cgroup, and gives way to a program on a cgroup beneath.
pub fn attach(program: impl AsFd, cgroup: impl AsFd, hook: Hook) -> io::Result<()> {
    let request = [pair(number(&cgroup), number(&program)), pair(hook as u32, BPF_F_ALLOW_OVERRIDE)];
    call(bpf_cmd::BPF_PROG_ATTACH, request).map(drop)
}

pub fn link(program: impl AsFd, cgroup: impl AsFd, hook: Hook) -> io::Result<OwnedFd> {
    open(bpf_cmd::BPF_LINK_CREATE, [pair(number(&program), number(&cgroup)), hook as u64])
}

pub fn link_lsm(program: impl AsFd) -> io::Result<OwnedFd> {
    open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, [0, number(&program).into()])
}

pub fn pin(link: &OwnedFd, path: &CStr) -> io::Result<()> {
    call(bpf_cmd::BPF_OBJ_PIN, [path.as_ptr() as u64, number(link).into()]).map(drop)
}

pub fn open_pinned(path: &CStr) -> io::Result<OwnedFd> {
    open(bpf_cmd::BPF_OBJ_GET, [path.as_ptr() as u64, 0])
}

pub fn describe(link: &OwnedFd) -> io::Result<LinkInfo> {
    let mut info = LinkInfo::default();
    call(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, [pair(number(link), size_of::<LinkInfo>() as u32), (&raw mut info) as u64])?;
    Ok(info)
}

pub fn detach(link: &OwnedFd) -> io::Result<()> {
    call(bpf_cmd::BPF_LINK_DETACH, [number(link).into(), 0]).map(drop)
}

fn number(descriptor: &impl AsFd) -> u32 {
    descriptor.as_fd().as_raw_fd().cast_unsigned()
}

/// Two 32-bit fields, on a little-endian machine.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn open(command: bpf_cmd, request: [u64; 2]) -> io::Result<OwnedFd> {
    // SAFETY: these commands return a new descriptor, which has no other owner.
    call(command, request).map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) })
}

fn call(command: bpf_cmd, mut request: [u64; 2]) -> io::Result<i64> {
    // SAFETY: `request` is the start of `bpf_attr`, the kernel zeroes the rest, and what it points to outlives the call.
    checked(unsafe { libc::syscall(libc::SYS_bpf, command as u32, request.as_mut_ptr(), size_of_val(&request)) })
}
