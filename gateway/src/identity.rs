use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use warden_model::{Secret, json::ObjectWriter};

use crate::capacity::Account;

/// An agent and the end user that it acts for. Nothing of a server's state is shared between two of these.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub agent: Arc<str>,
    pub user: Option<Arc<User>>,
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct User {
    pub issuer: String,
    pub name: String,
}

/// An identity and its latest JWT, which is only ever exchanged for a server's own token.
pub struct SignIn {
    pub identity: Identity,
    pub jwt: Arc<Mutex<Option<Secret>>>,
    pub account: Arc<Account>,
    /// On the links of one task to servers that take leased credentials.
    pub wallet: Option<Arc<crate::vault::Wallet>>,
}

impl Identity {
    /// An end user on the word of the agent's launcher. Neither a policy nor a limit can take them for one who signed
    /// in, or for another launcher's.
    pub fn for_launched_user(&self, name: &str) -> Self {
        let user = User { issuer: format!("the launcher of {}", self.agent), name: format!("launcher:{name}") };
        Self { agent: self.agent.clone(), user: Some(Arc::new(user)) }
    }

    /// Adds the agent, and any end user, to a receipt.
    pub fn name_in(&self, receipt: &mut ObjectWriter<'_>) {
        receipt.string("agent", &self.agent);
        if let Some(user) = &self.user {
            receipt.string("user", &user.name).string("issuer", &user.issuer);
        }
    }

    /// What its records are kept under.
    pub fn key(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// The command that does `verb` to this caller. A user's name is not ours to put in a command line.
    pub fn command(&self, verb: &str) -> String {
        format!("`warden agents {verb} {}{}`", self.agent, if self.user.is_some() { " --user NAME" } else { "" })
    }

    pub fn why_suspended(&self) -> String {
        format!("this caller is suspended until an operator runs {}", self.command("resume"))
    }
}
