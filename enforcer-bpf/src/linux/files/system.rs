//! What every tool may touch. Nothing here holds a credential or describes another process.
//!
//! The `bin` folders are left out on purpose: the dynamic loader will run any program that it can read.

use std::{fs, path::PathBuf};

use super::{Access, Grant};

const LIBRARIES: &[&str] = &["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/local/lib64"];

const DATA: &[&str] = &[
    "/usr/share",
    "/usr/local/share",
    // The dynamic loader.
    "/etc/ld.so.cache",
    "/etc/ld.so.preload",
    // Names of users, hosts and services.
    "/etc/passwd",
    "/etc/group",
    "/etc/nsswitch.conf",
    "/etc/host.conf",
    "/etc/gai.conf",
    "/etc/services",
    "/etc/protocols",
    // Trusted certificates. Their neighbours named `private` hold keys.
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/openssl.cnf",
    "/etc/ca-certificates",
    "/etc/crypto-policies",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
    // Time, locale and distribution.
    "/etc/localtime",
    "/etc/timezone",
    "/etc/locale.alias",
    "/etc/os-release",
    "/etc/lsb-release",
    "/etc/debian_version",
    // Git and Python's `mimetypes` stop if one of these exists and cannot be read.
    "/etc/gitconfig",
    "/etc/gitattributes",
    "/usr/local/etc/gitconfig",
    "/etc/mime.types",
    "/etc/apache2/mime.types",
    "/etc/httpd/conf/mime.types",
    // Runtimes size their heaps and thread pools by these.
    "/proc/cpuinfo",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/uptime",
    "/sys/devices/system/cpu",
    "/dev/random",
    "/dev/urandom",
];

const SINKS: &[&str] = &["/dev/null", "/dev/zero", "/dev/full"];

/// The entries that this machine has.
pub fn grants() -> impl Iterator<Item = Grant> {
    [(LIBRARIES, Access::Execute), (DATA, Access::Read), (SINKS, Access::Write)]
        .into_iter()
        .flat_map(|(paths, access)| paths.iter().map(move |path| (PathBuf::from(path), access)))
        .chain(python_settings().map(|path| (path, Access::Read)))
        .filter_map(|(path, access)| Some(Grant { path: fs::canonicalize(path).ok()?, access, implicit: true }))
}

/// Debian links each Python's `sitecustomize.py` to a folder in `/etc` that is named for its version.
fn python_settings() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir("/etc").into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3."))
        .map(|entry| entry.path().join("sitecustomize.py"))
}
