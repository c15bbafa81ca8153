//! The layers that hold one tool to its files: Landlock, and BPF LSM where grants come and go.

use crate::{
    Error,
    linux::{
        files::{Grant, Reach},
        kernel::Kernel,
        lsm::Standing,
        ruleset::Ruleset,
    },
};

/// Opens `always` and `lent` for the process's whole life.
pub fn fixed(kernel: &Kernel, always: &[Grant], lent: &[Grant]) -> Result<Ruleset, Error> {
    let mut ruleset = Ruleset::new(kernel.landlock()?)?;
    always.iter().chain(lent).try_for_each(|grant| ruleset.add(grant).map(drop))?;
    ruleset.separate(always, lent)?;
    Ok(ruleset)
}

/// Opens the ceiling too, so the [`Standing`] must be applied to the process's cgroup before the tool starts.
pub fn narrowed(kernel: &Kernel, always: &[Grant], reach: &Reach) -> Result<(Ruleset, Standing), Error> {
    let (mut ruleset, mut standing) = (Ruleset::new(kernel.landlock()?)?, Standing::new(kernel.lsm()?));
    always.iter().try_for_each(|grant| standing.open(&ruleset.add(grant)?, grant.access))?;
    reach.ceiling.iter().try_for_each(|grant| standing.close(&ruleset.add(grant)?))?;
    Ok((ruleset, standing))
}
