//! The key of the `ADMITTED` map. The executor compiles this file too, so the two sides cannot disagree.

/// A process tree and a peer that it may talk to, by TCP or UDP.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Flow {
    cgroup: u64,
    /// In network order. An IPv4 address is held in its mapped form, so both of its spellings find one entry.
    address: [u32; 4],
    /// Sixteen bits in network order, widened because the kernel would hash padding too.
    port: u64,
}

impl Flow {
    pub const fn new(cgroup: u64, address: [u32; 4], port: u16) -> Self {
        Self { cgroup, address, port: port as u64 }
    }
}
