//! A word for each process tree, which the firewall sets before a refused call returns. The gateway reads it from
//! shared memory, so it cannot see a tool's answer and miss a refusal that came first.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    ptr,
    sync::atomic::{AtomicU64, Ordering},
};

use aya::maps::MapData;
use parking_lot::Mutex;

use super::flow::MAX_TREES;

type Words = [AtomicU64; MAX_TREES as usize];

/// The executor's side.
pub struct Slots {
    map: MapData,
    words: Mapping,
    free: Mutex<Vec<u32>>,
}

/// The gateway's side.
#[derive(Debug)]
pub struct Alarm {
    words: Mapping,
    slot: u32,
}

#[derive(Debug)]
struct Mapping(*mut Words);

// SAFETY: the memory is only ever used as atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Slots {
    pub fn new(map: MapData) -> io::Result<Self> {
        Ok(Self { words: Mapping::new(map.fd().as_fd())?, map, free: Mutex::new((0..MAX_TREES).rev().collect()) })
    }

    pub fn take(&self) -> io::Result<u32> {
        self.free.lock().pop().ok_or_else(|| io::Error::other(format!("{MAX_TREES} servers are running already")))
    }

    pub fn give_back(&self, slot: u32) {
        self.lower(slot);
        self.free.lock().push(slot);
    }

    /// Returns whether it was raised.
    pub fn lower(&self, slot: u32) -> bool {
        self.words.get(slot).is_some_and(|word| word.swap(0, Ordering::SeqCst) != 0)
    }
}

impl AsFd for Slots {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.fd().as_fd()
    }
}

impl Alarm {
    pub fn new(map: BorrowedFd, slot: u32) -> io::Result<Self> {
        Ok(Self { words: Mapping::new(map)?, slot })
    }

    pub fn is_raised(&self) -> bool {
        self.words.get(self.slot).is_none_or(|word| word.load(Ordering::SeqCst) != 0)
    }
}

impl Mapping {
    fn new(map: BorrowedFd) -> io::Result<Self> {
        let (length, access) = (size_of::<Words>(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the kernel chooses an address that nothing uses.
        match unsafe { libc::mmap(ptr::null_mut(), length, access, libc::MAP_SHARED, map.as_raw_fd(), 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            address => Ok(Self(address.cast())),
        }
    }

    fn get(&self, slot: u32) -> Option<&AtomicU64> {
        // SAFETY: the mapping is aligned, has this size, and lasts as long as `self`.
        unsafe { &*self.0 }.get(slot as usize)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: no reference into the mapping outlives `self`.
        unsafe { libc::munmap(self.0.cast(), size_of::<Words>()) };
    }
}
