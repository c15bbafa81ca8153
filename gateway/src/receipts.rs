//! Reading the receipts back, and pruning them. `warden_receipts` writes and verifies the log.

mod filter;
pub mod retention;
mod search;
mod view;

pub use self::{
    filter::Filter,
    search::{Follower, Search},
    view::Receipt,
};
