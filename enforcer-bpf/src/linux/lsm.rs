//! Loads the BPF LSM programs in `probes/lsm`, which narrow a tool's files from its ceiling to its call's grant.

mod denials;
mod layout;
mod links;
mod narrowing;
#[path = "../../probes/lsm/src/shared.rs"]
mod shared;

use std::{
    error, fs,
    hash::{BuildHasher, RandomState},
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use aya::{
    Btf, EbpfLoader, Endianness, Pod,
    maps::{Array, HashMap, MapData},
    programs::Program,
};
use parking_lot::Mutex;
use rustix::fs::Mode;

use self::{
    denials::Denials,
    shared::{Identity, Layout, Place},
};
pub use self::{links::Links, narrowing::Standing};
use crate::linux::{files::HANDLE, syscalls::checked};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../probes/lsm.o");

const KERNEL_TYPES: &str = "/sys/kernel/btf/vmlinux";

pub struct Lsm {
    pub links: Arc<Links>,
    trees: Mutex<HashMap<MapData, u64, i64>>,
    standing: Mutex<HashMap<MapData, Place, u8>>,
    granted: Mutex<HashMap<MapData, Place, u8>>,
    questions: Mutex<Questions>,
    denials: Denials,
    /// The programs honour grants only while this is open, so none outlives the executor.
    _presence: OwnedFd,
}

/// Asks the programs which of the kernel's objects a descriptor stands for.
struct Questions {
    answers: Array<MapData, Identity>,
    asker: u32,
    serial: u32,
}

// SAFETY: it is `repr(C)`, holds only integers and has no implicit padding.
unsafe impl Pod for Place {}
// SAFETY: as above.
unsafe impl Pod for Identity {}
// SAFETY: as above.
unsafe impl Pod for Layout {}

impl Lsm {
    pub fn load() -> Result<Self, Box<dyn error::Error>> {
        let types = fs::read(KERNEL_TYPES).map_err(|error| format!("cannot read {KERNEL_TYPES}: {error}"))?;
        // The top bit keeps it apart from the small numbers that `fcntl` is usually given.
        let (layout, asker) = (layout::read(&types)?, RandomState::new().hash_one(()) as u32 | 1 << 31);
        let types = Btf::parse(&types, Endianness::default())?;
        let mut loader = EbpfLoader::new();
        loader.btf(None).override_global("LAYOUT", &layout, true).override_global("ASKER", &asker, true);
        let mut object = loader.load(OBJECT)?;

        let mut links = Links::default();
        for (hook, program) in object.programs_mut() {
            let Program::Lsm(program) = program else { return Err("the object holds an unexpected program".into()) };
            program.load(hook, &types).map_err(|error| format!("the kernel refused a program: {}", cause(&error)))?;
            links.attach(program.fd()?.as_fd()).map_err(|error| format!("cannot attach to `{hook}`: {error}"))?;
        }

        let mut map = |name| object.take_map(name).ok_or("the object lacks a map");
        let mut questions = Questions { answers: map("IDENTITY")?.try_into()?, asker, serial: 0 };
        let presence = rustix::fs::open(c"/", HANDLE, Mode::empty())?;
        Array::try_from(map("EXECUTOR")?)?.set(0, questions.ask(presence.as_fd())?.file, 0)?;
        Ok(Self {
            links: Arc::new(links),
            trees: Mutex::new(map("TREES")?.try_into()?),
            standing: Mutex::new(map("STANDING")?.try_into()?),
            granted: Mutex::new(map("GRANTED")?.try_into()?),
            questions: Mutex::new(questions),
            denials: Denials::new(map("DENIALS")?.try_into()?)?,
            _presence: presence,
        })
    }

    /// It names the file only for as long as something holds that open.
    fn inode(&self, handle: &OwnedFd) -> io::Result<u64> {
        Ok(self.questions.lock().ask(handle.as_fd())?.inode)
    }
}

impl Questions {
    fn ask(&mut self, handle: BorrowedFd) -> io::Result<Identity> {
        self.serial = self.serial.wrapping_add(1);
        let question = u64::from(self.asker) << 32 | u64::from(self.serial);
        // SAFETY: `F_GETFD` changes nothing, and ignores its argument.
        checked(unsafe { libc::syscall(libc::SYS_fcntl, handle.as_raw_fd(), libc::F_GETFD, question) })?;
        let answer = self.answers.get(&0, 0).ok().filter(|answer| answer.question == question);
        answer.ok_or_else(|| io::Error::other("the programs are attached but do not run, as `bpf` is not in `lsm=`"))
    }
}

/// aya's own text for a refused load holds the verifier's whole log.
fn cause(error: &dyn error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}
