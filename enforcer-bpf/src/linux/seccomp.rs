//! Compiles the [`rules`] to classic BPF. The first rule that matches decides, and a call that none matches passes.
//!
//! What the kernel cannot decide alone it hands to the supervisor, which looks the call up in the same rules. With no
//! supervisor listening, such a call fails with `ENOSYS`.

mod rules;

use std::{
    collections::BTreeMap,
    io,
    mem::offset_of,
    os::fd::{FromRawFd, OwnedFd},
};

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use libc::{c_int, c_long, seccomp_data, sock_filter};
use warden_model::{Layers, Network};

pub use self::rules::FCHMODAT2;
use crate::linux::syscalls::checked;

/// Calls that are compared one by one.
const MOST_IN_A_ROW: usize = 8;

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
    /// Adds an inotify watch, if the tool may read the file.
    Watch,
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
        let mut by_call: BTreeMap<u32, Vec<&Rule>> = BTreeMap::new();
        for rule in &rules {
            rule.calls.iter().for_each(|call| by_call.entry(*call as u32).or_default().push(rule));
        }
        program.extend(search(&by_call.into_iter().collect::<Vec<_>>()));
        Self { rules, program }
    }
}

/// Finds the loaded number among `calls` by halves. The kernel runs the program once for every call when it is
/// installed, so each step slows a spawn.
fn search(calls: &[(u32, Vec<&Rule>)]) -> Vec<sock_filter> {
    if calls.len() > MOST_IN_A_ROW {
        let (low, high) = calls.split_at(calls.len() / 2);
        let (pivot, low) = (high[0].0, search(low));
        // Only a jump with no test can go further than 255.
        let fork = [jump(BPF_JGE, pivot, 0, 1), instruction(BPF_JMP | BPF_JA, low.len() as u32)];
        return [&fork[..], &low, &search(high)].concat();
    }
    let case = |(call, rules): &(u32, Vec<&Rule>)| {
        let last = rules.iter().position(|rule| rule.when.is_empty());
        let reached = &rules[..last.map_or(rules.len(), |last| last + 1)];
        let otherwise = last.is_none().then(|| finish(Action::Allow));
        let body: Vec<_> = reached.iter().flat_map(|rule| rule.compile()).chain(otherwise).collect();
        [jump(BPF_JEQ, *call, 0, body.len() as u8)].into_iter().chain(body)
    };
    calls.iter().flat_map(case).chain([finish(Action::Allow)]).collect()
}

impl Rule {
    /// Built backwards, so that each test knows how far it is to the next rule.
    fn compile(&self) -> Vec<sock_filter> {
        let mut code = vec![finish(self.action)];
        for argument in self.when {
            code.push(jump(BPF_JEQ, argument.value, 0, code.len() as u8));
            code.push(instruction(BPF_ALU | BPF_AND | BPF_K, argument.mask));
            code.push(load(offset_of!(seccomp_data, args) + argument.index * size_of::<u64>()));
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn run(program: &[sock_filter], call: &seccomp_data) -> u32 {
        let (mut at, mut loaded) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[at];
            let skip = |holds: bool| usize::from(if holds { jt } else { jf });
            at += 1;
            match u32::from(code) {
                code if code == BPF_RET | BPF_K => return k,
                code if code == BPF_ALU | BPF_AND => loaded &= k,
                code if code == BPF_JMP | BPF_JA => at += k as usize,
                code if code == BPF_JMP | BPF_JEQ => at += skip(loaded == k),
                code if code == BPF_JMP | BPF_JGE => at += skip(loaded >= k),
                code if code == BPF_JMP | BPF_JGT => at += skip(loaded > k),
                _ if k == 0 => loaded = call.nr as u32,
                _ if k == 4 => loaded = call.arch,
                _ => loaded = call.args[(k as usize - offset_of!(seccomp_data, args)) / 8] as u32,
            }
        }
    }

    #[test]
    fn the_program_agrees_with_the_rules() {
        let plain =
            [Network::None, Network::Any].map(|network| Filter::new(landlock::ABI::V2, &network, Layers::default()));
        for filter in plain.clone().into_iter().chain(plain.map(Filter::observed)) {
            let meeting = |rule: &&Rule| {
                let mut args = [0; 6];
                rule.when.iter().for_each(|argument| args[argument.index] |= u64::from(argument.value));
                args
            };
            for args in filter.rules.iter().map(meeting).chain([[u64::MAX; 6]]) {
                for nr in 0..=rules::LAST_REVIEWED_CALL as i32 {
                    let call = seccomp_data { nr, arch: rules::ARCHITECTURE, instruction_pointer: 0, args };
                    let expected = finish(filter.actions(&call).next().unwrap_or(Action::Allow)).k;
                    assert_eq!(run(&filter.program, &call), expected, "call {nr} with {args:?}");
                }
            }
        }
    }
}
