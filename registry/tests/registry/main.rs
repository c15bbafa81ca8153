#![cfg(test)]

mod approvals;
mod keys;
