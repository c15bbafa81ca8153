//! Whether a launch can be confined here, and whether its grants leave Warden's own files safe.

use warden_model::{Allowlist, Layers, Sandbox};

use crate::{
    Error, Launch,
    linux::{
        files::{self, Reach},
        kernel::Kernel,
    },
    program::program,
};

/// Returns the layers that [`spawn`](crate::spawn) would put in force, or why it would refuse.
///
/// The answer depends on the caller's privileges, so ask in the process that will spawn.
pub fn check(launch: &Launch) -> Result<Layers, Error> {
    let program = program(launch)?;
    let Sandbox::Confined(allowlist) = &launch.sandbox else { return Ok(Layers::default()) };
    Reach::of(launch, &program, allowlist, files::system_grants().collect())?;
    Kernel::shared().layers(allowlist)
}

/// The part of [`check`] that needs no program.
pub fn layers(allowlist: &Allowlist) -> Result<Layers, Error> {
    Kernel::shared().layers(allowlist)
}
