//! The processes that the tests drive: an executor, and a tool that attempts what each line of its input says.

#![allow(unsafe_code)]

#[path = "fixture/sockets.rs"]
mod sockets;

use std::{
    env,
    error::Error,
    fs::{self, File, Permissions},
    io::{self, Write},
    net::{SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::{
        fd::{AsFd, AsRawFd},
        unix::{
            fs::{OpenOptionsExt, PermissionsExt, chown},
            net::{UnixDatagram, UnixStream},
        },
    },
    process::{self, Command},
    sync::{Arc, atomic::AtomicBool},
    thread,
};

use rustix::{
    fs::{AtFlags, CWD, Mode, OFlags, Timestamps, inotify},
    net::{AddressFamily, SocketType},
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use warden_enforcer::{Launch, Protected, User};
use warden_model::{Allowlist, Ceiling, Sandbox};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let connection = || io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from);
    if arguments.first().is_some_and(|role| role == "executor" || role == "listen") {
        warden_enforcer::keep_capabilities_for(&[&Sandbox::None])?;
    }
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["executor"] => warden_enforcer::serve(connection()?, launch)?,
        ["executor", soft, hard] => {
            setrlimit(Resource::Nofile, Rlimit { current: Some(soft.parse()?), maximum: Some(hard.parse()?) })?;
            warden_enforcer::serve(connection()?, launch)?;
        }
        ["lsm-executor"] => {
            let ceiling = Ceiling { read: vec!["/".into()], ..Ceiling::default() };
            warden_enforcer::keep_capabilities_for(&[&Sandbox::Confined(Allowlist {
                ceiling,
                ..Allowlist::default()
            })])?;
            warden_enforcer::serve(connection()?, launch)?;
        }
        ["powerless-executor"] => {
            warden_enforcer::drop_capabilities()?;
            warden_enforcer::serve(connection()?, launch)?;
        }
        ["listen", path, uid] => warden_enforcer::listen(path.as_ref(), uid.parse()?, None, launch)?,
        ["once", line] => answer(line)?,
        ["tool"] => {
            for line in io::stdin().lines() {
                answer(&line?)?;
            }
        }
        _ => return Err("unknown role".into()),
    }
    Ok(())
}

/// Here a server's name is its sandbox and its user, as JSON.
fn launch(name: &str) -> Result<Launch, String> {
    if let Some(fifo) = name.strip_prefix("wait for ") {
        return Err(fs::read_to_string(fifo).map_err(|error| error.to_string())?);
    }
    let (sandbox, id): (Sandbox, Option<u32>) = serde_json::from_str(name).map_err(|_| "unknown server")?;
    Ok(Launch {
        program: env::args().next().unwrap_or_default().into(),
        args: vec!["tool".into()],
        env: Default::default(),
        cwd: "/".into(),
        user: id.map(|id| User { uid: id, gid: id }),
        sandbox,
        protected: Protected::default(),
    })
}

/// Prints the attempt's text or error number, as JSON.
fn answer(line: &str) -> io::Result<()> {
    let (action, target) = line.split_once(' ').unwrap_or((line, ""));
    let again = || env::args().next().map(Command::new).ok_or(io::ErrorKind::NotFound);
    match action {
        "child" => again()?.args(["once", target]).status().map(drop),
        // A child in a session of its own takes over the conversation.
        "daemonise" => again()?.args(["once", "detach"]).status().map(drop),
        "detach" => {
            rustix::process::setsid()?;
            answer("pid")?;
            io::stdin().lines().try_for_each(|line| answer(&line?))?;
            hang()
        }
        _ => {
            let outcome = attempt(action, target).map_err(|error| error.raw_os_error().unwrap_or(-1));
            writeln!(io::stdout(), "{}", serde_json::to_string(&outcome)?)
        }
    }
}

fn attempt(action: &str, target: &str) -> io::Result<String> {
    let peer = || target.parse::<SocketAddr>().map_err(io::Error::other);
    let pair = || target.split_once(' ').ok_or(io::Error::from(io::ErrorKind::InvalidInput));
    let udp = || UdpSocket::bind(if peer()?.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" });
    match action {
        "pid" => return Ok(process::id().to_string()),
        "read" => return fs::read_to_string(target),
        "env" => return env::var(target).map_err(io::Error::other),
        "write" => fs::write(target, "written")?,
        "list" => drop(fs::read_dir(target)?),
        "mkdir" => fs::create_dir_all(target)?,
        "link" => pair().and_then(|(from, to)| fs::hard_link(from, to))?,
        "move" => pair().and_then(|(from, to)| fs::rename(from, to))?,
        "symlink" => pair().and_then(|(from, to)| std::os::unix::fs::symlink(from, to))?,
        "remove" => fs::remove_file(target)?,
        "rmdir" => fs::remove_dir(target)?,
        // SAFETY: the path is a C string that outlives the call.
        "truncate" => done(unsafe { libc::truncate(std::ffi::CString::new(target)?.as_ptr(), 1) } == 0)?,
        "keep" => std::mem::forget(File::open(target)?),
        // By either system call, for neither reading nor writing.
        "grasp" => {
            let (flags, mode) = (OFlags::WRONLY | OFlags::RDWR, Mode::empty());
            rustix::fs::open(target, flags, mode).or_else(|_| rustix::fs::openat(CWD, target, flags, mode))?;
        }
        "map" => map(&File::open(target)?)?,
        "leave" => drop(Command::new(target).arg("600").spawn()?),
        "run" => drop(Command::new(target).status()?),
        "tcp" => drop(TcpStream::connect(target)?),
        "udp" => drop(udp()?.send_to(b"datagram", peer()?)?),
        "udp-connect" => udp()?.connect(peer()?)?,
        "listen" => drop(TcpListener::bind(target)?),
        "unix" => drop(UnixStream::connect(target)?),
        "pair" => UnixStream::pair().and_then(|(mut near, _far)| near.write_all(b"hello"))?,
        "pair-connect" => {
            let (near, _) = UnixStream::pair()?;
            rustix::net::connect(near, &rustix::net::SocketAddrUnix::new(target)?)?;
        }
        "pair-send" => drop(UnixDatagram::pair()?.0.send_to(b"datagram", target)?),
        "chown" => chown(target, None, Some(0))?,
        "setuid" => fs::set_permissions(target, Permissions::from_mode(0o4700))?,
        "create-setuid" => drop(File::options().write(true).create(true).truncate(true).mode(0o4700).open(target)?),
        "chmod" => fs::set_permissions(target, Permissions::from_mode(0o640))?,
        "fchmod" => File::open(target)?.set_permissions(Permissions::from_mode(0o640))?,
        "touch" => File::open(target)?.set_modified(std::time::UNIX_EPOCH)?,
        "touch-link" => {
            let times = Timestamps { last_access: Default::default(), last_modification: Default::default() };
            rustix::fs::utimensat(CWD, target, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        "chmod-by-proc" => {
            let handle = rustix::fs::open(target, OFlags::PATH, Mode::empty())?;
            attempt("chmod", &format!("/proc/self/fd/{}", handle.as_raw_fd()))?;
        }
        // Answers with what the command printed if it failed.
        "succeed" => {
            let [program, option, script]: [String; 3] = serde_json::from_str(target)?;
            let output = Command::new(format!("/usr/bin/{program}")).args([option, script]).output()?;
            if !output.status.success() {
                return Ok(format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr)));
            }
        }
        "udp-unbound" => {
            let family = if peer()?.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
            UdpSocket::from(rustix::net::socket(family, SocketType::DGRAM, None)?).send_to(b"datagram", peer()?)?;
        }
        // Leaves folders that are this deep, sticky or shut to their owner, and a link at the bottom.
        "burrow" => {
            let (depth, link) = pair()?;
            for level in 0..depth.parse().map_err(io::Error::other)? {
                fs::write("file", "")?;
                fs::create_dir("next").and_then(|()| env::set_current_dir("next"))?;
                fs::set_permissions("..", Permissions::from_mode([0o1777, 0][level % 2_usize]))?;
            }
            std::os::unix::fs::symlink(link, "link")?;
        }
        // Answers with the name that a watch on the first path reports when the second is written.
        "watch" => {
            let ((watched, written), watcher) = (pair()?, inotify::init(inotify::CreateFlags::NONBLOCK)?);
            let watch = inotify::add_watch(&watcher, watched, inotify::WatchFlags::MODIFY)?;
            fs::write(written, "written")?;
            let mut space = [std::mem::MaybeUninit::uninit(); 512];
            let mut events = inotify::Reader::new(watcher, &mut space);
            let event = events.next()?;
            return Ok(format!("{:?}", event.file_name().filter(|_| event.wd() == watch)));
        }
        "descriptor-limit" => return Ok(getrlimit(Resource::Nofile).current.unwrap_or(0).to_string()),
        "cd" => env::set_current_dir(target)?,
        "allocate" => std::mem::forget(std::hint::black_box(vec![1_u8; target.parse().map_err(io::Error::other)?])),
        "threads" => (0..target.parse().map_err(io::Error::other)?)
            .try_for_each(|_: u32| thread::Builder::new().spawn(|| hang()).map(drop))?,
        "syscall" => syscall(target)?,
        "ignore-term" => _ = signal_hook::flag::register(libc::SIGTERM, Arc::new(AtomicBool::new(false)))?,
        "report-term" => {
            _ = signal_hook::low_level::pipe::register(libc::SIGTERM, io::stderr().as_fd().try_clone_to_owned()?)?
        }
        "drop-capabilities" => {
            warden_enforcer::drop_capabilities().map_err(io::Error::other)?;
            return Ok(format!("{:?}", rustix::process::dumpable_behavior()?));
        }
        #[cfg(target_arch = "x86_64")]
        // SAFETY: 20 is `getpid` in the 32-bit ABI, and the registers that it may change are named.
        "i386" => unsafe {
            std::arch::asm!("int 0x80", inout("eax") 20 => _, out("r8") _, out("r9") _, out("r10") _, out("r11") _);
        },
        _ => return sockets::attempt(action, target),
    }
    Ok(String::new())
}

fn syscall(numbers: &str) -> io::Result<()> {
    let mut numbers = numbers.split(' ').map(|number| number.parse::<i64>().unwrap_or(0));
    let [call, a, b, c, d, e] = std::array::from_fn(|_| numbers.next().unwrap_or(0));
    // SAFETY: the tests pass only flags, ids and null pointers.
    match unsafe { libc::syscall(call, a, b, c, d, e) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn map(file: &File) -> io::Result<()> {
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
    // SAFETY: the kernel chooses an address that nothing uses.
    done(
        unsafe { libc::mmap(std::ptr::null_mut(), 1, libc::PROT_READ, libc::MAP_SHARED, descriptor, 0) }
            != libc::MAP_FAILED,
    )
}

fn done(has_succeeded: bool) -> io::Result<()> {
    if has_succeeded { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn hang() -> ! {
    loop {
        thread::park();
    }
}
