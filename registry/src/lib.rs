//! What is signed, and how it is checked.

mod approval;
mod card;
mod ceiling;
pub mod delegation;
mod event;
mod format;
mod hold;
mod key;
mod manifest;
mod proof;
mod reviewer;
mod roster;
mod statement;
mod task_grant;

pub use approval::{Answer, Approval, ApprovalError, Received, Resolution};
pub use card::{Card, CardChain, CardError, SignedCard};
pub use ceiling::SandboxCeiling;
pub use event::{Event, Plane, SignedEvent};
pub use format::LaterFormat;
pub use hold::{Arguments, Concern, Grounds, HeldCall, Hold, Passage, Route, Status};
pub use key::{KeyError, PublicKey, Purpose, Signature, SigningKey};
pub use manifest::{Claim, Listing, Manifest, ManifestError, VerifiedManifest};
pub use proof::{Proof, Terms};
pub use reviewer::{Passphrase, PassphraseError, Reviewer, ReviewerKey, Reviewers};
pub use roster::{Distrust, Member, Role, Roster, RosterError, Signer, VerifiedRoster};
pub use statement::{Signed, Statement, Verified};
pub use task_grant::{Place, TaskGrant};
