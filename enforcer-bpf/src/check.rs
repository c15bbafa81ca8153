//! Whether a launch can be confined here, and whether its grants leave Warden's own files safe.

use std::path::PathBuf;

use warden_model::{Layers, Sandbox};

use crate::{
    Error, Launch,
    error::During,
    files::{self, Access, Reach, Route},
    kernel::Kernel,
};

/// Warden's own files. Landlock cannot carve a hole in a grant, so no grant or ceiling may overlap them.
#[derive(Clone, Debug, Default)]
pub struct Protected {
    /// Out of every tool's reach.
    pub secret: Vec<PathBuf>,
    /// Tools may read these, but not change or replace them.
    pub read_only: Vec<PathBuf>,
}

/// Returns the layers that [`spawn`](crate::spawn) would put in force, or why the launch must not start.
///
/// The answer depends on the caller's privileges, so ask in the process that will spawn.
pub fn check(launch: &Launch, protected: &Protected) -> Result<Layers, Error> {
    let program = files::program(launch)?;
    let Sandbox::Confined(allowlist) = &launch.sandbox else { return Ok(Layers::default()) };
    let reach = Reach::of(launch, &program, allowlist)?;

    let secret = protected.secret.iter().map(|path| (path, true));
    let read_only = protected.read_only.iter().map(|path| (path, false));
    for (path, is_secret) in secret.chain(read_only) {
        let route = Route::to(path).during(&format!("follow the path {path:?}"))?;
        for grant in reach.always.iter().chain(&reach.ceiling) {
            if is_secret && grant.overlaps(&route.end) {
                let (implicit, grant, secret) = (grant.implicit, grant.path.clone(), path.clone());
                return Err(match implicit {
                    true => Error::SecretInSystem { grant, secret },
                    false => Error::ExposesSecret { grant, secret },
                });
            }
            if grant.access == Access::Write && (grant.overlaps(&route.end) || route.passes_through(&grant.path)) {
                return Err(Error::Replaceable { grant: grant.path.clone(), protected: path.clone() });
            }
        }
    }
    Kernel::shared().layers(allowlist)
}
