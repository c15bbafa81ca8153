//! The machine's own resolver.

use std::{
    ffi::CString,
    fs, io, iter, mem,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    ptr,
};

use rustix::net::SocketAddrAny;

use crate::linux::files::{Access, Grant};

/// Here `resolv.conf` is replaced by renaming, and nothing is secret.
const MANAGED_FOLDERS: [&str; 2] = ["/run/systemd/resolve", "/run/resolvconf"];

/// For a tool that resolves names itself. Without them, resolvers ask 127.0.0.1, and the firewall leads that here.
pub fn resolver_files() -> impl Iterator<Item = Grant> {
    let paths = ["/etc/hosts", "/etc/resolv.conf"].into_iter().filter_map(|path| fs::canonicalize(path).ok());
    let managed = |path: &Path| MANAGED_FOLDERS.into_iter().find(|folder| path.starts_with(folder)).map(PathBuf::from);
    paths.map(move |path| Grant { path: managed(&path).unwrap_or(path), access: Access::Read, implicit: true })
}

/// Empty if there is no such name. The standard library does not tell that from a lookup that failed.
pub fn addresses(name: &str) -> io::Result<Vec<IpAddr>> {
    let (name, mut list) = (CString::new(name)?, ptr::null_mut());
    // SAFETY: zeroes are valid hints, and the list is read only between a success and being freed.
    unsafe {
        let hints = libc::addrinfo { ai_socktype: libc::SOCK_STREAM, ..mem::zeroed() };
        match libc::getaddrinfo(name.as_ptr(), ptr::null(), &raw const hints, &raw mut list) {
            0 => {}
            libc::EAI_NONAME | libc::EAI_NODATA => return Ok(Vec::new()),
            code => return Err(io::Error::other(format!("the lookup failed with code {code}"))),
        }
        let entries = iter::successors(list.as_ref(), |entry| entry.ai_next.as_ref());
        let peers = entries.map(|entry| SocketAddrAny::read(entry.ai_addr.cast(), entry.ai_addrlen));
        let found = peers.filter_map(|peer| Some(SocketAddr::try_from(peer).ok()?.ip().to_canonical())).collect();
        libc::freeaddrinfo(list);
        Ok(found)
    }
}
