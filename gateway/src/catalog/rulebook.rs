//! The policies and pins of a config, for commands that start no server.

use std::collections::BTreeMap;

use warden_config::Config;
use warden_model::{Risk, ToolId};
use warden_policy::Policies;

use super::risk_of;

pub struct Rulebook {
    pub config: Config,
    pub policies: Policies,
    /// Of every action, by name.
    pub tiers: BTreeMap<String, Risk>,
    pub warnings: Vec<String>,
}

impl Rulebook {
    pub fn load(config: Config) -> miette::Result<Self> {
        let (mut tiers, mut warnings) = (BTreeMap::new(), Vec::new());
        let drafts = super::drafts(&config, &mut warnings)?;
        let policies = super::policies(&config, &drafts)?.0;
        for draft in &drafts {
            tiers.extend(draft.actions().map(|action| (action.name.to_owned(), Risk::Read)));
            for tool in draft.definitions() {
                tiers.insert(ToolId::new(draft.name, &tool.name()).to_string(), risk_of(tool, draft.settings));
            }
        }
        drop(drafts);
        Ok(Self { config, policies, tiers, warnings })
    }
}
