//! Adds an inotify watch on a tool's behalf. The file is opened once, and that handle is judged and watched.

use std::path::Path;

use libc::AT_FDCWD;
use rustix::{
    fs::inotify::{WatchFlags, add_watch},
    io::Errno,
};

use super::call::{Answer, Call, place_of};
use crate::linux::files::name_of;

pub fn add(call: &Call, is_readable: impl Fn(&Path) -> bool + Sync) -> Answer {
    let answer = call.as_caller(|caller| {
        let flags = WatchFlags::from_bits_retain(call.int(2).cast_unsigned());
        let file = caller.open(AT_FDCWD, &caller.path(call.pointer(1))?, !flags.contains(WatchFlags::DONT_FOLLOW))?;
        if !is_readable(&place_of(&file)?) {
            return Err(Errno::ACCESS);
        }
        let watcher = caller.share(call.int(0))?;
        if !call.still_waits() {
            return Err(Errno::PERM);
        }
        add_watch(watcher, name_of(&file), flags - WatchFlags::DONT_FOLLOW).map(Answer::Number)
    });
    answer.unwrap_or_else(Answer::Fail)
}
