#![cfg(test)]

mod durability;
mod fixture;
mod format;
mod masking;
mod pruning;
mod tampering;
mod writing;
