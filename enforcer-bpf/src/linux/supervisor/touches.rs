//! What an observed call is about to touch. This informs a proposal and guards nothing, so races do not matter.

use std::path::{Path, PathBuf};

use libc::*;
use rustix::io::Errno;
use warden_model::{Access, Endpoint};

use super::{
    call::{Call, Caller, place_of},
    sockets::Address,
};
use crate::{
    Touch,
    linux::{
        dns::{self, Query},
        files::Route,
        observe::is_the_kernels,
    },
};

/// The arguments that hold a folder's descriptor, if one does, and a path.
type Place = (Option<usize>, usize);

enum Use {
    Open(c_int),
    Execute,
    /// These two change the folder.
    Create,
    Remove,
}

pub fn of(call: &Call) -> Vec<Touch> {
    let touches = call.as_caller(|caller| {
        let files = uses(call).into_iter().filter_map(|(place, kind)| touch(&path(call, caller, place).ok()?, &kind));
        Ok(files.chain(network(call, caller)).collect())
    });
    touches.unwrap_or_default()
}

#[expect(non_upper_case_globals, reason = "they are the C library's names")]
fn uses(call: &Call) -> Vec<(Place, Use)> {
    let (at, plain) = (|folder| (Some(folder), folder + 1), |path| (None, path));
    match call.number() {
        SYS_openat => vec![(at(0), Use::Open(call.int(2)))],
        SYS_truncate => vec![(plain(0), Use::Open(O_WRONLY))],
        SYS_execve => vec![(plain(0), Use::Execute)],
        SYS_execveat => vec![(at(0), Use::Execute)],
        SYS_mkdirat | SYS_mknodat => vec![(at(0), Use::Create)],
        SYS_symlinkat => vec![(at(1), Use::Create)],
        SYS_unlinkat => vec![(at(0), Use::Remove)],
        SYS_renameat | SYS_renameat2 | SYS_linkat => {
            vec![(at(0), Use::Remove), (at(2), Use::Remove), (at(2), Use::Create)]
        }
        #[cfg(target_arch = "x86_64")]
        SYS_open => vec![(plain(0), Use::Open(call.int(1)))],
        #[cfg(target_arch = "x86_64")]
        SYS_creat => vec![(plain(0), Use::Open(O_CREAT | O_WRONLY))],
        #[cfg(target_arch = "x86_64")]
        SYS_mkdir | SYS_mknod => vec![(plain(0), Use::Create)],
        #[cfg(target_arch = "x86_64")]
        SYS_symlink => vec![(plain(1), Use::Create)],
        #[cfg(target_arch = "x86_64")]
        SYS_rmdir | SYS_unlink => vec![(plain(0), Use::Remove)],
        #[cfg(target_arch = "x86_64")]
        SYS_rename | SYS_link => vec![(plain(0), Use::Remove), (plain(1), Use::Remove), (plain(1), Use::Create)],
        _ => Vec::new(),
    }
}

fn path(call: &Call, caller: &Caller, (folder, path): Place) -> Result<PathBuf, Errno> {
    let path = caller.path(call.pointer(path))?;
    if path.is_absolute() {
        return Ok(path);
    }
    Ok(place_of(&caller.descriptor(folder.map_or(AT_FDCWD, |index| call.int(index)))?)?.join(path))
}

/// `None` for a call that would fail whatever was granted, as most of a runtime's searching does.
fn touch(path: &Path, kind: &Use) -> Option<Touch> {
    // The links in `/proc` would be followed as the executor's.
    let end = Some(path).filter(|path| !is_the_kernels(path)).and_then(|path| Route::to(path).ok())?.end;
    let (path, access) = match *kind {
        Use::Open(flags) if flags & O_PATH != 0 => return None,
        Use::Open(flags) if flags & O_CREAT != 0 && !end.exists() => (end.parent()?.to_owned(), Access::Write),
        Use::Open(flags) if flags & O_ACCMODE == O_RDONLY => (end, Access::Read),
        Use::Open(_) => (end, Access::Write),
        Use::Execute => (end, Access::Execute),
        Use::Create if path.symlink_metadata().is_ok() => return None,
        Use::Remove if path.symlink_metadata().is_err() => return None,
        Use::Create | Use::Remove => (Route::to(path.parent()?).ok()?.end, Access::Write),
    };
    (path.exists() && !is_the_kernels(&path)).then_some(Touch::File(path, access))
}

#[expect(non_upper_case_globals, reason = "they are the C library's names")]
fn network(call: &Call, caller: &Caller) -> Option<Touch> {
    let payload = match call.number() {
        SYS_connect | SYS_sendto => match Address::of(call, caller) {
            // Port 0 is a resolver sorting addresses.
            Ok(Address::Internet(peer)) if ![0, dns::PORT].contains(&peer.port()) => return Some(Touch::Peer(peer)),
            _ if call.number() == SYS_connect => return None,
            _ => call.pointer(1),
        },
        SYS_sendmmsg => {
            let [_name, _length, parts] = caller.words(call.pointer(1)).ok()?;
            caller.words::<1>(parts as u64).ok()?[0] as u64
        }
        _ => return None,
    };
    Endpoint::name(&Query::parse(&caller.bytes(payload, dns::MAX_BYTES).ok()?)?.name()).map(Touch::Name)
}
