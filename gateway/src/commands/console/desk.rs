//! Signing for the page. The page names what it showed by a digest, and nothing else is signed.

use jiff::{SignedDuration, Timestamp};
use miette::{IntoDiagnostic, ensure, miette};
use serde::{Deserialize, Serialize};
use warden_model::Digest;
use warden_registry::{Answer, Hold, Place, Reviewer, Status, TaskGrant};

use crate::commands::{admin::Admin, holds::view};

pub struct Desk {
    pub admin: Admin,
    /// None makes the console read-only.
    pub reviewer: Option<Reviewer>,
}

#[derive(Serialize)]
pub struct Shown {
    hold: Hold,
    shown: Digest,
    /// What a grant could name.
    places: Vec<Place>,
}

#[derive(Serialize)]
pub struct Granted {
    id: String,
    #[serde(flatten)]
    grant: TaskGrant,
}

#[derive(Deserialize)]
pub struct Answering {
    shown: Digest,
    decision: Answer,
}

#[derive(Deserialize)]
pub struct Granting {
    shown: Digest,
    place: Place,
    minutes: u16,
}

impl Desk {
    pub async fn hold(&self, id: &str) -> miette::Result<Shown> {
        let hold = self.admin.hold(id).await?;
        Ok(Shown { shown: digest(&hold)?, places: Place::offered_by(&hold.grounds), hold })
    }

    pub async fn grants(&self) -> miette::Result<Vec<Granted>> {
        let grants = self.admin.grants().await?;
        Ok(grants.iter().map(|signed| Granted { id: signed.id(), grant: signed.unverified().clone() }).collect())
    }

    pub async fn answer(&self, id: &str, Answering { shown, decision }: Answering) -> miette::Result<()> {
        let (reviewer, hold) = (self.reviewer()?, self.as_shown(id, shown).await?);
        self.admin.resolve(&reviewer.resolve(&hold, decision).into_diagnostic()?).await?;
        let status = if decision == Answer::Approve { Status::Approved } else { Status::Denied };
        println!("Signed: {}", view::summary(&Hold { status, ..hold }));
        Ok(())
    }

    pub async fn grant(&self, id: &str, Granting { shown, place, minutes }: Granting) -> miette::Result<()> {
        let (reviewer, hold) = (self.reviewer()?, self.as_shown(id, shown).await?);
        let expires = Timestamp::now().checked_add(SignedDuration::from_mins(minutes.into())).into_diagnostic()?;
        let grant = reviewer.grant(&hold, place, expires).into_diagnostic()?;
        self.admin.grant(&grant).await?;
        println!("Granted: {}", view::grant(&grant));
        Ok(())
    }

    pub async fn revoke(&self, id: &str) -> miette::Result<()> {
        self.reviewer()?;
        self.admin.revoke(id).await?;
        println!("Revoked: {id}");
        Ok(())
    }

    fn reviewer(&self) -> miette::Result<&Reviewer> {
        self.reviewer.as_ref().ok_or_else(|| miette!("this console is read-only; start it with `--reviewer NAME`"))
    }

    async fn as_shown(&self, id: &str, shown: Digest) -> miette::Result<Hold> {
        let hold = self.admin.hold(id).await?;
        ensure!(digest(&hold)? == shown, "the hold is not what this page showed, so nothing was signed; read it again");
        Ok(hold)
    }
}

/// Of all but its status, which no signature covers.
fn digest(hold: &Hold) -> miette::Result<Digest> {
    serde_json::to_vec(&(&hold.id, hold.expires, &hold.call, &hold.grounds)).map(Digest::of).into_diagnostic()
}
