//! Giving up a user and its capabilities. Nothing here allocates until it fails, so a forked child may call it.

use std::io;

use rustix::{
    io::Errno,
    process::{self, DumpableBehavior, Gid, Uid},
    thread::{self, CapabilitySet, CapabilitySets},
};

use crate::{Error, User, error::During};

/// Leaves the caller with no capabilities, no way to gain any, and memory that its user's other processes cannot read.
///
/// Capabilities belong to a thread, so call this before starting any.
pub fn drop_capabilities() -> Result<(), Error> {
    renounce(None).during("drop capabilities")?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).during("hide this process's memory")
}

pub(crate) fn is_root() -> bool {
    process::geteuid().is_root()
}

/// Drops every capability for good, and becomes `user` while that is still possible.
pub(crate) fn renounce(user: Option<User>) -> io::Result<()> {
    clear_bounding_set()?;
    user.map_or(Ok(()), switch_to)?;
    // The ambient set is emptied along with these.
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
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

fn clear_bounding_set() -> io::Result<()> {
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            Ok(()) => {}
            // Past the kernel's last capability; or an ordinary user, who may not change the set and, under
            // `no_new_privs`, cannot draw on it.
            Err(Errno::INVAL | Errno::PERM) => break,
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}
