//! Judges a path by the rules on it and on the folders above it, as Landlock does.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    macros::map,
    maps::{Array, HashMap},
};

use crate::{
    kernel::{Above, Path},
    shared::{CEILING, Place},
};

/// A path with more folders and mounts than this is refused.
const MAX_DEPTH: usize = 64;

/// Landlock's rules, fixed for a tree's life.
#[map]
static STANDING: HashMap<Place, u8> = HashMap::with_max_entries(262_144, BPF_F_NO_PREALLOC);
#[map]
static GRANTED: HashMap<Place, u8> = HashMap::with_max_entries(65_536, BPF_F_NO_PREALLOC);
/// A file that only the executor has open, or zero once that has closed. No grant holds after that.
#[map]
pub static EXECUTOR: Array<u64> = Array::with_max_entries(1, 0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Always open, or beneath no ceiling and so left to Landlock.
    Open,
    Granted,
    Refused,
}

#[inline(always)]
pub fn judge(cgroup: u64, path: Path, need: u8) -> Verdict {
    match gather(cgroup, path) {
        Some((standing, _)) if standing & CEILING == 0 || standing & need != 0 => Verdict::Open,
        Some((_, granted)) if granted & need != 0 && EXECUTOR.get(0).is_some_and(|file| *file != 0) => Verdict::Granted,
        _ => Verdict::Refused,
    }
}

/// The standing bits and the granted ones, of every rule from `path` up to the root.
#[inline(always)]
fn gather(cgroup: u64, mut path: Path) -> Option<(u8, u8)> {
    let (mut standing, mut granted) = (0, 0);
    for _ in 0..MAX_DEPTH {
        let place = Place { cgroup, inode: path.inode()? };
        standing |= bits(&STANDING, &place);
        granted |= bits(&GRANTED, &place);
        match path.above()? {
            Above::Folder(above) | Above::MountPoint(above) => path = above,
            Above::Nothing => return Some((standing, granted)),
        }
    }
    None
}

#[inline(always)]
fn bits(rules: &HashMap<Place, u8>, place: &Place) -> u8 {
    // SAFETY: an entry's memory stays valid while a program runs.
    unsafe { rules.get(place) }.copied().unwrap_or(0)
}
