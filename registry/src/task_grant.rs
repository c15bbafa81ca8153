//! A reviewer's standing answer: for this task and tool, do not ask again about this host or folder.

use std::{
    fmt,
    path::{Component, Path},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use warden_model::Digest;

use crate::{
    ApprovalError, Arguments, Concern, Grounds, Hold, Purpose, Reviewer, Reviewers, Route, Signed, Statement, Verified,
};

/// These are about the call itself, wherever it goes.
const NEVER_GRANTED: [&str; 2] = ["approval_required", "unexpected_arguments"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskGrant {
    /// The hold that the reviewer was looking at.
    pub hold: String,
    pub task: String,
    pub server: String,
    /// The tool. Another could name the place in an argument that has no bearing on what it does.
    pub name: String,
    pub place: Place,
    /// What that hold was for: causes, and policies by their rule. Anything else is still held.
    pub waives: Vec<String>,
    /// The digest of the policies that those rules were in.
    pub policy: Digest,
    pub expires: Timestamp,
    pub reviewer: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// Exactly this name, at any port.
    Host(String),
    Folder(String),
}

impl Statement for TaskGrant {
    const PURPOSE: Purpose = Purpose::TaskGrant;

    fn reviewer(&self) -> &str {
        &self.reviewer
    }
}

impl TaskGrant {
    pub fn is_for(&self, route: &Route) -> bool {
        (&self.server, &self.name) == (&route.server, &route.name)
    }

    /// A rule is known by its line, so it is waived only while no policy has changed.
    pub fn waives(&self, grounds: &Grounds) -> bool {
        let is_waived = |concern: &Concern| {
            (concern.rule.is_none() || self.policy == grounds.policy) && self.waives.contains(waiver(concern))
        };
        is_grantable(grounds) && grounds.findings.iter().all(is_waived)
    }

    fn of(hold: &Hold, place: Place, expires: Timestamp, reviewer: &str) -> Result<Self, ApprovalError> {
        let (grounds, route) = (&hold.grounds, &hold.call.route);
        if matches!(hold.call.arguments, Arguments::Cut { .. }) {
            return Err(ApprovalError::TooLong);
        }
        if !is_grantable(grounds) {
            return Err(ApprovalError::NotGrantable);
        }
        let mut paths = grounds.reads.iter().chain(&grounds.writes);
        if !grounds.hosts.iter().any(|host| place.has_host(host)) && !paths.any(|path| place.has_path(path)) {
            return Err(ApprovalError::OtherPlace);
        }
        Ok(Self {
            hold: hold.id.clone(),
            task: route.task.clone(),
            server: route.server.clone(),
            name: route.name.clone(),
            place,
            waives: grounds.findings.iter().map(waiver).cloned().collect(),
            policy: grounds.policy,
            expires,
            reviewer: reviewer.to_owned(),
        })
    }
}

impl Place {
    /// The narrowest places that a grant for this call could name.
    pub fn offered_by(grounds: &Grounds) -> Vec<Self> {
        if !is_grantable(grounds) {
            return Vec::new();
        }
        let folders = grounds.writes.iter().chain(&grounds.reads).filter_map(|path| {
            Some(Self::Folder(Path::new(path).parent()?.to_str()?.to_owned())).filter(|folder| folder.has_path(path))
        });
        let mut places: Vec<_> = grounds.hosts.iter().cloned().map(Self::Host).chain(folders).collect();
        places.sort();
        places.dedup();
        places
    }

    pub fn has_host(&self, host: &str) -> bool {
        matches!(self, Self::Host(own) if own == host)
    }

    pub fn has_path(&self, path: &str) -> bool {
        let (Self::Folder(folder), path) = (self, Path::new(path)) else { return false };
        !folder.is_empty() && path.starts_with(folder) && path.components().all(|part| part != Component::ParentDir)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => write!(f, "host {host}"),
            Self::Folder(folder) => write!(f, "folder {folder}"),
        }
    }
}

impl Reviewer {
    pub fn grant(&self, shown: &Hold, place: Place, expires: Timestamp) -> Result<Signed<TaskGrant>, ApprovalError> {
        TaskGrant::of(shown, place, expires, &self.name).map(|grant| self.sign(grant))
    }
}

impl Signed<TaskGrant> {
    pub fn id(&self) -> String {
        self.digest().to_string()[..32].to_owned()
    }

    /// Checks the signature, and that the grant goes no further than `hold` allows.
    pub fn verify_for(&self, hold: &Hold, reviewers: &Reviewers) -> Result<Verified<'_, TaskGrant>, ApprovalError> {
        let grant = self.verify(reviewers)?;
        let expected = TaskGrant::of(hold, grant.place.clone(), grant.expires, &grant.reviewer)?;
        (*grant == expected).then_some(grant).ok_or(ApprovalError::OtherCall)
    }
}

fn is_grantable(grounds: &Grounds) -> bool {
    !grounds.reaches_further && !grounds.findings.iter().any(|concern| NEVER_GRANTED.contains(&concern.cause.as_str()))
}

fn waiver(concern: &Concern) -> &String {
    concern.rule.as_ref().unwrap_or(&concern.cause)
}
