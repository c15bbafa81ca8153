//! What a reviewer says, before and after its signature is checked.

use std::ops::Deref;

use serde::{Deserialize, Serialize};
use warden_model::Digest;

use crate::{ApprovalError, Purpose, Reviewers, SigningKey, key::digest_of};

pub trait Statement: Serialize {
    const PURPOSE: Purpose;

    fn reviewer(&self) -> &str;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signed<T> {
    statement: T,
    signature: String,
}

/// Made only by checking a signature against the reviewers of the moment. It cannot be stored and read back.
#[derive(Debug)]
pub struct Verified<'a, T>(&'a Signed<T>);

impl<T: Statement> Signed<T> {
    pub(crate) fn new(statement: T, key: &SigningKey) -> Self {
        Self { signature: key.sign(T::PURPOSE, digest_of(&statement)).to_string(), statement }
    }

    pub fn verify(&self, reviewers: &Reviewers) -> Result<Verified<'_, T>, ApprovalError> {
        let key = reviewers.get(self.statement.reviewer()).ok_or(ApprovalError::UnknownReviewer)?;
        let signature = self.signature.parse().map_err(|_| ApprovalError::Signature)?;
        let is_signed = key.public.signed(T::PURPOSE, self.digest(), &signature);
        is_signed.then_some(Verified(self)).ok_or(ApprovalError::Signature)
    }

    /// For showing and for looking up. Nothing may be allowed on its word.
    pub fn unverified(&self) -> &T {
        &self.statement
    }

    pub fn digest(&self) -> Digest {
        digest_of(&self.statement)
    }
}

impl<'a, T> Verified<'a, T> {
    pub fn signed(&self) -> &'a Signed<T> {
        self.0
    }
}

impl<T> Deref for Verified<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.statement
    }
}
