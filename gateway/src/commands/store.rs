//! `warden store`.

use std::path::Path;

use clap::Subcommand;
use miette::{IntoDiagnostic, ensure};

use crate::{launch, state_dir::StateDir, store};

#[derive(Subcommand)]
pub enum Command {
    /// Go on without state that is lost or damaged, or that setting or removing `store` has left behind
    AcceptLoss {
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

pub fn run(config: &Path, Command::AcceptLoss { yes }: &Command) -> miette::Result<()> {
    let config = super::load_config(config)?;
    let state = StateDir::new(&config.state_dir);
    let token_secret = state.token_secret()?;
    let owner = launch::owner(&config.state_dir)?.uid;
    // Root owns the top of a pod's volume, whoever uses it.
    ensure!(
        [0, rustix::process::geteuid().as_raw()].contains(&owner),
        "run this as user {owner}, who owns `state_dir`"
    );
    let question = "Spent limits, taint, suspensions and quarantines may be forgotten for good. Go on?";
    ensure!(*yes || super::confirm(question, "--yes")?, "nothing was changed");
    let done = store::accept_loss(&state.store(), &token_secret, config.store.as_ref()).into_diagnostic()?;
    if done.is_empty() {
        println!("Nothing is lost or left behind, so nothing was changed.");
    }
    done.iter().for_each(|line| println!("{line}"));
    Ok(())
}
