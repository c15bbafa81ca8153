//! Loads the eBPF programs in `probes/`, and edits the one map that they consult.

#[path = "../probes/src/flow.rs"]
mod flow;

use std::{
    array,
    fs::File,
    io,
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, AsRawFd},
    sync::Arc,
};

use aya::{
    Ebpf, EbpfLoader, Pod,
    maps::{HashMap, MapData},
    programs::Program,
};
use parking_lot::Mutex;

use self::flow::Flow;
use crate::{
    Error,
    error::{During, checked},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../probes/probes.o");

/// Each program with its `bpf_attach_type`.
const PACKET_PROGRAMS: &[(&str, u32)] = &[("ingress", 0), ("egress", 1)];
const SOCKET_PROGRAMS: &[(&str, u32)] = &[("connect4", 10), ("connect6", 11), ("sendmsg4", 14), ("sendmsg6", 15)];

const BPF_PROG_ATTACH: u32 = 8;
const BPF_F_ALLOW_MULTI: u32 = 2;

pub struct Firewall {
    object: Ebpf,
    admitted: Mutex<HashMap<MapData, Flow, u8>>,
}

/// Peers that one cgroup may reach until this is dropped.
pub struct Admission {
    firewall: Arc<Firewall>,
    flows: Vec<Flow>,
}

// SAFETY: `Flow` is `repr(C)`, holds only integers and has no implicit padding.
unsafe impl Pod for Flow {}

impl Firewall {
    pub fn load() -> Result<Self, Error> {
        Self::load_object().map_err(io::Error::other).during("load the eBPF programs")
    }

    pub fn attach_packet_programs(&self, cgroup: &File) -> Result<(), Error> {
        self.attach(PACKET_PROGRAMS, cgroup).during("attach the packet filter")
    }

    pub fn attach_socket_programs(&self, cgroup: &File) -> Result<(), Error> {
        self.attach(SOCKET_PROGRAMS, cgroup).during("attach the socket filter")
    }

    pub fn admit(self: &Arc<Self>, cgroup: u64, peers: &[SocketAddr]) -> Result<Admission, Error> {
        let flows = peers.iter().map(|peer| flow(cgroup, peer)).collect();
        let admission = Admission { firewall: Arc::clone(self), flows };
        for flow in &admission.flows {
            self.admitted.lock().insert(flow, 1, 0).map_err(io::Error::other).during("admit an address")?;
        }
        Ok(admission)
    }

    fn load_object() -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        // The programs read no kernel structures, so they need no type information.
        let mut object = EbpfLoader::new().btf(None).load(OBJECT)?;
        for (_, program) in object.programs_mut() {
            match program {
                Program::CgroupSkb(program) => program.load()?,
                Program::CgroupSockAddr(program) => program.load()?,
                _ => return Err("the object holds an unexpected program".into()),
            }
        }
        let admitted = object.take_map("ADMITTED").ok_or("the object lacks its map")?.try_into()?;
        Ok(Self { object, admitted: Mutex::new(admitted) })
    }

    /// aya would attach by links, which let go when their owner dies. These attachments last as long as the cgroup.
    fn attach(&self, programs: &[(&str, u32)], cgroup: &File) -> io::Result<()> {
        for &(name, attach_type) in programs {
            let program = self.object.program(name).ok_or(io::ErrorKind::NotFound)?.fd().map_err(io::Error::other)?;
            let request =
                [cgroup.as_raw_fd() as u32, program.as_fd().as_raw_fd() as u32, attach_type, BPF_F_ALLOW_MULTI];
            // SAFETY: `request` is the start of `bpf_attr` for this command, and the kernel zeroes the rest.
            checked(unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_ATTACH, request.as_ptr(), size_of_val(&request)) })?;
        }
        Ok(())
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        let mut admitted = self.firewall.admitted.lock();
        for flow in &self.flows {
            let _ = admitted.remove(flow);
        }
    }
}

fn flow(cgroup: u64, peer: &SocketAddr) -> Flow {
    let octets = match peer.ip() {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    };
    let words = octets.as_chunks().0;
    Flow::new(cgroup, array::from_fn(|index| u32::from_ne_bytes(words[index])), peer.port().to_be())
}
