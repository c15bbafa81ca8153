//! Changes a file's mode or times on a tool's behalf. The file is opened once, and that handle is judged and changed.

use std::{os::fd::OwnedFd, path::Path};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_int};
use rustix::{
    fs::{self, AtFlags, CWD, FileType, Mode, Timespec, Timestamps, UTIME_NOW},
    io::Errno,
};
use warden_model::Attempt;

use super::call::{Answer, Call, Caller, place_of};
use crate::linux::{files::name_of, seccomp::FCHMODAT2};

enum Change {
    Mode(Mode),
    Times(Timestamps),
}

struct Request {
    folder: c_int,
    /// `None` means the file that `folder` refers to.
    path: Option<u64>,
    flags: c_int,
    change: Change,
}

pub fn change(call: &Call, is_writable: impl Fn(&Path) -> bool + Sync) -> Answer {
    let answer = call.as_caller(|caller| {
        let request = Request::read(call, caller)?;
        let file = request.open(caller)?;
        let (place, kind) = (place_of(&file)?, FileType::from_raw_mode(fs::fstat(&file)?.st_mode));
        // Every tool may write to `/dev/null`.
        let is_device = matches!(kind, FileType::CharacterDevice | FileType::BlockDevice);
        if !call.still_waits() || is_device || !place.is_absolute() {
            return Err(Errno::PERM);
        }
        if !is_writable(&place) {
            return Ok(Answer::Violation(Attempt::Write, place.to_string_lossy().into_owned()));
        }
        match request.change {
            Change::Mode(_) if kind == FileType::Symlink => Err(Errno::OPNOTSUPP),
            Change::Mode(mode) => fs::chmod(name_of(&file), mode),
            Change::Times(times) => fs::utimensat(CWD, name_of(&file), &times, AtFlags::empty()),
        }
        .map(|()| Answer::Done)
    });
    answer.unwrap_or_else(Answer::Fail)
}

impl Request {
    fn read(call: &Call, caller: &Caller) -> Result<Self, Errno> {
        let mode = |index| Change::Mode(Mode::from_raw_mode(call.int(index) as u32));
        let times = |index, nanoseconds: i64| match call.pointer(index) {
            0 => Ok(timestamps([0, UTIME_NOW, 0, UTIME_NOW])),
            address => caller
                .words(address)
                .map(|[a, b, c, d]| timestamps([a, b.saturating_mul(nanoseconds), c, d.saturating_mul(nanoseconds)])),
        };
        let (first, second) = (call.int(0), call.pointer(1));
        let optional = Some(second).filter(|path| *path != 0 || first == AT_FDCWD);
        let (folder, path, flags, change) = match call.number() {
            libc::SYS_fchmod if first < 0 => return Err(Errno::BADF),
            libc::SYS_fchmod => (first, None, 0, mode(1)),
            libc::SYS_fchmodat => (first, Some(second), 0, mode(2)),
            FCHMODAT2 => (first, Some(second), call.int(3), mode(2)),
            libc::SYS_utimensat => (first, optional, call.int(3), times(2, 1)?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => (AT_FDCWD, Some(call.pointer(0)), 0, mode(1)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_futimesat => (first, optional, 0, times(2, 1000)?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_utime if second != 0 => {
                let [accessed, modified] = caller.words(second)?;
                (AT_FDCWD, Some(call.pointer(0)), 0, timestamps([accessed, 0, modified, 0]))
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_utime | libc::SYS_utimes => (AT_FDCWD, Some(call.pointer(0)), 0, times(1, 1000)?),
            _ => return Err(Errno::NOSYS),
        };
        if flags & !(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) != 0 {
            return Err(Errno::INVAL);
        }
        Ok(Self { folder, path, flags, change })
    }

    fn open(&self, caller: &Caller) -> Result<OwnedFd, Errno> {
        let Some(address) = self.path else { return caller.descriptor(self.folder) };
        let (path, follows) = (caller.path(address)?, self.flags & AT_SYMLINK_NOFOLLOW == 0);
        if path.as_os_str().is_empty() && self.flags & AT_EMPTY_PATH != 0 {
            return caller.descriptor(self.folder);
        }
        caller.open(self.folder, &path, follows)
    }
}

fn timestamps([accessed, accessed_part, modified, modified_part]: [i64; 4]) -> Change {
    Change::Times(Timestamps {
        last_access: Timespec { tv_sec: accessed, tv_nsec: accessed_part },
        last_modification: Timespec { tv_sec: modified, tv_nsec: modified_part },
    })
}
