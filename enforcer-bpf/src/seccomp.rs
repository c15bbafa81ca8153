//! Compiles the [`rules`] to classic BPF. The first rule that matches decides, and a call that none matches passes.
//!
//! What the kernel cannot decide alone it hands to the supervisor, which looks the call up in the same rules. With no
//! supervisor listening, such a call fails with `ENOSYS`.

mod rules;

use std::{
    io,
    mem::offset_of,
    os::fd::{FromRawFd, OwnedFd},
};

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use libc::{c_int, c_long, seccomp_data, sock_filter};
use warden_model::{Layers, Network};

pub use self::rules::FCHMODAT2;
use crate::error::checked;

#[derive(Clone)]
pub struct Filter {
    rules: Vec<&'static Rule>,
    program: Vec<sock_filter>,
}

/// The kernel carries out the first two, and the supervisor the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allow,
    /// Returns this error number, and reports nothing.
    Fail(c_int),
    /// Refused, and reported under this name.
    Escape(&'static str),
    /// Gets a socket that leads nowhere, so that the tool goes on to say where it wanted to go.
    Decoy,
    /// Judged by the address that it names. `offline` says that every socket is a decoy.
    Address {
        offline: bool,
    },
    /// Changes a file's mode or times, which Landlock does not govern.
    Attributes,
    /// Allowed if the first argument is a process or group in the tool's tree.
    Signal,
    /// Allowed if this argument is a process in the tool's tree.
    Adjust(usize),
    /// Shown to an observer, and then judged by the rules that follow.
    Observe,
}

struct Rule {
    calls: &'static [c_long],
    /// All must hold.
    when: &'static [Argument],
    action: Action,
}

/// Holds when `argument & mask == value`. It sees the low 32 bits, which are all that the kernel uses of a flag word.
struct Argument {
    index: usize,
    mask: u32,
    value: u32,
}

impl Filter {
    pub fn new(abi: landlock::ABI, network: &Network, layers: Layers) -> Self {
        let open_network = *network == Network::Any;
        let online = open_network || layers.cgroup_bpf;
        let groups = [
            (rules::ONLINE, online),
            (rules::OFFLINE, !online),
            (rules::NO_LISTENING, !open_network),
            (rules::NO_TRUNCATING, abi < landlock::ABI::V3),
            (rules::UNSCOPED_SIGNALS, abi < landlock::ABI::V6),
            (rules::SOCKETS, true),
            (rules::ESCAPES, true),
            (rules::ALWAYS, true),
            (rules::LEGACY_CALLS, true),
        ];
        Self::compile(groups.into_iter().filter(|(_, applies)| *applies).flat_map(|(rules, _)| rules).collect())
    }

    /// Also stops at each call that names a file or a host.
    pub fn observed(self) -> Self {
        Self::compile(rules::OBSERVED.iter().chain(self.rules).collect())
    }

    /// The actions of the rules that match a call, in order.
    pub fn actions(&self, call: &seccomp_data) -> impl Iterator<Item = Action> {
        let holds = |argument: &Argument| call.args[argument.index] as u32 & argument.mask == argument.value;
        let matches = move |rule: &&&Rule| rule.calls.contains(&call.nr.into()) && rule.when.iter().all(holds);
        self.rules.iter().filter(matches).map(|rule| rule.action)
    }

    /// Confines the calling thread, which must have set `no_new_privs`, and returns the supervisor's listener.
    /// Does not allocate.
    pub fn enter(&self) -> io::Result<OwnedFd> {
        let program = libc::sock_fprog { len: self.program.len() as u16, filter: self.program.as_ptr().cast_mut() };
        // Without the second flag, a signal could restart a call that the supervisor has already carried out.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: `program` describes a live vector, which the kernel only copies. The new descriptor has no other owner.
        unsafe {
            let listener = libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program);
            Ok(OwnedFd::from_raw_fd(checked(listener)? as c_int))
        }
    }

    fn compile(rules: Vec<&'static Rule>) -> Self {
        let mut program = vec![
            load(offset_of!(seccomp_data, arch)),
            jump(BPF_JEQ, rules::ARCHITECTURE, 1, 0),
            instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_KILL_PROCESS),
            load(offset_of!(seccomp_data, nr)),
            jump(BPF_JGT, rules::LAST_REVIEWED_CALL, 0, 1),
            finish(rules::ABSENT),
        ];
        for rule in &rules {
            program.extend(rule.calls.iter().flat_map(|call| rule.compile(*call)));
        }
        program.push(finish(Action::Allow));
        Self { rules, program }
    }
}

impl Rule {
    /// Built backwards, so that each test knows how far it is to the next rule. Starts and ends with the call's number
    /// loaded: the kernel runs the program once for every call when it is installed, so each step slows a spawn.
    fn compile(&self, call: c_long) -> Vec<sock_filter> {
        let reload = (!self.when.is_empty()).then(|| load(offset_of!(seccomp_data, nr)));
        let mut code: Vec<_> = reload.into_iter().chain([finish(self.action)]).collect();
        for argument in self.when {
            code.push(jump(BPF_JEQ, argument.value, 0, code.len() as u8 - 1));
            code.push(instruction(BPF_ALU | BPF_AND | BPF_K, argument.mask));
            code.push(load(offset_of!(seccomp_data, args) + argument.index * size_of::<u64>()));
        }
        code.push(jump(BPF_JEQ, call as u32, 0, code.len() as u8));
        code.reverse();
        code
    }
}

fn load(offset: usize) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

fn jump(test: u32, operand: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { jt: skip_if_true, jf: skip_if_false, ..instruction(BPF_JMP | test | BPF_K, operand) }
}

fn finish(action: Action) -> sock_filter {
    let verdict = match action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        _ => libc::SECCOMP_RET_USER_NOTIF,
    };
    instruction(BPF_RET | BPF_K, verdict)
}

fn instruction(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}
