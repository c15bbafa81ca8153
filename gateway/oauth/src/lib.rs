//! Callers' JWTs and upstreams' OAuth credentials.
//!
//! A [`Verifier`] turns the JWT that a caller presents into an [`Identity`]. A [`TokenSource`] gets the token that
//! Warden presents to a tool server, which is never the caller's.

mod error;
mod http;
mod renewable;
mod source;
mod verifier;

pub use error::Error;
pub use source::{Subject, TokenSource};
pub use verifier::{Destination, Identity, Rejection, Verifier};
