//! Microsoft's build of ONNX Runtime starts an uploader, and queues an event, before its API can turn telemetry off.
//! Only an environment variable stops that, and a running program has no safe way to set one of its own.

use std::{env, io, os::unix::process::CommandExt, process::Command};

const OPT_OUT: &str = "ORT_DISABLE_TELEMETRY";

/// Starts this program afresh, in the same process, with `ORT_DISABLE_TELEMETRY=1`. Returns at once if that is set.
///
/// Call it before anything that must not happen twice, such as reading standard input.
pub fn opt_out_of_telemetry() -> io::Result<()> {
    if opted_out() {
        return Ok(());
    }
    let mut args = env::args_os();
    Err(Command::new(env::current_exe()?).arg0(args.next().unwrap_or_default()).args(args).env(OPT_OUT, "1").exec())
}

pub(crate) fn opted_out() -> bool {
    env::var_os(OPT_OUT).is_some_and(|value| value == "1")
}
