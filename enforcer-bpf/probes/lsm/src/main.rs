//! The BPF LSM programs. Landlock lets a tool reach its ceiling, and these narrow that to the current call's grant.
//!
//! They run for every process on the machine, so each starts with one look-up and allows at once on a miss.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "this target has no other atomic addition")]

mod denials;
mod kernel;
mod rules;
mod shared;

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::{
    Global,
    bindings::BPF_F_NO_PREALLOC,
    helpers::generated::bpf_get_current_cgroup_id,
    macros::{lsm, map},
    maps::{Array, HashMap},
    programs::LsmContext,
};

use crate::{
    kernel::Path,
    rules::{EXECUTOR, Verdict, judge},
    shared::{EXECUTE, Identity, READ, WRITE},
};

const ALLOW: i32 = 0;
const EACCES: i32 = -13;
const EXDEV: i32 = -18;
const EMFILE: i32 = -24;

/// `O_ACCMODE` and `O_TRUNC`.
const WRITES: u32 = 0o1003;
/// `__FMODE_EXEC`, with which `execve` opens a program or its interpreter.
const EXECUTES: u32 = 0o40;
/// Keeps one tree from filling `HELD`.
const MAX_HELD: i64 = 8192;

/// Each tree's cgroup, and how many of its files are in `HELD`.
#[map]
static TREES: HashMap<u64, i64> = HashMap::with_max_entries(16_384, BPF_F_NO_PREALLOC);
/// Each open file that only a grant allowed, and its tree. A descriptor, a mapping or a running program keeps it open.
#[map]
static HELD: HashMap<u64, u64> = HashMap::with_max_entries(262_144, BPF_F_NO_PREALLOC);
#[map]
static IDENTITY: Array<Identity> = Array::with_max_entries(1, 0);
/// The upper half of every question that this executor asks.
#[unsafe(no_mangle)]
static ASKER: Global<u32> = Global::new(0);

#[lsm(hook = "file_open")]
fn file_open(call: LsmContext) -> i32 {
    let Some(cgroup) = tree() else { return ALLOW };
    checked(open(cgroup, call.arg(0)))
}

#[lsm(hook = "file_free_security")]
fn file_free_security(call: LsmContext) -> i32 {
    let file: u64 = call.arg(0);
    // SAFETY: an entry's memory stays valid while a program runs.
    unsafe {
        if let Some(cgroup) = HELD.get(file).copied() {
            let _ = HELD.remove(file);
            count(cgroup, -1);
        } else if let Some(executor) = EXECUTOR.get_ptr_mut(0).filter(|executor| **executor == file) {
            *executor = 0;
        }
    }
    ALLOW
}

/// On a stacked filesystem a mapping holds the lower file, and outlives the one that was counted. So that count stays.
#[lsm(hook = "mmap_file")]
fn mmap_file(call: LsmContext) -> i32 {
    let file: u64 = call.arg(0);
    if file != 0 && HELD.get_ptr(file).is_some() && Path::of_file(file).and_then(Path::is_stacked) != Some(false) {
        let _ = HELD.remove(file);
    }
    ALLOW
}

/// Answers the executor, which passes a question as the unused argument of `F_GETFD`.
#[lsm(hook = "file_fcntl")]
fn file_fcntl(call: LsmContext) -> i32 {
    let (file, question): (u64, u64) = (call.arg(0), call.arg(2));
    if (question >> 32) as u32 == ASKER.load()
        && kernel::has_capabilities() == Some(true)
        && let Some(inode) = Path::of_file(file).and_then(Path::inode)
    {
        let _ = IDENTITY.set(0, Identity { question, file, inode }, 0);
    }
    ALLOW
}

/// These hooks each take a folder, and the name that is to be made or removed there.
macro_rules! folder_hooks {
    ($($name:ident = $hook:tt),*) => {$(
        #[lsm(hook = $hook)]
        fn $name(call: LsmContext) -> i32 {
            let Some(cgroup) = tree() else { return ALLOW };
            checked(Path::at(call.arg(0)).map(|folder| write(cgroup, folder, folder.with(call.arg(1))).into()))
        }
    )*};
}

folder_hooks!(
    path_mknod = "path_mknod",
    path_mkdir = "path_mkdir",
    path_symlink = "path_symlink",
    path_unlink = "path_unlink",
    path_rmdir = "path_rmdir"
);

#[lsm(hook = "path_truncate")]
fn path_truncate(call: LsmContext) -> i32 {
    let Some(cgroup) = tree() else { return ALLOW };
    checked(Path::at(call.arg(0)).map(|file| write(cgroup, file, file).into()))
}

#[lsm(hook = "path_link")]
fn path_link(call: LsmContext) -> i32 {
    let Some(cgroup) = tree() else { return ALLOW };
    checked(Path::at(call.arg(1)).map(|to| {
        let file = to.with(call.arg(0));
        carry(write(cgroup, file, file), write(cgroup, to, to.with(call.arg(2))))
    }))
}

#[lsm(hook = "path_rename")]
fn path_rename(call: LsmContext) -> i32 {
    let Some(cgroup) = tree() else { return ALLOW };
    checked(
        Path::at(call.arg(0)).zip(Path::at(call.arg(2))).map(|(from, to)| {
            carry(write(cgroup, from, from.with(call.arg(1))), write(cgroup, to, to.with(call.arg(3))))
        }),
    )
}

/// The caller's cgroup, if the caller is a tool whose files are narrowed.
#[inline(always)]
fn tree() -> Option<u64> {
    // SAFETY: the helper takes no arguments.
    let cgroup = unsafe { bpf_get_current_cgroup_id() };
    TREES.get_ptr(cgroup)?;
    (kernel::has_capabilities() != Some(true)).then_some(cgroup)
}

#[inline(always)]
fn open(cgroup: u64, file: u64) -> Option<i32> {
    let (path, flags) = (Path::of_file(file)?, kernel::open_flags(file)?);
    let need = match flags {
        _ if flags & EXECUTES != 0 => EXECUTE,
        _ if flags & WRITES != 0 => WRITE,
        _ => READ,
    };
    match judge(cgroup, path, need) {
        Verdict::Open => Some(ALLOW),
        Verdict::Refused => {
            denials::report(cgroup, path, need);
            None
        }
        Verdict::Granted if count(cgroup, 1)? >= MAX_HELD || HELD.insert(file, cgroup, 0).is_err() => {
            count(cgroup, -1);
            Some(EMFILE)
        }
        // The executor removes a grant and then reads the count. This has counted and now reads the grant, so at least
        // one of the two sees the other.
        Verdict::Granted => Some(judge(cgroup, path, need).into()),
    }
}

#[inline(always)]
fn write(cgroup: u64, judged: Path, named: Path) -> Verdict {
    let verdict = judge(cgroup, judged, WRITE);
    if verdict == Verdict::Refused {
        denials::report(cgroup, named, WRITE);
    }
    verdict
}

/// A file that crossed a grant's edge would keep a name or a descriptor that outlives the call. `mv` copies it instead.
#[inline(always)]
fn carry(from: Verdict, to: Verdict) -> i32 {
    match (from, to) {
        (Verdict::Refused, _) | (_, Verdict::Refused) => EACCES,
        _ if from != to => EXDEV,
        _ => ALLOW,
    }
}

/// Returns the count as it was.
#[inline(always)]
fn count(cgroup: u64, change: i64) -> Option<i64> {
    // SAFETY: an entry's memory is aligned, and stays valid while a program runs.
    Some(unsafe { atomic_xadd::<_, _, { AtomicOrdering::SeqCst }>(TREES.get_ptr_mut(cgroup)?, change) })
}

/// What cannot be read is refused.
#[inline(always)]
fn checked(outcome: Option<i32>) -> i32 {
    outcome.unwrap_or(EACCES)
}

impl From<Verdict> for i32 {
    #[inline(always)]
    fn from(verdict: Verdict) -> Self {
        if verdict == Verdict::Refused { EACCES } else { ALLOW }
    }
}

/// The verifier rejects an endless loop, so a program that could panic does not load.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
