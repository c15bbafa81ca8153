//! Giving up a user and its capabilities. Nothing here allocates until it fails, so a forked child may call it.

use std::io;

use rustix::{
    io::Errno,
    process::{self, DumpableBehavior, Gid, Uid},
    thread::{self, CapabilitySet, CapabilitySets},
};
use warden_model::Sandbox;

use crate::{Error, User, error::During};

/// What an executor does with each.
const NEEDED: [CapabilitySet; 10] = [
    // Loading and attaching the eBPF programs, and resetting connections.
    CapabilitySet::BPF,
    CapabilitySet::NET_ADMIN,
    // Letting those programs name a process.
    CapabilitySet::PERFMON,
    // Starting a tool as its user, with an empty bounding set, and with pipes and folders of its own.
    CapabilitySet::SETUID,
    CapabilitySet::SETGID,
    CapabilitySet::SETPCAP,
    CapabilitySet::CHOWN,
    // Reading another user's config, and removing a tool's folders.
    CapabilitySet::DAC_OVERRIDE,
    // Reading the arguments of a tool's supervised calls, where being its user is not enough.
    CapabilitySet::SYS_PTRACE,
    // Asking a tool to exit.
    CapabilitySet::KILL,
];

/// Drops every capability that an executor of these sandboxes does not need. An unconfined tool may rely on programs
/// such as `sudo`, so for its sake the bounding set is left alone.
///
/// Capabilities belong to a thread, so call this before starting any.
pub fn keep_capabilities_for(sandboxes: &[&Sandbox]) -> Result<(), Error> {
    let mut needed: CapabilitySet = NEEDED.into_iter().collect();
    let needs_lsm = |sandbox: &&Sandbox| matches!(sandbox, Sandbox::Confined(allowlist) if allowlist.needs_lsm());
    // BPF LSM's programs are pinned in a mount.
    needed.set(CapabilitySet::SYS_ADMIN, sandboxes.iter().any(needs_lsm));
    if !sandboxes.contains(&&Sandbox::None) {
        narrow_bounding_set(needed).during("drop capabilities")?;
    }
    keep_only(needed).during("drop capabilities")
}

/// Leaves the caller with no capabilities, no way to gain any, and memory that its user's other processes cannot read.
///
/// Capabilities belong to a thread, so call this before starting any.
pub fn drop_capabilities() -> Result<(), Error> {
    renounce(None).during("drop capabilities")?;
    hide_memory()
}

/// No core dump, and no debugger of the same user, can then read this process.
pub fn hide_memory() -> Result<(), Error> {
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).during("hide this process's memory")
}

/// For root. A user belongs to a thread, so this changes only the caller and the threads that it then starts.
pub fn become_user(user: User) -> Result<(), Error> {
    switch_to(user).during(&format!("become user {}", user.uid))
}

pub(crate) fn is_root() -> bool {
    process::geteuid().is_root()
}

/// Drops every capability for good, and becomes `user` while that is still possible.
pub(crate) fn renounce(user: Option<User>) -> io::Result<()> {
    narrow_bounding_set(CapabilitySet::empty())?;
    user.map_or(Ok(()), switch_to)?;
    keep_only(CapabilitySet::empty())?;
    Ok(thread::set_no_new_privs(true)?)
}

pub(crate) fn switch_to(user: User) -> io::Result<()> {
    // To the kernel this id means "leave it as it is", which would leave the tool root.
    if user.uid == u32::MAX || user.gid == u32::MAX {
        return Err(Errno::INVAL.into());
    }
    let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(thread::set_thread_res_uid(uid, uid, uid)?)
}

/// The ambient set is emptied along with the inheritable one.
fn keep_only(wanted: CapabilitySet) -> io::Result<()> {
    let kept = thread::capabilities(None)?.permitted & wanted;
    Ok(thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?)
}

fn narrow_bounding_set(kept: CapabilitySet) -> io::Result<()> {
    let every = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    for capability in every.filter(|capability| !kept.contains(*capability)) {
        match thread::remove_capability_from_bounding_set(capability) {
            Ok(()) => {}
            // Past the kernel's last capability; or an ordinary user, who may not change the set and, under
            // `no_new_privs`, cannot draw on it.
            Err(Errno::INVAL | Errno::PERM) => break,
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}
