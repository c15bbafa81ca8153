//! Stands between a shell and a command, so that neither notices.
//!
//! The command shares this process's group and terminal, and so gets what the keyboard sends by itself.

use std::{
    io::{self, ErrorKind},
    process::{self, Command},
};

use miette::IntoDiagnostic;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, waitpid};
use signal_hook::{
    consts::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH},
    iterator::{SignalsInfo, exfiltrator::WithRawSiginfo},
    low_level::emulate_default_handler,
};
use warden_enforcer::{is_from_kernel, is_ignored};

const FORWARDED: [i32; 9] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGCONT];
const SENT_TO_THE_GROUP_BY_A_TERMINAL: [i32; 3] = [SIGINT, SIGQUIT, SIGWINCH];

pub struct Supervisor(SignalsInfo<WithRawSiginfo>);

pub enum Ending {
    Code(i32),
    Signal(i32),
}

impl Supervisor {
    pub fn new() -> io::Result<Self> {
        // A handler would undo `nohup` for the command.
        let forwarded = FORWARDED.into_iter().filter(|signal| !is_ignored(*signal));
        SignalsInfo::new(forwarded.chain([SIGCHLD])).map(Self)
    }

    pub fn run(&mut self, command: &mut Command) -> miette::Result<Ending> {
        match command.spawn() {
            Ok(child) => self.wait(Pid::from_child(&child)).into_diagnostic(),
            Err(error) => {
                eprintln!("cannot run {:?}: {error}", command.get_program());
                Ok(Ending::Code(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
            }
        }
    }

    /// One thread both reaps and signals, so no signal goes to a process that has taken over the id.
    fn wait(&mut self, child: Pid) -> io::Result<Ending> {
        loop {
            if let Some((_, status)) = waitpid(Some(child), WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
                match status.exit_status().map(Ending::Code).or(status.terminating_signal().map(Ending::Signal)) {
                    Some(ending) => return Ok(ending),
                    // A full-screen agent reads Ctrl-Z itself, and the shell must see the job stop.
                    None => kill_process(getpid(), Signal::TSTP)?,
                }
            }
            for info in self.0.wait() {
                let has_it = is_from_kernel(&info) && SENT_TO_THE_GROUP_BY_A_TERMINAL.contains(&info.si_signo);
                if let Some(signal) = Signal::from_named_raw(info.si_signo)
                    && signal != Signal::CHILD
                    && !has_it
                {
                    let _may_be_another_users = kill_process(child, signal);
                }
            }
        }
    }
}

impl Ending {
    /// Ends this process as the command ended.
    pub fn repeat(self) -> ! {
        match self {
            Self::Code(code) => process::exit(code),
            Self::Signal(signal) => {
                // A shell leaves its script only if Ctrl-C killed what it was waiting for.
                if signal == SIGINT {
                    let _else_the_code_says_so = emulate_default_handler(signal);
                }
                process::exit(128 + signal)
            }
        }
    }
}
