//! The layers that hold one tool to its files: Landlock, and BPF LSM where grants come and go.

use std::{io, sync::Arc};

use crate::{
    Error,
    files::{Grant, Reach},
    kernel::Kernel,
    lsm::{Links, Standing},
    ruleset::Ruleset,
};

pub struct Enclosure {
    ruleset: Ruleset,
    links: Option<Arc<Links>>,
}

impl Enclosure {
    /// Opens `always` and `lent` for the process's whole life.
    pub fn fixed(kernel: &Kernel, always: &[Grant], lent: &[Grant]) -> Result<Self, Error> {
        let mut ruleset = Ruleset::new(kernel.landlock()?)?;
        always.iter().chain(lent).try_for_each(|grant| ruleset.add(grant).map(drop))?;
        ruleset.fence(always, lent)?;
        Ok(Self { ruleset, links: None })
    }

    /// Opens the ceiling too, so the result must be applied to the process's cgroup before it starts.
    pub fn narrowed(kernel: &Kernel, always: &[Grant], reach: &Reach) -> Result<(Self, Standing), Error> {
        let (mut ruleset, lsm) = (Ruleset::new(kernel.landlock()?)?, kernel.lsm()?);
        let mut standing = Standing::new(lsm);
        always.iter().try_for_each(|grant| standing.open(&ruleset.add(grant)?, grant.access))?;
        reach.ceiling.iter().try_for_each(|grant| standing.close(&ruleset.add(grant)?))?;
        Ok((Self { ruleset, links: Some(lsm.links.clone()) }, standing))
    }

    /// The part that needs capabilities. Does not allocate.
    pub fn pin(&self) -> io::Result<()> {
        self.links.as_deref().map_or(Ok(()), Links::pin)
    }

    /// Does not allocate.
    pub fn enter(&self) -> io::Result<()> {
        self.ruleset.enter()
    }
}
