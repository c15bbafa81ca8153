//! What every Unix can tell the gateway, though not without `unsafe`.

use std::{ffi::CStr, mem, ptr};

pub fn host_name() -> String {
    let mut name = [0_u8; 256];
    // SAFETY: it writes no more than the length given.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

/// Whether this process ignores a signal, as it does `SIGHUP` under `nohup`.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeroes are a valid action, and with no new one the call only writes the current one.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
