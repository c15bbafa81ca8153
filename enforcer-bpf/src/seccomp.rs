//! Compiles the [`rules`] to classic BPF. The first rule that matches decides, and a call that none matches passes.

mod rules;

use std::{io, mem::offset_of};

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use libc::{c_long, seccomp_data, sock_filter};
use warden_model::{Layers, Network};

use crate::error::checked;

pub struct Filter(Vec<sock_filter>);

struct Rule {
    calls: &'static [c_long],
    /// All must hold.
    when: &'static [Argument],
    action: u32,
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
        let groups = [
            (rules::INTERNET_SOCKETS, open_network || layers.cgroup_bpf),
            (rules::NO_LISTENING, !open_network),
            (rules::NO_TRUNCATING, abi < landlock::ABI::V3),
            (rules::ALWAYS, true),
            (rules::LEGACY_CALLS, true),
        ];
        let mut program = vec![
            load(offset_of!(seccomp_data, arch)),
            jump(BPF_JEQ, rules::ARCHITECTURE, 1, 0),
            finish(libc::SECCOMP_RET_KILL_PROCESS),
            load(offset_of!(seccomp_data, nr)),
            jump(BPF_JGT, rules::LAST_REVIEWED_CALL, 0, 1),
            finish(rules::ABSENT),
        ];
        for rule in groups.into_iter().filter(|(_, applies)| *applies).flat_map(|(rules, _)| rules) {
            program.extend(rule.calls.iter().flat_map(|call| rule.compile(*call)));
        }
        program.push(finish(libc::SECCOMP_RET_ALLOW));
        Self(program)
    }

    /// Confines the calling thread, which must have set `no_new_privs`. Does not allocate.
    pub fn enter(&self) -> io::Result<()> {
        let program = libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        // SAFETY: `program` describes a live vector, which the kernel only copies.
        checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) })?;
        Ok(())
    }
}

impl Rule {
    /// Built backwards, so that each test knows how far it is to the next rule.
    fn compile(&self, call: c_long) -> Vec<sock_filter> {
        let mut code = vec![finish(self.action)];
        for argument in self.when {
            code.push(jump(BPF_JEQ, argument.value, 0, code.len() as u8));
            code.push(instruction(BPF_ALU | BPF_AND | BPF_K, argument.mask));
            code.push(load(offset_of!(seccomp_data, args) + argument.index * size_of::<u64>()));
        }
        code.push(jump(BPF_JEQ, call as u32, 0, code.len() as u8));
        code.push(load(offset_of!(seccomp_data, nr)));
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

fn finish(action: u32) -> sock_filter {
    instruction(BPF_RET | BPF_K, action)
}

fn instruction(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}
