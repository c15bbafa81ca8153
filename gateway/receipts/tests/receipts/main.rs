#![cfg(test)]

mod durability;
mod fixture;
mod format;
mod masking;
mod tampering;
mod writing;
