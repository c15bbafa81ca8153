//! A layer's hold on one running process tree.

use warden_model::Grant;

use crate::{Error, Withdrawn, linux::files};

/// Dropped once the tree has ended, and before its cgroup is removed.
pub trait Guard: Send {
    /// Opens a grant's hosts, which are within the ceiling. If any guard fails, all are asked to withdraw.
    fn grant(&mut self, _grant: &Grant) -> Result<(), Error> {
        Ok(())
    }

    /// Opens the same grant's files, once they have been followed and judged.
    fn lend(&mut self, _files: &[files::Grant]) -> Result<(), Error> {
        Ok(())
    }

    /// Takes the grant back. The tree is killed if this fails or answers [`Withdrawn::Killed`].
    fn withdraw(&mut self) -> Result<Withdrawn, Error> {
        Ok(Withdrawn::Survived)
    }

    /// Writes to the journal whatever the kernel has reported so far. It runs in each withdrawal, before each
    /// collection and when the tree has ended, so it must be quick when there is nothing.
    fn settle(&mut self) {}
}
