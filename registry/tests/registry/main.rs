#![expect(clippy::unwrap_used, reason = "tests")]

mod approvals;
mod keys;
