//! Tells the executor what was refused. When the ring is full, a refusal goes unreported.

use aya_ebpf::{
    helpers::generated::{bpf_get_current_comm, bpf_get_current_pid_tgid, bpf_probe_read_kernel_str},
    macros::map,
    maps::RingBuf,
};

use crate::{
    kernel::{Above, Path},
    shared::{Denial, NAME_BYTES},
};

#[map]
static DENIALS: RingBuf = RingBuf::with_byte_size(1 << 20, 0);

#[inline(always)]
pub fn report(cgroup: u64, path: Path, need: u8) {
    let Some(mut entry) = DENIALS.reserve::<Denial>(0) else { return };
    // SAFETY: the ring's memory is initialised, a denial holds only integers, and the helpers write within bounds.
    unsafe {
        let denial = entry.assume_init_mut();
        (denial.cgroup, denial.pid, denial.need) = (cgroup, (bpf_get_current_pid_tgid() >> 32) as u32, need);
        bpf_get_current_comm(denial.process.as_mut_ptr().cast(), denial.process.len() as u32);
        denial.names.iter_mut().for_each(|name| name[0] = 0);
        denial.is_whole = write_names(path, &mut denial.names).is_some().into();
    }
    entry.submit(0);
}

#[inline(always)]
fn write_names(mut path: Path, names: &mut [[u8; NAME_BYTES]]) -> Option<()> {
    for name in names {
        path = match path.above()? {
            Above::Folder(folder) => {
                // SAFETY: the helper writes no more than it is told to, and fails on a bad address.
                unsafe { bpf_probe_read_kernel_str(name.as_mut_ptr().cast(), NAME_BYTES as u32, path.name()? as _) };
                folder
            }
            Above::MountPoint(point) => point,
            Above::Nothing => return Some(()),
        };
    }
    None
}
