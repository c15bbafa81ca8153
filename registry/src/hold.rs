//! A held call, as a reviewer is shown it. It carries no digest of itself: each side computes its own.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_model::{Digest, Integrity, Risk, Verdict, json::Json};

use crate::key::digest_of;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hold {
    pub id: String,
    pub status: Status,
    pub created: Timestamp,
    pub expires: Timestamp,
    pub call: HeldCall,
    pub grounds: Grounds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Pending,
    /// The agent's next try will run.
    Approved,
    Denied,
    /// Its approval has released a call.
    Used,
    Expired,
    /// The call went ahead with no approval, as its context or a grant arrived.
    Cleared,
    /// Its task closed, or the call was judged again with another result.
    Withdrawn,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HeldCall {
    pub route: Route,
    pub arguments: Arguments,
}

/// Who is calling what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub agent: String,
    pub user: Option<String>,
    pub task: String,
    pub server: String,
    /// The digest of the server's pin.
    pub manifest: Digest,
    pub method: String,
    /// The tool's or prompt's name at its server. For a resource it is empty, and the URI is in the arguments.
    pub name: String,
    /// Where a tool that the agent runs itself will run, as the same command does other things elsewhere.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Arguments {
    /// Canonical JSON. It is kept as text, so that no parser on the way rounds a number.
    Whole(String),
    /// Too long to show, so the call can only be denied. With no `start`, they are missing until the agent retries.
    Cut { start: String, bytes: usize, digest: Digest },
}

/// Why a call is held: its classification.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grounds {
    pub verdict: Verdict,
    pub risk: Risk,
    pub objective: Option<String>,
    pub findings: Vec<Concern>,
    pub factors: Vec<String>,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    pub hosts: Vec<String>,
    /// The sensitive data that the call would carry away, described.
    pub leaks: Vec<String>,
    /// The call may act on more than its hosts and paths, so no grant for them can answer for it.
    #[serde(default)]
    pub reaches_further: bool,
    pub passage: Option<Passage>,
    /// The digest of the policies in force.
    pub policy: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Concern {
    pub cause: String,
    pub reason: String,
    pub rule: Option<String>,
}

/// The untrusted text that seems to have asked for the call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Passage {
    pub text: String,
    /// Such as `web/fetch`.
    pub source: String,
    pub integrity: Integrity,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Used => "used",
            Self::Expired => "expired",
            Self::Cleared => "cleared",
            Self::Withdrawn => "withdrawn",
        }
    }
}

impl HeldCall {
    pub fn digest(&self) -> Digest {
        self.route.digest_with(self.arguments.digest())
    }
}

impl Route {
    /// The digest of the call that has these arguments.
    pub fn digest_with(&self, arguments: Digest) -> Digest {
        digest_of(&(self, arguments))
    }

    /// Such as `crm/refund`.
    pub fn action(&self) -> String {
        format!("{}/{}", self.server, if self.name.is_empty() { &self.method } else { &self.name })
    }
}

impl Arguments {
    /// In bytes.
    pub const LONGEST: usize = 64 << 10;
    const START: usize = 2048;

    pub fn of(arguments: Json<'_>) -> Self {
        let text = arguments.canonical();
        if text.len() <= Self::LONGEST { Self::Whole(text) } else { Self::cut(&text) }
    }

    /// `text` is canonical JSON.
    pub fn cut(text: &str) -> Self {
        let start = text[..text.floor_char_boundary(Self::START)].to_owned();
        Self::Cut { start, bytes: text.len(), digest: Digest::of(text) }
    }

    pub fn digest(&self) -> Digest {
        match self {
            Self::Whole(text) => Digest::of(text),
            Self::Cut { digest, .. } => *digest,
        }
    }
}

impl Grounds {
    pub fn digest(&self) -> Digest {
        digest_of(self)
    }
}
